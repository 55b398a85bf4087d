"""Refusals that belong to the call itself, and that no option turns off."""

from collections.abc import Iterator

from placement_sched.cluster.request import MOVES, destination
from placement_sched.filters import BaseFilter, HostTable, HostView, Request
from placement_sched.framework.table import Mask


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

    def reason(self, host: HostView, request: Request) -> str:
        return " and ".join(
            why for names, allowed, why in _limits(request) if (host.name in names) != allowed
        )


def _limits(request: Request) -> Iterator[tuple[tuple[str | None, ...], bool, str]]:
    """Host names, whether only they or all but they will do, and why."""
    resource, action = request.resource, request.action
    if request.exclude:
        yield request.exclude, False, "is excluded"
    if request.among is not None:
        yield request.among, True, "is not among the hosts asked for"
    if action == "move" and resource.target is None:
        yield (resource.host,), False, f"{resource.id} is already there"
    leaves = action in MOVES or action == "start"
    for mover in () if action == "resize" else (resource, *request.companions):
        if mover.host is None:
            continue
        stays = (destination(mover),)
        who = mover.id if mover is resource else f"{mover.id}, which would have to follow,"
        if mover.mobility == "pinned":
            cause = f" ({mover.pin_reason})" if mover.pin_reason else ""
            yield stays, True, f"{who} is pinned to {mover.host}{cause}"
        if leaves and mover.target is not None:
            again = mover is resource and action == "move"
            yield () if again else stays, True, f"{who} is already moving to {mover.target}"
        if leaves and request.host_state(mover.host) == "unknown":
            yield stays, True, f"{who} may still be running on {mover.host}, whose state is unknown"
