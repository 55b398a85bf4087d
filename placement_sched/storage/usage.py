"""Capacity records for metering, from reports alone: claims do not count."""

from typing import Any

from placement_sched.storage.records import Pool, iso_time
from placement_sched.storage.state import StorageState

Record = dict[str, Any]

_REQUIRED = (
    "total_capacity_gb",
    "free_capacity_gb",
    "allocated_capacity_gb",
    "provisioned_capacity_gb",
    "thin_provisioning_support",
    "thick_provisioning_support",
    "max_over_subscription_ratio",
    "reserved_percentage",
)
_AMOUNTS = ("total", "free", "allocated", "provisioned", "virtual_free")


def metered(state: StorageState, backend: str) -> list[Pool] | None:
    """The pools that have a record, or None if the backend's report is unfit for metering."""
    report = state.reports.get(backend)
    if report is None or not report.lists_pools:
        return None
    pools = [state.pools[name] for name in report.pools if state.pools[name].fault is None]
    if not all(key in pool.capabilities for pool in pools for key in _REQUIRED):
        return None
    return [
        p for p in pools if isinstance(p.figures.total, float) and isinstance(p.figures.free, float)
    ]


def records(state: StorageState, backend: str) -> list[Record]:
    """One record for each pool, then the backend's sums."""
    pools = metered(state, backend)
    if pools is None or not state.reports[backend].pools:
        return []
    return _records(state, backend, pools, pools)


def changed_records(state: StorageState, backend: str, before: list[Pool] | None) -> list[Record]:
    """Return records for the pools that differ from `before` and for the sums, if any do."""
    pools = metered(state, backend)
    if pools is None:
        return []
    old = {pool.name: _published(pool) for pool in before or ()}
    changed = [pool for pool in pools if old.pop(pool.name, None) != _published(pool)]
    return _records(state, backend, changed, pools) if changed or old else []


def _published(pool: Pool) -> list[Any]:
    return [pool.capabilities[key] for key in _REQUIRED]


def _records(
    state: StorageState, backend: str, some: list[Pool], every: list[Pool]
) -> list[Record]:
    def record(kind: str, name: str, amounts: list[Any]) -> Record:
        named = dict(zip(_AMOUNTS, amounts, strict=True))
        return {"type": kind, "name_to_id": name, **named, "reported_at": reported_at}

    reported_at = iso_time(state.reports[backend].at)
    rows: dict[str, list[Any]] = {
        pool.name: [*pool.figures[:4], pool.figures.room()] for pool in every
    }
    sums = [sum((row[n] for row in rows.values()), 0.0) for n in range(len(_AMOUNTS))]
    return [*(record("pool", p.name, rows[p.name]) for p in some), record("backend", backend, sums)]
