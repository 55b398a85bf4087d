"""What a policy sees: the action under way, and its own tie to the group."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from placement_sched.groups.member import Member
from placement_sched.groups.membership import Membership
from placement_sched.model import fields
from placement_sched.model.fields import NOTHING
from placement_sched.model.group import Group, PolicyRecord

ACTIONS = ("scale_out", "scale_in", "add", "remove", "replace", "recover", "discard", "move")


@dataclass
class Action:
    """One step of a group's work. `cause` is the call that it is part of, such as `resize`.

    `members` are those it concerns; before `scale_out` there are none yet, only a `count`.
    `data` passes from policy to policy, and on to the group.
    """

    name: str
    cause: str
    count: int
    members: list[Member] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def fail(self, member: Member, reason: str) -> None:
        """Give up on one member in `after`. Later policies skip it, and a newcomer is discarded."""
        self.failures[member.id] = reason


class Binding:
    """A policy's view of one group."""

    def __init__(self, membership: Membership, policy_type: str) -> None:
        self._membership, self._type = membership, policy_type
        # For connections and the like: it lasts as long as the manager, and is never saved.
        self.cache: dict[str, Any] = {}

    @property
    def group(self) -> Group:
        """Return the group's name, size limits and the settings of new members."""
        return self._membership.record()

    def members(self) -> list[Member]:
        """Return the group's members, oldest first."""
        return self._membership.members()

    @property
    def data(self) -> Mapping[str, str]:
        """Return what the policy has saved."""
        record = self._membership.policy(self._type)
        return record.data if record else NOTHING

    def save(self, **values: str | None) -> None:
        """Keep text in the cluster document or store, at once. None removes a key."""

        def merged(record: PolicyRecord) -> PolicyRecord:
            data = {k: v for k, v in {**record.data, **values}.items() if v is not None}
            return record.replaced(data=fields.labels(data) or None)

        self._membership.edit_policy(self._type, merged)
