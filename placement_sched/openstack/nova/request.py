"""One call of `select_destinations`, as the plugins of the chain see it."""

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from nova import context as nova_context
from nova import objects
from nova.pci.stats import PciDeviceStats
from nova.scheduler import utils as nova_utils
from nova.scheduler.host_manager import HostState, ReadOnlyDict

from placement_sched.cluster.request import Request
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import Resource
from placement_sched.openstack.nova import internals
from placement_sched.openstack.nova.columns import NovaColumns
from placement_sched.openstack.nova.host_cache import HostCache
from placement_sched.openstack.nova.offers import Offers
from placement_sched.openstack.nova.records import GIB, MIB, HostRecord, as_labels
from placement_sched.support.wording import listed


class NovaRequest(Request):
    """A request for one instance after another, on a fork that no other request sees."""

    def __init__(
        self,
        context: Any,
        spec: Any,
        offers: Offers | None,
        cache: HostCache,
        cells: Sequence[Any],
    ) -> None:
        """A rebuild has no `offers`. `cells` are those that answered."""
        self.fork = cache.fork()
        given = spec.scheduler_hints if "scheduler_hints" in spec else None
        hints = {key: spec.get_scheduler_hint(key) for key in given or ()}
        super().__init__(self.fork, _resource(spec), "place", hints)
        self.context, self.spec, self.cache, self.cells = context, spec, cache, cells
        self.columns = NovaColumns(self.hosts, cache.codes)
        self.offers = offers
        self.is_rebuild = nova_utils.request_is_rebuild(spec)
        self.reachable = self.columns.among("cell", [cell.uuid for cell in cells])
        # The hosts that the request itself allows, and those that Nova would show to its filters.
        self.allowed: Mask = np.logical_and.reduce(list(self.conditions().values()))
        self.offered = self.columns.among("uuid", offers.found) if offers else self.reachable
        self.worth_judging: Mask = self.allowed & self.offered
        # Which instance of the call this is, and the spec as it was for the first one.
        self.index, self.first_spec = 0, spec
        # The hosts that have been given an instance, in turn.
        self.taken: list[int] = []
        # The hosts that passed every filter. It is set only for a weigher that must see them all.
        self.passed = self.reachable
        self._host_states: dict[int, Any] = {}
        self._hosts_in_cells: dict[frozenset[str], list[str]] = {}
        self._services: dict[str, Mapping[str, Any]] = {}

    def conditions(self) -> Mapping[str, Mask]:
        """The hosts that meet each of the request's own conditions, by what to say of the rest."""
        spec, among = self.spec, self.columns.among
        found = {"its cell is disabled, is silent or is not the one asked for": self.reachable}
        asked = spec.requested_destination
        if asked is not None and "host" in asked:
            found[f"the request is for host {asked.host}"] = among("host", [asked.host])
            if asked.node:
                found[f"the request is for node {asked.node}"] = among("node", [asked.node])
        if spec.ignore_hosts:
            found["the request bars it"] = ~among("lower host", map(str.lower, spec.ignore_hosts))
        if spec.force_hosts:
            forced = among("lower host", map(str.lower, spec.force_hosts))
            found[f"the request is forced to host {listed(spec.force_hosts)}"] = forced
        if spec.force_nodes:
            forced = among("node", spec.force_nodes)
            found[f"the request is forced to node {listed(spec.force_nodes)}"] = forced
        if self.offers and (uuid := self.offers.terms[0].in_tree):
            found["the request is for another host"] = among("uuid", [uuid])
        return found

    def record(self, row: int) -> HostRecord:
        record: HostRecord = self.columns["record"][row]
        return record

    def nova_state(self, row: int) -> Any:
        """Nova's `HostState` for a row: the same one throughout this request."""
        if row not in self._host_states:
            self._host_states[row] = LazyHostState(self, row)
        return self._host_states[row]

    def service_row(self, state: Any) -> Any:
        """The whole record of a host's service. A cell's are read when one is first wanted."""
        if state.cell_uuid not in self._services:
            cell = next(cell for cell in self.cells if cell.uuid == state.cell_uuid)
            with nova_context.target_cell(self.context, cell) as targeted:
                self._services[cell.uuid] = internals.service_rows(targeted)
        return self._services[state.cell_uuid][state.host]

    def count_instances(self, uuids: Collection[str]) -> Floats:
        """How many of these instances are on each host."""
        wanted = frozenset([uuids] if isinstance(uuids, str) else uuids)
        reported = dict(internals.reported_instances(self.cache.nova_hosts))
        hosts = [host for host, instances in reported.items() if instances.keys() & wanted]
        if not self.columns.among("host", reported)[self.reachable].all():
            hosts += self._look_up(wanted)
        counts = np.zeros(len(self.hosts))
        rows = np.flatnonzero(self.columns.among("host", hosts) & self.reachable).tolist()
        for row in {*rows, *self.taken}:
            counts[row] = len(self.nova_state(row).instances.keys() & wanted)
        return counts

    def _look_up(self, uuids: frozenset[str]) -> list[str]:
        """The hosts of these instances, by the cells' databases."""
        if uuids not in self._hosts_in_cells:
            found = []
            for cell in self.cells:
                with nova_context.target_cell(self.context, cell) as targeted:
                    found += internals.hosts_of_instances(targeted, uuids)
            self._hosts_in_cells[uuids] = found
        return self._hosts_in_cells[uuids]

    def begin(self, index: int, instance_uuid: str) -> None:
        """Turn to the next instance."""
        self.index, self.spec.instance_uuid = index, instance_uuid
        self.spec.obj_reset_changes(["instance_uuid"])
        self.resource = self.resource.replaced(id=instance_uuid)

    def keep_first_spec(self) -> None:
        """Call before the first claim changes the spec, if more instances follow."""
        self.first_spec = copy.deepcopy(self.spec)

    def take(self, row: int) -> None:
        """Show the next instance what Nova has consumed from this host's state."""
        self.taken.append(row)
        self.columns.write([row], self.cache.figures([self.nova_state(row)]))
        if self.cache.for_own_plugins:
            placed = self.resource.replaced(host=self.record(row).name, state="starting")
            self.fork.put("resource", placed.id, placed)


