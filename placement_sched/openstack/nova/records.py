"""All that is known of one compute node, and how this package's own plugins see it."""

import collections
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from placement_sched.model import Host
from placement_sched.openstack.nova.cells import Node
from placement_sched.openstack.nova.providers import RECORDED_CLASSES, ProviderTree

MIB, GIB = 1 << 20, 1 << 30


@dataclass(frozen=True)
class HostRecord:
    """`name` is the node's in the host manager. `tree` is None until Placement has shown it."""

    name: str
    node: Node
    service: Any
    aggregates: Sequence[Any]
    tree: ProviderTree | None

    @property
    def host_state(self) -> str:
        if self.service.forced_down:
            return "offline"
        return "maintenance" if self.service.disabled else "online"

    @property
    def traits(self) -> frozenset[str]:
        return self.tree.root_traits if self.tree else frozenset()

    def is_of(self, node: Node) -> bool:
        """Whether `node` is a newer version of this one, under the same names."""
        old, new = self.node.state, node.state
        return (old.host, old.nodename, old.uuid) == (new.host, new.nodename, new.uuid)

    def tree_after(self, node: Node) -> ProviderTree | None:
        """What is still known of the providers, now that the node's own record has changed."""
        old, new = self.node.state, node.state
        if (totals(old), _ratios(old)) != (totals(new), _ratios(new)):
            return None
        growth = [after - before for after, before in zip(_used(new), _used(old), strict=True)]
        if not any(growth):
            return self.tree
        if self.tree is None or not self.tree.most:
            return None
        return self.tree.after(dict(zip(RECORDED_CLASSES, growth, strict=True)))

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
        return Host(
            self.name,
            _amounts(totals(state)),
            state=self.host_state,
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


def totals(state: Any) -> tuple[int, int, int]:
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
