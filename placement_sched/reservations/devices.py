"""How many slots fit on hosts that have a class only from their devices."""

import bisect
import copy
from collections.abc import Iterable
from datetime import datetime

import numpy as np

from placement_sched.cluster.providers.fit import assigning_hosts
from placement_sched.cluster.providers.slots import Promise, can_keep, promises
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Floats, Mask
from placement_sched.model.fields import Amounts
from placement_sched.model.lease import MAX_SLOTS


class DeviceSlots:
    """The devices' room throughout one window, but for the holds of the lease `without`."""

    def __init__(
        self,
        state: ClusterState,
        now: datetime,
        cleaning: float,
        window: tuple[float, float],
        without: str | None,
    ) -> None:
        self._state, self._now, self._cleaning = state, now, cleaning
        self._window, self._without = (window[0], window[1] + cleaning), without
        # By row, the slots that this search has taken so far.
        self._taken: dict[int, tuple[Amounts, ...]] = {}

    def copy(self) -> "DeviceSlots":
        other = copy.copy(self)
        vars(other).update(_taken=self._taken.copy())
        return other

    def take(self, size: Amounts, rows: Iterable[int]) -> None:
        if not self._state.providers.assigned_classes.keys().isdisjoint(size):
            for row in rows:
                self._taken[row] = (*self._taken.get(row, ()), size)

    def narrow(self, room: Floats, size: Amounts, leased: Mask) -> None:
        """Lower each host's number of slots to what fits if each lies on one device."""
        state, matrices = self._state, self._state.ledger.matrices
        for cls, amount in size.exact.items():
            if not amount or cls not in state.providers.assigned_classes:
                continue
            able = ~matrices.get("shared", None) & (matrices.get("capacity", cls) >= amount)
            alone = (np.floor(matrices.get("free", cls) / amount) * able).sum(axis=0)
            assigning = assigning_hosts(state, cls) & (room > 0)
            # Where leases are, room comes and goes, so those hosts are worked out one by one.
            busy = leased | (state.holds.columns(self._now).insiders > 0)
            np.minimum(room, alone, out=room, where=assigning & ~busy)
            for row in np.flatnonzero(assigning & busy).tolist():
                room[row] = self._beside_leases(row, cls, amount, int(min(room[row], MAX_SLOTS)))

    def _beside_leases(self, row: int, cls: str, amount: int, most: int) -> int:
        state = self._state
        host = state.hosts.grid.names[row]
        holds = [hold for hold in state.holds.on.get(host, ()) if hold.lease.id != self._without]
        free = [state.providers.free(host, s, cls) for s in state.providers.own(host).values()]
        taken = [size.exact[cls] for size in self._taken.get(row, ()) if size[cls]]
        times = list(
            promises(state, host, cls, self._window, holds, self._now, cleaning=self._cleaning)
        )

        def too_many(number: int) -> bool:
            more = taken + [amount] * number
            wider = (Promise(each.returned, each.slots + more) for each in times)
            return not all(can_keep(state, host, cls, free, promise) for promise in wider)

        return bisect.bisect_left(range(1, most + 1), True, key=too_many)
