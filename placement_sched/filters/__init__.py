"""Filters refuse hosts. Subclass `BaseFilter` and name it in `placement_sched.filters`."""

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.cluster.providers.views import ProviderTable, ProviderView
from placement_sched.cluster.request import Request
from placement_sched.cluster.rules.ties import Ties
from placement_sched.filters.base import BaseFilter
from placement_sched.filters.constraints import Constraints

__all__ = [
    "BaseFilter",
    "Constraints",
    "HostTable",
    "HostView",
    "ProviderTable",
    "ProviderView",
    "Request",
    "Ties",
]
