"""Filters refuse hosts. Subclass `BaseFilter` and name it in `placement_sched.filters`."""

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.cluster.providers.views import ProviderTable, ProviderView
from placement_sched.cluster.request import Request
from placement_sched.cluster.rules.ties import Ties
from placement_sched.cluster.rules.totals import Member
from placement_sched.filters.base import BaseFilter
from placement_sched.filters.cluster_view import ClusterView, Gang, Violation
from placement_sched.filters.constraints import Constraints
from placement_sched.filters.rule_filter import RuleFilter

__all__ = [
    "BaseFilter",
    "ClusterView",
    "Constraints",
    "Gang",
    "HostTable",
    "HostView",
    "Member",
    "ProviderTable",
    "ProviderView",
    "Request",
    "RuleFilter",
    "Ties",
    "Violation",
]
