"""Find moves after which no failover does harm, when the cluster's own manager makes it.

Such a manager is greedy, and one move changes all of its later choices. So nothing is derived:
likely moves are tried on a quick forecast of every loss, and the best is kept. The real check
has the last word.
"""

import copy
import itertools
import random
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from placement_sched.framework.table import Floats, Mask
from placement_sched.planning.failures import Resilience
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.loss import failure_domains, must_return
from placement_sched.planning.problem.room import UNLIMITED
from placement_sched.planning.problem.unit import Step, Unit
from placement_sched.planning.search.loss_trial import Hosts, LossTrial
from placement_sched.planning.search.ordering import shortened
from placement_sched.planning.search.survival import Survival

# The kinds of cause that no move removes.
BEYOND_MOVES = ("quorum", "storage", "pinned")
# The forecast covers so many losses, the fatal ones first, and is renewed so many times.
_LOSSES, _ROUNDS = 128, 3
# Of at most so many tries the best is kept. The search ends after so many in vain.
_SAMPLE, _PATIENCE = 12, 240
# The rest of the time is for the real check.
_SEARCH_SHARE = 0.85
# What a fatal loss and a stranded resource weigh, beside an overflow of one whole host.
_FATAL, _STRANDED = 0.02, 0.5


def mend_failovers(
    goal: Goal,
    survival: Survival,
    deadline: Deadline,
    steps: list[Step],
    most_moves: float,
    closed: Collection[str] = (),
    off: Collection[str] = (),
    skip: Collection[tuple[str, ...]] = (),
) -> list[Step] | None:
    """These steps and more, after which no loss is fatal but those in `skip`; or None."""
    layout = goal.layout

    def check(*, quick: bool) -> Resilience:
        layout.replay(steps)
        state = layout.forked.state
        return survival.check(
            state, closed, off, quick=quick, first_only=not quick, assume=True, skip=skip
        )

    for _ in range(_ROUNDS):
        if (now := check(quick=True)).status == "safe":
            return shortened(goal, steps)
        if any(cause.kind in BEYOND_MOVES for cause in now.causes):
            return None
        trial = survival.trial_of(layout.forked.state, closed, off, assume=True)
        losses = _losses(trial, survival, [failure.lost for failure in now.failures], skip)
        with deadline.share(_SEARCH_SHARE):
            more = _Descent(goal, deadline, steps, most_moves).run(_Forecast(trial, losses))
        if not more:
            break
        steps = steps + more
    return shortened(goal, steps) if check(quick=False).status == "safe" else None


def _losses(
    trial: LossTrial,
    survival: Survival,
    fatal: Sequence[tuple[str, ...]],
    skip: Collection[tuple[str, ...]],
) -> list[Hosts]:
    layout = trial.layout
    domains = failure_domains(layout, survival.by)
    chosen = itertools.combinations(domains, min(survival.lose, len(domains)))
    others = (tuple(sorted(itertools.chain(*each))) for each in itertools.islice(chosen, _LOSSES))
    first = (tuple(layout.numbers[name] for name in lost) for lost in fatal)
    every = dict.fromkeys(itertools.chain(first, others))
    return [lost for lost in every if layout.names_of(lost) not in skip][:_LOSSES]


class _Harm(NamedTuple):
    """`overflow` is case by host, where a case is one loss under one possible manager."""

    total: float
    overflow: Floats
    by_case: Floats


