"""`rebalance`: repairs first, then soft rules, then moves that even out load."""

import itertools
import math
from collections.abc import Iterable, Iterator

from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.naming import caption
from placement_sched.planning.plan import Plan
from placement_sched.planning.planners.moves import repair_goal
from placement_sched.planning.planners.plan_builder import CLASSES, PlanBuilder, fork
from placement_sched.planning.problem import advice
from placement_sched.planning.problem.deadline import Deadline, not_negative
from placement_sched.planning.problem.imbalance import LEAST_GAP, ImbalanceMeter
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import failure_domains
from placement_sched.planning.problem.restrictions import Restrictions, names
from placement_sched.planning.search import preferences
from placement_sched.planning.search.absorption import always_absorbs
from placement_sched.planning.search.balance_candidates import BalanceCandidates
from placement_sched.planning.search.balancing import BalanceSearch
from placement_sched.planning.search.ordering import shortened
from placement_sched.planning.search.survival import Survival
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import listed, suggestion

_BASIS = fields.choice("demand", "usage")
# Soft rules, failback and balance may make room for each other, so they take turns.
_MAX_TURNS = 20
# The warning that a plan ends survival looks at the loss of this many of the fullest hosts.
_LOSSES_TO_WARN_OF = 64


def rebalance(
    scheduler: Scheduler,
    threshold: float = 0.1,
    max_moves: int | None = None,
    classes: Iterable[str] = CLASSES,
    basis: str = "demand",
    time_limit: float = 10,
    *,
    exclude: Iterable[str] = (),
    restarts: bool = True,
    survive: int = 0,
    by: str | None = None,
) -> Plan:
    """Repair, mend soft rules, and move resources while the imbalance is above `threshold`.

    A move must be worth what it copies or restarts. With `basis="usage"` it balances the
    resources' measured use. Limits always go by demand.
    """
    deadline, state = Deadline("Rebalancing", time_limit), fork(scheduler)
    threshold = fields.argument("threshold", not_negative, threshold)
    basis, chosen = fields.argument("basis", _BASIS, basis), _classes(state, classes)
    if max_moves is not None:
        max_moves = fields.argument("max_moves", fields.integer(0), max_moves)
    restrictions = Restrictions.parse(state, exclude, restarts, survive, by)
    layout = Layout(scheduler.selector, state, restrictions)
    builder = PlanBuilder(scheduler, repair_goal(layout), deadline)
    builder.budget = math.inf if max_moves is None else max_moves
    builder.mend()
    builder.add_optional(lambda: _balance(builder, chosen, basis, threshold))
    builder.notes += advice.on_soft_rules(layout)
    if basis == "usage":
        builder.notes += _unmeasured(layout, chosen)
    if builder.steps and not restrictions.survive:
        builder.notes += _ends_survival(builder)
    return builder.finish(classes=chosen, basis=basis)


def _classes(state: ClusterState, given: object) -> tuple[str, ...]:
    chosen = tuple(dict.fromkeys(map(fields.class_name, fields.argument("classes", names, given))))
    if not chosen:
        raise InvalidInput("classes: name at least one")
    known = sorted({*CLASSES, *state.ledger.classes})
    for cls in chosen:
        if cls not in known:
            raise InvalidInput(f"classes: no host or resource has {cls!r}{suggestion(cls, known)}")
    return chosen


def _balance(builder: PlanBuilder, classes: tuple[str, ...], basis: str, threshold: float) -> None:
    goal, deadline = builder.goal, builder.deadline
    builder.fail_back()
    if builder.cut_to_budget():
        builder.notes.append(
            f"max_moves is {builder.budget}, and repairs and failback alone take more"
        )
        return
    meter, balanced = ImbalanceMeter(goal.layout, classes, basis, goal.open), False
    for turn in range(_MAX_TURNS):
        steps = preferences.mend_soft_rules(
            goal, meter, deadline, builder.reasons, builder.moves_left
        )
        builder.steps += steps
        if meter.imbalance > threshold and (steps or not balanced):
            candidates = BalanceCandidates(goal, meter)
            more = BalanceSearch(candidates, deadline, threshold, builder.moves_left).run()
            builder.steps += more
            steps, balanced = steps + more, True
        if not steps and turn:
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
    yield f"{short}: no {further}move{within} would help enough to be worth its cost"
    candidates = BalanceCandidates(builder.goal, meter)
    if not builder.goal.remaining():  # or the plan says so already
        yield from advice.on_allocation(builder.layout, candidates.wishes())
    for unit in itertools.islice(candidates.held_back(), advice.MOST_NOTES):
        yield preferences.held_by(builder.layout, unit)


def _ends_survival(builder: PlanBuilder) -> Iterator[str]:
    """Warn if the cluster survives the loss of a host now, and would not after the plan."""
    layout = builder.layout
    survival = Survival(layout.selector, builder.deadline, 1)
    if builder.deadline.is_up():
        yield "no time was left to check that the cluster still survives the loss of a host"
        return
    # Without local data, a host that could take a resource now could also restart it.
    plain = not any(r.local_data or r.assignment for r in layout.state.resources.values())
    domains = failure_domains(layout, None)
    if plain and not layout.opaque and always_absorbs(layout, domains, 1, builder.deadline):
        return
    after = survival.check(layout.forked.state, quick=True, most_losses=_LOSSES_TO_WARN_OF)
    if not after.failures and (after.decided >= min(after.losses, _LOSSES_TO_WARN_OF)):
        return
    layout.replay(())
    before = survival.check(layout.forked.state, quick=True, most_losses=_LOSSES_TO_WARN_OF)
    layout.replay(builder.steps)
    if not before.failures and (after.failures or before.decided > after.decided):
        yield (
            f"warning: the cluster {'will' if after.failures else 'may'} no longer survive "
            f"{survival}: {advice.failure_of(after)}. Plan with --survive 1 to keep that"
        )


def _unmeasured(layout: Layout, classes: tuple[str, ...]) -> Iterator[str]:
    unmeasured = [
        caption(member)
        for unit in layout.units
        for member in unit.members
        if member.state != "stopped"
        if any(member.demand[cls] and cls not in member.usage for cls in classes)
    ]
    if unmeasured:
        yield f"counted at their demand, for want of measured use: {listed(unmeasured)}"
