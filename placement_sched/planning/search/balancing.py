"""Lower the imbalance with few moves.

Each round estimates every unit's best move, checks the most promising exactly, and makes those
that gain nearly as much as the best. Early moves are chosen without knowing the later ones, so
afterwards some are taken back and spent again, for as long as that helps.

Small live moves go first. Huge resources, and then those that would restart, take part only if
the cheaper ones do not reach the threshold.
"""

import itertools
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from placement_sched.framework.table import Floats, Rows
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.unit import Step
from placement_sched.planning.search.balance_candidates import NOTHING, BalanceCandidates
from placement_sched.planning.search.ordering import in_order

# A round makes the moves that gain at least this share of what its best one does.
_SHARE_OF_BEST = 0.9
# It ends once this many candidates have turned out to gain less.
_MOST_LETDOWNS = 6
# One attempt to refine the plan takes back up to this many moves.
_TAKEN_BACK = 6
# Refining ends after this many rounds in all, or this many attempts in a row that gain nothing.
_ROUNDS_TO_REFINE, _FRUITLESS_ATTEMPTS = 780, 120
# How many of the fullest hosts a shake tries.
_OUTLIERS = 8
# The share of the score that an attempt must gain if it adds moves that do not help by themselves.
_WORTH_A_DETOUR = 0.01
# And the share that it must gain to spend a limited number of moves on dearer units.
_WORTH_DEARER_MOVES = 0.1
# A gentle descent fills no host past the mean by more than this many times the threshold.
_OVERFILL = 4


class Standing(NamedTuple):
    """Lower is better: short of the threshold the imbalance counts, and past it the cost."""

    shortfall: float
    restarts: int
    huge: int
    moves: int
    score: float


