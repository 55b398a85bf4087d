"""Place a resource only where the cluster still survives a loss."""

import dataclasses
from typing import Any

from placement_sched.exceptions import NoValidHost
from placement_sched.framework.explanation import NEAREST, Explanation, Verdict
from placement_sched.model import Resource
from placement_sched.planning.failures import Resilience
from placement_sched.planning.problem.advice import failure_of
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.restrictions import Restrictions, names
from placement_sched.planning.search.headroom_search import SURVIVE
from placement_sched.planning.search.survival import Survival
from placement_sched.scheduling.decisions import Decision
from placement_sched.scheduling.scheduler import Scheduler


class _Unsafe(Exception):
    """Takes a placement back."""

    def __init__(self, host: str, result: Resilience) -> None:
        self.host, self.result = host, result


@dataclasses.dataclass(frozen=True)
class _WordedRefusal:
    """What `NoValidHost` needs, for an explanation that is complete already."""

    worded: Explanation

    def explanation(self) -> Explanation:
        return self.worded

    def summary(self) -> str:
        return self.worded.summary


def place_surviving(
    scheduler: Scheduler,
    resource: Resource | str,
    survive: int,
    by: str | None = None,
    *,
    time_limit: float = 10,
    **place_arguments: Any,
) -> Decision:
    """`Scheduler.place`, on the best host with which the cluster survives the loss.

    In the explanation of a `NoValidHost`, `survive` stands beside the filters.
    """
    session, deadline = scheduler.manager.session, Deadline("Checking losses", time_limit)
    exclude = names(place_arguments.pop("exclude", ()))
    restrictions = session.read(lambda: Restrictions.parse(session.state, survive=survive, by=by))
    if not restrictions.survive:
        return scheduler.place(resource, exclude=exclude, **place_arguments)
    survival = Survival(scheduler.selector, deadline, restrictions.survive, restrictions.by)

    def attempt(unsafe: dict[str, str]) -> Decision:
        decision = scheduler.place(resource, exclude=(*exclude, *unsafe), **place_arguments)
        if (result := survival.check(session.state)).status != "safe":
            raise _Unsafe(decision.host, result)
        return decision

    def work() -> Decision:
        unsafe: dict[str, str] = {}
        cause = f"the cluster would not survive {survival}"
        while True:
            try:
                return session.write(attempt, unsafe)
            except NoValidHost:
                if not unsafe:
                    raise
                break
            except _Unsafe as found:
                unsafe[found.host] = failure_of(found.result)
            if deadline.is_up():
                cause = f"none was found in time with which the cluster survives {survival}"
                break
            if len(unsafe) == 1 and (now := survival.check(session.state)).status != "safe":
                cause, unsafe = survival.why_not_now(now), {}
                break
        explanation = scheduler.explain(resource, exclude=exclude, **place_arguments)
        raise NoValidHost(_WordedRefusal(_refused(explanation, unsafe, cause)))

    try:
        return session.write(work)
    finally:
        deadline.finish()


def _refused(explanation: Explanation, unsafe: dict[str, str], cause: str) -> Explanation:
    """The explanation, with every host that passed the filters refused for survival."""
    verdicts = tuple(
        each if each.filters else Verdict(each.host, (SURVIVE,), (unsafe.get(each.host, cause),))
        for each in explanation.hosts
    )
    lines = [f"no valid host for {explanation.resource}: {cause}"]
    lines += [f"  {host}: {why}" for host, why in unsafe.items()][:NEAREST]
    refused = {**explanation.refused, SURVIVE: sum(not each.filters for each in explanation.hosts)}
    return Explanation(explanation.resource, None, "\n".join(lines), refused, verdicts)
