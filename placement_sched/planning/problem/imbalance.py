"""Imbalance, and what a move would do to it.

A class's squared coefficient of variation is n * Q / S^2 - 1, where S is the sum of the n hosts'
shares and Q the sum of their squares. A move changes two shares, so it is judged in constant time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.model import Resource
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import SPLIT

# Keeps a class that nothing uses from dividing by zero.
_TINY = 1e-30
# An outlier is this many times the imbalance above the mean.
_FAR = 3


class ImbalanceMeter:
    """It does not watch the layout: tell it of each move. Arrays are class by host, or by unit."""

    def __init__(self, layout: Layout, classes: Sequence[str], basis: str, counted: Mask) -> None:
        self.layout, self.classes, self._by_usage = layout, classes, basis == "usage"
        capacity = np.array(
            [[h.capacity[cls] for h in layout.hosts] for cls in classes], np.float64
        )
        # What one core or byte adds to a host's share; 0 where the host lacks the class.
        self._per_amount = np.divide(1, capacity, np.zeros_like(capacity), where=capacity > 0)
        self._counted, self._weights = counted, self._per_amount * counted
        self._hosts: list[int] = np.count_nonzero(self._weights, axis=1).tolist()
        members = [member for unit in layout.units for member in unit.members]
        self._amounts = [np.array(self._amounts_of(members, cls), np.float64) for cls in classes]
        sizes = np.array([len(unit.members) for unit in layout.units], np.intp)
        self._owners = np.repeat(np.arange(len(sizes)), sizes)
        self._starts = np.array([host for unit in layout.units for host in unit.starts], np.intp)
        self.loads = self._summed(self._owners, len(layout.units))
        self.read()

    def _amounts_of(self, members: list[Resource], cls: str) -> list[float]:
        if self._by_usage:
            return [(m.state != "stopped") * m.usage.get(cls, m.demand[cls]) for m in members]
        always = self.layout.count_stopped
        return [m.demand[cls] if always or m.state != "stopped" else 0 for m in members]

    def _summed(self, keys: Rows, size: int) -> Floats:
        return np.array([np.bincount(keys, row, size) for row in self._amounts], np.float64)

    def read(self) -> None:
        """Start again from where the layout has every unit."""
        places = np.array(self.layout.places, np.intp)[self._owners]
        hosts = np.where(places == SPLIT, self._starts, places)
        self._used = self._summed(hosts, len(self.layout.names))
        self._changed()

    def move(self, index: int, source: int, target: int) -> None:
        """The layout has moved a unit."""
        if source == SPLIT:
            self.read()
            return
        load = self.loads[:, index]
        self._used[:, source] -= load
        self._used[:, target] += load
        self._changed()

    def _changed(self) -> None:
        self._shares = self._used * self._weights
        self._sums: list[float] = self._shares.sum(axis=1).tolist()
        self._squares: list[float] = (self._shares * self._shares).sum(axis=1).tolist()
        terms = map(self._term, self._hosts, self._sums, self._squares)
        # The imbalance, squared.
        self.score: float = max(sum(terms) - 1, 0.0)

    def _term(self, hosts: int, sums: Any, squares: Any) -> Any:
        return (hosts * squares + _TINY) / ((sums * sums + _TINY) * len(self.classes))

    @property
    def imbalance(self) -> float:
        return self.imbalance_over(self._counted)

    def imbalance_over(self, hosts: Mask) -> float:
        # Not from the sums, which lose digits where the hosts are nearly level.
        total = 0.0
        for used, per_amount in zip(self._used, self._per_amount, strict=True):
            if (shares := (used * per_amount)[hosts & (per_amount > 0)]).any():
                total += shares.var() / shares.mean() ** 2
        return round(float(np.sqrt(total / len(self.classes))), 12)

    def shares(self) -> list[dict[str, float]]:
        """For each host, the share that is taken of each class that it has."""
        shares = np.round(self._used * self._per_amount, 6) + 0.0
        return [
            {cls: share for cls, share in zip(self.classes, row, strict=True) if host.capacity[cls]}
            for host, row in zip(self.layout.hosts, shares.T.tolist(), strict=True)
        ]

    def gains(
        self, indexes: Rows | int, sources: Rows | int, targets: Rows | None = None
    ) -> Floats:
        """By how much the score falls if a unit moves: to each host, or to its own of `targets`."""
        ends = slice(None) if targets is None else targets
        gains: Any = self.score + 1
        for row, hosts in enumerate(self._hosts):
            load, shares, weights = self.loads[row][indexes], self._shares[row], self._weights[row]
            out, into = load * weights[sources], load * weights[ends]
            squares = self._squares[row] + out * (out - 2 * shares[sources])
            squares = squares + into * (into + 2 * shares[ends])
            term = self._term(hosts, self._sums[row] - out + into, squares)
            # It is never less, but for rounding when a class's whole load leaves the count.
            gains = gains - np.maximum(term, 1 / len(self.classes))
        return np.asarray(gains)

    def outliers(self) -> list[tuple[int, int]]:
        """The class and host of each share that is far above the rest, the farthest first."""
        means = np.maximum(np.array(self._sums) / np.maximum(self._hosts, 1), _TINY)
        above = self._shares / means[:, None] - 1
        found = np.argwhere(above > _FAR * self.score**0.5 + 1e-6).tolist()
        return sorted(((row, host) for row, host in found), key=lambda where: -above[where])

    def room_below(self, factor: float) -> Floats:
        """The load that each host can take before its share passes the mean by this factor."""
        means = np.array(self._sums) / np.maximum(self._hosts, 1)
        room = np.maximum(means[:, None] * factor - self._shares, 0)
        loads = np.full(room.shape, np.inf)
        np.divide(room, self._weights, loads, where=self._weights > 0)
        return loads

    def slopes(self) -> tuple[Floats, Floats]:
        """Adding load x to a host raises the score by about x * first + x^2 * second."""
        sums = np.array([total or np.inf for total in self._sums])[:, None]
        scale = np.array(self._hosts)[:, None] / (sums * sums * len(self.classes))
        level = np.array(self._squares)[:, None] / sums
        return 2 * scale * (self._shares - level) * self._weights, scale * self._weights**2
