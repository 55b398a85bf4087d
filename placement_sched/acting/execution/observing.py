"""Ask a driver where things really are, and bring the state into line."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from oslo_config import cfg

from placement_sched.cluster import transitions
from placement_sched.cluster.changes import put_resource
from placement_sched.cluster.site_overlay import with_site
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import PlacementError, PluginError, ServiceError
from placement_sched.framework.session import Session
from placement_sched.model import Cluster, Host, Resource
from placement_sched.model.cluster import Setting
from placement_sched.support.errors import error_text
from placement_sched.support.wording import quoted

NO_QUORUM = "the cluster has no quorum"

# (recorded, observed) host states where the record is a decision that no driver can see.
_DECIDED = {("maintenance", "online"), ("offline", "unknown")}
# A `pin_reason` lists its causes. One that is worded like this passes by itself.
_LOCK = re.compile(r"locked (for|by) ")


def lock_on(resource: Resource) -> str:
    """Return what holds the resource only for a while, such as `locked for backup`, or ``."""
    causes = (resource.pin_reason or "").split("; ") if resource.mobility == "pinned" else ()
    return "; ".join(filter(_LOCK.match, causes))


def unlocked(resource: Resource) -> Resource:
    """Return the resource as it will be once its locks have passed."""
    if not lock_on(resource):
        return resource
    if lasting := [c for c in (resource.pin_reason or "").split("; ") if not _LOCK.match(c)]:
        return resource.replaced(pin_reason="; ".join(lasting))
    return resource.replaced(mobility=None, pin_reason=None, recoverable=None)


def has_quorum(state: ClusterState) -> bool:
    quorum = state.settings.get("quorum")
    return quorum is None or bool(quorum.value.quorate)


def host_state(recorded: str, observed: str) -> str:
    """Return the state to record for a host."""
    return recorded if (recorded, observed) in _DECIDED else observed


@contextlib.contextmanager
def _looking() -> Iterator[None]:
    try:
        yield
    except PlacementError:
        raise
    except Exception as error:
        raise ServiceError(f"the driver could not look: {error_text(error)}") from error


def observe(driver: Any, conf: cfg.ConfigOpts) -> Cluster | None:
    """Return what the driver sees, with the site file laid over it; None if it cannot tell."""
    with _looking():
        cluster = driver.observe() if hasattr(type(driver), "observe") else None
    if cluster is not None and not isinstance(cluster, Cluster):
        raise PluginError(f"the driver observed {quoted(cluster)}, not a Cluster")
    return None if cluster is None else with_site(cluster, conf)


def gaps_of(driver: Any) -> list[str]:
    """Return what the driver's latest observation could not see."""
    return list(driver.gaps()) if hasattr(type(driver), "gaps") else []


def refresh(
    session: Session[ClusterState],
    driver: Any,
    conf: cfg.ConfigOpts,
    ids: Iterable[str],
    workers: int,
) -> Cluster | None:
    """Update the state, and return the observed cluster if there is one. Nothing is removed.

    A driver that can only locate is asked about `ids`, by so many `workers` at once.
    """
    if not any(hasattr(type(driver), name) for name in ("observe", "locate")):
        return None
    state = session.state
    before = session.read(lambda: state.resources.copy())
    if (cluster := observe(driver, conf)) is not None:
        session.write(_take_cluster, state, cluster, before)
    elif hasattr(type(driver), "locate"):
        wanted = [before[key] for key in dict.fromkeys(ids) if key in before]
        with _looking(), ThreadPoolExecutor(workers) as pool:
            hosts = list(pool.map(driver.locate, wanted))
        session.write(_take_places, state, list(zip(wanted, hosts, strict=True)))
    return cluster


def _take_places(state: ClusterState, found: Iterable[tuple[Resource, str | None]]) -> None:
    for resource, host in found:
        if host is None or host == resource.host or state.resources.get(resource.id) != resource:
            continue
        if host not in state.hosts:
            raise ServiceError(f"{resource.id} is on {quoted(host)}, which is not a known host")
        state.put("resource", resource.id, transitions.arrive(state, resource, host))


def _take_cluster(state: ClusterState, cluster: Cluster, before: Mapping[str, Resource]) -> None:
    """Add what is seen to what is recorded, which may be a document that knows more."""

    def put(kind: str, key: str, value: object) -> bool:
        if changed := state.get(kind, key) != value:
            state.put(kind, key, value)
        return bool(changed)

    for host in cluster.hosts:
        put("host", host.name, _merged_host(state.get("host", host.name) or host, host))
    for provider in cluster.providers:
        put("provider", provider.name, provider)
    if (quorum := cluster.quorum) is not None:
        if quorum.extra_votes is None and (known := state.settings.get("quorum")):
            quorum = quorum.replaced(extra_votes=known.value.extra_votes)
        put("setting", "quorum", Setting(quorum))
    for seen in cluster.resources:
        recorded = state.resources.get(seen.id)
        # What someone recorded while the driver was looking is newer than what it saw.
        if seen.host is not None and recorded is before.get(seen.id):
            merged = seen if recorded is None else _merged_resource(state, recorded, seen)
            if merged != recorded:
                put_resource(state, merged)
    for rule in [rule for rule in cluster.rules if put("rule", rule.name, rule)]:
        state.index.check(state.index.members.get(rule.name, ()))


def _merged_host(recorded: Host, seen: Host) -> Host:
    changes: dict[str, object] = {}
    if (wanted := host_state(recorded.state, seen.state)) != recorded.state:
        changes["state"] = wanted
    # A host that was down when the cluster was read had no figures.
    if not recorded.capacity and seen.capacity:
        changes["capacity"] = seen.capacity
    if not set(seen.traits) <= set(recorded.traits):
        changes["traits"] = sorted({*recorded.traits, *seen.traits})
    if seen.providers and seen.providers != recorded.providers:
        changes["providers"] = seen.providers
    return recorded.edited(changes) if changes else recorded


def _merged_resource(state: ClusterState, recorded: Resource, seen: Resource) -> Resource:
    merged = recorded
    if seen.host != recorded.host:
        merged = transitions.arrive(state, recorded, seen.host or "")
    # A target that the driver does not see stays: the request may be waiting in a queue.
    if seen.target not in (None, merged.target):
        merged = transitions.begin(state, transitions.abort(merged), seen.target or "")
    placed = merged
    if seen.needs:
        merged = merged.replaced(needs=seen.needs)
    if not seen.demand_unknown and seen.demand != merged.demand:
        demand = seen.demand if seen.needs else merged.demand.merged(seen.demand)
        merged = merged.replaced(demand=demand or None)
    # A new pin is not recorded, since it may pass; but a recorded one goes once its cause has.
    if (lock_on(merged) and not lock_on(seen)) or (
        merged.demand_unknown and not seen.demand_unknown
    ):
        passed = ("mobility", "pin_reason", "recoverable", "demand_unknown")
        merged = merged.replaced(**{key: vars(seen).get(key) for key in passed})
    wanted = {
        "state": seen.state,
        "labels": {**merged.labels, **seen.labels},
        "strict_failback": seen.strict_failback,
        "replicas": seen.replicas or merged.replicas,
        "live_migration": seen.live_migration and merged.live_migration,
    }
    changes = {key: value for key, value in wanted.items() if value != getattr(merged, key)}
    return transitions.reassigned(state, placed, merged.edited(changes) if changes else merged)
