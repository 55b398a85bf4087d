"""Filters refuse hosts. Subclass `BaseFilter` and name it in `placement_sched.filters`."""

from placement_sched.filters.base import BaseFilter
from placement_sched.host_table import HostTable, HostView
from placement_sched.request import Request

__all__ = ["BaseFilter", "HostTable", "HostView", "Request"]
