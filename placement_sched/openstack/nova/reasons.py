"""Why Placement or one of Nova's filters refused a host. They themselves say only yes or no."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from placement_sched.openstack.nova.offers import Offers
from placement_sched.openstack.nova.providers import PlacementUnread, traits_of
from placement_sched.openstack.nova.records import RECORDED_CLASSES, HostRecord, room
from placement_sched.openstack.nova.terms import ROOT_CLASSES, Terms
from placement_sched.support.wording import counted, listed


def of_placement(context: Any, offers: Offers, record: HostRecord) -> str:
    """That Placement left a host out, and what is known to be amiss with it."""
    terms = offers.terms[0]
    free = dict(zip(RECORDED_CLASSES, room(record.node.state), strict=True))
    found = [
        f"needs {amount:,} {cls}, had {max(int(free[cls]), 0):,} free at its last report"
        for cls, amount in terms.amounts.items()
        if free.get(cls, amount) < amount
    ]
    own = {aggregate.uuid for aggregate in record.aggregates}
    for condition in terms.member_of:
        barred, uuids = condition.startswith("!"), condition.partition(":")[2].split(",")
        if own.isdisjoint(uuids) != barred:
            found.append(f"must {'not ' * barred}be in aggregate {' or '.join(uuids)}")
    if not found and offers.is_cut_short:
        return "it is not among the first max_placement_results candidates"
    found = found or _unmet_traits(context, terms, record.node.state.uuid)
    return "Placement has no candidate on it" + f" ({'; '.join(found)})" * bool(found)


def _unmet_traits(context: Any, terms: Terms, uuid: str) -> list[str]:
    try:
        unmet = terms.unmet_traits(traits_of(context, uuid))
    except PlacementUnread:
        return []
    if not terms.amounts.keys() <= ROOT_CLASSES:
        unmet = [trait for trait in unmet if trait[0] == "!"]  # a device may have the others
    return [f"has the trait {one[1:]}" if one[0] == "!" else f"lacks {one}" for one in unmet]


def of_filter(real: Any, host: Any, spec: Any) -> str:
    """The filter's name, and for Nova's own, the names and numbers that it compared."""
    name = type(real).__name__
    if name in _COMPARED and type(real).__module__.startswith("nova."):
        return f"{name}: {_COMPARED[name](host, spec)}"
    return f"refused by {name}"


def _pairs(items: Iterable[tuple[str, Any]]) -> str:
    return listed(f"{key}={value}" for key, value in items) or "nothing"


def _metadata(host: Any, prefix: str = "") -> str:
    items = {item for aggregate in host.aggregates for item in aggregate.metadata.items()}
    return f"its aggregates have {_pairs(item for item in items if item[0].startswith(prefix))}"


def _extra_specs(spec: Any, scope: str) -> str:
    items = spec.flavor.extra_specs.items()
    asked = (item for item in items if ":" not in item[0] or item[0].startswith(scope))
    return f"the flavor asks for {_pairs(asked)}"


def _service(host: Any, spec: Any) -> str:
    if host.service["disabled"]:
        return f"its service is disabled ({host.service['disabled_reason'] or 'no reason given'})"
    if host.service["forced_down"]:
        return "its service is forced down"
    return f"its service was last heard at {host.service['last_seen_up']}"


def _image(host: Any, spec: Any) -> str:
    properties = spec.image.properties.to_dict() if spec.image else {}
    keys = ("hw_architecture", "hw_vm_mode", "img_hv_", "hw_maxphysaddr_bits")
    asked = _pairs(item for item in properties.items() if item[0].startswith(keys))
    runs = listed("/".join(kind) for kind in host.supported_instances) or "nothing"
    return f"the image asks for {asked}, and it runs {runs}, version {host.hypervisor_version}"


def _holds(host: Any, uuids: Any) -> str:
    return listed(host.instances.keys() & ([uuids] if isinstance(uuids, str) else uuids))


def _numa(host: Any, spec: Any) -> str:
    if not host.numa_topology:
        return "it reports no NUMA cells"
    if not spec.numa_topology:
        return "it has no hardware threads"
    asked = ", ".join(
        f"{len(cell.total_cpus)} CPUs with {cell.memory:,} MB" for cell in spec.numa_topology.cells
    )
    free = ", ".join(
        f"{cell.avail_memory:,} MB and {cell.avail_pcpus} dedicated CPUs"
        for cell in host.numa_topology.cells
    )
    return f"no fit for cells of {asked}; its cells have {free} free"


def _pci(host: Any, spec: Any) -> str:
    asked = _pairs((one.alias_name or "port", one.count) for one in spec.pci_requests.requests)
    free = sum(pool["count"] for pool in host.pci_stats.pools)
    return f"needs {asked}; it has {counted(free, 'free device')} of any kind"


_COMPARED: Mapping[str, Callable[[Any, Any], str]] = {
    "ComputeFilter": _service,
    "ImagePropertiesFilter": _image,
    "NUMATopologyFilter": _numa,
    "PciPassthroughFilter": _pci,
    "ComputeCapabilitiesFilter": lambda host, spec: _extra_specs(spec, "capabilities:"),
    "AggregateInstanceExtraSpecsFilter": lambda host, spec: (
        f"{_extra_specs(spec, 'aggregate_instance_extra_specs:')}, and {_metadata(host)}"
    ),
    "AggregateImagePropertiesIsolation": lambda host, spec: _metadata(host),
    "AggregateMultiTenancyIsolation": lambda host, spec: (
        f"the project is {spec.project_id}, and {_metadata(host, 'filter_tenant_id')}"
    ),
    "AggregateTypeAffinityFilter": lambda host, spec: (
        f"the flavor is {spec.flavor.name}, and {_metadata(host, 'instance_type')}"
    ),
    "NumInstancesFilter": lambda host, spec: f"it has {counted(host.num_instances, 'instance')}",
    "AggregateNumInstancesFilter": lambda host, spec: (
        f"it has {counted(host.num_instances, 'instance')}, and {_metadata(host, 'max_instances')}"
    ),
    "IoOpsFilter": lambda host, spec: f"it has {counted(host.num_io_ops, 'operation')} under way",
    "AggregateIoOpsFilter": lambda host, spec: (
        f"it has {counted(host.num_io_ops, 'operation')} under way, and {_metadata(host, 'max_io')}"
    ),
    "SameHostFilter": lambda host, spec: "it has none of the instances in the hint same_host",
    "DifferentHostFilter": lambda host, spec: (
        f"it has {_holds(host, spec.get_scheduler_hint('different_host'))}"
    ),
    "ServerGroupAntiAffinityFilter": lambda host, spec: (
        f"it has {_holds(host, spec.instance_group.members)} of the group"
    ),
    "ServerGroupAffinityFilter": lambda host, spec: (
        f"the group is on {listed(set(spec.instance_group.hosts))}"
    ),
}
