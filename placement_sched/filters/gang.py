"""Affinity across a label: a gang stays in one rack, zone or other domain."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from placement_sched.filters import (
    ClusterView,
    Constraints,
    Gang,
    HostView,
    Member,
    Request,
    RuleFilter,
    Violation,
)
from placement_sched.filters.domains import label_flaws, lacks_label
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import Affinity, AntiAffinity, Rule
from placement_sched.support.units import describe
from placement_sched.support.wording import counted, listed


class GangFilter(RuleFilter[Affinity]):
    """Refuses hosts outside the domain of the other members. A plan can move them all as one."""

    kind = "gang"

    def allowed(self, rule: Affinity, request: Request) -> Mask:
        hosts, homes = request.hosts, _homes(rule, request)
        domains = hosts.domains(rule.across)
        if not homes:
            return np.not_equal(domains, 0)
        # A member of a gang that is split already may still move within its own domain.
        own = {m.domain(rule.across) for m in request.own_members(rule) if _is_up(m)}
        homes |= dict.fromkeys(own - {None}, 1)
        return (hosts.by_domain(rule.across, homes) > 0).take(domains)

    def refusal(self, rule: Affinity, host: HostView, request: Request) -> str:
        if rule.across not in host.labels:
            return lacks_label(rule, rule.across)
        who, homes = (
            listed(request.ties.members[rule.name]),
            sorted(map(str, _homes(rule, request))),
        )
        return f"rule {rule.name!r} keeps {who} with its gang, in {rule.across} {listed(homes)}"

    @classmethod
    def points(cls, rule: Affinity, request: Request) -> Floats:
        hosts = request.hosts
        points = hosts.by_domain(rule.across, _homes(rule, request))
        points[0] = -1
        return points.take(hosts.domains(rule.across))

    def constraints(self, plan: Constraints) -> None:
        """Planners learn all that it enforces from `gangs`."""

    def broken(self, rule: Affinity, cluster: ClusterView) -> Iterable[Violation]:
        """`check` and `repair` learn of a split from `gangs` too."""
        return ()

    def gangs(self, cluster: ClusterView) -> Iterator[Gang]:
        for rule, members in self.rules_in(cluster):
            yield Gang(f"rule {rule.name!r}", members, rule.across or "", rule.name, rule.strict)

    def flaws(self, rule: Affinity, cluster: ClusterView) -> Iterator[tuple[str, str]]:
        consequence = "they take no member" if rule.strict else "members avoid them"
        yield from label_flaws(rule, rule.across, cluster, consequence=consequence, needed=True)
        members = cluster.members(rule)
        if members and cluster.hosts.domains(rule.across).any():
            yield from _too_large(rule, members, cluster)
            yield from _kept_apart(rule, members, cluster)
            yield from _pulled_apart(rule, members, cluster)


def _is_up(member: Member) -> bool:
    return member.host is not None and member.host.state != "offline"


def _whereabouts(rule: Affinity, member: Member) -> Iterator[tuple[tuple[str, bool], int]]:
    if (domain := member.domain(rule.across)) is not None:
        yield (domain, _is_up(member)), 1


def _homes(rule: Affinity, request: Request) -> dict[str | None, float]:
    """How many other members each domain has. Those on offline hosts hold no survivor back."""
    totals: dict[Any, int] = request.totals(rule, _whereabouts)
    homes: dict[str | None, float] = {domain: n for (domain, up), n in totals.items() if up}
    if totals and not homes and request.source is None:
        # A newcomer goes where they are likely to restart.
        hosts = request.hosts
        for (domain, _), count in totals.items():
            if (hosts.online & (hosts.label(rule.across or "") == domain)).any():
                homes[domain] = count
    return homes


def _too_large(
    rule: Affinity, members: list[Member], cluster: ClusterView
) -> Iterator[tuple[str, str]]:
    hosts, total = cluster.hosts, Counter[str]()
    for member in members:
        total.update(member.resource.demand if member.resource.state != "stopped" else {})
    domains, classes = hosts.domains(rule.across), [c for c in cluster.classes if total[c]]
    roomy = np.bincount(domains) > 0
    for cls in classes:
        unknown = ~hosts.online & (hosts.capacity(cls) == 0)  # a dead host's figures
        roomy &= (
            np.bincount(domains, np.where(unknown, np.inf, hosts.limit(cls))) >= total[cls] - 1e-6
        )
    if not roomy[1:].any():
        size = " and ".join(describe(cls, total[cls]) for cls in classes)
        yield "never-holds", f"rule {rule.name!r} can never hold: no {rule.across} has {size}"


def _kept_apart(
    rule: Affinity, members: list[Member], cluster: ClusterView
) -> Iterator[tuple[str, str]]:
    """Anti-affinity that needs more domains for the gang's members than any of its own has."""
    shared: dict[str, tuple[AntiAffinity, set[str | None]]] = {}
    for member in members:
        ties, key = member.ties, member.resource.id
        rules: tuple[Rule, ...] = (*ties.apart, *ties.strict.get("partition", ()))
        for other in rules:
            if isinstance(other, AntiAffinity) and key in ties.members[other.name]:
                part = member.resource.labels.get(other.between) if other.between else key
                shared.setdefault(other.name, (other, set()))[1].add(part)
    for other, parts in shared.values():
        most = most_within(cluster, rule.across, other.across)
        if len(parts) > most * other.max_per_domain:
            message = (
                f"rules conflict: {rule.name!r} keeps its members in one {rule.across}, "
                f"and {other.name!r} keeps them {other.in_words()}"
            )
            if other.across != rule.across:
                domains = counted(most, other.across or "host")
                message += f", but no {rule.across} has more than {domains}"
            yield "conflict", message


def _pulled_apart(
    rule: Affinity, members: list[Member], cluster: ClusterView
) -> Iterator[tuple[str, str]]:
    """Host rules that leave no domain in which every member has a host."""
    domains, names = cluster.hosts.domains(rule.across), set[str]()
    common = np.bincount(domains) > 0
    for member in members:
        if strict := [other for other in member.ties.host_rules if other.strict]:
            permitted = map(cluster.request(member.resource).permitted, strict)
            common &= np.bincount(domains, np.logical_and.reduce(list(permitted))) > 0
            names.update(other.name for other in strict)
    if not common[1:].any():
        message = (
            f"rules conflict: {rule.name!r} keeps its members in one {rule.across}, and under "
            f"{listed(map(repr, sorted(names)))} no {rule.across} has a host for each"
        )
        yield "conflict", message


def most_within(cluster: ClusterView, outer: str | None, inner: str | None) -> int:
    """The most domains of one label that any domain of another touches."""
    hosts = cluster.hosts

    def count() -> int:
        pairs = np.unique(np.stack([hosts.domains(outer), hosts.domains(inner)]), axis=1)
        return int(np.bincount(pairs[0])[1:].max(initial=0))

    return hosts.remembered(("most within", outer, inner), count)
