"""Best-first search over every sequence of legal steps.

Only this can prove that an end state has no safe order, or that an opaque filter leaves no way.
It is for small cases: the number of states grows as hosts to the power of units.
"""

import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal, least_moves, suspects_of
from placement_sched.planning.problem.unit import Step
from placement_sched.planning.search.regrouping import joint_steps


class Found(NamedTuple):
    """The steps that strand the fewest, and then are fewest. If `proved`, none do better."""

    steps: list[Step]
    proved: bool


def search(
    goal: Goal,
    indexes: list[int],
    deadline: Deadline,
    *,
    effort: int,
    below: float,
    accepts: Callable[[], bool] | None = None,
    uprooting: int = 0,
) -> Found:
    """Move these units from the start. Plans of `below` moves or more are of no interest.

    With `accepts`, a plan may end only where no fault is left and that is true of the layout.
    A gang's change of domain counts as `uprooting` more moves.
    """
    layout = goal.layout
    units = [layout.units[index] for index in indexes]
    start = tuple(unit.origin for unit in units)
    paths: dict[tuple[int, ...], tuple[int, tuple[Step, ...]]] = {start: (0, ())}
    # (a lower bound on all moves, minus the moves so far, a tie-break, the state)
    queue, ticket = [(0, 0, 0, start)], itertools.count(1)
    best: tuple[float, int, tuple[Step, ...]] = (np.inf, 0, ())
    turns = sorted(range(len(units)), key=lambda n: goal.reluctance(indexes[n]))
    # States do not tell assignments to providers apart, so a refusal that rests on one is no proof.
    crews = layout.crews_of(indexes)
    # Nor are all the ways tried in which gangs that overlap could move.
    exhaustive = all(c.is_plain for c in crews) and all(len(unit.crews) < 2 for unit in units)
    while queue:
        if effort < 0 or deadline.is_up():
            return Found(list(best[2]), False)
        bound, minus_cost, _, state = heapq.heappop(queue)
        cost, path = paths[state]
        if cost != -minus_cost:
            continue
        layout.replay(path)
        faults = goal.faults()
        effort -= 3
        if accepts is None or (not faults and accepts()):
            best = min(best, (goal.count(faults), cost, path), key=lambda entry: entry[:2])
            if not faults:
                break
        ahead = least_moves(faults)
        if cost + ahead > bound:
            if cost + ahead < below:
                heapq.heappush(queue, (cost + ahead, -cost, next(ticket), state))
            continue
        suspects = suspects_of(faults)
        for n in turns:
            unit = units[n]
            effort -= 4 if layout.is_asked(unit) else 1
            fits = goal.fits(unit)
            targets = layout.unopposed(unit, fits)
            if exhaustive and layout.assigned:
                exhaustive = not layout.could_fit_reassigned(unit, fits & ~targets)
            for host in np.flatnonzero(targets).tolist():
                after, total = (*state[:n], host, *state[n + 1 :]), cost + unit.cost(state[n], host)
                least = max(bound, total + ahead * (unit.index not in suspects))
                if least < below and (after not in paths or total < paths[after][0]):
                    paths[after] = total, (*path, Step(unit.index, host))
                    heapq.heappush(queue, (least, -total, next(ticket), after))
                    effort -= len(units) // 16
        for crew in crews:
            toll = uprooting * (goal.root(crew) is not None)
            if cost + toll >= below:
                continue
            ways, effort = joint_steps(goal, crew, effort)
            for steps in ways:
                ends = dict(steps)
                after = tuple(ends.get(i, place) for i, place in zip(indexes, state, strict=True))
                total = cost + toll + sum(len(layout.units[index].members) for index in ends)
                if total < below and (after not in paths or total < paths[after][0]):
                    paths[after] = total, (*path, *steps)
                    heapq.heappush(queue, (max(bound, total), -total, next(ticket), after))
    return Found(list(best[2]), exhaustive and (effort >= 0 or not crews))
