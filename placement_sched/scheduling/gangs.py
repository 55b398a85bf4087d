"""The gangs that filters name: which resources they bind, and a domain that takes a whole one."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from placement_sched.cluster import transitions
from placement_sched.cluster.request import Request
from placement_sched.cluster.state import ClusterState
from placement_sched.filters import BaseFilter, ClusterView, Gang
from placement_sched.framework.table import Mask
from placement_sched.model import Resource
from placement_sched.scheduling.selector import HostSelector
from placement_sched.support.loader import blamed

# How many trial placements the search for one gang may take back.
_EFFORT = 2_000


def gangs_of(
    filters: Mapping[str, Any], state: ClusterState, rules: Iterable[str] | None = None
) -> list[tuple[str, Gang]]:
    """Each gang with the name of its filter. `rules` narrows the question to some of them."""
    cluster, found = ClusterView(state, rules), []
    for name, plugin in filters.items():
        if _names_gangs(plugin):
            with blamed(f"filter {name!r}"):
                found += [
                    (name, g._replace(members=tuple(g.members))) for g in plugin.gangs(cluster)
                ]
    return found


def may_have_gangs(selector: HostSelector, state: ClusterState) -> bool:
    """A quick test. False means that no filter can name a gang."""
    naming = (p for p in selector.chain.filters.values() if _names_gangs(p))
    return bool(state.index.rules) or not all(getattr(p, "rules_only", False) for p in naming)


def _names_gangs(plugin: Any) -> bool:
    return type(plugin).gangs is not BaseFilter.gangs


def joined(state: ClusterState, gangs: Iterable[Gang]) -> list[Gang]:
    """The gangs with their members' groups. Strict ones that overlap under one label become one."""
    found: dict[int, Gang] = {}
    owners: dict[tuple[str, str], int] = {}
    for number, gang in enumerate(gangs):
        groups = dict.fromkeys(state.index.ties(key).group or (key,) for key in gang.members)
        members = {key for group in groups for key in group}
        if gang.strict:
            for other in {owners.get((gang.across, key), number) for key in members} - {number}:
                members.update(found.pop(other).members)
            owners.update({(gang.across, key): number for key in members})
        found[number] = gang._replace(members=tuple(sorted(members)))
    return list(found.values())


def gangs_around(selector: HostSelector, state: ClusterState, ids: Iterable[str]) -> list[Gang]:
    """The `joined` gangs that any of these resources is in."""
    ids = set(ids)
    rules = {name for ties in {state.index.ties(key) for key in ids} for name in ties.members}
    gangs = joined(state, (gang for _, gang in gangs_of(selector.chain.filters, state, rules)))
    return [gang for gang in gangs if not ids.isdisjoint(gang.members)]


def moving_as_one(
    selector: HostSelector, state: ClusterState, targets: Mapping[str, str]
) -> list[set[str]]:
    """Of these moves, by id, the sets that take a whole gang to another domain.

    The filters allow each such move only while the others of its set are under way.
    """
    found = []
    for gang in gangs_around(selector, state, targets) if may_have_gangs(selector, state) else ():
        members = (state.resources[key] for key in gang.members if key in state.resources)
        up = {r.id: r.host for r in members if r.host and state.host(r.host).state != "offline"}
        if gang.strict and len(up) > 1 and up.keys() <= targets.keys():
            sources, ends = (
                {state.host(at[key]).labels.get(gang.across) for key in up} for at in (up, targets)
            )
            if len(ends) == 1 and ends.isdisjoint(sources):
                found.append(set(up))
    return found


def place_gangs(
    selector: HostSelector,
    state: ClusterState,
    batch: Mapping[str, Resource],
    ask: Callable[[Resource], Request],
) -> list[str]:
    """Put each gang of a batch where all of it fits, and return the ids that this placed.

    A gang that fits nowhere is left as it is. Call it inside a write, with the batch recorded but
    not placed. `ask` makes the request to place one resource.
    """
    placed: list[str] = []
    gangs = gangs_around(selector, state, batch)
    # A gang within a zone's gang needs a rack before the rest of the zone fills up.
    for gang in sorted(gangs, key=lambda gang: (not gang.strict, -_domain_count(state, gang))):
        known = (state.resources.get(key) for key in gang.members if key in batch)
        waiting = [each for each in known if each is not None and each.host is None]
        around = [g for g in gangs if g.strict and not set(g.members).isdisjoint(gang.members)]
        keys = {key for other in around for key in other.members if key in batch} - set(
            gang.members
        )
        rest = [r for key in sorted(keys) if (r := state.resources.get(key)) and r.host is None]
        if (
            len(waiting) + len(rest) > 1
            and waiting
            and _Search(selector, state, ask).run(gang, waiting, rest)
        ):
            placed += [each.id for each in (*waiting, *rest)]
    return placed


