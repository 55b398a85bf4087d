"""The limits on room that filters have stated, in exact whole numbers."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from placement_sched.filters.constraints import RoomLimit
from placement_sched.framework.table import Floats, Rows
from placement_sched.model import Resource
from placement_sched.support.units import MAX_EXACT, describe, format_amount, scale_of

# Stands for "no limit on this host". Subtracting from it is still exact.
UNLIMITED = float(MAX_EXACT)


class Dimension(NamedTuple):
    """One kind of room: a class such as memory, or anything else that a filter counts."""

    name: str
    # The class in whose unit it is measured, if any.
    cls: str | None
    # Whether a host over this limit is a fault for `repair`.
    mend: bool

    @property
    def scale(self) -> int:
        """Exact steps in one core, byte or item."""
        return scale_of(self.cls or "")

    def amount(self, exact: float) -> str:
        """`8 GiB`."""
        return format_amount(self.cls or "", exact / self.scale)

    def describe(self, exact: float) -> str:
        """`8 GiB memory` or `3 licences`."""
        if self.name == self.cls:
            return describe(self.name, exact / self.scale)
        return f"{self.amount(exact)} {self.name}"


class Room:
    """`limit` and `used` are dimension by host. `order` gives the table's row for each host."""

    def __init__(
        self, stated: Sequence[tuple[RoomLimit, bool]], order: Rows, *, count_stopped: bool
    ) -> None:
        limits = [limit for limit, _ in stated]
        self.dimensions = [Dimension(limit.name, limit.cls, limit.mend) for limit in limits]
        self._limits, self._count_stopped = limits, count_stopped
        self._scales = np.array([dim.scale for dim in self.dimensions], np.float64)
        self._when_stopped = np.array([limit.stopped for limit in limits], np.bool_)
        self._takers = [limit.takes for limit in limits if limit.takes]
        self._loads: dict[Hashable, Floats] = {}
        self.used = self._exact([limit.used for limit in limits], order)
        wanted = self._exact([limit.limit for limit in limits], order)
        # A limit that does not bind moves still says when a host is overloaded.
        binds = np.array([binds for _, binds in stated], np.bool_)
        self.limit: Floats = np.where(binds[:, None], wanted, UNLIMITED)
        self.overload_offset: Floats = wanted - self.limit

    def _exact(self, columns: list[Floats], order: Rows) -> Floats:
        table = np.array(columns).reshape(len(columns), len(order))[:, order]
        exact: Floats = np.rint(table * self._scales[:, None]).clip(-UNLIMITED, UNLIMITED)
        return np.ascontiguousarray(exact)

    def load_of(self, resource: Resource) -> Floats:
        """What a resource takes in each dimension. Resources that take the same share one array."""
        rests = resource.state == "stopped" and not self._count_stopped
        key: Hashable = (rests, resource.demand)
        if self._takers:
            key = (key, *[takes(resource) for takes in self._takers])
        if (load := self._loads.get(key)) is None:
            amounts = [
                limit.takes(resource) if limit.takes else resource.demand[limit.cls or ""]
                for limit in self._limits
            ]
            load = np.rint(np.array(amounts, np.float64) * self._scales)
            load = self._loads[key] = load * self._when_stopped if rests else load
        return load
