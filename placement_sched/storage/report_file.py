"""Read a file of reports, or a list of pools saved from Cinder's API or `openstack` command."""

from collections.abc import Mapping
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import read_data
from placement_sched.model import fields
from placement_sched.model.fields import FieldError, argument
from placement_sched.storage import reports
from placement_sched.storage.manager import optional
from placement_sched.support.textfile import StrPath
from placement_sched.support.wording import quoted

Arguments = dict[str, Any]

_KEYS = ("backend", "capabilities", "timestamp", "cluster", "zone")


def load_reports(path: StrPath) -> list[Arguments]:
    """For each report in a JSON or YAML file, the keyword arguments of `report`."""
    file = read_data(path, typed=True)
    with file.blamed():
        data = file.data
        if isinstance(data, list):
            return _pools(data) if data and _is_listed_pool(data[0]) else _reports(data)
        if isinstance(data, Mapping) and "reports" in data:
            fields.only_keys(data, ["reports"])
            return argument("reports", _reports, data["reports"])
        if isinstance(data, Mapping) and "backend" in data:
            return [_report(data)]
        if isinstance(data, Mapping) and "pools" in data:
            return argument("pools", _pools, data["pools"])
        raise InvalidInput("expected 'reports', or the 'pools' of Cinder's get_pools?detail=true")


def _reports(items: object) -> list[Arguments]:
    return list(fields.each(_report, items))


def _report(item: object) -> Arguments:
    given = fields.only_keys(item, _KEYS)
    for key in ("backend", "capabilities"):
        if given.get(key) is None:
            raise InvalidInput(f"{key!r} is missing")
    backend = argument("backend", reports.backend_name, given["backend"])
    try:
        # Checked here, where an error can still name its line.
        capabilities = argument("capabilities", fields.mapping, given["capabilities"])
        argument("capabilities", reports.entries, capabilities)
        return {
            "backend": backend,
            "capabilities": capabilities,
            "timestamp": optional("timestamp", reports.moment, given.get("timestamp")),
            "cluster": optional("cluster", reports.backend_name, given.get("cluster")),
            "zone": optional("zone", fields.name, given.get("zone")),
        }
    except InvalidInput as error:
        raise fields.located(error, owner=f"backend {backend!r}") from None


def _is_listed_pool(item: object) -> bool:
    return isinstance(item, Mapping) and ("name" in item or "Name" in item)


def _pools(items: object) -> list[Arguments]:
    """Group listed pools into one report for each backend."""
    by_backend: dict[str, list[Mapping[str, Any]]] = {}
    for backend, pool in fields.each(_pool, items):
        by_backend.setdefault(backend, []).append(pool)
    return [
        {"backend": name, "capabilities": {"pools": pools}} for name, pools in by_backend.items()
    ]


def _pool(item: object) -> tuple[str, Mapping[str, Any]]:
    # The `openstack` command capitalises the keys of the API's answer.
    given = {str(key).lower(): value for key, value in fields.mapping(item).items()}
    if "name" not in given:
        raise InvalidInput("'name' is missing")
    name = argument("name", fields.text, given["name"])
    backend, _, pool = name.partition("#")
    if not backend or not pool:
        raise FieldError(f"expected BACKEND#POOL, got {quoted(name)}", ("name",))
    if "capabilities" not in given:
        raise InvalidInput(
            f"{quoted(name)} has no capabilities; ask Cinder with ?detail=true, or list the pools "
            "with `openstack volume backend pool list --long -f json`"
        )
    capabilities = argument("capabilities", fields.mapping, given["capabilities"])
    own = {**capabilities, "pool_name": argument("name", fields.name, pool)}
    return argument("name", fields.name, backend), own
