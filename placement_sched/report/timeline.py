"""Leases along one axis of time."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from placement_sched.model.lease import (
    InstanceReservation,
    Lease,
    Reservation,
    has_started,
    is_over,
)
from placement_sched.support.units import describe
from placement_sched.support.wording import counted

_HOUR, _DAY = 3600, 86400
_STEPS = (60, 300, 900, _HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR, _DAY, 2 * _DAY, 7 * _DAY)
_MOST_TICKS = 7
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class LeaseBar:
    """One lease on the axis. `left` and `right` run from 0 to 1."""

    lease: Lease
    phase: str
    holds: str
    left: float
    right: float


@dataclass(frozen=True)
class Timeline:
    bars: Sequence[LeaseBar]
    ticks: Sequence[tuple[float, str]]
    # None if the present is off the axis.
    now: float | None


def timeline(leases: Iterable[Lease], now: datetime, most: int) -> Timeline | None:
    """Lay out up to `most` leases. If there are more, those that have ended go first."""
    shown = sorted(leases, key=lambda lease: (is_over(lease, now), lease.start))[:most]
    if not shown:
        return None
    shown.sort(key=lambda lease: (lease.start, lease.end, lease.name))
    first, last = shown[0].start.timestamp(), max(lease.end for lease in shown).timestamp()
    # The present belongs on the axis, unless it would squeeze the leases into a corner.
    if 2 * first - last <= now.timestamp() <= 2 * last - first:
        first, last = min(first, now.timestamp()), max(last, now.timestamp())
    span = max(last - first, 1)

    def along(moment: datetime) -> float:
        return (moment.timestamp() - first) / span

    bars = []
    for lease in shown:
        holds = "; ".join(map(_holds, lease.reservations[:4]))
        if rest := lease.reservations[4:]:
            holds += f"; {len(rest)} more"
        bars.append(
            LeaseBar(lease, _phase(lease, now), holds, along(lease.start), along(lease.end))
        )
    ticks = [(along(moment), label) for moment, label in _ticks(first, last)]
    return Timeline(bars, ticks, along(now) if 0 <= along(now) <= 1 else None)


def _ticks(first: float, last: float) -> list[tuple[datetime, str]]:
    least = (last - first) / _MOST_TICKS
    step = next((s for s in _STEPS if s >= least), math.ceil(least / _STEPS[-1]) * _STEPS[-1])
    form = "%d %b %H:%M" if step < _DAY else "%d %b" if last - first < 300 * _DAY else "%b %Y"
    seconds = range(math.ceil(first / step) * step, math.floor(last) + 1, step)
    moments = (_EPOCH + timedelta(seconds=each) for each in seconds)
    return [(moment, moment.strftime(form).lstrip("0")) for moment in moments]


def _phase(lease: Lease, now: datetime) -> str:
    if is_over(lease, now):
        return "ended"
    if lease.status == "error":
        return "error"
    if lease.degraded:
        return "degraded"
    return "active" if has_started(lease, now) else "upcoming"


def _holds(reservation: Reservation) -> str:
    what = counted(len(reservation.hosts), "host")
    if isinstance(reservation, InstanceReservation):
        size = ", ".join(describe(cls, amount) for cls, amount in reservation.demand.items())
        what = f"{counted(len(reservation.hosts), 'slot')} of {size}"
    where = ", ".join(dict.fromkeys(reservation.hosts))
    lost = f", {reservation.missing} missing" if reservation.missing else ""
    return f"{what}{where and f' ({where})'}{lost}"
