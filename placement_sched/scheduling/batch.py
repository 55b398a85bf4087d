"""Place several resources in one write: gangs first, and evicting only if that is needed."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from placement_sched.cluster.request import Request
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import NoValidHost
from placement_sched.model import Resource
from placement_sched.scheduling import gangs
from placement_sched.scheduling.arguments import Limits
from placement_sched.scheduling.decisions import Decision
from placement_sched.scheduling.selector import HostSelector


class Batch:
    """The resources are recorded already, without a host, if any rule could bind them.

    `ask(limits, resource)` makes the request for one, and `place(resource, limits, preempt)`
    places it or raises.
    """

    def __init__(
        self,
        selector: HostSelector,
        state: ClusterState,
        resources: Mapping[str, Resource],
        ask: Callable[[Limits, Resource], Request],
        place: Callable[[Resource, Limits, bool], Decision],
    ) -> None:
        self._selector, self._state, self._resources = selector, state, resources
        self._ask, self._place = ask, place

    def run(self, limits: Limits, preempt: bool) -> list[Decision]:
        if preempt:
            try:
                return self._state.all_or_nothing(self.run, limits, False)
            except NoValidHost:
                pass
        done: dict[str, Decision] = {}
        if gangs.may_have_gangs(self._selector, self._state):
            ask = partial(self._ask, limits)
            for key in gangs.place_gangs(self._selector, self._state, self._resources, ask):
                placed = self._state.resources[key]
                done[key] = Decision(key, placed.host or "", (), placed.assignment)
            if preempt:
                done |= {each.resource: each for each in self._evict_for_gangs(limits)}
        return [
            done.get(key) or self._place(each, limits, preempt)
            for key, each in self._resources.items()
        ]

    def _evict_for_gangs(self, limits: Limits) -> list[Decision]:
        """Put each gang that is still waiting into the domain where the evictions cost least."""
        state, decisions = self._state, []
        hints, exclude, among = limits
        for gang in gangs.gangs_around(self._selector, state, self._resources):
            members = (state.resources[key] for key in gang.members if key in self._resources)
            waiting = [each for each in members if each.host is None]
            if not gang.strict or len(waiting) < 2:
                continue
            waiting.sort(key=lambda each: (-each.demand["memory"], -each.demand["cpu"]))
            domains = state.hosts.domains(gang.across)
            if among is not None:
                domains = domains * state.hosts.among(among)
            choices = [
                (hints, exclude, tuple(state.hosts.names[domains == domain].tolist()))
                for domain in np.unique(domains[domains != 0]).tolist()
            ]
            costs = {n: state.trial(self._cost, waiting, each) for n, each in enumerate(choices)}
            if possible := [(cost, n) for n, cost in costs.items() if cost is not None]:
                decisions += [self._place(r, choices[min(possible)[1]], True) for r in waiting]
        return decisions

    def _cost(self, members: list[Resource], limits: Limits) -> tuple[float, int] | None:
        """The highest priority and the number of the victims, or None if evicting does not help."""
        try:
            victims = [key for each in members for key in self._place(each, limits, True).evicted]
        except NoValidHost:
            return None
        priorities = (self._state.resources[key].priority for key in victims)
        return max(priorities, default=-np.inf), len(victims)