class _Forecast:
    """How much harm the losses would do, in arrays. It knows room and suitability, and no more."""

    def __init__(self, trial: LossTrial, losses: Sequence[Hosts]) -> None:
        self._trial, self.losses = trial, losses
        layout, units = trial.layout, trial.layout.units
        self.managers = [each.manager for each in trial.managers]
        self._names = list(map(layout.names_of, losses))
        limited = np.where(layout.limit < UNLIMITED, layout.limit, 0)
        self._scale = 1 / np.maximum(limited.max(axis=1), 1)
        self.free = layout.free * self._scale[:, None]
        self._loads = np.array([unit.load for unit in units]) * self._scale
        self.places = np.array([unit.starts[0] for unit in units])
        self.suits = np.array([layout.suitable(unit) for unit in units]) & layout.open
        self._matters = np.array([any(must_return(layout, m) for m in u.members) for u in units])
        self._index = {key: unit.index for key, unit in trial.unit_of.items()}
        managed = trial.managed if self.managers else ()
        outside = [
            u.index for u in units if self._matters[u.index] and u.members[0].id not in managed
        ]
        self._outside = np.array(sorted(outside, key=lambda i: -self._loads[i].max()), np.intp)
        lost = np.array([layout.among(names) for names in self._names])
        self.lost: Mask = np.tile(lost, (max(len(self.managers), 1), 1))

    def moved(self, unit: Unit, host: int) -> Self:
        """The forecast with a unit of the plan's layout on another host."""
        other, name = copy.copy(self), self._trial.layout.names[host]
        vars(other).pop("harm", None)
        other.free, other.places = self.free.copy(), self.places.copy()
        for index in {self._index[member.id] for member in unit.members}:
            other.free[:, self.places[index]] += self._loads[index]
            other.free[:, host] -= self._loads[index]
            other.places[index] = host
        for member in unit.members:
            if member.local_data and name not in member.replicas:  # it leaves no copy behind
                index, other.suits = self._index[member.id], other.suits.copy()
                other.suits[index, self.places[index]] = False
        hosts = {member.id: name for member in unit.members}
        other.managers = [manager.moved(hosts) for manager in self.managers]
        return other

    @cached_property
    def harm(self) -> _Harm:
        free = np.tile(self.free.T, (len(self.lost), 1, 1))
        stranded = self._follow_managers(free) + self._place_the_rest(free)
        overflow = (np.maximum(-free - 1e-12, 0) * (free < self.free.T)).sum(axis=2)
        by_case = overflow.sum(axis=1) + _STRANDED * stranded
        return _Harm(float(by_case.sum() + _FATAL * np.count_nonzero(by_case)), overflow, by_case)

    def _follow_managers(self, free: Floats) -> Floats:
        """Take their choices out of `free`. Returns how many each case leaves down."""
        answers = [each for m in self.managers for each in m.recover_each(self._names)]
        numbers = {**self._trial.layout.numbers, None: -1}
        cases = np.repeat(np.arange(len(answers)), list(map(len, answers))).astype(np.intp)
        units = np.array([self._index[key] for each in answers for key in each], np.intp)
        hosts = np.array([numbers[name] for each in answers for name in each.values()], np.intp)
        starts = (hosts >= 0) & self.suits[units, hosts]
        np.subtract.at(free, (cases[starts], hosts[starts]), self._loads[units[starts]])
        down = np.bincount(cases[~starts & self._matters[units]], minlength=len(free))
        return down.astype(np.float64)

    def _place_the_rest(self, free: Floats) -> Floats:
        """Put what no manager restarts where it fits best, or lacks least; the largest first."""
        waiting, stranded = self.lost[:, self.places[self._outside]], np.zeros(len(free))
        counts, queues = waiting.sum(axis=1), np.argsort(~waiting, axis=1, kind="stable")
        for step in range(counts.max(initial=0)):
            cases = np.flatnonzero(counts > step)
            units = self._outside[queues[cases, step]]
            load = self._loads[units][:, None, :]
            left = (free[cases] - load) * (load > 0)
            lack = np.minimum(np.maximum(-left - 1e-12, 0), load).sum(axis=2)
            cost = np.where(
                lack > 0, 10 + lack, np.minimum(left, 1).min(axis=2, where=load > 0, initial=1)
            )
            cost[~self.suits[units] | self.lost[cases]] = np.inf
            found = np.isfinite(cost.min(axis=1))
            stranded[cases[~found]] += 1
            free[cases[found], cost.argmin(axis=1)[found]] -= load[found, 0]
        return stranded


