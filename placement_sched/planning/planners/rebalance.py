"""`rebalance`: repairs first, then soft rules, then moves that even out load."""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import AmountsLike
from placement_sched.model.naming import caption
from placement_sched.planning.plan import Plan
from placement_sched.planning.planners.moves import repair_goal
from placement_sched.planning.planners.plan_builder import PlanBuilder, fork
from placement_sched.planning.problem import advice
from placement_sched.planning.problem.deadline import Deadline, not_negative
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.imbalance import BY_DEMAND, LEAST_GAP, ImbalanceMeter, Measure
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.restrictions import Restrictions, names
from placement_sched.planning.problem.unit import Unit
from placement_sched.planning.search import preferences
from placement_sched.planning.search.balance_candidates import BalanceCandidates
from placement_sched.planning.search.balancing import BalanceSearch
from placement_sched.planning.search.ordering import shortened
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import listed, suggestion

_BASIS = fields.choice("demand", "usage")
# Soft rules, failback and balance may make room for each other, so they take turns.
_MAX_TURNS = 20


def rebalance(
    scheduler: Scheduler,
    threshold: float = 0.1,
    max_moves: int | None = None,
    classes: Iterable[str] = BY_DEMAND.classes,
    basis: str = "demand",
    time_limit: float = 10,
    *,
    exclude: Iterable[str] = (),
    restarts: bool = True,
    survive: int | None = None,
    by: str | None = None,
    lose: int = 1,
    hold: Mapping[str, str] | None = None,
    movable: Iterable[str] | None = None,
    loads: Mapping[str, AmountsLike] | None = None,
    overhead: Mapping[str, AmountsLike] | None = None,
    cancel: threading.Event | None = None,
) -> Plan:
    """Repair, mend soft rules, and move resources while the imbalance is above `threshold`.

    A move must be worth what it copies or restarts. With `basis="usage"` it balances the
    resources' measured use. `loads` replaces those figures, by id, and `overhead` adds what each
    host uses itself. Limits always go by demand. With `movable`, no other resource moves.
    """
    deadline, state = Deadline("Rebalancing", time_limit, cancel), fork(scheduler, hold)
    threshold = fields.argument("threshold", not_negative, threshold)
    measure = Measure(
        _classes(state, classes),
        fields.argument("basis", _BASIS, basis),
        _figures("loads", state.resource, loads),
        _figures("overhead", state.host, overhead),
    )
    if max_moves is not None:
        max_moves = fields.argument("max_moves", fields.integer(0), max_moves)
    restrictions = Restrictions.parse(state, exclude, restarts, survive, by, lose)
    layout = Layout(scheduler.selector, state, restrictions)
    goal = repair_goal(layout) if movable is None else _FewMayMove(layout, movable)
    builder = PlanBuilder(scheduler, goal, deadline)
    builder.budget = math.inf if max_moves is None else max_moves
    builder.mend()
    builder.add_optional(lambda: _balance(builder, measure, threshold))
    builder.notes += advice.on_soft_rules(layout)
    if measure.basis == "usage":
        builder.notes += _unmeasured(layout, measure)
    return builder.finish(measure=measure)


class _FewMayMove(Goal):
    """Nothing is to be repaired, and only some resources may move."""

    def __init__(self, layout: Layout, movable: Iterable[str]) -> None:
        super().__init__(layout)
        given = fields.argument("movable", names, movable)
        self._ids = {fields.argument("movable", layout.state.resource, key).id for key in given}

    def may_leave(self, unit: Unit) -> bool:
        return all(member.id in self._ids for member in unit.members) and super().may_leave(unit)


def _figures(
    argument: str, known: Callable[[str], object], given: object
) -> Mapping[str, fields.Amounts]:
    def parse(key: str, amounts: object) -> fields.Amounts:
        known(key)
        return fields.amounts(amounts)

    return fields.argument(argument, partial(fields.keyed, parse), {} if given is None else given)


def _classes(state: ClusterState, given: object) -> tuple[str, ...]:
    chosen = tuple(dict.fromkeys(map(fields.class_name, fields.argument("classes", names, given))))
    if not chosen:
        raise InvalidInput("classes: name at least one")
    known = sorted({*BY_DEMAND.classes, *state.ledger.classes})
    for cls in chosen:
        if cls not in known:
            raise InvalidInput(f"classes: no host or resource has {cls!r}{suggestion(cls, known)}")
    return chosen


def _balance(builder: PlanBuilder, measure: Measure, threshold: float) -> None:
    goal, deadline = builder.goal, builder.deadline
    builder.fail_back()
    if builder.cut_to_budget():
        builder.notes.append(
            f"max_moves is {builder.budget}, and repairs and failback alone take more"
        )
        return
    if deadline.is_cancelled and deadline.is_up():
        builder.gave_up = True
        return
    meter, balanced = ImbalanceMeter(goal.layout, measure, goal.open), False
    for turn in range(_MAX_TURNS):
        steps = preferences.mend_soft_rules(
            goal, meter, deadline, builder.reasons, builder.moves_left
        )
        builder.steps += steps
        if meter.imbalance > threshold and (steps or not balanced) and not deadline.is_up():
            candidates = BalanceCandidates(goal, meter)
            more = BalanceSearch(candidates, deadline, threshold, builder.moves_left).run()
            builder.steps += more
            steps, balanced = steps + more, True
        if (not steps and turn) or deadline.is_cancelled:
            break
        # Balancing may free a home, and whoever returns to it upsets the balance again.
        balanced &= not builder.fail_back()
        over = builder.cut_to_budget()
        meter.read()
        if over:
            break
    if not goal.layout.restrictions.survive:
        builder.steps = shortened(goal, builder.steps)
    if meter.imbalance > threshold and deadline.is_up():
        builder.gave_up = True
    elif meter.imbalance > threshold:
        builder.notes += _why_uneven(builder, meter, f"imbalance stays above {threshold:g}")


def _why_uneven(builder: PlanBuilder, meter: ImbalanceMeter, short: str) -> Iterator[str]:
    if builder.moves_left <= 0:
        yield f"{short}: max_moves is {builder.budget}"
        return
    if meter.is_level():
        gap = f"the hosts' loads differ by under {LEAST_GAP:.0%} of their capacity"
        yield f"{short}, but no move is worth its cost: {gap}"
        return
    within = "" if builder.budget == math.inf else " within max_moves"
    further = "further " if builder.steps else ""
    fixed, is_all = advice.what_cannot_leave(builder.goal, meter.fullest().item(0))
    if is_all:
        yield f"{short}: {fixed}"
        return
    yield f"{short}: no {further}move{within} would help enough to be worth its cost"
    yield from [fixed] * bool(fixed)
    candidates = BalanceCandidates(builder.goal, meter)
    if not builder.goal.remaining():  # or the plan says so already
        yield from advice.on_allocation(builder.layout, candidates.wishes())
    for unit in itertools.islice(candidates.held_back(), advice.MOST_NOTES):
        yield preferences.held_by(builder.layout, unit)


def _unmeasured(layout: Layout, measure: Measure) -> Iterator[str]:
    unmeasured = [
        caption(member)
        for unit in layout.units
        for member in unit.members
        if member.state != "stopped" and member.id not in measure.loads
        if any(member.demand[cls] and cls not in member.usage for cls in measure.classes)
    ]
    if unmeasured:
        yield f"counted at their demand, for want of measured use: {listed(unmeasured)}"
