"""The rules by which reports, claims and services change the state."""

import math
import time

from placement_sched.storage.records import (
    CLAIM,
    POOL,
    REPORT,
    SERVICE,
    Claim,
    Pool,
    Report,
    Service,
)
from placement_sched.storage.state import StorageState

# Sums of fractional sizes are rounded to this many places, so that reverts match claims.
_PLACES = 9


def report_time(last: float | None, given: float | None) -> float | None:
    """The time under which a report counts, or None if it is older than the last."""
    if given is None:
        return max(time.time(), last or 0)
    return None if last is not None and given < last else given


def take_report(state: StorageState, backend: str, report: Report, pools: dict[str, Pool]) -> None:
    for name in state.pools_of.get(backend, set()) - pools.keys():
        _drop_pool(state, name)
    state.put(REPORT, backend, report)
    for pool in pools.values():
        _take_pool(state, pool, report.at)


def _take_pool(state: StorageState, pool: Pool, at: float) -> None:
    old, claim = state.pools.get(pool.name), state.claims.get(pool.name)
    if old is None:
        state.put(POOL, pool.name, pool)
        return
    covered = claim is not None and claim.at <= at and pool.fault is None
    if pool.fault is not None:
        pool = pool._replace(figures=old.figures)
    elif pool.capabilities.get("total_volumes") is None:
        # The driver does not count volumes, so go on counting those placed here.
        volumes = (state.figures(old) if covered else old.figures).volumes
        if volumes:
            pool = pool._replace(figures=pool.figures._replace(volumes=volumes))
    if covered:
        state.put(CLAIM, pool.name, None)
    elif claim is not None and claim.base is None and pool.figures != old.figures:
        state.put(CLAIM, pool.name, claim._replace(base=old.figures))
    if pool != old:
        state.put(POOL, pool.name, pool)


def _drop_pool(state: StorageState, name: str) -> None:
    state.put(POOL, name, None)
    if name in state.claims:
        state.put(CLAIM, name, None)


def set_service(state: StorageState, name: str, service: Service | None) -> None:
    """Add, change or remove a service. A backend that it leaves without any is forgotten."""
    old = state.services.get(name)
    if service == old:
        return
    state.put(SERVICE, name, service)
    if old is not None and (backend := old.cluster or name) not in state.members:
        for pool in list(state.pools_of.get(backend, ())):
            _drop_pool(state, pool)
        if backend in state.reports:
            state.put(REPORT, backend, None)


def claim(state: StorageState, pool: Pool, size: float, volumes: int, now: float) -> None:
    reported = state.reports[pool.backend].at
    if now < reported:
        # The backend's clock is ahead. Whatever that says, its last report came before this claim.
        now = math.nextafter(reported, math.inf)
    old = state.claims.get(pool.name)
    if old is None:
        new = Claim(size, volumes, now)
    else:
        new = Claim(
            round(old.size + size, _PLACES), old.volumes + volumes, max(old.at, now), old.base
        )
    state.put(CLAIM, pool.name, new)


def revert(state: StorageState, name: str, size: float, volumes: int) -> bool:
    """More than is claimed cannot be one of the claims, and would free the others' room."""
    old = state.claims.get(name)
    if old is None or (left := round(old.size - size, _PLACES)) < 0:
        return False
    state.put(CLAIM, name, old._replace(size=abs(left), volumes=max(old.volumes - volumes, 0)))
    return True
