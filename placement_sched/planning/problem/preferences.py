"""Wishes that are not strict: host priorities, the way back from maintenance, soft rules."""

from collections.abc import Iterator

import numpy as np

from placement_sched.framework.table import Mask
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import SPLIT, Step, Unit
from placement_sched.planning.search.greedy import by_weighers
from placement_sched.planning.search.ordering import shortened
from placement_sched.support.wording import listed


def fails_back(unit: Unit) -> bool:
    ruled = bool(unit.ties.host_rules)
    return any(member.failback and (ruled or member.maintenance_host) for member in unit.members)


def _home(layout: Layout, unit: Unit) -> int | None:
    """The host that the unit left for maintenance."""
    names = (member.maintenance_host for member in unit.members if member.failback)
    return next((layout.numbers[name] for name in names if name in layout.numbers), None)


def _rules(unit: Unit) -> str:
    return f"rule {listed(repr(rule.name) for rule in unit.ties.host_rules)}"


def bring_home(goal: Goal, deadline: Deadline, reasons: dict[int, str]) -> list[Step]:
    """Make the moves that failback would make, from where the layout is, and give their reasons."""
    layout, steps = goal.layout, list[Step]()
    for step, reason in wishes(goal):
        if deadline.is_up():
            break
        layout.move(*step)
        steps.append(step)
        reasons.setdefault(step.unit, reason)
    return steps


def wishes(goal: Goal) -> Iterator[tuple[Step, str]]:
    """Each step that failback would make, as the layout is when its turn comes."""
    for unit in goal.layout.units:
        if unit.mobility == "free" and fails_back(unit) and (wish := _wish(goal, unit)):
            yield Step(unit.index, wish[0]), wish[1]


def _wish(goal: Goal, unit: Unit) -> tuple[int, str] | None:
    layout = goal.layout
    place, home, priorities = (
        layout.places[unit.index],
        _home(layout, unit),
        layout.priorities(unit),
    )
    if place == SPLIT:
        return None
    if priorities is not None and (higher := priorities > priorities[place]).any():
        targets = layout.unopposed(unit, goal.fits(unit) & higher)
        if targets.any():
            host = by_weighers(layout, unit, targets)
            return host, f"{_rules(unit)} prefers {layout.names[host]}, and failback is on"
    if home is None or (priorities is not None and priorities[home] < priorities[place]):
        return None
    if not goal.admits(unit.index, home):
        return None
    return home, f"returns to {layout.names[home]}, which it left for maintenance"


def lasting(layout: Layout, unit: Unit) -> Mask:
    """The hosts from which failback would not bring the unit back to where it is."""
    place, priorities = layout.places[unit.index], layout.priorities(unit)
    if _home(layout, unit) == place:
        return layout.only(place)
    if priorities is None:
        return np.ones(len(layout.names), np.bool_)
    return priorities >= priorities.item(place)


def held_by(layout: Layout, unit: Unit) -> str:
    """Why `lasting` leaves hosts out."""
    name = layout.names[place := layout.places[unit.index]]
    cause = (
        "it is its maintenance_host"
        if _home(layout, unit) == place
        else f"{_rules(unit)} prefers it"
    )
    return f"{unit.members[0].id} stays on {name}: {cause}, and failback would undo a move"


def with_better_targets(goal: Goal, steps: list[Step], deadline: Deadline) -> list[Step]:
    """Packing heeds no wishes. Grant those that cost no further move."""
    layout, changes = goal.layout, list[Step]()
    layout.replay(steps)
    for index, place in layout.positions().items():
        unit = layout.units[index]
        if unit.origin == SPLIT or not (unit.soft or unit.ties.host_rules) or deadline.is_up():
            continue
        left = goal.targets(unit) & ~layout.only(unit.origin) | layout.only(place)
        for points in (layout.priorities(unit), layout.soft_points(unit)):
            if points is not None:
                left &= points == points[left].max()
        if not left[place]:
            changes.append(Step(index, by_weighers(layout, unit, left)))
            layout.move(*changes[-1])
    better = shortened(goal, steps + changes)
    steps = better if layout.cost(better) <= layout.cost(steps) else steps
    layout.replay(steps)
    return steps
