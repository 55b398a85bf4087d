"""When a search has to stop."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.support import progress
from placement_sched.support.wording import quoted

_SECONDS_TO_FINISH_A_MOVE = 0.0003
# Seconds that a stopped planner has to check its best plan. A person at a terminal can wait longer.
_GRACE_AFTER_CANCEL, _GRACE_AFTER_INTERRUPT = 0.12, 3.0
_SETUPS_TO_CHECK = 3

_stop: ContextVar[threading.Event | None] = ContextVar("stop_planning", default=None)


@contextlib.contextmanager
def stopped_by(event: threading.Event) -> Iterator[None]:
    """Make planners treat the event as the end of their time."""
    token = _stop.set(event)
    try:
        yield
    finally:
        _stop.reset(token)


def not_negative(value: object) -> float:
    number = math.inf if value == math.inf else fields.number(value)
    if number < 0:
        raise InvalidInput(f"{quoted(value)} is negative")
    return number


class Deadline:
    """The time limit of one call.

    Nothing else in a search reads the time: effort is counted in work done, so that the same
    input gives the same plan unless it is cut short.
    """

    def __init__(
        self, title: str, time_limit: float, cancel: threading.Event | None = None
    ) -> None:
        if cancel is not None and not callable(getattr(cancel, "is_set", None)):
            raise InvalidInput(f"cancel: expected a threading.Event, got {quoted(cancel)}")
        self.title = title
        self.limit = fields.argument("time_limit", not_negative, time_limit)
        # Whether any search was told that time is up.
        self.cut_short = False
        # Work that knows how far along it is sets this, from 0 to 1.
        self.share_done: float | None = None
        # Checking moves and putting them in waves comes after the search, but within the limit.
        self.moves_to_finish = 0
        self._ends, self._is_up = self.limit, False
        self._began = self._reported = time.monotonic()
        self._interrupt = _stop.get() or threading.Event()
        self._cancel = cancel or threading.Event()
        # When a stop was first noticed, and whether work may go on for a moment after that.
        self._stopped_at, self._in_grace = math.inf, False
        self._setup_seconds = 0.0

    @property
    def is_cancelled(self) -> bool:
        return self._cancel.is_set()

    @property
    def seconds_left(self) -> float:
        return max(self._ends - (time.monotonic() - self._began), 0)

    def _is_stopped(self, now: float) -> bool:
        if not (self._cancel.is_set() or self._interrupt.is_set()):
            return False
        self._stopped_at = min(self._stopped_at, now)
        grace = _GRACE_AFTER_INTERRUPT
        if self.is_cancelled:  # a check lays the cluster out again, which cannot be stopped
            grace = _GRACE_AFTER_CANCEL - self._setup_seconds
        return not self._in_grace or now - self._stopped_at >= grace

    def is_up(self) -> bool:
        now = time.monotonic()
        reserve = self.moves_to_finish * _SECONDS_TO_FINISH_A_MOVE
        if self._in_grace:
            reserve -= _SETUPS_TO_CHECK * self._setup_seconds
        if self._is_stopped(now) or now - self._began + reserve >= self._ends:
            self._is_up = self.cut_short = True
        elif now - self._reported > 0.1:
            self._reported = now
            share = max((now - self._began) / (self.limit or 1), self.share_done or 0)
            progress.report(self.title, min(share, 0.99), 1)
        return self._is_up

    @contextlib.contextmanager
    def share(self, part: float) -> Iterator[None]:
        """Meanwhile, time is up once this part of what is left has passed."""
        ends, spent = self._ends, time.monotonic() - self._began
        self._ends = min(spent + part * (ends - spent), ends)
        try:
            yield
        finally:
            self._ends, self._is_up = ends, False

    def note_setup(self) -> None:
        """The cluster has been laid out. Checking a plan takes a few times as long as that."""
        self._setup_seconds = time.monotonic() - self._began

    @contextlib.contextmanager
    def grace(self) -> Iterator[None]:
        """Meanwhile time is up a moment later, so that the best plan can still be checked."""
        outer, self._in_grace, self._is_up = self._in_grace, True, False
        try:
            yield
        finally:
            self._in_grace = outer

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Time spent meanwhile does not count."""
        before = time.monotonic()
        try:
            yield
        finally:
            self._began += time.monotonic() - before

    def finish(self) -> list[str]:
        """Take the progress bar away, and say what cut the search short, if anything did."""
        progress.report(self.title, 1, 1)
        if not self.cut_short:
            return []
        cause = (
            "an interrupt" if self._interrupt.is_set() else f"the time limit of {self.limit:g} s"
        )
        cause = "the caller" if self.is_cancelled else cause
        return [f"the search was cut short by {cause}"]
