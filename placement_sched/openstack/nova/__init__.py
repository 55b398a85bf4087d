"""A scheduler manager for Nova that keeps host state between requests."""

from typing import TYPE_CHECKING, Any

from placement_sched.openstack.versions import importing_for

if TYPE_CHECKING:
    from placement_sched.openstack.nova.manager import SchedulerManager

__all__ = ["SchedulerManager"]

if not TYPE_CHECKING:
    # Imported on first use: the command must choose Nova's concurrency mode before Nova loads.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with importing_for("nova"):
            from placement_sched.openstack.nova.manager import SchedulerManager

        return SchedulerManager
