"""The base class of host filters."""

from collections.abc import Collection, Iterable
from typing import ClassVar, Literal

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.cluster.request import ACTIONS, Request
from placement_sched.framework.catalog import Catalog
from placement_sched.framework.plugin import Filter


class BaseFilter(Filter[HostTable, HostView, Request]):
    """Implement `host_passes(host, request)` or, for speed, `filter_hosts(hosts, request)`."""

    # Besides the request, the answer for a host depends on: what the host is (`facts`); also what
    # is on it (`host`); or anything (`cluster`). The less it is, the more planners can prove.
    depends_on: ClassVar[Literal["facts", "host", "cluster"]] = "cluster"
    # The values of `request.action` for which it runs. None means all.
    actions: ClassVar[Collection[str] | None] = None
    # While a filter with this is in the chain, a strict affinity group moves as one.
    moves_groups: ClassVar[bool] = False
    # While a filter with this is in the chain, only the highest host priorities are weighed.
    uses_priorities: ClassVar[bool] = False

    def blockers(self, host: HostView, request: Request) -> Iterable[tuple[str, str]]:
        """The resources that keep the request off a refused host, as (id, name of the rule)."""
        return ()


# For a filter that judges where a resource is, which a resize does not change.
ALL_BUT_RESIZE = frozenset(ACTIONS) - {"resize"}


def is_inherited_blindly(plugin: BaseFilter, declaration: str) -> bool:
    """Whether a built-in filter made this declaration, and a subclass then changed the answer."""
    answer_changed = False
    for kind in type(plugin).__mro__:
        if declaration in vars(kind):
            return answer_changed and kind.__module__.startswith(f"{__package__}.")
        answer_changed |= "filter_hosts" in vars(kind) or "host_passes" in vars(kind)
    return False


def dependence_of(plugin: BaseFilter) -> str:
    """A filter's `depends_on`, as far as it can be trusted."""
    return "cluster" if is_inherited_blindly(plugin, "depends_on") else plugin.depends_on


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
        "AggregateInstanceExtraSpecsFilter": "aggregate_labels",
        "ServerGroupAntiAffinityFilter": "anti_affinity",
        "ServerGroupAffinityFilter": "affinity",
        "NumInstancesFilter": "max_resources",
    },
    {
        name: f"{advice}; inside Nova, placement-sched-nova takes this name as it is"
        for advice, names in {
            "the default filter labels stands in, with the resource's host_labels": (
                "AggregateImagePropertiesIsolation",
                "AggregateMultiTenancyIsolation",
                "AggregateTypeAffinityFilter",
                "AvailabilityZoneFilter",
                "ImagePropertiesFilter",
                "JsonFilter",
                "MetricsFilter",
                "SimpleCIDRAffinityFilter",
            ),
            "providers and needs stand in": ("NUMATopologyFilter", "PciPassthroughFilter"),
            "rules stand in": ("DifferentHostFilter", "IsolatedHostsFilter", "SameHostFilter"),
            "the weigher in_flight stands in": ("AggregateIoOpsFilter", "IoOpsFilter"),
            "max_resources stands in": ("AggregateNumInstancesFilter",),
            "leave it out": ("AllHostsFilter", "all_filters"),
            "exclude= stands in": ("RetryFilter",),
        }.items()
        for name in names
    },
)
