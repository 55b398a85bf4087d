"""Keep the end state of a plan able to survive a loss."""

import bisect
import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from placement_sched.planning.failures import Failure, Resilience
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.quorum import quorum_after
from placement_sched.planning.problem.unit import Step
from placement_sched.planning.search import best_first, greedy, proofs
from placement_sched.planning.search.failover_moves import mend_failovers
from placement_sched.planning.search.no_worse import NoWorse
from placement_sched.planning.search.ordering import in_order, shortened
from placement_sched.planning.search.survival import UNCHECKED, Survival
from placement_sched.support.wording import listed

# Every end state is checked if there are no more than this, with this effort in tries of one unit.
_FEW_STATES, _EFFORT = 3_000, 200_000
# How many hosts to try clearing for a resource that a loss would strand, and for how many.
_HOSTS_TO_CLEAR, _UNITS_TO_HELP = 3, 2
# However small the cluster, a check costs as much as looking at this many units.
_EFFORT_OF_ANY_CHECK = 30


def judge_for(layout: Layout, deadline: Deadline) -> Survival | NoWorse | None:
    """What end states must satisfy under the layout's restrictions. It must be at its start."""
    asked = layout.restrictions
    if not asked.survive:
        return None
    survival = Survival(layout.selector, deadline, asked.survive, asked.by)
    return survival if asked.hard else NoWorse(survival, layout.forked.state.copy())


