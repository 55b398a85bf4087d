"""Carry out a plan, wave by wave."""

import contextlib
import dataclasses
import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.execution import bookkeeping as books
from placement_sched.acting.execution.result import ApplyResult, MoveOutcome
from placement_sched.acting.execution.wave import Mover, Postponed, Wave
from placement_sched.acting.lock import CallLock, objection_of
from placement_sched.acting.lookout import Lookout
from placement_sched.acting.reconcile import NO_QUORUM, has_quorum, is_lagging
from placement_sched.acting.record import SharedRecord
from placement_sched.cluster.host_manager import HostManager
from placement_sched.conf import option
from placement_sched.drivers import calls
from placement_sched.drivers.opts import APPLY
from placement_sched.exceptions import InvalidInput, PlacementError, Refused
from placement_sched.model import Cluster, Resource, fields
from placement_sched.model.naming import captions
from placement_sched.planning.plan import Move, Plan, as_plan
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support import progress
from placement_sched.support.callbacks import finished
from placement_sched.support.errors import error_text
from placement_sched.support.polling import polling
from placement_sched.support.wording import counted, listed

LOG = logging.getLogger(__name__)

# In seconds: how often progress is reported while nothing happens, and a lock is looked at.
_TICK, _LOCK_POLL = 0.5, 10.0
# Seconds for which a look serves the moves that begin after it, unless one has ended meanwhile.
_LOOK_LASTS = 1.0
# By manager, the resources in the plans that this program is applying.
_in_hand: weakref.WeakKeyDictionary[HostManager, set[str]] = weakref.WeakKeyDictionary()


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

    Each move is checked again first. Moves that were made before are skipped, so a run that
    stopped can be repeated. A stale plan or a failed move ends the run, and the result says so.
    `on_move` is called, on this thread, whenever a move's status changes.
    It raises `Refused` if someone else holds the acting lock of the store or the cluster.
    """
    plan, manager = as_plan(plan), fields.expect(scheduler, Scheduler).manager
    calls.expect_driver(driver, to_move=not dry_run)
    with contextlib.ExitStack() as stack:
        lock = None
        if not dry_run:
            lock = stack.enter_context(CallLock(manager, driver))
            stack.enter_context(_handling(manager, {move.resource for move in plan.moves}))
        return Execution(
            plan,
            scheduler,
            driver,
            dry_run=dry_run,
            reverse=reverse,
            max_parallel=max_parallel,
            on_move=on_move,
            objection=objection_of(lock),
        ).run()


@contextlib.contextmanager
def _handling(manager: HostManager, ids: set[str]) -> Iterator[None]:
    """A manager in memory has no lock. A second run would ask again for the first one's moves."""
    with manager.session.lock:
        taken = _in_hand.setdefault(manager, set())
        if shared := sorted(taken & ids):
            raise Refused(f"another apply is moving {listed(shared)}; wait for that run to end")
        taken |= ids
    try:
        yield
    finally:
        taken -= ids


def refusal_of(driver: object, resource: Resource, move: Move) -> str | None:
    """Return why the driver is sure to refuse a move, if it is."""
    try:
        calls.ask(driver, "check_move", resource, move.source, move.target, move.mode)
    except InvalidInput as error:
        return str(error)
    return None


class _Ended(Exception):
    """The run is over before its last wave. Its arguments are the status and the reason."""


