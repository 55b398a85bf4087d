"""What a person should know about a placement or a move that the filters allow."""

from collections import Counter
from collections.abc import Iterator, Sequence

from placement_sched.cluster.host_manager import HostManager
from placement_sched.drivers.routing import platform_words
from placement_sched.model import Resource
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.units import format_amount
from placement_sched.support.wording import listed

_MOST_HOSTS = 3


def on_platform(scheduler: Scheduler, resource: Resource, target: str) -> list[str]:
    """Return what the cluster's platform says of a placement, or of a move if it has a host."""
    return _words(scheduler.manager, "cautions", scheduler, resource, target)


def on_open_hosts(manager: HostManager, names: Sequence[str]) -> list[str]:
    """Return how to keep the cluster from filling drained hosts that it still shows as online."""
    if not names:
        return []
    ways = _words(manager, "closing_advice", names)
    return [
        f"the cluster still shows {listed(names)} as online, so it may be filled again; {how}"
        for how in ways or ["give it 'state: maintenance' in the site file"]
    ]


def _words(manager: HostManager, method: str, *arguments: object) -> list[str]:
    platform = manager.session.state.settings.get("platform")
    return platform_words(platform.value.name, method, *arguments) if platform else []


def on_memory(scheduler: Scheduler, arrivals: Sequence[tuple[Resource, str]]) -> Iterator[str]:
    """Yield the hosts whose measured memory leaves no room for what is about to arrive."""
    state, added = scheduler.manager.session.state, Counter[str]()
    for resource, name in arrivals:
        if resource.state != "stopped":
            added[name] += int(resource.usage["memory"] or resource.demand["memory"])
    tight = [
        host
        for host in map(state.host, sorted(+added))
        if host.usage["memory"]
        and host.usage["memory"] + added[host.name] > host.capacity["memory"]
    ]
    for host in tight[:_MOST_HOSTS]:
        measured, whole, more = (
            format_amount("memory", amount, 1)
            for amount in (host.usage["memory"], host.capacity["memory"], added[host.name])
        )
        yield (
            f"{host.name} has {measured} measured of {whole} memory, so {more} more may not fit; "
            f"choose another with --exclude {host.name}, or set enabled_weighers = dynamic"
        )
    if rest := tight[_MOST_HOSTS:]:
        yield f"measured memory is as tight on {listed(host.name for host in rest)}"


def on_failback(scheduler: Scheduler, resource: Resource, target: str) -> Iterator[str]:
    """Yield the rule under which the cluster's HA manager would not leave a resource there."""
    if not (resource.ha and resource.failback):
        return
    state = scheduler.manager.session.state
    request = scheduler.selector.request(state, resource, "select")
    rules, priorities = request.ties.host_rules, request.priorities()
    better = state.hosts.online & (priorities > priorities[state.hosts.row(target)])
    for rule in rules:
        if rule.strict:
            better &= request.permitted(rule)
    if better.any():
        names = state.hosts.grid.names
        preferred = listed(sorted(names[row] for row in better.nonzero()[0].tolist()), 4)
        yield (
            f"HA will refuse or undo this move: rule {listed(repr(rule.name) for rule in rules)} "
            f"prefers {preferred}, and failback is on; put {preferred} into maintenance mode, "
            "or turn failback off"
        )
