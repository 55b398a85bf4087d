"""Place a batch on as few hosts as possible."""

import threading
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from placement_sched.model import Resource
from placement_sched.model.value import Result
from placement_sched.planning.planners.newcomers import add_newcomers
from placement_sched.planning.planners.plan_builder import fork, warn_of
from placement_sched.planning.problem import reasons
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.restrictions import Restrictions
from placement_sched.planning.problem.unit import NOWHERE
from placement_sched.planning.search.packing_layout import NewcomerPacking
from placement_sched.scheduling.scheduler import Scheduler

# Wording a refusal asks every filter about every host, so only this many sorts get their own.
_MOST_EXPLAINED = 50


@dataclass(frozen=True)
class Packing(Result):
    """Where a batch goes. No packing puts what is placed on fewer than `at_least` hosts."""

    # By id, in an order in which the filters accept them.
    placements: Mapping[str, str]
    # By id, for those that use providers: the providers of each need.
    assignments: Mapping[str, Mapping[str, tuple[str, ...]]]
    unplaced: tuple[str, ...]
    # By id, why each is unplaced.
    reasons: Mapping[str, str]
    at_least: int
    cut_short: bool
    notes: tuple[str, ...]


def pack(
    scheduler: Scheduler,
    resources: Iterable[Resource | str],
    time_limit: float = 10,
    *,
    exclude: Iterable[str] = (),
    cancel: threading.Event | None = None,
) -> Packing:
    """Find hosts for as many of these new or waiting resources as fit, on the fewest hosts.

    Nothing is placed, and nothing that is placed already moves. The newcomers of a gang
    are placed together or not at all.
    """
    deadline, state = Deadline("Packing", time_limit, cancel), fork(scheduler)
    restrictions = Restrictions.parse(state, exclude)
    batch = add_newcomers(state, resources)
    layout = Layout(scheduler.selector, state, restrictions, newcomers=batch)
    goal = Goal(layout)
    search = NewcomerPacking(goal, deadline)
    search.run()

    placements = {
        member.id: layout.names[host]
        for index, host in search.steps
        for member in layout.units[index].members
    }
    placed = map(layout.forked.state.resource, placements) if layout.assigned else ()
    assignments = {each.id: dict(each.assignment) for each in placed if each.assignment}
    why = _refusals(goal)
    notes = ["a packing that places more may exist"] if why and not search.places_most else []
    notes += [gap.text for gap in state.gaps("room")] if why else []
    warn_of(gaps := reasons.gaps_in(layout))
    return Packing(
        placements,
        assignments,
        tuple(key for key in batch if key in why),
        why,
        search.fewest_hosts(),
        deadline.cut_short,
        (*notes, *deadline.finish(), *gaps),
    )


def _refusals(goal: Goal) -> dict[str, str]:
    """By id, what keeps each unplaced newcomer out once the others are placed."""
    layout, found, known = goal.layout, dict[str, str](), dict[Hashable, str]()
    for unit in layout.newcomers:
        if layout.places[unit.index] != NOWHERE:
            continue
        sort = reasons.likeness(layout, unit)
        if sort not in known and len(known) < _MOST_EXPLAINED:
            known[sort] = reasons.clipped(reasons.obstacle(goal, unit))
        why = known.get(sort, "no host was found for it")
        if unit.crews and goal.targets(unit).any():
            crew = unit.crews[0]
            why = f"no {crew.across} was found for its whole gang, under {crew.name}"
        found.update((member.id, why) for member in unit.members)
    return found
