"""The real chain of filters and weighers, on a fork of the manager's state."""

from collections.abc import Collection, Iterable

import numpy as np

from placement_sched.cluster import transitions
from placement_sched.cluster.request import Request
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.chain import Chain, Follower, Objection
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import Resource
from placement_sched.planning.problem.unit import Unit
from placement_sched.scheduling.selector import HostSelector


class ForkedChain:
    """Asks the plugins about moves. Masks and scores are over the hosts in order of name.

    If it is `recovering`, every move is a restart after the loss of the resource's host.
    """

    def __init__(self, selector: HostSelector, state: ClusterState, *, recovering: bool) -> None:
        self.selector, self.state, self.recovering = selector, state, recovering
        # For each host in order of name, its row in the state's table.
        self.rows = state.hosts.grid.by_name()
        self.names = [state.hosts.grid.names[row] for row in self.rows]
        # Read once, so that the whole plan is judged at one moment.
        self._now = state.clock.seconds()
        self._filters = tuple(selector.chain.filters)
        self._parts: dict[tuple[str, Collection[str]], Chain] = {}
        chain = selector.chains["plan"]
        self._soft = chain.only(lambda plugin: getattr(plugin, "judges_soft_rules", False))
        self.has_soft_rules = any(factor > 0 for factor in self._soft.multipliers.values())

    def show(self, unit: Unit, place: int) -> None:
        """Put the unit's members at a place, as if they had gone straight there."""
        for n, member in enumerate(unit.members):
            value = member
            if place >= 0 and (not unit.starts or unit.starts[n] != place):
                value = transitions.arrive(self.state, member, self.names[place])
            if self.state.resources.get(member.id) is not value:
                self.state.put("resource", member.id, value)

    def mode_of(self, resource: Resource) -> str | None:
        """How it would move, or None for a newcomer."""
        if resource.host is None:
            return None
        return "recover" if self.recovering else transitions.effective_mode(self.state, resource)

    def values(self, unit: Unit) -> list[Resource]:
        """The unit's members as the fork has them now."""
        return [self.state.resources[member.id] for member in unit.members]

    def put(self, values: Iterable[Resource]) -> None:
        for value in values:
            self.state.put("resource", value.id, value)

    def begin(self, unit: Unit, host: int) -> list[Resource]:
        """Start the unit's members on their way to a host. Returns those that are moving."""
        state, name, moving = self.state, self.names[host], []
        movers = [value for value in self.values(unit) if transitions.destination(value) != name]
        # One by one, the first member might take a provider that only another one can use.
        jointly = len(movers) > 1 and transitions.group_assignments(
            state, movers, name, planned=True
        )
        for value in movers:
            wish = jointly.get(value.id) if jointly else None
            if value.host is None:
                moving.append(transitions.arrive(state, value, name, assignment=wish))
            else:
                moving.append(transitions.begin(state, value, name, planned=True, assignment=wish))
            self.put(moving[-1:])
        return moving

    def move(self, unit: Unit, host: int) -> None:
        """Take the unit's members to a host from where the fork has them."""
        for value in self.begin(unit, host):
            if value.target:
                self.put([transitions.arrive(self.state, value, value.target)])

    def fit_together(self, units: list[Unit], host: int) -> bool:
        """Whether a host's providers could hold all these units, if they were assigned afresh."""
        values = [value for unit in units for value in self.values(unit)]
        unplaced = list(map(transitions.nowhere, values))
        self.put(unplaced)
        found = transitions.group_assignments(self.state, unplaced, self.names[host], planned=True)
        self.put(values)
        return found is not None

    def lone_request(self, resource: Resource) -> Request:
        """The request for one resource, without the rest of its group."""
        action = "place" if resource.host is None else "plan"
        request = Request(self.state, resource, action, now=self._now)
        if self.recovering:
            request.mode = "recover"
        return request

    def request(self, resource: Resource) -> Request:
        """The request for a resource and those that would come along."""
        action, batch = "place" if resource.host is None else "plan", self.state.resources
        request = self.selector.request(self.state, resource, action, batch=batch, now=self._now)
        if self.recovering:
            request.mode = "recover"
        return request

    def _followers(self, request: Request) -> list[Follower]:
        followers = self.selector.followers(request) if request.companions else []
        for follower in followers if self.recovering else ():
            follower.request.mode = "recover"
        return followers

    def _chain(self, action: str, names: tuple[str, ...] | None) -> Chain:
        whole = self.selector.chains[action]
        if names is None:
            return whole
        if (part := self._parts.get((action, names))) is None:
            filters = {name: whole.filters[name] for name in names if name in whole.filters}
            part = self._parts[action, names] = Chain(filters, {}, {})
        return part

    def passing(self, request: Request, names: tuple[str, ...]) -> Mask:
        """The hosts that these filters let the request through to."""
        chain = self._chain(request.action, names)
        return chain.passing(request.hosts, request, self._followers(request))[self.rows]

    def objections(
        self, request: Request, among: Mask, names: tuple[str, ...] | None = None
    ) -> list[Objection]:
        """What these filters, or all, refuse. Easy ones are asked only about `among`."""
        return self._chain(request.action, names).objections(
            request.hosts, request, self._followers(request), ask_about=self._by_row(among)
        )

    def unopposed(
        self, resource_id: str, among: Mask, names: tuple[str, ...] | None = None
    ) -> Mask:
        """Of these hosts, those to which these filters, or all, let the resource's group move."""
        left = among.copy()
        for objection in self.objections(self.request_for(resource_id), among, names):
            left &= ~objection.rows[self.rows]
        return left

    def passes(self, resource_id: str, host: int) -> bool:
        """Whether every filter lets the resource's group move to this host."""
        request = self.request_for(resource_id)
        # Without the weighers, an easy filter is asked about this host alone.
        chain, row = self._chain(request.action, self._filters), self.rows.item(host)
        left, slow = chain.screen(request.hosts, request, self._followers(request))
        return left is None or (left.item(row) and (slow is None or bool(slow.first([row], left))))

    def request_for(self, resource_id: str) -> Request:
        return self.request(self.state.resources[resource_id])

    def choose(self, resource_id: str, among: Mask) -> str | None:
        """Of these hosts, the one that the scheduler likes best."""
        return self.selector.choose(self.request_for(resource_id), left=self._by_row(among))

    def soft_points(self, resource_id: str) -> Floats:
        """How well each host suits the resource's soft rules, by the weighers that judge them."""
        request = self.request_for(resource_id)
        scores = self._soft.scores(request.hosts, request, None).values()
        return sum(scores, np.zeros(len(self.names)))[self.rows]

    def _by_row(self, mask: Mask) -> Mask:
        by_row = np.empty_like(mask)
        by_row[self.rows] = mask
        return by_row
