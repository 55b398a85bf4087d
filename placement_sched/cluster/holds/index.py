"""The holds by host and by reservation, kept up to date as leases and resources change."""

import math
from datetime import UTC, datetime

import numpy as np

from placement_sched.cluster.holds.columns import HeldColumns, Hold, occupants
from placement_sched.cluster.holds.timetable import Timetable
from placement_sched.cluster.ledger import Ledger
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Floats, read_only
from placement_sched.model import Host, Resource
from placement_sched.model.lease import Lease, Reservation, agenda_of, is_over, slots_of
from placement_sched.support.wording import listed

# In `vacancies`, a host that the reservation does not hold.
NOT_HELD = -math.inf
_NEVER = datetime.max.replace(tzinfo=UTC)
_MAX_CACHED = 64


class Holds:
    """The leases, and indexes that follow from them whatever order changes arrive in."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.leases: dict[str, Lease] = {}
        self.reservations: dict[str, tuple[Lease, Reservation]] = {}
        self.on: dict[str, tuple[Hold, ...]] = {}
        # By reservation, the ids of the placed resources that name it.
        self.members: dict[str, set[str]] = {}
        self.degraded: set[str] = set()
        self._quiet_until = _NEVER
        self._columns = HeldColumns(ledger)
        self._timetable: Timetable | None = None
        self._vacancies: dict[str, Floats] = {}

    def copy(self, ledger: Ledger) -> "Holds":
        other = Holds(ledger)
        other._quiet_until = self._quiet_until
        other.leases, other.reservations = self.leases.copy(), self.reservations.copy()
        other.on, other.degraded = self.on.copy(), self.degraded.copy()
        other.members = {key: ids.copy() for key, ids in self.members.items()}
        other._columns = self._columns.copy(ledger)
        return other

    def put_lease(self, key: str, lease: Lease | None) -> Lease | None:
        old = self.leases.get(key)
        if old is not None:
            self._remove(old)
        if lease is None:
            self.leases.pop(key, None)
        else:
            self.leases[key] = lease
            self._add(lease)
        return old

    def _add(self, lease: Lease) -> None:
        for reservation in lease.reservations:
            self.reservations[reservation.id] = lease, reservation
            self._vacancies.pop(reservation.id, None)
            if lease.status == "terminated":
                continue
            for name, slots in slots_of(reservation).items():
                self.on[name] = (*self.on.get(name, ()), Hold(lease, reservation, slots))
            self._columns.stale.update(reservation.hosts)
            if reservation.missing:
                self.degraded.add(lease.id)
        if agenda := agenda_of(lease):
            self._quiet_until = min(self._quiet_until, agenda[0][0])
        if self._timetable is not None:
            self._timetable.add(lease)

    def _remove(self, lease: Lease) -> None:
        for reservation in lease.reservations:
            # A store may bring the lease that reuses an id before the removal of the old one.
            if self.reservations.get(reservation.id, (None,))[0] is lease:
                del self.reservations[reservation.id]
            self._vacancies.pop(reservation.id, None)
            for name in set(reservation.hosts):
                if others := [hold for hold in self.on.pop(name, ()) if hold.lease is not lease]:
                    self.on[name] = tuple(others)
            self._columns.stale.update(reservation.hosts)
        self.degraded.discard(lease.id)
        if self._timetable is not None:
            self._timetable.remove(lease)

    def enter(self, resource: Resource, sign: int) -> None:
        """A placed resource that names a reservation was booked (1) or taken out (-1)."""
        key = resource.reservation or ""
        members = self.members.setdefault(key, set())
        if sign > 0:
            members.add(resource.id)
        else:
            members.discard(resource.id)
            if not members:
                del self.members[key]
        vacancies = self._vacancies.get(key)
        for name in filter(None, (resource.host, resource.target)):
            self._columns.stale.add(name)
            if vacancies is not None and self._ledger.occupies(resource, name):
                vacancies[self._ledger.accounts[name].row] -= sign

    def host_changed(self, old: Host | None, new: Host | None) -> None:
        """Drop what depends on rows, once the ledger has added or removed a host."""
        if old is None or new is None:
            self._vacancies.clear()
            if new is not None and new.name in self.on:
                self._columns.stale.add(new.name)

    def columns(self, now: datetime) -> HeldColumns:
        self._columns.refresh(self.on, now)
        return self._columns

    @property
    def timetable(self) -> Timetable:
        """The holds as arrays. It is built on first use, since only a calendar searches it."""
        if self._timetable is None:
            self._timetable = Timetable(self._ledger, self.leases.values())
        return self._timetable

    def leases_on(self, host: str, now: datetime, kind: str | None = None) -> list[Lease]:
        """The current and future leases that hold a host, or hold it in one way; soonest first."""
        found = {
            hold.lease.id: hold.lease
            for hold in self.on.get(host, ())
            if kind in (None, hold.reservation.type) and not is_over(hold.lease, now)
        }
        return sorted(found.values(), key=lambda lease: (lease.start, lease.id))

    def vacancies(self, reservation: Reservation) -> Floats:
        """By row, how many more resources the reservation takes there, or `NOT_HELD`."""
        if reservation.id not in self._vacancies:
            if len(self._vacancies) >= _MAX_CACHED:
                del self._vacancies[next(iter(self._vacancies))]
            ledger = self._ledger
            column = self._vacancies[reservation.id] = np.full(len(ledger.accounts), NOT_HELD)
            for name, slots in slots_of(reservation).items():
                if account := ledger.accounts.get(name):
                    taken = len(occupants(ledger, account, reservation.id))
                    column[account.row] = math.inf if reservation.type == "hosts" else slots - taken
        return read_only(self._vacancies[reservation.id])

    def due(self, now: datetime) -> list[Lease]:
        """The leases that have an event to fire."""
        if now < self._quiet_until:
            return []
        # Leases that are due count too: their events may yet be taken back, or never fired.
        firsts = [(a[0][0], lease) for lease in self.leases.values() if (a := agenda_of(lease))]
        self._quiet_until = min((time for time, _ in firsts), default=_NEVER)
        return [lease for time, lease in firsts if time <= now]

    def check_removable(self, host: str) -> None:
        """Raise `InvalidInput` if a lease still holds this host."""
        if names := dict.fromkeys(repr(hold.lease.name) for hold in self.on.get(host, ())):
            live = self.leases_on(host, self._ledger.clock.now())
            cure = "swap it out, or end the lease" if live else "tick the calendar to end it"
            raise InvalidInput(f"host {host!r} is held by lease {listed(names)}; {cure}")
