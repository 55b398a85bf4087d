"""What is wrong with the rules themselves, wherever the resources are."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from placement_sched.audit.findings import Finding
from placement_sched.cluster.request import Request
from placement_sched.cluster.rules.ties import Ties
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import RuleConflict
from placement_sched.filters import ClusterView, RuleFilter
from placement_sched.framework.table import Mask
from placement_sched.model import AntiAffinity, HostAffinity, Resource, Rule
from placement_sched.support.loader import blamed
from placement_sched.support.units import describe
from placement_sched.support.wording import counted, listed, suggestion

# Past this many kinds of member, only the rule as a whole is checked for room.
_MAX_SUBSETS = 64
# The kinds of rule that this package checks itself, whichever filters are enabled.
_JUDGED_HERE = ("affinity", "anti_affinity", "host_affinity")
# The kinds of flaw that are errors in a strict rule.
_ERRORS = ("conflict", "never-holds", "outage")


def groups(state: ClusterState, rule: Rule | None = None) -> list[Ties]:
    """The distinct groups among a rule's members, or among those of all rules."""
    index = state.index
    return list(dict.fromkeys(map(index.ties, index.members[rule.name] if rule else index.of)))


def findings(state: ClusterState, filters: Mapping[str, Any]) -> Iterator[Finding]:
    cluster = ClusterView(state)
    judges = {p.kind: (name, p) for name, p in filters.items() if isinstance(p, RuleFilter)}
    for ties in groups(state):
        yield from _of_group(state, ties)
    for rule in state.index.rules.values():
        if rule.enabled:
            yield from _unknown_names(state, rule)
        if why := _idle(state, rule):
            message = f"rule {rule.name!r} has no effect: {why}"
            yield Finding("warning", "no-effect", message, (rule.name,))
        elif isinstance(rule, AntiAffinity) and rule.between is None:
            yield from _of_anti_affinity(state, rule)
        elif rule.kind in judges:
            name, judge = judges[rule.kind]
            with blamed(f"filter {name!r}"):
                flaws = list(judge.flaws(rule, cluster))
            for kind, message in flaws:
                level = severity(rule) if kind in _ERRORS else "warning"
                yield Finding(level, kind, message, (rule.name,))
        elif rule.kind not in _JUDGED_HERE and rule.kind not in filters:
            message = f"rule {rule.name!r} is not enforced: the filter {rule.kind!r} is disabled"
            yield Finding(severity(rule), "no-effect", message, (rule.name,))


def _allowed(state: ClusterState, ties: Ties) -> Mask:
    request = Request(state, state.resources.get(ties.group[0], Resource(ties.group[0])), "select")
    allowed = np.ones(len(state.hosts), np.bool_)
    for rule in ties.host_rules:
        if rule.strict:
            allowed &= request.permitted(rule)
    return allowed


def _of_group(state: ClusterState, ties: Ties) -> Iterator[Finding]:
    try:
        ties.check()
    except RuleConflict as conflict:
        split = (r for r in ties.apart if len(ties.members[r.name]) > r.max_per_domain)
        names = tuple(rule.name for rule in (*split, *ties.together))
        yield Finding("error", "conflict", str(conflict), names, ties.group)
    strict = tuple(rule.name for rule in ties.host_rules if rule.strict)
    if not strict and not ties.together:
        return
    names = (*strict, *(rule.name for rule in ties.together))
    title, allowed = f"rule {listed(map(repr, names))}", _allowed(state, ties)
    if strict and not allowed.any():
        kind = "conflict" if len(strict) > 1 else "never-holds"
        message = f"{title} can never hold: no host is allowed for {listed(ties.group)}"
        yield Finding("error", kind, message, names, ties.group)
        return
    members = [state.resources[m] for m in ties.group if m in state.resources]
    for member in members:
        if (untolerated := state.hosts.untolerated(member.tolerates)) is not None:
            allowed &= untolerated == 0
    if len(allowed) and not allowed.any():
        message = f"{title} can never hold: taints keep {listed(ties.group)} off every allowed host"
        yield Finding("error", "never-holds", message, names, ties.group)
        return
    total = Counter[str]()
    for member in members:
        if member.state != "stopped":
            total.update(member.demand)
    for cls in state.providers.shared_classes:  # a host need not have these itself
        del total[cls]
    for cls, amount in total.items():
        unknown = ~state.hosts.online & (state.hosts.capacity(cls) == 0)  # a dead host's figures
        allowed &= unknown | (state.hosts.limit(cls) >= round(amount, 3))
    if total and not allowed.any():
        size = " and ".join(describe(cls, amount) for cls, amount in total.items())
        message = (
            f"{title} can never hold: no allowed host could take {listed(ties.group)} ({size})"
        )
        yield Finding("error", "never-holds", message, names, ties.group)


