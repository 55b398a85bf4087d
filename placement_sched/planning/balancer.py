"""Lower the imbalance with few moves.

Each round estimates every unit's best move, checks the most promising exactly, and makes those
that gain nearly as much as the best. Early moves are chosen without knowing the later ones, so
afterwards some are taken back and spent again, for as long as that helps.
"""

import math
import random
from collections.abc import Hashable, Iterator

import numpy as np

from placement_sched.grid import Floats, Mask, Rows
from placement_sched.planning import homing
from placement_sched.planning.clock import Clock
from placement_sched.planning.gauge import Gauge
from placement_sched.planning.goal import Goal
from placement_sched.planning.ordering import in_order
from placement_sched.planning.unit import SPLIT, Step, Unit

# Gains that differ by less than this are equal, and one below it is none.
_NOTHING = 1e-12
# Up to this many pairs of unit and host, estimates are exact and a round makes one move.
_FEW_PAIRS = 5_000
_MAX_SHAPES = 256
# A round makes moves down to this share of its best gain, and stops after so many that fall short.
_NEARLY, _MISSES = 0.9, 6
# How many moves one attempt takes back, and how many rounds all attempts together may use.
_TAKEN_BACK, _ROUNDS_TO_REFINE = 6, 1_200


def _shapes_of(loads: Floats) -> tuple[Rows, Rows]:
    """Sort columns into a few bins of like size. Gives one column of each bin, and each's bin."""
    logs = np.log2(np.maximum(loads, 1e-3))
    for bins_per_doubling in (1024, 8, 4, 2, 1, 0.5, 0.25, 0):
        keys = np.round(logs * bins_per_doubling).T
        _, examples, bins = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        if len(examples) <= _MAX_SHAPES:
            break
    return examples, bins.reshape(-1)


