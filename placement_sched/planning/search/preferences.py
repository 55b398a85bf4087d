"""Wishes that are not strict: host priorities, the way back from maintenance, soft rules."""

from collections.abc import Iterator

import numpy as np

from placement_sched.framework.table import Mask
from placement_sched.model.naming import caption
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.imbalance import ImbalanceMeter
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.reasons import rule_names
from placement_sched.planning.problem.unit import Step, Unit
from placement_sched.planning.search.greedy import by_weighers
from placement_sched.planning.search.ordering import shortened


def fails_back(unit: Unit) -> bool:
    """Whether the cluster itself takes the unit back to a host that it prefers."""
    if unit.ties.host_rules:
        return any(member.failback for member in unit.members)
    for member in unit.members:  # noqa: SIM110  (asked of every unit; a generator is slower)
        if member.maintenance_host and member.failback:
            return True
    return False


def _home(layout: Layout, unit: Unit) -> int | None:
    """The host that the unit left for maintenance."""
    names = (member.maintenance_host for member in unit.members if member.failback)
    return next((layout.numbers[name] for name in names if name in layout.numbers), None)


def bring_home(goal: Goal, deadline: Deadline, reasons: dict[int, str]) -> list[Step]:
    """Make the moves that failback would make, from where the layout is, and give their reasons."""
    layout, steps = goal.layout, list[Step]()
    for unit in _returners(layout):
        if deadline.is_up():
            break
        if wish := _wish(goal, unit):
            steps.append(Step(unit.index, wish[0]))
            layout.move(*steps[-1])
            reasons.setdefault(unit.index, wish[1])
    return steps


def _returners(layout: Layout) -> Iterator[Unit]:
    return (unit for unit in layout.units if fails_back(unit) and unit.mobility == "free")


def has_wishes(goal: Goal) -> bool:
    """Whether failback might still move anything. Opaque filters are not asked."""
    layout = goal.layout
    for unit in _returners(layout):
        place, ranks, home = layout.places[unit.index], layout.priorities(unit), _home(layout, unit)
        better = layout.only(place if home is None else home)
        if ranks is not None:
            better = (better & (ranks >= ranks[place])) | (ranks > ranks[place])
        if place >= 0 and (goal.fits(unit) & better).any():
            return True
    return False


def _wish(goal: Goal, unit: Unit) -> tuple[int, str] | None:
    """Where failback would take the unit now, and why."""
    layout = goal.layout
    place, home = layout.places[unit.index], _home(layout, unit)
    priorities = layout.priorities(unit)
    if place < 0:
        return None
    if priorities is not None and (higher := priorities > priorities[place]).any():
        targets = goal.targets(unit, higher)
        if targets.any():
            host = by_weighers(layout, unit, targets)
            rules = rule_names(unit.ties.host_rules)
            return host, f"{rules} prefers {layout.names[host]}, and failback is on"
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
    cause = "it is its maintenance_host"
    if _home(layout, unit) != place:
        cause = f"{rule_names(unit.ties.host_rules)} prefers it"
    return f"{caption(unit.members[0])} stays on {name}: {cause}, and failback would undo a move"


def with_better_targets(goal: Goal, steps: list[Step], deadline: Deadline) -> list[Step]:
    """The search for a packing ignores wishes. Grant those that cost no further move."""
    layout, changes = goal.layout, list[Step]()
    layout.replay(steps)
    for index in sorted(layout.moved):
        unit, place = layout.units[index], layout.places[index]
        has_wishes = unit.ties.soft or unit.ties.host_rules or place in layout.softly_tainted
        if unit.origin < 0 or not has_wishes or deadline.is_up():
            continue
        left = goal.targets(unit) & ~layout.only(unit.origin) | layout.only(place)
        for points in (layout.priorities(unit), layout.soft_points(unit)):
            if points is not None:
                left &= points == points[left].max()
        if not left[place]:
            changes.append(Step(index, by_weighers(layout, unit, left)))
            layout.move(*changes[-1])
    better = shortened(goal, steps + changes)
    if changes and layout.cost(better) <= layout.cost(steps):
        harm = goal.count(goal.faults()), goal.uprooted()
        layout.replay(steps)
        steps = better if harm <= (goal.count(goal.faults()), goal.uprooted()) else steps
    layout.replay(steps)
    return steps


def mend_soft_rules(
    goal: Goal, meter: ImbalanceMeter, deadline: Deadline, reasons: dict[int, str], budget: float
) -> list[Step]:
    """Move units, the cheapest first, to hosts that suit their soft rules better.

    Of those hosts, each takes the one that is best for balance.
    """
    layout, steps = goal.layout, list[Step]()
    ruled = [
        unit
        for unit, place in zip(layout.units, layout.places, strict=True)
        if (unit.ties.soft or place in layout.softly_tainted) and unit.mobility == "free"
    ]
    for unit in sorted(ruled, key=lambda unit: goal.reluctance(unit.index)):
        if deadline.is_up():
            break
        place, points = layout.places[unit.index], layout.soft_points(unit)
        if points is None or place < 0 or len(unit.members) > budget:
            continue
        better = goal.fits(unit) & (points > points[place])
        if fails_back(unit):
            better &= lasting(layout, unit)
        if (better := layout.unopposed(unit, better)).any():
            better &= points == points[better].max()
            host = int(np.where(better, meter.gains(unit.index, place), -np.inf).argmax())
            layout.move(unit.index, host)
            meter.move(unit.index, place, host)
            steps.append(Step(unit.index, host))
            budget -= len(unit.members)
            why = f"suits soft {rule_names(unit.ties.soft)} better"
            reasons.setdefault(unit.index, why if unit.ties.soft else "leaves a soft taint")
    return steps
