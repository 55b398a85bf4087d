"""Sort the resources of a state into the units that a planner moves."""

from collections.abc import Collection, Iterator, Mapping

from placement_sched.cluster.rules.ties import Ties
from placement_sched.cluster.transitions import destination
from placement_sched.model import Resource
from placement_sched.planning.problem.forked_chain import ForkedChain
from placement_sched.planning.problem.room import Room
from placement_sched.planning.problem.unit import NOWHERE, SPLIT, Unit

_MOBILITIES = ("free", "evacuate-only", "pinned")


def units_of(
    forked: ForkedChain, room: Room, numbers: Mapping[str, int], newcomers: Collection[str]
) -> list[Unit]:
    """The placed resources in order of id, and then the newcomers. `numbers` are the hosts'."""
    units: list[Unit] = []
    resources = forked.state.resources
    placed = [each for each in map(resources.get, sorted(resources)) if each and each.host]
    for some in (placed, [resources[key] for key in newcomers]):
        for members, ties in _groups(forked, some):
            first = members[0]
            if len(members) > 1 or first.target is not None or first.host is None:
                units.append(_unit(len(units), members, ties, room, numbers))
            else:  # the same, only quicker
                host, load = numbers[first.host], room.load_of(first)
                units.append(
                    Unit(
                        len(units), members, ties, (host,), (load,), load, host, (), first.mobility
                    )
                )
    return units


def _groups(
    forked: ForkedChain, resources: list[Resource]
) -> Iterator[tuple[tuple[Resource, ...], Ties]]:
    ties_of, together = forked.state.index.ties, forked.selector.moves_groups
    all_ties = [ties_of(resource.id) for resource in resources]
    # After a loss, a group does not wait for the members that need not come back.
    grouped = {
        resource.id: resource
        for resource, ties in zip(resources, all_ties, strict=True)
        if ties.together and together and not (forked.recovering and resource.expendable)
    }
    waiting = grouped.copy()
    for resource, ties in zip(resources, all_ties, strict=True):
        if resource.id not in grouped:
            yield (resource,), ties
        elif resource.id in waiting:
            yield tuple(waiting.pop(key) for key in ties.group if key in waiting), ties


def _unit(
    index: int, members: tuple[Resource, ...], ties: Ties, room: Room, numbers: Mapping[str, int]
) -> Unit:
    starts = tuple(numbers[host] for member in members if (host := destination(member)))
    loads = tuple(map(room.load_of, members))
    return Unit(
        index,
        members,
        ties,
        starts,
        loads,
        sum(loads[1:], loads[0]),
        NOWHERE if not starts else starts[0] if len(set(starts)) == 1 else SPLIT,
        tuple(numbers[member.host or ""] for member in members if member.target),
        max((member.mobility for member in members), key=_MOBILITIES.index) if starts else "free",
    )
