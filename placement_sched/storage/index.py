"""Storage records by name, and the indexes and columns that follow from them."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from placement_sched.framework.table import Grid, Mask
from placement_sched.storage.capabilities import look_up
from placement_sched.storage.facets import Facet, Facets
from placement_sched.storage.figures import PoolFigures
from placement_sched.storage.records import (
    BACKUP,
    CLAIM,
    KINDS,
    POOL,
    RECEIPT,
    REPORT,
    SERVICE,
    BackendService,
    Backup,
    Claim,
    Pool,
    Receipt,
    Report,
)

_NUMBERS = (
    *("total", "free", "allocated", "provisioned", "volumes", "reserved_percentage"),
    *("room", "thick_room", "largest", "thick_largest", "reported_at"),
)
_VAGUE_NUMBERS = {"infinite": math.inf, "unknown": math.nan, None: math.nan}


class BackendStatus(NamedTuple):
    """A backend's state and zone. It is up while any one of its services is."""

    state: str = "down"
    zone: str | None = None


_UNSERVED = BackendStatus()


class PoolIndex:
    """The records and their indexes. A backend goes by its cluster's name, else its service's.

    Records may arrive in any order, so each change derives its columns from whatever is there.
    """

    def _clear(self) -> None:
        self._records: dict[str, dict[str, Any]] = {kind: {} for kind in KINDS}
        self.services: dict[str, BackendService] = self._records[SERVICE]
        self.reports: dict[str, Report] = self._records[REPORT]
        self.pools: dict[str, Pool] = self._records[POOL]
        self.claims: dict[str, Claim] = self._records[CLAIM]
        self.receipts: dict[str, Receipt] = self._records[RECEIPT]
        self.backups: dict[str, Backup] = self._records[BACKUP]
        # By pool:
        self.receipts_of: dict[str, set[str]] = {}
        # By backend:
        self.members: dict[str, set[str]] = {}
        self.pools_of: dict[str, set[str]] = {}
        self.statuses: dict[str, BackendStatus] = {}
        self.grid = Grid()
        for key in _NUMBERS:
            self.grid.define(key)
        self.grid.define("usable", False, np.bool_)
        # The driver's word for a figure that is not a number, else "".
        self.grid.define("total_word", "", object)
        self.grid.define("free_word", "", object)
        self.facets = Facets(self.grid, self.pools)

    def figures(self, pool: Pool) -> PoolFigures:
        """The pool's figures, claims included."""
        claim = self.claims.get(pool.name)
        if claim is None:
            return pool.figures
        return (claim.base or pool.figures).claimed(claim.size, claim.volumes)

    def status(self, backend: str) -> BackendStatus:
        return self.statuses.get(backend, _UNSERVED)

    def zone_of(self, pool: Pool) -> str | None:
        return self.status(pool.backend).zone

    def awaited(self) -> list[str]:
        """The backends that are up and have not reported."""
        silent = self.statuses.keys() - self.reports.keys()
        return sorted(backend for backend in silent if self.statuses[backend].state == "up")

    def pools_at(self, places: Iterable[str]) -> Iterator[str]:
        """The names of pools, given those of pools or of whole backends."""
        return (pool for place in places for pool in self.pools_of.get(place, (place,)))

    def backend_column(self) -> Facet:
        """Each pool's backend, as a column."""
        return self.facets.get("backend", lambda pool: pool.backend)

    def backends_of(self, rows: Mask) -> list[str]:
        """The backends that have a pool among these rows."""
        facet = self.backend_column()
        return [facet.values[code] for code in np.unique(facet.codes[rows]).tolist()]

    def capability(self, path: tuple[str, ...]) -> Facet:
        """One capability of every pool, as a column."""
        return self.facets.get(path, lambda pool: look_up(pool.capabilities, path))

    def _put(self, kind: str, key: str, value: Any) -> Any:
        records = self._records[kind]
        old = records.get(key)
        if value is not None:
            records[key] = value
        elif old is not None:
            del records[key]
        if kind == CLAIM:
            if key in self.pools:
                self._write_figures(self.grid.rows[key], self.pools[key])
        elif kind == RECEIPT:
            if old is not None:
                _discard(self.receipts_of, old.pool, key)
            if value is not None:
                self.receipts_of.setdefault(value.pool, set()).add(key)
        elif kind == POOL:
            self._pool_changed(old, value)
        elif kind == REPORT:
            for name in self.pools_of.get(key, ()):
                self.grid.data["reported_at"][self.grid.rows[name]] = value.at if value else 0
        elif kind == SERVICE:
            self._service_changed(key, old, value)
        return old

    def _pool_changed(self, old: Pool | None, new: Pool | None) -> None:
        if new is not None:
            if old is None:
                self.grid.append(new.name)
                self.pools_of.setdefault(new.backend, set()).add(new.name)
            self._write_row(new)
        elif old is not None:
            self.grid.remove(old.name)
            _discard(self.pools_of, old.backend, old.name)

    def _service_changed(
        self, name: str, old: BackendService | None, new: BackendService | None
    ) -> None:
        if old is not None:
            _discard(self.members, old.cluster or name, name)
        if new is not None:
            self.members.setdefault(new.cluster or name, set()).add(name)
        for backend in {service.cluster or name for service in (old, new) if service}:
            members = [self.services[member] for member in sorted(self.members.get(backend, ()))]
            if members:
                self.statuses[backend] = _status(members)
            else:
                self.statuses.pop(backend, None)
            for pool in self.pools_of.get(backend, ()):
                self._write_row(self.pools[pool])

    def _write_row(self, pool: Pool) -> None:
        row, data = self.grid.rows[pool.name], self.grid.data
        report = self.reports.get(pool.backend)
        data["reported_at"][row] = report.at if report else 0
        data["usable"][row] = pool.fault is None and self.status(pool.backend).state == "up"
        self._write_figures(row, pool)
        self.facets.write(row, pool)

    def _write_figures(self, row: int, pool: Pool) -> None:
        figures, data = self.figures(pool), self.grid.data
        total, free = figures.total, figures.free
        data["total"][row] = total if isinstance(total, float) else _VAGUE_NUMBERS[total]
        data["free"][row] = free if isinstance(free, float) else _VAGUE_NUMBERS[free]
        data["total_word"][row] = total if isinstance(total, str) else ""
        data["free_word"][row] = free if isinstance(free, str) else ""
        data["allocated"][row] = figures.allocated
        data["provisioned"][row] = figures.provisioned
        data["volumes"][row] = figures.volumes
        data["reserved_percentage"][row] = figures.reserved_percentage
        room = data["room"][row] = figures.room()
        largest = data["largest"][row] = figures.largest(False, room)
        if figures.thin:
            room = figures.room(thick=True)
            largest = figures.largest(True, room)
        data["thick_room"][row], data["thick_largest"][row] = room, largest


def _status(members: list[BackendService]) -> BackendStatus:
    up = [member for member in members if member.state == "up"]
    zone = next((member.zone for member in (*up, *members) if member.zone), None)
    if up:
        return BackendStatus("up", zone)
    return BackendStatus(
        "disabled" if all(m.state == "disabled" for m in members) else "down", zone
    )


def _discard(index: dict[str, set[str]], key: str, item: str) -> None:
    index[key].discard(item)
    if not index[key]:
        del index[key]
