"""Nova's filters as plugins of the chain: a column-wise twin where there is one, else a bridge."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from nova.scheduler.filters import BaseHostFilter

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.framework.plugin import Filter
from placement_sched.framework.table import Floats, Mask
from placement_sched.openstack.nova import internals, reasons
from placement_sched.openstack.nova.request import NovaRequest


class NovaFilter(Filter[HostTable, HostView, NovaRequest]):
    """Stands in for `real`, one of the filters that Nova has built from `enabled_filters`."""

    def __init__(self, conf: Any, real: Any) -> None:
        super().__init__(conf)
        self.real = real

    def ask_real(self, row: int, request: NovaRequest, spec: Any) -> bool:
        return bool(list(self.real.filter_all([request.nova_state(row)], spec)))

    def reason(self, host: HostView, request: NovaRequest) -> str:
        return reasons.of_filter(self.real, request.nova_state(host.row), request.spec)


class BridgedFilter(NovaFilter):
    """Runs the real filter unchanged, on the hosts that could matter. It serves one request."""

    def __init__(self, conf: Any, real: Any) -> None:
        super().__init__(conf, real)
        self._refused: set[int] = set()
        # For each host that passed, how many instances had been placed by then.
        self._passed_at: dict[int, int] = {}

    def host_passes(self, host: HostView, request: NovaRequest) -> bool:
        row, turn = host.row, len(request.taken)
        runs_again = self.real.run_filter_for_index(request.index)
        if row in self._refused:
            return False
        if row in self._passed_at and (self._passed_at[row] == turn or not runs_again):
            return True
        if not (runs_again or self.real.run_filter_for_index(0)):
            return True
        # Nova would have shown a once-only filter this host with the first instance.
        if self.ask_real(row, request, request.spec if runs_again else request.first_spec):
            self._passed_at[row] = turn
            return True
        self._refused.add(row)
        return False


class PerKindFilter(NovaFilter):
    """Asks the real filter about one host of each kind, and spreads the answers over a column.

    Hosts are of a kind if they agree in `facts`, which is all that the filter reads of them.
    """

    def __init__(self, conf: Any, real: Any, facts: Sequence[str]) -> None:
        super().__init__(conf, real)
        self._facts = facts

    def filter_hosts(self, hosts: HostTable, request: NovaRequest) -> Mask:
        def ask(row: int) -> bool:
            return self.ask_real(row, request, request.spec)

        return request.columns.per_kind(self._facts, request.worth_judging, ask, True)


class ComputeTwin(NovaFilter):
    """The compute service is enabled, is not forced down, and has reported in time."""

    def filter_hosts(self, hosts: HostTable, request: NovaRequest) -> Mask:
        return request.columns["up"] > 0


class SameHostTwin(NovaFilter):
    """The host has one of the instances in the hint `same_host`."""

    def filter_hosts(self, hosts: HostTable, request: NovaRequest) -> Mask | None:
        uuids = request.spec.get_scheduler_hint("same_host")
        return request.count_instances(uuids) > 0 if uuids else None


class DifferentHostTwin(NovaFilter):
    """The host has none of the instances in the hint `different_host`."""

    def filter_hosts(self, hosts: HostTable, request: NovaRequest) -> Mask | None:
        uuids = request.spec.get_scheduler_hint("different_host")
        return np.equal(request.count_instances(uuids), 0) if uuids else None


class GroupAntiAffinityTwin(NovaFilter):
    """The host has room for one more of the group, or has this very instance, as in a resize."""

    def filter_hosts(self, hosts: HostTable, request: NovaRequest) -> Mask | None:
        group = request.spec.instance_group
        if not group or group.policy != "anti-affinity":
            return None
        most = int((group.rules or {}).get("max_server_per_host", 1))
        is_here = request.count_instances([request.spec.instance_uuid]) > 0
        return is_here | (request.count_instances(group.members) < most)


class GroupAffinityTwin(NovaFilter):
    """The host is one of the group's, if the group has any yet."""

    def filter_hosts(self, hosts: HostTable, request: NovaRequest) -> Mask | None:
        group = request.spec.instance_group
        if not group or "affinity" not in group.policies or not group.hosts:
            return None
        return request.columns.among("host", group.hosts)


_TWINS: Mapping[str, type[NovaFilter]] = {
    "ComputeFilter": ComputeTwin,
    "SameHostFilter": SameHostTwin,
    "DifferentHostFilter": DifferentHostTwin,
    "ServerGroupAntiAffinityFilter": GroupAntiAffinityTwin,
    "ServerGroupAffinityFilter": GroupAffinityTwin,
}


def _image_property(spec: Any, name: str) -> Any:
    return spec.image.properties.get(name) if spec.image else None


def _extra_specs(spec: Any) -> Mapping[str, str]:
    return spec.flavor.extra_specs if "extra_specs" in spec.flavor else {}


