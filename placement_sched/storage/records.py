"""The values that make up the storage state. `dump` gives the form that stores keep."""

from collections.abc import Mapping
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


class BackendService(NamedTuple):
    """One volume service, such as `h1@lvm`. Those of one cluster serve the same pools."""

    cluster: str | None = None
    zone: str | None = None
    state: str = "up"

    def dump(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> "BackendService":
        return cls(**data)


class Report(NamedTuple):
    """The last accepted report of a backend: its time, and its pools' full names in order."""

    at: float
    pools: tuple[str, ...]
    lists_pools: bool

    def dump(self) -> dict[str, Any]:
        return self._asdict() | {"pools": list(self.pools)}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> "Report":
        return cls(data["at"], tuple(data["pools"]), data["lists_pools"])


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

    def dump(self) -> dict[str, Any]:
        nested = {"capabilities": plain(self.capabilities), "figures": self.figures._asdict()}
        return self._asdict() | nested

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> "Pool":
        nested = {
            "capabilities": frozen(data["capabilities"]),
            "figures": _figures(data["figures"]),
        }
        return cls(**{**data, **nested})


class Claim(NamedTuple):
    """All that was placed on a pool and that no report covers yet; `at` is the latest time.

    A report from before that time may or may not include some of it. The claim then goes on
    counting against the earlier report's figures, and keeps them in `base`.
    """

    size: float
    volumes: int
    at: float
    base: PoolFigures | None = None

    def dump(self) -> dict[str, Any]:
        return self._asdict() | {"base": self.base and self.base._asdict()}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> "Claim":
        base = data["base"] and _figures(data["base"])
        return cls(data["size"], data["volumes"], data["at"], base)


class Receipt(NamedTuple):
    """One call's share of a pool's claim, kept under the caller's id while the claim lasts."""

    pool: str
    size: float
    # 0 for an extension.
    volumes: int

    def dump(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> "Receipt":
        return cls(**data)


class Backup(NamedTuple):
    """A backup service."""

    at: float
    working: bool
    zone: str | None
    driver: str | None

    def dump(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> "Backup":
        return cls(**data)


KINDS = {
    SERVICE: BackendService,
    REPORT: Report,
    POOL: Pool,
    CLAIM: Claim,
    RECEIPT: Receipt,
    BACKUP: Backup,
}


def _figures(data: Mapping[str, Any]) -> PoolFigures:
    # JSON does not promise that 5.0 comes back as a float.
    whole = {key: float(data[key]) for key in ("total", "free") if isinstance(data[key], int)}
    return PoolFigures(**{**data, **whole})


def iso_time(seconds: float) -> str:
    text: str = plain(datetime.fromtimestamp(seconds, UTC))
    return text
