"""Empty as many hosts as possible, so that they can be switched off."""

import threading
from collections.abc import Iterable, Iterator, Mapping

from placement_sched.planning.plan import Plan
from placement_sched.planning.planners.plan_builder import (
    STEPS_IF_CANCELLED,
    PlanBuilder,
    fork,
    refusal_if_unsafe,
)
from placement_sched.planning.problem import advice, blind_spots, reasons
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.restrictions import Restrictions
from placement_sched.planning.search.consolidation import Consolidation
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import counted


def consolidate(
    scheduler: Scheduler,
    survive: int | None = None,
    by: str | None = None,
    time_limit: float = 10,
    *,
    exclude: Iterable[str] = (),
    restarts: bool = True,
    lose: int = 1,
    hold: Mapping[str, str] | None = None,
    cancel: threading.Event | None = None,
) -> Plan:
    """Plan the moves that empty the most hosts. The plan's `emptied` can then be switched off.

    Without them, the cluster keeps its quorum, and survives every loss that it survives now. With
    `survive`, that is the loss of any so many hosts, or values of the host label `by`.
    """
    deadline, state = Deadline("Consolidating", time_limit, cancel), fork(scheduler, hold)
    restrictions = Restrictions.parse(state, exclude, restarts, survive, by, lose)
    if refusal := refusal_if_unsafe(scheduler, state, restrictions, deadline):
        return refusal
    layout = Layout(scheduler.selector, state, restrictions)
    if restrictions.survive and (hidden := blind_spots.hiding_failovers(layout)):
        plan = PlanBuilder(scheduler, Goal(layout), deadline).finish()
        return plan.replaced(status="unknown", notes=[gap.text for gap in hidden])
    search = Consolidation(layout, deadline)
    # Checking thousands of moves and putting them in waves takes the rest of the time.
    with deadline.share(0.7 if restrictions.survive else 0.5):
        search.run()

    # A cancelled call has no time to write out every move, so it empties only the first hosts.
    is_trimmed = deadline.is_cancelled and search.trim(STEPS_IF_CANCELLED)
    layout.replay(())
    builder = PlanBuilder(scheduler, search.goal(search.emptied), deadline)
    builder.steps = search.steps
    builder.reasons = reasons.for_steps(builder.goal, search.steps)
    builder.notes += _why_not_more(search)
    builder.gave_up = deadline.cut_short and not search.emptied
    emptied = layout.names_of(sorted(search.emptied))
    # The search has checked survival, and in a large cluster there is no time to do it again.
    plan = builder.finish(emptied=emptied, known_to_survive=not is_trimmed)
    if not emptied and (hidden := state.gaps("room") + state.gaps("rules")):
        return plan.replaced(status="unknown", notes=[*(gap.text for gap in hidden), *plan.notes])
    # Part of the moves would empty other hosts than those that were checked.
    return plan.replaced(emptied=()) if plan.stranded else plan


def _why_not_more(search: Consolidation) -> Iterator[str]:
    names = search.layout.names
    tried = [(h, why) for h, why in search.failed.items() if h not in search.emptied]
    for host, why in [*tried[:1], *search.held.items()][: advice.MOST_NOTES]:
        yield f"{names[host]} stays on: {why}"
    if not search.layout.restrictions.survive and (more := search.most - len(search.emptied)):
        yield f"going by sums alone, up to {counted(more, 'more host')} could be emptied"