class _Descent:
    """Adds steps on the goal's layout, which must be where the earlier `steps` leave it."""

    def __init__(
        self, goal: Goal, deadline: Deadline, steps: list[Step], most_moves: float
    ) -> None:
        self._goal, self._layout, self._deadline = goal, goal.layout, deadline
        self._earlier, self._most_moves = steps, most_moves
        self._random = random.Random(len(steps))

    def run(self, start: _Forecast) -> list[Step]:
        """Steps after which the forecast shows no harm; or as little as was reached."""
        layout, forecast, steps = self._layout, start, list[Step]()
        sample, in_vain = max(min(_SAMPLE, 3000 // len(layout.units)), 1), 0
        while forecast.harm.total and in_vain < _PATIENCE and not self._deadline.is_up():
            tries = [self._tried(forecast, steps) for _ in range(sample)]
            gains = [(self._gain(forecast, *each), each) for each in tries if each]
            gain, best = max(gains, key=lambda each: each[0], default=(0, None))
            if best is None or gain <= 1e-9:
                in_vain += sample
                continue
            forecast, in_vain = best[1], 0
            for step in best[0]:
                layout.move(*step)
                steps.append(step)
        return steps if forecast.harm.total else self._pruned(start, steps)

    def _gain(self, before: _Forecast, steps: list[Step], after: _Forecast) -> float:
        """The harm that each move takes away. A restart counts as three moves."""
        units = [self._layout.units[step.unit] for step in steps]
        cost = sum(len(unit.members) + 2 * self._layout.burden(unit)[0] for unit in units)
        return (before.harm.total - after.harm.total) / cost

    def _tried(self, forecast: _Forecast, done: list[Step]) -> tuple[list[Step], _Forecast] | None:
        """One or two likely steps, and the forecast after them. The layout is left as it was."""
        layout, steps, undo = self._layout, list[Step](), list[Step]()
        for step in self._likely(forecast):
            undo.append(Step(step.unit, layout.places[step.unit]))
            layout.move(*step)
            steps.append(step)
            forecast = forecast.moved(layout.units[step.unit], step.host)
        for step in reversed(undo):
            layout.move(*step)
        affordable = layout.cost([*self._earlier, *done, *steps]) <= self._most_moves
        return (steps, forecast) if steps and affordable else None

    def _likely(self, forecast: _Forecast) -> Iterator[Step]:
        """Steps to or from a host that has a part in some harm. Each is made before the next."""
        pick, harm = self._random, forecast.harm
        (case,) = pick.choices(range(len(harm.by_case)), harm.by_case.tolist())
        lost, full = np.flatnonzero(forecast.lost[case]), np.flatnonzero(harm.overflow[case])
        host = int(pick.choice(full if len(full) and pick.random() < 0.65 else lost))
        elsewhere, way = ~self._layout.only(host), pick.random()
        if way < 0.75:
            if (step := self._step(~elsewhere, elsewhere)) is None:
                return
            yield step
            if way < 0.45:
                return
            # A manager that counts resources sends more to a host that has fewer, so swap.
            elsewhere = self._layout.only(step.host) if way < 0.6 else elsewhere
        if step := self._step(elsewhere, self._layout.only(host)):
            yield step

    def _step(self, sources: Mask, targets: Mask) -> Step | None:
        """A legal step between these hosts that failback would not undo, if one is soon found."""
        layout, pick = self._layout, self._random
        for _ in range(8 * bool(sources.any())):
            source = int(pick.choice(np.flatnonzero(sources)))
            if not layout.residents[source]:
                continue
            unit = layout.units[pick.choice(sorted(layout.residents[source]))]
            if layout.places[unit.index] != source or not unit.load.any():
                continue
            if any(member.lock for member in unit.members):
                continue
            open_to = self._goal.targets(unit, targets)
            if (ranks := layout.priorities(unit)) is not None:
                open_to &= ranks >= ranks[source]
            if open_to.any():
                return Step(unit.index, int(pick.choice(np.flatnonzero(open_to))))
        return None

    def _pruned(self, start: _Forecast, steps: list[Step]) -> list[Step]:
        """The steps without those that later ones have made needless."""
        for index in list(dict(steps)):
            fewer = [step for step in steps if step.unit != index]
            if fewer and not self._deadline.is_up() and self._suffice(start, fewer):
                steps = fewer
        return steps

    def _suffice(self, forecast: _Forecast, steps: list[Step]) -> bool:
        self._layout.replay(self._earlier)
        for step in steps:
            if not self._goal.admits(*step):
                return False
            self._layout.move(*step)
            forecast = forecast.moved(self._layout.units[step.unit], step.host)
        return not forecast.harm.total
