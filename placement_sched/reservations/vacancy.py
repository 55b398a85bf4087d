"""What is free on each host throughout one window."""

import copy
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import numpy as np

from placement_sched.cluster.holds.columns import covered, occupants
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Floats, Mask
from placement_sched.model.fields import Amounts
from placement_sched.model.lease import InstanceReservation, Lease, Reservation
from placement_sched.reservations.devices import DeviceSlots
from placement_sched.reservations.properties import matching
from placement_sched.support.units import scale_of


class SearchContext(NamedTuple):
    """The state, the present and the cleaning time, which every search for hosts needs."""

    state: ClusterState
    now: datetime
    cleaning: float  # seconds

    def eligible(self, reservation: Reservation) -> Mask:
        """A new mask of the online hosts that have the reservation's properties."""
        hosts = self.state.hosts
        if reservation.properties is None:
            return hosts.online.copy()
        return matching(hosts, reservation.properties) & hosts.online

    def vacancy(self, lease: Lease) -> "Vacancy":
        """What is free for the rest of a lease's time, counting its own holds as free."""
        start = max(lease.start, self.now)
        return Vacancy(self, start.timestamp(), lease.end.timestamp(), lease.id)


class Vacancy:
    """The room in one window. `take` changes only this, so a failed search undoes nothing."""

    def __init__(
        self, context: SearchContext, start: float, end: float, without: str | None = None
    ) -> None:
        self.context, self.hosts = context, context.state.hosts
        self.timetable = timetable = context.state.holds.timetable
        now = context.now.timestamp()
        self.entries = timetable.overlapping(start, end, context.cleaning, now, without)
        # Held whole or in part.
        self.leased = timetable.hosts_of(self.entries)
        self._whole: Mask | None = None
        self._peaks: dict[str, Floats] | None = None
        self._free: dict[str, Floats] = {}
        self._devices = DeviceSlots(
            context.state, context.now, context.cleaning, (start, end), without
        )

    def copy(self) -> "Vacancy":
        other = copy.copy(self)
        vars(other).update(
            leased=self.leased.copy(),
            _whole=self.whole.copy(),
            _free={cls: column.copy() for cls, column in self._free.items()},
            _devices=self._devices.copy(),
        )
        return other

    @property
    def whole(self) -> Mask:
        """The hosts that are held whole."""
        if self._whole is None:
            self._whole = self.timetable.hosts_of(self.entries[self.timetable.whole[self.entries]])
        return self._whole

    @property
    def outsiders(self) -> Floats:
        """How many occupants each host has that run in no current reservation."""
        holds = self.context.state.holds
        if not holds.members:
            return self.hosts.count
        return self.hosts.count - holds.columns(self.context.now).insiders

    def unleased(self, cls: str) -> Floats:
        """Each host's limit, less what outsiders use, in exact steps."""
        scale, holds = scale_of(cls), self.context.state.holds
        spare: Floats = np.rint((self.hosts.limit(cls) - self.hosts.used(cls)) * scale)
        return spare + holds.columns(self.context.now).inside(cls) if holds.members else spare

    def free(self, cls: str) -> Floats:
        """`unleased`, less the most that slots hold at any one time."""
        if cls not in self._free:
            if self._peaks is None:
                shared = self.entries[~self.timetable.whole[self.entries]]
                self._peaks = self.timetable.peaks(shared, self.context.cleaning)
            self._free[cls] = self.unleased(cls) - self._peaks.get(cls, 0)
        return self._free[cls]

    def free_hosts(self) -> Mask:
        empty: Mask = self.outsiders == 0
        return empty & ~self.leased

    def slots(self, size: Amounts) -> Floats:
        """How many slots of this size fit on each host."""
        room = np.where(self.whole, 0.0, np.inf)
        for cls, amount in size.exact.items():
            if amount:
                np.minimum(room, np.floor(self.free(cls) / amount), out=room)
                room[self.hosts.capacity(cls) < size[cls]] = 0
        if self.context.state.providers.in_use:
            self._devices.narrow(room, size, self.leased)
        return np.maximum(room, 0)

    def room(self, reservation: Reservation) -> Floats:
        """How often each host could be listed in the reservation's `hosts`, affinity aside."""
        if isinstance(reservation, InstanceReservation):
            return self.slots(reservation.demand)
        return self.free_hosts().astype(np.float64)

    def take(self, reservation: Reservation, hosts: Iterable[str]) -> None:
        rows = [self.hosts.row(name) for name in hosts]
        self.leased[rows] = True
        if isinstance(reservation, InstanceReservation):
            self._devices.take(reservation.demand, rows)
            for cls, amount in reservation.demand.exact.items():
                np.subtract.at(self.free(cls), rows, amount)
        else:
            self.whole[rows] = True

    def take_back(self, reservation: Reservation, name: str, most: int) -> int:
        """Take a host on which the reservation's resources were left; say for how many slots.

        They count as outsiders there, so no ordinary search would offer it.
        """
        ledger, row = self.context.state.ledger, self.hosts.row(name)
        strays = occupants(ledger, ledger.accounts[name], reservation.id)
        if not isinstance(reservation, InstanceReservation):
            slots, fits = 1, not self.leased[row] and self.outsiders[row] == len(strays)
            refund = {}
        else:
            slots = most if reservation.affinity else len(strays)
            refund = dict(covered(strays, reservation, slots))
            fits = not self.whole[row] and all(
                self.free(cls)[row] + refund.get(cls, 0) >= amount * slots
                for cls, amount in reservation.demand.exact.items()
                if amount
            )
            apart, together = reservation.affinity is False, reservation.affinity is True
            fits = fits and not (apart and slots > 1) and not (together and reservation.hosts)
        if not strays or not fits or slots > most:
            return 0
        for cls, amount in refund.items():
            self.free(cls)[row] += amount
        self.take(reservation, [name] * slots)
        return slots
