"""The real chain, on a fork of the manager's state.

Its filters are of three kinds. Fixed ones give the same answer wherever other resources are, so
they are asked once. Modelled ones the layout repeats in arithmetic, for speed and for proofs. All
others are opaque: they are asked about each planned state, and no proof assumes anything of them.
"""

from collections.abc import Hashable, Iterable

import numpy as np

from placement_sched.cluster.host_manager import arrived
from placement_sched.cluster.request import Request, destination
from placement_sched.cluster.rules.ties import Ties
from placement_sched.cluster.state import ClusterState
from placement_sched.conf import option
from placement_sched.filters.affinity import AffinityFilter
from placement_sched.filters.anti_affinity import AntiAffinityFilter
from placement_sched.filters.capacity import CapacityFilter
from placement_sched.filters.host_affinity import HostAffinityFilter
from placement_sched.filters.inherent import InherentFilter
from placement_sched.filters.labels import LabelsFilter
from placement_sched.filters.max_resources import MaxResourcesFilter
from placement_sched.filters.online import OnlineFilter
from placement_sched.filters.reservation import ReservationFilter
from placement_sched.filters.traits import TraitsFilter
from placement_sched.framework.chain import AnyFilter, Chain
from placement_sched.framework.table import Mask, grid_of
from placement_sched.model import Resource
from placement_sched.model.value import replaced
from placement_sched.planning.problem.unit import Unit
from placement_sched.scheduling.selector import HostSelector

# Exact types: a subclass may do anything.
_FIXED = (InherentFilter, OnlineFilter, TraitsFilter, LabelsFilter, HostAffinityFilter)
_MODELLED = (CapacityFilter, AntiAffinityFilter, AffinityFilter, MaxResourcesFilter)


def mode_of(resource: Resource) -> str:
    return "migrate" if resource.live_migration or resource.state == "stopped" else "relocate"


class ForkedChain:
    """Takes and gives masks over the hosts in order of name."""

    def __init__(self, selector: HostSelector, state: ClusterState) -> None:
        self.selector, self.state = selector, state
        self.rows = grid_of(state.hosts).by_name()
        self.names = [grid_of(state.hosts).names[row] for row in self.rows]
        filters = selector.chain.filters
        kinds = {type(plugin): plugin for plugin in filters.values()}
        self.checks_room = CapacityFilter in kinds
        self.keeps_apart = AntiAffinityFilter in kinds
        self.keeps_together = "affinity" in filters
        self.keeps_host_rules = "host_affinity" in filters
        cap = kinds.get(MaxResourcesFilter)
        self.most_resources = int(option(cap.conf, "max_resources_per_host")) if cap else None
        self._fixed = Chain({n: f for n, f in filters.items() if type(f) in _FIXED}, {}, {})
        self._opaque = Chain({n: f for n, f in filters.items() if self._is_opaque(f)}, {}, {})
        self.opaque = list(self._opaque.filters)
        self._leases = ReservationFilter in map(type, self._opaque.filters.values())
        # Simulated losses are shown to opaque filters on the fork. Kept answers must not see them.
        self._untouched = state.copy() if self.opaque else state
        self._suitable: dict[Hashable, Mask] = {}

    def _is_opaque(self, plugin: AnyFilter) -> bool:
        if type(plugin) is ReservationFilter:
            resources = self.state.resources.values()
            return bool(self.state.holds.leases) or any(r.reservation for r in resources)
        if type(plugin) is AntiAffinityFilter:
            # It still counts whole groups when their members no longer move together.
            return not self.keeps_together
        return type(plugin) not in (*_FIXED, *_MODELLED)

    def is_stuck(self, resource: Resource) -> bool:
        """Whether no plan may move it."""
        unknown = self.state.host(resource.host or "").state == "unknown"
        return unknown or resource.mobility == "pinned" or resource.target is not None

    def suitable(self, resource: Resource, ties: Ties) -> Mask:
        """The hosts that would take the resource if they were empty. The mask is shared."""
        stays = destination(resource) if self.is_stuck(resource) else None
        rules = tuple(rule.name for rule in ties.host_rules)
        wishes = (stays, resource.requires, resource.host_labels, resource.reservation, rules)
        hosts, known = self._untouched.hosts, self._suitable
        if wishes not in known:
            request = Request(self._untouched, resource, "plan")
            mask = self._fixed.passing(hosts, request) & hosts.online
            known[wishes] = (mask & self._unleased(resource) if self._leases else mask)[self.rows]
        key = (wishes, resource.demand)
        if key not in known:
            known[key] = known[wishes].copy()
            for cls, amount in resource.demand.items() if self.checks_room else ():
                known[key] &= hosts.capacity(cls)[self.rows] >= amount
        return known[key]

    def _unleased(self, resource: Resource) -> Mask:
        """The part of the reservation filter's answer that no move changes, for proofs to use."""
        holds = self._untouched.holds
        if resource.reservation is None:
            return holds.columns(holds.clock()).open
        known = holds.reservations.get(resource.reservation)
        return self.state.hosts.among(known[1].hosts if known else ())

    def put(self, unit: Unit, hosts: Iterable[int], target: int | None = None) -> None:
        """Show the fork where each member is, and where they are moving, if anywhere."""
        for member, start, host in zip(unit.members, unit.starts, hosts, strict=True):
            value = member if host == start else arrived(member, self.names[host])
            if target is not None and target != host:
                value = replaced(value, target=self.names[target])
            self.state.put("resource", member.id, value)

    def request(self, resource_id: str, exclude: tuple[str, ...] = ()) -> Request:
        resource = self.state.resources[resource_id]
        source = self.state.host(resource.host or "")
        mode = "recover" if source.state == "offline" else mode_of(resource)
        return self.selector.request(self.state, resource, "plan", exclude=exclude, mode=mode)

    def unopposed(self, resource_id: str, among: Mask) -> Mask:
        """Of these hosts, those that the opaque filters let the resource's group move to."""
        return self._left(self._opaque, resource_id, among)

    def passes(self, resource_id: str, host: int) -> bool:
        """The whole chain's word on one move."""
        among = np.zeros(len(self.names), np.bool_)
        among[host] = True
        return bool(self._left(self.selector.chain, resource_id, among)[host])

    def _left(self, chain: Chain, resource_id: str, among: Mask) -> Mask:
        request, left = self.request(resource_id), self._by_row(among)
        followers = self.selector.followers(request)
        for objection in chain.objections(request.hosts, request, followers, ask_about=left):
            left &= ~objection.rows
        return left[self.rows]

    def choose(self, resource_id: str, among: Mask) -> str | None:
        """The host that the scheduler likes best."""
        return self.selector.choose(self.request(resource_id), left=self._by_row(among))

    def _by_row(self, mask: Mask) -> Mask:
        by_row = np.empty_like(mask)
        by_row[self.rows] = mask
        return by_row
