"""Every use of Nova's private names and of its database tables. Check these on a new release."""

# ruff: noqa: SLF001 - Nova has no public form of these
import collections
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from nova import objects
from nova.db.main import api as cell_db
from nova.db.main import models

_NODES = models.ComputeNode.__table__
_SERVICES = models.Service.__table__
_INSTANCES = models.Instance.__table__

# The short columns that show that a node has changed. The id comes first.
MARKS = ("id", "updated_at", "vcpus_used", "free_ram_mb", "free_disk_gb", "stats")


# A plain tuple, which compares many times faster than a row of SQLAlchemy's.
ServiceRow = collections.namedtuple("ServiceRow", _SERVICES.c.keys())  # type: ignore[misc]


def reading(context: Any) -> Any:
    """A transaction on the cell that `context` targets. Reads inside it share its connection."""
    return cell_db.get_context_manager(context).reader.using(context)


def _rows(context: Any, table: Any, columns: Collection[str], *conditions: Any) -> list[Any]:
    """The rows that are not deleted, from the cell that `context` targets."""
    wanted = [table.c[name] for name in columns] or [table]
    query = sa.select(*wanted).where(table.c.deleted == 0, *conditions)
    with reading(context) as session:
        return list(session.connection().execute(query).all())


def node_marks(context: Any) -> list[Any]:
    return _rows(context, _NODES, MARKS)


def node_rows(context: Any, ids: Collection[int]) -> list[Any]:
    return _rows(context, _NODES, (), _NODES.c.id.in_(ids))


def service_rows(context: Any) -> list[Any]:
    rows = _rows(context, _SERVICES, (), _SERVICES.c.binary == "nova-compute")
    return list(map(ServiceRow._make, rows))


def hosts_of_instances(context: Any, uuids: Collection[str]) -> list[str]:
    return [row.host for row in _rows(context, _INSTANCES, ["host"], _INSTANCES.c.uuid.in_(uuids))]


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


def consume(manager: Any, host_state: Any, spec: Any) -> None:
    """Count the instance in the host's figures and in its server group."""
    manager._consume_selected_host(host_state, spec, spec.instance_uuid)


def is_unchanged(plugin: Any) -> bool:
    """Whether a filter or weigher is Nova's own, with no method replaced by a site or a test."""
    methods = ("host_passes", "filter_all", "_weigh_object", "weigh_objects", "weight_multiplier")
    parts = [type(plugin), *(getattr(plugin, name) for name in methods if hasattr(plugin, name))]
    homes = ("nova.scheduler.filters", "nova.scheduler.weights", "nova.filters", "nova.weights")
    return all(getattr(part, "__module__", "").startswith(homes) for part in parts)
