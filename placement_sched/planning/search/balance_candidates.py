"""The units that may move for balance, and what moving each would gain."""

import itertools
from collections.abc import Hashable, Iterator

import numpy as np

from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.imbalance import ImbalanceMeter
from placement_sched.planning.problem.unit import Step, Unit
from placement_sched.planning.search import greedy, preferences

# Gains that differ by less than this are equal, and one below it is none.
NOTHING = 1e-12
# Up to this many pairs of unit and host, working out every gain beats estimating by shape.
_FEW_PAIRS = 5_000
_MAX_SHAPES = 128
# A slope that outweighs any other, and is finite so that a load of zero times it is zero.
_HOPELESS = 1e30

# What a move costs, in units of `ImbalanceMeter.deviation`: a little for each resource, and more
# for what it copies, as a share of its host's memory. A restart multiplies that, and adds to it.
_PRICE_OF_A_MOVE, _PRICE_OF_COPYING = 1e-5, 0.02
_RESTART_FACTOR, _PRICE_OF_A_RESTART = 4, 2e-4
# A huge resource copies 64 GiB or a quarter of a host's memory, and far more than most do: four
# times the median of a few candidates, or over eight times the upper quartile of many.
_HUGE_BYTES, _HUGE_SHARE = 64 << 30, 0.25
# Candidates come in tiers, and a dearer tier moves only if the cheaper ones are not enough.
_HUGE, _RESTARTING = 1, 2
# Swaps are looked for among this many pairs, and this many of the best are tried.
_SWAP_PAIRS, _SWAPS_TO_TRY = 400_000, 40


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
    """The units that may move for balance, numbered from the cheapest to move.

    `base` is where each was when this was made, and `places` where it is. Gains are for each
    resource moved.
    """

    def __init__(self, goal: Goal, meter: ImbalanceMeter) -> None:
        self.goal, self.layout, self.meter = goal, goal.layout, meter
        layout, loaded, is_open = self.layout, meter.loads.sum(axis=0).tolist(), goal.open.tolist()
        units = [
            unit
            for unit, place in zip(layout.units, layout.places, strict=True)
            if loaded[unit.index] and unit.mobility == "free" and not unit.trail
            if place >= 0 and is_open[place] and unit.index not in goal.frozen
            if goal.repairs or goal.may_leave(unit)
        ]
        figures = itertools.chain.from_iterable(map(layout.burden, units))
        burdens = np.fromiter(figures, np.float64).reshape(-1, 2)
        order = np.lexsort(burdens.T[::-1])
        self.units = [units[n] for n in order.tolist()]
        self.indexes = np.array([unit.index for unit in self.units], np.intp)
        self.sizes = np.array([len(unit.members) for unit in self.units], np.intp)
        self._groups = np.flatnonzero(self.sizes > 1)
        self.base = np.array(layout.places, np.intp)[self.indexes]
        self.places = self.base.copy()
        # How many resources with a load each host has. Untracked use counts as one.
        self._occupants = [int(any(host.untracked.values())) for host in layout.hosts]
        for unit, place in zip(layout.units, layout.places, strict=True):
            for host in unit.spots(place) if loaded[unit.index] else ():
                self._occupants[host] += 1
        self.exact = len(self.units) * len(layout.names) <= _FEW_PAIRS
        self.prices, self.tiers = self._priced(*burdens[order].T)
        # The dearest tier that may move.
        self.tier = 0
        self._dearer = [np.flatnonzero(self.tiers > tier) for tier in range(_RESTARTING + 1)]
        # How many resources are away from their base, and every step that was made.
        self.spent = 0
        self.steps: list[Step] = []
        self._loads = np.ascontiguousarray(meter.loads[:, self.indexes])
        everyone = np.arange(len(self.units))
        self._examples, self._bins = (everyone, everyone) if self.exact else _shapes_of(self._loads)
        self._rooms = np.array([self.units[n].load for n in self._examples]).T
        # Whether any move has yet been found not to be worth its cost.
        self._price_binds = False
        self._lasting: dict[int, Mask] = {}
        # While this is set, no move may take a host's share past the mean by more than this factor.
        self.cap: float | None = None

    def _priced(self, restarts: Floats, copied: Floats) -> tuple[Floats, Rows]:
        # The mean host, so that a price does not change as its unit moves.
        hosts = itertools.compress(self.layout.hosts, self.goal.open)
        memory = np.mean([size for host in hosts if (size := host.capacity["memory"])] or np.inf)
        prices = _PRICE_OF_A_MOVE * self.sizes + _PRICE_OF_COPYING * copied / memory
        prices = (
            np.where(restarts, prices * _RESTART_FACTOR, prices) + restarts * _PRICE_OF_A_RESTART
        )
        each = copied / self.sizes
        median, quartile = np.quantile(each if len(each) else [0], (0.5, 0.75), method="lower")
        unusual = each >= 4 * median if self.exact else each > 8 * quartile
        huge = unusual & (each >= min(_HUGE_BYTES, _HUGE_SHARE * memory))
        return prices, np.where(restarts, _RESTARTING, huge * _HUGE)

    def dearer_tiers(self) -> list[int]:
        return [tier for tier in np.unique(self.tiers).tolist() if tier > self.tier]

    def outlay(self) -> tuple[int, int, float]:
        """Of the units that have moved: how many restart, how many are huge, and their price."""
        away = np.flatnonzero(self.places != self.base)
        counts = np.bincount(self.tiers[away], minlength=_RESTARTING + 1)
        return counts.item(_RESTARTING), counts.item(_HUGE), float(self.prices[away].sum())

    def move(self, n: int, target: int) -> None:
        index, source, base = self.units[n].index, self.places.item(n), self.base.item(n)
        self.layout.move(index, target)
        self.meter.move(index, source, target)
        self.places[n] = target
        self._occupants[source] -= self.sizes.item(n)
        self._occupants[target] += self.sizes.item(n)
        self.spent += self.sizes.item(n) * ((target != base) - (source != base))
        self.steps.append(Step(index, target))

    def _is_alone(self, n: int) -> bool:
        """A resource that has its host to itself competes with none, so moving it relieves none."""
        return bool(self._occupants[self.places.item(n)] == 1)

    def has_emptied(self, host: int) -> bool:
        return not self._occupants[host]

    def allowed(self, n: int) -> Mask:
        """Where it fits, would not be brought back by failback, and suits soft rules as well."""
        unit = self.units[n]
        mask = self.layout.fits(unit) & self.goal.open_to(unit)
        if self.cap:
            mask &= (self.meter.room_below(self.cap) >= self._loads[:, n, None]).all(axis=0)
        if preferences.fails_back(unit):
            if n not in self._lasting:  # so it is still at its base
                self._lasting[n] = preferences.lasting(self.layout, unit)
            mask &= self._lasting[n]
        if (points := self.layout.soft_points(unit)) is not None:
            mask &= points >= points[self.places[n]]
        return mask

    def best_move(self, n: int) -> tuple[float, int]:
        """The most that one candidate can gain by a move that is worth its price, and where."""
        unit, place, load = self.units[n], self.places.item(n), self._loads[:, n].tolist()
        if self._is_alone(n):
            return 0.0, place
        gains = self.meter.gains_of(load, place, None) * self.allowed(n)
        host, price = int(gains.argmax()), self.prices.item(n)
        gain = gains.item(host)
        if gain > NOTHING and self.meter.relief(load, place, host, gain) < price:
            self._price_binds = True
            gains *= self.meter.reliefs(load, place, None) >= price
            host = int(gains.argmax())
        if gains[host] > NOTHING and not self.layout.is_unopposed(unit, host):
            gains *= self.layout.unopposed(unit, gains > NOTHING)
            host = int(gains.argmax())
        return gains.item(host) / len(unit.members), host

    def try_move(self, n: int, host: int) -> bool:
        """Make the move if it is allowed, whatever it gains."""
        allowed = bool(self.allowed(n)[host]) and self.layout.is_unopposed(self.units[n], host)
        if allowed:
            self.move(n, host)
        return allowed

    def swaps(self) -> list[tuple[int, int]]:
        """The pairs of candidates that would gain most by trading hosts, and are worth it."""
        meter, places = self.meter, self.places
        partners = np.flatnonzero(self.tiers <= self.tier)
        rank = np.argsort(meter.fullest())
        leaders = self.distinct(partners[np.argsort(rank[places[partners]], kind="stable")])
        loads, ends, found = self._loads[:, partners], places[partners], []
        for n in itertools.islice(leaders, max(_SWAP_PAIRS // max(len(partners), 1), 1)):
            place, change = places.item(n), list(self._loads[:, n, None] - loads)
            worth = meter.reliefs(change, place, ends) >= self.prices[n] + self.prices[partners]
            gains = meter.gains_of(change, place, ends) * (worth & (ends != place))
            best = np.argsort(-gains, kind="stable")[:_SWAPS_TO_TRY]
            found += [(-gains.item(k), n, partners.item(k)) for k in best if gains[k] > NOTHING]
        return [(n, partner) for _, n, partner in sorted(found)[: _SWAPS_TO_TRY * 10]]

    def swap(self, first: int, second: int) -> bool:
        """Let two candidates trade hosts, in whichever order is safe. False if neither is."""
        if self._is_alone(first) and self._is_alone(second):
            return False
        for n, other in ((first, second), (second, first)):
            source, target, mark = self.places.item(n), self.places.item(other), len(self.steps)
            if self.try_move(n, target):
                if self.try_move(other, source):
                    return True
                self.move(n, source)
                del self.steps[mark:]
        return False

    def let_weighers_choose(self, n: int) -> None:
        """If other hosts would do as well for a unit that has moved, take the weighers' choice."""
        unit, place, base = self.units[n], self.places.item(n), self.base.item(n)
        equal = self.meter.equal_hosts(unit.index, place)
        equal[base] = False
        if np.count_nonzero(equal):
            equal = self.layout.unopposed(unit, equal & self.allowed(n))
        if not np.count_nonzero(equal):
            return
        equal[place] = True
        self.layout.move(unit.index, base)  # the weighers must not see it on one of them
        host = greedy.by_weighers(self.layout, unit, equal)
        self.layout.move(unit.index, place)
        if host != place:
            self.move(n, host)

    def evict(self, dim: int, host: int) -> bool:
        """Move the host's largest candidate to where it harms least."""
        here = np.flatnonzero((self.places == host) & (self.tiers <= self.tier))
        if not len(here):
            return False
        n = int(here[self._loads[dim, here].argmax()])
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
        for dim, room in enumerate(self.meter.room_below(self.cap)) if self.cap else ():
            fits &= room >= self._loads[dim, self._examples, None]
        if self.exact:
            fits[self._examples, places] = False
            gains = (self.meter.gains(self.indexes[:, None], places[:, None]) * fits).max(axis=1)
        else:
            # What leaving gains and what arriving costs are nearly independent of each other.
            (first, second), typical = self.meter.slopes(), self._loads[:, self._examples]
            costs = np.einsum("ks,kh->sh", np.r_[typical, typical**2], np.r_[first, second])
            costs[~fits] = np.inf
            gains = (-costs.min(axis=1)).take(self._bins)
            # Near the end, most units would otherwise be found not worth moving one by one.
            if self._price_binds:
                first[:, ~self.meter.can_give()] = -_HOPELESS
            for dim, load in enumerate(self._loads):
                relief = second[dim].take(places)
                relief *= load
                np.subtract(first[dim].take(places), relief, out=relief)
                relief *= load
                gains += relief
            if self._price_binds:
                gains[gains * self.meter.most_worth < self.prices] = -np.inf
        gains[self._groups] /= self.sizes[self._groups]
        gains[self._dearer[self.tier]] = -np.inf
        return np.asarray(gains)

    def distinct(self, order: Rows) -> Iterator[int]:
        """These candidates, but of those that are alike and share a host only the first."""
        seen = set[Hashable]()
        for n in order.tolist():
            unit, key = self.units[n], n
            if not (unit.ties.group or self.layout.is_asked(unit) or preferences.fails_back(unit)):
                suitable = id(self.layout.suitable(unit))
                key = (
                    self.places.item(n),
                    suitable,
                    id(unit.load),
                    self._loads[:, n].tobytes(),
                    self.prices.item(n),
                )
            if key not in seen:
                seen.add(key)
                yield n

    def wishes(self) -> Iterator[tuple[Unit, Mask]]:
        """For the units of the fullest host, where a move would be worth it if there were room."""
        here = np.flatnonzero(self.places == self.meter.fullest()[0])
        for n in self.distinct(here):
            reliefs = self.meter.reliefs(self._loads[:, n].tolist(), self.places.item(n), None)
            yield self.units[n], (reliefs >= self.prices[n]) & self.goal.open

    def held_back(self) -> Iterator[Unit]:
        """The units that would help by moving, if failback would leave them there."""
        for unit, place in zip(self.units, self.places.tolist(), strict=True):
            if preferences.fails_back(unit):
                undone = self.goal.fits(unit) & ~preferences.lasting(self.layout, unit)
                if (self.meter.gains(unit.index, place)[undone] > NOTHING).any():
                    yield unit
