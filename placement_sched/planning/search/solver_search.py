"""Improve on the incumbent with CP-SAT, or prove that nothing does."""

import itertools
import random
from collections.abc import Callable
from typing import Literal

import numpy as np

from placement_sched.planning.problem.goal import Fault, suspects_of
from placement_sched.planning.problem.unit import Step
from placement_sched.planning.search import cpsat, greedy
from placement_sched.planning.search.formulation import Formulation, kinds_of
from placement_sched.planning.search.incumbent import Incumbent, Score
from placement_sched.planning.search.ordering import in_order
from placement_sched.planning.search.proofs import Reach

# The solver takes models of up to this many choices; of a larger one it gets windows.
_MAX_CHOICES = 4_000
_WINDOW_HOSTS, _WINDOW_UNITS, _WINDOW_PATIENCE = 6, 60, 8
_STAGES = (2, 3, 5, 8)
# How often to solve again without a step that a filter refused.
_RETRIES = 20
# In this round, a whole problem that is still undecided is also solved for a partial plan.
_FALLBACK_ROUND = 2

NO_ARRANGEMENT = "no arrangement of the resources that may move meets every limit and rule"

# The solver's status, or `unordered`: it found an end state, but no safe order leads there.
Outcome = Literal["optimal", "feasible", "infeasible", "unknown", "unordered"]