def _resource(spec: Any) -> Resource:
    """The instance as this package's own plugins see it."""
    on_volume = "is_bfv" in spec and spec.is_bfv
    disk = (spec.ephemeral_gb + (0 if on_volume else spec.root_gb)) * GIB + spec.swap * MIB
    labels = as_labels(spec.flavor.extra_specs if "extra_specs" in spec.flavor else {})
    if "project_id" in spec and spec.project_id:
        labels["nova.project"] = spec.project_id
    demand = {"cpu": spec.vcpus, "memory": spec.memory_mb * MIB, "disk": disk}
    return Resource("instance", demand, labels=labels)


class LazyHostState(HostState):  # type: ignore[misc]
    """A copy of a node's `HostState`. Its costly parts are made when something reads them."""

    def __init__(self, request: NovaRequest, row: int) -> None:
        self._request, self._record = request, request.record(row)
        known = vars(self._record.node.state)
        self.__dict__.update({key: known[key] for key in known.keys() - _LAZY})
        self.limits: dict[str, Any] = {}
        self.stats = dict(known["stats"])
        self.aggregates = list(self._record.aggregates)

    @cached_property
    def numa_topology(self) -> Any:
        text = self._record.node.row.numa_topology
        return objects.NUMATopology.obj_from_db_obj(text) if text else None

    @cached_property
    def pci_stats(self) -> Any:
        return PciDeviceStats(self.numa_topology, stats=self._record.node.pci_pools)

    @cached_property
    def service(self) -> Any:
        row = self._request.service_row(self)
        return ReadOnlyDict(dict(internals.as_object("Service", self._request.context, row)))

    @cached_property
    def instances(self) -> dict[str, Any]:
        return internals.instances_on(self._request.cache.nova_hosts, self._request.context, self)

    @cached_property
    def allocation_candidates(self) -> list[Any]:
        offers = self._request.offers
        return offers.on(self.uuid) if offers else []


_LAZY = {name for name, value in vars(LazyHostState).items() if isinstance(value, cached_property)}
