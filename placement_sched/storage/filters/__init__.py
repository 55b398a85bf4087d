"""Filters refuse pools. Subclass `PoolFilter` and name it in `placement_sched.storage_filters`."""

from placement_sched.storage.filters.base import PoolFilter
from placement_sched.storage.request import VolumeRequest
from placement_sched.storage.table import PoolTable, PoolView

__all__ = ["PoolFilter", "PoolTable", "PoolView", "VolumeRequest"]
