"""Named rows with NumPy columns: what host tables and pool tables are made of."""

import abc
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def aligned(size: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """An empty array that starts on a cache line, where vector instructions run fastest."""
    kind = np.dtype(dtype)
    if kind.hasobject:
        return np.empty(size, kind)
    raw = np.empty(size * kind.itemsize + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size * kind.itemsize].view(kind)


class _Views(dict[Hashable, NDArray[Any]]):
    """Read-only columns cut to the table's length, made on first use."""

    def __init__(self, data: dict[Hashable, NDArray[Any]], names: list[str]) -> None:
        self._data, self._names = data, names
        # By the id of each view, the same memory without the guard. NumPy copies a read-only
        # array before it looks for its extremes, which doubles the time.
        self.unguarded: dict[int, NDArray[Any]] = {}

    def __missing__(self, key: Hashable) -> NDArray[Any]:
        column = self._data.get(key)
        if column is None:
            return read_only(np.zeros(len(self._names)))
        view = self[key] = read_only(column[: len(self._names)])
        self.unguarded[id(view)] = column[: len(self._names)]
        return view

    def forget(self, key: Hashable) -> None:
        self.unguarded.pop(id(self.get(key)), None)
        self.pop(key, None)

    def clear(self) -> None:
        self.unguarded.clear()
        super().clear()


class Grid:
    """Named rows, and a NumPy column for each key.

    Adding and removing a row take constant time, so rows are in no lasting order.
    The owner writes `data[key][row]`; readers get `views[key]`, or zeros if there is no such key.
    """

    def __init__(self, room: int = 0) -> None:
        self.names: list[str] = []
        self.rows: dict[str, int] = {}
        self.data: dict[Hashable, NDArray[Any]] = {}
        self.views = _Views(self.data, self.names)
        # Goes up when rows come or go: anything that remembers row numbers is then stale.
        self.layout = 0
        self._fills: dict[Hashable, Any] = {}
        self._room = max(room, 8)
        self._in_name_order = True
        self._by_name: Rows | None = None
        self._spare: tuple[Floats, Floats, Floats] | None = None
        self._name_column: NDArray[Any] | None = None

    def define(self, key: Hashable, fill: Any = 0.0, dtype: DTypeLike = np.float64) -> None:
        """Add a column in which every row, now or later, starts as `fill`."""
        column = self.data[key] = aligned(self._room, dtype)
        column.fill(fill)
        self._fills[key] = fill
        self.views.forget(key)

    def drop(self, key: Hashable) -> None:
        del self.data[key], self._fills[key]
        self.views.forget(key)

    def append(self, name: str) -> int:
        row = len(self.names)
        if row == self._room:
            self._room *= 2
            for key, old in list(self.data.items()):
                self.define(key, self._fills[key], old.dtype)
                self.data[key][:row] = old
        if row and name < self.names[-1]:
            self._in_name_order = False
        self.names.append(name)
        self.rows[name] = row
        self._rows_changed()
        return row

    def remove(self, name: str) -> str | None:
        """Remove a row. The last row takes its number; return that row's name, if any moved."""
        row, last = self.rows.pop(name), len(self.names) - 1
        for key, column in self.data.items():
            column[row] = column[last]
            column[last] = self._fills[key]
        moved = self.names.pop()
        self._rows_changed()
        if row == last:
            return None
        self.names[row], self.rows[moved] = moved, row
        self._in_name_order = False
        return moved

    def _rows_changed(self) -> None:
        self.layout += 1
        self.views.clear()
        self._by_name = self._name_column = self._spare = None

    def spare(self) -> tuple[Floats, Floats, Floats]:
        """Two work columns for the chain, and a cell, which NumPy reads faster than a float."""
        if self._spare is None:
            self._spare = aligned(len(self.names)), aligned(len(self.names)), np.zeros(())
        return self._spare

    def name_column(self) -> NDArray[Any]:
        if self._name_column is None:
            self._name_column = read_only(np.array(self.names, np.dtypes.StringDType()))
        return self._name_column

    def by_name(self) -> Rows:
        """The rows in string order of their names."""
        if self._by_name is None:
            order = sorted(range(len(self.names)), key=self.names.__getitem__)
            self._by_name = np.array(order, np.intp)
        return self._by_name

    def first(self, mask: Mask) -> int:
        """Of the rows in `mask`, the one whose name comes first."""
        if self._in_name_order or np.count_nonzero(mask) == 1:
            return int(mask.argmax())
        order = self.by_name()
        return int(order[mask[order].argmax()])

    def beats_earlier_names(self, values: Floats, row: int, by: float) -> bool:
        """A quick test that no row with an earlier name comes that close. False leaves it open."""
        if not self._in_name_order or not row:
            return self._in_name_order
        return bool(values.item(values[:row].argmax()) < values.item(row) - by)

    def copy(self) -> "Grid":
        other = Grid(self._room)
        other.names.extend(self.names)
        other.rows.update(self.rows)
        other._in_name_order = self._in_name_order
        for key, column in self.data.items():
            other.define(key, self._fills[key], column.dtype)
            other.data[key][:] = column
        return other


class Table(abc.ABC):
    """A read-only view of a grid. The chain and its plugins work on it."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._scratch: dict[Hashable, Floats] = {}

    def __len__(self) -> int:
        return len(self.grid.names)

    def __contains__(self, name: object) -> bool:
        return name in self.grid.rows

    @property
    def names(self) -> NDArray[Any]:
        return self.grid.name_column()

    def row(self, name: str) -> int:
        return self.grid.rows[name]

    def among(self, names: Iterable[str | None]) -> Mask:
        """A new mask that is true for these names. Unknown ones are left out."""
        rows, mask = self.grid.rows, np.zeros(len(self), np.bool_)
        mask[[rows[name] for name in names if name in rows]] = True
        return mask

    @abc.abstractmethod
    def views(self, rows: Iterable[int]) -> Iterator[Any]:
        """These rows one at a time, as the easy form of a plugin gets them."""

    def scratch(self, key: Hashable, lines: int) -> Floats:
        """A work array of `lines` by rows, the same one each time for the same `key`."""
        size, found = len(self.grid.names), self._scratch.get(key)
        if found is None or found.shape != (lines, size):
            stride = -(-size // 8) * 8
            found = self._scratch[key] = aligned(lines * stride).reshape(lines, stride)[:, :size]
        return found
