"""Imbalance, and what a move would do to it.

A class's squared coefficient of variation is n * Q / S^2 - 1, where S is the sum of the n hosts'
shares and Q the sum of their squares. A move changes two shares, so it is judged in constant time.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.model import Resource
from placement_sched.model.fields import NO_AMOUNTS, NOTHING, Amounts
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import NOWHERE, SPLIT

# Keeps a class that nothing uses from dividing by zero.
_TINY = 1e-30
_EQUAL_SHARES = 1e-9
# An outlier is this many times the imbalance above the mean.
_FAR = 3
# A move is worth making only between hosts whose shares of some class are this far apart.
LEAST_GAP = 0.05
# From this mean share up, a class is busy, and evening it out is worth the most.
_BUSY = 0.5


class Measure(NamedTuple):
    """What counts as load: the resources' `demand` or their `usage`, in these classes."""

    classes: Sequence[str] = ("cpu", "memory")
    basis: str = "demand"
    # By id, figures that take the place of a running resource's own.
    loads: Mapping[str, Amounts] = NOTHING
    # By host, what it carries beyond its resources and its untracked use.
    overhead: Mapping[str, Amounts] = NOTHING


BY_DEMAND = Measure()


class ImbalanceMeter:
    """The imbalance of a layout over the `counted` hosts. Call `move` after each move of a unit.

    `score` is the imbalance squared, which is relative to the mean load. `deviation` is absolute:
    the sum of the squared distances of the hosts' shares from their mean, for a class that is
    not busy. Busy classes all count as if their mean were `_BUSY`.
    Arrays are class by host, or class by unit.
    """

    def __init__(self, layout: Layout, measure: Measure, counted: Mask) -> None:
        self.layout, self._measure = layout, measure
        self.classes = classes = measure.classes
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
        self._starts = np.array(
            [
                host
                for unit in layout.units
                for host in unit.starts or [NOWHERE] * len(unit.members)
            ],
            np.intp,
        )
        own = [
            (host.untracked, measure.overhead.get(host.name, NO_AMOUNTS)) for host in layout.hosts
        ]
        untracked = [[first[cls] + second[cls] for first, second in own] for cls in classes]
        self._untracked = np.array(untracked, np.float64)
        self.loads = self._summed(self._owners, len(layout.units))
        self.read()

    def _amounts_of(self, members: list[Resource], cls: str) -> list[float]:
        if self._measure.basis == "usage":
            amounts = [(m.state != "stopped") * m.usage.get(cls, m.demand[cls]) for m in members]
        else:
            always = self.layout.count_stopped
            amounts = [m.demand[cls] if always or m.state != "stopped" else 0 for m in members]
        if loads := self._measure.loads:
            for n, member in enumerate(members):
                if member.id in loads and member.state != "stopped":
                    amounts[n] = loads[member.id].get(cls, amounts[n])
        return amounts

    def _summed(self, keys: Rows, size: int) -> Floats:
        return np.array([np.bincount(keys, dim, size) for dim in self._amounts], np.float64)

    def read(self) -> None:
        """Start again from where the layout has every unit."""
        places = np.array(self.layout.places, np.intp)[self._owners]
        hosts = np.where(places == SPLIT, self._starts, places)
        size = len(self.layout.names)  # newcomers go into a column past the end
        used = self._summed(np.where(hosts < 0, size, hosts), size + 1)
        self._used = used[:, :size] + self._untracked
        self._changed()

    def move(self, index: int, source: int, target: int) -> None:
        """The layout has moved a unit."""
        if source < 0 or target < 0:
            self.read()
            return
        for dim, load in enumerate(self.loads[:, index].tolist()):
            self._used[dim, source] -= load
            self._used[dim, target] += load
        self._changed()

    def _changed(self) -> None:
        self._shares = self._used * self._weights
        self._doubled = self._shares + self._shares
        self._sums: list[float] = np.add.reduce(self._shares, 1).tolist()
        self._squares: list[float] = np.add.reduce(self._shares * self._shares, 1).tolist()
        self._terms: list[float] = list(map(self._term, self._hosts, self._sums, self._squares))
        self.score: float = max(sum(self._terms) - 1, 0.0)

    @property
    def _worths(self) -> list[float]:
        """For each class, the factor that turns its part of `score` into `deviation`."""
        return [
            hosts * len(self.classes) * min(total / max(hosts, 1), _BUSY) ** 2
            for hosts, total in zip(self._hosts, self._sums, strict=True)
        ]

    @property
    def most_worth(self) -> float:
        """The largest factor, of any class, that turns `score` into `deviation`."""
        return max(self._worths)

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
            {cls: share for cls, share in zip(self.classes, dim, strict=True) if host.capacity[cls]}
            for host, dim in zip(self.layout.hosts, shares.T.tolist(), strict=True)
        ]

    @property
    def deviation(self) -> float:
        terms = zip(self._terms, self._worths, strict=True)
        return sum((term - 1 / len(self.classes)) * worth for term, worth in terms)

    def is_level(self) -> bool:
        """Whether no two hosts are far enough apart for a move."""
        counted = (
            dim[weights > 0] for dim, weights in zip(self._shares, self._weights, strict=True)
        )
        return all(not len(shares) or np.ptp(shares) < LEAST_GAP - 1e-9 for shares in counted)

    def can_give(self) -> Mask:
        """The hosts that are far enough above some other for a move, in any class."""
        lowest = self._shares.min(axis=1, keepdims=True, where=self._weights > 0, initial=np.inf)
        above: Mask = np.logical_or.reduce(self._shares - lowest >= LEAST_GAP - 1e-9)
        return above

    def gains(
        self, indexes: Rows | int, sources: Rows | int, targets: Rows | None = None
    ) -> Floats:
        """By how much the score falls if a unit moves: to each host, or to its own of `targets`."""
        return self.gains_of([dim[indexes] for dim in self.loads], sources, targets)

    def gains_of(self, loads: Iterable[Any], sources: Rows | int, targets: Rows | None) -> Floats:
        """As `gains`, for a load in each class. A swap moves the difference of two loads."""
        gains: Any = self.score + 1
        for hosts, sums, squares in self._after(loads, sources, targets):
            # It is never less, but for rounding when a class's whole load leaves the count.
            gains = gains - np.maximum(self._term(hosts, sums, squares), 1 / len(self.classes))
        return np.asarray(gains)

    def reliefs(self, loads: Sequence[Any], source: int, targets: Rows | int | None) -> Any:
        """By how much the deviation falls if a load moves; 0 where the hosts are nearly level."""
        ends = slice(None) if targets is None else targets
        relief: Any = 0.0
        worths = self._worths
        apart: Any = False
        for dim, (hosts, sums, squares) in enumerate(self._after(loads, source, targets)):
            relief = relief + (self._terms[dim] - self._term(hosts, sums, squares)) * worths[dim]
            gap = self._shares[dim][source] - self._shares[dim][ends]
            apart = apart | ((gap >= LEAST_GAP - 1e-9) & (loads[dim] > 0))
        return relief * apart

    def relief(self, loads: Sequence[float], source: int, target: int, gain: float) -> float:
        """As `reliefs` for one move whose gain is known. It is quick if all classes are busy."""
        worth, *others = set(self._worths)
        if others:
            return float(self.reliefs(loads, source, target))
        share = self._shares.item
        gaps = (share(dim, source) - share(dim, target) for dim in range(len(loads)))
        apart = any(load and gap >= LEAST_GAP - 1e-9 for load, gap in zip(loads, gaps, strict=True))
        return gain * worth * apart

    def _after(
        self, loads: Iterable[Any], sources: Rows | int, targets: Rows | int | None
    ) -> Iterator[tuple[int, Any, Any]]:
        """For each class after a move: how many hosts have it, and S and Q."""
        ends = slice(None) if targets is None else targets
        for dim, load in enumerate(loads):
            doubled, weights = self._doubled[dim], self._weights[dim]
            out, into = load * weights[sources], load * weights[ends]
            squares = self._squares[dim] + out * (out - doubled[sources])
            squares = squares + into * (into + doubled[ends])
            yield self._hosts[dim], self._sums[dim] - out + into, squares

    def equal_hosts(self, index: int, host: int) -> Mask:
        """The other hosts that are as large and as loaded as this one would be without the unit."""
        same = self._counted.copy()
        for dim, load in enumerate(self.loads[:, index].tolist()):
            used, weights = self._used[dim], self._weights[dim]
            same &= np.abs(used - (used.item(host) - load)) * weights <= _EQUAL_SHARES
            if not np.count_nonzero(same):
                break
            same &= weights == weights.item(host)
        same[host] = False
        return same

    def fullest(self) -> Rows:
        """The hosts in order of how far they are above the mean, in their worst class."""
        return np.argsort(-self._above_mean().max(axis=0), kind="stable")

    def _above_mean(self) -> Floats:
        means = np.maximum(np.array(self._sums) / np.maximum(self._hosts, 1), _TINY)
        above: Floats = self._shares / means[:, None] - 1
        return above

    def outliers(self) -> list[tuple[int, int]]:
        """The class and host of each share that is far above the rest, the farthest first."""
        above = self._above_mean()
        found = np.argwhere(above > _FAR * self.score**0.5 + 1e-6).tolist()
        return sorted(((dim, host) for dim, host in found), key=lambda where: -above[where])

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
