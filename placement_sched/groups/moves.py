"""A group's policies, run around the move of one of its members."""

import contextlib
from collections.abc import Iterator

from placement_sched.model import Resource
from placement_sched.scheduler import Scheduler


@contextlib.contextmanager
def around_move(
    scheduler: Scheduler, resource: Resource, source: str, target: str, mode: str
) -> Iterator[None]:
    """Wrap `driver.move`. Call it without the manager's lock, from any thread."""
    yield
