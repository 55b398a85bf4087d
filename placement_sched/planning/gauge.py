"""Imbalance, and what a move would do to it.

A class's squared coefficient of variation is n * Q / S^2 - 1, where S is the sum of the n hosts'
shares and Q the sum of their squares. A move changes two shares, so it is judged in constant time.
"""

import functools
from collections.abc import Sequence

import numpy as np

from placement_sched.grid import Floats, Mask, Rows
from placement_sched.model import Resource
from placement_sched.planning.board import Board
from placement_sched.planning.unit import SPLIT

_TINY = 1e-12


class Gauge:
    """Follows no board by itself: tell it of each move. Arrays are class by host, or by unit."""

    def __init__(self, board: Board, classes: Sequence[str], basis: str, counted: Mask) -> None:
        self.board, self.classes, self._by_usage = board, classes, basis == "usage"
        capacity = np.array([[h.capacity[cls] for h in board.hosts] for cls in classes], np.float64)
        # What one core or byte adds to a host's share; 0 where the host lacks the class.
        self._per_amount = np.divide(1, capacity, np.zeros_like(capacity), where=capacity > 0)
        self._counted, self._weights = counted, self._per_amount * counted
        self._hosts = np.count_nonzero(self._weights, axis=1).astype(np.float64)
        members = [member for unit in board.units for member in unit.members]
        self._amounts = np.array(
            [[self._amount(m, cls) for m in members] for cls in classes], np.float64
        )
        self._owners = np.array([u.index for u in board.units for _ in u.members], np.intp)
        self._starts = np.array([host for unit in board.units for host in unit.starts], np.intp)
        self.loads = self._summed(self._owners, len(board.units))
        self.read()

    def _amount(self, resource: Resource, cls: str) -> float:
        if resource.state == "stopped":
            return resource.demand[cls] * (self.board.count_stopped and not self._by_usage)
        measured = self._by_usage and cls in resource.usage
        return (resource.usage if measured else resource.demand)[cls]

    def _summed(self, keys: Rows, size: int) -> Floats:
        return np.array([np.bincount(keys, row, size) for row in self._amounts], np.float64)

    def read(self) -> None:
        """Start again from where the board has every unit."""
        places = np.array(self.board.places, np.intp)[self._owners]
        self.used = self._summed(
            np.where(places == SPLIT, self._starts, places), len(self.board.names)
        )
        self._changed()

    def move(self, index: int, source: int, target: int) -> None:
        """The board has moved a unit."""
        if source == SPLIT:
            return self.read()
        self.used[:, source] -= self.loads[:, index]
        self.used[:, target] += self.loads[:, index]
        self._changed()

    def _changed(self) -> None:
        self._shares = self.used * self._weights
        self._sums = self._shares.sum(axis=1)
        self._squares = (self._shares * self._shares).sum(axis=1)
        # The imbalance, squared.
        self.score = float(
            functools.reduce(
                np.add, map(self._term, range(len(self.classes)), self._sums, self._squares)
            )
        )

    def _term(self, row: int, sums: Floats, squares: Floats) -> Floats:
        spread = np.maximum(self._hosts[row] * squares - sums * sums, 0)
        return spread / np.maximum(sums * sums * len(self.classes), _TINY)

    @property
    def imbalance(self) -> float:
        return self.imbalance_over(self._counted)

    def imbalance_over(self, hosts: Mask) -> float:
        # Not from the sums, which lose digits where the hosts are nearly level.
        total = 0.0
        for used, per_amount in zip(self.used, self._per_amount, strict=True):
            if (shares := (used * per_amount)[hosts & (per_amount > 0)]).any():
                total += shares.var() / shares.mean() ** 2
        return float(np.sqrt(total / len(self.classes)))

    def shares(self) -> list[dict[str, float]]:
        """For each host, the share that is taken of each class that it has."""
        shares = np.round(self.used * self._per_amount, 6) + 0.0
        return [
            {cls: share for cls, share in zip(self.classes, row, strict=True) if host.capacity[cls]}
            for host, row in zip(self.board.hosts, shares.T.tolist(), strict=True)
        ]

    def gains(
        self, indexes: Rows | int, sources: Rows | int, targets: Rows | None = None
    ) -> Floats:
        """By how much the score falls if a unit moves: to each host, or to its own of `targets`."""
        ends = slice(None) if targets is None else targets
        gains = np.float64(self.score)
        for row, (shares, weights) in enumerate(zip(self._shares, self._weights, strict=True)):
            load = self.loads[row][indexes]
            out, into = load * weights[sources], load * weights[ends]
            sums = (self._sums[row] - out) + into
            squares = self._squares[row] + out * (out - 2 * shares[sources])
            gains = gains - self._term(row, sums, squares + into * (into + 2 * shares[ends]))
        return np.asarray(gains)

    def slopes(self) -> tuple[Floats, Floats]:
        """Adding load x to a host raises the score by about x * first + x^2 * second."""
        sums = np.maximum(self._sums, _TINY)[:, None]
        scale = self._hosts[:, None] / (sums * sums * len(self.classes)) * (sums > _TINY)
        level = self._squares[:, None] / sums
        return 2 * scale * (self._shares - level) * self._weights, scale * self._weights**2