class SafeEnding:
    """Checks and improves the end states of one goal's plans. `off` hosts will be switched off."""

    def __init__(
        self, goal: Goal, deadline: Deadline, judge: Survival | NoWorse, off: Collection[str] = ()
    ) -> None:
        self.goal, self.layout, self.deadline, self._off = goal, goal.layout, deadline, off
        self.judge = judge
        self.survival = judge.survival if isinstance(judge, NoWorse) else judge
        self._safe: dict[frozenset[Step], Resilience] = {}
        # The searches for a better end give up once checks have looked at this many units.
        self.effort = math.inf

    def check(self, steps: list[Step], *, quick: bool = False, whole: bool = False) -> Resilience:
        """Judge the state after these steps. With `whole`, go on after the first failure."""
        layout = self.layout
        layout.replay(steps)
        key = frozenset(layout.positions())
        if (known := self._safe.get(key)) is not None:
            return known
        if self.deadline.is_up():
            return UNCHECKED
        self.effort -= len(layout.units) + _EFFORT_OF_ANY_CHECK
        closed = layout.names_of(np.flatnonzero(self.goal.emptied))
        result = self.judge.check(
            layout.forked.state, closed, self._off, quick=quick, first_only=not whole
        )
        if result.status == "safe":
            self._safe[key] = result
        return result

    def accept(self, failures: Iterable[Failure]) -> None:
        """Under "no worse than now", hold just these losses against no plan from here on."""
        assert isinstance(self.judge, NoWorse)
        self.judge.accept(failures)
        self._safe.clear()

    def survives(self, steps: list[Step], *, quick: bool = False) -> bool:
        return self.check(steps, quick=quick).status == "safe"

    def last_safe(self, steps: list[Step], known: int, *, quick: bool) -> int:
        """The index of a step that turns a state that survives into one that does not.

        The state must survive after the first `known` steps, and not after all of them.
        """
        counts = range(known + 1, len(steps))
        return known + bisect.bisect_left(
            counts, True, key=lambda count: not self.survives(steps[:count], quick=quick)
        )

    def why_never(self) -> str | None:
        """A proof that no end state survives, if counting gives one."""
        layout = self.layout
        layout.replay(())
        if why := self.survival.why_never(self.goal):
            return why
        result = self.check([], quick=True)
        lost = result.failures[0].lost if result.failures else ()
        if (quorum := quorum_after(layout.state, (*lost, *self._off))).holds is False:
            return f"after the loss of {listed(lost)}, {quorum.why}"
        for unit in layout.units:
            for member in unit.members:
                bound = member.mobility == "pinned" and not member.recoverable
                if bound and any(member.id in failure.stranded for failure in result.failures):
                    return f"{member.id} is pinned to {member.host}, and is lost with it"
        return None

    def by_trying_all(self, most_moves: float) -> best_first.Found | None:
        """The shortest plan that reaches the goal and survives, if the case is small enough.

        If it is `proved` and its steps do not survive, there is no such plan.
        """
        goal, layout = self.goal, self.layout
        if len(layout.units) > _FEW_STATES.bit_length() * 4:
            return None
        layout.replay(())
        if (reach := proofs.find_reach(goal, self.deadline)) is None:
            return None
        places = (mask | layout.only(layout.places[index]) for index, mask in reach.items())
        # NumPy's own integers would overflow.
        if math.prod(int(np.count_nonzero(mask)) for mask in places) > _FEW_STATES:
            return None
        statuses = set[str]()

        def accepts() -> bool:
            if self.effort < 0:
                statuses.add("unknown")
                return True  # that ends the search, and the caller checks what it found
            statuses.add(status := self.check(layout.positions()).status)
            return status == "safe"

        found = best_first.search(
            goal, list(reach), self.deadline, effort=_EFFORT, below=most_moves + 1, accepts=accepts
        )
        return found._replace(proved=found.proved and "unknown" not in statuses)

    def retargeted(self, steps: list[Step]) -> list[Step]:
        """The same moves to targets that leave fewer losses fatal, as far as any are found."""
        goal, layout = self.goal, self.layout
        harm, tried = harm_of(self.check(steps, quick=True, whole=True)), {tuple(steps)}

        def try_instead(other: list[Step]) -> None:
            nonlocal steps, harm
            if (
                tuple(other) not in tried
                and goal.uprooted() <= uprooted
                and layout.cost(other) <= layout.cost(steps)
            ):
                tried.add(tuple(other))
                after = harm_of(self.check(other, quick=True, whole=True))
                if after[0] < harm[0] and not self.deadline.is_up():
                    steps, harm = other, after

        layout.replay(steps)
        stranded, uprooted = goal.count(goal.faults()), goal.uprooted()
        for pick in (greedy.tightest, greedy.roomiest):
            if harm[0] and self.effort > 0:
                layout.replay(())
                other = greedy.Greedy(goal, self.deadline, pick).mend()
                if goal.count(goal.faults()) <= stranded:
                    try_instead(shortened(goal, other))
        for index, _ in sorted(steps, key=lambda step: -layout.units[step.unit].load.sum()):
            for host in np.flatnonzero(layout.suitable(layout.units[index]) & goal.open).tolist():
                if not harm[0] or self.effort < 0 or self.deadline.is_up():
                    return steps
                self.effort -= len(steps)
                layout.replay(())
                other, stuck = in_order(
                    goal, map(Step._make, (dict(steps) | {index: host}).items())
                )
                if not stuck and goal.count(goal.faults()) <= stranded:
                    try_instead(other)
        return steps

    def mended(self, steps: list[Step], most_moves: float) -> list[Step] | None:
        """These steps and more after which no loss is fatal, if trying likely moves finds any."""
        closed = self.layout.names_of(np.flatnonzero(self.goal.emptied))
        with self.deadline.share(0.8):
            more = mend_failovers(
                self.goal, self.survival, self.deadline, steps, most_moves, closed, self._off
            )
        return more if more is not None and self.survives(more) else None

    def improved(self, steps: list[Step], most_moves: float) -> list[Step] | None:
        """These steps and a few more that make them survive, if a greedy search finds any."""
        result = self.check(steps, quick=True, whole=True)
        while result.status != "safe":
            for longer in self._remedies(steps, result):
                if self.layout.cost(longer) <= most_moves:
                    outcome = self.check(longer, quick=True, whole=True)
                    if harm_of(outcome) < harm_of(result) and not self.deadline.is_up():
                        steps, result = longer, outcome
                        break
            else:
                return steps if self.survives(steps) else None
        return steps

    def _remedies(self, steps: list[Step], result: Resilience) -> Iterator[list[Step]]:
        """Ways to help what a loss strands: clear a refuge for it, or take it off the lost host."""
        goal, layout = self.goal, self.layout
        for failure in result.failures:
            lost, wanted = layout.among(failure.lost), set(failure.stranded)
            units = [u for u in layout.units if any(m.id in wanted for m in u.members)]
            for unit in units[:_UNITS_TO_HELP]:
                layout.replay(steps)
                refuges = [host for host in greedy.nearest_misses(goal, unit) if not lost[host]]
                for refuge in (*refuges[:_HOSTS_TO_CLEAR], None):
                    if self.deadline.is_up() or self.effort < 0:
                        return
                    layout.replay(steps)
                    if refuge is None:
                        helper = greedy.Greedy(goal, self.deadline, greedy.roomiest)
                        helper.send(unit.index, ~lost)
                    else:
                        helper = greedy.Greedy(goal, self.deadline, greedy.tightest)
                        helper.clear(unit, refuge)
                    if helper.steps:
                        yield shortened(goal, steps + helper.steps)


def harm_of(result: Resilience) -> tuple[int, float]:
    """Lower is better: the losses that are not survived, and then how badly."""
    undecided = result.losses - result.decided
    damage = sum(len(each.stranded) + each.excess for each in result.failures)
    return len(result.failures) + undecided, damage
