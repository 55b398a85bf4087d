"""Run OR-Tools' CP-SAT so that it repeats, and so that it can be stopped."""

from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Literal, NamedTuple

from placement_sched.planning.problem.deadline import Deadline
from placement_sched.support.extras import require


class SolverResult(NamedTuple):
    status: Literal["optimal", "feasible", "infeasible", "unknown"]
    solver: Any


def library() -> Any:
    return require("ortools.sat.python.cp_model", "solver", "an exact search")


def load(deadline: Deadline) -> None:
    """Import the library, which takes seconds the first time. A cancel ends the wait for that."""
    executor = ThreadPoolExecutor(1)
    loading = executor.submit(library)
    executor.shutdown(wait=False)
    # Charging for it would make first plans differ from later ones.
    with deadline.paused():
        while wait([loading], 0.02).not_done:
            if deadline.is_cancelled:
                return
    loading.result()


def run(model: Any, deadline: Deadline, *, effort: float, attempt: int = 0) -> SolverResult:
    """`effort` is in CP-SAT's deterministic seconds. Each `attempt` searches in another way."""
    cp = library()
    solver = cp.CpSolver()
    if deadline.is_up():
        return SolverResult("unknown", solver)
    settings = solver.parameters
    settings.num_workers = 1
    settings.max_deterministic_time = effort
    settings.random_seed = attempt
    settings.linearization_level = (1, 0, 2)[attempt % 3]
    settings.catch_sigint_signal = False
    # On a thread of its own, so that this one can watch the deadline and take signals.
    with ThreadPoolExecutor(1) as executor:
        solving = executor.submit(solver.solve, model)
        try:
            while wait([solving], 0.05).not_done and not deadline.is_up():
                pass
        finally:
            while not solving.done():
                solver.stop_search()
                wait([solving], 0.01)
    status = solving.result()
    if status == cp.OPTIMAL:
        return SolverResult("optimal", solver)
    if status == cp.FEASIBLE:
        return SolverResult("feasible", solver)
    return SolverResult("infeasible" if status == cp.INFEASIBLE else "unknown", solver)
