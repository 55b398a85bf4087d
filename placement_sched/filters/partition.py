"""Anti-affinity between the values of a resource label: two shards never share a rack."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from placement_sched.cluster.rules.totals import domain_of
from placement_sched.filters import (
    ClusterView,
    Constraints,
    HostView,
    Member,
    Request,
    RuleFilter,
    Violation,
)
from placement_sched.filters.domains import cheapest_first, domain_name, label_flaws, whereabouts
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import AntiAffinity
from placement_sched.support.wording import counted, listed

# The part of the members that lack the label.
_NONE = "(none)"


class PartitionFilter(RuleFilter[AntiAffinity]):
    """Refuses domains that hold other parts. A member holds both ends of its move."""

    kind = "partition"

    def allowed(self, rule: AntiAffinity, request: Request) -> Mask:
        return (_surplus(rule, request) <= 0).take(request.hosts.domains(rule.across))

    def refusal(self, rule: AntiAffinity, host: HostView, request: Request) -> str:
        domain = host.name if rule.across is None else host.labels.get(rule.across)
        others = sorted(part for where, part in _others(rule, request) if where == domain)
        who = f"{rule.between} {listed(sorted(_own_parts(rule, request)))}"
        there = f"{domain_name(host, rule.across)} has {rule.between} {listed(others)}"
        return f"rule {rule.name!r} allows {rule.in_words()}: this is {who}" + (
            f", and {there}" if others else ""
        )

    @classmethod
    def points(cls, rule: AntiAffinity, request: Request) -> Floats:
        return np.minimum(-_surplus(rule, request), 0).take(request.hosts.domains(rule.across))

    def sparing(self, rule: AntiAffinity, request: Request) -> Mask:
        own = _own_parts(rule, request)
        held: dict[Any, int] = request.totals(rule, _held)
        homes = request.hosts.by_domain(rule.across, {at: 1 for at, part in held if part in own})
        return (homes > 0).take(request.hosts.domains(rule.across))

    def constraints(self, plan: Constraints) -> None:
        for rule, members in self.rules_in(plan):
            if rule.strict:
                plan.ask_among(members)

    def broken(self, rule: AntiAffinity, cluster: ClusterView) -> Iterator[Violation]:
        by_domain: defaultdict[str | None, list[Member]] = defaultdict(list)
        for member in cheapest_first(cluster.members(rule)):
            if member.host is not None:
                by_domain[member.domain(rule.across)].append(member)
        for members in by_domain.values():
            sizes = Counter(_part(rule, member) for member in members)
            if len(sizes) > rule.max_per_domain:
                members.sort(key=lambda m: (sizes[_part(rule, m)], _part(rule, m)))
                yield Violation(
                    f"rule {rule.name!r} allows {rule.in_words()}, and {rule.between} "
                    f"{listed(sorted(sizes))} share one: {whereabouts(members)}",
                    [member.resource.id for member in members],
                    sum(sorted(sizes.values())[: -rule.max_per_domain]),
                )

    def flaws(self, rule: AntiAffinity, cluster: ClusterView) -> Iterator[tuple[str, str]]:
        consequence, title = "they count as one domain", f"rule {rule.name!r}"
        yield from label_flaws(rule, rule.across, cluster, consequence=consequence, needed=False)
        members, groups = cluster.members(rule), defaultdict(set)
        if bare := [m.resource.id for m in members if rule.between not in m.resource.labels]:
            lack = f"the label {rule.between!r}, which these members lack"
            yield "missing-data", f"{title} goes by {lack}, so they count as one: {listed(bare)}"
        for member in members:
            groups[member.ties.group].add(_part(rule, member))
        for group, parts in groups.items():
            if len(parts) > rule.max_per_domain:
                joined = f"affinity keeps {listed(group)} on one host"
                yield (
                    "conflict",
                    f"rules conflict: {rule.name!r} allows {rule.in_words()}, but {joined}",
                )
        count = len(set().union(*groups.values()))
        domains = np.count_nonzero(np.bincount(cluster.hosts.domains(rule.across)))
        if count > domains * rule.max_per_domain:
            message = (
                f"{title} can never hold: {counted(count, f'{rule.between} value')}, and only "
                f"{counted(int(domains), f'{rule.across} value' if rule.across else 'host')}"
            )
            yield "never-holds", message


def _part(rule: AntiAffinity, member: Member) -> str:
    return member.resource.labels.get(rule.between or "", _NONE)


def _held(rule: AntiAffinity, member: Member) -> Iterator[tuple[tuple[str | None, str], int]]:
    for host in filter(None, (member.host, member.leaving)):
        yield (domain_of(host, rule.across), _part(rule, member)), 1


def _own_parts(rule: AntiAffinity, request: Request) -> set[str]:
    return {_part(rule, member) for member in request.own_members(rule)}


def _others(rule: AntiAffinity, request: Request) -> list[tuple[str | None, str]]:
    """Each domain with each part that it holds, but for the request's own parts."""
    own = _own_parts(rule, request)
    held: dict[Any, int] = request.totals(rule, _held)
    return [pair for pair in held if pair[1] not in own]


def _surplus(rule: AntiAffinity, request: Request) -> Floats:
    """By domain, how many parts too many it would hold with the request."""
    others = Counter([domain for domain, _ in _others(rule, request)])
    welcome = rule.max_per_domain - len(_own_parts(rule, request))
    return request.hosts.by_domain(rule.across, others) - welcome
