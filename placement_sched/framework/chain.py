"""The one chain: filter and weigh the rows of any table."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from placement_sched.exceptions import PluginError
from placement_sched.framework.answers import BOOL, FLOAT, call, call_each, checked, truths
from placement_sched.framework.lazy import SlowFilters, leaders
from placement_sched.framework.plugin import Filter, Weigher
from placement_sched.framework.table import Floats, Grid, Mask, Table
from placement_sched.support.loader import failure

# Totals this close are equal, and the first name wins.
TIE = 1e-9

AnyFilter = Filter[Any, Any, Any]
AnyWeigher = Weigher[Any, Any, Any]


class Follower(NamedTuple):
    """Something that moves along with the request, unless it is in the chosen row already."""

    name: str
    request: Any
    row: int | None


class Objection(NamedTuple):
    """The rows that one filter refuses, for the request itself or for one follower."""

    filter: str
    rows: Mask
    request: Any
    follower: str | None


def _is_fast(plugin: object, base: type, fast: str, easy: str) -> bool:
    """Whether to use a plugin's fast form. The form of the most derived class is the one used."""
    for kind in type(plugin).__mro__:
        if kind is not base and (fast in vars(kind) or easy in vars(kind)):
            return fast in vars(kind)
    return False


class Chain:
    """Filters and weighers by name. It keeps no state between calls.

    `left` is always the mask of the rows still in the running, and None means every row.
    """

    def __init__(
        self,
        filters: Mapping[str, AnyFilter],
        weighers: Mapping[str, AnyWeigher],
        multipliers: Mapping[str, float],
    ) -> None:
        self.filters, self.weighers = dict(filters), dict(weighers)
        self.multipliers = {name: multipliers.get(name, 1.0) for name in weighers}
        self._fast = [
            (name, plugin.filter_hosts)
            for name, plugin in filters.items()
            if _is_fast(plugin, Filter, "filter_hosts", "host_passes")
        ]
        self._easy = [name for name in filters if name not in dict(self._fast)]
        self._scorers = [
            (name, plugin, _is_fast(plugin, Weigher, "weigh_hosts", "weigh_host"))
            for name, plugin in weighers.items()
        ]
        self._has_easy_weigher = not all(fast for _, _, fast in self._scorers)

    def only(self, keep: Callable[[Any], bool]) -> "Chain":
        """A chain of the plugins for which `keep` is true."""
        return type(self)(
            {name: plugin for name, plugin in self.filters.items() if keep(plugin)},
            {name: plugin for name, plugin in self.weighers.items() if keep(plugin)},
            self.multipliers,
        )

    def passing(self, table: Table, request: Any, followers: Sequence[Follower] = ()) -> Mask:
        """A new mask of the rows that every filter lets through."""
        left = self._fast_left(table, request, followers)
        left = np.ones(len(table), BOOL) if left is None else left.copy()
        if self._easy:
            passed = self._easy_left(table, request, followers, np.flatnonzero(left).tolist())
            left[:] = False
            left[passed] = True
        return left

    def screen(
        self, table: Table, request: Any, followers: Sequence[Follower] = ()
    ) -> tuple[Mask | None, SlowFilters | None]:
        """Run the fast filters, and put the easy ones off until `best` or `ranked` needs them.

        Hand both results on together. The mask may be changed only if there are slow filters.
        """
        if not self._easy:
            return self._fast_left(table, request, followers), None
        if self._has_easy_weigher:
            # An easy weigher looks at every host that is left, and must see no refused one.
            return self.passing(table, request, followers), None
        left = self._fast_left(table, request, followers)
        slow = SlowFilters(partial(self._easy_left, table, request, followers))
        return np.ones(len(table), BOOL) if left is None else left.copy(), slow

    def _fast_left(self, table: Table, request: Any, followers: Sequence[Follower]) -> Mask | None:
        left: Mask | None = None
        for name, run in self._fast:
            try:
                answer: Any = run(table, request)
            except Exception as error:
                raise failure(f"filter {name!r}", error) from error
            if answer is None:
                continue
            shape = (len(table),) if left is None else left.shape
            if type(answer) is not np.ndarray or answer.dtype is not BOOL or answer.shape != shape:
                answer = checked(f"filter {name!r}", answer, shape, BOOL)
            left = answer if left is None else left & answer
        for follower in followers:
            for name, _ in self._fast:
                if not self.filters[name].whole_group:
                    refused = self._fast_refusal(name, table, follower)
                    if refused is not None:
                        left = ~refused if left is None else left & ~refused
        return left

    def _fast_refusal(self, name: str, table: Table, case: Follower) -> Mask | None:
        title = f"filter {name!r}"
        answer = call(title, self.filters[name].filter_hosts, table, case.request)
        if answer is None:
            return None
        refused = ~checked(title, answer, (len(table),), BOOL)
        if case.row is not None:
            refused[case.row] = False
        return refused

    def _easy_refusal(self, name: str, table: Table, case: Follower, rows: list[int]) -> list[int]:
        title, rows = f"filter {name!r}", [row for row in rows if row != case.row]
        answers = call_each(title, self.filters[name].host_passes, table, rows, case.request)
        return list(itertools.compress(rows, ~truths(title, answers)))

    def _easy_left(
        self, table: Table, request: Any, followers: Sequence[Follower], rows: list[int]
    ) -> list[int]:
        for name in self._easy:
            for case in self._cases(name, request, followers):
                refused = set(self._easy_refusal(name, table, case, rows))
                rows = [row for row in rows if row not in refused]
        return rows

    def _cases(self, name: str, request: Any, followers: Sequence[Follower]) -> list[Follower]:
        """Whom a filter is asked about: the request itself, and perhaps each follower."""
        return [Follower("", request, None), *(() if self.filters[name].whole_group else followers)]

    def objections(
        self,
        table: Table,
        request: Any,
        followers: Sequence[Follower] = (),
        *,
        ask_about: Mask | None = None,
    ) -> list[Objection]:
        """What each filter refuses.

        Easy filters are asked about the rows still left, or else about all of `ask_about`.
        """
        left = np.ones(len(table), BOOL)
        found = []
        for name in (*dict(self._fast), *self._easy):
            for case in self._cases(name, request, followers):
                if name in self._easy:
                    asked = np.flatnonzero(left if ask_about is None else ask_about).tolist()
                    rows = np.zeros(len(table), BOOL)
                    rows[self._easy_refusal(name, table, case, asked)] = True
                elif (refused := self._fast_refusal(name, table, case)) is not None:
                    rows = refused
                else:
                    continue
                if np.count_nonzero(rows):
                    left &= ~rows
                    found.append(Objection(name, rows, case.request, case.name or None))
        return found

    def reason(self, table: Table, objection: Objection, row: int) -> str:
        """The objection to one row, in words."""
        (view,) = table.views([row])
        word = self.filters[objection.filter].reason
        text = str(call(f"filter {objection.filter!r}", word, view, objection.request))
        return f"{objection.follower} would have to follow: {text}" if objection.follower else text

    def shortfall(self, table: Table, objection: Objection) -> Floats | float:
        title, measure = f"filter {objection.filter!r}", self.filters[objection.filter].shortfall
        answer = call(title, measure, table, objection.request)
        return 1.0 if answer is None else checked(title, answer, (len(table),), FLOAT)

    def scores(self, table: Table, request: Any, left: Mask | None) -> dict[str, Floats]:
        """Each weigher's scaled and multiplied values. Rows outside `left` mean nothing."""
        return {
            name: (values - low) * factor
            for name, values, low, factor in self.weigh(table, request, left)
        }

    def best(
        self, table: Table, request: Any, left: Mask | None, slow: SlowFilters | None = None
    ) -> int:
        """The row with the highest total. At least one row that is left must pass."""
        grid, total, unit = table.grid, None, 1.0
        lines: tuple[Floats, ...] = ()
        for _, values, low, factor in self.weigh(table, request, left, slow):
            if not factor:
                continue
            if not -1e3 < low * factor < 1e3:  # a shift changes no ranking, but saves precision
                values = values - low
            if total is None:
                # Counting in the first weigher's own units saves a pass over the rows.
                total, unit = (values, factor) if factor > 0 else (-values, -factor)
            else:
                lines = lines or grid.spare()
                lines[2][()] = factor / unit
                total = np.add(total, np.multiply(values, lines[2], lines[1]), lines[0])
        if total is None:
            total = np.zeros(len(table))
        return _winner(grid, total, TIE / unit, left, slow)

    def ranked(
        self,
        table: Table,
        request: Any,
        left: Mask,
        limit: int | None = None,
        slow: SlowFilters | None = None,
    ) -> list[tuple[int, float]]:
        """The best rows with their totals, starting with the one that `best` gives."""
        grid, total = table.grid, np.zeros(len(table))
        for _, values, low, factor in self.weigh(table, request, left, slow):
            total += (values - low) * factor
        count = len(table) if limit is None else limit
        first = _winner(grid, total, TIE, left, slow)
        rows = [first, *(row for row in leaders(grid, total, left, count, slow) if row != first)]
        return list(zip(rows[:count], total[rows[:count]].tolist(), strict=True))

    def weigh(
        self, table: Table, request: Any, left: Mask | None, slow: SlowFilters | None = None
    ) -> list[tuple[str, Floats, float, float]]:
        """For each weigher that answers: its values, the one that scores 0, and their factor."""
        grid, weighed = table.grid, []
        shape, unguarded = (len(grid.names),), grid.views.unguarded
        for name, plugin, fast in self._scorers:
            if not fast:
                rows = np.ones(shape, BOOL) if left is None else left
                asked = np.flatnonzero(rows).tolist()
                answers = call_each(f"weigher {name!r}", plugin.weigh_host, table, asked, request)
                values: Any = np.zeros(shape)
                values[rows] = checked(f"weigher {name!r}", answers, (len(answers),), FLOAT)
            else:
                try:
                    values = plugin.weigh_hosts(table, request)
                except Exception as error:
                    raise failure(f"weigher {name!r}", error) from error
                if values is None:
                    continue
            if type(values) is not np.ndarray or values.dtype is not FLOAT or values.shape != shape:
                values = checked(f"weigher {name!r}", values, shape, FLOAT)
            values = unguarded.get(id(values), values)
            if slow is not None and left is not None:
                slow.settle(grid, values, left)
                if plugin.scale in ("range", "reversed"):
                    slow.settle(grid, -values, left)
            # The extreme of all rows is usually one that is left, which saves a masked pass.
            # Both searches stop at a NaN, so they are the check for it too.
            row = values.argmax()
            high = values.item(row) if left is None or left[row] else float(values[left].max())
            low, scale = 0.0, plugin.scale
            if scale == "range" or scale == "reversed":
                row = values.argmin()
                low = values.item(row) if left is None or left[row] else float(values[left].min())
            span = high - low
            if not math.isfinite(span):
                raise PluginError(f"weigher {name!r} returned NaN or infinity")
            factor = 1.0 if scale == "none" else 1 / span if span > 1e-100 else 0.0
            if scale == "reversed":
                low, factor = high, -factor
            weighed.append((name, values, low, factor * self.multipliers[name]))
        return weighed


def _winner(
    grid: Grid, total: Floats, tie: float, left: Mask | None, slow: SlowFilters | None
) -> int:
    """Of the passing rows within `tie` of the highest total, the first by name."""
    if slow is not None and left is not None:
        slow.settle(grid, total, left)
    row = int(total.argmax())
    if left is not None and not left[row]:
        total = np.where(left, total, -np.inf)
        row = int(total.argmax())
    if slow is None and grid.beats_earlier_names(total, row, tie):
        return row
    ties = total >= total.item(row) - tie
    if left is None:
        return grid.first(ties)
    first = grid.first(ties := ties & left)
    if slow is None or slow.first([first], left):
        return first
    order = grid.by_name()
    return slow.first(order[ties[order]], left)[0]
