"""Choose the resources of lower priority to evict from one host, so that a newcomer fits.

Of the sets that would do, the one whose highest priority is lowest wins, then the smallest, and
then the weighers choose the host. Arithmetic on room only says where to look first: whether a set
would do is always asked of the chain, on the state as it would be without it.
"""

import heapq
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from placement_sched.cluster import transitions
from placement_sched.cluster.evictable import EvictableColumns, evictable_on
from placement_sched.cluster.request import Request
from placement_sched.cluster.rules.budgets import over_budget
from placement_sched.cluster.state import ClusterState
from placement_sched.filters.base import BaseFilter, dependence_of
from placement_sched.filters.capacity import CapacityFilter
from placement_sched.framework.explanation import Explanation
from placement_sched.framework.table import Floats
from placement_sched.model import DisruptionBudget, Resource
from placement_sched.model.naming import caption
from placement_sched.scheduling.selector import HostSelector
from placement_sched.support.wording import listed

T = TypeVar("T")

# How many sets are looked at on one host, and how many one decision puts to the chain. Past
# either, a host gets a set from which nobody can be spared, which may not be its smallest.
MAX_SETS, MAX_TRIALS = 2000, 5000
# A filter may need some resource to stay. With this few candidates, every set is tried for that.
_FEW = 6
# Sets are built by recursion, so larger ones are left to the simpler method.
_MOST_VICTIMS = 200
_NO_HELP = "evicting resources of lower priority would not help"


class Eviction(NamedTuple):
    """The resources that must leave a host."""

    host: str
    victims: tuple[Resource, ...]

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(sorted(victim.id for victim in self.victims))

    def carry_out(self, state: ClusterState) -> None:
        """Take the victims off their host. They stay known."""
        for victim in self.victims:
            state.put("resource", victim.id, transitions.nowhere(victim))

    def supposing(self, state: ClusterState, work: Callable[[], T]) -> T:
        """Call `work` on the state as it would be afterwards, and change nothing."""

        def after() -> T:
            self.carry_out(state)
            return work()

        return state.trial(after)


def outranks_any(state: ClusterState, resource: Resource) -> bool:
    """Whether some placed resource may have a lower priority. It is cheap, and errs toward yes."""
    return resource.priority > 0 or state.ledger.below_default_priority > 0