def _domain_count(state: ClusterState, gang: Gang) -> int:
    return int(np.count_nonzero(np.bincount(state.hosts.domains(gang.across))))


class _Search:
    """Places members as the weighers would, largest first, and goes back where that fails."""

    def __init__(
        self, selector: HostSelector, state: ClusterState, ask: Callable[[Resource], Request]
    ) -> None:
        self._selector, self._state, self._ask = selector, state, ask
        self._effort = 0

    def run(self, gang: Gang, members: list[Resource], rest: list[Resource]) -> bool:
        """Place the members in one domain, and the `rest` wherever the filters then allow."""
        hosts = self._state.hosts
        totals = Counter[str]()
        for member in members:
            totals.update(member.demand)
        shares = {cls: 1 / max(hosts.limit(cls).max(initial=0), 1) for cls in totals}

        def size(each: Resource) -> float:
            return -sum(amount * shares.get(cls, 0) for cls, amount in each.demand.items())

        order = [*sorted(members, key=size), *sorted(rest, key=size)]
        domains = hosts.domains(gang.across)
        candidates = self._candidates(gang, order[0], totals)
        tried = []
        for domain in candidates:
            tried.append(domain)
            if self._fill(order, len(members), domains == domain):
                return True
        for count, domain in enumerate(tried[: _EFFORT // 100]):
            self._effort = _EFFORT // (count + 1)
            if self._fill(order, len(members), domains == domain):
                return True
        return False

    def _candidates(
        self, gang: Gang, first: Resource, totals: Mapping[str, float]
    ) -> Iterator[int]:
        """The domains that might do, in the order in which the weighers choose them."""
        state, hosts = self._state, self._state.hosts
        domains = hosts.domains(gang.across)
        left = self._selector.passing(self._ask(first)) & (domains != 0)
        for cls in set(totals).intersection(ClusterView(state, ()).classes):
            free = hosts.free(cls)
            if (free[left] >= first.demand[cls]).all():  # or else no filter holds to this limit
                left &= (np.bincount(domains, free) >= totals[cls] - 1e-6)[domains]
        while (host := self._selector.choose(self._ask(first), left=left)) is not None:
            domain = domains.item(hosts.row(host))
            left &= domains != domain
            yield domain

    def _fill(self, order: list[Resource], bound: int, within: Mask) -> bool:
        """Place them all, the first `bound` of them `within` these hosts; or else place none."""
        state, selector = self._state, self._selector
        # For each one that is placed and for the next, the hosts that it has been tried on.
        tried: list[list[str]] = [[]]
        while 0 < len(tried) <= len(order):
            at = len(tried) - 1
            resource, host = order[at], None
            if tried[at]:
                state.put("resource", resource.id, resource)
                self._effort -= 1
            if not tried[at] or self._effort >= 0:
                request = self._ask(resource)
                left = selector.passing(request) & ~state.hosts.among(_failed(order, tried))
                host = selector.choose(request, left=left & within if at < bound else left)
            if host is None:
                tried.pop()
                continue
            assignment = selector.assign(request, host).get(resource.id)
            state.put(
                "resource", resource.id, transitions.settled(state, resource, host, assignment)
            )
            tried[at].append(host)
            tried.append([])
        return bool(tried)


def _failed(order: list[Resource], tried: list[list[str]]) -> Collection[str]:
    """The hosts that led nowhere for the next one, or for one just like it before it."""
    at = len(tried) - 1
    hosts = list(tried[at])
    for earlier in reversed(range(at)):
        if len(tried[earlier]) > 1 and order[earlier].replaced(id=order[at].id) == order[at]:
            hosts += tried[earlier][:-1]
    return hosts
