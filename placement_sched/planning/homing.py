"""Wishes that are not strict: host priorities, the way back from maintenance, soft rules."""

from collections.abc import Iterator

import numpy as np

from placement_sched.grid import Mask
from placement_sched.planning.board import Board
from placement_sched.planning.clock import Clock
from placement_sched.planning.goal import Goal
from placement_sched.planning.greedy import by_weighers
from placement_sched.planning.ordering import shortened
from placement_sched.planning.unit import SPLIT, Step, Unit
from placement_sched.wording import listed


def fails_back(unit: Unit) -> bool:
    ruled = bool(unit.ties.host_rules)
    return any(member.failback and (ruled or member.maintenance_host) for member in unit.members)


def _home(board: Board, unit: Unit) -> int | None:
    """The host that the unit left for maintenance."""
    names = (member.maintenance_host for member in unit.members if member.failback)
    return next((board.numbers[name] for name in names if name in board.numbers), None)


def _rules(unit: Unit) -> str:
    return f"rule {listed(repr(rule.name) for rule in unit.ties.host_rules)}"


def bring_home(goal: Goal, clock: Clock, reasons: dict[int, str]) -> list[Step]:
    """Make the moves that failback would make, from where the board is, and give their reasons."""
    board, steps = goal.board, list[Step]()
    for step, reason in wishes(goal):
        if clock.is_up():
            break
        board.move(*step)
        steps.append(step)
        reasons.setdefault(step.unit, reason)
    return steps


def wishes(goal: Goal) -> Iterator[tuple[Step, str]]:
    """Each step that failback would make, as the board is when its turn comes."""
    for unit in goal.board.units:
        if unit.mobility == "free" and fails_back(unit) and (wish := _wish(goal, unit)):
            yield Step(unit.index, wish[0]), wish[1]


def _wish(goal: Goal, unit: Unit) -> tuple[int, str] | None:
    board = goal.board
    place, home, priorities = board.places[unit.index], _home(board, unit), board.priorities(unit)
    if place == SPLIT:
        return None
    if priorities is not None and (higher := priorities > priorities[place]).any():
        targets = board.unopposed(unit, goal.fits(unit) & higher)
        if targets.any():
            host = by_weighers(board, unit, targets)
            return host, f"{_rules(unit)} prefers {board.names[host]}, and failback is on"
    if home is None or (priorities is not None and priorities[home] < priorities[place]):
        return None
    if not goal.admits(unit.index, home):
        return None
    return home, f"returns to {board.names[home]}, which it left for maintenance"


def lasting(board: Board, unit: Unit) -> Mask:
    """The hosts from which failback would not bring the unit back to where it is."""
    place, priorities = board.places[unit.index], board.priorities(unit)
    if _home(board, unit) == place:
        return board.only(place)
    if priorities is None:
        return np.ones(len(board.names), np.bool_)
    return priorities >= priorities.item(place)


def held_by(board: Board, unit: Unit) -> str:
    """Why `lasting` leaves hosts out."""
    name = board.names[place := board.places[unit.index]]
    cause = (
        "it is its maintenance_host"
        if _home(board, unit) == place
        else f"{_rules(unit)} prefers it"
    )
    return f"{unit.members[0].id} stays on {name}: {cause}, and failback would undo a move"


def with_better_targets(goal: Goal, steps: list[Step], clock: Clock) -> list[Step]:
    """Packing heeds no wishes. Grant those that cost no further move."""
    board, changes = goal.board, list[Step]()
    board.replay(steps)
    for index, place in board.layout().items():
        unit = board.units[index]
        if unit.origin == SPLIT or not (unit.soft or unit.ties.host_rules) or clock.is_up():
            continue
        left = goal.targets(unit) & ~board.only(unit.origin) | board.only(place)
        for points in (board.priorities(unit), board.soft_points(unit)):
            if points is not None:
                left &= points == points[left].max()
        if not left[place]:
            changes.append(Step(index, by_weighers(board, unit, left)))
            board.move(*changes[-1])
    better = shortened(goal, steps + changes)
    steps = better if board.cost(better) <= board.cost(steps) else steps
    board.replay(steps)
    return steps
