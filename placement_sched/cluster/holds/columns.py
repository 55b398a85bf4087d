"""What leases hold on each host from now on, as columns beside the ledger's."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from placement_sched.cluster.account import Account
from placement_sched.cluster.ledger import Ledger
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import Resource
from placement_sched.model.lease import (
    InstanceReservation,
    Lease,
    Reservation,
    has_started,
    is_over,
)


class Hold(NamedTuple):
    """What one reservation has on one host."""

    lease: Lease
    reservation: Reservation
    slots: int


class HeldColumns:
    """A row is worked out again when it is next read, if its host is stale or time has passed it.

    Amounts are in the ledger's exact steps. The columns live in its grid, so they follow its rows.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._grid = ledger, ledger.grid
        self.stale: set[str] = set()
        # The classes that any slot has ever held.
        self.classes: set[str] = set()
        # No row changes by itself between these times.
        self._from, self._until = -math.inf, math.inf

    def copy(self, ledger: Ledger) -> "HeldColumns":
        other = HeldColumns(ledger)
        other.stale, other.classes = self.stale.copy(), self.classes.copy()
        other._from, other._until = self._from, self._until
        return other

    @property
    def open(self) -> Mask:
        """A new mask of the hosts that no current or future lease holds whole."""
        passes: Mask = self._grid.views["held whole"] == 0
        return passes

    @property
    def insiders(self) -> Floats:
        """How many of each host's occupants run inside a reservation that holds it now."""
        return self._grid.views["held insiders"]

    def inside(self, cls: str) -> Floats:
        """The use that those reservations cover."""
        return self._grid.views["held inside", cls]

    def kept(self, cls: str) -> Floats:
        """What must stay free: the most that slots will hold at once, less what runs in them."""
        return self._grid.views["held kept", cls]

    def refresh(self, on: Mapping[str, Sequence[Hold]], now: datetime) -> None:
        time, grid = now.timestamp(), self._grid
        if self._from <= time < self._until and not self.stale:
            return
        if "held until" not in grid.data:
            grid.define("held until", math.inf)
        if time < self._from:
            self.stale.update(on)
            self._from = -math.inf
        elif time >= self._until:
            passed = np.flatnonzero(grid.views["held until"] <= time).tolist()
            self.stale.update(grid.names[row] for row in passed)
        for name in self.stale:
            if account := self._ledger.accounts.get(name):
                self._write(account, on.get(name, ()), now)
        self.stale.clear()
        self._until = grid.views["held until"].min(initial=math.inf)

    def _write(self, account: Account, holds: Sequence[Hold], now: datetime) -> None:
        edges = [edge for hold in holds for edge in (hold.lease.start, hold.lease.end)]
        if past := [edge for edge in edges if edge <= now]:
            self._from = max(self._from, max(past).timestamp())
        ahead = [edge for edge in edges if edge > now]
        self._grid.data["held until"][account.row] = min(ahead).timestamp() if ahead else math.inf
        live = [hold for hold in holds if not is_over(hold.lease, now)]
        insiders, inside = 0, Counter[str]()
        for hold in live:
            if has_started(hold.lease, now):
                members = occupants(self._ledger, account, hold.reservation.id)
                insiders += len(members)
                inside.update(covered(members, hold.reservation, hold.slots))
        peak = _peak(live)
        self.classes.update(peak)
        self._set("held whole", account.row, any(h.reservation.type == "hosts" for h in live))
        self._set("held insiders", account.row, insiders)
        for cls in self._ledger.classes.keys() | self.classes:
            self._set(("held inside", cls), account.row, inside[cls])
            self._set(("held kept", cls), account.row, max(peak.get(cls, 0) - inside[cls], 0))

    def _set(self, key: Hashable, row: int, value: int) -> None:
        if key not in self._grid.data:
            if not value:
                return
            self._grid.define(key)
        self._grid.data[key][row] = value


def occupants(ledger: Ledger, account: Account, reservation: str) -> list[Resource]:
    """What occupies a host in the name of a reservation."""
    return [
        resource
        for resource in account.residents.values()
        if resource.reservation == reservation and ledger.occupies(resource, account.host.name)
    ]


def covered(members: Sequence[Resource], reservation: Reservation, slots: int) -> Mapping[str, int]:
    """How much of its members' demand a reservation covers on one host."""
    total = Counter[str]()
    for member in members:
        total.update(member.demand.exact)
    if isinstance(reservation, InstanceReservation):
        size = reservation.demand.exact
        return {cls: min(amount, size.get(cls, 0) * slots) for cls, amount in total.items()}
    return total


def _peak(holds: Sequence[Hold]) -> dict[str, int]:
    """By class, the most that these holds' slots take at any one time."""
    steps = [
        (time, sign * slots, reservation.demand.exact)
        for lease, reservation, slots in holds
        if isinstance(reservation, InstanceReservation)
        for time, sign in ((lease.start, 1), (lease.end, -1))
    ]
    level: dict[str, int] = {}
    peak: dict[str, int] = {}
    for _, slots, size in sorted(steps, key=lambda step: step[:2]):
        for cls, amount in size.items():
            level[cls] = level.get(cls, 0) + slots * amount
            peak[cls] = max(peak.get(cls, 0), level[cls])
    return peak