def _unknown_names(state: ClusterState, rule: Rule) -> Iterator[Finding]:
    if absent := tuple(name for name in rule.resources if name not in state.resources):
        message = f"rule {rule.name!r} names resources that do not exist: {listed(absent)}"
        yield Finding("warning", "unknown-name", message, (rule.name,), resources=absent)
    if absent := tuple(name for name in getattr(rule, "hosts", ()) if name not in state.hosts):
        hint = suggestion(absent[0], state.ledger.accounts) if len(absent) == 1 else ""
        message = f"rule {rule.name!r} names hosts that do not exist: {listed(absent)}{hint}"
        yield Finding("warning", "unknown-name", message, (rule.name,), hosts=absent)


def _idle(state: ClusterState, rule: Rule) -> str | None:
    """Why the rule can change no decision, if that is so."""
    if not rule.enabled:
        return "it is disabled"
    size = len(state.index.members[rule.name])
    if not size:
        return "no resource has the labels that it matches"
    if not isinstance(rule, HostAffinity):
        too_few = rule.kind in _JUDGED_HERE and size <= getattr(rule, "max_per_domain", 1)
        return f"it has only {counted(size, 'member')}" if too_few else None
    rows, priorities = state.rule_columns.listed(rule)
    if rule.avoid:
        return None if len(rows) else "it avoids no host that exists"
    members = map(state.resources.get, state.index.members[rule.name])
    if all(member and member.local_data for member in members):
        return None  # it says where their data is, and will keep them off a new host
    if len(rows) == len(state.hosts) and len(set(priorities.tolist())) == 1:
        return "it allows every host, at the same priority"
    return None


def _of_anti_affinity(state: ClusterState, rule: AntiAffinity) -> Iterator[Finding]:
    hosts, noun = state.hosts, f"{rule.across} value" if rule.across else "host"
    domains = np.arange(len(hosts)) if rule.across is None else hosts.domains(rule.across)
    if rule.across is not None and (bare := tuple(hosts.names[domains == 0].tolist())):
        message = (
            f"rule {rule.name!r} goes by the label {rule.across!r}, which these hosts lack, "
            f"so they count as one domain: {listed(bare)}"
        )
        yield Finding("warning", "missing-data", message, (rule.name,), hosts=bare)
    # Members with the same host rules have the same domains open to them.
    wanted, open_to = Counter[tuple[str, ...]](), {}
    for ties in groups(state, rule):
        key = tuple(other.name for other in ties.host_rules if other.strict)
        wanted[key] += len(ties.members[rule.name])
        if key not in open_to:
            open_to[key] = set(domains[_allowed(state, ties)].tolist())
    for reach in (set().union(*open_to.values()), *list(open_to.values())[:_MAX_SUBSETS]):
        confined = [key for key in wanted if open_to[key] <= reach]
        if (need := sum(wanted[key] for key in confined)) > len(reach) * rule.max_per_domain:
            others = tuple(dict.fromkeys(name for key in confined for name in key))
            message = (
                f"rule {rule.name!r} can never hold: {counted(need, 'member')}, at most "
                f"{rule.max_per_domain} per {noun}, and only {counted(len(reach), noun)}"
                + (f" under rule {listed(map(repr, others))}" if others else "")
            )
            yield Finding(severity(rule), "never-holds", message, (rule.name, *others))
            return


def severity(rule: Rule) -> str:
    return "error" if rule.strict else "warning"
