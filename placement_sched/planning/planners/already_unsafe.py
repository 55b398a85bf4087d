"""The plan for a cluster that fails `survive` before anything changes."""

from placement_sched.cluster.state import ClusterState
from placement_sched.model.value import replaced
from placement_sched.planning.plan import Plan
from placement_sched.planning.planners.plan_builder import PlanBuilder
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.restrictions import Restrictions
from placement_sched.planning.search.survival import Survival, why_never
from placement_sched.planning.search.survival_notes import not_even_now
from placement_sched.scheduling.scheduler import Scheduler, selector_of


def refusal_if_unsafe(
    scheduler: Scheduler, state: ClusterState, restrictions: Restrictions, deadline: Deadline
) -> Plan | None:
    """A plan without moves that says why; None if the cluster survives as it is."""
    selector, (_, _, lose, by) = selector_of(scheduler), restrictions
    survival = Survival(selector, deadline, lose, by)
    if not lose or (now := survival.check(state)).status == "safe":
        return None
    layout = Layout(selector, state)
    proof = why_never(layout, layout.online, lose, by)
    builder = PlanBuilder(scheduler, Goal(layout), deadline)
    builder.notes.append(not_even_now(survival, now))
    builder.notes += [f"no arrangement does: {proof}"] if proof else []
    builder.notes += [f"{cause.remedy}; or plan with a lower survive" for cause in now.causes[:1]]
    return replaced(builder.finish(), status="impossible" if proof else "gave-up")
