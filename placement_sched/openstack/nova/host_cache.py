"""Nova's compute nodes, kept in a host manager from one request to the next."""

import collections
import copy
import datetime
import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from nova import context as nova_context
from nova.scheduler.weights import WeighedHost
from oslo_config import cfg
from oslo_log import log

from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.state import ClusterState
from placement_sched.model.fields import MAX_NAME
from placement_sched.openstack.nova import providers
from placement_sched.openstack.nova.cells import CellRecords, Node, read_cell
from placement_sched.openstack.nova.columns import Codes, NovaColumns
from placement_sched.openstack.nova.providers import ProviderTree
from placement_sched.openstack.nova.records import HostRecord, totals

LOG = log.getLogger(__name__)


class HostCache:
    """Takes in what has changed, and hands each request a fork to decide on.

    Threads share it. No database or Placement call is made while its state is locked.
    """

    def __init__(self, conf: cfg.ConfigOpts, nova_hosts: Any, weighers: Iterable[Any]) -> None:
        """`weighers` are those of Nova whose value for a host is the same for every request."""
        self.nova_hosts = nova_hosts
        self.codes: Codes = {}
        self.has_sharing_providers = self._limit_noted = False
        self.known_traits: frozenset[str] = frozenset()
        self._weighers = list(weighers)
        self._members: dict[str, Collection[str]] = {}
        self._conf, self._lock = conf, threading.RLock()
        self._reading_providers = threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self._state = HostManager(conf=self._conf).session.state
        self._columns = NovaColumns(self._state.hosts, self.codes)
        self._cells: dict[str, CellRecords] = {}
        # By cell and then by the node's id; and the same keys by host name and by node UUID.
        self._records: dict[tuple[str, int], HostRecord] = {}
        self._keys_by_host = collections.defaultdict[str, set[tuple[str, int]]](set)
        self._key_by_uuid: dict[str, tuple[str, int]] = {}
        self._providers_read_at = -math.inf
        self._take_in_aggregates()

    def _change(self, work: Callable[..., None], *arguments: Any) -> None:
        """Make a change under the lock. One that fails half way empties the cache."""
        with self._lock:
            try:
                work(*arguments)
            except BaseException:
                self._clear()
                raise

    @property
    def providers_age(self) -> float:
        """Seconds since every provider was last read."""
        return time.monotonic() - self._providers_read_at

    def fork(self) -> ClusterState:
        with self._lock:
            return self._state.copy()

    def read_cells(self, context: Any, cells: Iterable[Any], whole: bool = False) -> list[Any]:
        """Take in what has changed in these cells, and return those that answered."""
        found = nova_context.scatter_gather_cells(
            context, cells, nova_context.CELL_TIMEOUT, read_cell, self._cells, whole
        )
        answered = []
        for cell in cells:
            if nova_context.is_cell_failure_sentinel(found[cell.uuid]):
                LOG.warning("Cell %s did not answer, so its hosts are left out", cell.uuid)
            else:
                self._change(self._take_in_cell, cell.uuid, found[cell.uuid])
                answered.append(cell)
        return answered

    def read_providers(self, context: Any) -> None:
        """Read every provider anew, unless another thread is doing so or Placement is down."""
        if not self._reading_providers.acquire(blocking=False):
            return
        try:
            started, trees = time.monotonic(), providers.read_trees(context)
            sharing = providers.any_is_sharing(context)
            self.known_traits = providers.read_traits(context)
            self._change(self._take_in_every_tree, trees)
            self.has_sharing_providers, self._members = sharing, {}
            self._providers_read_at = started
        except providers.PlacementUnread as error:
            LOG.warning("Could not read the providers in Placement: %s", error)
        finally:
            self._reading_providers.release()

    def members(self, context: Any, aggregate: str) -> Collection[str]:
        """The providers in one of Placement's aggregates, read once between refreshes."""
        known = self._members
        if aggregate not in known:
            known[aggregate] = providers.read_generations(context, f"member_of={aggregate}")
        return known[aggregate]

    def note_limit(self, limit: int) -> None:
        if not self._limit_noted:
            self._limit_noted = True
            LOG.warning(
                "More hosts fit than [scheduler] max_placement_results (%d), so Placement must "
                "list its candidates for each such request. Raise it to be several times faster.",
                limit,
            )

    def take_in_aggregates(self) -> None:
        """Follow the aggregates that Nova's API has announced."""
        self._change(self._take_in_aggregates)

    def _take_in_aggregates(self) -> None:
        self._aggregates: dict[str, list[Any]] = {}
        self._members = {}
        for _, aggregate in sorted(self.nova_hosts.aggs_by_id.copy().items()):
            for host in aggregate.hosts:
                self._aggregates.setdefault(host, []).append(aggregate)
        for key, record in self._records.items():
            aggregates = self._aggregates.get(record.node.state.host, [])
            if list(map(id, aggregates)) != list(map(id, record.aggregates)):
                self._write(key, replace(record, aggregates=aggregates))

    def take_in_trees(self, trees: Mapping[str, ProviderTree]) -> None:
        """Note what Placement has just said of some nodes."""

        def work() -> None:
            for uuid, tree in trees.items():
                if key := self._key_by_uuid.get(uuid):
                    # A summary has no generation. If it brings no news, keep the one we have.
                    old = self._records[key].tree
                    if old is None or tree != replace(old, generation=None):
                        self._write_tree(key, tree)

        self._change(work)

    def take_in_claim(self, uuid: str, amounts: Mapping[str, int]) -> None:
        def work() -> None:
            if (key := self._key_by_uuid.get(uuid)) and (tree := self._records[key].tree):
                self._write_tree(key, tree.after(amounts))

        self._change(work)

    def figures(self, host_state: Any) -> dict[Any, float]:
        """The columns that follow from a host's use: two counts, and each weigher's value."""
        found = {count: getattr(host_state, count) for count in ("num_instances", "num_io_ops")}
        for weigher in self._weighers:
            try:
                (value,) = weigher.weigh_objects([WeighedHost(host_state, 0.0)], None)
            except Exception:
                value = math.nan  # a request that gets as far as this host fails as in Nova
            found[type(weigher).__name__] = value
        return found

    def _take_in_cell(self, cell: str, new: CellRecords) -> None:
        old, self._cells[cell] = self._cells.get(cell, CellRecords()), new
        ids = set() if new.nodes is old.nodes else _differing(old.nodes, new.nodes)
        hosts = _differing(old.services, new.services)
        # A node counts only while its host has a service.
        if came_or_went := old.services.keys() ^ new.services.keys():
            ids |= {key for key, node in new.nodes.items() if node.state.host in came_or_went}
        # Removals come first, since they may free a name.
        arrivals = []
        for key in sorted(ids):
            node, record = new.nodes.get(key), self._records.get((cell, key))
            service = node and new.services.get(node.state.host)
            if record and not (node and service and record.is_of(node)):
                self._remove((cell, key))
            if node and service:
                arrivals.append(((cell, key), node, service))
            elif node:
                LOG.warning("No compute service record found for host %s", node.state.host)
        for arrival in arrivals:
            self._write_node(*arrival)
        for host in hosts:
            for where in self._keys_by_host.get(host, ()):
                if where[0] == cell:
                    self._write_service(where, new.services[host])

    def _take_in_every_tree(self, trees: Mapping[str, ProviderTree]) -> None:
        for key, record in self._records.items():
            state = record.node.state
            # A host that is missing though it looks half empty may be new to Placement.
            looks_full = 2 * state.free_ram_mb <= state.total_usable_ram_mb
            tree = trees.get(state.uuid, providers.FULL if looks_full else None)
            if tree != record.tree:
                self._write_tree(key, tree)

    def _remove(self, key: tuple[str, int]) -> None:
        record = self._records.pop(key)
        self._state.put("host", record.name, None)
        self._keys_by_host[record.node.state.host].discard(key)
        if self._key_by_uuid.get(record.node.state.uuid) == key:
            del self._key_by_uuid[record.node.state.uuid]

    def _write_node(self, key: tuple[str, int], node: Node, service: Any) -> None:
        state = node.state
        if old := self._records.get(key):
            name, tree = old.name, old.tree_after(node)
        else:
            name = state.host if state.host == state.nodename else f"{state.host}/{state.nodename}"
            if name in self._state.hosts or not 0 < len(name) <= MAX_NAME:
                name = f"{key[0]}/{key[1]}"
            self._keys_by_host[state.host].add(key)
            self._key_by_uuid[state.uuid], tree = key, None
        aggregates = self._aggregates.get(state.host, [])
        self._write(key, HostRecord(name, node, service, aggregates, tree))

    def _write(self, key: tuple[str, int], record: HostRecord) -> None:
        self._state.put("host", record.name, record.as_host())
        row, state = self._state.hosts.row(record.name), copy.copy(record.node.state)
        state.aggregates = record.aggregates
        self._columns.write(row, self.figures(state))
        self._columns.write_facts(row, record.facts())
        # The old tree stays until the new one is written, which clears the old one's columns.
        self._records[key] = replace(record, tree=self._records.get(key, record).tree)
        self._write_service(key, record.service)
        self._write_tree(key, record.tree)

    def _write_service(self, key: tuple[str, int], service: Any) -> None:
        old = self._records[key]
        row = self._replace(key, replace(old, service=service))
        heard = service.last_seen_up or service.created_at
        at = heard.replace(tzinfo=datetime.UTC).timestamp() if heard else math.nan
        self._columns.write(row, {"heard_at": at})

    def _write_tree(self, key: tuple[str, int], tree: ProviderTree | None) -> None:
        old = self._records[key]
        row = self._replace(key, replace(old, tree=tree))
        self._columns.write(row, {"tree known": tree is not None}, bool)
        self._columns.write(row, {"tree drifted": tree is not None and tree.drifted}, bool)
        new, state = tree or providers.FULL, old.node.state
        self._columns.write_facts(
            row, {"tree": (new.root_traits, new.child_traits, new.child_classes)}
        )
        # Placement also refuses one instance more than the host physically has.
        whole = dict(zip(providers.RECORDED_CLASSES, totals(state), strict=True))
        before = old.tree or providers.FULL
        for cls in {*new.most, *new.child_classes, *before.most, *before.child_classes}:
            least = min(new.least.get(cls, 0), whole.get(cls, math.inf))
            most = math.inf if cls in new.child_classes else new.most.get(cls, 0)
            self._columns.write(row, {("least", cls): least, ("most", cls): most})

    def _replace(self, key: tuple[str, int], record: HostRecord) -> int:
        """Store a record whose service or tree is new, and return its row."""
        state = self._state
        host = state.host(record.name)
        if (host.state, frozenset(host.traits)) != (record.host_state, record.traits):
            state.put("host", record.name, record.as_host())
        row = state.hosts.row(record.name)
        self._records[key] = record
        self._columns.write(row, {"record": record}, object)
        return row


def _differing(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> set[Any]:
    return {key for key, value in new.items() if old.get(key) != value} | (old.keys() - new.keys())
