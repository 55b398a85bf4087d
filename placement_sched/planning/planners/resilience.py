"""Whether the cluster survives the loss of any few hosts, or racks."""

import dataclasses

from placement_sched.cluster.state import ClusterState
from placement_sched.model import fields
from placement_sched.model.naming import captions
from placement_sched.planning.failures import Resilience
from placement_sched.planning.planners.plan_builder import fork, warn_of
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.restrictions import host_label
from placement_sched.planning.search.survival import Survival
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import listed


def resilience(
    scheduler: Scheduler, lose: int = 1, by: str | None = None, time_limit: float = 60
) -> Resilience:
    """Try the failover after every loss of `lose` hosts, or of `lose` values of the label `by`."""
    deadline, state = Deadline("Checking losses", time_limit), fork(scheduler)
    lose = fields.argument("lose", fields.integer(1), lose)
    survival = Survival(scheduler.selector, deadline, lose, host_label(state, by))
    result = survival.check(state, first_only=False)
    warn_of(result.notes)
    notes = [*result.notes, *deadline.finish()]
    if manual := _manual(state, result):
        names = listed(map(captions(state.resources), manual))
        notes.append(f"nothing restarts {names} after a loss: turn on ha, or start them by hand")
    return dataclasses.replace(result, notes=tuple(notes), manual=manual)


def _manual(state: ClusterState, result: Resilience) -> tuple[str, ...]:
    """The running resources that no loss strands, but that the cluster would not restart."""
    stranded = {key for cause in result.causes if cause.kind != "quorum" for key in cause.resources}
    return tuple(
        sorted(
            resource.id
            for resource in state.resources.values()
            if not resource.ha or resource.error
            if resource.host and resource.state != "stopped" and not resource.expendable
            if resource.id not in stranded
        )
    )