class Execution:
    """One run of a plan.

    `checkpoint` is called whenever the state has changed. `objection` is asked before each move:
    once it gives a reason, nothing more begins. `lock_wait` takes the place of `move_timeout`
    for locks. `lookout` is the caller's own, on the scheduler's manager; or else `source` is the
    path or URL of the cluster, for finding the shared record.
    """

    def __init__(
        self,
        plan: Plan | Mapping[str, Any],
        scheduler: Scheduler,
        driver: object,
        *,
        dry_run: bool = False,
        reverse: bool = False,
        max_parallel: int | None = None,
        on_move: Callable[[MoveOutcome], object] | None = None,
        checkpoint: Callable[[], object] = lambda: None,
        objection: Callable[[], str | None] = lambda: None,
        lock_wait: float | None = None,
        lookout: Lookout | None = None,
        source: str | None = None,
    ) -> None:
        plan = as_plan(plan)
        fields.expect(scheduler, Scheduler)
        calls.expect_driver(driver, to_move=not dry_run)
        conf = scheduler.manager.conf
        if max_parallel is None:
            max_parallel = option(conf, "max_parallel", APPLY)
        self._lock_wait = option(conf, "move_timeout", APPLY) if lock_wait is None else lock_wait
        self._workers: int = fields.argument("max_parallel", fields.integer(1), max_parallel)
        source = source or scheduler.manager.session.url
        self._scheduler = scheduler = scheduler.fork() if dry_run else scheduler
        self._driver, self._dry_run, self._owns_lookout = driver, dry_run, lookout is None
        self._on_move, self._checkpoint, self._objection = on_move, checkpoint, objection
        manager = scheduler.manager
        self._lookout = lookout or Lookout(manager, driver, SharedRecord(manager, source, driver))
        self._session, self._state = manager.session, manager.session.state
        self._hosts, self._reverse = plan.emptied, reverse
        self._switch = ("maintenance", "online") if reverse else ("online", "maintenance")
        self._plan = self._session.read(books.backwards, plan, self._state) if reverse else plan
        self._outcomes = {move: MoveOutcome(move) for wave in self._plan.waves for move in wave}
        # When the last look began, in elapsed seconds, and how many moves had ended by then.
        self._looking, self._looked = threading.Lock(), (0.0, 0)
        self._seen_is_fresh = False
        # The hosts that this run has put into the platform's maintenance mode.
        self._closed: list[str] = []
        # The emptied hosts on which a service now gives out no room.
        self.withheld: list[str] = []
        # The resources of this wave whose moves an earlier run had charged.
        self._resumed: set[str] = set()
        self._settled = 0
        self._status, self._reason = "interrupted", "interrupted"
        self._stranded: tuple[str, ...] = ()

    def snapshot(self) -> Cluster:
        """Return the cluster without other actors' claims; after a dry run, as it would be."""
        return self._lookout.record.without_claims(self._scheduler.manager.snapshot())

    def left_open(self) -> list[str]:
        """Return the emptied hosts that the driver last observed as online."""
        return [
            name
            for name in self._hosts
            if self._lookout.host_states.get(name) == "online" and name not in self._closed
        ]

    def release_open_moves(self) -> None:
        """Free the targets that earlier runs of this plan have left charged."""
        for move in self._plan.moves:
            self._lookout.give_up(move)

    def run(self) -> ApplyResult:
        switched = None
        try:
            # Hosts close first: half empty, they would draw every new placement.
            switched = self._session.write(books.switch, self._state, self._hosts, *self._switch)
            self._tell_service(emptied=not self._reverse)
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
                    self._session.write(books.switch, self._state, switched, *self._switch[::-1])
                    self._tell_service(emptied=self._reverse)
                    for name in self._closed:
                        calls.ask(self._driver, "reopen_host", name)
            if self._owns_lookout:
                self._lookout.record.close()
        return self.result()

    def result(self) -> ApplyResult:
        """Return how things stand, also after Ctrl-C."""
        outcomes = tuple(self._outcomes.values())
        return ApplyResult(self._status, outcomes, self._stranded, self._reason, self._dry_run)

    def _tell_service(self, *, emptied: bool) -> None:
        """On a store it sees the hosts' state. Elsewhere it would find them online, and roomy."""
        record = self._lookout.record
        if not self._dry_run and self._session.store is None:
            (record.mark_emptied if emptied else record.unmark_emptied)(self._hosts)
            self.withheld = [
                name for name in self._hosts if record.closures().get(name) == "emptied"
            ]

    def _run_waves(self) -> None:
        plan, state = self._plan, self._state
        if missing := self._session.read(lambda: [h for h in self._hosts if h not in state.hosts]):
            raise _Ended("blocked", f"the cluster has no host {listed(missing)}")
        self._ask_driver_first()
        self._look(plan.moves)
        self._seen_is_fresh = True
        self._tell_platform_first()
        made = self._session.read(books.already_made, plan, state)
        for wave in plan.waves:
            self._finish_wave(wave, made)
        self._stranded = self._session.read(self._left_behind)
        if gaps := self._session.read(state.gaps, "room", plan.emptied):
            raise _Ended("blocked", f"{listed(plan.emptied)} may not be empty: {gaps[0].text}")
        if not self._stranded:
            self._close(self.left_open())
        self._status, self._reason = "complete", ""
        if self._stranded:
            names = self._session.read(
                lambda: listed(map(captions(state.resources), self._stranded))
            )
            self._status, self._reason = "partial", f"left behind: {names}"

    def _tell_platform_first(self) -> None:
        """Close the hosts that are to be emptied, or reopen those that are to be filled."""
        if not self._reverse:
            # An HA manager would begin to move what it manages, and not as the plan says.
            manager = self._scheduler.manager
            unmanaged = (
                h for h in self.left_open() if not any(r.ha for r in manager.resources(host=h))
            )
            self._close(list(unmanaged))
        elif calls.implements(self._driver, "reopen_host"):
            shut = [h for h in self._hosts if self._lookout.host_states.get(h) != "online"]
            if self._dry_run:
                self._session.write(books.switch, self._state, shut, *self._switch)
                return
            for name in shut:
                calls.ask(self._driver, "reopen_host", name)
            for _ in polling(
                option(self._scheduler.manager.conf, "settle_time", CONTROL), slowest=5
            ):
                if all(self._lookout.host_states.get(h, "online") == "online" for h in shut):
                    return
                self._look(())

    def _close(self, names: Sequence[str]) -> None:
        if not (self._dry_run or self._reverse) and calls.implements(self._driver, "close_host"):
            for name in names:
                calls.ask(self._driver, "close_host", name)
                self._closed.append(name)

    def _ask_driver_first(self) -> None:
        """A move that the driver is sure to refuse should not be found half way through."""
        if not calls.implements(self._driver, "check_move"):
            return
        for move in self._plan.moves:
            resource = self._session.read(lambda: self._state.resources).get(move.resource)
            if resource and (why := refusal_of(self._driver, resource, move)):
                self._note(MoveOutcome(move, "blocked", why))
        self._end_if_troubled(self._plan.moves)

    def _look(self, moves: Iterable[Move], ended: int = 0) -> None:
        began = time.monotonic()
        self._lookout.look(move.resource for move in moves)
        self._looked = began, ended

    def _finish_wave(self, wave: Sequence[Move], made: set[Move]) -> None:
        """Make the moves that can begin, then wait for those that a lock holds back."""
        left, retried = list(wave), set[Move]()
        while left:
            if not self._seen_is_fresh and not self._dry_run:
                self._look(left)
                self._seen_is_fresh = True
            moves = self._session.write(self._not_made, left, made)
            for move in left:
                if move not in moves:
                    self._note(MoveOutcome(move, "skipped"))
            if not moves:
                return
            self._check_may_go_on()
            waiting = self._delayed(moves)
            if ready := [move for move in moves if move not in waiting]:
                self._run_moves(ready)
                self._retry_if_locked(ready, retried)
            elif not self._await_any(waiting):
                for move, delay in waiting.items():
                    why = f"it is {delay}, after {self._lock_wait:g} s of waiting"
                    self._note(MoveOutcome(move, "blocked", why))
            self._end_if_troubled(wave)
            left = [move for move in moves if self._outcomes[move].status == "pending"]

    def _check_may_go_on(self) -> None:
        if reason := self._objection():
            raise _Ended("interrupted", reason)
        if not self._session.read(has_quorum, self._state):
            raise _Ended("blocked", NO_QUORUM)

    def _delay(self, move: Move) -> str | None:
        """Say what a move has to wait for, after "it is"."""
        resource = self._state.resources.get(move.resource)
        if resource is None or resource.mobility == "pinned":
            return None
        if is_lagging(resource):
            return f"not shown on {resource.target} yet"
        # A move under way may itself be what locks its resource.
        seen = (self._lookout.seen or {}).get(resource.id)
        if seen is None or not seen.lock or seen.target:
            return None
        return f"locked ({seen.lock})"

    def _delayed(self, moves: Iterable[Move]) -> dict[Move, str]:
        """Return the moves that must wait, and for what. A group waits for any member."""
        waiting: dict[Move, str] = {}
        for convoy in self._session.read(
            books.convoys_of, self._state, moves, self._scheduler.selector
        ):
            if delay := next(filter(None, map(self._delay, convoy)), None):
                waiting |= dict.fromkeys(convoy, delay)
        if not self._dry_run:
            return waiting
        for move in filter(self._delay, waiting):
            LOG.warning("%s is %s; a real run waits for that", self._caption(move), waiting[move])
        return {}

    def _await_any(self, waiting: Mapping[Move, str]) -> bool:
        """Wait until one of these moves is free to begin, and return whether one is."""
        for move in filter(self._delay, waiting):
            LOG.warning("%s is %s; waiting for that to end", self._caption(move), waiting[move])
        for _ in polling(self._lock_wait, slowest=_LOCK_POLL):
            self._look(waiting)
            self._check_may_go_on()
            if len(self._delayed(waiting)) < len(waiting):
                return True
        return False

    def _retry_if_locked(self, moves: Sequence[Move], retried: set[Move]) -> None:
        """A lock may come between the look and the move. Such a move gets one more try."""
        failed = [m for m in moves if self._outcomes[m].status == "failed" and m not in retried]
        if failed and self._lookout.seen is not None and self._lock_wait:
            with contextlib.suppress(PlacementError):  # the failure is the one to tell
                self._look(failed)
                for move in failed:
                    # A migration that fails may leave its own lock behind, which will not pass.
                    seen = self._lookout.seen.get(move.resource)
                    if seen and seen.lock not in (None, "migrate"):
                        retried.add(move)
                        self._outcomes[move] = MoveOutcome(move)
                        self._settled -= 1

    def _obstacle(self, move: Move) -> str | None:
        """Say what stands against a move that no filter would see."""
        resource = self._state.resources.get(move.resource)
        if resource is not None and self._lookout.has_lost(move.resource):
            return "the driver no longer sees it"
        if resource is not None and self._lookout.may_be_started_by_maintenance(resource):
            return f"the maintenance of {resource.host} may start it again; finish or abort that"
        return None

    def _last_check(self, convoy: books.Convoy, ended: int) -> None:
        """Raise unless a charged convoy may begin now. `ended` moves of its wave are over."""
        for move in convoy:
            self._lookout.record.begin(move.resource, move.target)
        with self._looking:
            began, ended_before = self._looked
            if ended > ended_before or time.monotonic() - began > _LOOK_LASTS:
                self._look(convoy, ended)
            else:
                self._lookout.take_record()
        state, selector = self._state, self._scheduler.selector

        def check() -> None:
            seen = self._lookout.seen or {}
            if any(m.resource in seen and seen[m.resource].target == m.target for m in convoy):
                return  # it is under way already, and the driver will only wait for it
            arrived = any(books.has_arrived(state, move) for move in convoy)
            if arrived or not has_quorum(state) or any(map(self._delay, convoy)):
                raise Postponed
            if why := next(filter(None, map(self._obstacle, convoy)), None):
                raise books.Stale(dict.fromkeys(convoy, why))
            books.book_again(selector, state, convoy, self._plan.emptied, self._resumed)

        self._session.write(check)

    def _not_made(self, wave: Sequence[Move], made: set[Move]) -> dict[Move, None]:
        moves: dict[Move, None] = {}
        for move in wave:
            if move not in made and not books.has_arrived(self._state, move):
                moves[move] = None
            elif move.source in self._plan.emptied and books.has_arrived(self._state, move):
                books.record_arrival(self._state, move)
        return moves

    def _run_moves(self, moves: Sequence[Move]) -> None:
        state, selector = self._state, self._scheduler.selector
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
        if not self._dry_run:
            self._looked, self._resumed = (self._looked[0], 0), {m.resource for m in resumed}
            wave = Wave(
                self._scheduler, self._lookout, convoys, resumed, self._objection, self._last_check
            )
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
        return captions(self._state.resources)(move.resource)

    def _note(self, outcome: MoveOutcome, *, tell: bool = True) -> None:
        outcome = dataclasses.replace(outcome, _caption=self._caption(outcome.move))
        self._outcomes[outcome.move] = outcome
        self._settled += outcome.status != "moving"
        if tell:
            LOG.info("%s", outcome)
            if self._on_move is not None:
                finished(self._on_move(outcome), "on_move")

    def _end_if_troubled(self, wave: Sequence[Move]) -> None:
        if troubled := [outcome for move in wave if (outcome := self._outcomes[move]).detail]:
            worst = min(troubled, key=lambda outcome: outcome.status == "blocked")
            raise _Ended("blocked" if worst.status == "blocked" else "failed", str(worst))

    def _left_behind(self) -> tuple[str, ...]:
        state, plan = self._state, self._plan
        left = {key for host in plan.emptied for key in state.ledger.accounts[host].residents}
        if not plan.emptied:
            left = {each.resource for each in plan.stranded if each.resource in state.resources}
        return tuple(sorted(left))
