"""Carry out a plan, wave by wave."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from placement_sched.acting.execution import bookkeeping as books
from placement_sched.acting.execution import observing
from placement_sched.acting.execution.result import ApplyResult, MoveOutcome
from placement_sched.acting.execution.wave import Mover, Wave
from placement_sched.conf import option
from placement_sched.drivers.calls import expect_driver
from placement_sched.drivers.opts import APPLY
from placement_sched.exceptions import InvalidInput, PlacementError
from placement_sched.framework.session import Session
from placement_sched.model import Resource, fields
from placement_sched.model.naming import captions
from placement_sched.planning.plan import Move, Plan, as_plan
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support import progress
from placement_sched.support.errors import error_text
from placement_sched.support.polling import polling
from placement_sched.support.wording import counted, listed

LOG = logging.getLogger(__name__)

# In seconds: how often progress is reported while nothing happens, and a lock is looked at.
_TICK, _LOCK_POLL = 0.5, 10.0


def apply(
    plan: Plan | Mapping[str, Any],
    scheduler: Scheduler,
    driver: Mover | None,
    dry_run: bool = False,
    *,
    reverse: bool = False,
    max_parallel: int | None = None,
    on_move: Callable[[MoveOutcome], object] | None = None,
) -> ApplyResult:
    """Make the plan's moves with the driver, and record them in the scheduler's manager.

    Each wave is checked again first. Moves that were made before are skipped, so a run that
    stopped can be repeated. A stale plan or a failed move ends the run, and the result says so.
    `on_move` is called, on this thread, whenever a move's status changes.
    """
    return Execution(
        plan,
        scheduler,
        driver,
        dry_run=dry_run,
        reverse=reverse,
        max_parallel=max_parallel,
        on_move=on_move,
    ).run()


def check_driver(driver: object, *, needed: bool) -> None:
    expect_driver(driver, to_move=needed)


class _Ended(Exception):
    """The run is over before its last wave. Its arguments are the status and the reason."""


class Execution:
    """One run of a plan.

    `checkpoint` is called whenever the state has changed. `objection` is asked before each move:
    once it gives a reason, nothing more begins. `lock_wait` takes the place of `move_timeout`
    for locks.
    """

    def __init__(
        self,
        plan: Plan | Mapping[str, Any],
        scheduler: Scheduler,
        driver: Mover | None,
        *,
        dry_run: bool = False,
        reverse: bool = False,
        max_parallel: int | None = None,
        on_move: Callable[[MoveOutcome], object] | None = None,
        checkpoint: Callable[[], object] = lambda: None,
        objection: Callable[[], str | None] = lambda: None,
        lock_wait: float | None = None,
    ) -> None:
        plan = as_plan(plan)
        fields.expect(scheduler, Scheduler)
        check_driver(driver, needed=not dry_run)
        self._conf = conf = scheduler.manager.conf
        if max_parallel is None:
            max_parallel = option(conf, "max_parallel", APPLY)
        self._lock_wait = option(conf, "move_timeout", APPLY) if lock_wait is None else lock_wait
        self._workers: int = fields.argument("max_parallel", fields.integer(1), max_parallel)
        self._scheduler, self._driver, self._dry_run = scheduler, driver, dry_run
        self._on_move, self._checkpoint, self._objection = on_move, checkpoint, objection
        self._session = session = scheduler.manager.session
        if dry_run:
            self._session = Session(session.read(session.state.copy))
        # After a dry run, the cluster as it would be.
        self.state = self._session.state
        self._hosts = plan.emptied
        self._switch = ("maintenance", "online") if reverse else ("online", "maintenance")
        self._plan = self._session.read(books.backwards, plan, self.state) if reverse else plan
        self._outcomes = {move: MoveOutcome(move) for wave in self._plan.waves for move in wave}
        # By id, what the driver last observed; None if it cannot observe.
        self._seen: dict[str, Resource] | None = None
        self._seen_is_fresh = False
        # The emptied hosts that the driver last observed as online.
        self.left_open: list[str] = []
        self._settled = 0
        self._status, self._reason = "interrupted", "interrupted"
        self._stranded: tuple[str, ...] = ()

    def release_open_moves(self) -> None:
        """Free the targets that earlier runs of this plan have left charged."""
        self._session.write(books.release, self.state, self._plan.moves)

    def run(self) -> ApplyResult:
        switched = None
        try:
            # Hosts close first: half empty, they would draw every new placement.
            switched = self._session.write(books.switch, self.state, self._hosts, *self._switch)
            self._run_waves()
        except _Ended as end:
            self._status, self._reason = end.args
        except Exception as error:
            self._status, self._reason = "failed", error_text(error)
            # A store that is closed or was opened to read is a bad argument, not a failed run.
            unusable = switched is None and isinstance(error, InvalidInput)
            if unusable or not isinstance(error, PlacementError):
                raise
        finally:
            progress.report("", 1, 1)
            underway = ("moved", "ready", "skipped", "moving", "unknown")
            begun = any(outcome.status in underway for outcome in self._outcomes.values())
            if switched and not begun and self._status not in ("complete", "partial"):
                with contextlib.suppress(PlacementError):  # the first error is the one to tell
                    self._session.write(books.switch, self.state, switched, *self._switch[::-1])
        return self.result()

    def result(self) -> ApplyResult:
        """Return how things stand, also after Ctrl-C."""
        outcomes = tuple(self._outcomes.values())
        return ApplyResult(self._status, outcomes, self._stranded, self._reason, self._dry_run)

    def _run_waves(self) -> None:
        plan, state = self._plan, self.state
        if missing := self._session.read(lambda: [h for h in self._hosts if h not in state.hosts]):
            raise _Ended("blocked", f"the cluster has no host {listed(missing)}")
        self._look(plan.moves)
        made = self._session.read(books.already_made, plan, state)
        for wave in plan.waves:
            self._finish_wave(wave, made)
        self._stranded = self._session.read(self._left_behind)
        self._status, self._reason = "complete", ""
        if self._stranded:
            names = self._session.read(
                lambda: listed(map(captions(state.resources), self._stranded))
            )
            self._status, self._reason = "partial", f"left behind: {names}"

    def _look(self, moves: Iterable[Move]) -> None:
        ids = (move.resource for move in moves)
        cluster = observing.refresh(self._session, self._driver, self._conf, ids, self._workers)
        self._seen = None if cluster is None else {r.id: r for r in cluster.resources}
        self._seen_is_fresh = True
        hosts = cluster.hosts if cluster else ()
        self.left_open = [h.name for h in hosts if h.name in self._hosts and h.state == "online"]

    def _finish_wave(self, wave: Sequence[Move], made: set[Move]) -> None:
        """Make the moves that can begin, then wait for those that a lock holds back."""
        left, retried = list(wave), set[Move]()
        while left:
            if not self._seen_is_fresh and not self._dry_run:
                self._look(left)
            moves = self._session.write(self._not_made, left, made)
            for move in left:
                if move not in moves:
                    self._note(MoveOutcome(move, "skipped"))
            if not moves:
                return
            self._check_may_go_on()
            waiting = self._locked(moves)
            if ready := [move for move in moves if move not in waiting]:
                self._run_moves(ready)
                self._retry_if_locked(ready, retried)
            elif not self._await_any(waiting):
                for move, lock in waiting.items():
                    why = f"it is pinned now ({lock}), and {self._lock_wait:g} s did not free it"
                    self._note(MoveOutcome(move, "blocked", why))
            self._end_if_troubled(wave)
            left = [move for move in moves if self._outcomes[move].status == "pending"]

    def _check_may_go_on(self) -> None:
        if reason := self._objection():
            raise _Ended("interrupted", reason)
        if not self._session.read(observing.has_quorum, self.state):
            raise _Ended("blocked", observing.NO_QUORUM)

    def _lock_on(self, move: Move) -> str:
        seen = None if self._seen is None else self._seen.get(move.resource)
        if seen is None or seen.target or observing.unlocked(seen).mobility == "pinned":
            return ""
        return observing.lock_on(seen)

    def _locked(self, moves: Iterable[Move]) -> dict[Move, str]:
        """Return the moves that must wait, each with its lock. A group waits for any member."""
        waiting: dict[Move, str] = {}
        for convoy in self._session.read(books.convoys_of, self.state, moves):
            if lock := next(filter(None, map(self._lock_on, convoy)), None):
                waiting |= dict.fromkeys(convoy, lock)
        if not self._dry_run:
            return waiting
        for move in filter(self._lock_on, waiting):
            LOG.warning("%s is %s; a real run waits for that", self._caption(move), waiting[move])
            resource = self.state.resources.get(move.resource)
            self.state.put("resource", move.resource, resource and observing.unlocked(resource))
        return {}

    def _await_any(self, waiting: Mapping[Move, str]) -> bool:
        """Wait until one of these moves is free to begin, and return whether one is."""
        for move in filter(self._lock_on, waiting):
            LOG.warning("%s is %s; waiting for that to end", self._caption(move), waiting[move])
        for _ in polling(self._lock_wait, slowest=_LOCK_POLL):
            self._look(waiting)
            self._check_may_go_on()
            if len(self._locked(waiting)) < len(waiting):
                return True
        return False

    def _retry_if_locked(self, moves: Sequence[Move], retried: set[Move]) -> None:
        """A lock may come between the look and the move. Such a move gets one more try."""
        failed = [m for m in moves if self._outcomes[m].status == "failed" and m not in retried]
        if failed and self._seen is not None and self._lock_wait:
            with contextlib.suppress(PlacementError):  # the failure is the one to tell
                self._look(failed)
                for move in failed:
                    # A migration that fails may leave a lock of its own behind.
                    if (lock := self._lock_on(move)) and "migra" not in lock:
                        retried.add(move)
                        self._outcomes[move] = MoveOutcome(move)
                        self._settled -= 1

    def _obstacle(self, move: Move) -> str | None:
        """Say what the driver sees against a move that the state does not record."""
        recorded = self.state.resources.get(move.resource)
        if self._seen is None or recorded is None:
            return None
        if (seen := self._seen.get(move.resource)) is None:
            return "the driver no longer sees it"
        if observing.unlocked(seen).mobility == "pinned" and not (seen.target or recorded.target):
            return f"it is pinned now{f' ({seen.pin_reason})' if seen.pin_reason else ''}"
        return None

    def _not_made(self, wave: Sequence[Move], made: set[Move]) -> dict[Move, None]:
        moves: dict[Move, None] = {}
        for move in wave:
            if move not in made and not books.has_arrived(self.state, move):
                moves[move] = None
            elif move.source in self._plan.emptied and books.has_arrived(self.state, move):
                books.record_arrival(self.state, move)
        return moves

    def _run_moves(self, moves: Sequence[Move]) -> None:
        state, selector = self.state, self._scheduler.selector
        self._seen_is_fresh = False

        def book() -> tuple[list[books.Convoy], list[Move]]:
            if reasons := {move: why for move in moves if (why := self._obstacle(move))}:
                raise books.Stale(reasons)
            resumed = [m for m in moves if (r := state.resources.get(m.resource)) and r.target]
            return books.book(selector, state, moves, self._plan.emptied), resumed

        try:
            convoys, resumed = self._session.write(book)
        except books.Stale as stale:
            for move, why in stale.reasons.items():
                self._note(MoveOutcome(move, "blocked", why))
            return
        if self._driver is not None and not self._dry_run:
            wave = Wave(self._scheduler, self._driver, convoys, resumed, self._objection)
            self._drive(wave, moves[0].wave)
            return
        for move in moves:
            self._session.write(books.record_arrival, state, move)
            self._note(MoveOutcome(move, "ready"))

    def _drive(self, wave: Wave, number: int) -> None:
        seen = 0

        def follow(*, tell: bool) -> None:
            nonlocal seen
            over = False
            while not over:
                over = wave.wait(seen, _TICK)
                events = wave.events[seen:]
                for outcome in events:
                    seen += 1
                    self._note(outcome, tell=tell)
                if tell and any(outcome.status != "moving" for outcome in events):
                    self._checkpoint()
                progress.report(f"Wave {number}", self._settled, len(self._outcomes))

        try:
            self._checkpoint()
            wave.start(self._workers)
            follow(tell=True)
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            if (busy := wave.halt()) and interrupted:
                moves = counted(busy, "move")
                LOG.warning("waiting for %s under way; interrupt again to stop waiting", moves)
            # Any other error came from a callback, which is not called again.
            follow(tell=interrupted)
            raise
        if wave.escaped is not None:
            raise wave.escaped

    def _caption(self, move: Move) -> str:
        return captions(self.state.resources)(move.resource)

    def _note(self, outcome: MoveOutcome, *, tell: bool = True) -> None:
        outcome = dataclasses.replace(outcome, _caption=self._caption(outcome.move))
        self._outcomes[outcome.move] = outcome
        self._settled += outcome.status != "moving"
        if tell:
            LOG.info("%s", outcome)
            if self._on_move is not None:
                self._on_move(outcome)

    def _end_if_troubled(self, wave: Sequence[Move]) -> None:
        if troubled := [outcome for move in wave if (outcome := self._outcomes[move]).detail]:
            worst = min(troubled, key=lambda outcome: outcome.status == "blocked")
            raise _Ended("blocked" if worst.status == "blocked" else "failed", str(worst))

    def _left_behind(self) -> tuple[str, ...]:
        state, plan = self.state, self._plan
        left = {key for host in plan.emptied for key in state.ledger.accounts[host].residents}
        if not plan.emptied:
            left = {each.resource for each in plan.stranded if each.resource in state.resources}
        return tuple(sorted(left))
