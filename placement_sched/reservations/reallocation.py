"""Find hosts again for a lease that changes, keeping those it has where possible."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Floats
from placement_sched.model.lease import Lease, Reservation, bounds_of, has_started, slots_of
from placement_sched.model.lease_fields import shown
from placement_sched.reservations.allocation import (
    HostsWanted,
    Shortage,
    allocate,
    back_to_strays,
    with_hosts,
)
from placement_sched.reservations.properties import matching
from placement_sched.reservations.records import record_hosts
from placement_sched.reservations.results import LeaseChange
from placement_sched.reservations.terms import UpdateRefused
from placement_sched.reservations.vacancy import SearchContext, Vacancy
from placement_sched.support.wording import listed


def update(context: SearchContext, old: Lease, new: Lease) -> LeaseChange:
    """Record `new`, which still lists the hosts of `old`, or raise `Shortage`."""
    wider = new.start < old.start or new.end > old.end
    if not wider and new.reservations == old.reservations:
        return record_hosts(context, new, new.reservations)
    started, vacancy = has_started(old, context.now), context.vacancy(new)
    pairs = list(zip(old.reservations, new.reservations, strict=True))
    untouched = {after.id for before, after in pairs if after == before and not wider}
    for reservation in new.reservations:
        if reservation.id in untouched:
            vacancy.take(reservation, reservation.hosts)
    wants = []
    for before, after in pairs:
        want = HostsWanted(after, len(after.hosts), len(after.hosts), context.eligible(after))
        if after.id not in untouched:
            least, most = bounds_of(after)
            # What a failure took is owed to it, and no reason to refuse it anything else.
            least = min(least, len(before.hosts)) if least <= bounds_of(before)[0] else least
            if started:
                _check_keeps(vacancy, new, before, after, wider)
            else:
                after = _fitting(vacancy, after, vacancy.room(after) * want.eligible, most)
            vacancy.take(after, after.hosts)
            want = HostsWanted(after, least, most, want.eligible)
        wants.append(want)
    allocated = allocate(vacancy, wants) if started else _allocate_pending(vacancy, new, wants)
    return record_hosts(context, new, map(_still_missing, old.reservations, allocated))


def _allocate_pending(
    vacancy: Vacancy, lease: Lease, wants: Sequence[HostsWanted]
) -> list[Reservation]:
    try:
        return allocate(vacancy, wants)
    except Shortage:
        if len(wants) == 1:
            raise
    # What one of its reservations keeps may be just what another needs.
    bare = [want._replace(reservation=with_hosts(want.reservation, ())) for want in wants]
    return allocate(vacancy.context.vacancy(lease), bare)


def _fitting(vacancy: Vacancy, reservation: Reservation, room: Floats, most: int) -> Reservation:
    """The reservation with those of its hosts that it can keep."""
    affinity, row = getattr(reservation, "affinity", None), vacancy.hosts.row
    held = Counter(reservation.hosts).most_common()
    if affinity:
        held = [(name, slots) for name, slots in held if room[row(name)] >= most][:1]
    kept = [
        name
        for name, slots in held
        for _ in range(int(min(1 if affinity is False else slots, room[row(name)])))
    ]
    return with_hosts(reservation, kept[:most])


def _room_to_stay(vacancy: Vacancy, reservation: Reservation) -> Floats:
    """The room for a reservation that is there already. Outsiders do not take its whole hosts."""
    if reservation.type == "hosts":
        return (~vacancy.leased).astype(np.float64)
    return vacancy.room(reservation)


def _check_keeps(
    vacancy: Vacancy, lease: Lease, before: Reservation, after: Reservation, wider: bool
) -> None:
    """Raise if a change would take a host or slot from a reservation that has started."""
    context, row = vacancy.context, vacancy.hosts.row
    if after.properties != before.properties:
        meets = matching(vacancy.hosts, after.properties)
        if unfit := [name for name in after.hosts if not meets[row(name)]]:
            raise UpdateRefused(
                f"reservation {after.id!r} has started, and these properties would drop "
                f"{listed(unfit)}"
            )
    if not wider:
        return
    room, end = _room_to_stay(vacancy, after), context.state.holds.leases[lease.id].end
    for name, slots in slots_of(after).items():
        if room[row(name)] < slots:
            rivals = [r for r in _rivals(context, lease, [name]) if r.end > end]
            why = "it has no room left"
            if rivals:
                why = f"lease {rivals[0].name!r} holds it from {shown(rivals[0].start)}"
            raise Shortage(f"cannot keep {name}: {why}")


def _still_missing(old: Reservation, new: Reservation) -> Reservation:
    least, most = bounds_of(new)
    owed = old.missing - max(len(new.hosts) - len(old.hosts), 0)
    return new.replaced(
        missing=max(min(owed, most - len(new.hosts)), least - len(new.hosts), 0) or None
    )


def _rivals(context: SearchContext, lease: Lease, hosts: Sequence[str]) -> list[Lease]:
    """The other leases that are on these hosts during this one, soonest first."""
    found = {
        other.id: other
        for name in hosts
        for other in context.state.holds.leases_on(name, context.now)
        if other.id != lease.id
        and (other.start - lease.end).total_seconds() < context.cleaning
        and (lease.start - other.end).total_seconds() < context.cleaning
    }
    return sorted(found.values(), key=lambda other: (other.start, other.id))


def update_making_room(context: SearchContext, old: Lease, new: Lease) -> LeaseChange:
    """As `update`, but pending leases in the way move to other hosts, each keeping its size."""
    state = context.state
    try:
        return state.all_or_nothing(update, context, old, new)
    except Shortage:
        pass
    hosts = [name for reservation in old.reservations for name in slots_of(reservation)]
    rivals = [
        rival for rival in _rivals(context, new, hosts) if not has_started(rival, context.now)
    ]
    # For now it takes its hosts for the new dates, so that the others see the clash.
    state.put("lease", old.id, new.replaced(reservations=old.reservations))
    moved, stuck = [], []
    for rival in rivals:
        try:
            moved.append(_give_way(context, rival))
        except Shortage:
            stuck.append(rival)  # it may fit where it is, once the others have left
    for rival in stuck:
        try:
            moved.append(_give_way(context, rival))
        except Shortage as shortage:
            raise Shortage(f"would displace lease {rival.name!r}, which {shortage.cause}") from None
    state.put("lease", old.id, old)
    return replace(
        update(context, old, new), reseated=tuple(each for each in moved if each.removed)
    )


def _give_way(context: SearchContext, lease: Lease) -> LeaseChange:
    vacancy, wants = context.vacancy(lease), []
    for reservation in lease.reservations:
        size = len(reservation.hosts)
        kept = _fitting(vacancy, reservation, _room_to_stay(vacancy, reservation), size)
        vacancy.take(kept, kept.hosts)
        wants.append(HostsWanted(kept, size, size, context.eligible(kept)))
    return record_hosts(context, lease, _allocate_pending(vacancy, lease, wants))


def swap(context: SearchContext, lease: Lease, host: str, to: str | None) -> LeaseChange:
    """Move all that a lease has on one host to others, or to the one named."""
    hosts, vacancy, wants = context.state.hosts, context.vacancy(lease), []
    if not any(host in reservation.hosts for reservation in lease.reservations):
        raise InvalidInput(f"lease {lease.name!r} does not hold host {host!r}")
    if to == host:
        raise InvalidInput(f"{host!r} cannot take its own place")
    allowed = ~hosts.among([host]) if to is None else hosts.among([to])
    for reservation in lease.reservations:
        size = len(reservation.hosts)
        kept = with_hosts(reservation, (name for name in reservation.hosts if name != host))
        if len(kept.hosts) < size and has_started(lease, context.now):
            kept = kept.replaced(resources_changed=True)
        vacancy.take(kept, kept.hosts)
        wants.append(HostsWanted(kept, size, size, context.eligible(kept) & allowed))
    if has_started(lease, context.now):
        wants = [back_to_strays(vacancy, want) for want in wants]
    try:
        return record_hosts(context, lease, allocate(vacancy, wants))
    except Shortage as shortage:
        place = f"with {to} for {host}" if to else f"without {host}"
        raise Shortage(f"{shortage.cause} {place}", shortage.want) from None
