"""Plans: evacuate, repair, rebalance, and check that the cluster survives a loss."""

from placement_sched.planning.execution.apply import apply
from placement_sched.planning.execution.result import ApplyResult, MoveOutcome
from placement_sched.planning.failures import Cause, Failure, Resilience
from placement_sched.planning.plan import HostUse, Move, Plan, Stranded, load_plan, save_plan
from placement_sched.planning.planners.moves import evacuate, repair
from placement_sched.planning.planners.rebalance import rebalance
from placement_sched.planning.planners.resilience import resilience

__all__ = [
    "ApplyResult",
    "Cause",
    "Failure",
    "HostUse",
    "Move",
    "MoveOutcome",
    "Plan",
    "Resilience",
    "Stranded",
    "apply",
    "evacuate",
    "load_plan",
    "rebalance",
    "repair",
    "resilience",
    "save_plan",
]
