"""What the scheduler answers."""

from dataclasses import dataclass
from typing import Any

from placement_sched.model.fields import NOTHING
from placement_sched.model.provider import Assignment
from placement_sched.model.value import Result, plain


@dataclass(frozen=True, slots=True)
class Decision(Result):
    """The host chosen for a resource, and the group members that must follow it there.

    `assignment` maps each of the resource's needs to the providers that meet it on that host.
    `evicted` are the ids that preemption takes off it. The caller has to stop those.
    """

    resource: str
    host: str
    comigrated: tuple[str, ...] = ()
    assignment: Assignment = NOTHING
    evicted: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Its fields as JSON's own types, without an empty `assignment` or `evicted`."""
        # Spelt out, since the service does this for every placement.
        data = {"resource": self.resource, "host": self.host, "comigrated": list(self.comigrated)}
        more = {"assignment": self.assignment, "evicted": self.evicted}
        return data | {key: plain(item) for key, item in more.items() if item}


@dataclass(frozen=True, slots=True)
class Candidate:
    """A host that passes the filters, and its total score."""

    host: str
    total: float
