"""`evacuate` and `repair`. Neither changes the manager."""

import threading
from collections.abc import Iterable, Mapping

from placement_sched.exceptions import InvalidInput
from placement_sched.planning.plan import Plan
from placement_sched.planning.planners.plan_builder import PlanBuilder, fork
from placement_sched.planning.problem import advice
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.restrictions import Restrictions, host_names
from placement_sched.scheduling.scheduler import Scheduler


def evacuate(
    scheduler: Scheduler,
    hosts: Iterable[str],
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
    """Empty these hosts with the fewest moves. Other resources move only to make room."""
    deadline, state = Deadline("Planning the evacuation", time_limit, cancel), fork(scheduler, hold)
    if not (names := host_names(state, "hosts", hosts)):
        raise InvalidInput("hosts: name at least one")
    restrictions = Restrictions.parse(state, exclude, restarts, survive, by, lose)
    layout = Layout(scheduler.selector, state, restrictions)
    builder = PlanBuilder(scheduler, Goal(layout, names), deadline)
    builder.close_emptied()
    builder.mend()
    return builder.finish(emptied=names)


def repair(
    scheduler: Scheduler,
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
    """End broken strict rules and overload with the fewest moves.

    It also empties hosts that are offline or in maintenance, and does what failback would do.
    """
    deadline, state = Deadline("Planning repairs", time_limit, cancel), fork(scheduler, hold)
    restrictions = Restrictions.parse(state, exclude, restarts, survive, by, lose)
    layout = Layout(scheduler.selector, state, restrictions)
    builder = PlanBuilder(scheduler, repair_goal(layout), deadline)
    builder.mend()
    builder.add_optional(builder.fail_back)
    builder.notes += advice.on_soft_rules(layout)
    return builder.finish()


def repair_goal(layout: Layout) -> Goal:
    down = [host.name for host in layout.hosts if host.state in ("offline", "maintenance")]
    return Goal(layout, down, repairs=True)
