"""Nova's compute nodes, kept in a host manager from one request to the next."""

import collections
import copy
import datetime
import math
import threading
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nova import context as nova_context
from nova.scheduler.weights import WeighedHost
from oslo_config import cfg
from oslo_log import log

from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.session import session_of
from placement_sched.model import Host
from placement_sched.model.fields import MAX_NAME
from placement_sched.openstack.nova import providers
from placement_sched.openstack.nova.cells import CellRecords, Node, read_cell
from placement_sched.openstack.nova.columns import Codes, NovaColumns
from placement_sched.openstack.nova.providers import ProviderTree

LOG = log.getLogger(__name__)

MIB, GIB = 1 << 20, 1 << 30


@dataclass(frozen=True)
class HostRecord:
    """All that is known of one compute node. `tree` is None until Placement has shown it."""

    name: str
    node: Node
    service: Any
    aggregates: Sequence[Any]
    tree: ProviderTree | None


class HostCache:
    """Takes in what has changed, and hands each request a fork to decide on.

    Threads share it. No database or Placement call is made while its state is locked.
    """

    def __init__(self, conf: cfg.ConfigOpts, nova_hosts: Any, weighers: Iterable[Any]) -> None:
        """`weighers` are those of Nova whose value for a host is the same for every request."""
        self.nova_hosts = nova_hosts
        self.codes: Codes = {}
        self.has_sharing_providers = False
        self._weighers = list(weighers)
        self._session = session_of(HostManager(conf=conf))
        self._columns = NovaColumns(self._session.state.hosts, self.codes)
        self._cells: dict[str, CellRecords] = {}
        # By cell and then by the node's id; and the same keys by host name and by node UUID.
        self._records: dict[tuple[str, int], HostRecord] = {}
        self._keys_by_host = collections.defaultdict[str, set[tuple[str, int]]](set)
        self._key_by_uuid: dict[str, tuple[str, int]] = {}
        self._aggregates: dict[str, list[Any]] = {}
        self._members: dict[str, frozenset[str]] = {}
        self._providers_read_at = -math.inf
        self._reading_providers = threading.Lock()
        self.take_in_aggregates()

    @property
    def providers_age(self) -> float:
        """Seconds since every provider was last read."""
        return time.monotonic() - self._providers_read_at

    def fork(self) -> ClusterState:
        return self._session.fork()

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
                self._session.write(self._take_in_cell, cell.uuid, found[cell.uuid])
                answered.append(cell)
        return answered

    def read_providers(self, context: Any) -> None:
        """Read every provider anew, unless another thread is doing so or Placement is down."""
        if not self._reading_providers.acquire(blocking=False):
            return
        try:
            started, trees = time.monotonic(), providers.read_trees(context)
            sharing = providers.read_uuids(context, "required=MISC_SHARES_VIA_AGGREGATE")
            self._session.write(self._take_in_every_tree, trees)
            self.has_sharing_providers, self._members = bool(sharing), {}
            self._providers_read_at = started
        except providers.PlacementUnread as error:
            LOG.warning("Could not read the providers in Placement: %s", error)
        finally:
            self._reading_providers.release()

    def members(self, context: Any, aggregate: str) -> frozenset[str]:
        """The providers in one of Placement's aggregates, read once between refreshes."""
        known = self._members
        if aggregate not in known:
            known[aggregate] = providers.read_uuids(context, f"member_of={aggregate}")
        return known[aggregate]

    def take_in_aggregates(self) -> None:
        """Follow the aggregates that Nova's API has announced."""

        def work() -> None:
            self._aggregates, self._members = {}, {}
            for _, aggregate in sorted(self.nova_hosts.aggs_by_id.copy().items()):
                for host in aggregate.hosts:
                    self._aggregates.setdefault(host, []).append(aggregate)
            for key, record in self._records.items():
                aggregates = self._aggregates.get(record.node.state.host, [])
                if aggregates or record.aggregates:
                    self._write(key, replace(record, aggregates=aggregates))

        self._session.write(work)

    def take_in_trees(self, trees: Mapping[str, ProviderTree | None]) -> None:
        """Note what Placement has just said of some nodes. None means: not what was expected."""

        def work() -> None:
            for uuid, tree in trees.items():
                if key := self._key_by_uuid.get(uuid):
                    self._write_tree(key, tree)

        self._session.write(work)

    def take_in_claim(self, uuid: str, amounts: Mapping[str, int]) -> None:
        def work() -> None:
            if (key := self._key_by_uuid.get(uuid)) and (tree := self._records[key].tree):
                self._write_tree(key, tree.after(amounts))

        self._session.write(work)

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
        if not (old.services.keys() >= hosts <= new.services.keys()):
            ids |= {key for key, node in new.nodes.items() if node.state.host in hosts}
        # Removals come first, since they may free a name.
        arrivals = []
        for key in sorted(ids):
            node, record = new.nodes.get(key), self._records.get((cell, key))
            service = node and new.services.get(node.state.host)
            if record and not (node and service and _is_same_node(record.node, node)):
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
            self._write_tree(key, trees.get(state.uuid, providers.FULL if looks_full else None))

    def _remove(self, key: tuple[str, int]) -> None:
        record = self._records.pop(key)
        self._session.state.put("host", record.name, None)
        self._keys_by_host[record.node.state.host].discard(key)
        if self._key_by_uuid.get(record.node.state.uuid) == key:
            del self._key_by_uuid[record.node.state.uuid]

    def _write_node(self, key: tuple[str, int], node: Node, service: Any) -> None:
        state = node.state
        if old := self._records.get(key):
            name, tree = old.name, _tree_after(old, state)
        else:
            name = state.host if state.host == state.nodename else f"{state.host}/{state.nodename}"
            if name in self._session.state.hosts or not 0 < len(name) <= MAX_NAME:
                name = f"{key[0]}/{key[1]}"
            self._keys_by_host[state.host].add(key)
            self._key_by_uuid[state.uuid], tree = key, None
        aggregates = self._aggregates.get(state.host, [])
        self._write(key, HostRecord(name, node, service, aggregates, tree))

    def _write(self, key: tuple[str, int], record: HostRecord) -> None:
        self._session.state.put("host", record.name, _host(record))
        row, state = self._session.state.hosts.row(record.name), copy.copy(record.node.state)
        state.aggregates = record.aggregates
        self._columns.write(row, self.figures(state))
        self._columns.write_facts(row, _facts(state))
        self._records.setdefault(key, record)
        self._records[key] = replace(record, tree=self._records[key].tree)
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
        self._columns.write_facts(row, {"traits": (new.root_traits, new.child_traits)})
        # Placement also refuses one instance more than the host physically has.
        whole = dict(zip(providers.RECORDED_CLASSES, _totals(state), strict=True))
        for cls in {*new.most, *(old.tree.most if old.tree else ())}:
            least = min(new.least.get(cls, 0), whole.get(cls, math.inf))
            self._columns.write(row, {("least", cls): least, ("most", cls): new.most.get(cls, 0)})

    def _replace(self, key: tuple[str, int], record: HostRecord) -> int:
        """Store a record whose service or tree is new, and return its row."""
        state = self._session.state
        host = state.host(record.name)
        if (host.state, frozenset(host.traits)) != (_host_state(record), _traits(record)):
            state.put("host", record.name, _host(record))
        row = state.hosts.row(record.name)
        self._records[key] = record
        self._columns.write(row, {"record": record}, object)
        return row


