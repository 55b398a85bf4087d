"""Tell subscribers about the writes that were committed."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from placement_sched.framework.journal import Entry
from placement_sched.support.callbacks import finished, plain_function

LOG = logging.getLogger(__name__)


class Update(NamedTuple):
    """What a write did to one value of a `kind` such as `resource`. None stands for no value."""

    kind: str
    key: str
    old: Any
    new: Any


Callback = Callable[[Sequence[Update]], object]


class Subscribers:
    """A write is noted under the session's lock, and told once that is free again."""

    def __init__(self) -> None:
        self.callbacks: dict[object, Callback] = {}
        self._untold: deque[tuple[Update, ...]] = deque()
        self._thread = threading.local()

    def add(self, callback: Callback) -> Callable[[], None]:
        ticket = object()
        self.callbacks[ticket] = plain_function(callback)

        def stop() -> None:
            self.callbacks.pop(ticket, None)

        return stop

    def note(self, journal: Iterable[Entry]) -> None:
        if not self.callbacks:
            return
        net: dict[tuple[str, str], Update] = {}
        for kind, key, old, new in journal:
            earlier = net.get((kind, key))
            net[kind, key] = Update(kind, key, earlier.old if earlier else old, new)
        if updates := tuple(each for each in net.values() if each.old is not each.new):
            self._untold.append(updates)

    def tell(self) -> None:
        """A write that a callback makes is told after this one, so that all hear them in order."""
        if self._untold and not getattr(self._thread, "is_telling", False):
            try:
                self._thread.is_telling = True
                self._tell_all()
            finally:
                self._thread.is_telling = False

    def _tell_all(self) -> None:
        while self._untold:
            try:
                updates = self._untold.popleft()
            except IndexError:  # another thread took it
                return
            for callback in list(self.callbacks.values()):
                try:
                    finished(callback(updates), "a subscriber")
                except Exception:
                    LOG.exception("a subscriber failed; the write stands")
