"""All that is known of one compute node, and how this package's own plugins see it."""

import collections
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from placement_sched.model import Host
from placement_sched.openstack.nova.cells import Node
from placement_sched.openstack.nova.internals import ServiceState

MIB, GIB = 1 << 20, 1 << 30
# The classes whose use a compute node's own record shows.
RECORDED_CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB")


class HostRecord(NamedTuple):
    """`name` is the node's in the host manager. `traits` are kept only for our own plugins."""

    name: str
    node: Node
    service: ServiceState
    aggregates: Sequence[Any]
    traits: frozenset[str] = frozenset()

    def is_of(self, node: Node) -> bool:
        """Whether `node` is a newer version of this one, under the same names."""
        old, new = self.node.state, node.state
        return (old.host, old.nodename, old.uuid) == (new.host, new.nodename, new.uuid)

    def shares_facts(self, other: "HostRecord") -> bool:
        """A quick test that `facts` are the same. False leaves it open."""
        # A node whose use alone has changed keeps this very list.
        kinds, others = self.node.state.supported_instances, other.node.state.supported_instances
        return kinds is others and self.aggregates is other.aggregates

    def facts(self) -> dict[str, Hashable]:
        """What hosts are compared and grouped by."""
        state = self.node.state
        return {
            "host": state.host,
            "lower host": state.host.lower(),
            "node": state.nodename,
            "uuid": state.uuid,
            "cell": state.cell_uuid,
            "aggregates": self._metadata(),
            "hypervisor": (tuple(map(tuple, state.supported_instances)), state.hypervisor_version),
            "cpu_info": state.cpu_info,
        }

    def as_host(self) -> Host:
        state, values = self.node.state, collections.defaultdict(list)
        for key, value in sorted(self._metadata()):
            values[key].append(value)
        labels = as_labels({key: ",".join(each) for key, each in values.items()})
        ratios = zip(("cpu", "memory", "disk"), _ratios(state), strict=True)
        enabled = "maintenance" if self.service.disabled else "online"
        return Host(
            self.name,
            _amounts(_totals(state)),
            state="offline" if self.service.forced_down else enabled,
            untracked=_amounts(_used(state)),
            overcommit={cls: ratio for cls, ratio in ratios if ratio > 0},
            traits=sorted(self.traits),
            labels=labels | {"nova.host": state.host, "nova.cell": state.cell_uuid},
        )

    def _metadata(self) -> frozenset[tuple[str, str]]:
        return frozenset(item for one in self.aggregates for item in one.metadata.items())


def as_labels(metadata: Mapping[str, str]) -> dict[str, str]:
    """Nova takes keys and values that are not text, and those make no label."""
    return {k: v for k, v in metadata.items() if k.strip() and f"{k}{v}".isprintable()}


def room(state: Any) -> list[float]:
    """The most of each recorded class that one more instance could have, by the node's report."""
    figures = zip(_totals(state), _ratios(state), _used(state), strict=True)
    return [min(total, total * ratio - used) for total, ratio, used in figures]


def _totals(state: Any) -> tuple[int, int, int]:
    """A host's cores, MB of memory and GB of disk."""
    return state.vcpus_total, state.total_usable_ram_mb, state.total_usable_disk_gb


def _used(state: Any) -> tuple[int, int, int]:
    memory = state.total_usable_ram_mb - state.free_ram_mb
    return state.vcpus_used, memory, state.disk_mb_used // 1024


def _ratios(state: Any) -> tuple[float, float, float]:
    return state.cpu_allocation_ratio, state.ram_allocation_ratio, state.disk_allocation_ratio


def _amounts(figures: Iterable[int]) -> dict[str, int]:
    cpu, memory, disk = (max(figure, 0) for figure in figures)
    return {"cpu": cpu, "memory": memory * MIB, "disk": disk * GIB}
