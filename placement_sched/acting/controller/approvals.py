"""Advice that waits for a person's yes or no.

Advice stands only while each round gives it again. So a move that was approved runs only if the
controller still wants it on a fresh reading, and it passes the checks on its own.
"""

import secrets
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from datetime import datetime, timedelta

from placement_sched.acting.controller.history import Advice, ControlAction, History
from placement_sched.acting.controller.policy import ControlPolicy
from placement_sched.acting.controller.proposals import Proposal, does_harm
from placement_sched.acting.execution.apply import apply
from placement_sched.acting.execution.bookkeeping import convoys_of
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import Refused
from placement_sched.planning import Move, Plan
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import quoted

# The moves that one answer is about.
_Step = Sequence[Move]


class Approvals:
    """The advice in a controller's history, which controllers on one store share."""

    def __init__(self, history: History) -> None:
        self._history = history

    def standing(self, now: datetime) -> tuple[Advice, ...]:
        return tuple(each for each in self._history.advice() if now < each.expires)

    def answer(self, key: str, status: str, now: datetime, policy: ControlPolicy) -> Advice:
        """Record that someone has `approved` or `rejected` this advice."""

        def work() -> Advice:
            advice = next((each for each in self.standing(now) if each.id == key), None)
            if advice is None:
                raise Refused(
                    f"advice {quoted(key)} does not stand: "
                    "it has expired, been rejected or been carried out"
                )
            if advice.status != status:
                advice = replace(advice, status=status, expires=_expiry(now, policy))
                self._history.put_advice(key, advice if status == "approved" else None)
                self._note(advice, status, "", now, policy)
            return advice

        return self._history.at_once(work)

    def rejected(
        self, kind: str, state: ClusterState, now: datetime, policy: ControlPolicy
    ) -> set[str]:
        """Return the resources that are to stay, since such a move was rejected in `cool_down`."""
        since = now - timedelta(seconds=policy.cool_down)
        return {
            action.resource
            for action in self._history.actions()
            if (action.status, action.kind) == ("rejected", kind) and action.at > since
            if (resource := state.resources.get(action.resource)) and resource.host == action.source
        }

    def withdraw(self, why: str, now: datetime, policy: ControlPolicy) -> None:
        """End all advice, after a round that gave none."""
        if self._history.advice():
            self._history.at_once(lambda: self._end(self._history.advice(), why, now, policy))

    def settle(
        self,
        proposal: Proposal,
        describe: Callable[[_Step], tuple[ControlAction, ...]],
        passes: Callable[[_Step], bool],
        scheduler: Scheduler,
        unfit: Set[str],
        now: datetime,
        policy: ControlPolicy,
    ) -> list[Move]:
        """Make a round's proposal the standing advice, and return the moves that may run now.

        `scheduler` has the cluster before these moves. Earlier advice for an `unfit` target ends.
        """
        known = {_subject(each.moves): each for each in self.standing(now)}

        def offer(step: _Step) -> tuple[Advice, _Step] | None:
            actions, expires = describe(step), _expiry(now, policy)
            if old := known.get(_subject(actions)):
                # A planner may waver between targets, but the answer is about the one shown.
                shown = [_sent_to(m, a.target) for m, a in zip(step, old.moves, strict=True)]
                is_fit = shown == list(step) or unfit.isdisjoint(move.target for move in shown)
                if is_fit and passes(shown):
                    return replace(old, expires=expires), shown
            if not passes(step):
                return None
            return Advice(secrets.token_hex(6), "awaiting", now, expires, actions), step

        # A step that needs an earlier one is advised once that has been made.
        steps = _steps(proposal.moves, scheduler)
        offers = [*filter(None, map(offer, steps))] or [*filter(None, [offer(proposal.moves)])]
        runs: list[Move] = []
        due = set()
        for advice, step in offers:
            if advice.status == "approved" and (not runs or passes([*runs, *step])):
                runs += step
                due.add(advice.id)

        def work() -> list[Move]:
            # Someone may have answered while the checks ran.
            stored, taken = {each.id: each for each in self._history.advice()}, list[Move]()
            were_known = {each.id for each in known.values()}
            for advice, step in offers:
                current = stored.pop(advice.id, None)
                if current and advice.id in due:
                    taken += step
                    self._history.put_advice(advice.id, None)
                elif advice.id not in were_known or (current and current.status == "awaiting"):
                    self._history.put_advice(advice.id, advice)
            self._end(stored.values(), "the controller no longer advises it", now, policy)
            return taken

        return self._history.at_once(work)

    def _end(self, ended: Iterable[Advice], why: str, now: datetime, policy: ControlPolicy) -> None:
        for advice in ended:
            self._history.put_advice(advice.id, None)
            if advice.status == "approved":
                cause = why if now < advice.expires else "it did not begin within advice_time"
                self._note(advice, "expired", cause, now, policy)

    def _note(
        self, advice: Advice, status: str, detail: str, now: datetime, policy: ControlPolicy
    ) -> None:
        actions = [replace(each, at=now, status=status, detail=detail) for each in advice.moves]
        self._history.add(actions, policy.history_length)


def _expiry(now: datetime, policy: ControlPolicy) -> datetime:
    return now + timedelta(seconds=policy.advice_time)


def _subject(actions: Iterable[ControlAction]) -> tuple[object, ...]:
    """What makes two pieces of advice the same, wherever they send their resources."""
    return tuple((each.kind, each.resource, each.source, each.mode) for each in actions)


def _sent_to(move: Move, target: str) -> Move:
    return move if move.target == target else move.replaced(target=target, assignment=None)


def _steps(moves: Iterable[Move], scheduler: Scheduler) -> list[_Step]:
    """Each move is a step, but resources that must stay together share one."""
    state, plan = (
        scheduler.manager.session.state,
        Plan("complete", sorted(moves, key=lambda m: m.resource)),
    )
    return [each for wave in plan.waves for each in convoys_of(state, wave, scheduler.selector)]


def can_run(moves: _Step, scheduler: Scheduler, policy: ControlPolicy) -> bool:
    """Whether these moves pass the filters and harm no failover, without the rest of their plan."""
    rehearsal = apply(Plan("complete", moves), scheduler, None, dry_run=True)
    if any(outcome.status != "ready" for outcome in rehearsal.moves):
        return False
    return not (policy.survive and does_harm(scheduler, policy, moves))
