"""Leases in the terminal: descriptions, events and timelines."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from placement_sched.cli import terminal
from placement_sched.model.lease import InstanceReservation, Lease, Reservation
from placement_sched.model.lease_fields import shown
from placement_sched.reservations import Event, LeaseChange, Window
from placement_sched.support.units import describe as describe_amount
from placement_sched.support.wording import counted, listed

_IDLE, _SLOTS, _WHOLE = range(3)


def describe(lease: Lease) -> list[str]:
    lines = [f"lease {lease.name!r} ({lease.id}): {Window(lease.start, lease.end)} UTC"]
    for reservation in lease.reservations:
        missing = f" ({reservation.missing:,} missing)" if reservation.missing else ""
        lines.append(f"  {reservation.id}: {_holding(reservation)}{missing}")
    return lines


def _holding(reservation: Reservation) -> str:
    count, hosts = len(reservation.hosts), _hosts(reservation.hosts) or "none"
    if not isinstance(reservation, InstanceReservation):
        return f"{counted(count, 'host')}: {hosts}"
    size = " and ".join(describe_amount(cls, n) for cls, n in reservation.demand.items() if n)
    return f"{counted(count, 'slot')} of {size}: {hosts}"


def _hosts(names: Iterable[str]) -> str:
    return listed(name if n == 1 else f"{name} x{n}" for name, n in Counter(names).items())


def differences(change: LeaseChange | Event) -> list[str]:
    lines = [
        f"{verb} {_hosts(name for names in seats.values() for name in names)}"
        for verb, seats in (("added", change.added), ("removed", change.removed))
        if seats
    ]
    return [*lines, f"still there: {listed(change.resources)}"] if change.resources else lines


def show_events(events: Sequence[Event]) -> None:
    if not events:
        terminal.say("nothing is due")
        return
    rows = [
        (shown(e.at), e.kind, e.lease.name, _status(e.lease), "; ".join(differences(e)))
        for e in events
    ]
    terminal.table(("UTC", "EVENT", "LEASE", "STATUS", "NOTE"), rows)


def _status(lease: Lease) -> str:
    return f"{lease.status}, degraded" if lease.degraded else lease.status


class _Timeline:
    """Cells from the first start to the last end. A lease fills each cell that it touches."""

    def __init__(self, leases: Sequence[Lease], now: datetime, width: int) -> None:
        self.window = Window(min(e.start for e in leases), max(e.end for e in leases))
        self._now, self._width = now, width
        self._marks = "·▒█" if terminal.can_draw() else ".+#"

    def _cell(self, time: datetime) -> float:
        return (time - self.window.start) * self._width / (self.window.end - self.window.start)

    def line(self, holds: Iterable[tuple[Lease, Reservation]]) -> str:
        cells = [_IDLE] * self._width
        for lease, reservation in holds:
            level = _WHOLE if reservation.type == "hosts" else _SLOTS
            for cell in range(int(self._cell(lease.start)), math.ceil(self._cell(lease.end))):
                cells[cell] = max(cells[cell], level)
        return "".join(self._marks[level] for level in cells)

    def header(self) -> str:
        """Return an arrow over the present, or a title if the present is off the timeline."""
        if not self.window.start <= self._now < self.window.end:
            return "TIMELINE"
        cell = int(self._cell(self._now))
        return f"{' ' * cell}v now" if cell < 4 else f"{' ' * (cell - 4)}now v"

    def legend(self) -> str:
        slots, whole = self._marks[_SLOTS], self._marks[_WHOLE]
        return f"timeline: {self.window} UTC; {whole} whole hosts, {slots} slots"


def show_leases(leases: Sequence[Lease], now: datetime) -> None:
    timeline = _Timeline(leases, now, 24)
    rows = [
        (
            lease.id,
            lease.name,
            _status(lease),
            shown(lease.start),
            shown(lease.end),
            _size(lease),
            timeline.line((lease, reservation) for reservation in lease.reservations),
        )
        for lease in leases
    ]
    terminal.table(("ID", "NAME", "STATUS", "START", "END", "HOLDS", timeline.header()), rows)
    terminal.say(timeline.legend())


def _size(lease: Lease) -> str:
    counts = Counter[str]()
    for reservation in lease.reservations:
        counts["host" if reservation.type == "hosts" else "slot"] += len(reservation.hosts)
    return ", ".join(counted(count, noun) for noun, count in sorted(counts.items()))


def show_hosts(leases: Sequence[Lease], now: datetime) -> None:
    timeline, on = _Timeline(leases, now, 48), defaultdict(list)
    for lease in leases:
        for reservation in lease.reservations:
            for name in set(reservation.hosts):
                on[name].append((lease, reservation))
    rows = [
        (name, timeline.line(holds), listed(dict.fromkeys(lease.name for lease, _ in holds), 3))
        for name, holds in sorted(on.items())
    ]
    terminal.table(("HOST", timeline.header(), "LEASES"), rows)
    terminal.say(timeline.legend())
