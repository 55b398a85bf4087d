"""The slots of leases, where a host meets them from its devices.

A slot's amount of such a class must be free on one device, as a plain demand must.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from placement_sched.cluster.holds.columns import Hold, occupants
from placement_sched.cluster.providers.host_fit import HostFit
from placement_sched.cluster.providers.limits import NO_BOUNDS, summed_classes
from placement_sched.cluster.providers.search import MAX_WORK, AssignmentSearch, Free, GaveUp, Pick
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource
from placement_sched.model.lease import InstanceReservation, Lease, has_started, is_over


class Promise(NamedTuple):
    """At one time, what a host's own providers will have back, and the slots to fit on them."""

    returned: Sequence[int]
    slots: list[int]


def promises(
    state: ClusterState,
    host: str,
    cls: str,
    window: tuple[float, float],
    holds: Sequence[Hold],
    now: datetime,
    movers: Sequence[Resource] = (),
    cleaning: float = 0,
) -> Iterator[Promise]:
    """The promises at the start of a window, and at each time in it when one of `holds` begins.

    `movers` are being assigned, so each fills a slot of its reservation.
    """
    ledger, own = state.ledger, list(state.ledger.providers.own(host))
    asking = {mover.id for mover in movers}
    members = {
        hold.reservation.id: [
            member
            for member in occupants(ledger, ledger.accounts[host], hold.reservation.id)
            if member.id not in asking and has_started(hold.lease, now)
        ]
        for hold in state.holds.on.get(host, ())
        if not is_over(hold.lease, now)
    }
    starts = {hold.lease.start.timestamp() for hold in holds}
    for time in sorted({window[0], *(start for start in starts if window[0] < start < window[1])}):
        returned, slots, leaving = [0] * len(own), [], dict(members)
        for lease, reservation, number in holds:
            if lease.start.timestamp() <= time < lease.end.timestamp() + cleaning:
                filled = len(leaving.pop(reservation.id, ()))
                filled += sum(mover.reservation == reservation.id for mover in movers)
                slots += [_size(reservation, cls)] * (number - filled)
        for member in (member for some in leaving.values() for member in some):
            for (key, _), amount in ledger.providers.charges(member, ledger.occupies).items():
                if (key[0], key[2]) == (host, cls):
                    returned[own.index(key[1])] += amount
        yield Promise(returned, [size for size in slots if size])


def _size(reservation: object, cls: str) -> int:
    if isinstance(reservation, InstanceReservation):
        return reservation.demand.exact.get(cls, 0)
    return 0


def can_keep(
    state: ClusterState, host: str, cls: str, free: Sequence[int], promise: Promise
) -> bool:
    """Whether the promised slots fit on the host's own providers. In doubt, they do not."""
    own = state.ledger.providers.own(host).values()
    capacity = [supplier.bounds.get(cls, NO_BOUNDS)[0] for supplier in own]
    room = [amount + back for amount, back in zip(free, promise.returned, strict=False)]
    tightest = sorted(range(len(room)), key=room.__getitem__)
    picks = [
        Pick(number, [line for line in tightest if capacity[line] >= size], {cls: size}, {}, None)
        for number, size in enumerate(sorted(promise.slots, reverse=True))
    ]
    try:
        search = AssignmentSearch(picks, {cls: room}, {}, [()] * len(room), len(room))
        return search.run(MAX_WORK // 10) is not None
    except GaveUp:
        return False


def leaves_slots(
    state: ClusterState, fit: HostFit, movers: Sequence[Resource], now: datetime
) -> Callable[[Free], bool] | None:
    """A test that an assignment leaves the room that leases hold on this host; None if none do."""
    holds = [hold for hold in state.holds.on.get(fit.host, ()) if not is_over(hold.lease, now)]
    taken = {cls for entry in fit.entries for cls in entry.want.takes} if holds else set()
    window = now.timestamp(), max(_leaves_at(state, mover) for mover in movers)
    checks = [
        (cls, promise)
        for cls in taken & summed_classes(state.host(fit.host))
        for promise in promises(state, fit.host, cls, window, holds, now, movers)
        # A promise that is broken already is for the calendar to mend. It blocks nobody.
        if promise.slots and can_keep(state, fit.host, cls, fit.free[cls], promise)
    ]
    if not checks:
        return None
    return lambda free: all(can_keep(state, fit.host, cls, free[cls], p) for cls, p in checks)


def _leaves_at(state: ClusterState, resource: Resource) -> float:
    known = state.holds.reservations.get(resource.reservation or "")
    return known[0].end.timestamp() if known else float("inf")


def leases_holding(state: ClusterState, host: str, classes: Iterable[str]) -> list[Lease]:
    """The leases that are not over and have slots of these classes on the host."""
    now, wanted = state.clock.now(), set(classes)
    holds = (hold for hold in state.holds.on.get(host, ()) if not is_over(hold.lease, now))
    found = {h.lease.id: h.lease for h in holds if any(_size(h.reservation, c) for c in wanted)}
    return list(found.values())
