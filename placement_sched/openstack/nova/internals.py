"""Every use of Nova's private names and of its database tables. Check these on a new release."""

# ruff: noqa: SLF001 - Nova has no public form of these
import collections
import copy
import datetime
import functools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import nova.conf
import sqlalchemy as sa
from nova import objects
from nova.db.main import api as cell_db
from nova.db.main import models
from nova.scheduler.host_manager import HostManager, HostState
from nova.scheduler.manager import SchedulerManager
from oslo_utils import timeutils

# Named here so that a release which lacks one is refused at the start.
_update_state = HostState._update_from_compute_node
_NEEDED = (HostManager._get_instance_info, SchedulerManager._consume_selected_host)
_NODES = models.ComputeNode.__table__
_SERVICES = models.Service.__table__
_INSTANCES = models.Instance.__table__
_IS_COMPUTE = _SERVICES.c.binary == "nova-compute"

# The short columns that show that a node has changed. The id comes first. The time is only
# compared, so it is read as text, which spares parsing it.
_MARKS = (
    *_NODES.c["id", "vcpus_used", "free_ram_mb", "free_disk_gb", "stats"],
    sa.cast(_NODES.c.updated_at, sa.String),
)


def _select(table: Any, columns: Iterable[Any], *conditions: Any) -> Any:
    return sa.select(*columns).where(table.c.deleted == 0, *conditions)


# Built once, since building a query takes SQLAlchemy as long as running it.
_WANTED: Any = sa.bindparam("wanted", expanding=True)
_MARKS_QUERY = _select(_NODES, _MARKS)
_NODES_BY = {key: _select(_NODES, _NODES.c, _NODES.c[key].in_(_WANTED)) for key in ("id", "uuid")}
_IN_TIME = sa.func.coalesce(_SERVICES.c.last_seen_up, _SERVICES.c.created_at).between(
    sa.bindparam("earliest"), sa.bindparam("latest")
)
_STATES_QUERY = _select(
    _SERVICES, (*_SERVICES.c["host", "disabled", "forced_down"], _IN_TIME), _IS_COMPUTE
)

# A plain tuple, which compares many times faster than a row of SQLAlchemy's.
NodeRow = collections.namedtuple("NodeRow", _NODES.c.keys())  # type: ignore[misc]


class ServiceState(NamedTuple):
    """All that the twins read of a compute service. A heartbeat in time leaves it as it was."""

    disabled: bool
    forced_down: bool
    has_reported: bool

    @property
    def is_up(self) -> bool:
        return bool(self.has_reported and not (self.disabled or self.forced_down))


_service_state = functools.cache(ServiceState)


def columns_but(names: Collection[str]) -> Callable[[Any], Any]:
    """A function that picks all other columns from a `NodeRow`."""
    kept = (n for n, name in enumerate(_NODES.c.keys()) if name not in names)
    return operator.itemgetter(*kept)


def in_utc(moment: datetime.datetime | None) -> datetime.datetime | None:
    return moment and moment.replace(tzinfo=datetime.UTC)


def reading(context: Any) -> Any:
    """A transaction on the cell that `context` targets. Reads inside it share its connection."""
    return cell_db.get_context_manager(context).reader.using(context)


def _rows(context: Any, query: Any, **parameters: Any) -> list[Any]:
    """The answer of the cell that `context` targets."""
    with reading(context) as session:
        return list(session.connection().execute(query, parameters).all())


def node_marks(context: Any) -> frozenset[tuple[Any, ...]]:
    return frozenset(map(tuple, _rows(context, _MARKS_QUERY)))


def node_rows(context: Any, key: str, values: Collection[Any]) -> list[Any]:
    """The whole rows whose `id` or `uuid`, as `key` says, is one of these values."""
    return list(map(NodeRow._make, _rows(context, _NODES_BY[key], wanted=list(values))))


def service_states(context: Any, only: str | None = None) -> dict[str, ServiceState]:
    """By host, for all or `only` one. The database judges each heartbeat."""
    now, allowed = timeutils.utcnow(), datetime.timedelta(seconds=nova.conf.CONF.service_down_time)
    query = _STATES_QUERY.where(_SERVICES.c.host == only) if only else _STATES_QUERY
    rows = _rows(context, query, earliest=now - allowed, latest=now + allowed)
    return {host: _service_state(off, down, reported) for host, off, down, reported in rows}


def service_rows(context: Any) -> dict[str, Any]:
    return {row.host: row for row in _rows(context, _select(_SERVICES, _SERVICES.c, _IS_COMPUTE))}


def hosts_of_instances(context: Any, uuids: Collection[str]) -> list[str]:
    query = _select(_INSTANCES, [_INSTANCES.c.host], _INSTANCES.c.uuid.in_(uuids))
    return [row.host for row in _rows(context, query)]


def copy_of(state: Any) -> Any:
    """A shallow copy of a `HostState`, several times quicker than `copy.copy` makes one."""
    other = HostState.__new__(HostState)
    other.__dict__ = state.__dict__.copy()
    return other


def host_state(compute: Any, cell_uuid: str) -> Any:
    """A new `HostState`. Nova's public way to fill it takes a lock, and logs the whole node."""
    state = HostState(compute.host, compute.hypervisor_hostname, cell_uuid)
    _update_state(state, compute)
    return state


def as_object(kind: str, context: Any, row: Any) -> Any:
    """A row as Nova's `ComputeNode` or `Service`."""
    empty = getattr(objects, kind)(context)
    return empty._from_db_object(context, empty, row._asdict())


def reported_instances(host_manager: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each host whose compute service keeps the scheduler told of its instances, with those."""
    told = host_manager._instance_info
    return ((host, info["instances"]) for host, info in list(told.items()) if info.get("updated"))


def instances_on(host_manager: Any, context: Any, host_state: Any) -> dict[str, Any]:
    """A host's instances by UUID: as it reported them, or else from its cell."""
    # It expects a compute node, but reads only the attribute `host`.
    found: dict[str, Any] = host_manager._get_instance_info(context, host_state)
    return found


def for_new_consumers(client: Any) -> Any:
    """A copy of Placement's client, only for claims, that does not look for earlier allocations."""
    hasty = copy.copy(client)
    hasty.get = lambda *args, **kwargs: SimpleNamespace(status_code=404)
    return hasty


def consume(manager: Any, host_state: Any, spec: Any) -> None:
    """Count the instance in the host's figures and in its server group."""
    manager._consume_selected_host(host_state, spec, spec.instance_uuid)


def is_unchanged(plugin: Any) -> bool:
    """Whether a filter or weigher is Nova's own, with no method replaced by a site or a test."""
    methods = ("host_passes", "filter_all", "_weigh_object", "weigh_objects", "weight_multiplier")
    parts = [type(plugin), *(getattr(plugin, name) for name in methods if hasattr(plugin, name))]
    homes = ("nova.scheduler.filters", "nova.scheduler.weights", "nova.filters", "nova.weights")
    return all(getattr(part, "__module__", "").startswith(homes) for part in parts)
