"""One round at a time: observe the cluster, decide, and act or advise."""

import dataclasses
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any, Self

from placement_sched.acting.controller.approvals import Approvals, can_run
from placement_sched.acting.controller.history import Advice, ControlAction, History
from placement_sched.acting.controller.load import LoadTracker
from placement_sched.acting.controller.outage import Outage, awaiting_recovery, is_any_overloaded
from placement_sched.acting.controller.policy import ControlPolicy
from placement_sched.acting.controller.proposals import (
    OutlierRelief,
    Proposal,
    propose_repairs,
)
from placement_sched.acting.controller.restraint import Restraint
from placement_sched.acting.controller.watch import Watch
from placement_sched.acting.execution.apply import Execution
from placement_sched.acting.lock import (
    HELD_ELSEWHERE,
    ActingLock,
    is_database,
    objection_of,
    state_store,
)
from placement_sched.acting.reconcile import NO_QUORUM, has_quorum
from placement_sched.acting.record import SharedRecord, create_privately
from placement_sched.cluster.state import ClusterState
from placement_sched.conf import option
from placement_sched.drivers import calls
from placement_sched.drivers.base import TargetRefused
from placement_sched.drivers.opts import APPLY
from placement_sched.exceptions import InvalidInput, PlacementError, Refused
from placement_sched.model import Resource, fields
from placement_sched.model.value import Result
from placement_sched.planning import Move, MoveOutcome, Plan
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.errors import error_text
from placement_sched.support.textfile import StrPath
from placement_sched.support.wording import counted, listed

LOG = logging.getLogger(__name__)

# Seconds for which a search's answer stands, unless more than measured use has changed.
_ANSWER_STANDS = 900
_HOST_FACTS = attrgetter("name", "state", "capacity", "reserved", "overcommit", "traits", "labels")
_RESOURCE_FACTS = attrgetter(
    *("id", "host", "target", "state", "demand", "mobility", "failback", "labels", "requires")
)


@dataclass(frozen=True, slots=True)
class Round(Result):
    """What one `Controller.step` did, or why it did nothing.

    `status` is `idle` (nothing needs doing), `waiting` (something forbids moves), `advised`,
    `acted`, `failed`, `paused`, or `standby` (another process holds the acting lock).
    """

    at: datetime
    status: str
    reason: str
    actions: tuple[ControlAction, ...] = ()


