"""What the capacity planners say of a cluster that fails `survive` before anything changes."""

from placement_sched.planning.failures import Resilience
from placement_sched.planning.problem.advice import failure_of
from placement_sched.planning.search.survival import Survival


def not_even_now(survival: Survival, now: Resilience) -> str:
    verdict = "does not" if now.failures else "is not known to"
    return f"the cluster {verdict} survive {survival} as it is: {failure_of(now)}"
