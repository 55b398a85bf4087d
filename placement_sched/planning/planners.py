"""Evacuate, repair and rebalance. None of them changes the manager."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.planning import homing
from placement_sched.planning.balancer import Balancer
from placement_sched.planning.board import Board
from placement_sched.planning.candidates import Candidates
from placement_sched.planning.clock import Clock, not_negative
from placement_sched.planning.draft import CLASSES, Draft, fork
from placement_sched.planning.gauge import Gauge
from placement_sched.planning.goal import Goal
from placement_sched.planning.plan import Plan
from placement_sched.scheduler import Scheduler
from placement_sched.wording import listed, suggestion

_BASIS = fields.choice("demand", "usage")
_MAX_HELD_NOTES = 5


def evacuate(scheduler: Scheduler, hosts: Iterable[str], time_limit: float = 10) -> Plan:
    """Empty these hosts with the fewest moves. Other resources move only to make room."""
    clock, state = Clock("Planning the evacuation", time_limit), fork(scheduler)
    given = fields.argument("hosts", _names, hosts)
    names = sorted({state.host(name).name for name in given})
    board = Board(scheduler._engine, state)
    emptied = np.zeros(len(board.names), np.bool_)
    emptied[[board.numbers[name] for name in names]] = True
    draft = Draft(scheduler, Goal(board, emptied), clock)
    draft.mend()
    return draft.finish(emptied=names)


def repair(scheduler: Scheduler, time_limit: float = 10) -> Plan:
    """End broken strict rules and overload with the fewest moves.

    It also empties hosts that are offline or in maintenance, and does what failback would do.
    """
    clock, state = Clock("Planning repairs", time_limit), fork(scheduler)
    return _repaired(scheduler, Board(scheduler._engine, state), clock).finish()


def _repaired(scheduler: Scheduler, board: Board, clock: Clock) -> Draft:
    goal = Goal(board, board.in_state("offline", "maintenance"), repairs=True)
    draft = Draft(scheduler, goal, clock)
    draft.mend()
    draft.settle()
    return draft


def rebalance(
    scheduler: Scheduler,
    threshold: float = 0.1,
    max_moves: int | None = None,
    classes: Iterable[str] = CLASSES,
    basis: str = "demand",
    time_limit: float = 10,
) -> Plan:
    """Repair, then move resources while the imbalance is above `threshold`.

    With `basis="usage"` it balances the resources' measured use. Limits always go by demand.
    """
    clock, state = Clock("Rebalancing", time_limit), fork(scheduler)
    threshold = fields.argument("threshold", not_negative, threshold)
    basis = fields.argument("basis", _BASIS, basis)
    budget = math.inf
    if max_moves is not None:
        budget = fields.argument("max_moves", fields.integer(0), max_moves)
    chosen = tuple(
        dict.fromkeys(map(fields.class_name, fields.argument("classes", _names, classes)))
    )
    known = sorted({*CLASSES, *state.ledger.classes})
    for cls in set(chosen).difference(known):
        raise InvalidInput(f"classes: no host or resource has {cls!r}{suggestion(cls, known)}")

    board = Board(scheduler._engine, state)
    draft = _repaired(scheduler, board, clock)
    if draft.cut_to(budget):
        draft.notes.append(f"max_moves is {budget}, and repairs and failback alone take more")
    else:
        gauge = Gauge(board, chosen, basis, draft.goal.open)
        _balance(draft, gauge, threshold, budget)
    if basis == "usage":
        draft.notes += _unmeasured(board, chosen)
    return draft.finish(classes=chosen, basis=basis)


def _balance(draft: Draft, gauge: Gauge, threshold: float, budget: float) -> None:
    board, clock = draft.board, draft.clock
    while gauge.imbalance > threshold:
        pool = Candidates(draft.goal, gauge)
        steps = Balancer(pool, clock, threshold, budget - board.cost(draft.steps)).run()
        draft.steps += steps
        # Balancing may free a home, and whoever returns to it upsets the balance again.
        again = bool(steps) and draft.settle()
        again = not draft.cut_to(budget) and again
        gauge.read()
        if again:
            continue
        if gauge.imbalance <= threshold:
            return
        short = f"imbalance stays above {threshold:g}"
        if clock.cut_short:
            draft.gave_up = True
        elif board.cost(draft.steps) >= budget:
            draft.notes.append(f"{short}: max_moves is {budget}")
        else:
            within = "" if budget == math.inf else " within max_moves"
            draft.notes.append(f"{short}: no {'further ' * bool(steps)}move{within} would help")
            held = itertools.islice(Candidates(draft.goal, gauge).held_back(), _MAX_HELD_NOTES)
            draft.notes += [homing.held_by(board, unit) for unit in held]
        return


def _unmeasured(board: Board, classes: tuple[str, ...]) -> Iterator[str]:
    names = [
        member.id
        for unit in board.units
        for member in unit.members
        if member.state != "stopped"
        if any(member.demand[cls] and cls not in member.usage for cls in classes)
    ]
    if names:
        yield f"counted at their demand, for want of measured use: {listed(names)}"


def _names(given: object) -> tuple[str, ...]:
    if not (names := fields.each(fields.name, [given] if isinstance(given, str) else given)):
        raise InvalidInput("name at least one")
    return names