class BalanceSearch:
    """Moves at most `budget` resources, until the imbalance is down to `threshold`."""

    def __init__(
        self, candidates: BalanceCandidates, deadline: Deadline, threshold: float, budget: float
    ) -> None:
        self.candidates, self.meter, self.deadline = candidates, candidates.meter, deadline
        self._enough, self._budget = threshold * threshold, budget
        # Estimates know nothing of rules. Where one proved too high, this holds the truth.
        self._ceilings = np.full(len(candidates.units), np.inf)
        self._rounds, self._largest = 0, candidates.sizes.max(initial=0)

    def run(self) -> list[Step]:
        """Steps from where the layout is. It is left at their end."""
        candidates, layout = self.candidates, self.candidates.layout
        if self.meter.is_level():
            return []
        start = layout.positions()
        self._descend(thorough=False)
        if candidates.steps and not self._is_done() and self.meter.outliers():
            self._begin_again(gently=True, least_gain=_WORTH_A_DETOUR)
        self._descend(thorough=True)
        for tier in candidates.dearer_tiers():
            if self.meter.score > self._enough and not self.deadline.is_up():
                self._admit(tier)
        unrefined = candidates.steps.copy()
        refined = bool(candidates.spent) and self._refine()
        count = len(candidates.steps)
        for n in np.flatnonzero(candidates.places != candidates.base).tolist():
            if not self.deadline.is_up():
                candidates.let_weighers_choose(n)
        if refined or len(candidates.steps) > count:
            self._descend(thorough=True)
        ends = dict(candidates.steps)
        if candidates.steps == unrefined and len(ends) == len(unrefined):
            return unrefined
        moved = set(candidates.indexes[candidates.places != candidates.base].tolist())
        layout.replay(start)
        steps, waiting = list[Step](), [Step(*end) for end in ends.items() if end[0] in moved]
        if not self.deadline.is_cancelled:
            steps, waiting = in_order(candidates.goal, waiting)
        if waiting:  # the better end has no direct way to it, or there is no time to find one
            spent = np.cumsum([len(layout.units[index].members) for index, _ in unrefined])
            steps = unrefined[: np.count_nonzero(spent <= self._budget)]
            layout.replay(start + steps)
        self.meter.read()
        return steps

    def _admit(self, tier: int) -> None:
        """Let a dearer tier of units move too."""
        candidates, before = self.candidates, self.candidates.tier
        candidates.tier = tier
        self._ceilings[:] = np.inf
        if candidates.spent >= self._budget:
            if not self._begin_again(gently=False, least_gain=_WORTH_DEARER_MOVES):
                candidates.tier = before
            return
        had_moved, count = candidates.spent, len(candidates.steps)
        self._descend(thorough=True)
        # With the dear ones moving, some of the cheap moves may have been needless.
        if (
            had_moved
            and len(candidates.steps) > count
            and self._begin_again(gently=False, least_gain=0)
        ):
            self._descend(thorough=True)

    def _begin_again(self, *, gently: bool, least_gain: float) -> bool:
        """Take every move back and descend again. Keep the outcome only if it is better."""
        candidates, mark = self.candidates, len(self.candidates.steps)
        undone = len({index for index, _ in candidates.steps})
        if better := self._attempt(self._start_over, gently=gently, least_gain=least_gain):
            del candidates.steps[: mark + undone]
        return better

    def _is_done(self) -> bool:
        return self.meter.score <= self._enough or self.candidates.spent >= self._budget

    def _can_pay(self, n: int) -> bool:
        return bool(self.candidates.spent + self.candidates.sizes[n] <= self._budget)

    def _estimates(self) -> Floats:
        estimates: Floats = np.minimum(self.candidates.estimates(), self._ceilings)
        if (left := self._budget - self.candidates.spent) < self._largest:
            estimates[self.candidates.sizes > left] = -np.inf
        return estimates

    def _descend(self, *, thorough: bool) -> None:
        """If `thorough`, end short of the threshold only when no move or swap helps."""
        swapping = False
        while self.candidates.units and not self._is_done() and not self.deadline.is_up():
            self.deadline.moves_to_finish = self.candidates.spent
            if self._round():
                continue
            if not thorough:
                return
            # On a large cluster a sweep is slow, so it does not follow each swap, only the last.
            if swapping and not self.candidates.exact and (swapping := self._swap()):
                continue
            if not (self._shake() or self._sweep() or (swapping := self._swap())):
                return

    def _shake(self) -> bool:
        """A small host with one large unit is stuck: moving that alone leaves it too empty.

        So move it at a loss, and see whether filling up behind it more than makes up for that.
        """
        helped = False
        for dim, host in self.meter.outliers()[:_OUTLIERS]:
            if not self._is_done():
                evict = partial(self.candidates.evict, dim, host)
                helped |= self._attempt(evict, gently=True, least_gain=_WORTH_A_DETOUR, refill=host)
        return helped

    def _swap(self) -> bool:
        """Make the best swap that can be made. False if there is none."""
        candidates = self.candidates
        for first, second in candidates.swaps() if not self.deadline.is_up() else ():
            affordable = (
                candidates.spent + candidates.sizes[first] + candidates.sizes[second]
                <= self._budget
            )
            if affordable and candidates.swap(first, second):
                self._ceilings[:] = np.inf
                return True
        return False

    def _attempt(
        self,
        upset: Callable[[], bool],
        *,
        gently: bool = False,
        least_gain: float = 0,
        refill: int | None = None,
    ) -> bool:
        """Upset the state and descend again. Keep the outcome only if it is better.

        Short of the threshold, it must gain the share `least_gain` of the score.
        If `gently`, the descent begins with the moves that overfill no host. The host `refill`
        must not end up empty.
        """
        candidates = self.candidates
        before, places, mark = self._standing(), candidates.places.copy(), len(candidates.steps)
        worth = self.meter.deviation + candidates.outlay()[2] if gently else np.inf
        self._ceilings[:] = np.inf
        self._rounds += 1
        if upset():
            if gently:
                self._descend_below(1 + _OVERFILL * self._enough**0.5)
            self._descend_below(None)
        after = self._standing()
        worthwhile = (
            after.score <= before.score * (1 - least_gain) or after.shortfall == self._enough
        )
        # A detour is not priced move by move, so it must pay as a whole.
        worthwhile &= not gently or self.meter.deviation + candidates.outlay()[2] <= worth
        worthwhile &= refill is None or not candidates.has_emptied(refill)
        if after < before and worthwhile and candidates.spent <= self._budget:
            return True
        for n in np.flatnonzero(candidates.places != places).tolist():
            candidates.move(n, places.item(n))
        del candidates.steps[mark:]
        return False

    def _descend_below(self, cap: float | None) -> None:
        """Descend, by moves that fill no host past `cap` times the mean share, if that is given."""
        self.candidates.cap = cap
        self._descend(thorough=False)
        self._ceilings[:] = np.inf

    def _round(self) -> bool:
        """False if the estimates promise nothing more."""
        self._rounds += 1
        estimates = self._estimates()
        if (top := estimates.max()) <= NOTHING:
            return False
        order = np.flatnonzero(estimates >= max(top * _SHARE_OF_BEST, NOTHING))
        order = order[np.argsort(-estimates[order], kind="stable")]
        gain, n, host = self._best_of(order, estimates)
        # If even the best falls well short, ceilings are down and the next round knows better.
        if gain >= top * _SHARE_OF_BEST**2:
            source = self.candidates.places.item(n)
            self.candidates.move(n, host)
            if self.candidates.exact:
                self._ceilings[:] = np.inf
            else:
                self._follow_up(order, gain * _SHARE_OF_BEST, {source, host})
        return True

    def _best_of(self, order: Rows, estimates: Floats) -> tuple[float, int, int]:
        """The gain, candidate and host of the best move among the first few of these."""
        best, most_asked = (
            (0.0, 0, 0),
            10 * _MOST_LETDOWNS if self.candidates.exact else _MOST_LETDOWNS,
        )
        for asked, n in enumerate(self.candidates.distinct(order)):
            settled = estimates[n] < best[0] - NOTHING or asked >= most_asked
            if (best[0] and settled) or self.deadline.is_up():
                break
            gain, host = self.candidates.best_move(n)
            if gain < estimates[n] * _SHARE_OF_BEST or gain <= NOTHING:
                self._ceilings[n] = gain
            if gain > best[0] + NOTHING or (gain > max(best[0] - NOTHING, NOTHING) and n < best[1]):
                best = gain, n, host
        return best

    def _follow_up(self, order: Rows, least_gain: float, touched: set[int]) -> None:
        """Make more moves on the same estimates, from hosts that have not changed since."""
        misses = 0
        for n in order.tolist():
            if (source := self.candidates.places.item(n)) in touched:
                continue
            if misses == _MOST_LETDOWNS or self._is_done():
                return
            touched.add(source)
            gain, host = self.candidates.best_move(n)
            if gain >= least_gain and self._can_pay(n):
                self.candidates.move(n, host)
            else:
                misses += 1

    def _sweep(self) -> bool:
        """Ask every candidate exactly, and make the moves that gain. False if there is none."""
        self._ceilings[:] = np.inf
        candidates, made = self.candidates, len(self.candidates.steps)
        asked = (
            np.flatnonzero(self._estimates() > NOTHING)
            if candidates.exact
            else np.flatnonzero(candidates.tiers <= candidates.tier)
        )
        in_time = itertools.takewhile(
            lambda _: not self.deadline.is_up(), candidates.distinct(asked)
        )
        gains = {n: gain for n in in_time if (gain := candidates.best_move(n)[0]) > NOTHING}
        for n in sorted(gains, key=lambda n: -gains[n]):
            if self._is_done() or self.deadline.is_up():
                break
            gain, host = candidates.best_move(n)
            if gain > gains[n] / 2 and gain > NOTHING and self._can_pay(n):
                candidates.move(n, host)
        return len(candidates.steps) > made

    def _standing(self) -> Standing:
        score = round(self.meter.score / NOTHING) * NOTHING
        restarts, huge, _ = self.candidates.outlay()
        return Standing(max(score, self._enough), restarts, huge, self.candidates.spent, score)

    def _refine(self) -> bool:
        """Take moves back and spend them again. True if that helped."""
        candidates, chance, failures, first = self.candidates, random.Random(0), 0, self._standing()
        # A round costs in proportion to the cluster, and a large one has little to gain.
        last = self._rounds + _ROUNDS_TO_REFINE * min(1, (6_000 / len(candidates.units)) ** 2)
        while self._rounds < last and failures < min(3 * candidates.spent, _FRUITLESS_ATTEMPTS):
            if self.deadline.is_up():
                break
            failures = 0 if self._attempt(partial(self._take_back, chance)) else failures + 1
        return self._standing() < first

    def _start_over(self) -> bool:
        """One step back for each unit that has made any."""
        candidates, stepped = self.candidates, [index for index, _ in self.candidates.steps]
        for n in np.flatnonzero(np.isin(candidates.indexes, stepped)).tolist():
            candidates.move(n, candidates.base.item(n))
        return True

    def _take_back(self, chance: random.Random) -> bool:
        """Undo a few moves, mostly those that would be missed least."""
        candidates = self.candidates
        moved = np.flatnonzero(candidates.places != candidates.base)
        losses = -self.meter.gains(
            candidates.indexes[moved], candidates.places[moved], candidates.base[moved]
        )
        order = moved[np.argsort(losses / candidates.sizes[moved], kind="stable")].tolist()
        for _ in range(chance.randint(1, min(_TAKEN_BACK, len(order)))):
            n = order.pop(int(len(order) * chance.random() ** 3))
            candidates.try_move(n, candidates.base.item(n))
        return True
