"""The manager's clock: the one source of the present for a cluster."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.lease_fields import instant
from placement_sched.support.wording import quoted


class Clock:
    """The wall clock, unless the user gave another. A state and all of its forks share one."""

    def __init__(self, read: Callable[[], datetime] | None = None) -> None:
        # The present in seconds since 1970. It is an attribute so that the usual case is quick.
        self.seconds: Callable[[], float] = time.time
        # Seconds from some fixed moment. Setting the wall clock does not change them.
        self.elapsed: Callable[[], float] = time.monotonic
        self.given: Callable[[], datetime] | None = None
        self._last_reading = self._last_stamp = 0.0
        if read is not None:
            self.follow(read)

    def follow(self, read: Callable[[], datetime]) -> None:
        """Take the time from `read` from now on."""
        if not callable(read):
            raise InvalidInput(f"clock: expected a function, got {quoted(read)}")
        self.given, self.seconds = read, lambda: self.now().timestamp()
        self.elapsed = self.seconds

    def now(self) -> datetime:
        if self.given is None:
            return datetime.fromtimestamp(self.seconds(), UTC)
        return fields.argument("clock", instant, self.given())

    def stamp(self) -> float:
        """The present in seconds, for ordering events: two stamps differ even if time stands."""
        reading = self.seconds()
        stands = reading == self._last_reading
        self._last_stamp = math.nextafter(self._last_stamp, math.inf) if stands else reading
        self._last_reading = reading
        return self._last_stamp
