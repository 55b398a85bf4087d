"""Nova's compute nodes, kept in a host manager from one request to the next."""

import collections
import functools
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from nova import context as nova_context
from nova.scheduler.weights import WeighedHost
from oslo_config import cfg
from oslo_log import log

from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Host
from placement_sched.model.fields import MAX_NAME
from placement_sched.openstack.nova.cells import CellRecords, Node, read_cell, read_node
from placement_sched.openstack.nova.columns import Codes, NovaColumns
from placement_sched.openstack.nova.internals import ServiceState, copy_of
from placement_sched.openstack.nova.records import RECORDED_CLASSES, HostRecord, room

LOG = log.getLogger(__name__)

# A cell's UUID, and a node's id in that cell.
Key = tuple[str, int]


class HostCache:
    """Takes in what has changed, and hands each request a fork to decide on.

    Threads share it. No database or Placement call is made while its state is locked.
    """

    def __init__(
        self, conf: cfg.ConfigOpts, nova_hosts: Any, weighers: Iterable[Any], for_own_plugins: bool
    ) -> None:
        """`weighers` are those of Nova whose value for a host is the same for every request.

        Only our own plugins read a host's capacity, labels and traits, which take time to keep.
        """
        self.nova_hosts, self.for_own_plugins = nova_hosts, for_own_plugins
        self.codes: Codes = {}
        self._weighers = list(weighers)
        self._conf, self._lock = conf, threading.RLock()
        self._clear()

    def _clear(self) -> None:
        self._state = HostManager(conf=self._conf).session.state
        self._columns = NovaColumns(self._state.hosts, self.codes)
        self._cells: dict[str, CellRecords] = {}
        self._records: dict[Key, HostRecord] = {}
        # Placement's latest word on each provider, which may come before its node is read.
        self._traits: dict[str, frozenset[str]] = {}
        self._take_in_aggregates()

    def _change(self, work: Callable[..., None], *arguments: Any) -> None:
        """Make a change under the lock. One that fails half way empties the cache."""
        with self._lock:
            try:
                work(*arguments)
            except BaseException:
                self._clear()
                raise

    def fork(self) -> ClusterState:
        with self._lock:
            return self._state.copy()

    def count_with_room(self, amounts: Mapping[str, int]) -> int:
        """How many nodes had room for these amounts when they were last read."""
        with self._lock:
            return int(np.count_nonzero(self._columns.shortfall(amounts) == 0))

    def is_empty(self) -> bool:
        return not self._records

    def node_uuids(self) -> set[str]:
        with self._lock:
            return {record.node.state.uuid for record in self._records.values()}

    def read_cells(self, context: Any, cells: Iterable[Any], only: str | None = None) -> list[Any]:
        """Take in what has changed in these cells, and return those that answered.

        With `only`, a compute node's UUID, every other node is left as it was last read.
        """
        read = functools.partial(read_node, uuid=only) if only else read_cell
        found = nova_context.scatter_gather_cells(
            context, cells, nova_context.CELL_TIMEOUT, read, self._cells
        )
        answered = []
        for cell in cells:
            if nova_context.is_cell_failure_sentinel(found[cell.uuid]):
                LOG.warning("Cell %s did not answer, so its hosts are left out", cell.uuid)
            else:
                self._change(self._take_in_cell, cell.uuid, found[cell.uuid])
                answered.append(cell)
        return answered

    def take_in_aggregates(self) -> None:
        """Follow the aggregates that Nova's API has announced."""
        self._change(self._take_in_aggregates)

    def _take_in_aggregates(self) -> None:
        self._aggregates = collections.defaultdict[str, list[Any]](list)
        for _, aggregate in sorted(self.nova_hosts.aggs_by_id.copy().items()):
            for host in aggregate.hosts:
                self._aggregates[host].append(aggregate)
        changed = {}
        for key, record in self._records.items():
            aggregates = self._aggregates[record.node.state.host]
            if list(map(id, aggregates)) != list(map(id, record.aggregates)):
                changed[key] = record._replace(aggregates=aggregates)
        self._write(changed)

    def take_in_traits(self, summaries: Mapping[str, Any]) -> None:
        """Note the traits in Placement's `provider_summaries`, if our own plugins may read them."""
        if self.for_own_plugins:
            self._change(self._take_in_traits, summaries)

    def _take_in_traits(self, summaries: Mapping[str, Any]) -> None:
        # Most hosts have the same few hundred traits, so they share one set.
        sets = {each: each for each in self._traits.values()}
        for uuid, summary in summaries.items():
            traits = frozenset(summary["traits"])
            self._traits[uuid] = sets.setdefault(traits, traits)
        changed = {}
        for key, record in self._records.items():
            if (traits := self._traits.get(record.node.state.uuid, record.traits)) != record.traits:
                changed[key] = record._replace(traits=traits)
        self._write(changed)

    def figures(self, states: Sequence[Any]) -> dict[Any, Sequence[float]]:
        """The columns that follow from hosts' use: counts, room, and each weigher's values."""
        found: dict[Any, Sequence[float]] = {
            count: [getattr(state, count) for state in states]
            for count in ("num_instances", "num_io_ops")
        }
        rooms = zip(*map(room, states), strict=True)
        found.update(zip((("room", cls) for cls in RECORDED_CLASSES), rooms, strict=True))
        weighed = [WeighedHost(state, 0.0) for state in states]
        for weigher in self._weighers:
            found[type(weigher).__name__] = _values(weigher, weighed)
        return found

    def _take_in_cell(self, cell: str, new: CellRecords) -> None:
        old, self._cells[cell] = self._cells.get(cell, CellRecords()), new
        ids = _differing(old.nodes, new.nodes)
        if new.services != old.services:
            hosts = _differing(old.services, new.services)
            ids |= {key for key, node in new.nodes.items() if node.state.host in hosts}
        # Removals come first, since they may free a name.
        arrivals = []
        for number in sorted(ids):
            node, record = new.nodes.get(number), self._records.get(key := (cell, number))
            # A node counts only while its host has a service.
            service = node and new.services.get(node.state.host)
            if record and not (node and service and record.is_of(node)):
                self._state.put("host", self._records.pop(key).name, None)
            if node and service:
                arrivals.append((key, node, service))
            elif node:
                LOG.warning("No compute service record found for host %s", node.state.host)
        self._write({key: self._record(key, node, service) for key, node, service in arrivals})

    def _record(self, key: Key, node: Node, service: ServiceState) -> HostRecord:
        """The node's next record. A node that is new gets its row here."""
        if old := self._records.get(key):
            return HostRecord(old.name, node, service, old.aggregates, old.traits)
        state = node.state
        name = state.host if state.host == state.nodename else f"{state.host}/{state.nodename}"
        if name in self._state.hosts or not 0 < len(name) <= MAX_NAME:
            name = f"{key[0]}/{key[1]}"
        self._state.put("host", name, Host(name))
        traits = self._traits.get(state.uuid, frozenset())
        return HostRecord(name, node, service, self._aggregates[state.host], traits)

    def _write(self, records: Mapping[Key, HostRecord]) -> None:
        rows, states = [], []
        for key, record in records.items():
            if self.for_own_plugins:
                self._state.put("host", record.name, record.as_host())
            old, self._records[key] = self._records.get(key), record
            rows.append(row := self._state.hosts.row(record.name))
            if old is None or not record.shares_facts(old):
                self._columns.write_facts(row, record.facts())
            states.append(state := copy_of(record.node.state))
            state.aggregates = record.aggregates
        if rows:
            self._columns.write(rows, {"record": np.fromiter(records.values(), object)}, object)
            self._columns.write(rows, self.figures(states))
            self._columns.write(rows, {"up": [one.service.is_up for one in records.values()]})


def _values(weigher: Any, weighed: list[Any]) -> list[float]:
    try:
        return list(weigher.weigh_objects(weighed, None))
    except Exception:
        if len(weighed) == 1:
            return [math.nan]  # a request that gets as far as this host fails as in Nova
        return [value for one in weighed for value in _values(weigher, [one])]


def _differing(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> set[Any]:
    return {key for key, value in new.items() if old.get(key) != value} | (old.keys() - new.keys())