class Controller:
    """Keeps a cluster repaired and balanced. Call `step` about once a minute.

    It only advises, unless `execute` is true. With `approve` it makes the moves that someone has
    approved, and no others. `keep` is asked about each recorded resource that
    the driver does not observe, and holds on to it by returning true. `source` is the path or URL
    that the cluster comes from, so that the acting lock also keeps out commands run on that.
    `watch` is for the service, which reads the cluster between rounds too.
    Its options are those of `[placement_sched_control]`. Threads may share one.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        driver: Any,
        execute: bool = False,
        *,
        approve: bool = False,
        keep: Callable[[Resource], bool] | None = None,
        source: StrPath | None = None,
        watch: Watch | None = None,
    ) -> None:
        manager = fields.expect(scheduler, Scheduler).manager
        self._asks: bool = fields.argument("approve", fields.boolean, approve)
        self._execute: bool = fields.argument("execute", fields.boolean, execute) or self._asks
        calls.expect_driver(driver, to_move=self._execute)
        self._scheduler, self._driver, self._conf = scheduler, driver, manager.conf
        self._session = manager.session
        ControlPolicy.of(self._conf)  # so that a bad option shows at the start
        own_store = self._session.url
        self._lock = ActingLock(*filter(None, (own_store, source)), conf=self._conf, driver=driver)
        self._lock.lends = False
        self._record = record = watch.record if watch else SharedRecord(manager, source, driver)
        url = state_store(self._conf) or (own_store if is_database(own_store) else None)
        if url is not None:
            create_privately(url)
        self._history = History(url, self._conf)
        self._approvals = Approvals(self._history)
        self._watch, self._tracker = (
            watch or Watch(manager, driver, record, keep=keep),
            LoadTracker(),
        )
        self._in_round = threading.RLock()
        self._acting = self._closed = False
        # By resource: its host in the last round, and when anyone last moved it.
        self._places: dict[str, tuple[str | None, float | None]] = {}
        self._silent_since: dict[str, float] = {}
        # The last search that moved nothing: what it was asked, and its answer.
        self._answered: tuple[object, Round] | None = None

    @property
    def history(self) -> tuple[ControlAction, ...]:
        """The actions that are kept, the oldest first."""
        return self._history.actions()

    @property
    def advice(self) -> tuple[Advice, ...]:
        """With `approve`, the advice that awaits an answer, or is approved and has yet to begin."""
        if not self._asks or self.paused:
            return ()
        return self._approvals.standing(self._session.state.clock.now())

    def approve(self, advice_id: str) -> Advice:
        """Have the next round make these moves, if it still advises them.

        It raises `Refused` if the advice does not stand.
        """
        return self._answer(advice_id, "approved")

    def reject(self, advice_id: str) -> Advice:
        """End this advice, even if it was approved. It is not given again for `cool_down`."""
        return self._answer(advice_id, "rejected")

    def _answer(self, advice_id: str, status: str) -> Advice:
        if not self._asks:
            raise Refused("this controller takes no approvals; start it with --approve")
        now, policy = self._session.state.clock.now(), ControlPolicy.of(self._conf)
        return self._approvals.answer(advice_id, status, now, policy)

    @property
    def paused(self) -> bool:
        """Whether this controller, or another on the same store, has been paused."""
        return bool(self._history.note("paused"))

    def pause(self) -> None:
        """Begin no more moves until `resume`. It binds every controller on the same store."""
        self._history.set_note("paused", True)
        self._withdraw_advice("the controller was paused")
        # A round under way lets go of the lock itself, once its moves have ended.
        if self._in_round.acquire(blocking=False):
            try:
                self._step_down()
            finally:
                self._in_round.release()

    def _withdraw_advice(self, why: str) -> None:
        now = self._session.state.clock.now()
        self._approvals.withdraw(why, now, ControlPolicy.of(self._conf))

    def resume(self) -> None:
        """End a pause. The next round may act again."""
        self._history.set_note("paused", False)

    def close(self) -> None:
        """Begin no more moves, wait for those under way, and let go of the acting lock."""
        self._closed = True
        with self._in_round:
            self._step_down()
            self._history.close()
            self._record.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def step(self) -> Round:
        """Run one round, and return once its moves have ended. An outage is a result, no error."""
        with self._in_round:
            if self._closed:
                raise InvalidInput("the controller has been closed")
            now = self._session.state.clock.now()
            try:
                result = last = self._round(now)
                # Each refusal rules a target out and spends some of the budget, so this ends.
                while _was_only_refused(last.actions):
                    last = self._round(self._session.state.clock.now(), again=True)
                    status = last.status if last.actions else result.status
                    reason = _joined(last.reason, *([] if last.actions else [result.reason]))
                    result = Round(now, status, reason, result.actions + last.actions)
                if self._asks and last.status not in ("advised", "acted", "standby"):
                    self._withdraw_advice(last.reason)
                return result
            except PlacementError as error:
                return Round(now, "failed", error_text(error))

    def _round(self, now: datetime, *, again: bool = False) -> Round:
        policy, idle = ControlPolicy.of(self._conf), self._take_office(now)
        try:
            # Another process must have time to see its own move fail first.
            patience = option(self._conf, "move_timeout", APPLY) * (1 if self._acting else 2)
            # A host that a maintenance has closed is that run's to empty and to refill.
            out = self._watch.own_hosts = self._watch.off_limits()
            doubts = self._watch.survey(patience)
        except PlacementError as error:
            idle = idle or Round(now, "waiting", "")
            return Round(now, idle.status, _joined(idle.reason, error_text(error)))
        # From here on all reading is of a copy, so the manager stays free for placements.
        scheduler = self._scheduler.fork()
        state = scheduler.manager.session.state
        for name in policy.exclude:
            fields.argument("exclude", state.host, name)
        restraint = Restraint(self.history, now, policy)
        out = [*out, *restraint.refusing()]
        exclude = (name for name in (*policy.exclude, *out) if name in state.hosts)
        policy = dataclasses.replace(policy, exclude=tuple(dict.fromkeys(exclude)))
        doubts += _doubts_about(state)
        doubts += self._leave_to_ha(state, policy)
        if not doubts and not again:
            self._take_reading(state, now.timestamp(), policy)
        if (balancer := state.settings.get("auto_balance")) and balancer.value:
            doubts.append("the cluster's own balancer is on")
        # The cluster's own manager may be at it, and would race us for the rest.
        leaving = (r.host or "" for r in state.resources.values() if r.target)
        closed = {host for host in leaving if state.host(host).state != "online"}
        if closed and self._watch.is_live():
            doubts.append(f"resources are on their way off {listed(sorted(closed))}")
        if window := policy.quiet_window(now):
            doubts.append(f"these are quiet hours ({window.text})")
        if idle or doubts:
            return idle or Round(now, "waiting", "; ".join(doubts))
        return self._decide(scheduler, now, policy, restraint)

    def _leave_to_ha(self, state: ClusterState, policy: ControlPolicy) -> list[str]:
        """HA has `max_age` to recover from a silent host in peace, unless another is overloaded."""
        now, hosts = state.clock.elapsed(), awaiting_recovery(state)
        self._silent_since = {host: self._silent_since.get(host, now) for host in hosts}
        fresh = [host for host in hosts if now - self._silent_since[host] < policy.max_age]
        if fresh and not is_any_overloaded(state):
            return [f"the state of {listed(fresh)} is unknown"]
        return []

    def _take_office(self, now: datetime) -> Round | None:
        """Take or give up the acting lock. Return the round's result if it is not ours to act."""
        if self.paused:
            self._step_down()
            return Round(now, "paused", "the controller is paused")
        if self._execute:
            was_acting, self._acting = self._acting, False
            if not self._lock.acquire():
                return Round(now, "standby", HELD_ELSEWHERE)
            if not was_acting:
                self._history.close_open_actions()
            self._acting = True
        return None

    def _step_down(self) -> None:
        self._acting = False
        self._lock.release()

    def _take_reading(self, state: ClusterState, at: float, policy: ControlPolicy) -> None:
        hosts = [account.host for account in state.ledger.accounts.values()]
        balanced = [h for h in hosts if h.state == "online" and h.name not in policy.exclude]
        self._tracker.add(at, balanced, state.resources.values(), policy)
        before, self._places = self._places, {}
        for key, resource in state.resources.items():
            host, moved_at = before.get(key, (resource.host, None))
            self._places[key] = resource.host, moved_at if host in (None, resource.host) else at

    def _decide(
        self, scheduler: Scheduler, now: datetime, policy: ControlPolicy, restraint: Restraint
    ) -> Round:
        state, outliers = scheduler.manager.session.state, self._tracker.due(policy)
        unwanted = {
            kind: self._approvals.rejected(kind, state, now, policy)
            for kind in ("repair", "balance")
        }
        question = (
            [_HOST_FACTS(account.host) for account in state.ledger.accounts.values()],
            list(map(_RESOURCE_FACTS, state.resources.values())),
            (state.index.rules, set(outliers), policy, unwanted),
        )
        standing = {each.id: each.status for each in self.advice}
        if self._answered is not None and self._answered[0] == (question, standing):
            answer = self._answered[1]
            if 0 <= (now - answer.at).total_seconds() < _ANSWER_STANDS:
                return (
                    self._calm(now)
                    if answer.status == "idle"
                    else dataclasses.replace(answer, at=now)
                )
        if back_off := restraint.back_off():
            return Round(now, "waiting", back_off)
        if not (budget := restraint.budget()):
            spent = f"the budget of {counted(policy.max_moves_per_hour, 'move')} an hour is spent"
            return Round(now, "waiting", spent)

        proposal = self._repeat_unsettled(state, restraint)
        # A move that is only asked for again has had its approval.
        needs_approval = self._asks and not proposal.moves
        outage = Outage(scheduler, policy.time_limit)
        hold = self._held(state, restraint, outage)
        hold |= dict.fromkeys(unwanted["repair"], "someone rejected its move")
        if not proposal.moves:
            proposal = propose_repairs(scheduler, policy, budget, hold)
            if not outage.allows(proposal.moves):
                proposal = Proposal("repair", note="a repair would take room that HA needs")
        if outage.hosts:
            silent = f"the state of {listed(outage.hosts)} is unknown"
            proposal, outliers = proposal._replace(note=_joined(silent, proposal.note)), []
        if outliers and not proposal.moves:
            since = now.timestamp() - policy.cool_down
            resting = {
                key for key, (_, at) in self._places.items() if at is not None and at > since
            }
            resting |= restraint.resting() | unwanted["balance"]
            balance = OutlierRelief(
                scheduler.fork(), policy, self._tracker, resting, restraint.left(), hold
            )
            note, proposal = proposal.note, balance.propose(outliers, budget)
            proposal = proposal._replace(note=_joined(note, proposal.note))

        may_act = self._execute
        if needs_approval and proposal.moves:
            proposal, may_act = self._ask(proposal, scheduler, outage, now, policy)
        actions = self._actions(proposal, state, now)
        if actions and may_act:
            self._answered = None
            return self._act(proposal, actions, policy)
        if actions:
            self._history.add(list(filter(restraint.is_news, actions)), policy.history_length)
            summary = f"{counted(len(actions), 'move')} would {proposal.kind} the cluster"
            summary += ", once approved" * self._asks
            answer = Round(now, "advised", _joined(summary, proposal.note), actions)
        else:
            answer = Round(now, "waiting", proposal.note) if proposal.note else self._calm(now)
        # It stands until any of its advice is answered or ends.
        advice = self.advice
        awaited = {each.id: "awaiting" for each in advice}
        is_overtaken = self._asks and len(actions) != sum(len(each.moves) for each in advice)
        self._answered = None if is_overtaken else ((question, awaited), answer)
        return answer

    def _ask(
        self,
        proposal: Proposal,
        scheduler: Scheduler,
        outage: Outage,
        now: datetime,
        policy: ControlPolicy,
    ) -> tuple[Proposal, bool]:
        """Return the approved moves and True, or if there are none, the advised ones and False."""
        state = scheduler.manager.session.state
        busy = {outlier.host for outlier in self._tracker.watched() if outlier.side > 0}
        approved = self._approvals.settle(
            proposal,
            lambda moves: self._actions(proposal._replace(moves=moves), state, now),
            lambda moves: outage.allows(moves) and can_run(moves, scheduler, policy),
            scheduler,
            {*policy.exclude, *(busy if proposal.kind == "balance" else ())},
            now,
            policy,
        )
        if approved:
            return proposal._replace(moves=approved), True
        advised = [_move_of(action) for each in self.advice for action in each.moves]
        note = proposal.note
        if (later := len(proposal.moves) - len(advised)) > 0:
            note = _joined(f"{counted(later, 'move')} cannot be made yet", note)
        return Proposal(proposal.kind, advised, note), False

    def _held(self, state: ClusterState, restraint: Restraint, outage: Outage) -> dict[str, str]:
        """Return, by id, why a resource must stay where it is in this round."""
        reasons: dict[str, Iterable[str]] = {
            "someone undid its last move": restraint.undone(state.resources),
            "its last moves failed": restraint.failing(),
            "it is locked": (key for key, each in state.resources.items() if each.lock),
            "a maintenance may start it again": (
                key
                for key, each in state.resources.items()
                if self._watch.may_be_started_by_maintenance(each)
            ),
            "the source does not show it yet": self._watch.unbuilt(state.resources),
            "the state of its host is unknown": outage.waiting,
        }
        return {key: why for why, ids in reasons.items() for key in ids if key in state.resources}

    def _calm(self, now: datetime) -> Round:
        reason = "nothing to repair, and load is even"
        if hosts := dict.fromkeys(outlier.host for outlier in self._tracker.watched()):
            reason = f"nothing to repair; watching whether the load on {listed(hosts)} stays uneven"
        elif not self._tracker.loads.classes:
            reason = "nothing to repair, and no measured use to balance"
        return Round(now, "idle", reason)

    def _repeat_unsettled(self, state: ClusterState, restraint: Restraint) -> Proposal:
        """Where the driver cannot observe, only asking again tells how a move has ended."""
        blind = self._execute and not self._watch.is_live()
        unsettled = restraint.unsettled(state.resources) if blind else []
        moves = list(map(_move_of, unsettled))
        return Proposal(unsettled[0].kind if unsettled else "repair", moves)

    def _actions(
        self, proposal: Proposal, state: ClusterState, now: datetime
    ) -> tuple[ControlAction, ...]:
        return tuple(
            ControlAction(
                now,
                proposal.kind,
                move.resource,
                state.resources[move.resource].labels.get("name"),
                move.source,
                move.target,
                move.mode,
                move.reason,
                "advised",
            )
            for move in proposal.moves
        )

    def _act(
        self, proposal: Proposal, planned: Sequence[ControlAction], policy: ControlPolicy
    ) -> Round:
        # All are written down first: a crash may leave any of them charged at both ends.
        pending = [dataclasses.replace(action, status="pending") for action in planned]
        actions = dict(zip(proposal.moves, pending, strict=True))
        keys = dict(zip(actions, self._history.add(pending, policy.history_length), strict=True))

        def record(outcome: MoveOutcome) -> None:
            move = outcome.move
            # Its time is when it ended, since a back-off and a cool-down count from then.
            action = actions[move] = dataclasses.replace(
                actions[move],
                at=self._session.state.clock.now(),
                status="refused" if isinstance(outcome.error, TargetRefused) else outcome.status,
                detail=outcome.detail,
            )
            self._history.update(keys[move], action)

        def objection() -> str | None:
            if self._closed or self.paused:
                return f"the controller was {'closed' if self._closed else 'paused'}"
            if window := policy.quiet_window(self._session.state.clock.now()):
                return f"quiet hours ({window.text}) began"
            return objection_of(self._lock)()

        plan = Plan("complete", proposal.moves)
        execution = Execution(
            plan,
            self._scheduler,
            self._driver,
            on_move=record,
            objection=objection,
            lock_wait=0,
            lookout=self._watch,
        )
        result = execution.run()
        if self.paused:
            self._step_down()
        done = tuple(action for action in actions.values() if action.status != "pending")
        for move in (move for move, action in actions.items() if action.status == "pending"):
            self._history.update(keys[move], None)
        moved = sum(action.status == "moved" for action in done)
        summary = f"{counted(moved, 'move')} made to {proposal.kind} the cluster"
        status = (
            "failed" if result.status in ("failed", "blocked") else "acted" if moved else "waiting"
        )
        return Round(planned[0].at, status, _joined(summary, result.reason, proposal.note), done)


def _doubts_about(state: ClusterState) -> Iterator[str]:
    """Say why nothing should move on this picture of the cluster."""
    if not has_quorum(state):
        yield NO_QUORUM
    sizeless = [
        each.id
        for each in state.resources.values()
        if each.demand_unknown and each.state != "stopped"
        # One that nothing will recover from a silent host needs no room on the others.
        if each.ha or each.host is None or state.host(each.host).state != "unknown"
    ]
    if sizeless:
        yield f"the size of {listed(sizeless)} is unknown"


def _move_of(action: ControlAction) -> Move:
    return Move(action.resource, action.source, action.target, 1, action.mode, action.reason)


def _was_only_refused(actions: Sequence[ControlAction]) -> bool:
    return {action.status for action in actions} - {"moved"} == {"refused"}


def _joined(*parts: str) -> str:
    return "; ".join(filter(None, parts))
