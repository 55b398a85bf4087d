"""What to do about each kind of finding."""

_REPAIR = "run 'repair' to plan the moves that put this right"
_EDIT = "change or disable a rule that cannot hold"
_REMEDIES = {"violation": _REPAIR, "overload": _REPAIR, "conflict": _EDIT, "never-holds": _EDIT}


def remedy_for(kind: str) -> str:
    return _REMEDIES.get(kind, "put that right in the cluster itself, since no plan can")
