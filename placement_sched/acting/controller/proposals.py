"""The moves of one round: repairs, or else what brings the outliers back toward the mean.

The planners choose every move, on a copy of the cluster. This module only says which resources
they may touch, and turns down what is not worth a move.
"""

import itertools
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from placement_sched.acting.controller.load import HostLoads, LoadTracker, Outlier
from placement_sched.acting.controller.policy import ControlPolicy
from placement_sched.cluster import transitions
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource
from placement_sched.model.fields import Amounts
from placement_sched.planning import Move, Resilience, rebalance, repair, resilience
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.units import describe, format_amount
from placement_sched.support.wording import counted, listed

# A move must bring its outlier closer to the mean by this share of the margin.
_LEAST_GAIN = 0.03
# How many of the planner's moves may be turned down for one outlier in one round.
_ATTEMPTS = 4


class Proposal(NamedTuple):
    """Moves of one `kind`. `note` says what is wrong and is left so."""

    kind: str
    moves: Sequence[Move] = ()
    note: str = ""


def carry_out(state: ClusterState, moves: Iterable[Move]) -> None:
    """Put the resources of a copy of the cluster where these moves would leave them."""
    for move in moves:
        resource = state.resources[move.resource]
        arrived = transitions.arrive(state, resource, move.target, assignment=move.assignment)
        state.put("resource", resource.id, arrived)


class SurvivalGuard:
    """Tells whether moves would cost a cluster its survival of a loss."""

    def __init__(self, scheduler: Scheduler, policy: ControlPolicy) -> None:
        self._scheduler, self._policy = scheduler, policy

    def _check(self, scheduler: Scheduler) -> Resilience:
        policy = self._policy
        return resilience(scheduler, policy.survive, policy.survive_by, policy.time_limit)

    @cached_property
    def _before(self) -> Resilience | None:
        return self._check(self._scheduler) if self._policy.survive else None

    def planner_arguments(self) -> dict[str, Any]:
        """A planner that is asked for survival gives no plan for a cluster that lacks it."""
        if self._before is None or self._before.status != "safe":
            return {}
        return {"survive": self._policy.survive, "by": self._policy.survive_by}

    def allows(self, moves: Sequence[Move]) -> bool:
        before = self._before
        if before is None or before.status == "unsafe":
            return True
        moved = self._scheduler.fork()
        carry_out(moved.manager.session.state, moves)
        after = self._check(moved)
        # A cluster that is not proved safe may still be so, and must not get worse.
        no_more_doubt = after.losses - after.decided <= before.losses - before.decided
        return after.status in ("safe", before.status) and no_more_doubt

    def __str__(self) -> str:
        return f"the loss of {counted(self._policy.survive, self._policy.survive_by or 'host')}"


def hold_still(scheduler: Scheduler, ids: Iterable[str], why: str) -> None:
    """Pin resources in a copy of the cluster, without changing what a failure does to them."""
    state = scheduler.manager.session.state
    for resource in filter(None, map(state.resources.get, ids)):
        if resource.mobility != "pinned":
            pinned = resource.replaced(mobility="pinned", pin_reason=why, recoverable=True)
            state.put("resource", resource.id, pinned)


def propose_repairs(scheduler: Scheduler, policy: ControlPolicy, budget: int) -> Proposal:
    """Return as much of `repair`'s plan as the budget pays for."""
    guard = SurvivalGuard(scheduler, policy)
    arguments: dict[str, Any] = {"restarts": policy.restart_to_repair, "exclude": policy.exclude}
    plan = repair(scheduler, policy.time_limit, **arguments)
    moves = _within(scheduler.manager.session.state, plan.moves, budget)
    if moves and not guard.allows(moves):
        safer = repair(scheduler, policy.time_limit, **arguments, **guard.planner_arguments())
        moves = _within(scheduler.manager.session.state, safer.moves, budget)
        if not moves or not guard.allows(moves):
            wanted = listed(dict.fromkeys(move.resource for move in plan.moves))
            note = f"{wanted} should move, but the cluster would no longer survive {guard}"
            return Proposal("repair", note=note)
    if plan.moves and not moves:
        return Proposal("repair", note="the next repair takes more moves than the budget has left")
    if plan.stranded:
        first, more = plan.stranded[0], len(plan.stranded) - 1
        note = f"{first.resource}{f' and {more:,} more' * bool(more)} cannot be repaired"
        return Proposal("repair", moves, f"{note}: {first.reason}")
    return Proposal("repair", moves)


