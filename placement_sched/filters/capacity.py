"""The demand must fit."""

from operator import attrgetter

import numpy as np

from placement_sched.cluster.arrival import Arrival
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.framework.table import Floats, Mask
from placement_sched.support.units import describe_lack
from placement_sched.support.wording import listed, suggestion


class CapacityFilter(BaseFilter):
    """Refuses hosts without room for the resource and all that would follow it.

    The limit is (capacity - reserved) * `overcommit`. No single demand may exceed the capacity.
    Classes that a shared provider offers are left to the filter `providers`.
    """

    depends_on = "host"
    whole_group = True

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        usual, special = request.arrivals()
        fits, shared = None, hosts.providers.shared_classes
        for cls, largest in usual.largest.items():
            if cls in shared:
                continue
            room, demand = hosts.room(cls), usual.demand[cls]
            # Finding that even the fullest host has room is quicker than comparing them all.
            if not room.size or room.item(room.argmin()) >= demand >= largest:
                continue
            if demand == largest:
                passes = room >= largest
            else:
                passes = (hosts.free(cls) >= demand) & (hosts.capacity(cls) >= largest)
            fits = passes if fits is None else fits & passes
        if fits is not None:
            for row, arrival in special.items():
                fits[row] = not _lacks(hosts, row, arrival)
        return fits

    def constraints(self, plan: Constraints) -> None:
        plan.allow(_large_enough, alike=attrgetter("demand"), fault=_too_small)
        for cls in plan.classes:
            plan.room(cls, plan.hosts.limit(cls), cls=cls, used=plan.hosts.used(cls), mend=True)

    def reason(self, host: HostView, request: Request) -> str:
        usual, special = request.arrivals()
        lacks = " and ".join(_lacks(request.hosts, host.row, special.get(host.row, usual)))
        for cls in usual.largest:
            if not request.hosts.capacity(cls).any() and (hint := suggestion(cls, host.capacity)):
                lacks += f" (no host has any {cls}{hint})"
        along = [c.id for c in request.companions if host.name not in (c.host, c.target)]
        return f"{lacks} (with {listed(along)})" if along else lacks

    def shortfall(self, hosts: HostTable, request: Request) -> Floats:
        worst = np.zeros(len(hosts))
        for cls, amount in request.arrivals()[0].demand.items():
            if amount and cls not in hosts.providers.shared_classes:
                np.maximum(worst, 1 - hosts.room(cls) / amount, out=worst)
        return worst


def _large_enough(request: Request) -> Mask:
    fits = np.ones(len(request.hosts), np.bool_)
    for cls, amount in request.resource.demand.items():
        if cls not in request.hosts.providers.shared_classes:
            fits &= request.hosts.capacity(cls) >= amount
    return fits


def _too_small(host: HostView, request: Request) -> str | None:
    """A running resource that is larger than its host. A missing class shows as overload."""
    resource = request.resource
    for cls, amount in resource.demand.items() if resource.state != "stopped" else ():
        if amount > host.capacity[cls] > 0 and cls not in request.hosts.providers.shared_classes:
            lack = describe_lack(cls, amount, host.capacity[cls], "installed")
            return f"{host.name} is too small: {resource.id} {lack}"
    return None


def _lacks(hosts: HostTable, row: int, arrival: Arrival) -> list[str]:
    lacks = []
    for cls, largest in arrival.largest.items():
        if cls in hosts.providers.shared_classes:
            continue
        capacity, free = hosts.capacity(cls)[row], hosts.free(cls)[row]
        if arrival.demand[cls] > free:
            lacks.append(describe_lack(cls, arrival.demand[cls], free))
        elif largest > capacity:
            lacks.append(describe_lack(cls, largest, capacity, "installed"))
    return lacks
