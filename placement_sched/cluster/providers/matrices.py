"""The providers of all hosts as arrays, with one line for each position and one column a host."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placement_sched.cluster.providers.accounts import SHARED, ProviderAccounts
from placement_sched.cluster.providers.limits import NO_BOUNDS, Supplier
from placement_sched.framework.table import Grid, Mask

# Requests choose the traits and classes that get a matrix, so there has to be an end to them.
_MAX_MATRICES = 128

# Each kind of matrix, from a class's capacity, limit and what is free of it, in exact steps.
_AMOUNTS: Mapping[str, Callable[[int, int, int], int]] = {
    "capacity": lambda capacity, limit, free: capacity,
    "limit": lambda capacity, limit, free: limit,
    "free": lambda capacity, limit, free: free,
    # The largest single demand that fits now, and that would fit were the provider empty.
    "room": lambda capacity, limit, free: min(free, capacity),
    "most": lambda capacity, limit, free: min(limit, capacity),
}
_FACTS: Mapping[str, Callable[[Supplier, Any], bool]] = {
    "trait": lambda supplier, trait: trait in supplier.traits,
    "under": lambda supplier, line: line in supplier.above,
    "shared": lambda supplier, _: supplier.shared,
}


class ProviderMatrices:
    """A matrix is filled on first use. After that, a read writes only the cells that changed."""

    def __init__(self, accounts: ProviderAccounts, grid: Grid) -> None:
        self._accounts, self._grid = accounts, grid
        self._matrices: dict[tuple[str, Any], NDArray[Any]] = {}
        # The host that each column was written for, and the position of each of its providers.
        self._names: list[str] = []
        self._lines: dict[str, Mapping[str, int]] = {}
        self._shape, self._layout = (0, 0), -1
        # Whatever follows from the providers' facts. It is emptied when one changes.
        self._derived: dict[Any, Any] = {}

    def copy(self, accounts: ProviderAccounts, grid: Grid) -> "ProviderMatrices":
        other = ProviderMatrices(accounts, grid)
        vars(other).update(
            _matrices={key: matrix.copy() for key, matrix in self._matrices.items()},
            _names=self._names.copy(),
            _lines=self._lines.copy(),
            _shape=self._shape,
        )
        return other

    def get(self, kind: str, subject: Any) -> NDArray[Any]:
        """Amounts of a class, or a fact, for each provider. Do not change the result."""
        self.refresh()
        if (kind, subject) not in self._matrices:
            if len(self._matrices) >= _MAX_MATRICES:
                del self._matrices[next(iter(self._matrices))]
            self._matrices[kind, subject] = self._filled(kind, subject)
        return self._matrices[kind, subject][:, : len(self._names)]

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape[0], len(self._names)

    def lines(self, *classes: str) -> slice:
        """The lines outside which no provider offers all of these classes."""
        if ("lines", classes) not in self._derived:
            offered = [self.get("capacity", cls).any(axis=1) for cls in classes]
            found = np.flatnonzero(np.all(offered, axis=0)).tolist()
            span = slice(found[0], found[-1] + 1) if found else slice(0, 0)
            self._remember(("lines", classes), span)
        lines: slice = self._derived["lines", classes]
        return lines

    def offering(self, cls: str) -> Mask:
        """The hosts that have or reach a provider of this class."""
        if ("offering", cls) not in self._derived:
            self._remember(("offering", cls), self.get("capacity", cls).any(axis=0))
        mask: Mask = self._derived["offering", cls]
        return mask

    def reaching(self, shared: str) -> Mask:
        """The hosts that reach a shared provider."""
        found = np.zeros(self._shape[1], np.bool_)
        if supplier := self._accounts.shared_suppliers().get(shared):
            for reaching in self._cells(supplier).values():
                found |= reaching
        return found[: len(self._names)]

    def _remember(self, key: object, value: object) -> None:
        if len(self._derived) >= 8 * _MAX_MATRICES:
            self._derived.clear()
        self._derived[key] = value

    def refresh(self) -> None:
        """Catch up with the accounts. An interrupt leaves the rest for the next call."""
        accounts = self._accounts
        if accounts.changed_hosts or self._layout != self._grid.layout:
            self._rewrite_hosts()
        if accounts.changed_shared:
            self._derived.clear()
            for name in accounts.changed_shared:
                self._write_shared(name, None)
            accounts.changed_shared.clear()
        if accounts.changed_use:
            for host, name, cls in accounts.changed_use:
                if host == SHARED:
                    self._write_shared(name, cls)
                elif supplier := accounts.own(host).get(name):
                    where = self._lines[host][name], self._grid.rows[host]
                    for kind in ("free", "room"):
                        if (matrix := self._matrices.get((kind, cls))) is not None:
                            matrix[where] = self._value(kind, cls, host, supplier)
        accounts.changed_use = set()

    def _rewrite_hosts(self) -> None:
        accounts, grid = self._accounts, self._grid
        self._derived.clear()
        if self._names != grid.names:
            padded = self._names + [""] * len(grid.names)
            moved = (new for old, new in zip(padded, grid.names, strict=False) if old != new)
            accounts.changed_hosts.update(moved)
        changed = {name: accounts.of(name) for name in accounts.changed_hosts if name in grid.rows}
        self._make_room(max(map(len, changed.values()), default=0), len(grid.names))
        positions: dict[tuple[str, ...], Mapping[str, int]] = {}
        for name, suppliers in changed.items():
            if (names := tuple(suppliers)) not in positions:
                positions[names] = {each: line for line, each in enumerate(names)}
            self._lines[name] = positions[names]
            for (kind, subject), matrix in self._matrices.items():
                matrix[:, grid.rows[name]] = self._column(kind, subject, name)
        for name in self._lines.keys() - grid.rows.keys():
            del self._lines[name]
        self._names, self._layout = grid.names.copy(), grid.layout
        accounts.changed_hosts.clear()

    def _make_room(self, lines: int, columns: int) -> None:
        height, width = self._shape
        if lines > height or columns > width:
            shape = max(lines, height), width if columns <= width else max(columns, 2 * width)
            padding = ((0, shape[0] - height), (0, shape[1] - width))
            grown = {key: np.pad(matrix, padding) for key, matrix in self._matrices.items()}
            self._matrices, self._shape = grown, shape

    def _filled(self, kind: str, subject: Any) -> NDArray[Any]:
        matrix: NDArray[Any] = np.zeros(self._shape, np.float64 if kind in _AMOUNTS else np.bool_)
        if self._names:
            columns = [self._column(kind, subject, name) for name in self._names]
            matrix[:, : len(columns)] = np.array(columns, matrix.dtype).T
        return matrix

    def _column(self, kind: str, subject: Any, host: str) -> list[int]:
        column = [self._value(kind, subject, host, s) for s in self._accounts.of(host).values()]
        return column + [0] * (self._shape[0] - len(column))

    def _value(self, kind: str, subject: Any, host: str, supplier: Supplier) -> int:
        if kind in _FACTS:
            return _FACTS[kind](supplier, subject)
        capacity, _, limit = supplier.bounds.get(subject, NO_BOUNDS)
        free = self._accounts.free(host, supplier, subject) if limit else 0
        return _AMOUNTS[kind](capacity, limit, free)

    def _write_shared(self, name: str, cls: str | None) -> None:
        """Write one shared provider's cells for all its hosts: of one class, or all of them."""
        supplier = self._accounts.shared_suppliers().get(name)
        if supplier is None:
            return
        for (kind, subject), matrix in self._matrices.items():
            if cls is None or (subject == cls and kind in ("free", "room")):
                value = matrix.dtype.type(self._value(kind, subject, SHARED, supplier))
                for line, reaching in self._cells(supplier).items():
                    np.copyto(matrix[line], value, where=reaching)

    def _cells(self, supplier: Supplier) -> Mapping[int, Mask]:
        name, rows = supplier.provider.name, self._grid.rows
        if ("cells", name) not in self._derived:
            found: dict[int, Mask] = {}
            for host in rows.keys() & supplier.provider.hosts:
                if (line := self._lines[host][name]) not in found:
                    found[line] = np.zeros(self._shape[1], np.bool_)
                found[line][rows[host]] = True
            self._remember(("cells", name), found)
        cells: Mapping[int, Mask] = self._derived["cells", name]
        return cells
