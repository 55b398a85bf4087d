"""Weighers rank hosts. Subclass `BaseWeigher` and name it in `placement_sched.weighers`."""

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.cluster.request import Request
from placement_sched.weighers.base import BaseWeigher

__all__ = ["BaseWeigher", "HostTable", "HostView", "Request"]
