"""Ask slow filters about as few rows as possible, and still get the same answer.

A row matters only if it could win, or if it sets the scale of a weigher. So rows are asked about
from the best downwards, until enough have passed.
"""

from collections.abc import Callable

import numpy as np

from placement_sched.framework.table import Floats, Grid, Mask, Rows

# Each time a batch of rows was not enough, the next is this many times larger.
_GROWTH = 4


class SlowFilters:
    """One request's slow filters, with the answers that they have given so far."""

    def __init__(self, ask: Callable[[list[int]], list[int]]) -> None:
        """`ask(rows)` returns those of the rows that pass."""
        self._ask = ask
        self._passed: set[int] = set()
        self._refused: set[int] = set()

    def first(self, rows: Rows | list[int], left: Mask, count: int = 1) -> list[int]:
        """The first `count` of these rows that pass. Those found to fail are taken from `left`."""
        found: list[int] = []
        start, size = 0, count
        while len(found) < count and start < len(rows):
            batch = [int(row) for row in rows[start : start + size]]
            if new := [r for r in batch if r not in self._passed and r not in self._refused]:
                self._passed.update(self._ask(new))
                self._refused.update(row for row in new if row not in self._passed)
            for row in batch:
                if row in self._passed:
                    found.append(row)
                else:
                    left[row] = False
            start, size = start + size, size * _GROWTH
        return found[:count]

    def any_pass(self, left: Mask) -> bool:
        row = int(left.argmax())
        if left[row] and self.first([row], left):
            return True
        return bool(self.first(np.flatnonzero(left), left))

    def settle(self, grid: Grid, values: Floats, left: Mask) -> None:
        """Take refused rows from `left` until a row that passes has its highest value."""
        row = int(values.argmax())
        if not left[row]:
            values = np.where(left, values, -np.inf)
            row = int(values.argmax())
        top = values.item(row)
        if any(values.item(other) == top and left[other] for other in self._passed):
            return
        for _ in range(3):  # a few tries one by one are quicker than a partial sort
            if left[row] and self.first([row], left):
                return
            values = np.where(left, values, -np.inf)
            row = int(values.argmax())
        # A row with a NaN comes first: if it passes, the weigher is at fault.
        leaders(grid, np.where(np.isnan(values), np.inf, values), left, 1, self)


def leaders(
    grid: Grid, values: Floats, left: Mask, count: int, slow: SlowFilters | None = None
) -> list[int]:
    """The `count` passing rows of `left` with the highest values; equal ones go by name."""
    size, order = count if slow is None else count * _GROWTH, grid.by_name()
    while True:
        contenders = values[left]
        if size < len(contenders):
            contenders.partition(-size)
            rows = order[(left & (values >= contenders[-size]))[order]]
        else:
            rows = order[left[order]]
        rows = rows[np.argsort(-values[rows], kind="stable")]
        found: list[int] = rows[:count].tolist() if slow is None else slow.first(rows, left, count)
        if len(found) == count or size >= len(contenders):
            return found
        size *= _GROWTH * _GROWTH
