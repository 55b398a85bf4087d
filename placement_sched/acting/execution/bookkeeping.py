"""Check a plan's moves against the state, and record how they begin and end."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from placement_sched.cluster import transitions
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import Refused
from placement_sched.planning.plan import Move, Plan
from placement_sched.scheduling.gangs import moving_as_one
from placement_sched.scheduling.selector import HostSelector

# The moves of one group to one host, or of one gang to another domain, in one wave.
# Most have a single move.
Convoy = list[Move]


class Stale(Refused):
    """A wave no longer fits the state."""

    def __init__(self, reasons: Mapping[Move, str]) -> None:
        super().__init__(reasons)
        self.reasons = reasons

    def __str__(self) -> str:
        return "; ".join(dict.fromkeys(self.reasons.values()))


def backwards(plan: Plan, state: ClusterState) -> Plan:
    """Return the way back. Each wave occupies the same hosts as before, so it is as safe."""
    last = max((move.wave for move in plan.moves), default=0)
    moves = []
    for wave in reversed(plan.waves):
        for move in wave:
            if resource := state.resources.get(move.resource):
                asked = transitions.effective_mode(state, resource, move.mode)
                mode = "migrate" if asked == "recover" else asked
                number = last + 1 - move.wave
                moves.append(Move(resource.id, move.target, move.source, number, mode, "returns"))
    return Plan("complete", moves)


def already_made(plan: Plan, state: ClusterState) -> set[Move]:
    """Return the moves that an earlier run made, judging by where their resources are."""
    routes: dict[str, list[Move]] = defaultdict(list)
    for wave in plan.waves:
        for move in wave:
            routes[move.resource].append(move)
    # By resource, each number of moves after which it would be where it is.
    guesses: dict[str, list[int]] = {}
    for key, route in routes.items():
        resource = state.resources.get(key)
        stops = [route[0].source, *(move.target for move in route)]
        if found := [n for n, stop in enumerate(stops) if resource and stop == resource.host]:
            guesses[key] = found
    # One that steps aside and returns looks the same before and after: the others tell which.
    reached = max((routes[k][ns[0] - 1].wave for k, ns in guesses.items() if ns[0]), default=0)
    made: set[Move] = set()
    for key, counts in guesses.items():
        route = routes[key]
        count = next((n for n in counts[:-1] if route[n].wave >= reached), counts[-1])
        if count == len(route) and state.resources[key].target is not None:
            count -= 1  # it is leaving again, so its last move is looked at afresh
        made.update(route[:count])
    return made


def has_arrived(state: ClusterState, move: Move) -> bool:
    resource = state.resources.get(move.resource)
    return resource is not None and (resource.host, resource.target) == (move.target, None)


def book(
    selector: HostSelector, state: ClusterState, moves: Sequence[Move], closed: Collection[str]
) -> list[Convoy]:
    """Charge both ends of each move, or raise `Stale`. Call it inside a write."""
    reasons = {move: why for move in moves if (why := _mismatch(state, move))}
    if reasons:
        raise Stale(reasons)
    movers = {move.resource: state.resources[move.resource] for move in moves}
    targets = {move.resource: move.target for move in moves}
    convoys = convoys_of(state, moves, selector)
    # A move under way may itself be what locks its resource, so the checks go without the pin.
    resumed = [mover for mover in movers.values() if mover.target is not None]
    for mover in resumed:
        state.put("resource", mover.id, mover.replaced(mobility=None))
    for convoy in convoys:
        # Each part of a gang is allowed only while the others are under way.
        parts = convoys_of(state, convoy)
        for part in parts[1:]:
            _begin(state, part)
        for part in parts:
            release(state, (move for move in part if movers[move.resource].target is None))
            if why := "; ".join(_objections(selector, state, part, targets, tuple(closed))):
                reasons |= dict.fromkeys(convoy, why)
                break
            _begin(state, part)
    if reasons:
        raise Stale(reasons)
    for mover in resumed:
        state.put("resource", mover.id, mover)
    return convoys


def book_again(
    selector: HostSelector,
    state: ClusterState,
    convoy: Convoy,
    closed: Collection[str],
    resumed: Collection[str],
) -> None:
    """Check a convoy that is charged already as if it were not. Call it inside a write."""
    # It keeps the providers that it was given, if they are still free.
    charged = [resource for move in convoy if (resource := state.resources.get(move.resource))]
    given = {each.id: each.target_assignment or None for each in charged}
    release(state, convoy)
    for resource in charged:
        # An earlier run's request may be under way, and be what pins it.
        if resource.id in resumed:
            state.put("resource", resource.id, state.resources[resource.id].replaced(mobility=None))
    book(selector, state, [m.replaced(assignment=given.get(m.resource)) for m in convoy], closed)
    for resource in charged:
        if resource.id in resumed:
            state.put("resource", resource.id, resource)


def convoys_of(
    state: ClusterState, moves: Sequence[Move], selector: HostSelector | None = None
) -> list[Convoy]:
    """Sort moves into convoys. Given the selector, a gang that changes domain is one too."""
    convoys: dict[tuple[str, str | None], Convoy] = defaultdict(list)
    targets = {move.resource: move.target for move in moves if move.target in state.hosts}
    gangs = sorted(moving_as_one(selector, state, targets), key=len) if selector else []
    leaders = {key: leader for gang in gangs for leader in [min(gang)] for key in gang}
    for move in moves:
        resource = state.resources.get(move.resource)
        group = (resource and state.index.ties_for(resource).group) or (move.resource,)
        leader = leaders.get(move.resource)
        convoys[(leader, None) if leader else (group[0], move.target)].append(move)
    return list(convoys.values())


def _begin(state: ClusterState, convoy: Convoy) -> None:
    planned = {move.resource: move.assignment for move in convoy}
    movers = [mover for key in planned if (mover := state.resources[key]).target is None]
    target, modes = convoy[0].target, {move.resource: move.mode for move in convoy}
    if len(movers) > 1:
        # One at a time, the first might take the only provider that suits the last.
        planned |= transitions.group_assignments(state, movers, target, planned=True) or {}
    for mover in movers:
        moving = transitions.begin(
            state, mover, target, planned=True, assignment=planned[mover.id], mode=modes[mover.id]
        )
        state.put("resource", mover.id, moving)


def _mismatch(state: ClusterState, move: Move) -> str | None:
    """Say how the facts differ from those that the move was planned on, if they do."""
    resource = state.resources.get(move.resource)
    if resource is None:
        return "the cluster has no such resource"
    if move.target not in state.hosts:
        return f"the cluster has no host {move.target}"
    if resource.target not in (None, move.target):
        return f"it is moving from {resource.host} to {resource.target}"
    if resource.host != move.source:
        return f"it is now on {resource.host}" if resource.host else "it is not placed"
    source = state.host(move.source)
    if move.mode == "recover" and source.state != "offline":
        return f"recovery needs {source.name} to be offline, and its state is {source.state}"
    if move.mode != "recover" and source.state == "offline":
        return f"{source.name} is offline, so it would have to be recovered"
    if move.mode == "migrate" and transitions.restarts(state, resource):
        return "it cannot move live, and the plan foresees no restart"
    return None


def _objections(
    selector: HostSelector,
    state: ClusterState,
    convoy: Convoy,
    targets: Mapping[str, str],
    closed: tuple[str, ...],
) -> Iterator[str]:
    leader, *others = (state.resources[move.resource] for move in convoy)
    target, sources = convoy[0].target, {move.source for move in convoy}
    request = selector.request(state, leader, "plan", exclude=closed, mode=convoy[0].mode)
    # Members on other hosts may follow in another wave.
    request.companions = tuple(others)
    for mate in request.mates:
        if mate.host in sources and targets.get(mate.id, mate.target) != target:
            yield f"{mate.id}, of the same group, would stay behind on {mate.host}"
    found = dict(selector.reasons(request, target))
    if target in closed and "online" in found:
        found = {"online": "is being emptied"}
    if found:
        yield f"{target}: {'; '.join(found.values())}"


def record_arrival(state: ClusterState, move: Move) -> None:
    """Free the source. A resource that left a host in maintenance remembers the way home."""
    resource = state.resources.get(move.resource)
    if resource is None:
        return
    settled = resource
    if resource.host != move.target:
        settled = transitions.arrive(state, resource, move.target)
    drained = move.source in state.hosts and state.host(move.source).state == "maintenance"
    if drained and resource.maintenance_host is None:
        settled = settled.replaced(maintenance_host=move.source)
    if settled is not resource:
        state.put("resource", resource.id, settled)


def release(state: ClusterState, moves: Iterable[Move]) -> None:
    """Free the targets of moves that did not happen."""
    for move in moves:
        resource = state.resources.get(move.resource)
        if resource is not None and resource.target == move.target:
            state.put("resource", resource.id, transitions.abort(resource))


def switch(state: ClusterState, hosts: Iterable[str], old: str, new: str) -> list[str]:
    """Put those of the hosts that are in state `old` into state `new`, and return them."""
    found = [name for name in hosts if name in state.hosts and state.host(name).state == old]
    for name in found:
        state.put("host", name, state.host(name).edited({"state": new}))
    return found
