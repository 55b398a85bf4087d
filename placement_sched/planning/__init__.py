"""Plans: evacuate, repair, rebalance, and check that the cluster survives a loss."""

import importlib
from typing import TYPE_CHECKING, Any

from placement_sched.cluster.ha_manager import Adjustment, Alternative, HaManager
from placement_sched.planning.failures import Cause, Failover, Failure, Remedy, Resilience
from placement_sched.planning.plan import HostUse, Move, Plan, Stranded, load_plan, save_plan
from placement_sched.planning.planners.consolidate import consolidate
from placement_sched.planning.planners.failover import failover
from placement_sched.planning.planners.headroom import Headroom, headroom
from placement_sched.planning.planners.make_room import make_room
from placement_sched.planning.planners.moves import evacuate, repair
from placement_sched.planning.planners.pack import Packing, pack
from placement_sched.planning.planners.rebalance import rebalance
from placement_sched.planning.planners.resilience import resilience

if TYPE_CHECKING:
    from placement_sched.acting.execution.apply import apply
    from placement_sched.acting.execution.result import ApplyResult, MoveOutcome

__all__ = [
    "Adjustment",
    "Alternative",
    "ApplyResult",
    "Cause",
    "Failover",
    "Failure",
    "HaManager",
    "Headroom",
    "HostUse",
    "Move",
    "MoveOutcome",
    "Packing",
    "Plan",
    "Remedy",
    "Resilience",
    "Stranded",
    "apply",
    "consolidate",
    "evacuate",
    "failover",
    "headroom",
    "load_plan",
    "make_room",
    "pack",
    "rebalance",
    "repair",
    "resilience",
    "save_plan",
]

# Carrying a plan out is the work of `acting`, which stands on this package.
_ACTING = {"apply": "apply", "ApplyResult": "result", "MoveOutcome": "result"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _ACTING:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"placement_sched.acting.execution.{_ACTING[name]}")
        return getattr(module, name)
