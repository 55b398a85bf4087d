"""A placement scheduler: a host manager, and a chain of filter and weigher plugins."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from placement_sched.conf import load_config
    from placement_sched.host_manager import HostManager
    from placement_sched.io import load_cluster, save_cluster
    from placement_sched.model import Affinity, AntiAffinity, Cluster, Host, HostAffinity, Resource
    from placement_sched.motion import MoveCheck
    from placement_sched.scheduler import Decision, Scheduler

__all__ = [
    "Affinity",
    "AntiAffinity",
    "Cluster",
    "Decision",
    "Host",
    "HostAffinity",
    "HostManager",
    "MoveCheck",
    "Resource",
    "Scheduler",
    "load_cluster",
    "load_config",
    "save_cluster",
]

_HOMES = {
    "Decision": "scheduler",
    "HostManager": "host_manager",
    "MoveCheck": "motion",
    "Scheduler": "scheduler",
    "load_cluster": "io",
    "load_config": "conf",
    "save_cluster": "io",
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
