"""What is worked out about one moment of a cluster. It is the slow part of a page."""

from functools import cached_property

from placement_sched.audit import audit
from placement_sched.report.losses import losses
from placement_sched.report.room import RoomLeft, room_left
from placement_sched.scheduling.scheduler import Scheduler


class Survey:
    """Nothing may change the scheduler afterwards, so give it a fork.

    `lose`, `by` and `time_limit` are those of `planning.resilience`.
    """

    def __init__(self, scheduler: Scheduler, lose: int, by: str | None, time_limit: float) -> None:
        self.scheduler, self.state = scheduler, scheduler.manager.session.state
        self.lose, self.by, self.time_limit = lose, by, time_limit
        self.findings = audit(scheduler)
        self.losses = losses(scheduler, self.state, lose, by, time_limit)

    @cached_property
    def room(self) -> RoomLeft:
        # Room can be kept only for a loss that the cluster survives now.
        survive = self.lose if self.losses.result.status == "safe" else 0
        return room_left(self.scheduler, survive, self.by, self.time_limit / 4)
