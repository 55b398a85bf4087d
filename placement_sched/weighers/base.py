"""The base class of host weighers."""

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.cluster.request import Request
from placement_sched.framework.catalog import Catalog
from placement_sched.framework.plugin import Weigher


class BaseWeigher(Weigher[HostTable, HostView, Request]):
    """Implement `weigh_host(host, request)` or, for speed, `weigh_hosts(hosts, request)`."""


WEIGHERS = Catalog(
    "placement_sched.weighers",
    "weigher",
    BaseWeigher,
    # Nova's class names.
    {
        "RAMWeigher": "free_memory",
        "CPUWeigher": "free_cpu",
        "DiskWeigher": "free_disk",
        "NumInstancesWeigher": "count",
        "IoOpsWeigher": "in_flight",
        "MetricsWeigher": "metric",
        "ServerGroupSoftAffinityWeigher": "soft_rules",
        "ServerGroupSoftAntiAffinityWeigher": "soft_rules",
    },
)
