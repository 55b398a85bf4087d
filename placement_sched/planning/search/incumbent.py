"""The best plan found so far, and what is proved about any other."""

import math
from typing import NamedTuple

from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import UPROOTING, Goal, least_moves
from placement_sched.planning.problem.unit import Step
from placement_sched.planning.search.ordering import shortened


class Score(NamedTuple):
    """Lower is better: first the resources that a plan strands, then those that it moves.

    A gang that leaves its domain counts as `UPROOTING` more moves.
    """

    stranded: int
    moves: float


class Incumbent:
    """Every search method offers its plans here. `steps` is always safe to run from the start."""

    def __init__(self, goal: Goal, deadline: Deadline) -> None:
        self.goal, self.layout, self.deadline = goal, goal.layout, deadline
        self.steps: list[Step] = []
        # Why some faults that are not `hopeless` must remain too, once that is proved.
        self.proof: str | None = None
        self.reassess()

    def reassess(self) -> None:
        """Set `score`, and the `bound` that no plan can beat, for the units frozen by now."""
        self.layout.replay(())
        faults = self.goal.faults()
        self.bound = Score(0, least_moves(faults))
        self.score = self._rate(self.steps) if self.steps else Score(self.goal.count(faults), 0)

    def _rate(self, steps: list[Step]) -> Score:
        self.layout.replay(steps)
        cost = self.layout.cost(steps) + UPROOTING * self.goal.uprooted()
        return Score(self.goal.count(self.goal.faults()), cost)

    def offer(self, steps: list[Step]) -> bool:
        """Keep these legal steps if they beat the best so far."""
        if not steps and not self.steps:
            return False
        steps = shortened(self.goal, steps)
        if better := (score := self._rate(steps)) < self.score:
            self.steps, self.score = steps, score
        return better

    def offer_unchecked(self, done: list[Step], more: list[Step]) -> bool:
        """Offer the legal steps `done`, followed by `more` up to the first that is refused."""
        self.layout.replay(done)
        steps = done.copy()
        for step in more:
            if not self.goal.admits(*step):
                break
            self.layout.move(*step)
            steps.append(step)
        return self.offer(steps)

    def prove(self, least_stranded: int, why: str) -> None:
        """Record that every plan strands at least this many."""
        self.proof = self.proof or why
        # Among plans that strand equally many, fewer moves are not worth a search of their own.
        self.bound = Score(max(least_stranded, self.bound.stranded), math.inf)

    @property
    def stranded(self) -> int:
        return self.score.stranded

    @property
    def is_best(self) -> bool:
        return self.score <= self.bound

    @property
    def is_decided(self) -> bool:
        """Whether it is known if the goal can be reached."""
        return not self.stranded or self.proof is not None

    @property
    def strands_fewest(self) -> bool:
        return self.stranded <= self.bound.stranded

    def is_over(self) -> bool:
        """Whether there is nothing better to find, or no time to find it."""
        return self.is_best or self.deadline.is_up()
