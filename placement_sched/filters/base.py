"""The base class of host filters."""

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.cluster.request import Request
from placement_sched.framework.catalog import Catalog
from placement_sched.framework.plugin import Filter


class BaseFilter(Filter[HostTable, HostView, Request]):
    """Implement `host_passes(host, request)` or, for speed, `filter_hosts(hosts, request)`."""


FILTERS = Catalog(
    "placement_sched.filters",
    "filter",
    BaseFilter,
    # Nova's class names.
    {
        "ComputeFilter": "online",
        "CoreFilter": "capacity",
        "RamFilter": "capacity",
        "DiskFilter": "capacity",
        "ComputeCapabilitiesFilter": "labels",
        "AggregateInstanceExtraSpecsFilter": "labels",
        "ServerGroupAntiAffinityFilter": "anti_affinity",
        "ServerGroupAffinityFilter": "affinity",
        "NumInstancesFilter": "max_resources",
    },
)
