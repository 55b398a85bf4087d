"""The one chain: filter and weigh the rows of any table."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement_sched.exceptions import PluginError
from placement_sched.framework.plugin import Filter, Weigher
from placement_sched.framework.table import Floats, Mask, Table, grid_of
from placement_sched.support.loader import failure

# Totals this close are equal, and the first name wins.
TIE = 1e-9

_BOOL, _FLOAT = np.dtype(np.bool_), np.dtype(np.float64)
AnyFilter = Filter[Any, Any, Any]
AnyWeigher = Weigher[Any, Any, Any]


class Follower(NamedTuple):
    """Something that comes along, unless the chosen row is the one where it already is."""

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
    """The form that the most derived class defines wins, so overriding either one works."""
    for kind in type(plugin).__mro__:
        if kind is not base and (fast in vars(kind) or easy in vars(kind)):
            return fast in vars(kind)
    return False


class Chain:
    """Keeps no state between calls. Throughout, a mask of None means every row."""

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

    def passing(self, table: Table, request: Any, followers: Sequence[Follower] = ()) -> Mask:
        """A new mask of the rows that every filter lets through."""
        left = self.left(table, request, followers)
        return np.ones(len(table), _BOOL) if left is None else left.copy()

    def left(self, table: Table, request: Any, followers: Sequence[Follower] = ()) -> Mask | None:
        """As `passing`, to read only; None if no filter had anything to say."""
        shape = (len(grid_of(table).names),)
        left: Mask | None = None
        if followers or self._easy:
            left = np.ones(shape, _BOOL)
            for objection in self.objections(table, request, followers):
                left &= ~objection.rows
            return left
        for name, run in self._fast:
            try:
                answer: Any = run(table, request)
            except Exception as error:
                raise failure(f"filter {name!r}", error) from error
            if answer is None:
                continue
            if type(answer) is not np.ndarray or answer.dtype is not _BOOL or answer.shape != shape:
                answer = _checked(f"filter {name!r}", answer, shape, _BOOL)
            left = answer if left is None else left & answer
        return left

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
        shape = (len(table),)
        left = np.ones(shape, _BOOL)
        found = []
        for name in (*dict(self._fast), *self._easy):
            plugin = self.filters[name]
            cases = [(None, request, None), *(() if plugin.whole_group else followers)]
            for follower, asked, already_at in cases:
                if name in self._easy:
                    rows = (left if ask_about is None else ask_about).copy()
                    if already_at is not None:
                        rows[already_at] = False
                    answers = _each(f"filter {name!r}", plugin.host_passes, table, rows, asked)
                    rows[rows] = ~_truths(f"filter {name!r}", answers)
                else:
                    answer = _call(f"filter {name!r}", plugin.filter_hosts, table, asked)
                    if answer is None:
                        continue
                    rows = ~_checked(f"filter {name!r}", answer, shape, _BOOL)
                    if already_at is not None:
                        rows[already_at] = False
                if np.count_nonzero(rows):
                    left &= ~rows
                    found.append(Objection(name, rows, asked, follower))
        return found

    def reason(self, table: Table, objection: Objection, row: int) -> str:
        """The objection to one row, in words."""
        (view,) = table.views([row])
        word = self.filters[objection.filter].reason
        text = str(_call(f"filter {objection.filter!r}", word, view, objection.request))
        return f"{objection.follower} would have to follow: {text}" if objection.follower else text

    def shortfall(self, table: Table, objection: Objection) -> Floats | float:
        title, measure = f"filter {objection.filter!r}", self.filters[objection.filter].shortfall
        answer = _call(title, measure, table, objection.request)
        return 1.0 if answer is None else _checked(title, answer, (len(table),), _FLOAT)

    def scores(self, table: Table, request: Any, left: Mask | None) -> dict[str, Floats]:
        """Each weigher's scaled and multiplied values. Rows outside `left` mean nothing."""
        return {
            name: (values - low) * factor
            for name, values, low, factor in self.weigh(table, request, left)
        }

    def best(self, table: Table, request: Any, left: Mask | None) -> int:
        """The row with the highest total, of at least one that is left."""
        total, unit = None, 1.0
        lines: tuple[Floats, ...] = ()
        for _, values, low, factor in self.weigh(table, request, left):
            if not factor:
                continue
            if not -1e3 < low * factor < 1e3:  # a shift changes no ranking, but saves precision
                values = values - low
            if total is None:
                # Counting in the first weigher's own units saves a pass over the rows.
                total, unit = values if factor > 0 else -values, abs(factor)
            else:
                lines = lines or grid_of(table).spare()
                total = np.add(total, np.multiply(values, factor / unit, lines[1]), lines[0])
        if total is None:
            return grid_of(table).first(np.ones(len(table), _BOOL) if left is None else left)
        row = total.argmax()
        if left is not None and not left[row]:
            total = np.where(left, total, -np.inf)
            row = total.argmax()
        ties = total >= total.item(row) - TIE / unit
        return grid_of(table).first(ties if left is None else ties & left)

    def weigh(
        self, table: Table, request: Any, left: Mask | None
    ) -> list[tuple[str, Floats, float, float]]:
        """For each weigher that answers: its values, the one that scores 0, and their factor."""
        shape, weighed = (len(grid_of(table).names),), []
        for name, plugin, fast in self._scorers:
            if not fast:
                rows = np.ones(shape, _BOOL) if left is None else left
                answers = _each(f"weigher {name!r}", plugin.weigh_host, table, rows, request)
                values: Any = np.zeros(shape)
                values[rows] = _checked(f"weigher {name!r}", answers, (len(answers),), _FLOAT)
            else:
                try:
                    values = plugin.weigh_hosts(table, request)
                except Exception as error:
                    raise failure(f"weigher {name!r}", error) from error
                if values is None:
                    continue
            if (
                type(values) is not np.ndarray
                or values.dtype is not _FLOAT
                or values.shape != shape
            ):
                values = _checked(f"weigher {name!r}", values, shape, _FLOAT)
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


def _call(title: str, method: Callable[[Any, Any], Any], subject: Any, request: Any) -> Any:
    try:
        return method(subject, request)
    except Exception as error:
        raise failure(title, error) from error


def _each(
    title: str, method: Callable[[Any, Any], Any], table: Table, rows: Mask, request: Any
) -> list[Any]:
    try:
        return [method(view, request) for view in table.views(np.flatnonzero(rows).tolist())]
    except Exception as error:
        raise failure(title, error) from error


def _truths(title: str, answers: list[Any]) -> Mask:
    # Going by truthiness would let through "no" and (False, "too hot").
    for kind in set(map(type, answers)):
        if not issubclass(kind, int | np.integer | np.bool_):
            raise PluginError(f"{title} returned a {kind.__name__}, not true or false")
    return np.fromiter(map(bool, answers), _BOOL, len(answers))


def _checked(title: str, answer: Any, shape: tuple[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    wanted = f"{shape[0]} {'booleans' if dtype is _BOOL else 'numbers'}, one per row"
    try:
        array = np.asarray(answer)
    except ValueError:
        raise PluginError(f"{title} must return {wanted}, not a ragged list") from None
    kinds = "b" if dtype is _BOOL else "biuf"
    if array.shape != shape or (array.size and array.dtype.kind not in kinds):
        raise PluginError(f"{title} must return {wanted}, not {array.dtype} of shape {array.shape}")
    return array.astype(dtype, copy=False)
