"""Run the moves of one wave, a bounded number at a time."""

import logging
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from placement_sched.acting.execution.bookkeeping import (
    Convoy,
    record_arrival,
)
from placement_sched.acting.execution.result import MoveOutcome
from placement_sched.acting.lookout import Lookout
from placement_sched.drivers import calls
from placement_sched.exceptions import OutcomeUnknown, Refused
from placement_sched.groups.moves import around_move
from placement_sched.model import Resource
from placement_sched.planning.plan import Move
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.errors import error_text

LOG = logging.getLogger(__name__)

# Errors after which a move may still happen.
OPEN_ENDED = (TimeoutError, subprocess.TimeoutExpired, OutcomeUnknown)


class Mover(Protocol):
    def move(self, resource: Resource, source: str, target: str, mode: str, /) -> object: ...


class Postponed(Exception):
    """A move is not to begin now. That is no failure."""


class Wave:
    """Makes a wave's moves on worker threads.

    The workers record each outcome themselves, so Ctrl-C in the caller loses nothing. `resumed`
    are the moves that were charged before this run. They may still be under way, so they stay
    charged until they are seen to arrive. While `objection` gives a reason, no group begins.
    `last_check` raises if a convoy must not begin; it is told how many moves have ended.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        lookout: Lookout,
        convoys: Sequence[Convoy],
        resumed: Collection[Move],
        objection: Callable[[], str | None],
        last_check: Callable[[Convoy, int], None],
    ) -> None:
        self._objection, self._last_check = objection, last_check
        self._scheduler, self._driver, self._lookout = scheduler, lookout.driver, lookout
        self._convoys, self._resumed = convoys, set(resumed)
        # Held while one member of a convoy checks it for all.
        self._checking = [threading.Lock() for _ in convoys]
        self._ended = 0
        self._session = scheduler.manager.session
        self._state = self._session.state
        self._convoy = {move: number for number, convoy in enumerate(convoys) for move in convoy}
        self._waiting = deque(self._convoy)
        self._changed = threading.Condition()
        self._taken: set[Move] = set()
        self._begun: set[int] = set()
        self._broken: set[int] = set()
        self._held_back: set[int] = set()
        self._halted = False
        # Every change of a move's status, in order.
        self.events: list[MoveOutcome] = []
        # What a driver raised that is no error, such as SystemExit. The caller raises it again.
        self.escaped: BaseException | None = None

    def start(self, workers: int) -> None:
        # Daemons, or a second Ctrl-C could not end the process.
        for _ in range(min(workers, len(self._waiting))):
            threading.Thread(target=self._work, name="apply", daemon=True).start()

    def halt(self) -> int:
        """Begin nothing more, and return how many moves are still under way."""
        with self._changed:
            self._halted = True
            dropped = list(self._waiting)
            self._waiting.clear()
            busy = len(self._taken)
        self._release(dropped)
        return busy

    def wait(self, seen: int, timeout: float) -> bool:
        """Wait for more than `seen` events, and return whether the wave is over."""
        with self._changed:
            self._changed.wait_for(lambda: len(self.events) > seen or self._is_over(), timeout)
            return self._is_over()

    def _is_over(self) -> bool:
        return not self._waiting and not self._taken

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    return
                self._taken.add(move := self._waiting.popleft())
            began = time.monotonic()
            status, detail, error = self._attempt(move)
            if status not in ("moved", "unknown"):
                self._release([move])
            with self._changed:
                if status != "pending":
                    self._ended += 1
                    seconds = time.monotonic() - began
                    self.events.append(MoveOutcome(move, status, detail, seconds, error))
                self._taken.remove(move)
                self._changed.notify_all()

    def _may_begin(self, move: Move) -> bool:
        """After a failure, only the rest of a half-moved group may begin, to keep it whole."""
        convoy = self._convoy[move]
        if self._halted or convoy in self._broken:
            return False
        return not self._broken or convoy in self._begun

    def _attempt(self, move: Move) -> tuple[str, str, BaseException | None]:
        # What the move would come to if an error came now.
        status = "blocked"
        try:
            with self._changed:
                if not self._may_begin(move):
                    return "pending", "", None
            if self._convoy[move] not in self._begun and self._objection():
                return "pending", "", None
            way = move.source, move.target, move.mode
            with around_move(self._scheduler, self._resource(move), *way):
                self._begin(move)
                status = "failed"
                calls.call(self._driver, "move", self._resource(move), *way)
                status = "unknown"
                self._session.write(record_arrival, self._state, move)
                self._lookout.record.end(move.resource, arrived=True)
                status = "moved"
        except Postponed:
            return "pending", "", None
        except BaseException as error:
            with self._changed:
                self._broken.add(self._convoy[move])
                if not isinstance(error, Exception):
                    self.escaped, self._halted = error, True
            return *_verdict(status, error, resumed=move in self._resumed), error
        return status, "", None

    def _resource(self, move: Move) -> Resource:
        resource: Resource | None = self._session.read(
            lambda: self._state.resources.get(move.resource)
        )
        if resource is None:
            raise Refused("the cluster has no such resource")
        return resource

    def _begin(self, move: Move) -> None:
        number = self._convoy[move]
        with self._checking[number]:
            if number in self._held_back:
                raise Postponed
            if number not in self._begun and self._may_begin(move):
                # If the check raises for one member, none begins.
                self._held_back.add(number)
                self._last_check(self._convoys[number], self._ended)
                self._held_back.remove(number)
            with self._changed:
                if not self._may_begin(move):
                    raise Postponed
                self._begun.add(number)
                self.events.append(MoveOutcome(move, "moving"))
                self._changed.notify_all()

    def _release(self, moves: Sequence[Move]) -> None:
        moves = [move for move in moves if move not in self._resumed]
        try:
            for move in moves:
                self._lookout.give_up(move)
        except Exception as error:
            LOG.warning("a move that was not made stays charged: %s", error_text(error))


def _verdict(status: str, error: BaseException, *, resumed: bool) -> tuple[str, str]:
    """Return the status and detail of a move that met an error while it stood at `status`."""
    why = error_text(error)
    if status == "unknown":
        return status, f"it arrived, but that could not be recorded: {why}"
    if status == "failed" and (isinstance(error, OPEN_ENDED) or not isinstance(error, Exception)):
        return "unknown", why
    if status == "failed" and resumed:
        # The earlier request may be the very thing that made this one fail.
        return "unknown", f"{why}; an earlier request for this move may still be under way"
    if status == "blocked" and not isinstance(error, Refused):
        return "failed", why
    return status, why
