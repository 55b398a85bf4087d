"""The pools of Cinder's host manager as a table of ours, updated only where they change."""

import contextlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Mask, Rows
from placement_sched.model.fields import NOTHING
from placement_sched.openstack.cinder.capacity import room_of
from placement_sched.openstack.cinder.tracking import TrackedBackend, TrackedPool
from placement_sched.storage.capabilities import frozen
from placement_sched.storage.facets import Facet
from placement_sched.storage.figures import PoolFigures
from placement_sched.storage.records import POOL, SERVICE, BackendService, Pool
from placement_sched.storage.reports import read_figures
from placement_sched.storage.state import StorageState
from placement_sched.support.specs import as_number

# The figures that claims change or Cinder derives, which a pool's state has and its report lacks.
_CURRENT = (
    "total_capacity_gb",
    "free_capacity_gb",
    "allocated_capacity_gb",
    "provisioned_capacity_gb",
    "reserved_percentage",
    "max_over_subscription_ratio",
    "thin_provisioning_support",
)


class Reported(str):
    """A value of Cinder's, untouched, under its `repr`: hashable, and equal only to its like."""

    value: Any

    def __new__(cls, value: Any) -> "Reported":
        text = super().__new__(cls, repr(value))
        text.value = value
        return text


class PoolMirror(StorageState):
    """Cinder's host manager keeps the reports and claims. Callers see to locking."""

    def __init__(self, host_manager: Any, for_own_plugins: bool) -> None:
        """Our own plugins read each pool's capabilities and figures, which take time to copy."""
        super().__init__()
        self._for_own_plugins = for_own_plugins
        self._backends: dict[str, TrackedBackend] = host_manager.backend_state_map
        self._backends.clear()
        host_manager.backend_state_cls = TrackedBackend
        self.originals: dict[str, TrackedPool] = {}
        # Backends, and the pools of each, in Cinder's order, which breaks ties.
        self._listed: dict[str, list[str]] = {}
        self._order: Rows | None = None
        self.grid.define("available")
        self.grid.define("ratio")

    def catch_up(self) -> None:
        """Copy what has changed in the host manager since the last call."""
        for key in self._listed.keys() - self._backends.keys():
            self._list(key, [])
            self.put(SERVICE, key, None)
            del self._listed[key]
        for key, backend in self._backends.items():
            service = BackendService(zone=backend.service.get("availability_zone"))
            if service != self.services.get(key):
                self.put(SERVICE, key, service)
            if backend.has_news:
                self._list(key, [pool.backend_id for pool in backend.pools.values()])
            for pool in backend.pools.values() if backend.has_news else backend.changed:
                self._copy(backend, pool)
            backend.has_news = False
            backend.changed.clear()
        if list(self._listed) != list(self._backends):
            self._listed, self._order = {key: self._listed[key] for key in self._backends}, None

    def _list(self, backend: str, names: list[str]) -> None:
        if names == self._listed.get(backend):
            return
        for name in self.pools_of.get(backend, set()).difference(names):
            self.put(POOL, name, None)
            del self.originals[name]
        self._listed[backend], self._order = names, None

    def _copy(self, backend: TrackedBackend, pool: TrackedPool) -> None:
        name, capabilities, figures = pool.backend_id, NOTHING, PoolFigures()
        if self._for_own_plugins:
            with contextlib.suppress(InvalidInput):
                capabilities = frozen(pool.capabilities.data)
            with contextlib.suppress(InvalidInput):
                current = {key: getattr(pool, key) for key in _CURRENT}
                figures = read_figures({**capabilities, **current}, 1.0)
        self.originals[name] = pool
        record = Pool(name, backend.backend_id, backend.host, capabilities, figures, pool.fault)
        self.put(POOL, name, record)

    def _write_figures(self, row: int, pool: Pool) -> None:
        if self._for_own_plugins:
            super()._write_figures(row, pool)
        original, data = self.originals[pool.name], self.grid.data
        thin = room_of(original, thin=True)
        thick = room_of(original, thin=False) if original.thin_provisioning_support else thin
        data["room"][row], data["largest"][row], _, data["available"][row], data["ratio"][row] = (
            thin
        )
        data["thick_room"][row], data["thick_largest"][row] = thick.room, thick.largest
        data["allocated"][row] = as_number(original.allocated_capacity_gb) or 0.0
        data["provisioned"][row] = as_number(original.provisioned_capacity_gb) or 0.0

    def in_cinders_order(self, rows: Mask) -> Rows:
        """The numbers of these rows, in the order in which Cinder lists their pools."""
        if self._order is None:
            names = (name for names in self._listed.values() for name in names)
            self._order = np.fromiter(map(self.grid.rows.__getitem__, names), np.intp)
        return self._order[rows[self._order]]

    def originals_at(self, rows: Iterable[int]) -> list[TrackedPool]:
        """Cinder's objects for these rows."""
        return [self.originals[self.grid.names[row]] for row in rows]

    def column(self, key: Hashable, read: Callable[[TrackedPool], Any]) -> Facet:
        """What `read` finds in each of Cinder's objects, as a column of `Reported` values."""
        return self.facets.get(
            (Reported, key), lambda pool: Reported(read(self.originals[pool.name]))
        )
