"""Weighers rank pools. Subclass `PoolWeigher` and name it in `placement_sched.storage_weighers`."""

from placement_sched.storage.request import VolumeRequest
from placement_sched.storage.table import PoolTable, PoolView
from placement_sched.storage.weighers.base import PoolWeigher

__all__ = ["PoolTable", "PoolView", "PoolWeigher", "VolumeRequest"]
