"""The moves of one round: repairs, or else what brings the outliers back toward the mean.

The planners choose every move, on a copy of the cluster. This module only says which resources
they may touch, and turns down what is not worth a move.
"""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from placement_sched.acting.controller.load import HostLoads, LoadTracker, Outlier
from placement_sched.acting.controller.policy import ControlPolicy
from placement_sched.acting.execution.bookkeeping import convoys_of
from placement_sched.model.fields import Amounts
from placement_sched.planning import Move, Plan, rebalance, repair
from placement_sched.planning.plan import carry_out
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.search.no_worse import NoWorse
from placement_sched.planning.search.survival import Survival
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


def _restrictions(policy: ControlPolicy, hold: Mapping[str, str] | None) -> dict[str, Any]:
    """Return the arguments that every plan of a round gets."""
    survival = (
        {"lose": policy.survive, "by": policy.survive_by} if policy.survive else {"survive": 0}
    )
    return {"time_limit": policy.time_limit, "exclude": policy.exclude, "hold": hold, **survival}


def propose_repairs(
    scheduler: Scheduler, policy: ControlPolicy, budget: int, hold: Mapping[str, str] | None = None
) -> Proposal:
    """Return as much of `repair`'s plan as the budget pays for. `hold` says what stays, and why."""
    plan = repair(scheduler, restarts=policy.restart_to_repair, **_restrictions(policy, hold))
    moves = _within(scheduler, plan, budget)
    if moves and policy.survive and does_harm(scheduler, policy, moves):
        wanted = listed(dict.fromkeys(move.resource for move in plan.moves))
        loss = counted(policy.survive, policy.survive_by or "host")
        note = f"{wanted} should move, but the cluster would no longer survive the loss of {loss}"
        return Proposal("repair", note=note)
    if plan.moves and not moves:
        return Proposal("repair", note="the next repair takes more moves than the budget has left")
    if plan.stranded:
        first, more = plan.stranded[0], len(plan.stranded) - 1
        note = f"{first.resource}{f' and {more:,} more' * bool(more)} cannot be repaired"
        return Proposal("repair", moves, f"{note}: {first.reason}")
    return Proposal("repair", moves)


def does_harm(scheduler: Scheduler, policy: ControlPolicy, moves: Sequence[Move]) -> bool:
    """Whether these first moves of a plan end the survival of a cluster that has it."""
    before, deadline = (
        scheduler.manager.session.state,
        Deadline("Checking losses", policy.time_limit),
    )
    judge = NoWorse(
        Survival(scheduler.selector, deadline, policy.survive, policy.survive_by), before
    )
    after = before.copy()
    carry_out(after, moves)
    # What is down already must come back, whatever that does to the next loss.
    recovers = any(move.mode == "recover" for move in moves)
    return not recovers and judge.check(after).status != "safe" and judge.is_safe_now


def _within(scheduler: Scheduler, plan: Plan, budget: int) -> list[Move]:
    """Return the first moves, wave by wave. A group or a gang goes whole or not at all."""
    state, paid = scheduler.manager.session.state, list[Move]()
    for wave in plan.waves:
        for convoy in convoys_of(state, wave, scheduler.selector):
            if len(paid) + len(convoy) > budget:
                return paid
            paid += convoy
    return paid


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
        hold: Mapping[str, str] | None = None,
    ) -> None:
        self._scheduler, self._state = scheduler, scheduler.manager.session.state
        self._policy, self._restrictions = policy, _restrictions(policy, hold)
        self._tracker, self._loads, self._left = tracker, tracker.loads, left
        self._moves: list[Move] = []
        balanced = [r for r in self._state.resources.values() if r.host in self._loads.rows]
        self._movable = {
            resource.id
            for resource in balanced
            if resource.mobility == "free" and resource.id not in resting and not resource.target
        }
        self._averages: dict[str, Any] = {
            "loads": {r.id: Amounts(iter(tracker.usage(r.id).items())) for r in balanced},
            "overhead": {h: Amounts(iter(tracker.overhead(h).items())) for h in self._loads.rows},
        }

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
        loads, state = self._loads, self._state
        offsets, sources = loads.offsets()[loads.cell(outlier)[0]], {outlier.host}
        if outlier.side < 0:
            sources = {host for host, row in loads.rows.items() if offsets[row] > 0}
        for classes in dict.fromkeys([tuple(loads.classes), (outlier.cls,)]):
            free = self._movable.difference(turned_down)
            movable = [key for key in free if state.resources[key].host in sources]
            largest = max((len(state.index.ties(key).group) or 1 for key in movable), default=0)
            for most in sorted({1, min(largest, budget)}) if largest else ():
                plan = rebalance(
                    self._scheduler,
                    threshold=0,
                    max_moves=most,
                    classes=classes,
                    basis="usage",
                    restarts=False,
                    movable=movable,
                    **self._averages,
                    **self._restrictions,
                )
                if plan.moves:
                    yield plan.moves
                    break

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
            all((move.resource, move.target) not in self._left for move in moves)
            and self._loads.distance(outlier) - after.distance(outlier) >= _LEAST_GAIN * margin
            and unevenness(after) < unevenness(before)
            and (outlier.side > 0 or crowding(after) <= crowding(before))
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
