"""The earliest window in which a request fits, and the refusal that offers it."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from placement_sched.exceptions import Refused
from placement_sched.framework.table import Floats, Rows
from placement_sched.model.lease import InstanceReservation, Lease, has_started
from placement_sched.model.lease_fields import LAST, shown
from placement_sched.reservations.allocation import HostsWanted, Shortage, afresh, allocate, usable
from placement_sched.reservations.properties import matching
from placement_sched.reservations.results import Window
from placement_sched.reservations.vacancy import SearchContext, Vacancy
from placement_sched.support.wording import counted


def next_minute(time: datetime) -> datetime:
    return time + (datetime.min.replace(tzinfo=UTC) - time) % timedelta(minutes=1)


def earliest(
    context: SearchContext,
    wants: Sequence[HostsWanted],
    after: datetime,
    duration: timedelta,
    without: str | None = None,
) -> Window | None:
    """The first window from `after` on in which every reservation fits, if any ever will."""
    empty = Vacancy(context, math.inf, math.inf)
    try:
        allocate(empty, wants)
    except Shortage:
        return None
    ceilings = [usable(empty, want) for want in wants]
    start = after.timestamp()
    while start + duration.total_seconds() < LAST.timestamp():
        vacancy = Vacancy(context, start, start + duration.total_seconds(), without)
        try:
            allocate(vacancy, wants)
        except Shortage:
            # Nothing gets better until some hold has ended and been cleaned up after.
            first = vacancy.timetable.end[vacancy.entries].min()
            ends = (_earliest_relief(vacancy, *pair) for pair in zip(wants, ceilings, strict=True))
            start = max(max(first, *ends) + context.cleaning, math.nextafter(start, math.inf))
        else:
            found = datetime.fromtimestamp(start, UTC)
            return Window(found, found + duration)
    return None


def _earliest_relief(vacancy: Vacancy, want: HostsWanted, ceiling: Floats) -> float:
    """The earliest time at which enough holds could have ended. The search skips to it."""
    timetable, room = vacancy.timetable, usable(vacancy, want)
    together = getattr(want.reservation, "affinity", None) is True
    lack = want.least - (room.max() if together else room.sum())
    if lack <= 0:
        return 0
    rows = timetable.rows_of(vacancy.entries)
    useful = (rows >= 0) & (ceiling[rows] > 0)
    entries, rows = vacancy.entries[useful], rows[useful]
    order = np.lexsort((timetable.end[entries], rows))
    entries, rows = entries[order], rows[order]
    ends, firsts = timetable.end[entries], np.searchsorted(rows, rows)
    if isinstance(want.reservation, InstanceReservation):
        cap = np.minimum(ceiling[rows], want.least)
        gain = np.minimum(_slots_in(vacancy, want.reservation, entries), cap)
        earlier = gain.cumsum() - gain
        before = room[rows] + earlier - earlier[firsts]
        if together:
            return float(ends[np.minimum(before + gain, cap) >= want.least].min())
        gain = np.minimum(before + gain, cap) - np.minimum(before, cap)
    else:
        gain = np.diff(rows, append=-1) != 0  # a host is free once its last hold has ended
    order = ends.argsort()
    return float(ends[order][np.searchsorted(gain[order].cumsum(), lack)])


def _slots_in(vacancy: Vacancy, reservation: InstanceReservation, entries: Rows) -> Floats:
    """The most slots that each entry's end could free."""
    gain = np.where(vacancy.timetable.whole[entries], np.inf, 0)
    for cls, column in vacancy.timetable.held.items():
        if amount := reservation.demand.exact.get(cls):
            # On devices, the end of a small slot can make room for many by letting others shift.
            least = 0 if cls not in vacancy.context.state.providers.assigned_classes else np.inf
            freed = np.ceil(column[entries] / amount)
            gain = np.maximum(gain, np.where(freed > 0, np.maximum(freed, least), 0))
    return gain


class NotEnoughHosts(Refused):
    """A lease cannot have what it asks for. The offer is worked out when first read."""

    def __init__(self, offer: "Offer") -> None:
        super().__init__()
        self._offer = offer

    @property
    def earliest(self) -> Window | None:
        """The first window of the same length, from the start asked for, in which it all fits."""
        return self._offer.made()[1]

    def to_dict(self) -> dict[str, Any]:
        return {"error": str(self), "earliest": self.earliest and self.earliest.to_dict()}

    def __str__(self) -> str:
        return self._offer.made()[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._offer,)


class Offer:
    """Explains a shortage and finds a later window, in the state as it was at the refusal."""

    def __init__(
        self,
        lock: AbstractContextManager[Any],
        context: SearchContext,
        lease: Lease,
        shortage: Shortage,
        barred: Sequence[str] = (),
    ) -> None:
        self._lock, self._moment, self._context = lock, context.state.moment(), context
        self._lease, self._barred, self._cause = lease, barred, shortage.cause
        self._short = shortage.want and shortage.want.reservation
        self._made: tuple[str, Window | None] | None = None

    def made(self) -> tuple[str, Window | None]:
        if self._made is None:
            with self._lock:
                self._made = self._make(self._context._replace(state=self._moment.open()))
        return self._made

    def _make(self, context: SearchContext) -> tuple[str, Window | None]:
        lease, allowed = self._lease, ~context.state.hosts.among(self._barred)
        wants = [
            w._replace(eligible=w.eligible & allowed) for w in afresh(context, lease.reservations)
        ]
        start = lease.start if lease.start >= context.now else next_minute(context.now)
        # A lease that runs needs only the rest of its time; any other, all that was asked for.
        booked = context.state.holds.leases.get(lease.id)
        since = (
            max(lease.start, context.now)
            if booked and has_started(booked, context.now)
            else lease.start
        )
        window = earliest(context, wants, start, lease.end - since, lease.id)
        ids = [reservation.id for reservation in lease.reservations]
        part = ""
        if self._short and len(ids) > 1:
            part = f"reservation {ids.index(self._short.id) + 1} of "
        lines = [f"{part}lease {lease.name!r}, {Window(lease.start, lease.end)}, {self._cause}"]
        lines += self._census(context)
        if window is None:
            lines.append("it would not fit even if no other lease held anything")
        else:
            lines.append(
                f"the earliest window that fits is {shown(window.start)} to {shown(window.end)}"
            )
        return "\n  ".join(lines), window

    def _census(self, context: SearchContext) -> list[str]:
        """Where the hosts went, each counted under the first cause that applies."""
        if self._short is None:
            return []
        hosts, vacancy = context.state.hosts, context.vacancy(self._lease)
        empty = Vacancy(context, math.inf, math.inf)
        whole = not isinstance(self._short, InstanceReservation)
        causes = {
            "not online": ~hosts.online,
            "without the properties": ~matching(hosts, self._short.properties),
            "occupied" if whole else "too small or too full": empty.room(self._short) == 0,
            "held by other leases": vacancy.room(self._short) == 0,
        }
        left, counts = np.ones(len(hosts), np.bool_), []
        for cause, mask in causes.items():
            if count := np.count_nonzero(left & mask):
                counts.append(f"{count:,} {cause}")
            left &= ~mask
        return [f"of {counted(len(hosts), 'host')}: {', '.join(counts)}"] if counts else []

    def __getstate__(self) -> dict[str, Any]:
        return {"_made": self.made()}