def _capability_facts(spec: Any) -> list[str] | None:
    facts = set()
    for key in _extra_specs(spec):
        if key.startswith("capabilities:cpu_info") or key == "hw:maxphysaddr_bits":
            facts.add("cpu_info")
        elif ":" not in key or key.startswith("capabilities:"):
            return None
    return list(facts)


def _numa_facts(spec: Any) -> list[str] | None:
    threads = _extra_specs(spec).get("hw:cpu_thread_policy")
    asks = spec.numa_topology or threads or _image_property(spec, "hw_cpu_thread_policy")
    return None if asks else []


# What each filter reads of a host, given the request's spec. None means more than our facts,
# and an empty list that it passes every host.
_FACTS: Mapping[str, Callable[[Any], Sequence[str] | None]] = {
    "AllHostsFilter": lambda spec: [],
    "AggregateImagePropertiesIsolation": lambda spec: ["aggregates"],
    "AggregateInstanceExtraSpecsFilter": lambda spec: ["aggregates"],
    "AggregateMultiTenancyIsolation": lambda spec: ["aggregates"],
    "AggregateTypeAffinityFilter": lambda spec: ["aggregates"],
    "AggregateIoOpsFilter": lambda spec: ["aggregates", "num_io_ops"],
    "AggregateNumInstancesFilter": lambda spec: ["aggregates", "num_instances"],
    "IoOpsFilter": lambda spec: ["num_io_ops"],
    "NumInstancesFilter": lambda spec: ["num_instances"],
    "ComputeCapabilitiesFilter": _capability_facts,
    "ImagePropertiesFilter": lambda spec: (
        None if _image_property(spec, "hw_maxphysaddr_bits") else ["hypervisor"]
    ),
    "JsonFilter": lambda spec: None if spec.get_scheduler_hint("query") else [],
    "NUMATopologyFilter": _numa_facts,
    "PciPassthroughFilter": lambda spec: (
        None if spec.pci_requests and spec.pci_requests.requests else []
    ),
    "SimpleCIDRAffinityFilter": lambda spec: (
        None if spec.get_scheduler_hint("build_near_host_ip") else []
    ),
}


def plugin_for(conf: Any, real: Any, request: NovaRequest) -> NovaFilter | None:
    """The quickest plugin that answers as `real` does for this request; None if it has no say."""
    name = type(real).__name__
    if not internals.is_unchanged(real):
        return BridgedFilter(conf, real)
    if request.is_rebuild and not real.RUN_ON_REBUILD:
        return None
    if name in _TWINS and (name != "ComputeFilter" or conf.servicegroup_driver == "db"):
        return _TWINS[name](conf, real)
    facts = _FACTS[name](request.spec) if name in _FACTS else None
    if facts is None:
        return BridgedFilter(conf, real)
    return PerKindFilter(conf, real, facts) if facts else None


def needs_every_host(real: Any) -> bool:
    """Whether a filter judges the hosts together, so that it cannot be asked lazily."""
    return getattr(real.filter_all, "__func__", None) is not BaseHostFilter.filter_all


class AllNovaFilters(Filter[HostTable, HostView, NovaRequest]):
    """Shows every candidate to every real filter in turn, as Nova does. It serves one request."""

    def __init__(self, conf: Any) -> None:
        super().__init__(conf)
        self._left: Mask | None = None
        self._turn = -1

    def filter_hosts(self, hosts: HostTable, request: NovaRequest) -> Mask:
        if self._left is None or self._turn != len(request.taken):
            rows = request.worth_judging if self._left is None else self._left
            row_of = {request.nova_state(row): row for row in np.flatnonzero(rows).tolist()}
            index = 0 if self._left is None else request.index
            passed = request.cache.nova_hosts.get_filtered_hosts(list(row_of), request.spec, index)
            self._left, self._turn = np.zeros(len(hosts), np.bool_), len(request.taken)
            self._left[[row_of[state] for state in passed or ()]] = True
        return self._left | ~request.worth_judging

    def reason(self, host: HostView, request: NovaRequest) -> str:
        return "refused by one of Nova's filters, which logs their counts"


class DestinationFilter(Filter[HostTable, HostView, NovaRequest]):
    """The host is in a cell that may be used, and the request neither names another nor bars it."""

    def filter_hosts(self, hosts: HostTable, request: NovaRequest) -> Mask:
        return request.allowed

    def reason(self, host: HostView, request: NovaRequest) -> str:
        return next(why for why, met in request.conditions().items() if not met[host.row])


class OfferFilter(Filter[HostTable, HostView, NovaRequest]):
    """Placement offers the host."""

    def filter_hosts(self, hosts: HostTable, request: NovaRequest) -> Mask:
        return request.offered

    def reason(self, host: HostView, request: NovaRequest) -> str:
        assert request.offers
        return reasons.of_placement(request.context, request.offers, request.record(host.row))

    def shortfall(self, hosts: HostTable, request: NovaRequest) -> Floats:
        return request.columns.shortfall(request.offers.terms[0].amounts if request.offers else {})