class Balancer:
    """Works from where the board is. Candidates are numbered least reluctant first."""

    def __init__(self, goal: Goal, gauge: Gauge, clock: Clock, threshold: float) -> None:
        self.goal, self.board, self.gauge, self.clock = goal, goal.board, gauge, clock
        self._enough = threshold * threshold
        board, loaded = self.board, gauge.loads.any(axis=0).tolist()
        self.units = [
            unit
            for unit, place in zip(board.units, board.places, strict=True)
            if loaded[unit.index] and unit.mobility == "free" and not unit.trail
            if place != SPLIT and goal.open[place]
        ]
        self.units.sort(key=lambda unit: unit.burden)
        self._indexes = np.array([unit.index for unit in self.units], np.intp)
        self._sizes = np.array([len(unit.members) for unit in self.units], np.intp)
        self._base = np.array(board.places, np.intp)[self._indexes]
        self._places = self._base.copy()
        self._loads = gauge.loads[:, self._indexes]
        self._rooms = (
            np.array([u.load for u in self.units]).reshape(len(self.units), len(board.free)).T
        )
        self._exact = len(self.units) * len(board.names) <= _FEW_PAIRS
        self._shapes = None if self._exact else _shapes_of(self._loads)
        # Estimates know nothing of rules. Where one proved far too high, this holds the truth.
        self._ceilings = np.full(len(self.units), np.inf)
        self._lasting: dict[int, Mask] = {}
        self._steps: list[Step] = []
        self._spent, self._budget, self._rounds = 0, math.inf, 0

    def run(self, budget: float) -> list[Step]:
        """Steps for at most `budget` resources. The board is left at their end."""
        self._budget, start = budget, self.board.layout()
        self._descend(thorough=True)
        plain = self._steps.copy()
        if not plain:
            return plain
        self._refine()
        self._descend(thorough=True)
        moved = set(self._indexes[self._places != self._base].tolist())
        wanted = [Step(*end) for end in dict(self._steps).items() if end[0] in moved]
        self.board.arrange(start)
        steps, stuck = in_order(self.goal, wanted)
        if stuck:  # the better end has no direct way to it
            steps = self._affordable(plain)
            self.board.arrange(start | dict(steps))
        self.gauge.read()
        return steps

    def _affordable(self, steps: list[Step]) -> list[Step]:
        spent = np.cumsum([len(self.board.units[index].members) for index, _ in steps])
        return steps[: np.count_nonzero(spent <= self._budget)]

    def _is_done(self) -> bool:
        return self.gauge.score <= self._enough or self._spent >= self._budget

    def _move(self, n: int, target: int) -> None:
        index, source, base = self.units[n].index, self._places.item(n), self._base.item(n)
        self.board.move(index, target)
        self.gauge.move(index, source, target)
        self._places[n] = target
        self._spent += self._sizes.item(n) * ((target != base) - (source != base))
        self._steps.append(Step(index, target))

    def _allowed(self, n: int) -> Mask:
        unit = self.units[n]
        mask = self.goal.fits(unit)
        if homing.fails_back(unit):
            if n not in self._lasting:  # asked before the unit first moves
                self._lasting[n] = homing.lasting(self.board, unit)
            mask &= self._lasting[n]
        if unit.soft:
            points = self.board.soft_points(unit)
            mask &= points >= points[self._places[n]]
        return mask

    def _best_move(self, n: int) -> tuple[float, int]:
        """The most that one candidate can gain for each resource moved, and where."""
        unit = self.units[n]
        gains = np.where(self._allowed(n), self.gauge.gains(unit.index, self._places.item(n)), 0)
        host = int(gains.argmax())
        if self.board.opaque and gains[host] > _NOTHING and not self.goal.admits(unit.index, host):
            gains *= self.board.unopposed(unit, gains > _NOTHING)
            host = int(gains.argmax())
        return gains.item(host) / len(unit.members), host

    def _estimates(self) -> Floats:
        """About what `_best_move` would find for each candidate."""
        places, rooms = self._places, self._rooms
        if self._shapes is not None:
            rooms = rooms[:, self._shapes[0]]
        fits = np.tile(self.goal.open, (rooms.shape[1], 1))
        for free, amounts in zip(self.board.free, rooms, strict=True):
            fits &= np.maximum(free, 0) >= amounts[:, None]
        if self._shapes is None:
            fits[np.arange(len(places)), places] = False
            gains = (self.gauge.gains(self._indexes[:, None], places[:, None]) * fits).max(axis=1)
        else:
            (examples, bins), (first, second) = self._shapes, self.gauge.slopes()
            typical, gains = self._loads[:, examples], np.zeros(len(places))
            costs = np.einsum("ks,kh->sh", np.r_[typical, typical**2], np.r_[first, second])
            gains -= np.where(fits, costs, np.inf).min(axis=1)[bins]
            for row, load in enumerate(self._loads):
                gains += load * (first[row][places] - load * second[row][places])
        estimates: Floats = np.minimum(gains / self._sizes, self._ceilings)
        estimates[~self._payable()] = -np.inf
        return estimates

    def _payable(self) -> Mask:
        """A unit that has moved already can go elsewhere instead at no cost."""
        return (self._sizes <= self._budget - self._spent) | (self._places != self._base)

    def _distinct(self, order: Rows) -> Iterator[int]:
        """These candidates, but of those that are alike and share a host only the first."""
        seen = set[Hashable]()
        for n in order.tolist():
            unit, key = self.units[n], n
            if not (unit.ties.group or self.board.opaque or homing.fails_back(unit)):
                suitable = id(self.board.suitable(unit))
                key = (self._places.item(n), suitable, id(unit.load), self._loads[:, n].tobytes())
            if key not in seen:
                seen.add(key)
                yield n

    def _descend(self, *, thorough: bool) -> None:
        """If `thorough`, end short of the threshold only when no single move helps."""
        while self.units and not self._is_done() and not self.clock.is_up():
            if not self._round() and not (thorough and self._sweep()):
                return

    def _round(self) -> bool:
        """False if the estimates promise nothing more."""
        self._rounds += 1
        estimates = self._estimates()
        top = estimates.max()
        if top <= _NOTHING:
            return False
        order = np.flatnonzero(estimates >= max(top * _NEARLY, _NOTHING))
        order = order[np.argsort(-estimates[order], kind="stable")]
        best, misses, touched = (0.0, 0, 0), 0, set[int]()
        for n in self._distinct(order):
            if best[0] and (misses >= _MISSES or estimates[n] < best[0] - _NOTHING):
                break
            gain, host = self._best_move(n)
            misses += 1
            if gain < estimates[n] * _NEARLY or gain <= _NOTHING:
                self._ceilings[n] = gain
            if gain > best[0] + _NOTHING or (best[0] and gain > best[0] - _NOTHING and n < best[1]):
                best = gain, n, host
            if self.clock.is_up():
                return False
        if best[0] < top * _NEARLY * _NEARLY:
            return True  # the ceilings have come down, so the next round knows better
        touched.add(self._places.item(best[1]))
        self._move(*best[1:])
        misses = 0
        for n in () if self._exact else order.tolist():
            if misses == _MISSES or self._is_done():
                break
            if (source := self._places.item(n)) in touched or n == best[1]:
                continue
            touched.add(source)
            gain, host = self._best_move(n)
            if gain >= best[0] * _NEARLY and self._spent + self._sizes[n] <= self._budget:
                self._move(n, host)
            else:
                misses += 1
        return True

    def _sweep(self) -> bool:
        """Ask every candidate exactly, and make each move that gains. False if there is none."""
        self._ceilings[:] = np.inf
        if self._exact:
            return any(self._best_move(n)[0] > _NOTHING for n in self._promising())
        moves = len(self._steps)
        for n in self._distinct(np.argsort(-self._estimates(), kind="stable")):
            if self._is_done() or self.clock.is_up():
                break
            gain, host = self._best_move(n)
            if gain > _NOTHING and self._payable()[n]:
                self._move(n, host)
        return len(self._steps) > moves

    def _promising(self) -> Iterator[int]:
        return self._distinct(np.flatnonzero(self._estimates() > _NOTHING))

    def _standing(self) -> tuple[float, int, float]:
        """Lower is better: short of the threshold the imbalance counts, and past it the moves."""
        return max(self.gauge.score, self._enough), self._spent, self.gauge.score

    def _refine(self) -> None:
        chance, failures = random.Random(0), 0
        # A round costs in proportion to the cluster, and a large one has little to gain.
        last = self._rounds + _ROUNDS_TO_REFINE * min(1, (6_000 / len(self.units)) ** 2)
        while self._rounds < last and failures < min(2 * self._spent, 150):
            if self.clock.is_up():
                return
            before, places, mark = self._standing(), self._places.copy(), len(self._steps)
            self._ceilings[:] = np.inf
            self._take_back(chance)
            self._descend(thorough=False)
            self._rounds += 1
            after = self._standing()
            if after[0] < before[0] - _NOTHING or (
                after[0] <= before[0] and after[1:] < (before[1], before[2] - _NOTHING)
            ):
                failures = 0
                continue
            failures += 1
            for n in np.flatnonzero(self._places != places).tolist():
                self._move(n, places.item(n))
            del self._steps[mark:]

    def _take_back(self, chance: random.Random) -> None:
        """Undo a few moves, mostly those that would be missed least."""
        moved = np.flatnonzero(self._places != self._base)
        losses = -self.gauge.gains(self._indexes[moved], self._places[moved], self._base[moved])
        order = moved[np.argsort(losses / self._sizes[moved], kind="stable")].tolist()
        for _ in range(chance.randint(1, min(_TAKEN_BACK, len(order)))):
            n = order.pop(int(len(order) * chance.random() ** 3))
            base = self._base.item(n)
            if self._allowed(n)[base] and self.goal.admits(self.units[n].index, base):
                self._move(n, base)

    def held_back(self) -> Iterator[Unit]:
        """The units that would help by moving, if failback would leave them there."""
        for n, unit in enumerate(self.units):
            if homing.fails_back(unit):
                gains = self.gauge.gains(unit.index, self._places.item(n))
                if (
                    gains[self.goal.fits(unit) & ~homing.lasting(self.board, unit)] > _NOTHING
                ).any():
                    yield unit
