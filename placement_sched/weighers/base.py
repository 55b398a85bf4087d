"""The base class of host weighers."""

from collections.abc import Collection
from typing import ClassVar

from numpy.typing import ArrayLike

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.cluster.request import Request
from placement_sched.framework.catalog import Catalog
from placement_sched.framework.plugin import Weigher


class BaseWeigher(Weigher[HostTable, HostView, Request]):
    """Implement `weigh_host(host, request)` or, for speed, `weigh_hosts(hosts, request)`."""

    # The values of `request.action` for which it runs. None means all.
    actions: ClassVar[Collection[str] | None] = None
    # Its score says how well a host suits the soft rules, so balancing never lowers it.
    judges_soft_rules: ClassVar[bool] = False

    def weigh_providers(self, host: HostView, need: str, request: Request) -> ArrayLike | None:
        """A number for each of `host.providers`, or None for no preference. Higher wins.

        It is asked once a host is chosen, for each need of `request.resource`.
        """
        return None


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
    {
        "all_weighers": "list them; Nova's usual ranking is free_memory,free_cpu,free_disk,"
        "in_flight,soft_rules",
        "PCIWeigher": "fragmentation keeps hosts with devices free",
        "BuildFailureWeigher": "put the failures in a host label, and weigh it with metric at -1",
        "CrossCellWeigher": "pass the hosts of the resource's cell as among=",
        "HypervisorVersionWeigher": "put the version in a host label, and weigh it with metric",
        "ImagePropertiesWeigher": "use an affinity rule that is not strict, with soft_rules",
    },
)
