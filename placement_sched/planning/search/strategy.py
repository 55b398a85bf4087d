"""Reach a goal with the fewest moves: heuristics first, exact methods for what they leave open."""

import math
from collections.abc import Sequence

import numpy as np

from placement_sched.exceptions import MissingExtra
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import UPROOTING, Goal
from placement_sched.planning.search import best_first, greedy, proofs
from placement_sched.planning.search.greedy import Greedy, Picker
from placement_sched.planning.search.incumbent import Incumbent
from placement_sched.planning.search.proofs import Reach
from placement_sched.planning.search.solver_search import SolverSearch

# Trying every sequence comes before the solver up to this many states, and after it up to so many
# units. Each gets a fixed effort, in tries of one unit.
_FEW_STATES, _FEW_UNITS, _SEARCH_EFFORT = 700, 40, 40_000

NO_ORDER = "every safe order of moves was tried, and none gets there"


class Strategy(Incumbent):
    """Runs the search methods in order of cost, until the incumbent is proved to be the best."""

    def __init__(self, goal: Goal, deadline: Deadline) -> None:
        super().__init__(goal, deadline)
        # What to install, if the solver was needed and is missing.
        self.missing_extra: str | None = None
        self.reach: Reach = {}

    def try_quickly(self, pickers: Sequence[Picker]) -> None:
        """Use greedy passes, and proofs by counting."""
        goal, layout = self.goal, self.layout
        for pick in pickers:
            if not self.is_over():
                layout.replay(())
                self.offer(Greedy(goal, self.deadline, pick).mend())
        if self.is_over():
            return
        layout.replay(())
        if (reach := proofs.find_reach(goal, self.deadline)) is None:
            return
        self.reach = reach
        self.reassess()
        layout.replay(())
        if proof := proofs.by_counting(goal, reach):
            self.prove(*proof)
        # When not everything fits, leaving the largest behind strands the fewest.
        for postponed in dict.fromkeys((self.bound.stranded, self.stranded, len(layout.units))):
            if not self.strands_fewest and not self.is_over():
                layout.replay(())
                self.offer(Greedy(goal, self.deadline, greedy.tightest).mend(postponed=postponed))
        if goal.moves_bystanders and not self.strands_fewest and not self.is_over():
            layout.replay(self.steps)
            self.offer(self.steps + Greedy(goal, self.deadline, greedy.tightest).make_room())
        if (
            goal.moves_bystanders
            and layout.crews
            and not self.strands_fewest
            and not self.is_over()
        ):
            # Gangs that stay stuck go first, while other domains still have room for them.
            mover = Greedy(goal, self.deadline, greedy.tightest)
            layout.replay(self.steps)
            stuck = mover.stuck_crews()
            layout.replay(())
            mover.regroup(stuck)
            self.offer(mover.mend())

    def try_exactly(self, *, patient: bool = True) -> None:
        """Use the solver, and in small cases every sequence of steps. Call `try_quickly` first.

        If `patient`, the solver may use all of the time to decide whether a plan exists.
        """
        if self.is_over():
            return
        states = sum(math.log1p(np.count_nonzero(mask)) for mask in self.reach.values())
        if states <= math.log(_FEW_STATES) and self._try_every_sequence():
            return
        try:
            SolverSearch(self, self.reach).run(patient=patient)
        except MissingExtra as error:
            self.missing_extra = str(error)
        if len(self.reach) <= _FEW_UNITS and not self.is_over():
            self._try_every_sequence()

    def _try_every_sequence(self) -> bool:
        below = math.inf if self.stranded else self.score.moves
        # A plan that is merely not known to be the shortest does not merit a long wait.
        effort = _SEARCH_EFFORT // (4 if self.is_decided else 1)
        found = best_first.search(
            self.goal,
            list(self.reach),
            self.deadline,
            effort=effort,
            below=below,
            uprooting=UPROOTING,
        )
        self.offer(found.steps)
        if found.proved:
            self.proof = self.proof or (NO_ORDER if self.stranded else None)
            self.bound = self.score
        return found.proved
