"""Progress of long work. The library only reports it; the command line draws it."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

# Called with the task's title, how much is done, and how much there is.
Listener = Callable[[str, float, float], None]

_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


def report(title: str, done: float, total: float) -> None:
    """Call from the thread that the work was started on."""
    if listener := _listener.get():
        listener(title, done, total)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
