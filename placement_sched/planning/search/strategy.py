"""Reach a goal with the fewest moves: heuristics first, exact methods for what they leave open."""

import itertools
import math
import random
from collections.abc import Sequence

import numpy as np

from placement_sched.exceptions import MissingExtra
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal, least_moves
from placement_sched.planning.problem.unit import Step
from placement_sched.planning.search import cpsat, greedy, proofs
from placement_sched.planning.search.best_first import search
from placement_sched.planning.search.formulation import Formulation, kinds_of
from placement_sched.planning.search.greedy import Greedy, Picker
from placement_sched.planning.search.ordering import in_order, shortened, take
from placement_sched.planning.search.proofs import Reach

# Trying every sequence comes before the solver up to this many states, and after it up to so many
# units. Each gets a fixed effort, in tries of one unit.
_FEW_STATES, _FEW_UNITS, _SEARCH_EFFORT = 700, 40, 40_000
# The solver takes models of up to this many choices; of a larger one it gets windows.
_MAX_CHOICES = 4_000
_WINDOW_HOSTS, _WINDOW_UNITS, _WINDOW_PATIENCE = 6, 60, 8
_STAGES = (2, 3, 5, 8)
# How often to solve again without a step that an opaque filter refused.
_RETRIES = 20

NO_ARRANGEMENT = "no arrangement of the resources that may move meets every limit and rule"
NO_ORDER = "every safe order of moves was tried, and none gets there"


