"""Ask a driver where things really are, and bring the state into line."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from placement_sched.cluster.host_manager import arrived
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import PluginError, ServiceError
from placement_sched.framework.session import Session
from placement_sched.model import Cluster, Resource
from placement_sched.model.value import edited, replaced
from placement_sched.support.wording import quoted

# (recorded, observed) host states where the record is a decision that no driver can see.
_DECIDED = {("maintenance", "online"), ("offline", "unknown")}


def refresh(
    session: Session[ClusterState], driver: Any, ids: Iterable[str], workers: int
) -> dict[str, str]:
    """Update the state, and return by id why any of these resources cannot move just now."""
    observes, locates = (hasattr(type(driver), name) for name in ("observe", "locate"))
    if not observes and not locates:
        return {}
    state = session.state
    before = session.read(lambda: state.resources.copy())
    wanted = [before[key] for key in dict.fromkeys(ids) if key in before]
    cluster = driver.observe() if observes else None
    if cluster is None:
        if locates:
            with ThreadPoolExecutor(workers) as pool:
                hosts = list(pool.map(driver.locate, wanted))
            session.write(_take_places, state, list(zip(wanted, hosts, strict=True)))
        return {}
    if not isinstance(cluster, Cluster):
        raise PluginError(f"the driver observed {quoted(cluster)}, not a Cluster")
    session.write(_take_cluster, state, cluster, before)
    # Neither is recorded: a lock passes, and a resource may only be hidden from the driver.
    seen = {resource.id: resource for resource in cluster.resources}
    held = {}
    for resource in wanted:
        if (now := seen.get(resource.id)) is None:
            held[resource.id] = "the driver no longer sees it"
        elif now.mobility == "pinned" and not (now.target or resource.target):
            cause = f" ({now.pin_reason})" if now.pin_reason else ""
            held[resource.id] = f"it is pinned now{cause}"
    return held


def _take_places(state: ClusterState, found: Iterable[tuple[Resource, str | None]]) -> None:
    for resource, host in found:
        if host is None or host == resource.host or state.resources.get(resource.id) != resource:
            continue
        if host not in state.hosts:
            raise ServiceError(f"{resource.id} is on {quoted(host)}, which is not a known host")
        state.put("resource", resource.id, arrived(resource, host))


def _take_cluster(state: ClusterState, cluster: Cluster, before: Mapping[str, Resource]) -> None:
    for host in cluster.hosts:
        if host.name not in state.hosts:
            state.put("host", host.name, host)
        old = state.host(host.name)
        if old.state != host.state and (old.state, host.state) not in _DECIDED:
            state.put("host", host.name, edited(old, {"state": host.state}))
    for seen in cluster.resources:
        recorded = state.resources.get(seen.id)
        # What someone recorded while the driver was looking is newer than what it saw.
        if seen.host is not None and recorded is before.get(seen.id):
            merged = seen if recorded is None else _merged(recorded, seen)
            if merged != recorded:
                state.put("resource", seen.id, merged)
    changed = [rule for rule in cluster.rules if state.index.rules.get(rule.name) != rule]
    for rule in changed:
        state.put("rule", rule.name, rule)
    for rule in changed:
        state.index.check(state.index.members.get(rule.name, ()))


def _merged(recorded: Resource, seen: Resource) -> Resource:
    merged = recorded if seen.host == recorded.host else arrived(recorded, seen.host or "")
    # A target that the driver does not see stays: the request may be waiting in a queue.
    merged = replaced(merged, target=seen.target or merged.target)
    if seen.state != merged.state:
        merged = edited(merged, {"state": seen.state})
    if not seen.demand_unknown and seen.demand != merged.demand:
        merged = replaced(merged, demand=merged.demand.merged(seen.demand) or None)
    return merged
