"""Carry out a plan, wave by wave."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from placement_sched import conf as options
from placement_sched.exceptions import InvalidInput, PlacementError
from placement_sched.framework.session import Session, session_of
from placement_sched.model import fields
from placement_sched.planning.execution import state as books
from placement_sched.planning.execution.facts import refresh
from placement_sched.planning.execution.result import ApplyResult, MoveOutcome
from placement_sched.planning.execution.wave import Mover, Wave, described
from placement_sched.planning.plan import Move, Plan, as_plan
from placement_sched.scheduling.scheduler import Scheduler, selector_of
from placement_sched.support import loader, progress
from placement_sched.support.wording import counted, listed, quoted

LOG = logging.getLogger(__name__)

_SECTION = "placement_sched_apply"
# How often progress is reported while nothing happens, in seconds.
_TICK = 0.5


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


class Execution:
    """One run of a plan. `checkpoint` is called whenever the state has changed."""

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
    ) -> None:
        plan = as_plan(plan)
        fields.expect(scheduler, Scheduler)
        if not (callable(getattr(driver, "move", None)) or (dry_run and driver is None)):
            raise InvalidInput(f"expected a driver with a move method, got {quoted(driver)}")
        if max_parallel is None:
            conf = scheduler.manager.conf
            conf.register_opts(loader.load_class(options.SECTIONS, _SECTION, "section"), _SECTION)
            max_parallel = options.option(conf, "max_parallel", _SECTION)
        self._workers: int = fields.argument("max_parallel", fields.integer(1), max_parallel)
        self._scheduler, self._driver, self._dry_run = scheduler, driver, dry_run
        self._on_move, self._checkpoint = on_move, checkpoint
        self._session = session = session_of(scheduler.manager)
        if dry_run:
            self._session = Session(session.read(session.state.copy))
        # After a dry run, the cluster as it would be.
        self.state = self._session.state
        self._hosts = plan.emptied
        self._switch = ("maintenance", "online") if reverse else ("online", "maintenance")
        self._plan = self._session.read(books.backwards, plan, self.state) if reverse else plan
        self._outcomes = {move: MoveOutcome(move) for wave in self._plan.waves for move in wave}
        self._settled = 0
        self._status, self._reason = "interrupted", "interrupted"
        self._stranded: tuple[str, ...] = ()

    def run(self) -> ApplyResult:
        switched = None
        try:
            # Hosts close first: half empty, they would draw every new placement.
            switched = self._session.write(books.switch, self.state, self._hosts, *self._switch)
            self._run_waves()
        except Exception as error:
            self._status, self._reason = "failed", described(error)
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
        """How things stand, also after Ctrl-C."""
        outcomes = tuple(self._outcomes.values())
        return ApplyResult(self._status, outcomes, self._stranded, self._reason, self._dry_run)

    def _run_waves(self) -> None:
        plan, state = self._plan, self.state
        if missing := self._session.read(lambda: [h for h in self._hosts if h not in state.hosts]):
            self._status, self._reason = "blocked", f"the cluster has no host {listed(missing)}"
            return
        held, fresh = self._refresh(plan.moves), True
        made = self._session.read(books.already_made, plan, state)
        for wave in plan.waves:
            if not fresh and not self._dry_run:
                held = self._refresh(wave)
            moves = self._session.write(self._not_made, wave, made)
            for move in wave:
                if move not in moves:
                    self._note(MoveOutcome(move, "skipped"))
            if moves:
                fresh = False
                self._run_wave(list(moves), held)
                if self._has_stopped(wave):
                    return
        self._stranded = self._session.read(self._left_behind)
        self._status, self._reason = "complete", ""
        if self._stranded:
            self._status, self._reason = "partial", f"left behind: {listed(self._stranded)}"

    def _refresh(self, moves: Sequence[Move]) -> dict[str, str]:
        try:
            return refresh(self._session, self._driver, (m.resource for m in moves), self._workers)
        except PlacementError:
            raise
        except Exception as error:
            raise PlacementError(f"the driver could not look: {described(error)}") from error

    def _not_made(self, wave: Sequence[Move], made: set[Move]) -> dict[Move, None]:
        moves: dict[Move, None] = {}
        for move in wave:
            if move not in made and not books.has_arrived(self.state, move):
                moves[move] = None
            elif move.source in self._plan.emptied and books.has_arrived(self.state, move):
                books.record_arrival(self.state, move)
        return moves

    def _run_wave(self, moves: Sequence[Move], held: Mapping[str, str]) -> None:
        state = self.state

        def claim() -> tuple[list[books.Convoy], list[Move]]:
            if reasons := {move: held[move.resource] for move in moves if move.resource in held}:
                raise books.Stale(reasons)
            resumed = [m for m in moves if (r := state.resources.get(m.resource)) and r.target]
            return books.claim(
                selector_of(self._scheduler), state, moves, self._plan.emptied
            ), resumed

        try:
            convoys, resumed = self._session.write(claim)
        except books.Stale as stale:
            for move, why in stale.reasons.items():
                self._note(MoveOutcome(move, "blocked", why))
            return
        if self._driver is not None and not self._dry_run:
            self._drive(Wave(self._scheduler, self._driver, convoys, resumed), moves[0].wave)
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

    def _note(self, outcome: MoveOutcome, *, tell: bool = True) -> None:
        self._outcomes[outcome.move] = outcome
        self._settled += outcome.status != "moving"
        if tell:
            LOG.info("%s", outcome)
            if self._on_move is not None:
                self._on_move(outcome)

    def _has_stopped(self, wave: Sequence[Move]) -> bool:
        troubled = [outcome for move in wave if (outcome := self._outcomes[move]).detail]
        if troubled:
            worst = min(troubled, key=lambda outcome: outcome.status == "blocked")
            self._status = "blocked" if worst.status == "blocked" else "failed"
            self._reason = str(worst)
        return bool(troubled)

    def _left_behind(self) -> tuple[str, ...]:
        state, plan = self.state, self._plan
        left = {key for host in plan.emptied for key in state.ledger.accounts[host].residents}
        if not plan.emptied:
            left = {each.resource for each in plan.stranded if each.resource in state.resources}
        return tuple(sorted(left))
