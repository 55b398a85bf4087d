"""Refusals that belong to the call itself, and that no option turns off."""

from collections.abc import Collection, Hashable, Iterator
from functools import partial

import numpy as np

from placement_sched.cluster.rule_view import MOVES
from placement_sched.cluster.transitions import destination
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.filters.stored_data import dies_with_host, reaches, storages_of
from placement_sched.framework.table import Mask
from placement_sched.model import Resource
from placement_sched.support.wording import listed

# Host names, whether only they (True) or all but they (False) will do, and why.
Limit = tuple[tuple[str | None, ...], bool, str]


class InherentFilter(BaseFilter):
    """Refuses excluded hosts, and hosts that would need a move which cannot be made."""

    whole_group = True

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        if request.source is None and not request.companions and not request.exclude:
            return None if request.among is None else hosts.among(request.among)
        fits = None
        for names, allowed, _ in _limits(request):
            passes = hosts.among(names) if allowed else ~hosts.among(names)
            fits = passes if fits is None else fits & passes
        return fits

    def constraints(self, plan: Constraints) -> None:
        closed = plan.hosts.views(np.flatnonzero(~plan.hosts.online).tolist())
        unknown = {host.name for host in closed if host.state == "unknown"}
        plan.allow(alike=partial(_likeness, plan.hosts, unknown))

    def reason(self, host: HostView, request: Request) -> str:
        return " and ".join(
            why for names, allowed, why in _limits(request) if (host.name in names) != allowed
        )


def _likeness(hosts: HostTable, unknown: Collection[str | None], resource: Resource) -> Hashable:
    """All that `_ties` reads of a resource. `unknown` are the hosts in that state."""
    tied = resource.mobility == "pinned" or resource.target or resource.strict_failback
    storages = storages_of(resource) if resource.assignment else None
    local = dies_with_host(hosts, resource) if storages else resource.local_data
    live: Hashable = None
    label = resource.live_within if _can_go_live(resource) else None
    if label and resource.host:
        value = hosts.label(label)[row := hosts.row(resource.host)]
        live = label, value, None if value and hosts.online[row] else resource.host
    if tied or local or resource.host in unknown:
        return (
            resource.host,
            resource.target,
            resource.mobility,
            resource.recoverable,
            local,
            storages,
            resource.replicas,
            resource.strict_failback and resource.failback,
            live,
        )
    return (storages, live) if live else storages


def _can_go_live(resource: Resource) -> bool:
    return resource.live_migration and resource.state != "stopped"


def _limits(request: Request) -> Iterator[Limit]:
    resource, action = request.resource, request.action
    if request.exclude:
        yield request.exclude, False, "is excluded"
    if request.among is not None:
        yield request.among, True, "is not among the hosts asked for"
    if action == "move" and resource.target is None:
        yield (resource.host,), False, f"{resource.id} is already there"
    for mover in () if action == "resize" else (resource, *request.companions):
        if mover.host is not None:
            yield from _ties(request, mover, mover.host)


def _ties(request: Request, mover: Resource, host: str) -> Iterator[Limit]:
    """What keeps one resource on its host, or on a few."""
    own, stays = mover is request.resource, (destination(mover),)
    who = mover.id if own else f"{mover.id}, which would have to follow,"
    leaves = request.action in MOVES or request.action == "start"
    state = request.host_state(host)
    recovers = leaves and (
        state == "offline" or (request.mode == "recover" and host == request.source)
    )
    if recovers and dies_with_host(request.hosts, mover):
        copies = [name for name in mover.replicas if name != host]
        also = f"and only {listed(copies)} can restart it from a copy" if copies else "with no copy"
        yield (*stays, *copies), True, f"{who} has its data on {host}, {also}"
    elif recovers and (storages := storages_of(mover)):
        names = request.hosts.names.tolist()
        near = tuple(name for name in names if reaches(request.hosts, name, storages))
        yield near, True, f"{who} has its disks on {listed(sorted(storages))}, out of reach"
    if mover.mobility == "pinned" and not (recovers and mover.recoverable):
        cause = f" ({mover.pin_reason})" if mover.pin_reason else ""
        yield stays, True, f"{who} is pinned to {host}{cause}"
    if mover.lock and request.action == "move" and not recovers:  # a plan's move waits for it
        yield stays, True, f"{who} is locked for now ({mover.lock})"
    goes_live = request.action in MOVES and not recovers and request.asked_mode != "relocate"
    if mover.live_within and goes_live and _can_go_live(mover):
        yield _like_hosts(request.hosts, mover.live_within, host, who)
    if leaves and mover.target is not None:
        again = own and request.action == "move"
        yield () if again else stays, True, f"{who} is already moving to {mover.target}"
    if leaves and state == "unknown":
        yield stays, True, f"{who} may still be running on {host}, whose state is unknown"
    held_back = mover.strict_failback and mover.failback and request.action in MOVES
    if held_back and not recovers and (best := _preferred(request)):
        rules = listed(repr(rule.name) for rule in request.ties.host_rules)
        remedy = f"put {listed(best)} into maintenance mode, or turn failback off"
        why = f"{who} is kept on {listed(best)} under rule {rules} while failback is on; {remedy}"
        yield (*best, *stays), True, why


def _like_hosts(hosts: HostTable, label: str, host: str, who: str) -> Limit:
    values = hosts.label(label)
    why = f"{who} moves live only to a host with the same {label}"
    if (own := values[hosts.row(host)]) is None:
        return (host,), True, f"{why}, and {host} has no such label; a site file can give it"
    return tuple(hosts.names[values == own].tolist()), True, f"{why} ({own})"


def _preferred(request: Request) -> list[str]:
    """The online hosts of the highest priority, which are all that failback accepts."""
    allowed = request.hosts.online.copy()
    for rule in request.ties.host_rules:
        if rule.strict:
            allowed &= request.permitted(rule)
    if not request.ties.host_rules or not allowed.any():
        return []
    ranks = request.priorities()
    return sorted(request.hosts.names[allowed & (ranks == ranks[allowed].max())].tolist())
