"""The columns that Nova's filters and weighers need, beside the host table's own."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placement_sched.framework.table import Floats, Mask, Table

# For each fact, the number that stands for each of its values. Numbers are never used again.
Codes = dict[str, dict[Hashable, int]]


class NovaColumns:
    """Reads and writes them on one table. A fork of the state has its own copy of each."""

    def __init__(self, table: Table, codes: Codes) -> None:
        self._grid, self._codes = table.grid, codes

    def __getitem__(self, key: Hashable) -> NDArray[Any]:
        """A column, or zeros if nothing was written to it."""
        return self._grid.views["nova", key]

    def write(self, row: int | list[int], values: Mapping[Any, Any], dtype: type = float) -> None:
        """Write a value to one row of each column, or a sequence of them to a list of rows."""
        for key, value in values.items():
            if ("nova", key) not in self._grid.data:
                self._grid.define(("nova", key), 0, dtype)
            self._grid.data["nova", key][row] = value

    def write_facts(self, row: int, facts: Mapping[str, Hashable]) -> None:
        """Write each value as a number that it shares with equal values only."""
        for fact, value in facts.items():
            codes = self._codes.setdefault(fact, {})
            self.write(row, {fact: codes.setdefault(value, len(codes) + 1)}, np.intp)

    def among(self, fact: str, values: Iterable[Hashable]) -> Mask:
        """A new mask of the rows where a fact has one of these values."""
        codes = self._codes.get(fact, {})
        return np.isin(self[fact], [codes[value] for value in values if value in codes])

    def shortfall(self, amounts: Mapping[str, int]) -> Floats:
        """For each row, the largest share of an amount that its node reports no room for."""
        worst = np.zeros(len(self._grid.names))
        for cls, amount in amounts.items():
            if ("nova", ("room", cls)) in self._grid.data:
                worst = np.maximum(worst, 1 - self["room", cls] / amount)
        return np.minimum(worst, 1)

    def per_kind(
        self, facts: Iterable[str], rows: Mask, ask: Callable[[int], Any], elsewhere: Any
    ) -> NDArray[Any]:
        """A column of answers, got by asking about one of `rows` for each mix of the facts."""
        numbers = np.flatnonzero(rows)
        kinds = np.zeros(len(numbers), np.int64)
        for fact in facts:
            kinds = (kinds << 32) + self[fact][numbers].astype(np.int64)
        _, firsts, kind_of = np.unique(kinds, return_index=True, return_inverse=True)
        answers = np.full(len(rows), elsewhere)
        answers[numbers] = np.array([ask(row) for row in numbers[firsts].tolist()])[kind_of]
        return answers
