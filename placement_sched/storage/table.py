"""Pools as read-only columns, and one at a time: what storage plugins see."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from placement_sched.framework.table import Floats, Mask, Table, read_only
from placement_sched.storage.capabilities import meets, path_of
from placement_sched.storage.facets import Facet
from placement_sched.storage.figures import PoolFigures
from placement_sched.storage.index import PoolIndex
from placement_sched.support.specs import NUMERIC, numeric_bound


@dataclass(frozen=True, slots=True)
class PoolView:
    """One pool. `capabilities` are as reported; `figures` include the claims since."""

    name: str
    row: int
    backend: str
    zone: str | None
    capabilities: Mapping[str, Any]
    figures: PoolFigures


class PoolTable(Table):
    """All pools as columns, in GiB and with claims. They are valid during the plugin's call."""

    def __init__(self, index: PoolIndex) -> None:
        super().__init__(index.grid)
        self.index = index
        self._columns = index.grid.views

    @property
    def total(self) -> Floats:
        """Total capacity: infinity where the driver says `infinite`, and NaN for `unknown`."""
        return self._columns["total"]

    @property
    def free(self) -> Floats:
        """Free capacity: infinity for `infinite`, and NaN for `unknown` or null."""
        return self._columns["free"]

    @property
    def allocated(self) -> Floats:
        """The sum of the sizes of the volumes that the scheduler's service made."""
        return self._columns["allocated"]

    @property
    def provisioned(self) -> Floats:
        """The sum of the sizes of all volumes, whoever made them."""
        return self._columns["provisioned"]

    @property
    def volumes(self) -> Floats:
        """The number of volumes."""
        return self._columns["volumes"]

    def room(self, thick: bool = False) -> Floats:
        """What new volumes may still take; NaN where the figures do not say."""
        return self._columns["thick_room" if thick else "room"]

    def largest(self, thick: bool = False) -> Floats:
        """The largest volume that each pool admits; it may be negative or infinite."""
        return self._columns["thick_largest" if thick else "largest"]

    def in_zones(self, zones: tuple[str, ...]) -> Mask:
        """The pools whose backend is in one of these zones."""
        facet = self.index.facets.get("zone", self.index.zone_of)
        return facet.answer(zones, facet.where, zones, zones.__contains__)

    def at(self, places: Iterable[str]) -> Mask:
        """A new mask of these pools, and of all the pools of these backends."""
        return self.among(self.index.pools_at(places))

    def number(self, key: str) -> Floats:
        """A capability, named as in an extra spec; NaN where it is not a number."""
        numbers = self.index.capability(path_of(key) or (key,)).numbers
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def matching(self, key: str, spec: object) -> Mask | None:
        """The pools that meet an extra spec, or None if its key names no capability."""
        path = _path_of(key)
        if path is None:
            return None
        facet = self.index.capability(path)
        return facet.answer(("spec", spec), _matching, facet, path, spec)

    def views(self, rows: Iterable[int]) -> Iterator[PoolView]:
        index, names = self.index, self.grid.names
        for row in rows:
            pool = index.pools[names[row]]
            zone, figures = index.zone_of(pool), index.figures(pool)
            yield PoolView(pool.name, row, pool.backend, zone, pool.capabilities, figures)


_path_of = functools.lru_cache(maxsize=1024)(path_of)


def _matching(facet: Facet, path: tuple[str, ...], spec: object) -> Mask:
    comparison = numeric_bound(spec)
    if comparison is None or not facet.is_flat:
        return facet.where(("spec", spec), lambda value: meets(path, value, spec))
    sign, bound = comparison
    return read_only(NUMERIC[sign](facet.numbers, bound) & np.isfinite(facet.numbers))
