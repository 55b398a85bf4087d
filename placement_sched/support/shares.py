"""Percentages. Each one that a person sees is allocation as a share of a limit."""


def share_of(used: float, limit: float) -> float | None:
    """Return how much of a limit is taken, where 1 is full, or None if there is no limit."""
    return used / limit if limit else None


def percent(share: float) -> str:
    """Return `38%`. Rounding never hides an overload, and never shows one."""
    whole = round(share * 100)
    return f"{max(whole, 101) if share > 1 else whole:,}%"
