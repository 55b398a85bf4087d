"""The rules by which a host is selected, on any state. Planners use them on their forks."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from placement_sched.cluster.host_table import HostView
from placement_sched.cluster.providers import assigning
from placement_sched.cluster.request import (
    ACTIONS,
    Request,
)
from placement_sched.cluster.state import ClusterState
from placement_sched.cluster.transitions import destination
from placement_sched.filters.base import is_inherited_blindly
from placement_sched.filters.rule_filter import RuleFilter
from placement_sched.framework.answers import BOOL, FLOAT, call, checked
from placement_sched.framework.chain import Chain, Follower
from placement_sched.framework.explanation import Explanation, explain
from placement_sched.framework.lazy import SlowFilters
from placement_sched.framework.table import Mask
from placement_sched.model import Resource
from placement_sched.model.fields import NOTHING
from placement_sched.model.provider import Assignment
from placement_sched.weighers.base import BaseWeigher

# Actions for which the placed members of a group stay where they are.
_MATES_STAY = ("place", "start", "resize")


class HostSelector:
    """Filters hosts, narrows them by priorities and wishes, and weighs the rest.

    It holds the chain and no state. Callers see to locking.
    """

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        # By action, the plugins that it concerns.
        self.chains = {action: _concerned(chain, action) for action in ACTIONS}
        self._without_rules = {a: each.only(_needs_no_rule) for a, each in self.chains.items()}
        filters: list[Any] = list(chain.filters.values())
        self.moves_groups = any(plugin.moves_groups for plugin in filters)
        self.uses_priorities = any(plugin.uses_priorities for plugin in filters)
        self._weighs_providers = any(map(_weighs_providers, chain.weighers.values()))

    def request(
        self,
        state: ClusterState,
        resource: Resource,
        action: str,
        hints: Mapping[str, Any] = NOTHING,
        exclude: tuple[str, ...] = (),
        mode: str | None = None,
        batch: Mapping[str, Resource] = NOTHING,
        among: tuple[str, ...] | None = None,
        now: float | None = None,
    ) -> Request:
        """The question for the plugins. For a move, it carries the mode that would really apply.

        `batch` holds what is about to be placed too, and needs room beside its group.
        """
        request = Request(state, resource, action, hints, exclude, mode, among, now)
        if request.ties.together and self.moves_groups:
            _add_group(request, state, batch)
        return request

    def again(self, request: Request, state: ClusterState) -> Request:
        """The same question about another state, such as the one that a refusal met."""
        r, batch = request, {companion.id: companion for companion in request.companions}
        mode = request.asked_mode
        return self.request(
            state, r.resource, r.action, r.hints, r.exclude, mode, batch, r.among, r.now
        )

    def followers(self, request: Request) -> list[Follower]:
        """Each companion's own request, for the filters that judge one resource at a time."""
        found = []
        for index, companion in enumerate(request.companions):
            where = destination(companion)
            row = None if where is None else request.hosts.row(where)
            found.append(Follower(companion.id, request.for_companion(index), row))
        return found

    def passing(self, request: Request) -> Mask:
        """A new mask of the hosts that no filter refuses."""
        followers = self.followers(request) if request.companions else ()
        return self.chains[request.action].passing(request.hosts, request, followers)

    def sparing(self, request: Request) -> Mask | None:
        """The hosts that all of its strict rules call `sparing`, or None if none has a view."""
        found = None
        for name, plugin in self.chain.filters.items():
            if isinstance(plugin, RuleFilter):
                for rule in request.ties.strict.get(plugin.kind, ()):
                    title, shape = f"filter {name!r}", (len(request.hosts),)
                    if (hosts := call(title, plugin.sparing, rule, request)) is not None:
                        hosts = checked(title, hosts, shape, BOOL)
                        found = hosts if found is None else found & hosts
        return found

    def reasons(self, request: Request, host: str) -> list[tuple[str, str]]:
        """Every filter that refuses this host, with its reason."""
        hosts, chain = request.hosts, self.chains[request.action]
        row, followers = hosts.row(host), self.followers(request)
        objections = chain.objections(hosts, request, followers, ask_about=hosts.among([host]))
        return [(o.filter, chain.reason(hosts, o, row)) for o in objections if o.rows[row]]

    def choose(
        self, request: Request, prefer: str = "best", left: Mask | None = None
    ) -> str | None:
        """The winning host, or None. If `left` is given, those hosts pass and no filter runs."""
        chains = self.chains if request.ties.group else self._without_rules
        hosts, chain, slow = request.hosts, chains[request.action], None
        names = hosts.grid.names
        if left is None:
            followers = self.followers(request) if request.companions else ()
            left, slow = chain.screen(hosts, request, followers)
        if not names or (left is not None and not _any_pass(left, slow)):
            return None
        ties, resource = request.ties, request.resource
        if prefer != "best" or ties.host_rules or request.mates or resource.maintenance_host:
            passed = np.ones(len(hosts), np.bool_) if left is None else left
            for kept, _ in self._narrow(request, prefer, passed, slow):
                left = kept
        return names[chain.best(hosts, request, left, slow)]

    def assign(self, request: Request, host: str) -> Mapping[str, Assignment]:
        """By id, the providers on the chosen host for the resource and those that go with it."""
        fit = request.provider_fit()
        if fit is None:
            return NOTHING
        scores = partial(self._provider_scores, request, host) if self._weighs_providers else None
        return assigning.best_effort(fit, host, scores)

    def _provider_scores(
        self, request: Request, host: str, resource: Resource, need: str
    ) -> list[float] | None:
        if resource is not request.resource:
            return None
        chain, (view,) = self.chains[request.action], request.hosts.views([request.hosts.row(host)])
        total = np.zeros(len(view.providers))
        for name, weigher in chain.weighers.items():
            title, ask = f"weigher {name!r}", partial(_ask_about_need, weigher, need)
            if (answer := call(title, ask, view, request)) is not None:
                total += checked(title, answer, (len(total),), FLOAT) * chain.multipliers[name]
        scores: list[float] = total.tolist()
        return scores

    def rank(self, request: Request, prefer: str, limit: int | None) -> list[tuple[str, float]]:
        """The passing hosts with their totals, best first.

        Hosts that narrowing sets aside come after the others, and are scored among themselves.
        """
        hosts, chain = request.hosts, self.chains[request.action]
        names, wanted = hosts.grid.names, min(len(hosts), limit or len(hosts))
        left, slow = chain.screen(hosts, request, self.followers(request))
        left = np.ones(len(hosts), np.bool_) if left is None else left.copy()
        found: list[tuple[int, float]] = []
        while len(found) < wanted and _any_pass(left, slow):
            tier = [left, *(kept for kept, _ in self._narrow(request, prefer, left, slow))][-1]
            left = left & ~tier
            found += chain.ranked(hosts, request, tier, wanted - len(found), slow)
        return [(names[row], total) for row, total in found]

    def explain(
        self, request: Request, prefer: str = "best", *, brief: bool = False
    ) -> Explanation:
        return explain(
            self.chains[request.action],
            request.hosts,
            request,
            request.resource.id,
            followers=self.followers(request),
            narrow=lambda left: list(self._narrow(request, prefer, left)),
            brief=brief,
        )

    def _narrow(
        self, request: Request, prefer: str, left: Mask, slow: SlowFilters | None = None
    ) -> Iterator[tuple[Mask, str]]:
        """The steps between filtering and weighing: the hosts each keeps, and why the rest go."""
        hosts, resource, source = request.hosts, request.resource, request.source

        def is_left(name: str | None) -> bool:
            if name is None or name not in hosts or not left[hosts.row(name)]:
                return False
            return slow is None or bool(slow.first([hosts.row(name)], left))

        stays = prefer == "stay" and is_left(source)
        holds_on = stays and (not resource.failback or request.action == "start")
        if request.ties.host_rules and self.uses_priorities:
            priorities = request.priorities()
            if slow is not None:
                slow.settle(hosts.grid, priorities, left)
            highest = priorities[left].max()
            left = left & (priorities == highest)
            if holds_on:
                left |= hosts.among([source])
            rules = ", ".join(repr(rule.name) for rule in request.ties.host_rules)
            yield left, f"another host has a higher priority ({highest:.0f}) under rule {rules}"
        votes = request.votes() if request.mates else {}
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


def _add_group(request: Request, state: ClusterState, batch: Mapping[str, Resource]) -> None:
    others = [key for key in request.ties.group if key != request.resource.id]
    members = [state.resources[key] for key in others if key in state.resources]
    request.mates = tuple(member for member in members if member.host is not None)
    if request.action in _MATES_STAY:
        request.companions = tuple(m for m in members if m.host is None and m.id in batch)
    else:
        request.companions = request.mates


def _concerned(chain: Chain, action: str) -> Chain:
    return chain.only(lambda plugin: plugin.actions is None or action in plugin.actions)


def _needs_no_rule(plugin: Any) -> bool:
    return not getattr(plugin, "rules_only", False) or is_inherited_blindly(plugin, "rules_only")


def _weighs_providers(weigher: Any) -> bool:
    return type(weigher).weigh_providers is not BaseWeigher.weigh_providers


def _ask_about_need(weigher: Any, need: str, host: HostView, request: Request) -> Any:
    return weigher.weigh_providers(host, need, request)


def _any_pass(left: Mask, slow: SlowFilters | None) -> bool:
    return bool(left.item(left.argmax())) if slow is None else slow.any_pass(left)
