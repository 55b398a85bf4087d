"""The life of a move: its mode, what it charges at each end, and how it ends.

The scheduler, the planners and `apply` all come here, so that they cannot disagree. Each function
returns the resource's next value, which the caller puts into the state. None of them raises for
lack of room: that is for the filters to judge, so where no providers fit, some are overbooked.
"""

from collections.abc import Collection, Sequence

from placement_sched.cluster.providers import assigning
from placement_sched.cluster.providers.accounts import STORAGE
from placement_sched.cluster.providers.fit import ProviderFit
from placement_sched.cluster.providers.host_fit import Applicant
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource
from placement_sched.model.provider import Assignment

_ASSIGNMENTS = ("assignment", "target_assignment")


def destination(resource: Resource) -> str | None:
    """Where the resource will be once any move under way is over."""
    return resource.target or resource.host


def effective_mode(state: ClusterState, resource: Resource, asked: str | None = None) -> str:
    """How a placed resource would really move: `migrate`, `relocate` or `recover`."""
    if state.ledger.not_online and resource.host and state.host(resource.host).state == "offline":
        return "recover"
    cannot_go_live = resource.state != "stopped" and not resource.live_migration
    return "relocate" if asked == "relocate" or cannot_go_live else "migrate"


def restarts(state: ClusterState, resource: Resource, asked: str | None = None) -> bool:
    """Whether moving the resource would interrupt it."""
    return resource.state != "stopped" and effective_mode(state, resource, asked) != "migrate"


def begin(
    state: ClusterState,
    resource: Resource,
    target: str,
    *,
    planned: bool = False,
    assignment: Assignment | None = None,
    mode: str | None = None,
) -> Resource:
    """The resource on its way to `target`. It is charged at both ends until the move ends.

    A stopped resource that a plan moves stays stopped, so it takes no room at its target.
    It gets the providers in `assignment` if they fit, and others if not. Under the `mode`
    `relocate`, disruption budgets count it as down.
    """
    at_rest = planned and _rests(state, resource)
    there = _assigned(state, resource, at_rest, target, assignment)
    return resource.replaced(
        target=target,
        target_assignment=there,
        _moves_at_rest=at_rest or None,
        _relocating=mode == "relocate" or None,
    )


def arrive(
    state: ClusterState, resource: Resource, host: str, *, assignment: Assignment | None = None
) -> Resource:
    """The resource once it is on `host`, whether it was placed or moved there."""
    if host == resource.target:
        return settled(state, resource, host, resource.target_assignment)
    there = _assigned(state, resource, _rests(state, resource), host, assignment)
    return settled(state, resource, host, there)


def settled(
    state: ClusterState, resource: Resource, host: str, assignment: Assignment | None
) -> Resource:
    """As `arrive`, with an assignment that is taken as it is."""
    now, there = state.clock.stamp(), assignment or None
    if host in resource.replicas and resource.host and effective_mode(state, resource) != "recover":
        # The copy becomes the original, and the original stays behind as the copy.
        copies = {*resource.replicas, resource.host} - {host}
        resource = resource.replaced(replicas=tuple(sorted(copies)))
    if resource.target is None and resource.maintenance_host is None:
        return resource.replaced(host=host, assignment=there, _arrived_at=now)
    away_from = None if resource.maintenance_host == host else resource.maintenance_host
    return abort(resource).replaced(
        host=host, assignment=there, maintenance_host=away_from, _arrived_at=now
    )


def abort(resource: Resource) -> Resource:
    """The resource after a move that did not happen: it holds only its source."""
    return resource.replaced(
        target=None, target_assignment=None, _moves_at_rest=None, _relocating=None
    )


def nowhere(resource: Resource) -> Resource:
    """The resource as it is before it is placed."""
    return abort(resource).replaced(host=None, assignment=None)


def group_assignments(
    state: ClusterState, movers: Sequence[Resource], host: str, *, planned: bool = False
) -> dict[str, Assignment] | None:
    """By id, assignments with which these all fit a host, for `begin` or `arrive`; or None."""
    concerned = [
        Applicant(mover, planned and _rests(state, mover))
        for mover in movers
        if state.providers.concerns(mover)
    ]
    return assigning.fitting(ProviderFit(state, concerned), host) if concerned else {}


def reassigned(
    state: ClusterState, old: Resource, new: Resource, given: Collection[str] = ()
) -> Resource:
    """`new`, an edit of `old`, with the assignments that are not `given` brought up to date.

    It keeps the providers that it has wherever they still fit.
    """
    if not given and assigning.asks_the_same(old, new):
        return new.replaced(**{key: getattr(old, key) or None for key in _ASSIGNMENTS})
    if new.host is not None and "assignment" not in given:
        was = new.replaced(**{key: getattr(old, key) for key in ("host", "target", *_ASSIGNMENTS)})
        resting = not state.ledger.occupies(new, new.host)
        new = new.replaced(assignment=_assigned(state, was, resting, new.host))
    if new.target is not None and "target_assignment" not in given:
        held = old.target_assignment if old.target == new.target else None
        resting = not state.ledger.occupies(new, new.target)
        there = _assigned(state, new.replaced(target_assignment=held), resting, new.target)
        new = new.replaced(target_assignment=there)
    return new


def disk_to_copy(state: ClusterState, moving: Resource) -> int:
    """The bytes that a move under way copies: all of its disk but what stays on shared storage."""
    size = moving.demand.exact.get(STORAGE, 0)
    if not size or moving.target in moving.replicas:
        return 0
    own = [state.providers.own(host or "") for host in (moving.host, moving.target)]
    for name, providers in moving.assignment.items():
        kept = set(providers).intersection(moving.target_assignment.get(name, ())).difference(*own)
        size -= len(kept) * moving.all_needs[name].demand.exact.get(STORAGE, 0)
    return size


def _rests(state: ClusterState, resource: Resource) -> bool:
    return resource.state == "stopped" and not state.ledger.count_stopped


def _assigned(
    state: ClusterState, resource: Resource, rests: bool, host: str, wish: Assignment | None = None
) -> Assignment | None:
    if not state.providers.concerns(resource):
        return None

    def scores(_: Resource, need: str) -> list[float] | None:
        return [name in wish.get(need, ()) for name in state.providers.of(host)] if wish else None

    fit = ProviderFit(state, [Applicant(resource, rests)])
    return assigning.best_effort(fit, host, scores).get(resource.id)
