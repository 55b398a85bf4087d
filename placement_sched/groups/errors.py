"""What a group raises, besides the errors in `placement_sched.exceptions`."""

from placement_sched.exceptions import Refused, ServiceError
from placement_sched.groups.result import ActionResult


class ActionRefused(Refused):
    """A size limit or a policy said no, or a member is busy moving."""


class ActionFailed(ServiceError):
    """The action succeeded for no member. `result` has each one's outcome."""

    def __init__(self, result: ActionResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return str(self.result)
