"""Rules as arrays over hosts."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping

import numpy as np

from placement_sched.cluster.host_table import HostTable
from placement_sched.cluster.rules.index import RuleIndex
from placement_sched.cluster.rules.ties import binds_together
from placement_sched.framework.table import Floats, Rows
from placement_sched.model import HostAffinity, Resource, Rule

# Up to this many members, looking at each one beats keeping a census.
_SMALL = 8


def places(resource: Resource, *, stopped: bool) -> Iterator[str]:
    """The hosts that a resource occupies; with `stopped`, also the one it rests on."""
    if resource.host is not None and (stopped or resource.state != "stopped"):
        yield resource.host
    if resource.target is not None:
        yield resource.target


class _Census:
    """A large rule's members: grouped and moving ones by id, the rest counted by row."""

    def __init__(self) -> None:
        # Those that occupy their hosts, then the stopped ones.
        self.by_row: tuple[Counter[int], Counter[int]] = Counter(), Counter()
        self.others: dict[str, None] = {}


class RuleColumns:
    """Says where a rule's members and hosts are, without a Python step for each."""

    def __init__(
        self, index: RuleIndex, resources: Mapping[str, Resource], hosts: HostTable
    ) -> None:
        self._index, self._resources, self._hosts = index, resources, hosts
        self._censuses: dict[str, _Census] = {}
        self._listed: dict[str, tuple[Rows, Floats]] = {}

    def rows_changed(self, *, renumbered: bool) -> None:
        self._listed.clear()
        if renumbered:
            self._censuses.clear()

    def rule_changed(self, name: str) -> None:
        """Forget what is known of a rule. Call it before and after the index takes a change."""
        self._listed.pop(name, None)
        self._censuses.pop(name, None)
        if name in self._index.members and binds_together(self._index.rules[name]):
            for member in self._index.members[name] if self._censuses else ():
                for rule in self._index.of[member]:
                    self._censuses.pop(rule.name, None)

    def count(self, member: str, resource: Resource | None, sign: int) -> None:
        """Add a member to the tallies of the rules it is in now, or take it out."""
        for rule in self._index.of[member]:
            if census := self._censuses.get(rule.name):
                self._count(census, member, resource, sign)

    def _count(self, census: _Census, member: str, resource: Resource | None, sign: int) -> None:
        if not self._is_plain(member, resource):
            if sign > 0:
                census.others[member] = None
            else:
                del census.others[member]
        elif resource is not None and resource.host is not None:
            census.by_row[resource.state == "stopped"][self._hosts.row(resource.host)] += sign

    def _is_plain(self, member: str, resource: Resource | None) -> bool:
        return not (resource and resource.target) and not self._index.is_grouped(member)

    def _census(self, rule: Rule) -> _Census:
        census = self._censuses.get(rule.name)
        if census is None:
            census = _Census()
            for member in self._index.members[rule.name]:
                self._count(census, member, self._resources.get(member), 1)
            self._censuses[rule.name] = census
        return census

    def crowding(self, rule: Rule, own: tuple[str, ...], *, stopped: bool) -> Floats:
        """For each host, how many of the rule's members, outside group `own`, are in its domain.

        A group counts wherever any of its resources is, once for each member it has in the rule.
        """
        across = getattr(rule, "across", None)
        domains = None if across is None else self._hosts.domains(across)
        members = self._index.members[rule.name]
        one_by_one: Iterable[str] = members
        counts = np.zeros(len(self._hosts))
        if len(members) > _SMALL:
            census = self._census(rule)
            one_by_one = census.others
            for by_row in census.by_row[: 1 + stopped]:
                rows = np.fromiter(by_row, np.intp, len(by_row))
                counts[rows] += np.fromiter(by_row.values(), np.float64, len(by_row))
            for member in own:
                resource = self._resources.get(member) if member in members else None
                if resource is not None and self._is_plain(member, resource):
                    counts[[self._hosts.row(h) for h in places(resource, stopped=stopped)]] -= 1
        for weight, group in self._groups(rule, one_by_one, set(own)):
            found = [self._hosts.row(h) for r in group for h in places(r, stopped=stopped)]
            for row in {row if domains is None else domains[row]: row for row in found}.values():
                counts[row] += weight
        if domains is None:
            return counts
        return np.bincount(domains, counts).astype(np.float64, copy=False)[domains]

    def partners(self, rule: Rule, own: tuple[str, ...]) -> Iterator[Resource]:
        """Every resource in the groups of the rule's members, except group `own`."""
        for _, group in self._groups(rule, self._index.members[rule.name], set(own)):
            yield from group

    def _groups(
        self, rule: Rule, members: Iterable[str], own: Container[str]
    ) -> Iterator[tuple[int, list[Resource]]]:
        for ties in dict.fromkeys(self._index.ties(m) for m in members if m not in own):
            group = [self._resources[m] for m in ties.group if m in self._resources]
            yield len(ties.members[rule.name]), [r for r in group if r.id not in own]

    def listed(self, rule: HostAffinity) -> tuple[Rows, Floats]:
        """The rows of the rule's hosts that exist, and their priorities."""
        found = self._listed.get(rule.name)
        if found is None:
            known = {name: rank for name, rank in rule.hosts.items() if name in self._hosts}
            rows = np.fromiter(map(self._hosts.row, known), np.intp, len(known))
            found = self._listed[rule.name] = rows, np.fromiter(known.values(), np.float64)
        return found
