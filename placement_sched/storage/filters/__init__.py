"""Filters refuse pools. Subclass `BaseFilter` and name it in `placement_sched.storage_filters`."""

from placement_sched.storage.filters.base import BaseFilter
from placement_sched.storage.request import VolumeRequest
from placement_sched.storage.table import PoolTable, PoolView

__all__ = ["BaseFilter", "PoolTable", "PoolView", "VolumeRequest"]
