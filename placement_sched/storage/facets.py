"""Columns for whatever requests ask about: built on first use, then kept up row by row."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import numpy as np

from placement_sched.framework.table import Floats, Grid, Mask, Rows, read_only
from placement_sched.storage.capabilities import MISSING
from placement_sched.storage.expression.columns import FAILED, TEXT, Values, cell
from placement_sched.storage.records import Pool
from placement_sched.support.specs import as_number

T = TypeVar("T")
Reader = Callable[[Pool], Any]

# Requests choose what to ask, so all that is kept for them has a bound.
MAX_FACETS = 64
MAX_ANSWERS = 32


class Facet:
    """One property of every pool. Pools share few values, so a test runs once for each value."""

    def __init__(self, grid: Grid, read: Reader) -> None:
        self._grid, self._read = grid, read
        self.values: list[Any] = [MISSING]
        # False once a value is a list or an infinity, which `numbers` cannot stand for.
        self.is_flat = True
        self._has_text = False
        self._known: dict[tuple[type, Any], tuple[int, float, str]] = {
            (type(MISSING), MISSING): (0, FAILED, "")
        }
        self._by_value: dict[Hashable, list[Any]] = {}
        self._answers: dict[Hashable, Any] = {}
        self._layout = grid.layout
        self._keys = self._code, self._number, self._text = object(), object(), object()
        grid.define(self._code, 0, np.intp)
        grid.define(self._number, FAILED)
        grid.define(self._text, "", object)

    def write(self, row: int, pool: Pool) -> None:
        value = self._read(pool)
        code, number, text = self._known.get((type(value), value)) or self._learn(value)
        data = self._grid.data
        if data[self._code][row] != code:
            data[self._code][row], data[self._number][row] = code, number
            data[self._text][row] = text
            self._answers.clear()

    def _learn(self, value: Any) -> tuple[int, float, str]:
        number, text = cell(value)
        entry = self._known[type(value), value] = len(self.values), number, text
        self.values.append(value)
        self._has_text |= number == TEXT
        if isinstance(value, tuple) or (number == TEXT and as_number(value) is not None):
            self.is_flat = False
        return entry

    def drop(self) -> None:
        for key in self._keys:
            self._grid.drop(key)

    @property
    def codes(self) -> Rows:
        """Each row's index in `values`."""
        return self._grid.views[self._code]

    @property
    def numbers(self) -> Floats:
        """Each row's value as a number; NaN or infinity where it is not one."""
        return self._grid.views[self._number]

    def operand(self, rows: Rows | slice) -> Values:
        texts = self._grid.views[self._text][rows] if self._has_text else None
        return Values(self.numbers[rows], texts)

    def by_value(self, key: Hashable, work: Callable[[Any], T]) -> list[T]:
        """Return `work(value)` for each of `values`. Results are cached under `key`."""
        done = self._by_value.get(key)
        if done is None:
            done = _keep(self._by_value, key, [], MAX_ANSWERS)
        done.extend([work(value) for value in self.values[len(done) :]])
        return done

    def answer(self, key: Hashable, work: Callable[..., T], *args: Any) -> T:
        """Return `work(*args)`, cached under `key` until a row changes."""
        if self._layout != self._grid.layout:
            self._layout = self._grid.layout
            self._answers.clear()
        found: T | None = self._answers.get(key)
        return _keep(self._answers, key, work(*args), MAX_ANSWERS) if found is None else found

    def where(self, key: Hashable, test: Callable[[Any], bool]) -> Mask:
        """Mark the rows whose value passes `test`, whose results are cached under `key`."""
        return read_only(np.array(self.by_value(key, test), np.bool_)[self.codes])


def _keep(cache: dict[Hashable, Any], key: Hashable, value: T, most: int) -> T:
    if len(cache) >= most:
        del cache[next(iter(cache))]
    cache[key] = value
    return value


class Facets:
    """The facets of one table, least recently used first."""

    def __init__(self, grid: Grid, pools: Mapping[str, Pool]) -> None:
        self._grid, self._pools = grid, pools
        self._live: dict[Hashable, Facet] = {}

    def get(self, key: Hashable, read: Reader) -> Facet:
        """Return the facet for `key`, building it if need be. The next call may evict it."""
        facet = self._live.pop(key, None)
        if facet is None:
            if len(self._live) >= MAX_FACETS:
                self._live.pop(next(iter(self._live))).drop()
            facet = Facet(self._grid, read)
            for row, name in enumerate(self._grid.names):
                facet.write(row, self._pools[name])
        self._live[key] = facet
        return facet

    def write(self, row: int, pool: Pool) -> None:
        # A figure that differs in every report leaves ever more old values behind.
        most = 2 * len(self._grid.names) + 256
        for key, facet in list(self._live.items()):
            facet.write(row, pool)
            if len(facet.values) > most:
                self._live.pop(key).drop()
