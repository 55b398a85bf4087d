"""The units that may move for balance, and what moving each would gain."""

from collections.abc import Hashable, Iterator

import numpy as np

from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.planning.problem import preferences
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.imbalance import ImbalanceMeter
from placement_sched.planning.problem.unit import SPLIT, Step, Unit

# Gains that differ by less than this are equal, and one below it is none.
NOTHING = 1e-12
# Up to this many pairs of unit and host, working out every gain beats estimating by shape.
_FEW_PAIRS = 5_000
_MAX_SHAPES = 128


def _shapes_of(loads: Floats) -> tuple[Rows, Rows]:
    """Sort columns into a few bins of like size. Gives one column of each bin, and each's bin."""
    logs = np.log2(np.maximum(loads, 1e-3))
    blend = np.pi ** -np.arange(len(loads))  # one number for a column; a clash only blurs a bin
    for bins_per_doubling in (1024, 8, 4, 2, 1, 0.5, 0.25, 0):
        keys = (np.round(logs * bins_per_doubling) * blend[:, None]).sum(axis=0)
        _, examples, bins = np.unique(keys, return_index=True, return_inverse=True)
        if len(examples) <= _MAX_SHAPES:
            break
    return examples, bins


class BalanceCandidates:
    """Numbered so that the one to prefer, of two that gain as much, comes first.

    Gains are for each resource moved. `base` is where each was when this was made.
    """

    def __init__(self, goal: Goal, meter: ImbalanceMeter) -> None:
        self.goal, self.layout, self.meter = goal, goal.layout, meter
        layout, loaded, is_open = self.layout, meter.loads.sum(axis=0).tolist(), goal.open.tolist()
        self.units = [
            unit
            for unit, place in zip(layout.units, layout.places, strict=True)
            if loaded[unit.index] and unit.mobility == "free" and not unit.trail
            if place != SPLIT and is_open[place]
        ]
        self.units.sort(key=lambda unit: unit.burden)
        self.indexes = np.array([unit.index for unit in self.units], np.intp)
        self.sizes = np.array([len(unit.members) for unit in self.units], np.intp)
        self.base = np.array(layout.places, np.intp)[self.indexes]
        self.places = self.base.copy()
        # How many resources are away from their base, and every step that was made.
        self.spent = 0
        self.steps: list[Step] = []
        self.exact = len(self.units) * len(layout.names) <= _FEW_PAIRS
        self._loads = meter.loads[:, self.indexes]
        everyone = np.arange(len(self.units))
        self._examples, self._bins = (everyone, everyone) if self.exact else _shapes_of(self._loads)
        self._rooms = np.array([self.units[n].load for n in self._examples]).T
        self._lasting: dict[int, Mask] = {}
        # While this is set, no move may take a host's share past the mean by more than this factor.
        self.cap: float | None = None

    def move(self, n: int, target: int) -> None:
        index, source, base = self.units[n].index, self.places.item(n), self.base.item(n)
        self.layout.move(index, target)
        self.meter.move(index, source, target)
        self.places[n] = target
        self.spent += self.sizes.item(n) * ((target != base) - (source != base))
        self.steps.append(Step(index, target))

    def allowed(self, n: int) -> Mask:
        """Where it fits, would not be brought back by failback, and suits soft rules as well."""
        unit = self.units[n]
        mask = self.layout.fits(unit) & self.goal.open
        if self.cap:
            mask &= (self.meter.room_below(self.cap) >= self._loads[:, n, None]).all(axis=0)
        if preferences.fails_back(unit):
            if n not in self._lasting:  # so it is still at its base
                self._lasting[n] = preferences.lasting(self.layout, unit)
            mask &= self._lasting[n]
        if unit.soft:
            points = self.layout.soft_points(unit)
            mask &= points >= points[self.places[n]]
        return mask

    def best_move(self, n: int) -> tuple[float, int]:
        """The most that one candidate can gain, and where."""
        unit = self.units[n]
        gains = self.meter.gains(unit.index, self.places.item(n)) * self.allowed(n)
        host = int(gains.argmax())
        if self.layout.opaque and gains[host] > NOTHING and not self.goal.admits(unit.index, host):
            gains *= self.layout.unopposed(unit, gains > NOTHING)
            host = int(gains.argmax())
        return gains.item(host) / len(unit.members), host

    def evict(self, row: int, host: int) -> bool:
        """Move the host's largest candidate to where it harms least."""
        here = np.flatnonzero(self.places == host)
        if not len(here):
            return False
        n = int(here[self._loads[row, here].argmax()])
        unit = self.units[n]
        targets = self.layout.unopposed(unit, self.allowed(n))
        if not targets.any():
            return False
        self.move(n, int(np.where(targets, self.meter.gains(unit.index, host), -np.inf).argmax()))
        return True

    def estimates(self) -> Floats:
        """About what `best_move` would find for each, if there were no rules."""
        places = self.places
        fits = np.tile(self.goal.open, (len(self._examples), 1))
        for free, amounts in zip(self.layout.free, self._rooms, strict=True):
            fits &= np.maximum(free, 0) >= amounts[:, None]
        for row, room in enumerate(self.meter.room_below(self.cap)) if self.cap else ():
            fits &= room >= self._loads[row, self._examples, None]
        if self.exact:
            fits[self._examples, places] = False
            gains = (self.meter.gains(self.indexes[:, None], places[:, None]) * fits).max(axis=1)
        else:
            # What leaving gains and what arriving costs are nearly independent of each other.
            (first, second), typical = self.meter.slopes(), self._loads[:, self._examples]
            costs = np.einsum("ks,kh->sh", np.r_[typical, typical**2], np.r_[first, second])
            gains = -np.where(fits, costs, np.inf).min(axis=1)[self._bins]
            for row, load in enumerate(self._loads):
                gains += load * (first[row][places] - load * second[row][places])
        return np.asarray(gains / self.sizes)

    def distinct(self, order: Rows) -> Iterator[int]:
        """These candidates, but of those that are alike and share a host only the first."""
        seen = set[Hashable]()
        for n in order.tolist():
            unit, key = self.units[n], n
            if not (unit.ties.group or self.layout.opaque or preferences.fails_back(unit)):
                suitable = id(self.layout.suitable(unit))
                key = (self.places.item(n), suitable, id(unit.load), self._loads[:, n].tobytes())
            if key not in seen:
                seen.add(key)
                yield n

    def held_back(self) -> Iterator[Unit]:
        """The units that would help by moving, if failback would leave them there."""
        for unit, place in zip(self.units, self.places.tolist(), strict=True):
            if preferences.fails_back(unit):
                undone = self.goal.fits(unit) & ~preferences.lasting(self.layout, unit)
                if (self.meter.gains(unit.index, place)[undone] > NOTHING).any():
                    yield unit
