"""The values that make up the storage state, and the form in which stores keep them."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from placement_sched.model.value import plain
from placement_sched.storage.capabilities import Capabilities, frozen
from placement_sched.storage.figures import PoolFigures

SERVICE = "storage_service"
REPORT = "storage_report"
POOL = "storage_pool"
CLAIM = "storage_claim"
RECEIPT = "storage_receipt"
BACKUP = "storage_backup"
REPLACED = "storage_replaced"


class BackendService(NamedTuple):
    """One volume service, such as `h1@lvm`. Those of one cluster serve the same pools."""

    cluster: str | None = None
    zone: str | None = None
    state: str = "up"


class Report(NamedTuple):
    """The last accepted report of a backend: its time, and its pools' full names in order."""

    at: float
    pools: tuple[str, ...]
    lists_pools: bool


class Pool(NamedTuple):
    """A pool as last reported. `backend` is the cluster, else the `service` that reported.

    With a `fault`, the pool is set aside, and `figures` are the last good ones.
    """

    name: str
    backend: str
    service: str
    capabilities: Capabilities
    figures: PoolFigures
    fault: str | None = None


class Claim(NamedTuple):
    """All that was placed on a pool and that no report covers yet; `at` is the latest time.

    A report from before that time may or may not include some of it. The claim then goes on
    counting against the earlier report's figures, and keeps them in `base`.
    """

    size: float
    volumes: int
    at: float
    base: PoolFigures | None = None
    # The different sizes that were claimed without an id.
    sizes: tuple[float, ...] = ()


class Receipt(NamedTuple):
    """One call's share of a pool's claim, kept under the caller's id while the claim lasts."""

    pool: str
    size: float
    # 0 for an extension.
    volumes: int


class Backup(NamedTuple):
    """A backup service."""

    at: float
    working: bool
    zone: str | None
    driver: str | None


class Replaced(NamedTuple):
    """The sizes of a pool's claims without an id that reports have replaced, the latest first."""

    sizes: tuple[float, ...] = ()


KINDS: dict[str, Any] = {
    SERVICE: BackendService,
    REPORT: Report,
    POOL: Pool,
    CLAIM: Claim,
    RECEIPT: Receipt,
    BACKUP: Backup,
    REPLACED: Replaced,
}


def _figures(data: Mapping[str, Any]) -> PoolFigures:
    # JSON does not promise that 5.0 comes back as a float.
    whole = {key: float(data[key]) for key in ("total", "free") if isinstance(data[key], int)}
    return PoolFigures(**{**data, **whole})


# By name, the fields that are not one of JSON's own types.
_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("pools", "sizes"), tuple),
    **dict.fromkeys(("figures", "base"), _figures),
    "capabilities": frozen,
}


def _dump(record: Any) -> dict[str, Any]:
    return {
        name: value._asdict() if isinstance(value, PoolFigures) else plain(value)
        for name, value in record._asdict().items()
    }


def _load(kind: Any, data: Mapping[str, Any]) -> Any:
    nested = (name for name in _READERS if data.get(name) is not None)
    return kind(**{**data, **{name: _READERS[name](data[name]) for name in nested}})


# A named tuple cannot inherit methods.
for _kind in KINDS.values():
    _kind.dump, _kind.load = _dump, classmethod(_load)


def iso_time(seconds: float) -> str:
    text: str = plain(datetime.fromtimestamp(seconds, UTC))
    return text
