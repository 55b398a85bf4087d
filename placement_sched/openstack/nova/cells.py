"""Read a cell's compute nodes and services, and rebuild only the nodes that have changed."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nova.scheduler.host_manager import HostState
from oslo_log import log

from placement_sched.openstack.nova import internals

LOG = log.getLogger(__name__)

# MySQL keeps `updated_at` to the second, and its writers' clocks differ. A second write can so
# leave the marks as they were, and a node is read whole for this many seconds after a change.
SETTLING_TIME = 3.0


@dataclass(frozen=True, eq=False)
class Node:
    """One version of a compute node.

    `state` is Nova's `HostState` for it, to copy and never to change. Its NUMA topology is slow
    to parse and large once parsed, so it is kept beside it as text.
    """

    state: Any
    numa_topology: str | None
    pci_pools: Any


@dataclass(frozen=True)
class CellRecords:
    """What one read of a cell found. Nodes go by their id, and services by their host."""

    nodes: Mapping[int, Node] = field(default_factory=dict)
    services: Mapping[str, Any] = field(default_factory=dict)
    marks: frozenset[tuple[Any, ...]] = frozenset()
    # A hash of each node's whole row, and when each node that is still settling was seen to change.
    digests: Mapping[int, int] = field(default_factory=dict)
    changed_at: Mapping[int, float] = field(default_factory=dict)


def read_cell(context: Any, known: Mapping[str, CellRecords], whole: bool) -> CellRecords:
    """The records of the cell that `context` targets. With `whole`, the marks are not trusted."""
    old, now = known.get(context.cell_uuid, CellRecords()), time.monotonic()
    with internals.reading(context):
        marks = frozenset(map(tuple, internals.node_marks(context)))
        services = {row.host: row for row in internals.service_rows(context)}
    changed_at = {**old.changed_at, **{mark[0]: now for mark in marks - old.marks}}
    ids = {mark[0] for mark in (marks if whole else ())}.union(changed_at)
    ids.update(mark[0] for mark in old.marks - marks)
    if not ids:
        return replace(old, services=services)

    rows = {row.id: row for row in internals.node_rows(context, ids)}
    nodes, digests = dict(old.nodes), dict(old.digests)
    for key in ids - rows.keys():
        nodes.pop(key, None)
        digests.pop(key, None)
    for key, row in rows.items():
        if digests.get(key) != (digest := hash(repr(tuple(row)))):
            digests[key] = digest
            nodes.pop(key, None)
            if node := _node(context, row):
                nodes[key] = node
    settling = {key: at for key, at in changed_at.items() if now - at < SETTLING_TIME}
    return CellRecords(nodes, services, marks, digests, settling)


def _node(context: Any, row: Any) -> Node | None:
    """The node, unless it has yet to report its use or its record is damaged."""
    if row.free_disk_gb is None or row.free_ram_mb is None:
        return None
    try:
        compute = internals.as_object("ComputeNode", context, row)
        numa_topology, compute.numa_topology = compute.numa_topology, None
        state = HostState(compute.host, compute.hypervisor_hostname, context.cell_uuid)
        state.update(compute)
    except (ValueError, TypeError, LookupError, AttributeError):
        LOG.exception("Compute node %s takes no instances: its record cannot be read", row.uuid)
        return None
    return Node(state, numa_topology, compute.pci_device_pools)
