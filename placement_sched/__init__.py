"""A placement scheduler: a host manager, and a chain of filter and weigher plugins."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.conf import load_config
    from placement_sched.drivers.routing import load_cluster, save_cluster
    from placement_sched.framework.explanation import Explanation, Verdict
    from placement_sched.model import (
        Affinity,
        AntiAffinity,
        Cluster,
        DisruptionBudget,
        Gap,
        Host,
        HostAffinity,
        Need,
        Platform,
        Provider,
        Quorum,
        Quota,
        Resource,
        Spread,
    )
    from placement_sched.scheduling.decisions import Candidate, Decision
    from placement_sched.scheduling.move_checks import MoveCheck
    from placement_sched.scheduling.scheduler import Scheduler

__all__ = [
    "Affinity",
    "AntiAffinity",
    "Candidate",
    "Cluster",
    "Decision",
    "DisruptionBudget",
    "Explanation",
    "Gap",
    "Host",
    "HostAffinity",
    "HostManager",
    "MoveCheck",
    "Need",
    "Platform",
    "Provider",
    "Quorum",
    "Quota",
    "Resource",
    "Scheduler",
    "Spread",
    "Verdict",
    "load_cluster",
    "load_config",
    "save_cluster",
]

_HOMES = {
    "Candidate": "scheduling.decisions",
    "Explanation": "framework.explanation",
    "Verdict": "framework.explanation",
    "Decision": "scheduling.decisions",
    "HostManager": "cluster.host_manager",
    "MoveCheck": "scheduling.move_checks",
    "Scheduler": "scheduling.scheduler",
    "load_cluster": "drivers.routing",
    "load_config": "conf",
    "save_cluster": "drivers.routing",
}

if not TYPE_CHECKING:
    # Re-exported on first use, so that `placement-sched --help` does not wait for NumPy.
    def __getattr__(name: str) -> Any:
        if name not in __all__ and name != "exceptions":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(
            f"{__name__}.{_HOMES.get(name, 'model') if name in __all__ else name}"
        )
        value = globals()[name] = getattr(module, name, module)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
