"""Place several resources in one write: gangs first, and evicting only if that is needed."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from placement_sched.cluster.request import Request
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import NoValidHost
from placement_sched.filters import Gang
from placement_sched.framework.table import Mask
from placement_sched.model import Resource
from placement_sched.scheduling import gangs
from placement_sched.scheduling.arguments import Limits
from placement_sched.scheduling.decisions import Decision
from placement_sched.scheduling.selector import HostSelector

# How many domains are tried for a gang that fits in none.
_ROOMIEST = 3


class _Cost(NamedTuple):
    """What a domain costs a gang. Lower is better."""

    left_out: int
    highest_priority: float
    victims: int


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
            done |= {each.resource: each for each in self._gangs_left(limits, preempt)}
        rest = [each for key, each in self._resources.items() if key not in done]

        def in_turn(place: Callable[[Resource, Limits, bool], Decision]) -> list[Decision]:
            found = done | {each.id: place(each, limits, preempt) for each in rest}
            return [found[key] for key in self._resources]

        try:
            return self._state.all_or_nothing(in_turn, self._place)
        except NoValidHost:
            ruled = (each for each in rest if each.id in self._state.index.of)
            if all(self._selector.sparing(self._ask(limits, each)) is None for each in ruled):
                raise
        return in_turn(self._place_sparingly)

    def _place_sparingly(self, resource: Resource, limits: Limits, preempt: bool) -> Decision:
        request = self._ask(limits, resource)
        if (sparing := self._selector.sparing(request)) is not None:
            left = self._selector.passing(request) & sparing
            if (host := self._selector.choose(request, left=left)) is not None:
                limits = (limits[0], limits[1], (host,))
        return self._place(resource, limits, preempt)

    def _gangs_left(self, limits: Limits, preempt: bool) -> Iterator[Decision]:
        """Put each gang that is still waiting into the domain where the evictions cost least.

        One that fits nowhere begins in the domain that takes most of it, so that the refusal
        which follows tells how near it came.
        """
        state, (hints, exclude, _) = self._state, limits
        turns = {key: turn for turn, key in enumerate(self._resources)}
        for gang in gangs.gangs_around(self._selector, state, self._resources):
            members = (state.resources[key] for key in gang.members if key in self._resources)
            waiting = [each for each in members if each.host is None]
            if not gang.strict or len(waiting) < 2:
                continue
            waiting.sort(key=lambda r: (-r.demand["memory"], -r.demand["cpu"], turns[r.id]))
            choices = [
                (hints, exclude, tuple(state.hosts.names[domain].tolist()))
                for domain in self._domains(gang, waiting[0], limits, preempt)
            ]
            costs = [state.trial(self._cost, waiting, each, preempt) for each in choices]
            if costs and (best := min(costs)).left_out < len(waiting):
                for each in waiting[: len(waiting) - best.left_out]:
                    yield self._place(each, choices[costs.index(best)], preempt)

    def _domains(self, gang: Gang, first: Resource, limits: Limits, preempt: bool) -> list[Mask]:
        """The hosts of each domain that is worth a trial. Without evictions, the roomiest are."""
        hosts, among = self._state.hosts, limits[2]
        domains = hosts.domains(gang.across)
        if among is not None:
            domains = domains * hosts.among(among)
        numbers = np.unique(domains[domains != 0])
        if not preempt:
            copies = self._selector.passing(self._ask(limits, first)) * float(len(gang.members))
            for cls, amount in first.demand.items():
                if amount and cls not in hosts.providers.shared_classes:
                    copies = np.minimum(copies, hosts.free(cls) // amount)
            order = np.argsort(-np.bincount(domains, copies)[numbers], kind="stable")
            numbers = numbers[order[:_ROOMIEST]]
        return [domains == number for number in numbers.tolist()]

    def _cost(self, members: list[Resource], limits: Limits, preempt: bool) -> _Cost:
        decisions = []
        with contextlib.suppress(NoValidHost):
            for each in members:
                decisions.append(self._place(each, limits, preempt))
        priorities = [self._state.resources[key].priority for d in decisions for key in d.evicted]
        return _Cost(
            len(members) - len(decisions), max(priorities, default=-np.inf), len(priorities)
        )
