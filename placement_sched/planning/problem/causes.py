"""Why a resource finds no place after a loss, as one of a few kinds of cause."""

import itertools

from placement_sched.filters.stored_data import dies_with_host, reaches, storages_of
from placement_sched.model import Resource
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.unit import Unit


def cause_of(goal: Goal, unit: Unit) -> str:
    """The kind of what keeps the unit from every host, with the layout as it is."""
    layout = goal.layout
    suitable = layout.suitable(unit) & goal.open_to(unit)
    if not suitable.any():
        if not all(_can_reach_data(member, goal) for member in unit.members):
            return "data"
        pinned = any(m.mobility == "pinned" and not m.recoverable for m in unit.members)
        return "pinned" if pinned else "unsuitable" if goal.open.any() else "capacity"
    if (layout.fits(unit) & suitable).any():
        return "filter"
    for tally in unit.tallies:
        suitable = suitable & tally.allows(unit, layout.places[unit.index])
    return "capacity" if suitable.any() else "rule"


def _can_reach_data(member: Resource, goal: Goal) -> bool:
    layout, hosts = goal.layout, goal.layout.state.hosts
    if dies_with_host(hosts, member):
        return bool((layout.among(member.replicas) & goal.open).any())
    storages, names = storages_of(member), itertools.compress(layout.names, goal.open)
    return not storages or any(reaches(hosts, name, storages) for name in names)
