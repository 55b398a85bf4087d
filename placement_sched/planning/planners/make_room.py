"""The fewest moves after which a new resource fits."""

import threading
from collections.abc import Iterable, Mapping

from placement_sched.model import Resource
from placement_sched.model.naming import caption
from placement_sched.planning.plan import Plan
from placement_sched.planning.planners.newcomers import add_newcomers
from placement_sched.planning.planners.plan_builder import PlanBuilder, fork, refusal_if_unsafe
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.restrictions import Restrictions
from placement_sched.scheduling.scheduler import Scheduler


def make_room(
    scheduler: Scheduler,
    resource: Resource | str,
    time_limit: float = 10,
    *,
    exclude: Iterable[str] = (),
    restarts: bool = True,
    survive: int | None = None,
    by: str | None = None,
    lose: int = 1,
    hold: Mapping[str, str] | None = None,
    cancel: threading.Event | None = None,
) -> Plan:
    """Plan the fewest moves after which a new or waiting resource can be placed.

    The plan does not place it; a note names the host that will have the room. With `survive`, the
    cluster survives that loss once the resource is there.
    """
    deadline, state = Deadline("Making room", time_limit, cancel), fork(scheduler, hold)
    restrictions = Restrictions.parse(state, exclude, restarts, survive, by, lose)
    newcomers = add_newcomers(state, [resource])
    if refusal := refusal_if_unsafe(scheduler, state, restrictions, deadline):
        return refusal
    layout = Layout(scheduler.selector, state, restrictions, newcomers=newcomers)
    builder = PlanBuilder(scheduler, Goal(layout), deadline)
    builder.mend()
    plan, (newcomer,) = builder.finish(), layout.newcomers
    if plan.status != "complete":
        return plan
    host = layout.names[dict(builder.steps)[newcomer.index]]
    when = "then fits" if plan.moves else "fits already"
    return plan.replaced(notes=(f"{caption(newcomer.members[0])} {when} on {host}", *plan.notes))
