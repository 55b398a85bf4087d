"""One group's record and members in the manager's state. Nothing here waits for a service."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.framework.session import Session
from placement_sched.groups.errors import ActionRefused
from placement_sched.groups.index import GroupIndex, HealthyMembers, Members
from placement_sched.groups.member import ADDRESS, CREATING, NUMBER, STATUS, Member
from placement_sched.model import Resource
from placement_sched.model.fields import FrozenMap
from placement_sched.model.group import LABEL, TEMPLATE, Group, PolicyRecord, is_reserved
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import counted, quoted, suggestion


class Membership:
    """Reads and changes a group's members. To make several calls atomic, make them in `write`."""

    def __init__(self, name: str, session: Session[ClusterState]) -> None:
        self.name, self._state = name, session.state
        self.read, self.write = session.read, session.write

    def record(self) -> Group:
        groups = self._state.groups
        group = self.read(groups.get, self.name)
        if group is None:
            raise InvalidInput(f"unknown group {self.name!r}{suggestion(self.name, groups)}")
        return group

    def edit(self, change: Callable[[Group], Group | None]) -> None:
        self.write(lambda: self._state.put("group", self.name, change(self.record())))

    def policy(self, policy_type: str) -> PolicyRecord | None:
        return next((p for p in self.record().policies if p.type == policy_type), None)

    def edit_policy(
        self, policy_type: str, change: Callable[[PolicyRecord], PolicyRecord | None]
    ) -> None:
        """Replace an attached policy's record, or with None drop it."""

        def changed(group: Group) -> Group:
            records = (change(p) if p.type == policy_type else p for p in group.policies)
            return group.replaced(policies=tuple(filter(None, records)) or None)

        self.edit(changed)

    def _members(self) -> Members:
        return self._state.watcher(GroupIndex).of(self.name)

    def size(self) -> int:
        return self.read(lambda: len(self._members().oldest_first))

    def members(self) -> list[Member]:
        """Return the members, oldest first."""
        return self.read(lambda: list(map(self.describe, self._members().oldest_first)))

    def ids(self) -> list[str]:
        return self.read(lambda: [resource.id for resource in self._members().oldest_first])

    def broken_and_healthy(self) -> tuple[list[Member], HealthyMembers]:
        """Return the broken and the healthy members, oldest first, leaving out any that move."""

        def work() -> tuple[list[Member], HealthyMembers]:
            unusual = self._members().unusual()
            broken = [self.describe(resource) for resource in unusual if resource.target is None]
            return broken, HealthyMembers(self._members().oldest_first, unusual)

        return self.read(work)

    def named(self, ids: Sequence[str]) -> list[Member]:
        def work() -> list[Member]:
            for given in ids:
                resource = self._state.resources.get(given)
                if resource is None or resource.labels.get(LABEL) != self.name:
                    hint = suggestion(given, self.ids())
                    raise InvalidInput(f"{quoted(given)} is not in group {self.name!r}{hint}")
            return self._described(ids)

        return self.read(work)

    def _described(self, ids: Iterable[str]) -> list[Member]:
        return list(map(self.describe, map(self._state.resources.__getitem__, ids)))

    def describe(self, resource: Resource) -> Member:
        if STATUS in resource.labels:
            return Member(resource, f"it is still marked as {resource.labels[STATUS]}")
        if resource.host is None:
            return Member(resource, "it is not placed")
        if resource.state == "stopped":
            return Member(resource, "it is stopped")
        if self._state.ledger.accounts[resource.host].host.state == "offline":
            return Member(resource, f"its host, {resource.host}, is offline")
        return Member(resource)

    def check_change(self, change: int) -> None:
        """Refuse a change that crosses a size limit, or goes further beyond one."""
        group, size = self.read(lambda: (self.record(), self.size()))
        title = f"group {self.name!r} has {counted(size, 'member')}"
        if change > 0 and group.max_size is not None and size + change > group.max_size:
            raise ActionRefused(f"{title}; {change} more would pass max_size, {group.max_size}")
        if change < 0 and size + change < group.min_size:
            raise ActionRefused(f"{title}; {-change} fewer would pass min_size, {group.min_size}")

    def book(self, scheduler: Scheduler, count: int, **placing: Any) -> list[Member]:
        """Name and place new members, all or none."""

        def work() -> list[Member]:
            group, fresh = self.record(), list[Resource]()
            template = {key: getattr(group, key) for key in TEMPLATE}
            number = group.serial
            while len(fresh) < count:
                number += 1
                if (name := f"{self.name}-{number}") not in self._state.resources:
                    labels = {**group.labels, LABEL: self.name, NUMBER: number, STATUS: CREATING}
                    fresh.append(Resource.from_dict(template | {"id": name, "labels": labels}))
            self.edit(lambda group: group.replaced(serial=number))
            scheduler.place_all(fresh, **placing)
            return self._described(resource.id for resource in fresh)

        return self.write(work)

    def has_room_without(self, scheduler: Scheduler, member: Member) -> bool:
        """Whether a new member could be placed once this one is gone. Changes nothing."""

        def work() -> None:
            self.release(member)
            self.book(scheduler, 1)
            raise _Rehearsed

        try:
            self.write(work)
        except NoValidHost:
            return False
        except _Rehearsed:
            pass
        return True

    def outsiders(self, ids: Iterable[str]) -> list[Member]:
        """Return these resources as would-be members. Each must be placed and in no group."""

        def work() -> list[Member]:
            found = [self._state.resource(given) for given in ids]
            for resource in found:
                if (owner := resource.labels.get(LABEL)) is not None:
                    raise InvalidInput(f"resource {resource.id!r} is already in group {owner!r}")
                if resource.host is None:
                    raise InvalidInput(f"resource {resource.id!r} is not placed yet")
            return list(map(self.describe, found))

        return self.read(work)

    def enrol(self, addresses: Mapping[str, str | None]) -> list[Member]:
        """Make members of existing resources."""

        def work() -> list[Member]:
            number = self.record().serial
            for member in self.outsiders(addresses):
                number += 1
                own = {LABEL: self.name, NUMBER: str(number), ADDRESS: addresses[member.id]}
                self.relabel(member, own)
            self.edit(lambda group: group.replaced(serial=number))
            return self._described(addresses)

        return self.write(work)

    def dismiss(self, member: Member) -> None:
        """Take a member out of the group, and leave its resource where it is."""
        self.relabel(member, dict.fromkeys(filter(is_reserved, member.resource.labels)))

    def relabel(self, member: Member, changes: Mapping[str, str | None]) -> Member:
        """Set some labels, or with None remove them."""

        def work() -> Member:
            resource = self._state.resource(member.id)
            labels = {k: v for k, v in {**resource.labels, **changes}.items() if v is not None}
            resource = resource.replaced(labels=FrozenMap(labels) or None)
            self._state.put("resource", resource.id, resource)
            self._state.index.check([resource.id])
            return self.describe(resource)

        return self.write(work)

    def release(self, member: Member) -> None:
        self.write(self._state.put, "resource", member.id, None)


class _Rehearsed(Exception):
    """Raised to roll back a write that was only a trial."""
