"""What the scheduler answers."""

from dataclasses import dataclass
from typing import Any

from placement_sched.model.fields import NOTHING
from placement_sched.model.provider import Assignment
from placement_sched.model.value import plain


@dataclass(frozen=True, slots=True)
class Decision:
    """The host chosen for a resource, and the group members that must follow it there.

    `assignment` maps each of the resource's needs to the providers that meet it on that host.
    """

    resource: str
    host: str
    comigrated: tuple[str, ...] = ()
    assignment: Assignment = NOTHING

    def to_dict(self) -> dict[str, Any]:
        data = {"resource": self.resource, "host": self.host, "comigrated": list(self.comigrated)}
        return data | {"assignment": plain(self.assignment)} if self.assignment else data


@dataclass(frozen=True, slots=True)
class Candidate:
    """A host that passes the filters, and its total score."""

    host: str
    total: float
