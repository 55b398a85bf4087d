"""An even spread over zones, racks or hosts."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from placement_sched.cluster.rules.totals import domain_of
from placement_sched.filters import (
    ClusterView,
    Constraints,
    HostTable,
    HostView,
    Member,
    Request,
    RuleFilter,
    Violation,
)
from placement_sched.filters.domains import (
    cheapest_first,
    domain_name,
    label_flaws,
    lacks_label,
    on_bare_hosts,
)
from placement_sched.filters.gang import most_within
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import Affinity, Host, HostAffinity, Resource, Spread
from placement_sched.support.wording import counted, listed


class SpreadFilter(RuleFilter[Spread]):
    """Refuses a domain that would get too far ahead, and a move that leaves one too far behind.

    Where the members are uneven already, it allows what makes that no worse.
    """

    kind = "spread"

    def allowed(self, rule: Spread, request: Request) -> Mask:
        counts, skew = _Counts(rule, request), rule.max_skew
        passes = ~counts.eligible
        if counts.eligible.any():
            gets, lowest = counts.others + counts.size, counts.lowest_after()
            highest = np.maximum(gets, counts.others[counts.eligible].max())
            now = (counts.others + counts.own)[counts.eligible]
            passes |= (gets - lowest <= skew) & (highest - lowest <= max(skew, np.ptp(now)))
            if counts.own[source := counts.own.argmax()] == counts.size and counts.eligible[source]:
                passes |= counts.others <= counts.others[source]
        passes[0] = False
        return passes.take(request.hosts.domains(rule.across))

    def refusal(self, rule: Spread, host: HostView, request: Request) -> str:
        if rule.across is not None and rule.across not in host.labels:
            return lacks_label(rule, rule.across)
        counts, hosts = _Counts(rule, request), request.hosts
        after = counts.others.copy()
        after[hosts.domains(rule.across)[host.row]] += counts.size
        extremes = _extremes(hosts, rule, after, counts.eligible)
        return f"rule {rule.name!r} allows a skew of {rule.max_skew}, and it would be {extremes}"

    @classmethod
    def points(cls, rule: Spread, request: Request) -> Floats | None:
        counts = _Counts(rule, request)
        if not counts.eligible.any():
            return None
        points = np.minimum(counts.lowest_after() + rule.max_skew - counts.others - counts.size, 0)
        points[0] = points.min() - 1
        return points.take(request.hosts.domains(rule.across))

    def constraints(self, plan: Constraints) -> None:
        for rule, members in self.rules_in(plan):
            if rule.strict:
                plan.ask_among(members)
                # Two moves that are fine in one order may be too much skew in the other.
                plan.pace(members, 1, partial(_changes_domain, rule))

    def broken(self, rule: Spread, cluster: ClusterView) -> Iterator[Violation]:
        hosts, members = cluster.hosts, cheapest_first(cluster.members(rule))
        yield from on_bare_hosts(rule, rule.across, members)
        eligible, domains = (
            _eligible(hosts, rule, map(_wishes, members)),
            hosts.domains(rule.across),
        )
        where = {m.resource.id: domains.item(hosts.row(m.host.name)) for m in members if m.host}
        counts = np.bincount(list(where.values()), minlength=len(eligible)).astype(np.float64)
        if not eligible.any() or np.ptp(counts[eligible]) <= rule.max_skew:
            return
        emptiest = eligible & (counts == counts[eligible].min())
        # One that is in a domain which does not count may fill a gap too.
        ranks = np.where(eligible, -counts, 0)
        suspects = [key for key, domain in where.items() if not emptiest[domain]]
        yield Violation(
            f"rule {rule.name!r} allows a skew of {rule.max_skew}, and it is "
            + _extremes(hosts, rule, counts, eligible),
            sorted(suspects, key=lambda key: ranks[where[key]]),
            _fewest_moves(counts[eligible], rule.max_skew),
            towards=emptiest.take(domains),
        )

    def flaws(self, rule: Spread, cluster: ClusterView) -> Iterator[tuple[str, str]]:
        consequence = "they take no member" if rule.strict else "members avoid them"
        yield from label_flaws(rule, rule.across, cluster, consequence=consequence, needed=True)
        members = cluster.members(rule)
        domains = int(_eligible(cluster.hosts, rule, map(_wishes, members)).sum())
        joined: Counter[Affinity] = Counter(
            other
            for member in members
            for other in (*member.ties.together, *member.ties.strict.get("gang", ()))
            if isinstance(other, Affinity)
        )
        for other, count in joined.items():
            reach = most_within(cluster, other.across, rule.across)
            # The other members, shared evenly, are the most that every other domain can have.
            rest = (len(members) - count) // max(domains - reach, 1)
            if domains > reach and count > reach * (rest + rule.max_skew):
                message = (
                    f"rules conflict: {rule.name!r} keeps its members {rule.in_words()}, "
                    f"but {other.name!r} keeps {count} of them {other.in_words()}"
                )
                yield "conflict", message


class _Wishes(NamedTuple):
    """All that decides which hosts are open to a member."""

    requires: tuple[str, ...]
    host_labels: Mapping[str, str]
    tolerates: tuple[str, ...]
    host_rules: tuple[HostAffinity, ...]


def _wishes(member: Member) -> _Wishes:
    resource = member.resource
    rules = tuple(rule for rule in member.ties.host_rules if rule.strict)
    return _Wishes(resource.requires, resource.host_labels, resource.tolerates, rules)


def _open_domains(hosts: HostTable, across: str | None, wishes: _Wishes) -> Mask:
    fits = hosts.online.copy()
    for trait in wishes.requires:
        fits &= hosts.has_trait(trait.removeprefix("!")) != (trait[0] == "!")
    for key, spec in wishes.host_labels.items():
        fits &= hosts.label_matches(key, spec)
    for rule in wishes.host_rules:
        fits &= hosts.among(rule.hosts) != rule.avoid
    if (taints := hosts.untolerated(wishes.tolerates)) is not None:
        fits &= taints == 0
    found = hosts.by_domain(across, {}) > 0
    found[hosts.domains(across)[fits]] = True
    found[0] = False
    return found


def _eligible(hosts: HostTable, rule: Spread, all_wishes: Iterable[_Wishes]) -> Mask:
    """By domain, whether it has an online host that is open to any of these members."""
    found = hosts.by_domain(rule.across, {}) > 0
    for wishes in set(all_wishes):
        compute = partial(_open_domains, hosts, rule.across, wishes)
        found |= hosts.remembered(("open domains", rule.across, wishes), compute)
    return found


def _by_domain(rule: Spread, member: Member) -> Iterator[tuple[Hashable, int]]:
    if member.host is not None:
        yield member.domain(rule.across), 1


def _by_wishes(rule: Spread, member: Member) -> Iterator[tuple[Hashable, int]]:
    yield _wishes(member), 1


class _Counts:
    """By domain, how many members it has of the request's `own` group, and how many `others`.

    Only the `eligible` domains count toward the skew.
    """

    def __init__(self, rule: Spread, request: Request) -> None:
        hosts, group = request.hosts, request.own_members(rule)
        others: dict[Any, int] = request.totals(rule, _by_domain)
        wishes: dict[Any, int] = request.totals(rule, _by_wishes)
        self.others = hosts.by_domain(rule.across, others)
        self.own = hosts.by_domain(
            rule.across, Counter(m.domain(rule.across) for m in group if m.host)
        )
        self.eligible = _eligible(hosts, rule, [*wishes, *map(_wishes, group)])
        coming = {each.id for each in (request.resource, *request.companions)}
        # How many members the chosen domain gets.
        self.size = sum(member.host is not None or member.resource.id in coming for member in group)

    def lowest_after(self) -> Floats:
        """For each domain, what the emptiest one would hold if the group went there."""
        counts = np.where(self.eligible, self.others, np.inf)
        emptiest = counts.argmin()
        lowest = np.full(len(counts), counts[emptiest])
        counts[emptiest] += self.size
        lowest[emptiest] = counts.min()
        return lowest


def _changes_domain(rule: Spread, resource: Resource, source: Host, target: Host) -> bool:
    return domain_of(source, rule.across) != domain_of(target, rule.across)


def _fewest_moves(counts: Floats, skew: int) -> int:
    """For the best floor: the more of what must leave full domains and must come to empty ones."""
    levels, often = np.unique(counts, return_counts=True)
    floors = np.arange(levels[0], levels[-1] + 1)[:, None]
    leaving = (np.maximum(levels - floors - skew, 0) * often).sum(axis=1)
    return int(np.maximum(leaving, (np.maximum(floors - levels, 0) * often).sum(axis=1)).min())


def _extremes(hosts: HostTable, rule: Spread, counts: Floats, eligible: Mask) -> str:
    """`2: zone a with 3 members, zone b with 1 member`."""
    numbers = np.flatnonzero(eligible)
    ends = numbers[[counts[numbers].argmax(), counts[numbers].argmin()]]
    views = hosts.views(int((hosts.domains(rule.across) == end).argmax()) for end in ends)
    parts = (
        f"{domain_name(host, rule.across)} with {counted(int(count), 'member')}"
        for host, count in zip(views, counts[ends], strict=True)
    )
    return f"{np.ptp(counts[ends]):.0f}: {listed(parts)}"