class Strategy:
    """`steps` is always a safe plan from the start: the best so far."""

    def __init__(self, goal: Goal, deadline: Deadline) -> None:
        self.goal, self.layout, self.deadline = goal, goal.layout, deadline
        self.steps: list[Step] = []
        # Why some faults that are not `hopeless` must remain too, once that is proved.
        self.proof: str | None = None
        self.missing_extra: str | None = None
        self.reach: Reach = {}
        self._assess()

    def _assess(self) -> None:
        """Set the score, and what no plan can beat, for the units that are frozen by now."""
        self.layout.replay(())
        self._least: tuple[int, float] = (0, least_moves(self.goal.faults()))
        self._score = self._rate(self.steps)

    def _rate(self, steps: list[Step]) -> tuple[int, int]:
        self.layout.replay(steps)
        return self.goal.count(self.goal.faults()), self.layout.cost(steps)

    def _offer(self, steps: list[Step]) -> bool:
        steps = shortened(self.goal, steps)
        if better := (score := self._rate(steps)) < self._score:
            self.steps, self._score = steps, score
        return better

    @property
    def stranded(self) -> int:
        return self._score[0]

    @property
    def is_best(self) -> bool:
        return self._score <= self._least

    @property
    def is_decided(self) -> bool:
        return not self.stranded or self.proof is not None

    @property
    def strands_fewest(self) -> bool:
        return self.stranded <= self._least[0]

    def _is_over(self) -> bool:
        return self.is_best or self.deadline.is_up()

    def _prove(self, least_stranded: int, why: str) -> None:
        self.proof = self.proof or why
        # Among plans that strand equally many, fewer moves are not worth a search of their own.
        self._least = (max(least_stranded, self._least[0]), math.inf)

    def try_quickly(self, pickers: Sequence[Picker]) -> None:
        """Heuristics and counting only."""
        goal, layout = self.goal, self.layout
        for pick in pickers:
            if not self._is_over():
                layout.replay(())
                self._offer(Greedy(goal, self.deadline, pick).mend())
        if self._is_over():
            return
        layout.replay(())
        everyone = list(range(len(layout.units)))
        indexes = everyone if goal.moves_bystanders else self._suspects()
        if (reach := proofs.find_reach(goal, indexes, self.deadline)) is None:
            return
        self.reach = reach
        self._assess()
        layout.replay(())
        if proof := proofs.by_counting(goal, reach):
            self._prove(*proof)
        # When not everything fits, leaving the largest behind strands the fewest.
        for postponed in dict.fromkeys((self._least[0], self.stranded, len(layout.units))):
            if not self.strands_fewest and not self._is_over():
                layout.replay(())
                self._offer(Greedy(goal, self.deadline, greedy.tightest).mend(postponed=postponed))
        if goal.moves_bystanders and not self.strands_fewest and not self._is_over():
            layout.replay(self.steps)
            self._offer(self.steps + Greedy(goal, self.deadline, greedy.tightest).make_room())

    def try_exactly(self, *, patient: bool = True) -> None:
        """If `patient`, the solver may use all of the time to decide whether a plan exists."""
        if self._is_over():
            return
        states = sum(math.log1p(np.count_nonzero(mask)) for mask in self.reach.values())
        if states <= math.log(_FEW_STATES) and self._search():
            return
        try:
            self._solve(patient)
        except MissingExtra as error:
            self.missing_extra = str(error)
        if len(self.reach) <= _FEW_UNITS and not self._is_over():
            self._search()

    def _suspects(self) -> list[int]:
        return sorted({index for fault in self.goal.faults() for index in fault.suspects})

    def _search(self) -> bool:
        below = math.inf if self.stranded else self._score[1]
        # A plan that is merely not known to be the shortest does not merit a long wait.
        effort = _SEARCH_EFFORT // (4 if self.is_decided else 1)
        found = search(self.goal, list(self.reach), self.deadline, effort=effort, below=below)
        self._offer(found.steps)
        if found.proved:
            self.proof = self.proof or (NO_ORDER if self.stranded else None)
            self._least = self._score
        return found.proved

    def _solve(self, patient: bool) -> None:
        self.layout.replay(())
        suspects = {index: self.reach[index] for index in self._suspects()}
        scopes = [suspects, self.reach] if len(suspects) < len(self.reach) else [self.reach]
        scopes = [scope for scope in scopes if self._choices(scope) <= _MAX_CHOICES]
        whole = bool(scopes) and scopes[-1] is self.reach
        for attempt in itertools.count():
            effort = 0.4 * 1.6**attempt
            scopes = [s for s in scopes if not self._solve_within(s, effort, attempt)]
            if not whole and not attempt:
                self._solve_windows()
            hard = not self.is_decided and patient
            if not scopes or self._is_over() or (attempt and not hard):
                return

    def _choices(self, scope: Reach) -> int:
        return sum(len(kind.hosts) for kind in kinds_of(self.goal, scope))

    def _solve_within(self, scope: Reach, effort: float, attempt: int) -> bool:
        """Move only these units. True if more effort would add nothing."""
        whole = scope is self.reach
        if self._is_over():
            return True
        if self.proof is None:
            status = self._solve_ends(scope, effort, attempt, partial=False)
            if status in ("optimal", "unordered"):
                return self._solve_stages(scope, effort, attempt) if whole else True
            if status == "infeasible" and not self.stranded:
                if whole:  # nothing is shorter than the plan in hand
                    self._least = self._score
                return True
            if status == "infeasible" and whole:
                self._prove(1, NO_ARRANGEMENT)
            elif status == "infeasible" and self._choices(self.reach) <= _MAX_CHOICES:
                return True
        if self.strands_fewest or (self.proof is None and whole and attempt != 2):
            return self.proof is not None
        status = self._solve_ends(scope, effort, attempt, partial=True)
        if status in ("optimal", "unordered") and whole and not self.strands_fewest:
            return self._solve_stages(scope, effort, attempt)
        if not whole:  # it can prove nothing, so asking again would only use up the time
            return status not in ("feasible", "unknown")
        return self.proof is not None and status in ("optimal", "infeasible")

    def _formulate(self, scope: Reach, *, partial: bool, stages: int = 0) -> Formulation:
        """A model, from the start, of the plans that beat the best so far."""
        self.layout.replay(())
        problem = Formulation(cpsat.library(self.deadline), self.goal, scope, stages=stages)
        model = problem.model
        if partial:
            model.add_linear_constraint(problem.stranded, self._least[0], self.stranded - 1)
            model.minimize(problem.stranded * problem.many + problem.moves)
            return problem
        model.add(problem.stranded == 0)
        model.add(problem.moves >= self._least[1])
        if not self.stranded:
            model.add(problem.moves < self._score[1])
        model.minimize(problem.moves)
        return problem

    def _solve_ends(self, scope: Reach, effort: float, attempt: int, *, partial: bool) -> str:
        """Look for a better end state. `unordered`: found one, but no order for it."""
        problem = self._formulate(scope, partial=partial)
        for retry in range(_RETRIES):
            status, solver = cpsat.run(problem.model, self.deadline, effort=effort, attempt=attempt)
            if status in ("infeasible", "unknown"):
                if status == "infeasible" and partial and scope is self.reach and not retry:
                    self._prove(self.stranded, NO_ARRANGEMENT)
                return "unordered" if retry else status
            if status == "optimal" and scope is self.reach and not retry:
                if not partial:
                    self._least = (0, solver.value(problem.moves))
                elif stranded := solver.value(problem.stranded):
                    self._prove(stranded, NO_ARRANGEMENT)
            self.layout.replay(())
            done, stuck = in_order(self.goal, problem.steps(solver))
            refused = [s for s in stuck if self.goal.fits(self.layout.units[s.unit])[s.host]]
            self._offer(done + Greedy(self.goal, self.deadline, greedy.tightest).mend())
            if not refused:
                return "unordered" if stuck else status
            for step in refused:
                problem.forbid(step)
        return "unordered"

    def _solve_stages(self, scope: Reach, effort: float, attempt: int) -> bool:
        """Solve for the order too, parking units where that helps."""
        settled = True
        for stages in _STAGES:
            if self._is_over() or self._choices(scope) * stages > 2 * _MAX_CHOICES:
                break
            had_plan = not self.stranded
            problem = self._formulate(scope, partial=self.proof is not None, stages=stages)
            status, solver = cpsat.run(problem.model, self.deadline, effort=effort, attempt=attempt)
            if status in ("optimal", "feasible"):
                self._take([], problem.steps(solver))
            elif status == "unknown":
                settled = False
                if had_plan:
                    break
        return settled or self.is_decided

    def _take(self, done: list[Step], more: list[Step]) -> bool:
        self.layout.replay(done)
        refused = take(self.goal, more)
        return self._offer(done + more[: more.index(refused) if refused else None])

    def _solve_windows(self) -> None:
        """Improve the best plan's end, one stranded unit and a few hosts at a time."""
        goal, layout, chance = self.goal, self.layout, random.Random(0)
        failures = 0
        # Once it is proved that some must stay, stranding one fewer does not merit a long wait.
        for _ in range(_WINDOW_PATIENCE if self.proof else self.stranded * _WINDOW_PATIENCE):
            if failures == _WINDOW_PATIENCE or self.strands_fewest or self._is_over():
                return
            layout.replay(self.steps)
            fault = chance.choice([fault for fault in goal.faults() if fault.blamed])
            unit = layout.units[chance.choice(fault.blamed)]
            misses = greedy.nearest_misses(goal, unit)[: _WINDOW_HOSTS * (1 + failures)]
            hosts = chance.sample(misses, min(len(misses), _WINDOW_HOSTS))
            around = sorted(
                {i for host in hosts for i in layout.residents[host] if i in self.reach}
            )
            around = chance.sample(around, min(len(around), _WINDOW_UNITS))
            window = np.zeros(len(layout.names), np.bool_)
            window[[*hosts, *unit.spots(layout.places[unit.index])]] = True
            for row in layout.free:  # and somewhere for them to go
                window[np.argsort(np.where(goal.open, -row, np.inf), kind="stable")[:2]] = True
            scope = {
                i: self.reach[i] & window
                for i in (*around, *fault.suspects[:_WINDOW_UNITS], unit.index)
            }
            for index, mask in scope.items():
                scope[index] = layout.unopposed(layout.units[index], mask)
            problem = Formulation(cpsat.library(self.deadline), goal, scope, stages=3)
            problem.model.minimize(problem.stranded * problem.many + problem.moves)
            status, solver = cpsat.run(problem.model, self.deadline, effort=0.15)
            solved = status in ("optimal", "feasible")
            failures = (
                0 if solved and self._take(self.steps, problem.steps(solver)) else failures + 1
            )
