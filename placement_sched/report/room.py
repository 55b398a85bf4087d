"""How many more resources of the usual sizes fit."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from placement_sched.exceptions import InvalidInput
from placement_sched.planning import Headroom, headroom
from placement_sched.planning.planners.headroom import commonest_sizes, size_in_words
from placement_sched.scheduling.scheduler import Scheduler

_SIZES = 3


@dataclass(frozen=True)
class RoomLeft:
    """Each size with its answer. They leave room for the loss of `survive` hosts or domains."""

    sizes: Sequence[tuple[str, Headroom]]
    survive: int

    @property
    def is_full(self) -> bool:
        return bool(self.sizes) and all(answer.at_most == 0 for _, answer in self.sizes)


def room_left(scheduler: Scheduler, survive: int, by: str | None, time_limit: float) -> RoomLeft:
    samples = commonest_sizes(scheduler, _SIZES) if time_limit else []
    seconds, by = time_limit / _SIZES, by if survive else None
    answers = []
    for each in samples:
        # Without a filter that limits the size, there is no count to give.
        with contextlib.suppress(InvalidInput):
            answer = headroom(scheduler, each, survive, by, time_limit=seconds)
            answers.append((size_in_words(each), answer))
    return RoomLeft(answers, survive)
