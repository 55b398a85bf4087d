"""The selection rules, on any state. Planners use this on their forks."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from placement_sched.cluster.request import Request, destination
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.chain import Chain, Follower
from placement_sched.framework.explanation import Explanation, explain
from placement_sched.framework.table import Mask, grid_of
from placement_sched.model import Resource
from placement_sched.model.fields import NOTHING

_STAY_PUT = ("place", "start", "resize")


class HostSelector:
    """Holds the chain and no state. Callers see to locking."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self._groups = "affinity" in chain.filters
        self._priorities = "host_affinity" in chain.filters

    def request(
        self,
        state: ClusterState,
        resource: Resource,
        action: str,
        hints: Mapping[str, Any] = NOTHING,
        exclude: tuple[str, ...] = (),
        mode: str | None = None,
        batch: Mapping[str, Resource] = NOTHING,
    ) -> Request:
        """`batch` holds what is about to be placed too, and needs room beside its group."""
        request = Request(state, resource, action, hints, exclude, mode)
        if request.ties.together and self._groups:
            others = [m for m in request.ties.group if m != resource.id and m in state.resources]
            members = [state.resources[member] for member in others]
            request.mates = tuple(member for member in members if member.host is not None)
            if action in _STAY_PUT:
                request.companions = tuple(m for m in members if m.host is None and m.id in batch)
            else:
                request.companions = request.mates
        return request

    def followers(self, request: Request) -> list[Follower]:
        """Each companion's own request, for the filters that judge one resource at a time."""
        found = []
        for index, companion in enumerate(request.companions):
            where = destination(companion)
            row = None if where is None else request.hosts.row(where)
            found.append(Follower(companion.id, request._for_companion(index), row))
        return found

    def passing(self, request: Request) -> Mask:
        """A new mask of the hosts that no filter refuses."""
        followers = self.followers(request) if request.companions else ()
        return self.chain.passing(request.hosts, request, followers)

    def reasons(self, request: Request, host: str) -> list[tuple[str, str]]:
        """Every filter that refuses this host, with its reason."""
        hosts, chain = request.hosts, self.chain
        row, followers = hosts.row(host), self.followers(request)
        objections = chain.objections(hosts, request, followers, ask_about=hosts.among([host]))
        return [(o.filter, chain.reason(hosts, o, row)) for o in objections if o.rows[row]]

    def choose(
        self, request: Request, prefer: str = "best", left: Mask | None = None
    ) -> str | None:
        """The winning host, or None. `left` stands in for what `passing` gives."""
        hosts = request.hosts
        if left is None:
            followers = self.followers(request) if request.companions else ()
            left = self.chain.left(hosts, request, followers)
        if not grid_of(hosts).names or (left is not None and not left.item(left.argmax())):
            return None
        ties, resource = request.ties, request.resource
        if prefer != "best" or ties.host_rules or request.mates or resource.maintenance_host:
            passed = np.ones(len(hosts), np.bool_) if left is None else left
            for kept, _ in self._narrow(request, prefer, passed):
                left = kept
        return grid_of(hosts).names[self.chain.best(hosts, request, left)]

    def explain(
        self, request: Request, prefer: str = "best", *, brief: bool = False
    ) -> Explanation:
        return explain(
            self.chain,
            request.hosts,
            request,
            request.resource.id,
            followers=self.followers(request),
            narrow=lambda left: list(self._narrow(request, prefer, left)),
            brief=brief,
        )

    def _narrow(self, request: Request, prefer: str, left: Mask) -> Iterator[tuple[Mask, str]]:
        """The steps between filtering and weighing: the hosts each keeps, and why the rest go."""
        hosts, resource, source = request.hosts, request.resource, request.source

        def is_left(name: str | None) -> bool:
            return name is not None and name in hosts and bool(left[hosts.row(name)])

        stays = prefer == "stay" and is_left(source)
        holds_on = stays and (not resource.failback or request.action == "start")
        if request.ties.host_rules and self._priorities:
            priorities = request.priorities()
            highest = priorities[left].max()
            left = left & (priorities == highest)
            if holds_on:
                left |= hosts.among([source])
            rules = ", ".join(repr(rule.name) for rule in request.ties.host_rules)
            yield left, f"another host has a higher priority ({highest:.0f}) under rule {rules}"
        votes = request.votes()
        wishes = [
            (name, f"its group is on {name}")
            for name in sorted(votes, key=lambda name: (-votes[name], name))
        ]
        if holds_on:
            wishes.append((source or "", f"it stays on {source}"))
        if home := resource.maintenance_host:
            wishes.append((home, f"it returns to {home}, which it left for maintenance"))
        if stays:
            wishes.append((source or "", f"it stays on {source}"))
        for name, why in wishes:
            if is_left(name):
                yield hosts.among([name]), why
                return