class SolverSearch:
    """Solves in rounds of growing effort: for the units at fault alone, and for all that can move.

    Only a model of all that can move proves anything.
    """

    def __init__(self, best: Incumbent, reach: Reach) -> None:
        self.best, self.reach = best, reach
        self.goal, self.layout, self.deadline = best.goal, best.layout, best.deadline
        self._round = 0

    def run(self, *, patient: bool) -> None:
        best = self.best
        cpsat.load(self.deadline)
        if best.is_over():
            return
        self.layout.replay(())
        suspects = {index: self.reach[index] for index in sorted(suspects_of(self.goal.faults()))}
        whole = self._choices(self.reach) <= _MAX_CHOICES
        pending: list[Callable[[], bool]] = [self._solve_whole] if whole else []
        if len(suspects) < len(self.reach) and self._choices(suspects) <= _MAX_CHOICES:
            pending.insert(0, lambda: self._solve_part(suspects, whole_follows=whole))
        for self._round in itertools.count():
            pending = [solve for solve in pending if not (best.is_over() or solve())]
            if not whole and not self._round:
                self._solve_windows()
            if not pending or best.is_over() or (self._round and (best.is_decided or not patient)):
                return

    def _choices(self, scope: Reach) -> int:
        return sum(len(kind.hosts) for kind in kinds_of(self.goal, scope))

    def _solve_part(self, scope: Reach, *, whole_follows: bool) -> bool:
        """Move only these units. True if more effort would add nothing."""
        best = self.best
        if best.proof is None:
            outcome = self._solve_ends(scope, partial=False)
            if outcome in ("optimal", "unordered"):
                return True
            if outcome == "infeasible" and (whole_follows or not best.stranded):
                return True
        if best.strands_fewest:
            return best.proof is not None
        return self._solve_ends(scope, partial=True) not in ("feasible", "unknown")

    def _solve_whole(self) -> bool:
        """Move any unit. True if more effort would add nothing."""
        best = self.best
        if best.proof is None:
            outcome = self._solve_ends(self.reach, partial=False)
            if outcome in ("optimal", "unordered"):
                return self._solve_stages()
            if outcome == "infeasible" and not best.stranded:
                best.bound = best.score  # nothing is shorter than the plan in hand
                return True
            if outcome == "infeasible":
                best.prove(1, NO_ARRANGEMENT)
        if best.strands_fewest or (best.proof is None and self._round != _FALLBACK_ROUND):
            return best.proof is not None
        outcome = self._solve_ends(self.reach, partial=True)
        if outcome in ("optimal", "unordered") and not best.strands_fewest:
            return self._solve_stages()
        return best.proof is not None and outcome in ("optimal", "infeasible")

    def _formulate(self, scope: Reach, *, partial: bool, stages: int = 0) -> Formulation:
        """A model of the plans that beat the incumbent: complete ones, or else `partial` ones."""
        best = self.best
        self.layout.replay(())
        problem = Formulation(cpsat.library(), self.goal, scope, stages=stages)
        model = problem.model
        if partial:
            # The model leaves out what violations strand, so the bound says nothing of its count.
            least = 0 if self.goal.complaints.first_suspects else best.bound.stranded
            model.add_linear_constraint(problem.stranded, least, best.stranded - 1)
            model.minimize(problem.stranded_then_moves)
            return problem
        problem.demand_completion()
        model.add(problem.moves >= best.bound.moves)
        if not best.stranded:
            model.add(problem.moves < best.score.moves)
        model.minimize(problem.moves)
        return problem

    def _run(self, problem: Formulation) -> cpsat.SolverResult:
        effort = 0.4 * 1.6**self._round
        return cpsat.run(problem.model, self.deadline, effort=effort, attempt=self._round)

    def _solve_ends(self, scope: Reach, *, partial: bool) -> Outcome:
        """Look for a better end state, and then for an order that leads there."""
        problem = self._formulate(scope, partial=partial)
        for retry in range(_RETRIES):
            result = self._run(problem)
            if scope is self.reach and not retry:
                self._learn_bound(problem, result, partial=partial)
            if result.status in ("infeasible", "unknown"):
                return "unordered" if retry else result.status
            self.layout.replay(())
            done, stuck = in_order(self.goal, problem.steps(result.solver))
            refused = list(filter(self._is_refused, stuck))
            self.best.offer(done + greedy.Greedy(self.goal, self.deadline, greedy.tightest).mend())
            if not refused:
                return "unordered" if stuck else result.status
            for step in refused:
                problem.forbid(step)
        return "unordered"

    def _is_refused(self, step: Step) -> bool:
        """Whether a step is stuck for a cause that the model does not know."""
        unit = self.layout.units[step.unit]
        return bool(self.goal.fits(unit)[step.host] or not self.layout.suitable(unit)[step.host])

    def _learn_bound(
        self, problem: Formulation, result: cpsat.SolverResult, *, partial: bool
    ) -> None:
        """A real plan needs an end state, so none beats the best end state."""
        best = self.best
        if result.status == "infeasible" and partial:
            best.prove(best.stranded, NO_ARRANGEMENT)
        elif result.status == "optimal" and not partial:
            best.bound = Score(0, result.solver.value(problem.moves))
        elif result.status == "optimal" and (stranded := result.solver.value(problem.stranded)):
            best.prove(stranded, NO_ARRANGEMENT)

    def _solve_stages(self) -> bool:
        """Solve for the order too, parking units where that helps. True if that is settled."""
        best, settled = self.best, True
        for stages in _STAGES:
            if best.is_over() or self._choices(self.reach) * stages > 2 * _MAX_CHOICES:
                break
            had_plan = not best.stranded
            problem = self._formulate(self.reach, partial=best.proof is not None, stages=stages)
            status, solver = self._run(problem)
            if status in ("optimal", "feasible"):
                best.offer_unchecked([], problem.steps(solver))
            elif status == "unknown":
                settled = False
                if had_plan:
                    break
        return settled or best.is_decided

    def _solve_windows(self) -> None:
        """Improve the end of the best plan, one stranded unit and a few hosts at a time."""
        best, chance, failures = self.best, random.Random(0), 0
        # Once it is proved that some must stay, stranding one fewer does not merit a long wait.
        for _ in range(_WINDOW_PATIENCE if best.proof else best.stranded * _WINDOW_PATIENCE):
            if failures == _WINDOW_PATIENCE or best.strands_fewest or best.is_over():
                return
            self.layout.replay(best.steps)
            if not (faults := [f for f in self.goal.faults() if f.blamed and not f.violation]):
                return
            scope = self._window(chance.choice(faults), _WINDOW_HOSTS * (1 + failures), chance)
            problem = Formulation(cpsat.library(), self.goal, scope, stages=3)
            problem.model.minimize(problem.stranded_then_moves)
            status, solver = cpsat.run(problem.model, self.deadline, effort=0.15)
            solved = status in ("optimal", "feasible")
            helped = solved and best.offer_unchecked(best.steps, problem.steps(solver))
            failures = 0 if helped else failures + 1

    def _window(self, fault: Fault, nearest: int, chance: random.Random) -> Reach:
        """A few of the `nearest` hosts to taking a stranded unit, and the units on them."""
        goal, layout = self.goal, self.layout
        unit = layout.units[chance.choice(fault.blamed)]
        misses = greedy.nearest_misses(goal, unit)[:nearest]
        hosts = chance.sample(misses, min(len(misses), _WINDOW_HOSTS))
        around = sorted({i for host in hosts for i in layout.residents[host] if i in self.reach})
        around = chance.sample(around, min(len(around), _WINDOW_UNITS))
        window = np.zeros(len(layout.names), np.bool_)
        window[[*hosts, *unit.spots(layout.places[unit.index])]] = True
        for dim in layout.free:  # and somewhere for them to go
            window[np.argsort(np.where(goal.open, -dim, np.inf), kind="stable")[:2]] = True
        units = (layout.units[i] for i in (*around, *fault.suspects[:_WINDOW_UNITS], unit.index))
        return {
            u.index: layout.unopposed(u, self.reach[u.index] & window & layout.suitable(u))
            for u in units
        }
