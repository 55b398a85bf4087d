"""OpenStack Placement as a cluster to read and, on request, as a store of claims."""

from placement_sched.stores.placement.store import PlacementStore

__all__ = ["PlacementStore"]