def _differing(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> set[Any]:
    return {key for key, _ in old.items() ^ new.items()}


def _is_same_node(old: Node, new: Node) -> bool:
    return all(getattr(old.state, n) == getattr(new.state, n) for n in ("host", "nodename", "uuid"))


def _totals(state: Any) -> tuple[int, int, int]:
    return state.vcpus_total, state.total_usable_ram_mb, state.total_usable_disk_gb


def _used(state: Any) -> tuple[int, int, int]:
    memory = state.total_usable_ram_mb - state.free_ram_mb
    return state.vcpus_used, memory, state.disk_mb_used // 1024


def _ratios(state: Any) -> tuple[float, float, float]:
    return state.cpu_allocation_ratio, state.ram_allocation_ratio, state.disk_allocation_ratio


def _tree_after(old: HostRecord, now: Any) -> ProviderTree | None:
    """What is still known of a node's providers, now that its own record has changed."""
    before = old.node.state
    if (_totals(before), _ratios(before)) != (_totals(now), _ratios(now)):
        return None
    growth = [after - ahead for after, ahead in zip(_used(now), _used(before), strict=True)]
    if not any(growth):
        return old.tree
    if old.tree is None or old.tree is providers.FULL:
        return None
    return old.tree.after(dict(zip(providers.RECORDED_CLASSES, growth, strict=True)))


def _facts(state: Any) -> dict[str, Any]:
    supported = tuple(map(tuple, state.supported_instances))
    return {
        "host": state.host,
        "lower host": state.host.lower(),
        "node": state.nodename,
        "uuid": state.uuid,
        "cell": state.cell_uuid,
        "aggregates": frozenset(item for one in state.aggregates for item in one.metadata.items()),
        "hypervisor": (supported, state.hypervisor_version),
        "cpu_info": state.cpu_info,
    }


def _host_state(record: HostRecord) -> str:
    if record.service.forced_down:
        return "offline"
    return "maintenance" if record.service.disabled else "online"


def _traits(record: HostRecord) -> frozenset[str]:
    return record.tree.root_traits if record.tree else frozenset()


def _host(record: HostRecord) -> Host:
    """The node as this package's own plugins see it."""

    def amounts(figures: Collection[int]) -> dict[str, int]:
        cpu, memory, disk = (max(figure, 0) for figure in figures)
        return {"cpu": cpu, "memory": memory * MIB, "disk": disk * GIB}

    state, metadata = record.node.state, collections.defaultdict(set)
    for aggregate in record.aggregates:
        for key, value in aggregate.metadata.items():
            if key.strip():
                metadata[key].add(value)
    labels = {key: ",".join(sorted(values)) for key, values in metadata.items()}
    ratios = zip(("cpu", "memory", "disk"), _ratios(state), strict=True)
    return Host(
        record.name,
        amounts(_totals(state)),
        state=_host_state(record),
        untracked=amounts(_used(state)),
        overcommit={cls: ratio for cls, ratio in ratios if ratio > 0},
        traits=sorted(_traits(record)),
        labels=labels | {"nova.host": state.host, "nova.cell": state.cell_uuid},
    )
