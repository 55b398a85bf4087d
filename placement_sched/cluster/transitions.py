"""The life of a move: its mode, what it charges at each end, and how it ends.

The scheduler, the planners and `apply` all come here, so that they cannot disagree. Each function
returns the resource's next value, which the caller puts into the state.
"""

from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource
from placement_sched.model.value import replaced


def destination(resource: Resource) -> str | None:
    """Where the resource will be once any move under way is over."""
    return resource.target or resource.host


def effective_mode(state: ClusterState, resource: Resource, asked: str | None = None) -> str:
    """How a placed resource would really move: `migrate`, `relocate` or `recover`."""
    if resource.host is not None and state.host(resource.host).state == "offline":
        return "recover"
    cannot_go_live = resource.state != "stopped" and not resource.live_migration
    return "relocate" if asked == "relocate" or cannot_go_live else "migrate"


def restarts(state: ClusterState, resource: Resource, asked: str | None = None) -> bool:
    """Whether moving the resource would interrupt it."""
    return resource.state != "stopped" and effective_mode(state, resource, asked) != "migrate"


def begin(
    state: ClusterState, resource: Resource, target: str, *, planned: bool = False
) -> Resource:
    """The resource on its way to `target`. It is charged at both ends until the move ends.

    A stopped resource that a plan moves stays stopped, so it takes no room at its target.
    """
    at_rest = planned and resource.state == "stopped" and not state.ledger.count_stopped
    return replaced(resource, target=target, _moves_at_rest=at_rest or None)


def arrive(state: ClusterState, resource: Resource, host: str) -> Resource:
    """The resource once it is on `host`, whether it was placed or moved there."""
    now = state.clock.stamp()
    if resource.target is None and resource.maintenance_host is None:
        return replaced(resource, host=host, _arrived_at=now)
    away_from = None if resource.maintenance_host == host else resource.maintenance_host
    return replaced(abort(resource), host=host, maintenance_host=away_from, _arrived_at=now)


def abort(resource: Resource) -> Resource:
    """The resource after a move that did not happen: it holds only its source."""
    return replaced(resource, target=None, _moves_at_rest=None)
