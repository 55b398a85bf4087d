"""Keep what leases hold for the resources that they hold it for."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from placement_sched.cluster.arrival import Arrival
from placement_sched.cluster.holds.index import NOT_HELD, Holds
from placement_sched.cluster.transitions import destination
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.framework.table import Mask
from placement_sched.model import Resource
from placement_sched.model.lease import (
    InstanceReservation,
    Reservation,
    has_started,
    is_over,
    slots_of,
)
from placement_sched.model.lease_fields import shown
from placement_sched.support.units import describe_lack, from_exact, scale_of
from placement_sched.support.wording import counted, listed, suggestion

# Planners count the slots of up to this many reservations. With more, they ask about each move.
_MOST_COUNTED = 16

# The hosts that pass, and how to word it for one that does not.
Check = tuple[Mask, Callable[[HostView], str]]


class ReservationFilter(BaseFilter):
    """Keeps outsiders off what leases hold, and a reservation's resources inside it.

    A resource has no end date, so an outsider must leave room for every lease still to come.
    """

    whole_group = True

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        if not request.holds.on and request.resource.reservation is None and not request.companions:
            return None
        fits = None
        for passes, _ in _checks(request):
            fits = passes if fits is None else fits & passes
        return fits

    def constraints(self, plan: Constraints) -> None:
        insiders = [resource for resource in plan.resources if resource.reservation]
        if plan.holds.on or insiders:
            _LeaseLimits(plan, insiders).state()

    def reason(self, host: HostView, request: Request) -> str:
        reasons = [word(host) for passes, word in _checks(request) if not passes[host.row]]
        return " and ".join(reasons) or "was held by a lease when this was asked"


class _LeaseLimits:
    """What the leases mean for a plan: where each resource may go, and what room it finds."""

    def __init__(self, plan: Constraints, insiders: list[Resource]) -> None:
        self._plan, self._insiders = plan, insiders
        self._now = datetime.fromtimestamp(plan.now, UTC)
        self._held = plan.holds.columns(self._now)
        keys = sorted({resource.reservation or "" for resource in insiders})
        # The reservations that resources name, and that take resources now.
        self._open = {
            key: plan.holds.reservations[key][1]
            for key in keys
            if not _closed(plan.holds, key, self._now)
        }

    def state(self) -> None:
        plan, hosts = self._plan, self._plan.hosts
        plan.allow(
            self._hosts_for,
            alike=lambda r: r.reservation and (r.reservation, r.demand),
        )
        slotted = [r for r in self._open.values() if isinstance(r, InstanceReservation)]
        if len(slotted) > _MOST_COUNTED:
            plan.ask(lambda resource: resource.reservation is not None)
        for reservation in slotted if len(slotted) <= _MOST_COUNTED else ():
            slots = np.zeros(len(hosts))
            for name, count in slots_of(reservation).items():
                slots[[hosts.row(name)] if name in hosts else []] = count
            plan.room(
                f"slots of reservation {reservation.id!r}", slots, partial(_names, reservation.id)
            )
        if not all(map(self._is_covered, self._insiders)):
            plan.ask()  # when it moves, it frees room that the limits below would not show
            return
        leased = hosts.among(plan.holds.on)
        for cls in sorted(self._held.classes):
            limit = np.where(
                leased, hosts.limit(cls) - self._held.kept(cls) / scale_of(cls), np.inf
            )
            takes = partial(self._uncovered, cls) if self._open else None
            plan.room(f"{cls} beside leased slots", limit, takes, cls=cls, used=hosts.used(cls))

    def _hosts_for(self, request: Request) -> Mask:
        resource = request.resource
        if resource.reservation is None:
            return self._held.open
        reservation = self._open.get(resource.reservation)
        fits = reservation is not None and _fits_slot(resource, reservation)
        return request.hosts.among(reservation.hosts if reservation and fits else ())

    def _is_covered(self, resource: Resource) -> bool:
        """Whether it lies within its reservation, or that has no slots to offer."""
        reservation = self._open.get(resource.reservation or "")
        if resource.host is None or reservation is None:
            return True
        vacancies, hosts = self._plan.holds.vacancies(reservation), self._plan.hosts
        rows = [hosts.row(name) for name in (resource.host, resource.target) if name]
        return bool((vacancies[rows] >= 0).all()) and _fits_slot(resource, reservation)

    def _uncovered(self, cls: str, resource: Resource) -> float:
        """The demand that a resource makes beside the slots."""
        reservation = self._open.get(resource.reservation or "")
        beside = isinstance(reservation, InstanceReservation) and not reservation.demand[cls]
        return resource.demand[cls] if reservation is None or beside else 0


def _names(key: str, resource: Resource) -> bool:
    return resource.reservation == key


def _fits_slot(resource: Resource, reservation: Reservation) -> bool:
    sizes = reservation.demand.items() if isinstance(reservation, InstanceReservation) else ()
    return not any(0 < size < resource.demand[cls] for cls, size in sizes)


class _Party:
    """Those of the resource and its companions that name one reservation, or none."""

    def __init__(self, request: Request, movers: list[Resource]) -> None:
        self.request, self.movers = request, movers
        alone = len(movers) > len(request.companions)
        self._usual, self._special = request.arrivals(None if alone else movers)

    def gain(self, measure: Callable[[Arrival], float]) -> Any:
        """What each host would gain, as a column or as one number for all."""
        if not self._special:
            return measure(self._usual)
        column = np.full(len(self.request.hosts), measure(self._usual), np.float64)
        column[list(self._special)] = list(map(measure, self._special.values()))
        return column

    def or_own_host(self, passes: Mask) -> Mask:
        """These hosts, and the one that the party is on if it only comes along with a move.

        A move to that host would leave the party where it is, so its leases cannot refuse it.
        """
        if self.movers[0] is self.request.resource:
            return passes
        places = set(map(destination, self.movers))
        return passes | self.request.hosts.among(places if len(places) == 1 else ())


def _checks(request: Request) -> Iterator[Check]:
    holds, hosts = request.holds, request.hosts
    now = datetime.fromtimestamp(request.now, UTC)
    held = holds.columns(now)
    parties: dict[str | None, list[Resource]] = {}
    for mover in (request.resource, *request.companions):
        parties.setdefault(mover.reservation, []).append(mover)
    # By class, the demand that no reservation covers.
    unreserved: dict[str, Any] = {}
    for key, movers in parties.items():
        party, classes = _Party(request, movers), held.classes
        if key is None:
            if holds.on:
                yield party.or_own_host(held.open), partial(_held_whole, request, now)
        elif closed := _closed(holds, key, now):
            yield party.or_own_host(hosts.among(())), partial(_plainly, closed)
        else:
            reservation = holds.reservations[key][1]
            yield from _inside(party, reservation)
            if isinstance(reservation, InstanceReservation):
                classes = {cls for cls in classes if not reservation.demand[cls]}
            else:
                classes = set()
        for cls in classes:
            gain = party.gain(partial(_exact_demand, cls))
            unreserved[cls] = unreserved.get(cls, 0) + gain
    for cls, need in sorted(unreserved.items()):
        if isinstance(need, np.ndarray) or need:
            kept = held.kept(cls)
            passes = ((kept + need) / scale_of(cls) <= hosts.free(cls)) | (kept == 0)
            if isinstance(need, np.ndarray):
                passes |= need == 0
            yield passes, partial(_held_in_part, request, now, cls, need)


def _closed(holds: Holds, key: str, now: datetime) -> str | None:
    """Why the reservation takes no resource at all, if that is so."""
    known = holds.reservations
    if key not in known:
        return f"reservation {key!r} does not exist{suggestion(key, known)}"
    lease = known[key][0]
    if is_over(lease, now):
        return f"reservation {key!r} ended at {shown(lease.end)}"
    if lease.status == "error":
        return f"reservation {key!r} is in lease {lease.name!r}, which failed to start"
    return (
        None if has_started(lease, now) else f"reservation {key!r} starts at {shown(lease.start)}"
    )


def _inside(party: _Party, reservation: Reservation) -> Iterator[Check]:
    vacancies, key = party.request.holds.vacancies(reservation), reservation.id
    slots = party.gain(lambda arrival: arrival.resources)

    def word(host: HostView) -> str:
        if vacancies[host.row] == NOT_HELD:
            return f"is not in reservation {key!r}"
        free = max(vacancies[host.row], 0)
        there = counted(reservation.hosts.count(host.name), "slot")
        return f"reservation {key!r} has {there} there, {free:.0f} free"

    roomy = np.maximum(vacancies, 0) >= slots
    yield party.or_own_host(roomy & (vacancies != NOT_HELD)), word
    if isinstance(reservation, InstanceReservation):
        for cls, size in reservation.demand.items():
            largest = max(mover.demand[cls] for mover in party.movers)
            if 0 < size < largest:
                lack = describe_lack(cls, largest, size, f"in a slot of reservation {key!r}")
                grows = party.gain(partial(_largest, cls)) > size
                yield np.broadcast_to(np.logical_not(grows), roomy.shape), partial(_plainly, lack)


def _exact_demand(cls: str, arrival: Arrival) -> int:
    return arrival.demand.exact.get(cls, 0)


def _largest(cls: str, arrival: Arrival) -> float:
    return arrival.largest[cls]


def _plainly(text: str, host: HostView) -> str:
    return text


def _held_whole(request: Request, now: datetime, host: HostView) -> str:
    lease = request.holds.leases_on(host.name, now, "hosts")[0]
    return f"is held by lease {lease.name!r} from {shown(lease.start)} to {shown(lease.end)}"


def _held_in_part(request: Request, now: datetime, cls: str, need: Any, host: HostView) -> str:
    needed = from_exact(cls, int(need[host.row] if isinstance(need, np.ndarray) else need))
    kept = request.holds.columns(now).kept(cls)[host.row] / scale_of(cls)
    leases = request.holds.leases_on(host.name, now, "instances")
    beside = f"free beside the slots of lease {listed(repr(lease.name) for lease in leases)}"
    return describe_lack(cls, needed, request.hosts.free(cls)[host.row] - kept, beside)