class VictimSearch:
    """The search for one request that no host can take as things are."""

    def __init__(
        self,
        selector: HostSelector,
        state: ClusterState,
        request: Request,
        spared: Collection[str] = (),
    ) -> None:
        self._selector, self._state, self._request, self._spared = selector, state, request, spared
        self._chain = selector.chains[request.action]
        self._sets_left, self._trials_left = 0, MAX_TRIALS
        self._lacking = self._lacking_room()
        self._has_budgets = (
            bool(state.index.rules) and "disruption_budget" in selector.chain.filters
        )

    def run(self) -> Eviction | None:
        """The best eviction, or None if none would help."""
        state, request = self._state, self._request
        if not len(state.hosts) or not outranks_any(state, request.resource):
            return None
        priority, number = state.watcher(EvictableColumns).least(self._lacking)
        lasting = self._chain.only(_ignores_residents).passing(state.hosts, request)
        lasting &= ~state.hosts.among(request.exclude)
        if request.among is not None:
            lasting &= state.hosts.among(request.among)
        priority[~lasting] = np.inf
        solved: dict[str, Eviction] = {}
        # A host's bounds give way to its true figures once it has been searched. So the first
        # host to be chosen a second time is the best.
        while (lowest := priority.min()) < request.resource.priority:
            tied = priority == lowest
            tied &= number == number[tied].min()
            host = self._selector.choose(request, left=tied) or ""
            if host in solved:
                return solved[host]
            row, victims = state.hosts.row(host), self._victims_on(host, lowest)
            if victims is None:
                priority[row] = np.inf
                continue
            solved[host], cost = Eviction(host, victims), (victims[-1].priority, len(victims))
            if cost == (lowest, number[row]):
                return solved[host]
            priority[row], number[row] = cost
        return None

    def _lacking_room(self) -> dict[str, Floats]:
        """By class, how much each host must free. Only the capacity filter insists on that."""
        if not any(type(each) is CapacityFilter for each in self._chain.filters.values()):
            return {}
        hosts = self._state.hosts
        return {
            cls: hosts.used(cls) + amount - hosts.limit(cls)
            for cls, amount in self._request.arrivals()[0].demand.items()
            if amount and cls not in hosts.providers.shared_classes
        }

    def _victims_on(self, host: str, at_least: float) -> tuple[Resource, ...] | None:
        """The best set on one host, by rising priority."""
        candidates = [
            each
            for each in evictable_on(self._state.ledger.accounts[host])
            if each.priority < self._request.resource.priority
            and each.id not in self._spared
            and self._within_budgets([each])
        ]
        # Among equals the smaller go first, so that no more is stopped than must be.
        candidates.sort(key=lambda each: (each.priority, *self._frees(each), each.id))
        levels = sorted({each.priority for each in candidates if each.priority >= at_least})
        for level in levels:
            allowed = [each for each in candidates if each.priority <= level]
            self._sets_left = MAX_SETS
            # Usually room is all that lacks, and the first set that frees enough will do.
            first = next(self._sets(host, [], allowed), None)
            if first is not None and self._will_do(host, first):
                return first
            if level == levels[0] and len(candidates) > _FEW and not self._passes(host, candidates):
                return None
            if victims := self._smallest(host, allowed):
                return victims
        return None

    def _smallest(self, host: str, allowed: list[Resource]) -> tuple[Resource, ...] | None:
        self._sets_left = MAX_SETS if self._trials_left > 0 else 0
        if not self._passes(host, allowed):
            sets = self._sets(host, [], allowed) if len(allowed) <= _FEW else ()
            return next((each for each in sets if self._will_do(host, each)), None)
        needed = []
        if len(allowed) > _FEW and self._sets_left > 0:
            needed = [each for each in allowed if not self._passes(host, _but(allowed, each))]
        for victims in self._sets(host, needed, [each for each in allowed if each not in needed]):
            if self._will_do(host, victims):
                return victims
        if self._sets_left > 0 and len(allowed) <= _MOST_VICTIMS:
            return None
        # What a budget covers is spared first, since only so many of those may go.
        for spare in sorted(allowed, key=self._is_budgeted)[::-1]:
            if len(allowed) > 1 and self._passes(host, _but(allowed, spare)):
                allowed = _but(allowed, spare)
        return tuple(allowed) if self._will_do(host, allowed) else None

    def _sets(
        self, host: str, needed: list[Resource], others: list[Resource]
    ) -> Iterator[tuple[Resource, ...]]:
        """The sets of all `needed` and some `others` that free enough room, the smallest first."""
        row, frees = self._state.hosts.row(host), [self._frees(each) for each in others]
        lacks = [lack.item(row) * (1 - 1e-9) for lack in self._lacking.values()]
        for each in needed:
            lacks = [lack - freed for lack, freed in zip(lacks, self._frees(each), strict=True)]
        by_class = list(zip(*frees, strict=True)) or [()] * len(lacks)

        def extend(chosen: list[int], more: int, short: list[float]) -> Iterator[list[int]]:
            if not more:
                yield from [chosen] if all(lack <= 0 for lack in short) else []
                return
            for n in range(chosen[-1] + 1 if chosen else 0, len(others) - more + 1):
                self._sets_left -= 1
                if self._sets_left < 0 or any(
                    lack > 0 and sum(heapq.nlargest(more, sizes[n:])) < lack
                    for lack, sizes in zip(short, by_class, strict=True)
                ):
                    return
                left = [lack - freed for lack, freed in zip(short, frees[n], strict=True)]
                yield from extend([*chosen, n], more - 1, left)

        for size in range(0 if needed else 1, min(len(others), _MOST_VICTIMS) + 1):
            for chosen in extend([], size, lacks):
                victims = (*needed, *(others[n] for n in chosen))
                yield tuple(sorted(victims, key=lambda each: each.priority))

    def _frees(self, resource: Resource) -> list[float]:
        occupies = self._state.ledger.occupies(resource, resource.host or "")
        return [resource.demand[cls] if occupies else 0.0 for cls in self._lacking]

    def _will_do(self, host: str, victims: Sequence[Resource]) -> bool:
        return self._within_budgets(victims) and self._passes(host, victims)

    def _is_budgeted(self, resource: Resource) -> bool:
        rules = self._state.index.of.get(resource.id, ())
        return any(isinstance(rule, DisruptionBudget) for rule in rules)

    def _within_budgets(self, victims: Sequence[Resource]) -> bool:
        return not self._has_budgets or not over_budget(self._state, (v.id for v in victims))

    def _passes(self, host: str, victims: Sequence[Resource]) -> bool:
        """Whether every filter would let the newcomer onto the host without these."""
        state, selector = self._state, self._selector
        self._trials_left -= 1

        def ask() -> bool:
            request, row = selector.again(self._request, state), state.hosts.row(host)
            left, slow = self._chain.screen(state.hosts, request, selector.followers(request))
            return left is None or (left.item(row) and (not slow or bool(slow.first([row], left))))

        return Eviction(host, tuple(victims)).supposing(state, ask)


def _ignores_residents(plugin: object) -> bool:
    """Whether it is a filter whose answer no eviction can change."""
    return isinstance(plugin, BaseFilter) and dependence_of(plugin) == "facts"


def _but(resources: Sequence[Resource], one: Resource) -> list[Resource]:
    return [each for each in resources if each is not one]


def explain(
    selector: HostSelector, state: ClusterState, request: Request, refusal: Explanation
) -> Explanation:
    """Explain a placement that may evict, given why it is refused as things are."""
    eviction = VictimSearch(selector, state, request).run()
    if eviction is None:
        return _adding(refusal, _NO_HELP)
    host, why = eviction.host, "; ".join(r for _, r in selector.reasons(request, eviction.host))
    after = eviction.supposing(state, lambda: selector.explain(selector.again(request, state)))
    winner = next(verdict for verdict in after.hosts if verdict.host == host)
    others = (verdict for verdict in refusal.hosts if verdict.host != host)
    summary = (
        f"{refusal.resource}: {host} wins by evicting {_named(eviction)}. As things are: {why}"
    )
    return replace(
        refusal, host=host, summary=summary, hosts=(winner, *others), evicted=eviction.ids
    )


def with_advice(
    selector: HostSelector,
    state: ClusterState,
    request: Request,
    refusal: Explanation,
    spared: Collection[str] = (),
) -> Explanation:
    """A refusal that also says whether evicting could have helped, where priorities are in use."""
    if refusal.host is not None or not outranks_any(state, request.resource):
        return refusal
    eviction = VictimSearch(selector, state, request, spared).run()
    if eviction is None:
        return _adding(refusal, _NO_HELP)
    advice = f"with preemption it would fit on {eviction.host}, by evicting {_named(eviction)}"
    return replace(_adding(refusal, advice), evicted=eviction.ids)


def _adding(explanation: Explanation, line: str) -> Explanation:
    return replace(explanation, summary=f"{explanation.summary}\n  {line}")


def _named(eviction: Eviction) -> str:
    return listed(f"{caption(each)} of priority {each.priority}" for each in eviction.victims)
