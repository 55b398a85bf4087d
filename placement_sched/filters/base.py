"""The base class of host filters."""

from collections.abc import Collection, Iterable
from typing import ClassVar, Literal

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.cluster.request import ACTIONS, Request
from placement_sched.cluster.state import ClusterState
from placement_sched.filters.cluster_view import ClusterView, Gang, Violation
from placement_sched.filters.constraints import Constraints, Statement
from placement_sched.framework.catalog import Catalog
from placement_sched.framework.plugin import Filter
from placement_sched.model.rule import FILTER_NAMESPACE
from placement_sched.support.loader import failure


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
    # True if it never refuses a resource that is in no rule, and so need not be asked about one.
    rules_only: ClassVar[bool] = False

    def constraints(self, plan: Constraints) -> None:
        """Override this to tell planners what the filter enforces. It is called once for a plan.

        Stating nothing says that the filter refuses no move in this cluster.
        """

    def violations(self, cluster: ClusterView) -> Iterable[Violation]:
        """Override this to name what is wrong now. `check` reports it, and `repair` mends it.

        Planners ask again as they move resources, so judge only by `cluster`.
        """
        return ()

    def gangs(self, cluster: ClusterView) -> Iterable[Gang]:
        """Override this to say which resources share a domain, and so must change it together."""
        return ()

    def blockers(self, host: HostView, request: Request) -> Iterable[tuple[str, str]]:
        """The resources that keep the request off a refused host, as (id, name of the rule)."""
        return ()


# For a filter that judges where a resource is, which a resize does not change.
ALL_BUT_RESIZE = frozenset(ACTIONS) - {"resize"}


def _answers(kind: type) -> bool:
    return kind is not Filter and not vars(kind).keys().isdisjoint(("filter_hosts", "host_passes"))


def is_inherited_blindly(plugin: BaseFilter, declaration: str) -> bool:
    """Whether the declaration was made for an answer that a subclass has since replaced."""
    kinds = type(plugin).__mro__
    at = next(n for n, kind in enumerate(kinds) if declaration in vars(kind))
    return any(map(_answers, kinds[:at])) and any(map(_answers, kinds[at:]))


def statements_of(name: str, plugin: BaseFilter, state: ClusterState) -> list[Statement] | None:
    """What a filter tells planners about this state, or None if it has no `constraints`."""
    if type(plugin).constraints is BaseFilter.constraints:
        return None
    statements: list[Statement] = []
    try:
        plugin.constraints(Constraints(state, statements))
    except Exception as error:
        raise failure(f"filter {name!r}", error) from error
    return statements


def is_easy(plugin: BaseFilter) -> bool:
    """Whether it is asked host by host."""
    return "filter_hosts" not in vars(next(filter(_answers, type(plugin).__mro__), BaseFilter))


def dependence_of(plugin: BaseFilter) -> str:
    """A filter's `depends_on`, as far as it can be trusted."""
    return "cluster" if is_inherited_blindly(plugin, "depends_on") else plugin.depends_on


FILTERS = Catalog(
    FILTER_NAMESPACE,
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
            "use host labels and the resource's host_labels, which the filter 'labels' checks": (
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
