"""Changes to a state that need checks or follow-up puts. Call each inside a write."""

from collections.abc import Iterable

from placement_sched.cluster import facts
from placement_sched.cluster.providers import assigning
from placement_sched.cluster.state import ClusterState, changes_of
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.journal import Change
from placement_sched.model import Cluster, Host, Provider, Resource, fields
from placement_sched.model.assignment import check_shared
from placement_sched.model.fields import stated


def take_in(state: ClusterState, cluster: Cluster) -> None:
    """Make the state hold this cluster, by putting only what differs. Call it inside a write."""
    wanted = {(kind, key): value for kind, key, value in changes_of(cluster)}
    changes: list[Change] = [
        (kind, key, None) for kind, key, _ in state.items() if (kind, key) not in wanted
    ]
    now, carried = state.clock.stamp(), []
    for (kind, key), given in wanted.items():
        old = state.get(kind, key)
        new = assigning.carried_over(old, given) if kind == "resource" else given
        if new is not given and new != given:
            carried.append(given)
        if old is not new and old != new:
            changes.append((kind, key, facts.updated(old, new, now)))
    state.apply(changes)
    if changes:
        mend_assignments(state, carried)
    if any(kind == "rule" for kind, _, _ in changes):
        state.index.check(state.index.of)
    else:
        state.index.check(key for kind, key, _ in changes if kind == "resource")


def mend_assignments(state: ClusterState, carried: Iterable[Resource]) -> None:
    """Drop what these resources carried over if it no longer holds, and assign what is open."""
    for given in carried:
        recorded = state.resources[given.id]
        if not _still_holds(state, recorded):
            state.put("resource", given.id, facts.updated(recorded, given, state.clock.stamp()))
    if state.providers.in_use:
        assigning.complete(state, state.ledger.accounts)


def _still_holds(state: ClusterState, resource: Resource) -> bool:
    """Whether its providers still meet its needs, and have not been given to others since."""
    try:
        assigning.check_assignments(state, [resource])
    except InvalidInput:
        return False
    names = {name for chosen in resource.assignment.values() for name in chosen}
    (host,) = state.hosts.views([state.hosts.row(resource.host or "")])
    return not any(
        used > provider.limit[cls]
        for provider in host.providers
        if provider.name in names
        for cls, used in provider.used.items()
    )


def put_host(state: ClusterState, host: Host) -> None:
    """Put a host, unless its providers would no longer make good what is assigned to them."""
    old = state.get("host", host.name)
    state.put("host", host.name, host)
    had = old is not None and old.providers
    if (had or state.providers.of(host.name)) and (old is None or _build(old) != _build(host)):
        assigning.settle_host(state, host.name)


def _build(host: Host) -> object:
    return host.providers, stated(host.capacity).keys()


def put_shared(state: ClusterState, name: str, new: Provider | None) -> None:
    old = state.providers.shared.get(name)
    if new is not None:
        fields.argument(name, lambda given: check_shared(given, state.ledger.accounts), new)
    state.put("provider", name, new)
    # A report of its free space is common, and concerns no assignment.
    if old is None or new is None or old.replaced(reserved=None) != new.replaced(reserved=None):
        for host in sorted({*(old.hosts if old else ()), *(new.hosts if new else ())}):
            assigning.settle_host(state, host)


def put_resource(state: ClusterState, resource: Resource) -> None:
    """Put a resource whose labels may be new, unless they would make the rules conflict."""
    state.put("resource", resource.id, resource)
    if resource.labels:
        state.index.check_newcomer(resource.id)


def unplaced(state: ClusterState, given: Resource | str) -> Resource:
    """The resource to place, unless its id is placed already."""
    resource = given if isinstance(given, Resource) else state.resource(given)
    recorded = state.resources.get(resource.id)
    if recorded is not None and recorded.host is not None:
        raise InvalidInput(f"resource {resource.id!r} is already placed, on {recorded.host}")
    return resource
