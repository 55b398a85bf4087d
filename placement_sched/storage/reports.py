"""Read a capability report, as a Cinder driver sends it, into pools."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import NOTHING, FieldError, FrozenMap
from placement_sched.storage.capabilities import PROTOCOL, Capabilities, frozen, spellings
from placement_sched.storage.figures import VAGUE, PoolFigures
from placement_sched.storage.records import Pool
from placement_sched.support.wording import quoted

AUTO = "auto"
MAX_POOLS = 100_000
# Far beyond any array, and small enough that no product of two figures overflows.
MAX_FIGURE = 1e30
_LAST_SECOND = 253_402_300_799  # of the year 9999
_FIRST_AUTO_RATIO = 20.0
_UNNAMED_POOL = "_pool0"
_INHERITED_IF_EMPTY = ("volume_backend_name", "vendor_name", "driver_version", PROTOCOL)
_INHERITED_IF_MISSING = ("filter_function", "goodness_function")
_VOLUMES = fields.integer(0)


def backend_name(value: object) -> str:
    name = fields.name(value)
    if "#" in name:
        raise InvalidInput(f"{quoted(name)} holds a '#', which parts a backend from its pool")
    return name


def moment(value: object) -> float:
    """Read a time as seconds since 1970, from a number, a datetime or ISO 8601 text."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            raise InvalidInput(f"expected an ISO 8601 time, got {quoted(value)}") from None
    seconds = fields.epoch(value)
    if not 0 <= seconds <= _LAST_SECOND:
        raise InvalidInput(f"{quoted(value)} is not between the years 1970 and 9999")
    return seconds


def ratio(value: object) -> float | str:
    if isinstance(value, str) and value.strip().lower() == AUTO:
        return AUTO
    return _figure(value)


def read_pools(
    report: Mapping[str, Any], backend: str, service: str, default_ratio: float | str
) -> dict[str, Pool]:
    """The report's pools by full name. A malformed one carries its fault.

    If a pool cannot even be named, there is no telling which are gone, so that raises.
    """
    pools: dict[str, Pool] = {}
    for short, given in entries(report):
        name = f"{backend}#{short}"
        try:
            if name in pools:
                raise FieldError("is listed twice", ("pool_name",))
            capabilities = _inherit(given, report)
            figures = read_figures(capabilities, default_ratio)
            pools[name] = Pool(name, backend, service, capabilities, figures)
        except InvalidInput as error:
            pools[name] = Pool(name, backend, service, NOTHING, PoolFigures(), str(error))
    return pools


def entries(report: Mapping[str, Any]) -> tuple[tuple[str, Mapping[str, Any]], ...]:
    """Each pool's short name, and what the report says of it."""
    listed = report.get("pools")
    if listed is None:
        name = report.get("volume_backend_name")
        name = _UNNAMED_POOL if name in (None, "") else name
        return ((fields.argument("volume_backend_name", fields.name, name), report),)
    if not isinstance(listed, list | tuple):
        raise FieldError(f"expected a list, got {quoted(listed)}", ("pools",))
    if len(listed) > MAX_POOLS:
        raise FieldError(f"is over the limit of {MAX_POOLS:,} pools", ("pools",))
    return fields.argument("pools", lambda items: fields.each(_entry, items), listed)


def _entry(item: object) -> tuple[str, Mapping[str, Any]]:
    pool = fields.mapping(item)
    if "pool_name" not in pool:
        raise InvalidInput("'pool_name' is missing")
    return fields.argument("pool_name", fields.name, pool["pool_name"]), pool


def _inherit(pool: Mapping[str, Any], report: Mapping[str, Any]) -> Capabilities:
    own = dict(frozen(pool))
    for key in _INHERITED_IF_EMPTY:
        if key in report and not own.get(key):
            own[key] = _inherited(report, key)
    for key in _INHERITED_IF_MISSING:
        if key in report and key not in own:
            own[key] = _inherited(report, key)
    if PROTOCOL in own:
        own[PROTOCOL] = spellings(own[PROTOCOL])
    return FrozenMap(own)


def _inherited(report: Mapping[str, Any], key: str) -> Any:
    value = report[key]
    return value if type(value) is str else fields.argument(key, frozen, value)


def read_figures(pool: Mapping[str, Any], default_ratio: float | str) -> PoolFigures:
    """The capacity figures among a pool's capabilities, with defaults for those left out."""

    def read(key: str, parse: fields.Parser, default: Any) -> Any:
        value = pool.get(key)
        try:
            return default if value is None else parse(value)
        except InvalidInput as error:
            raise fields.located(error, key) from None

    total = read("total_capacity_gb", _capacity, 0.0)
    free = read("free_capacity_gb", _capacity, None if "free_capacity_gb" in pool else 0.0)
    allocated = read("allocated_capacity_gb", _figure, 0.0)
    provisioned = read("provisioned_capacity_gb", _figure, allocated)
    reserved = read("reserved_percentage", _percentage, 0.0)
    thin = read("thin_provisioning_support", _flag, False)
    over = default_ratio
    if pool.get("max_over_subscription_ratio"):
        over = read("max_over_subscription_ratio", ratio, None) or default_ratio
    if isinstance(over, str):
        over = _FIRST_AUTO_RATIO
        if provisioned and isinstance(total, float) and isinstance(free, float):
            over = 1 + provisioned / (max(total - free, 0) + 1)
    volumes = read("total_volumes", _count, 0)
    return PoolFigures(total, free, allocated, provisioned, reserved, over, thin, volumes)


def _figure(value: object) -> float:
    number = value if type(value) is float or type(value) is int else fields.number(value)
    if not -MAX_FIGURE <= number <= MAX_FIGURE:
        raise InvalidInput(f"{quoted(value)} is too large")
    return float(number)


def _capacity(value: object) -> float | str:
    if isinstance(value, str) and (word := value.strip().lower()) in VAGUE:
        return word
    return _figure(value)


def _percentage(value: object) -> float:
    if not 0 <= (number := _figure(value)) <= 100:
        raise InvalidInput(f"expected 0 to 100, got {quoted(value)}")
    return number


def _flag(value: object) -> bool:
    """Read a boolean. Some drivers send `[True, False]` for a pool that can do either."""
    if type(value) is bool:
        return value
    return any(fields.each(fields.boolean, value if isinstance(value, tuple) else (value,)))


def _count(value: object) -> int:
    """Read a volume count. A bad one counts as 0, since only one weigher needs it."""
    try:
        return _VOLUMES(value)
    except InvalidInput:
        return 0