def _within(state: ClusterState, moves: Sequence[Move], budget: int) -> list[Move]:
    """Return the first moves, wave by wave. A group goes whole or not at all."""
    together: dict[tuple[int, str], list[Move]] = {}
    for move in sorted(moves, key=lambda move: move.wave):
        group = state.index.ties_for(state.resources[move.resource]).group or (move.resource,)
        together.setdefault((move.wave, group[0]), []).append(move)
    spent = itertools.accumulate(map(len, together.values()))
    paid = (some for some, total in zip(together.values(), spent, strict=True) if total <= budget)
    return list(itertools.chain.from_iterable(paid))


class OutlierRelief:
    """Relieves the outliers one move at a time, the farthest first, on averaged use.

    It changes the scheduler that it is given, so that must be a fork. `resting` are the resources
    in their cool-down, and `left` the (resource, host) pairs that would be a move back.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        policy: ControlPolicy,
        tracker: LoadTracker,
        resting: Collection[str],
        left: Collection[tuple[str, str]],
    ) -> None:
        self._scheduler, self._state, self._policy = (
            scheduler,
            scheduler.manager.session.state,
            policy,
        )
        self._tracker, self._loads, self._left = tracker, tracker.loads, left
        self._guard = SurvivalGuard(scheduler.fork(), policy)
        self._moves: list[Move] = []
        self._movable = {
            resource.id
            for resource in self._state.resources.values()
            if resource.mobility == "free" and resource.id not in resting and not resource.target
        }
        self._use_averages()

    def _use_averages(self) -> None:
        state, tracker = self._state, self._tracker
        for resource in list(state.resources.values()):
            if resource.host in self._loads.rows and resource.state != "stopped":
                usage = Amounts(iter(tracker.usage(resource.id).items()))
                state.put("resource", resource.id, resource.replaced(usage=usage))
        # The planner adds up resources, so what a host uses by itself stands there as one.
        for host in self._loads.rows:
            if any((overhead := tracker.overhead(host)).values()):
                own = Resource(f"({host})", host=host, mobility="pinned", expendable=True)
                state.put("resource", own.id, own.replaced(usage=Amounts(iter(overhead.items()))))

    def propose(self, outliers: Iterable[Outlier], budget: int) -> Proposal:
        deadline, stuck = time.monotonic() + self._policy.time_limit, []
        waiting = list(outliers)
        while waiting and len(self._moves) < budget:
            worst = max(waiting, key=self._loads.distance)
            if self._loads.distance(worst) <= self._policy.margin / 2:
                break
            if not self._relieve(worst, budget - len(self._moves)):
                waiting.remove(worst)
                if self._loads.distance(worst) > self._policy.margin:
                    stuck.append(self._describe(worst))
            if time.monotonic() > deadline:
                break
        note = f"{stuck[0]}, but no move that is allowed would help" if stuck else ""
        return Proposal("balance", self._moves, note)

    def _relieve(self, outlier: Outlier, budget: int) -> bool:
        """Add the best step for this outlier, and return whether there was one."""
        turned_down: set[str] = set()
        for _ in range(_ATTEMPTS):
            found = False
            for moves in self._candidates(outlier, turned_down, budget):
                found, after = True, self._loads_after(moves)
                if self._is_worth(moves, outlier, after):
                    self._accept(moves, outlier, after)
                    return True
                turned_down.update(move.resource for move in moves)
            if not found:
                break
        return False

    def _candidates(
        self, outlier: Outlier, turned_down: Collection[str], budget: int
    ) -> Iterator[Sequence[Move]]:
        """Yield the planner's best step for all classes, then for the outlier's class alone."""
        loads, policy = self._loads, self._policy
        offsets = loads.offsets()[loads.cell(outlier)[0]]
        sources, exclude = {outlier.host}, list(policy.exclude)
        if outlier.side < 0:
            sources = {host for host, row in loads.rows.items() if offsets[row] > 0}
        for classes in dict.fromkeys([tuple(loads.classes), (outlier.cls,)]):
            largest = self._free_only(sources, turned_down)
            for most in sorted({1, min(largest, budget)}) if largest else ():
                plan = rebalance(
                    self._scheduler,
                    threshold=0,
                    max_moves=most,
                    classes=classes,
                    basis="usage",
                    time_limit=policy.time_limit,
                    restarts=False,
                    exclude=exclude,
                    **self._guard.planner_arguments(),
                )
                if plan.moves:
                    yield plan.moves
                    break

    def _free_only(self, sources: Collection[str], turned_down: Collection[str]) -> int:
        """Let balancing move only what is on these hosts. Return the size of its largest group."""
        state, largest = self._state, 0
        for resource in list(state.resources.values()):
            free = resource.host in sources and resource.id in self._movable
            if free := free and resource.id not in turned_down:
                largest = max(largest, len(state.index.ties_for(resource).group), 1)
            if resource.mobility == ("evacuate-only" if free else "free"):
                changed = resource.replaced(mobility=None if free else "evacuate-only")
                state.put("resource", resource.id, changed)
        return largest

    def _loads_after(self, moves: Sequence[Move]) -> HostLoads:
        loads, used = self._loads, self._loads.used.copy()
        for move in moves:
            usage = list(self._tracker.usage(move.resource).values())
            for host, sign in ((move.source, -1), (move.target, 1)):
                if host in loads.rows:
                    used[:, loads.rows[host]] += sign * np.array(usage)
        return replace(loads, used=used)

    def _is_worth(self, moves: Sequence[Move], outlier: Outlier, after: HostLoads) -> bool:
        margin, before = self._policy.margin, self._loads

        def crowding(loads: HostLoads) -> float:
            """How far hosts lie above the mean, beyond half the margin, in any class."""
            return float((np.maximum(loads.offsets() - margin / 2, 0) ** 2).sum())

        def unevenness(loads: HostLoads) -> float:
            """Room to spare in another class harms nobody, so it does not count."""
            spare = np.maximum(-loads.offsets()[loads.cell(outlier)[0]] - margin / 2, 0)
            return crowding(loads) + float((spare**2).sum()) + loads.distance(outlier) ** 2

        return (
            all(
                m.resource in self._movable and (m.resource, m.target) not in self._left
                for m in moves
            )
            and self._loads.distance(outlier) - after.distance(outlier) >= _LEAST_GAIN * margin
            and unevenness(after) < unevenness(before)
            and (outlier.side > 0 or crowding(after) <= crowding(before))
            and self._guard.allows([*self._moves, *moves])
        )

    def _accept(self, moves: Sequence[Move], outlier: Outlier, after: HostLoads) -> None:
        # Each step has waves of its own: it may need the room that the one before it frees.
        done, reason = self._moves[-1].wave if self._moves else 0, self._describe(outlier)
        self._moves += [move.replaced(wave=done + move.wave, reason=reason) for move in moves]
        self._movable -= {move.resource for move in moves}
        carry_out(self._state, moves)
        self._loads = after

    def _describe(self, outlier: Outlier) -> str:
        loads, cls = self._loads, outlier.cls
        used, even, capacity = (
            round(figures.item(loads.cell(outlier)), 1)
            for figures in (loads.used, loads.even(), loads.capacity)
        )
        return (
            f"{outlier.host} stays {'busy' if outlier.side > 0 else 'idle'}: "
            f"{describe(cls, used)} measured of {format_amount(cls, capacity)}, "
            f"where an even load would be {format_amount(cls, even)}"
        )
