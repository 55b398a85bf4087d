"""Plans: evacuate, repair, rebalance, and check that the cluster survives a loss."""

from placement_sched.planning.execution.apply import apply
from placement_sched.planning.execution.result import ApplyResult, MoveOutcome
from placement_sched.planning.failures import Cause, Failure, Resilience
from placement_sched.planning.plan import HostUse, Move, Plan, Stranded, load_plan, save_plan
from placement_sched.planning.planners.consolidate import consolidate
from placement_sched.planning.planners.headroom import Headroom, headroom
from placement_sched.planning.planners.make_room import make_room
from placement_sched.planning.planners.moves import evacuate, repair
from placement_sched.planning.planners.pack import Packing, pack
from placement_sched.planning.planners.rebalance import rebalance
from placement_sched.planning.planners.resilience import resilience

__all__ = [
    "ApplyResult",
    "Cause",
    "Failure",
    "Headroom",
    "HostUse",
    "Move",
    "MoveOutcome",
    "Packing",
    "Plan",
    "Resilience",
    "Stranded",
    "apply",
    "consolidate",
    "evacuate",
    "headroom",
    "load_plan",
    "make_room",
    "pack",
    "rebalance",
    "repair",
    "resilience",
    "save_plan",
]
