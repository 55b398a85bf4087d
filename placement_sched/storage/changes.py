"""The rules by which reports, claims and services change the state."""

import math

from placement_sched.exceptions import InvalidInput
from placement_sched.storage.figures import gibibytes
from placement_sched.storage.records import (
    CLAIM,
    POOL,
    RECEIPT,
    REPLACED,
    REPORT,
    SERVICE,
    BackendService,
    Claim,
    Pool,
    Receipt,
    Replaced,
    Report,
)
from placement_sched.storage.state import StorageState
from placement_sched.support.wording import quoted

# Sums of fractional sizes are rounded to this many places, so that reverts match claims.
_PLACES = 9
# How many different sizes of replaced claims a pool remembers.
_SIZES = 1000


def report_time(last: float | None, given: float | None, now: float) -> float | None:
    """The time under which a report counts, or None if it is older than the last."""
    if given is None:
        return max(now, last or 0)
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
        _drop_claim(state, pool.name)
    elif claim is not None and claim.base is None and pool.figures != old.figures:
        state.put(CLAIM, pool.name, claim._replace(base=old.figures))
    if pool != old:
        state.put(POOL, pool.name, pool)


def _drop_pool(state: StorageState, name: str) -> None:
    state.put(POOL, name, None)
    if name in state.claims:
        _drop_claim(state, name)


def _drop_claim(state: StorageState, name: str) -> None:
    if sizes := state.claims[name].sizes:
        older = (state.get(REPLACED, name) or Replaced()).sizes
        state.put(REPLACED, name, Replaced(tuple(dict.fromkeys(sizes + older))[:_SIZES]))
    state.put(CLAIM, name, None)
    for claim_id in sorted(state.receipts_of.get(name, ())):
        state.put(RECEIPT, claim_id, None)


def set_service(state: StorageState, name: str, service: BackendService | None) -> None:
    """Add, change or remove a service. A backend whose last service goes is forgotten."""
    old = state.services.get(name)
    if service == old:
        return
    state.put(SERVICE, name, service)
    if old is not None and (backend := old.cluster or name) not in state.members:
        for pool in list(state.pools_of.get(backend, ())):
            _drop_pool(state, pool)
        if backend in state.reports:
            state.put(REPORT, backend, None)


def is_claimed(state: StorageState, claim_id: str | None, part: Receipt) -> bool:
    """Whether this claim already stands under the id. Raise if a different claim does."""
    if claim_id is None or (held := state.receipts.get(claim_id)) is None:
        return False
    # An extension's size is a difference, which may be off in its last digits.
    if held._replace(size=part.size) != part or round(held.size - part.size, _PLACES):
        what = f"{'a volume' if held.volumes else 'an extension'} of {gibibytes(held.size)}"
        raise InvalidInput(f"claim_id: {quoted(claim_id)} stands for {what} on {held.pool}")
    return True


def claim(
    state: StorageState, pool: Pool, size: float, volumes: int, now: float, claim_id: str | None
) -> None:
    reported = state.reports[pool.backend].at
    if now < reported:
        # The backend's clock is ahead. Whatever that says, its last report came before this claim.
        now = math.nextafter(reported, math.inf)
    old = state.claims.get(pool.name)
    if old is None:
        new = Claim(size, volumes, now)
    else:
        total = round(old.size + size, _PLACES)
        new = Claim(total, old.volumes + volumes, max(old.at, now), old.base, old.sizes)
    if claim_id is None and (rounded := round(size, _PLACES)) not in new.sizes:
        new = new._replace(sizes=(rounded, *new.sizes[: _SIZES - 1]))
    state.put(CLAIM, pool.name, new)
    if claim_id is not None:
        state.put(RECEIPT, claim_id, Receipt(pool.name, size, volumes))


def revert(state: StorageState, part: Receipt, claim_id: str | None) -> bool:
    """Take back one call's share of a pool's claim. Return False if there is no such share."""
    if claim_id is not None:
        if not is_claimed(state, claim_id, part):
            return False
        state.put(RECEIPT, claim_id, None)
    elif not _surely_stands(state, part):
        return False
    old = state.claims[part.pool]
    size, volumes = round(old.size - part.size, _PLACES), old.volumes - part.volumes
    state.put(CLAIM, part.pool, old._replace(size=max(0.0, size), volumes=max(0, volumes)))
    return True


def _surely_stands(state: StorageState, part: Receipt) -> bool:
    """Whether a claim without an id must be a standing one, and not one that a report replaced."""
    if part.pool not in state.claims:
        return False
    replaced, size = state.get(REPLACED, part.pool), round(part.size, _PLACES)
    if replaced and (size in replaced.sizes or size not in state.claims[part.pool].sizes):
        return False
    named = (state.receipts[claim_id].size for claim_id in state.receipts_of.get(part.pool, ()))
    rest = state.claims[part.pool].size - math.fsum(round(each, _PLACES) for each in named)
    return round(rest - part.size, _PLACES) >= 0
