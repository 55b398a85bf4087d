"""A member, read from the labels of its resource."""

from typing import NamedTuple

from placement_sched.model import Resource
from placement_sched.model.group import LABEL

ADDRESS = f"{LABEL}.address"
# The member's place in the order of joining.
NUMBER = f"{LABEL}.number"
# Present only while the driver is at work, or after it failed or was interrupted.
STATUS = f"{LABEL}.status"
CREATING, DELETING = "creating", "deleting"


class Member(NamedTuple):
    """One member of a group. If it is known that it cannot be serving, `problem` says why."""

    resource: Resource
    problem: str | None = None

    @property
    def id(self) -> str:
        """The id of its resource."""
        return self.resource.id

    @property
    def host(self) -> str | None:
        """Its host, or None if it is not placed."""
        return self.resource.host

    @property
    def address(self) -> str | None:
        """The address that its driver gave, if any."""
        return self.resource.labels.get(ADDRESS)

    @property
    def number(self) -> int:
        """Return its place in the order of joining. One labelled by hand counts as the oldest."""
        try:
            return int(self.resource.labels[NUMBER])
        except (KeyError, ValueError):
            return 0
