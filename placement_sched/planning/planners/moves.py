"""Evacuate, repair and rebalance. None of them changes the manager."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.planning.plan import Plan
from placement_sched.planning.planners.plan_builder import CLASSES, PlanBuilder, fork
from placement_sched.planning.problem import preferences
from placement_sched.planning.problem.deadline import Deadline, not_negative
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.imbalance import ImbalanceMeter
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.search.balance_candidates import BalanceCandidates
from placement_sched.planning.search.balancing import BalanceSearch
from placement_sched.scheduling.scheduler import Scheduler, selector_of
from placement_sched.support.wording import listed, suggestion

_BASIS = fields.choice("demand", "usage")
_MAX_HELD_NOTES = 5


def evacuate(scheduler: Scheduler, hosts: Iterable[str], time_limit: float = 10) -> Plan:
    """Empty these hosts with the fewest moves. Other resources move only to make room."""
    deadline, state = Deadline("Planning the evacuation", time_limit), fork(scheduler)
    given = fields.argument("hosts", _names, hosts)
    names = sorted({state.host(name).name for name in given})
    layout = Layout(selector_of(scheduler), state)
    emptied = np.zeros(len(layout.names), np.bool_)
    emptied[[layout.numbers[name] for name in names]] = True
    builder = PlanBuilder(scheduler, Goal(layout, emptied), deadline)
    builder.mend()
    return builder.finish(emptied=names)


def repair(scheduler: Scheduler, time_limit: float = 10) -> Plan:
    """End broken strict rules and overload with the fewest moves.

    It also empties hosts that are offline or in maintenance, and does what failback would do.
    """
    deadline, state = Deadline("Planning repairs", time_limit), fork(scheduler)
    return _repaired(scheduler, Layout(selector_of(scheduler), state), deadline).finish()


def _repaired(scheduler: Scheduler, layout: Layout, deadline: Deadline) -> PlanBuilder:
    goal = Goal(layout, layout.in_state("offline", "maintenance"), repairs=True)
    builder = PlanBuilder(scheduler, goal, deadline)
    builder.mend()
    builder.settle()
    return builder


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
    deadline, state = Deadline("Rebalancing", time_limit), fork(scheduler)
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

    layout = Layout(selector_of(scheduler), state)
    builder = _repaired(scheduler, layout, deadline)
    if builder.cut_to(budget):
        builder.notes.append(f"max_moves is {budget}, and repairs and failback alone take more")
    else:
        meter = ImbalanceMeter(layout, chosen, basis, builder.goal.open)
        _balance(builder, meter, threshold, budget)
    if basis == "usage":
        builder.notes += _unmeasured(layout, chosen)
    return builder.finish(classes=chosen, basis=basis)


def _balance(builder: PlanBuilder, meter: ImbalanceMeter, threshold: float, budget: float) -> None:
    layout, deadline = builder.layout, builder.deadline
    while meter.imbalance > threshold:
        pool = BalanceCandidates(builder.goal, meter)
        steps = BalanceSearch(pool, deadline, threshold, budget - layout.cost(builder.steps)).run()
        builder.steps += steps
        # Balancing may free a home, and whoever returns to it upsets the balance again.
        again = bool(steps) and builder.settle()
        again = not builder.cut_to(budget) and again
        meter.read()
        if again:
            continue
        if meter.imbalance <= threshold:
            return
        short = f"imbalance stays above {threshold:g}"
        if deadline.cut_short:
            builder.gave_up = True
        elif layout.cost(builder.steps) >= budget:
            builder.notes.append(f"{short}: max_moves is {budget}")
        else:
            within = "" if budget == math.inf else " within max_moves"
            builder.notes.append(f"{short}: no {'further ' * bool(steps)}move{within} would help")
            held = itertools.islice(
                BalanceCandidates(builder.goal, meter).held_back(), _MAX_HELD_NOTES
            )
            builder.notes += [preferences.held_by(layout, unit) for unit in held]
        return


def _unmeasured(layout: Layout, classes: tuple[str, ...]) -> Iterator[str]:
    names = [
        member.id
        for unit in layout.units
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
