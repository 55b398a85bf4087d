"""What is wrong right now. A resource that is moving is judged at its target."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from placement_sched.audit import providers
from placement_sched.audit.findings import Finding
from placement_sched.audit.rules import groups, severity
from placement_sched.cluster.rules.ties import Ties
from placement_sched.cluster.state import ClusterState
from placement_sched.cluster.transitions import destination
from placement_sched.model import AntiAffinity, HostAffinity, Resource, Rule
from placement_sched.model.fields import NOTHING
from placement_sched.model.naming import caption
from placement_sched.scheduling.violations import violations_of
from placement_sched.support.specs import match_spec
from placement_sched.support.units import describe, format_amount
from placement_sched.support.wording import counted, listed

_Placed = list[tuple[Resource, str]]


def findings(state: ClusterState, filters: Mapping[str, Any] = NOTHING) -> Iterator[Finding]:
    for gap in (*state.gaps("room"), *state.gaps("rules")):
        yield Finding("error", "gap", gap.text)
    for rule in state.index.rules.values():
        if not rule.enabled:
            continue
        if isinstance(rule, AntiAffinity) and rule.between is None:
            yield from _too_close(state, rule)
        elif isinstance(rule, HostAffinity):
            yield from _off_limits(state, rule)
        elif rule.kind == "affinity":
            yield from _split(state, rule)
    for each in violations_of(filters, state):
        level, ids = "error" if each.strict else "warning", tuple(each.resources)
        hosts = tuple(dict.fromkeys(host for _, host in _placed(state, ids)))
        yield Finding(
            level, "violation", each.message, (each.rule,) if each.rule else (), ids, hosts
        )
    yield from _overloads(state)
    yield from providers.findings(state)
    for resource in state.resources.values():
        yield from _of_resource(state, resource)
    for name, account in state.ledger.accounts.items():
        running = [r for r in account.residents.values() if r.state != "stopped"]
        if account.host.state != "online" and running:
            yield _out_of_service(name, account.host.state, running)
    if (quorum := state.settings.get("quorum")) and not quorum.value.quorate:
        message = "the cluster has no quorum, so nothing can start or move"
        yield Finding("error", "outage", message)


def _out_of_service(host: str, state: str, running: list[Resource]) -> Finding:
    """A host in maintenance is still being emptied. One that is down has left these stranded."""
    still, ids = listed(map(caption, running)), tuple(resource.id for resource in running)
    if state == "maintenance":
        message = f"{host} is {state}, and still has {still}"
        return Finding("warning", "violation", message, resources=ids, hosts=(host,))
    cause = "down or cut off (unknown)" if state == "unknown" else state
    message = f"{host} is {cause}, and still has {still}"
    return Finding("error", "violation", message, resources=ids, hosts=(host,))


def _placed(state: ClusterState, ids: tuple[str, ...] | dict[str, None]) -> _Placed:
    known = (state.resources[each] for each in ids if each in state.resources)
    return [(resource, host) for resource in known if (host := destination(resource))]


def _violation(level: str, rule: Rule, fault: str, placed: _Placed) -> Finding:
    where = listed(
        f"{caption(r)}{' (stopped)' * (r.state == 'stopped')} on {host}" for r, host in placed
    )
    return Finding(
        level,
        "violation",
        f"rule {rule.name!r} {fault}: {where}",
        (rule.name,),
        tuple(resource.id for resource, _ in placed),
        tuple(dict.fromkeys(host for _, host in placed)),
    )


def _split(state: ClusterState, rule: Rule) -> Iterator[Finding]:
    members = state.index.members[rule.name]
    placed = _placed(state, members)
    if rule.strict and len(placed) < len(members):
        # A member that is not placed still links the others to the rest of its group.
        placed = _placed(state, groups(state, rule)[0].group)
    if len({host for _, host in placed}) > 1:
        yield _violation(severity(rule), rule, "wants these together", placed)


def _off_limits(state: ClusterState, rule: HostAffinity) -> Iterator[Finding]:
    bound = [each for ties in groups(state, rule) for each in _placed(state, ties.group)]
    if astray := [(r, host) for r, host in bound if (host in rule.hosts) == rule.avoid]:
        fault = f"wants these {'off' if rule.avoid else 'on'} {listed(rule.hosts)}"
        yield _violation(severity(rule), rule, fault, astray)


def _too_close(state: ClusterState, rule: AntiAffinity) -> Iterator[Finding]:
    by_domain: defaultdict[str | None, dict[Ties, _Placed]] = defaultdict(dict)
    for ties in groups(state, rule):
        for resource, host in _placed(state, ties.group):
            domain = state.host(host).labels.get(rule.across) if rule.across else host
            by_domain[domain].setdefault(ties, []).append((resource, host))
    fault = f"allows {counted(rule.max_per_domain, 'member')} per {rule.across or 'host'}"
    for present in by_domain.values():
        sizes = {ties: len(ties.members[rule.name]) for ties in present}
        if len(present) > 1 and sum(sizes.values()) > rule.max_per_domain:
            awake = [t for t in present if any(r.state != "stopped" for r, _ in present[t])]
            serious = sum(sizes[ties] for ties in awake) > rule.max_per_domain
            placed = [each for some in present.values() for each in some]
            yield _violation(severity(rule) if serious else "warning", rule, fault, placed)


def _overloads(state: ClusterState) -> Iterator[Finding]:
    hosts = state.hosts
    for cls in state.ledger.classes:
        used, limit = hosts.used(cls), hosts.limit(cls)
        for host in hosts.views(np.flatnonzero(used > limit).tolist()):
            if host.state != "online" and not host.capacity:
                continue  # a dead host's figures are unknown, not 0
            message = (
                f"{host.name} is overloaded: {describe(cls, used[host.row])} allocated, "
                f"and its limit is {format_amount(cls, limit[host.row])}"
            )
            yield Finding("error", "overload", message, hosts=(host.name,))


def _of_resource(state: ClusterState, resource: Resource) -> Iterator[Finding]:
    own, who = (resource.id,), caption(resource)
    if resource.error:
        message = f"{who} needs attention: {resource.error}"
        hosts = (resource.host,) if resource.host else ()
        yield Finding("error", "outage", message, resources=own, hosts=hosts)
    if stale := resource.stale_replicas:
        message = f"the replication of {who} to {listed(stale)} fails, so that copy is no cover"
        yield Finding("error", "stale-replica", message, resources=own, hosts=stale)
    if resource.demand_unknown:
        message = f"the size of {who} is unknown, so its host may be fuller than it looks"
        yield Finding("warning", "missing-data", message, resources=own)
    if (home := resource.maintenance_host) and home not in state.hosts:
        message = f"{who} is to return to {home}, which does not exist"
        yield Finding("warning", "unknown-name", message, resources=own, hosts=(home,))
    if (name := destination(resource)) is None or (host := state.host(name)).state != "online":
        return
    unmet = [
        f"trait {trait}"
        for trait in resource.requires
        if (trait.removeprefix("!") in host.traits) == (trait[0] == "!")
    ] + [
        f"label {key} {spec!r}"
        for key, spec in resource.host_labels.items()
        if not match_spec(host.labels.get(key), spec)
    ]
    if resource.state != "stopped":
        unmet += [
            describe(cls, resource.demand[cls])
            for cls, amount in state.providers.on_host(resource, name).items()
            if amount > host.capacity.exact.get(cls, 0) > 0
        ]
    if unmet:
        message = f"{who} is on {name}, which does not offer what it needs: {listed(unmet)}"
        yield Finding("error", "violation", message, resources=own, hosts=(name,))
