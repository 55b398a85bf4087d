"""Read a cell's compute nodes and services, and rebuild only what has changed."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from oslo_log import log

from placement_sched.openstack.nova import internals

LOG = log.getLogger(__name__)

# MySQL keeps `updated_at` to the second, and its writers' clocks differ. A second write can so
# leave the marks as they were. A node that has changed is therefore read whole by each request,
# up to the first that comes this many seconds later. A finer stamp needs no such care.
SETTLING_TIME = 3.0

# The columns that change with each boot and each periodic audit. `_with_use` follows them.
_USE = {
    *("updated_at", "vcpus_used", "memory_mb_used", "local_gb_used", "free_ram_mb"),
    *("free_disk_gb", "disk_available_least", "current_workload", "running_vms"),
    *("stats", "numa_topology"),
}
_lasting = internals.columns_but(_USE)


@dataclass(frozen=True, eq=False)
class Node:
    """One version of a compute node.

    `state` is Nova's `HostState` for it, to copy and never to change. Its NUMA topology is slow
    to parse and large once parsed, so that stays in `row`, as text.
    """

    state: Any
    row: Any
    pci_pools: Any


@dataclass(frozen=True)
class CellRecords:
    """What one read of a cell found. Nodes go by their id, and services by their host."""

    nodes: Mapping[int, Node] = field(default_factory=dict)
    services: Mapping[str, internals.ServiceState] = field(default_factory=dict)
    marks: frozenset[tuple[Any, ...]] = frozenset()
    # When each node that is still settling was seen to change.
    changed_at: Mapping[int, float] = field(default_factory=dict)


def read_cell(context: Any, known: Mapping[str, CellRecords]) -> CellRecords:
    """The records of the cell that `context` targets."""
    old, now = known.get(context.cell_uuid, CellRecords()), time.monotonic()
    with internals.reading(context):
        marks, services = internals.node_marks(context), internals.service_states(context)
        changed_at = {**old.changed_at, **{mark[0]: now for mark in marks - old.marks}}
        rows = internals.node_rows(context, "id", changed_at) if changed_at else []
    unchanged = {mark[0] for mark in marks} - changed_at.keys()
    nodes = {key: node for key, node in old.nodes.items() if key in unchanged}
    coarse = {row.id for row in rows if not (row.updated_at and row.updated_at.microsecond)}
    settling = {key: changed_at[key] for key in coarse if now - changed_at[key] < SETTLING_TIME}
    return CellRecords(nodes | _nodes(context, rows, old), services, marks, settling)


def read_node(context: Any, known: Mapping[str, CellRecords], uuid: str) -> CellRecords:
    """As `read_cell`, for a request that names its host: only that one is read."""
    old = known.get(context.cell_uuid, CellRecords())
    with internals.reading(context):
        rows = internals.node_rows(context, "uuid", [uuid])
        found = internals.service_states(context, rows[0].host) if rows else {}
    hosts = {row.host for row in rows}
    nodes = {key: node for key, node in old.nodes.items() if node.row.uuid != uuid}
    services = {host: state for host, state in old.services.items() if host not in hosts}
    return replace(old, nodes=nodes | _nodes(context, rows, old), services=services | found)


def _nodes(context: Any, rows: list[Any], old: CellRecords) -> dict[int, Node]:
    return {row.id: node for row in rows if (node := _node(context, row, old.nodes.get(row.id)))}


def _node(context: Any, row: Any, old: Node | None) -> Node | None:
    """The node, unless it has yet to report its use or its record is damaged."""
    if old and old.row == row:
        return old
    if row.free_disk_gb is None or row.free_ram_mb is None:
        return None
    try:
        if old and _lasting(old.row) == _lasting(row):
            return Node(_with_use(old, row), row, old.pci_pools)
        compute = internals.as_object("ComputeNode", context, row)
        row, compute.numa_topology = row._replace(numa_topology=compute.numa_topology), None
        return Node(internals.host_state(compute, context.cell_uuid), row, compute.pci_device_pools)
    except (ValueError, TypeError, LookupError, AttributeError):
        LOG.exception("Compute node %s takes no instances: its record cannot be read", row.uuid)
        return None


def _with_use(old: Node, row: Any) -> Any:
    """The `HostState` that Nova would build from `row`, in a small part of the time."""
    state = internals.copy_of(old.state)
    state.updated = internals.in_utc(row.updated_at)
    state.vcpus_used, state.free_ram_mb = int(row.vcpus_used), row.free_ram_mb
    state.disk_mb_used = row.local_gb_used * 1024
    least = row.free_disk_gb if row.disk_available_least is None else row.disk_available_least
    state.free_disk_mb = min(least, row.free_disk_gb) * 1024
    if row.stats != old.row.stats:
        stats = json.loads(row.stats or "{}") or {}
        state.stats = {key: None if value is None else str(value) for key, value in stats.items()}
        state.num_instances = int(state.stats.get("num_instances", 0))
        state.num_io_ops = int(state.stats.get("io_workload", 0))
        state.failed_builds = int(state.stats.get("failed_builds", 0))
    return state
