"""Every hold as a row of arrays, so that a window is searched without a loop."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placement_sched.cluster.ledger import Ledger
from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.model.lease import InstanceReservation, Lease, slots_of

# More than any host has, and still far from overflowing a sum.
_PLENTY = 1 << 56


class Timetable:
    """One entry for each host of each reservation. Times are seconds since 1970.

    Hosts go by a code of their own here, since their rows change as other hosts come and go.
    """

    def __init__(self, ledger: Ledger, leases: Iterable[Lease]) -> None:
        self._ledger = ledger
        self._codes: dict[str, int] = {}
        self._entries: dict[str, list[int]] = {}
        self._unused: list[int] = []
        self.start: Floats = np.empty(0)
        self.end: Floats = np.empty(0)
        self.host: Rows = np.empty(0, np.intp)
        self.whole: Mask = np.empty(0, np.bool_)
        self._terminated: Mask = np.empty(0, np.bool_)
        # By class, the exact amount that all of an entry's slots take.
        self.held: dict[str, NDArray[np.int64]] = {}
        # By host code, how many entries it has in leases that are not terminated.
        self._bookings: Rows = np.zeros(0, np.intp)
        for lease in leases:
            self.add(lease)

    def add(self, lease: Lease) -> None:
        start, end = lease.start.timestamp(), lease.end.timestamp()
        terminated = lease.status == "terminated"
        entries = self._entries[lease.id] = []
        for reservation in lease.reservations:
            size = reservation.demand.exact if isinstance(reservation, InstanceReservation) else {}
            for name, slots in slots_of(reservation).items():
                if not self._unused:
                    self._grow()
                entry, code = self._unused.pop(), self._code(name)
                entries.append(entry)
                self.start[entry], self.end[entry], self.host[entry] = start, end, code
                self.whole[entry], self._terminated[entry] = not size, terminated
                self._bookings[code] += not terminated
                for cls in size.keys() - self.held.keys() if size else ():
                    self.held[cls] = np.zeros(len(self.start), np.int64)
                for cls, column in self.held.items():
                    column[entry] = min(size.get(cls, 0) * slots, _PLENTY)

    def remove(self, lease: Lease) -> None:
        entries = self._entries.pop(lease.id)
        for entry in entries:
            self.end[entry] = 0  # so that it overlaps nothing
            if lease.status != "terminated":
                self._bookings[self.host[entry]] -= 1
        self._unused += entries

    def _grow(self) -> None:
        size = len(self.start)
        more = size // 4 + 64  # every search reads the unused entries too
        self._unused += reversed(range(size, size + more))
        self.start, self.end = np.pad(self.start, (0, more)), np.pad(self.end, (0, more))
        self.host, self.whole = np.pad(self.host, (0, more)), np.pad(self.whole, (0, more))
        self._terminated = np.pad(self._terminated, (0, more))
        self.held = {cls: np.pad(column, (0, more)) for cls, column in self.held.items()}

    def _code(self, name: str) -> int:
        code = self._codes.setdefault(name, len(self._codes))
        if code == len(self._bookings):
            self._bookings = np.pad(self._bookings, (0, code + 64))
        return code

    def codes(self) -> Rows:
        """The code of the host in each row."""
        return self._ledger.derived.column(Timetable, lambda host: self._code(host.name), np.intp)

    def overlapping(
        self, start: float, end: float, cleaning: float, now: float, without: str | None
    ) -> Rows:
        """The entries that are less than `cleaning` away from a window, but for one lease's."""
        found = (self.start < end + cleaning) & (self.end > max(start - cleaning, 0))
        if without in self._entries:
            found[self._entries[without]] = False
        entries = found.nonzero()[0]
        if (terminated := self._terminated[entries]).any():
            # One that ran its course still has its cleaning ahead; one that was cut short is gone.
            entries = entries[~terminated | (self.end[entries] <= now)]
        return entries

    def hosts_of(self, entries: Rows) -> Mask:
        """A new mask of the rows whose hosts have one of these entries."""
        codes = self.codes()
        mask = np.zeros(len(self._codes), np.bool_)
        mask[self.host[entries]] = True
        return mask[codes]

    def rows_of(self, entries: Rows) -> Rows:
        """The row of each entry's host, or -1 if it has left the cluster."""
        codes = self.codes()
        rows = np.full(len(self._codes), -1)
        rows[codes] = np.arange(len(codes))
        return rows[self.host[entries]]

    def booked(self) -> Mask:
        """The rows whose hosts are in any lease that is not terminated."""
        codes = self.codes()
        return self._bookings[codes] > 0

    def peaks(self, entries: Rows, cleaning: float) -> dict[str, NDArray[Any]]:
        """By class and row, the most that these entries hold at any one time."""
        if not len(entries):
            return {}
        codes, hosts = self.codes(), np.tile(self.host[entries], 2)
        # Ends come first and the sort is stable, so a handover is not counted twice.
        times = np.concatenate([self.end[entries] + cleaning, self.start[entries]])
        order = np.lexsort((times, hosts))
        hosts = hosts[order]
        firsts = np.flatnonzero(np.diff(hosts, prepend=-1))
        peaks = {}
        for cls, column in self.held.items():
            amounts = column[entries]
            # Each host's steps add up to zero, so one running sum serves them all.
            level = np.concatenate([-amounts, amounts])[order].cumsum()
            by_code = np.zeros(len(self._codes))
            by_code[hosts[firsts]] = np.maximum.reduceat(level, firsts)
            peaks[cls] = by_code[codes]
        return peaks
