"""What is wrong with providers and assignments right now."""

from collections.abc import Iterator

from placement_sched.audit.findings import Finding
from placement_sched.cluster.providers.accounts import SHARED
from placement_sched.cluster.state import ClusterState
from placement_sched.model.assignment import ends
from placement_sched.model.naming import caption
from placement_sched.support.units import describe, format_amount, from_exact
from placement_sched.support.wording import listed


def findings(state: ClusterState) -> Iterator[Finding]:
    yield from _overloads(state)
    yield from _nearly_full(state)
    for resource in state.resources.values():
        for host, _, assignment in ends(resource) if resource.needs else ():
            unmet = [repr(name) for name in resource.needs if name not in assignment]
            # What a dead host has is unknown.
            if unmet and state.host(host).state in ("online", "maintenance"):
                message = (
                    f"{caption(resource)} is on {host}, "
                    f"where no provider can meet its need {listed(unmet)}"
                )
                level = "warning" if resource.state == "stopped" else "error"
                yield Finding(level, "violation", message, resources=(resource.id,), hosts=(host,))
    for name, shared in state.providers.shared.items():
        if not shared.hosts:
            yield Finding("warning", "no-effect", f"provider {name!r} lists no hosts to share it")


def _overloads(state: ClusterState) -> Iterator[Finding]:
    for (host, name, cls), used, limit in sorted(state.providers.overbooked()):
        message = (
            f"{name if host == SHARED else f'{name} of {host}'} is overloaded: "
            f"{describe(cls, from_exact(cls, used))} allocated, "
            f"and its limit is {format_amount(cls, from_exact(cls, limit))}"
        )
        yield Finding("error", "overload", message, hosts=() if host == SHARED else (host,))


def _nearly_full(state: ClusterState) -> Iterator[Finding]:
    hosts = state.hosts.views(range(len(state.hosts))) if state.providers.in_use else ()
    places = {(() if p.shared else (h.name,), p.name): p for h in hosts for p in h.providers}
    for (own, name), provider in places.items():
        for cls in provider.nearly_full:
            share = provider.usage[cls] / provider.capacity[cls]
            message = f"{' of '.join([name, *own])} is {share:.0%} full"
            yield Finding("error", "full", message, hosts=own)
