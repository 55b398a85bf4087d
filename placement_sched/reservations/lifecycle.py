"""Start and end leases as time passes, and replace their failed hosts."""

from datetime import datetime, timedelta

import numpy as np

from placement_sched.cluster.state import ClusterState
from placement_sched.model.lease import Lease, Reservation, agenda_of, has_started, is_over
from placement_sched.reservations.allocation import (
    HostsWanted,
    allocate,
    back_to_strays,
    with_hosts,
)
from placement_sched.reservations.records import members, record, record_hosts
from placement_sched.reservations.results import Event
from placement_sched.reservations.vacancy import SearchContext

_EFFECTS: dict[str, dict[str, object]] = {
    "start": {"status": "active"},
    "before_end": {"before_end_fired": True},
    "end": {"status": "terminated"},
}


def advance(context: SearchContext) -> list[Event]:
    """Fire what is due, in order of time. At a handover the old lease ends first."""
    state = context.state
    due = sorted(
        (time, time == lease.start, kind != "start", kind, lease.id)
        for lease in state.holds.due(context.now)
        for time, kind in agenda_of(lease)
        if time <= context.now
    )
    return [_fire(state, key, kind, time) for time, _, _, kind, key in due]


def cut_short(state: ClusterState, lease: Lease, now: datetime) -> list[Event]:
    """End a lease that has started, after the events that a tick would have fired by now."""
    return [
        _fire(state, lease.id, kind, min(time, now))
        for time, kind in agenda_of(lease)
        if time <= now or (kind == "end" and has_started(lease, now))
    ]


def _fire(state: ClusterState, key: str, kind: str, time: datetime) -> Event:
    lease = state.holds.leases[key].replaced(**_EFFECTS[kind])
    record(state, key, lease)
    return Event(kind, time, lease, (_intruders if kind == "start" else members)(state, lease))


def _intruders(state: ClusterState, lease: Lease) -> tuple[str, ...]:
    found = {
        resource.id
        for reservation in lease.reservations
        for name in (reservation.hosts if reservation.type == "hosts" else ())
        for resource in state.ledger.accounts[name].residents.values()
        if resource.reservation != reservation.id and state.ledger.occupies(resource, name)
    }
    return tuple(sorted(found))


def heal(context: SearchContext, interval: timedelta) -> list[Event]:
    """Replace the failed hosts of leases that run within `interval`, and refill degraded ones."""
    holds, hosts, now = context.state.holds, context.state.hosts, context.now
    failed = {host.name for host in hosts.views(np.flatnonzero(~hosts.online).tolist())}
    struck = {
        lease.id
        for name in failed
        for lease in holds.leases_on(name, now)
        if not interval or has_started(lease, now) or lease.start < now + interval
    }
    events = []
    # Whoever runs first has the first claim on what is left.
    for key in sorted(struck | holds.degraded, key=lambda key: (holds.leases[key].start, key)):
        lease = holds.leases[key]
        if not is_over(lease, now) and lease.status != "error":
            change = record_hosts(
                context, lease, _healed(context, lease, failed if key in struck else set())
            )
            if change.added or change.removed:
                details = change.resources, change.added, change.removed
                events.append(Event("heal", now, change.lease, *details))
    return events


def _healed(context: SearchContext, lease: Lease, failed: set[str]) -> list[Reservation]:
    vacancy, started, wants = context.vacancy(lease), has_started(lease, context.now), []
    for reservation in lease.reservations:
        kept = with_hosts(reservation, (name for name in reservation.hosts if name not in failed))
        vacancy.take(kept, kept.hosts)
        wants.append(
            HostsWanted(kept, 0, len(reservation.hosts) + kept.missing, context.eligible(kept))
        )
    if started:
        wants = [back_to_strays(vacancy, want) for want in wants]
    return [
        new.replaced(
            missing=want.most - len(new.hosts) or None,
            resources_changed=new.resources_changed
            or (started and len(new.hosts) > len(want.reservation.hosts))
            or None,
        )
        for want, new in zip(wants, allocate(vacancy, wants), strict=True)
    ]


def mark_failed(state: ClusterState, keys: list[str]) -> None:
    """Put leases whose start hook raised in error, unless they have gone or ended since."""
    for key in keys:
        lease = state.holds.leases.get(key)
        if lease is not None and lease.status == "active":
            record(state, key, lease.replaced(status="error"))
