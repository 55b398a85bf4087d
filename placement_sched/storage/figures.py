"""A pool's capacity in GiB, and the room that follows from it."""

import math
from typing import NamedTuple

VAGUE = ("infinite", "unknown")


class PoolFigures(NamedTuple):
    """A pool's capacity. `total` and `free` may be `infinite` or `unknown`, and `free` None."""

    total: float | str = 0.0
    free: float | str | None = 0.0
    allocated: float = 0.0
    provisioned: float = 0.0
    reserved_percentage: float = 0.0
    ratio: float = 1.0
    thin: bool = False
    volumes: int = 0

    def claimed(self, size: float, volumes: int) -> "PoolFigures":
        """The figures once `size` more is taken."""
        total, free, allocated, provisioned, reserved, ratio, thin, count = self
        if isinstance(free, float):
            free -= size
        return PoolFigures(
            total,
            free,
            allocated + size,
            provisioned + size,
            reserved,
            ratio,
            thin,
            count + volumes,
        )

    def room(self, thick: bool = False) -> float:
        """What new volumes may still take, or NaN if the driver's figures do not say."""
        total, free = self.total, self.free
        if isinstance(total, str) or isinstance(free, str):
            return math.nan
        reserve = math.floor(total * (self.reserved_percentage / 100))
        if self.thin and not thick:
            return round((total - reserve) * self.ratio - self.provisioned, 2)
        if free is None:
            return math.nan
        return round(min(free - reserve, total - reserve - self.provisioned), 2)

    def obstacle(self, thick: bool = False) -> str | None:
        """Why the pool can take no volume, however small."""
        if self.free is None:
            return "its driver reported no free capacity"
        if isinstance(self.free, str):
            return None
        if isinstance(self.total, str):
            if not self.reserved_percentage:
                return None
            return f"cannot reserve {self.reserved_percentage:g}% of an {self.total} total capacity"
        if self.total <= 0:
            return f"its total capacity is {gibibytes(self.total)}"
        if self.thin and not thick and self.ratio < 1:
            return f"its max_over_subscription_ratio of {self.ratio:g} is below 1"
        return None

    def largest(self, thick: bool, room: float) -> float:
        """Return the largest volume that fits, given `room(thick)`. It may be infinite."""
        if self.obstacle(thick):
            return -math.inf
        if not isinstance(self.free, float):
            return math.inf
        return self.free if isinstance(self.total, str) else room


def gibibytes(amount: float) -> str:
    """Word an amount, as in `1,024.5 GiB`."""
    return f"{amount:,.3f}".rstrip("0").rstrip(".") + " GiB"
