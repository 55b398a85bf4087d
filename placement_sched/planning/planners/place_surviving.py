"""Place a resource where it leaves the cluster able to survive a loss."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from placement_sched.exceptions import NoValidHost
from placement_sched.framework.explanation import NEAREST, Explanation, Verdict
from placement_sched.model import Resource
from placement_sched.planning.failures import Resilience
from placement_sched.planning.plan import FatalLoss
from placement_sched.planning.problem.advice import failure_of
from placement_sched.planning.problem.blind_spots import unforeseen
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.restrictions import Restrictions, names
from placement_sched.planning.search.cushion import Cushion
from placement_sched.planning.search.headroom_search import SURVIVE
from placement_sched.planning.search.no_worse import NoWorse
from placement_sched.planning.search.safe_ending import harm_of
from placement_sched.planning.search.survival import Survival
from placement_sched.scheduling.decisions import Decision
from placement_sched.scheduling.gangs import gangs_around
from placement_sched.scheduling.scheduler import Scheduler

# Unless survival is demanded, a placement settles for the least harmful of this many hosts.
_MOST_TRIED = 16


class _Unproved(Exception):
    """Takes back a placement that the cushion does not cover."""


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


@dataclasses.dataclass(frozen=True, slots=True)
class Placed:
    """A placement, the losses that it makes fatal, and warnings of those or of doubts."""

    decision: Decision
    becomes_fatal: tuple[FatalLoss, ...] = ()
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        fatal = [loss.to_dict() for loss in self.becomes_fatal]
        return self.decision.to_dict() | {"becomes_fatal": fatal, "notes": list(self.notes)}


def place_surviving(
    scheduler: Scheduler,
    resource: Resource | str,
    survive: int | None = None,
    by: str | None = None,
    *,
    time_limit: float = 10,
    **place_arguments: Any,
) -> Placed:
    """`Scheduler.place`, on the best host with which no loss does more harm than now.

    If there is none, it places all the same and says which losses become fatal. With `survive` it
    raises `NoValidHost` instead, in whose explanation `survive` stands beside the filters.
    """
    session = scheduler.manager.session
    if survive == 0 and by is None:
        return Placed(scheduler.place(resource, **place_arguments))

    def on_cushion() -> Placed:
        decision = scheduler.place(resource, **place_arguments)
        if not session.state.watcher(Cushion).stands(scheduler.selector):
            raise _Unproved
        return Placed(decision)

    def work() -> Placed:
        if (
            survive is None
            and by is None
            and session.state.watcher(Cushion).stands(scheduler.selector)
        ):
            with contextlib.suppress(_Unproved):
                return session.write(on_cushion)
        with _Search(scheduler, survive, by, time_limit, place_arguments) as search:
            return search.place(resource)

    return session.write(work)


def place_all_surviving(
    scheduler: Scheduler,
    resources: Sequence[Resource],
    survive: int | None = None,
    by: str | None = None,
    *,
    time_limit: float = 10,
    **place_arguments: Any,
) -> list[Placed]:
    """As `place_surviving`, for `Scheduler.place_all`. The last one tells what all of them do."""
    if survive == 0 and by is None:
        return list(map(Placed, scheduler.place_all(resources, **place_arguments)))

    def work() -> list[Placed]:
        with _Search(scheduler, survive, by, time_limit, place_arguments) as search:
            return (
                search.place_all(resources) if resources[1:] else list(map(search.place, resources))
            )

    return scheduler.manager.session.write(work)


class _Search(contextlib.AbstractContextManager["_Search"]):
    """Tries placements in the scheduler's order, within a write, and takes back the harmful."""

    def __init__(
        self,
        scheduler: Scheduler,
        survive: int | None,
        by: str | None,
        time_limit: float,
        arguments: dict[str, Any],
    ) -> None:
        self._scheduler, self._session = scheduler, scheduler.manager.session
        self._state, self._deadline = self._session.state, Deadline("Checking losses", time_limit)
        self._exclude, self._arguments = names(arguments.get("exclude", ())), arguments
        asked = Restrictions.parse(self._state, survive=survive, by=by)
        survival = Survival(scheduler.selector, self._deadline, asked.survive, asked.by)
        self._judge, self._is_hard = NoWorse(survival, self._state.copy()), asked.hard

    def __exit__(self, *exception: object) -> None:
        self._deadline.finish()

    def _checked(self, place: Callable[[], list[Decision]]) -> list[Placed]:
        """Make placements, and raise `_Unsafe` in their place if they do harm."""
        judge, state = self._judge, self._state

        def attempt() -> list[Placed]:
            decisions = place()
            if self._is_hard:
                result = judge.check_strictly(state)
            elif self._is_cushioned():
                return [Placed(each, notes=self._caveats()) for each in decisions]
            else:
                result = judge.check(state, first_only=False)
            if result.status != "safe":
                raise _Unsafe(decisions[0].host, result)
            return [Placed(each, notes=self._caveats()) for each in decisions]

        return self._session.write(attempt)

    def _is_cushioned(self) -> bool:
        judge, state = self._judge, self._state
        if judge.survival.by or not judge.survival.is_ours(state) or state.gaps("room"):
            return False
        return state.watcher(Cushion).renew(
            judge.survival.layout_of(judge.lost_anyway.excused(state))
        )

    def _caveats(self) -> tuple[str, ...]:
        excused = self._judge.lost_anyway.notes() if self._is_hard else []
        return (*excused, *map(unforeseen, self._state.gaps("room")))

    def _harmful(self, decision: Decision, result: Resilience) -> Placed:
        warnings = (*self._judge.warnings(result), *self._caveats())
        return Placed(decision, tuple(self._judge.fatal_losses(result)), warnings)

    def place(self, resource: Resource | str, *, or_least_harm: bool = True) -> Placed:
        judge, unsafe = self._judge, dict[str, Resilience]()
        cause, arguments = f"the cluster would not survive {judge.survival}", self._arguments.copy()

        def place(**more: Any) -> list[Decision]:
            decision = self._scheduler.place(resource, **arguments | more)
            if not decision.evicted:  # it fits as things are, so no other host is worth a victim
                arguments.pop("preempt", None)
            return [decision]

        while self._is_hard or len(unsafe) < _MOST_TRIED:
            try:
                return self._checked(partial(place, exclude=(*self._exclude, *unsafe)))[0]
            except NoValidHost:
                if not unsafe:
                    raise
                break
            except _Unsafe as found:
                unsafe[found.host] = found.result
            if arguments.get("preempt") and not self._is_hard:
                break  # priorities alone choose the victims
            if self._deadline.is_up():
                cause = f"none was found in time with which the cluster survives {judge.survival}"
                break
            is_first = self._is_hard and len(unsafe) == 1
            if is_first and (now := judge.check_strictly(self._state)).status != "safe":
                cause, unsafe = judge.survival.why_not_now(now), {}
                break
        if self._is_hard:
            explanation = self._scheduler.explain(resource, **arguments)
            reasons = {host: failure_of(result) for host, result in unsafe.items()}
            raise NoValidHost(_WordedRefusal(_refused(explanation, reasons, cause)))
        host = min(unsafe, key=lambda host: harm_of(unsafe[host]))
        if not or_least_harm:
            raise _Unsafe(host, unsafe[host])
        return self._harmful(place(among=[host])[0], unsafe[host])

    def place_all(self, resources: Sequence[Resource]) -> list[Placed]:
        around: list[str] = []  # the hosts of the domain that a gang was last given

        def place(*avoided: str) -> list[Decision]:
            arguments: dict[str, Any] = {**self._arguments, "exclude": (*self._exclude, *avoided)}
            decisions = self._scheduler.place_all(resources, **arguments)
            if not any(each.evicted for each in decisions):
                self._arguments.pop("preempt", None)  # no other choice is worth a victim
            around[:] = self._domain_of_gang(decisions)
            return decisions

        try:
            return self._checked(place)
        except NoValidHost:
            if not self._is_hard:
                raise
            return self._in_halves(resources)  # the first to be refused may be an earlier one
        except _Unsafe as found:
            result = found.result
        # One by one, a gang would stay in the domain of its first member, so others go first.
        avoided: list[str] = []
        while around and not self._arguments.get("preempt") and not self._deadline.is_up():
            avoided += around
            try:
                return self._checked(partial(place, *avoided))
            except _Unsafe:
                continue
            except NoValidHost:
                break
        if self._is_hard:
            return self._in_halves(resources)
        with contextlib.suppress(_Unsafe, NoValidHost):
            return self._session.write(self._in_halves, resources)
        *others, last = place()
        return [*map(Placed, others), self._harmful(last, result)]

    def _domain_of_gang(self, decisions: list[Decision]) -> list[str]:
        """The hosts of the smallest domain that a strict gang among these placements has got."""
        hosts, at = self._state.hosts, {each.resource: each.host for each in decisions}
        found = []
        for gang in gangs_around(self._scheduler.selector, self._state, at):
            if gang.strict:
                domains = hosts.domains(gang.across)
                row = hosts.row(next(at[key] for key in gang.members if key in at))
                found.append(hosts.names[domains == domains[row]].tolist())
        return min(found, key=len, default=[])

    def _in_halves(self, resources: Sequence[Resource]) -> list[Placed]:
        """One check often does for many. Where it does not, each resource gets its own."""
        placed, middle = list[Placed](), len(resources) // 2
        for half in (resources[:middle], resources[middle:]):
            if len(half) == 1:
                placed.append(self.place(half[0], or_least_harm=False))
                continue
            try:
                placed += self._checked(partial(self._scheduler.place_all, half, **self._arguments))
            except (_Unsafe, NoValidHost):
                placed += self._in_halves(half)
        return placed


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
