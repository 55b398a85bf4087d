"""One group's members, kept in order as the state changes, so that no action has to scan."""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any, overload

from placement_sched.cluster.state import ClusterState
from placement_sched.groups.member import STATUS, Member
from placement_sched.model import Resource
from placement_sched.model.group import LABEL


def _age(resource: Resource) -> tuple[int, str]:
    return Member(resource).number, resource.id


class GroupIndex:
    """Every group's members. Use it under the session's lock."""

    def __init__(self, state: ClusterState) -> None:
        self._groups: dict[str, Members] = {}
        self._offline: set[str] = set()
        for kind, key, value in state.items():
            self(kind, key, None, value)

    def __call__(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind == "host" and new is not None and new.state == "offline":
            self._offline.add(key)
        elif kind == "host":
            self._offline.discard(key)
        elif kind == "resource":
            if old is not None and LABEL in old.labels:
                self.of(old.labels[LABEL]).leave(old)
            if new is not None and LABEL in new.labels:
                self.of(new.labels[LABEL]).enter(new)

    def of(self, group: str) -> "Members":
        if group not in self._groups:
            self._groups[group] = Members(self._offline)
        return self._groups[group]


class Members:
    """The resources of one group."""

    def __init__(self, offline: set[str]) -> None:
        self.oldest_first: list[Resource] = []
        self._offline = offline
        self._by_host: dict[str | None, dict[str, Resource]] = {}
        self._unsettled: dict[str, Resource] = {}

    def enter(self, resource: Resource) -> None:
        bisect.insort(self.oldest_first, resource, key=_age)
        self._by_host.setdefault(resource.host, {})[resource.id] = resource
        if resource.target or resource.state == "stopped" or STATUS in resource.labels:
            self._unsettled[resource.id] = resource

    def leave(self, resource: Resource) -> None:
        _delete(self.oldest_first, resource)
        del self._by_host[resource.host][resource.id]
        self._unsettled.pop(resource.id, None)

    def unusual(self) -> list[Resource]:
        """Return the members that are broken or moving, oldest first."""
        found = self._unsettled.copy()
        for host in (None, *self._offline):
            found |= self._by_host.get(host, {})
        return sorted(found.values(), key=_age)


class HealthyMembers(Sequence[Member]):
    """The healthy members, oldest first, each built only when a policy looks at it."""

    def __init__(self, oldest_first: list[Resource], without: Iterable[Resource]) -> None:
        self._resources = oldest_first.copy()
        for resource in without:
            _delete(self._resources, resource)

    def __len__(self) -> int:
        return len(self._resources)

    @overload
    def __getitem__(self, at: int) -> Member: ...

    @overload
    def __getitem__(self, at: slice) -> list[Member]: ...

    def __getitem__(self, at: int | slice) -> Member | list[Member]:
        if isinstance(at, slice):
            return list(map(Member, self._resources[at]))
        return Member(self._resources[at])

    def __contains__(self, member: object) -> bool:
        if not isinstance(member, Member):
            return False
        at = bisect.bisect_left(self._resources, _age(member.resource), key=_age)
        return self[at : at + 1] == [member]


def _delete(oldest_first: list[Resource], resource: Resource) -> None:
    del oldest_first[bisect.bisect_left(oldest_first, _age(resource), key=_age)]
