"""Quick proofs that a goal is out of reach.

None rests on a refusal by an opaque filter, unless all that the refusal depends on is frozen.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from placement_sched.framework.table import Floats, Mask
from placement_sched.planning.problem.crew import NO_DOMAIN, Crew
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Fault, Goal, suspects_of
from placement_sched.planning.problem.unit import NOWHERE, SPLIT, Tally, Unit
from placement_sched.support.wording import counted

# By unit, the hosts that it might ever move to.
Reach = dict[int, Mask]

# How often in all to ask a fixed filter where a unit could go on to from another host.
_ONWARD_QUESTIONS = 5_000
# Filters are asked about each member of a circle of up to this many resources.
_LARGEST_CIRCLE = 500


class Proof(NamedTuple):
    least_stranded: int
    why: str


def find_reach(goal: Goal, deadline: Deadline) -> Reach | None:
    """Work out which units can ever move, and freeze the rest. None if time ran out.

    All start frozen. One thaws if it has somewhere to go when every thawed unit is out of the way,
    so units that wait for each other in a circle never do.
    """
    layout = goal.layout
    suspects = sorted(suspects_of(goal.faults()))
    bystanders = range(len(layout.units)) if goal.moves_bystanders else ()
    indexes = dict.fromkeys([*suspects, *bystanders])
    waiting = [layout.units[index] for index in indexes if goal.may_leave(layout.units[index])]
    if (suitable := _ever_suitable(goal, waiting, deadline)) is None:
        return None
    thawed: list[Unit] = []
    free, refusals = layout.free.copy(), _StandingRefusals(goal, suspects, waiting)
    try:
        while True:
            if deadline.is_up():
                return None
            reach = dict(_fitting(goal, [*thawed, *waiting], thawed, suitable))
            refusals.narrow(reach, thawed)
            _keep_gangs_together(goal, reach)
            thawing = [unit for unit in waiting if _has_another(reach[unit.index], unit)]
            if not thawing:
                break
            waiting = [unit for unit in waiting if not _has_another(reach[unit.index], unit)]
            for unit in thawing:
                layout.count_at_origin(unit, -1)
            thawed += thawing
    finally:
        for unit in thawed:
            layout.count_at_origin(unit, 1)
        layout.free[:] = free
    goal.frozen.update(indexes.keys() - {unit.index for unit in thawed})
    return {unit.index: reach[unit.index] for unit in sorted(thawed, key=lambda unit: unit.index)}


class _StandingRefusals:
    """Refusals that stand for as long as the few resources that they depend on stay put."""

    def __init__(self, goal: Goal, suspects: list[int], movable: list[Unit]) -> None:
        layout, self._moves_on = goal.layout, goal.moves_bystanders
        self._answers: list[tuple[Unit, set[frozenset[str]], Mask]] = []
        if not layout.opaque:
            return
        # Asking is slow, and bystanders in other circles would seldom make a proof.
        wanted = {
            c for i in suspects for cs in layout.circles(layout.units[i]).values() for c in cs
        }
        for unit in movable if wanted else ():
            for name, circles in layout.circles(unit).items():
                if (
                    unit.origin != SPLIT
                    and circles & wanted
                    and max(map(len, circles)) <= _LARGEST_CIRCLE
                ):
                    mask = layout.forked.unopposed(unit.members[0].id, goal.open, (name,))
                    self._answers.append((unit, circles, mask | layout.only(unit.origin)))

    def narrow(self, reach: Reach, thawed: list[Unit]) -> None:
        moving = {m.id for unit in thawed for m in unit.members} if self._answers else set()
        for unit, circles, mask in self._answers:
            # Its own move may change the answer too, unless it moves only once.
            others = moving if self._moves_on else moving - {member.id for member in unit.members}
            if all(others.isdisjoint(circle) for circle in circles):
                reach[unit.index] = reach[unit.index] & mask


def _keep_gangs_together(goal: Goal, reach: Reach) -> None:
    """A gang enters a new domain only if all that hold it back can go there too."""
    layout = goal.layout
    for crew in layout.crews_of(reach):
        if not crew.is_plain:
            continue
        anchors = crew.anchors(layout.places, goal.dead)
        homes = crew.homes(layout.place_of, goal.dead)
        within = crew.hosts_in(homes | _domains_for(crew, anchors, reach, layout.free))
        for unit in crew.units:
            if unit.index in reach:
                reach[unit.index] = reach[unit.index] & within


def _domains_for(crew: Crew, units: list[Unit], reach: Reach, free: Floats) -> set[int]:
    """The domains that all of these units can reach, and that have this room for their sum."""
    domains = crew.domains - NO_DOMAIN
    possible = np.bincount(domains) > 0
    for unit in units:
        possible &= np.bincount(domains, reach.get(unit.index, np.zeros(len(domains)))) > 0
    for dim, room in enumerate(np.maximum(free, 0)):
        possible &= np.bincount(domains, room) * (1 + 1e-12) >= sum(u.load[dim] for u in units)
    return set(np.flatnonzero(possible[-NO_DOMAIN:]).tolist())


def _ever_suitable(goal: Goal, units: list[Unit], deadline: Deadline) -> Reach | None:
    """The hosts that suit each unit, from where it is or from any host that it could stop on.

    A fixed filter may go by the source of a move. Where following that up would take too many
    questions, the filter is left out, which only weakens the proofs.
    """
    suitability, found, budget = goal.layout.suitability, {}, _ONWARD_QUESTIONS
    detours = suitability.depends_on_source and goal.moves_bystanders
    for unit in units:
        if not unit.index % 16 and deadline.is_up():
            return None
        mask, visited = suitability.of(unit, unit.origin), ~goal.open
        while detours and unit.origin != NOWHERE and mask is not suitability.stated(unit):
            stops = np.flatnonzero(mask & ~visited).tolist()
            if not stops:
                break
            if len(stops) > budget or deadline.is_up():
                mask = suitability.stated(unit)
                break
            budget, visited = budget - len(stops), visited | mask
            onward = np.logical_or.reduce([suitability.of(unit, stop) for stop in stops])
            mask = mask | onward if (onward & ~mask).any() else mask
        found[unit.index] = mask
    return found


def _has_another(mask: Mask, unit: Unit) -> bool:
    """Whether the mask has a host besides the unit's own."""
    return bool(np.count_nonzero(mask) > (unit.origin >= 0 and mask[unit.origin]))


def _fitting(
    goal: Goal, units: list[Unit], lifted: list[Unit], suited: Reach
) -> Iterator[tuple[int, Mask]]:
    """Where each unit fits, its own host included. Like units share one mask."""
    layout, absent = goal.layout, {unit.index for unit in lifted}
    known: dict[Hashable, Mask] = {}
    for unit in units:
        suitable = suited[unit.index]
        key = unit.index if unit.tallies or len(unit.members) > 1 else (id(suitable), id(unit.load))
        if key not in known:
            asked = unit.load > 0
            mask = np.asarray((layout.free[asked] >= unit.load[asked, None]).all(axis=0))
            if unit.origin == SPLIT:  # only part of it would arrive there
                mask[list(unit.starts)] = True
            for tally in unit.tallies:
                crowding, weight = tally.crowding(unit, unit.origin), tally.weights[unit.index]
                if unit.index in absent:  # so it was not there to be left out of the count
                    crowding += weight * np.isin(tally.domains, [*tally.held(unit, unit.origin)])
                mask &= crowding <= tally.most - weight
            known[key] = mask & suitable & goal.open_to(unit)
        yield unit.index, known[key]


def by_counting(goal: Goal, reach: Reach) -> Proof | None:
    """The strongest proof that some faults will remain, from sums alone."""
    faults, layout = goal.faults(), goal.layout
    misplaced = {fault.suspects[0] for fault in faults if fault.where is None}
    tallies = {t: None for f in faults for i in f.suspects for t in layout.units[i].tallies}
    proofs = [*_too_large(goal, sorted(misplaced))]
    proofs += filter(None, (_too_many(goal, tally, reach, misplaced) for tally in tallies))
    proofs += _too_few_can_move(goal, faults, reach)
    crews = layout.crews_of(sorted(misplaced))
    proofs += filter(None, (_no_domain(goal, crew, reach, misplaced) for crew in crews))
    return max(proofs, key=lambda proof: proof.least_stranded, default=None)


def _too_few_can_move(goal: Goal, faults: list[Fault], reach: Reach) -> Iterator[Proof]:
    for violation in filter(None, (fault.violation for fault in faults)):
        movable = sum(goal.layout.unit_of[key].index in reach for key in violation.resources)
        if movable < violation.moves:
            can = f"only {movable} can" if movable else "none can"
            yield Proof(1, f"{violation.message}; {violation.moves} would have to move, and {can}")


def _no_domain(goal: Goal, crew: Crew, reach: Reach, misplaced: set[int]) -> Proof | None:
    """Those of a gang that have to move fit in no one domain, whatever else makes way."""
    layout = goal.layout
    if not crew.is_plain or len(crew.homes(layout.place_of, goal.dead)) > 1:
        return None
    free = layout.free.copy()
    for index in reach:
        for host, load in layout.units[index].parts(layout.places[index]).items():
            free[:, host] += load
    leaving = [unit for unit in crew.units if unit.index in misplaced]
    if _domains_for(crew, leaving, reach, free * goal.open):
        return None
    members = counted(sum(len(unit.members) for unit in leaving), "member")
    return Proof(
        1, f"no {crew.across} that {crew.name} allows can take the {members} that must move"
    )


def _too_large(goal: Goal, misplaced: list[int]) -> Iterator[Proof]:
    """More has to find a place than all open hosts have free."""
    layout = goal.layout
    loads = [
        load
        for unit in map(layout.units.__getitem__, misplaced)
        for n, load in enumerate(unit.loads)
        if unit.origin == NOWHERE or not goal.open[unit.starts[n]]
    ]
    needed = np.sum(loads, axis=0) if loads else np.zeros(len(layout.free))
    for host in [f.where for f in goal.faults() if f.where is not None and f.is_overload]:
        residents = layout.residents[host]
        movable = sum(goal.shares(host, residents - goal.frozen).values())
        # The misplaced units of a host that is not open are counted above, and relieve it too.
        leaving = () if goal.open[host] else residents.intersection(misplaced)
        relief = sum(goal.shares(host, leaving).values())
        needed += np.maximum(np.minimum(goal.excess(host), movable) - relief, 0)
        loads += [load for i in residents for load in layout.units[i].loads]
    free = goal.free_room()
    for dim in np.flatnonzero(needed > free * (1 + 1e-12)).tolist():
        largest_first = np.cumsum(sorted((load[dim] for load in loads), reverse=True))
        least = int(np.searchsorted(largest_first, needed[dim] - free[dim])) + 1
        kind = layout.dimensions[dim]
        lack = f"needs {kind.describe(needed[dim])}, {kind.amount(free[dim])} free"
        yield Proof(least, f"what has to move {lack} on all other hosts together")


def _too_many(goal: Goal, tally: Tally, reach: Reach, misplaced: set[int]) -> Proof | None:
    """A rule has more members than the domains within their reach may hold."""
    layout, domains = goal.layout, set[int]()
    members, is_mended = 0, goal.repairs and tally.mend
    for index, weight in tally.weights.items():
        if index not in reach:
            continue
        unit = layout.units[index]
        if index not in misplaced:
            own = tally.held(unit, unit.origin)
            # A crowded domain may stay as it is, unless the plan has to mend this limit.
            if not is_mended and any(tally.counts[domain] > tally.most for domain in own):
                continue
            domains |= tally.domains_of(unit.starts)
        domains.update(np.unique(tally.domains[reach[index]]).tolist())
        members += weight
    places = 0
    for domain in domains:
        fixed = sum(tally.weights[i] for i in goal.inside(tally, domain) if i not in reach)
        places += max(tally.most - fixed, 0)
    if members <= places:
        return None
    noun = tally.across or "host"
    return Proof(
        -((places - members) // max(tally.weights.values())),
        f"{tally.name} allows {tally.most} per {noun}, which leaves "
        f"{counted(places, 'place')} for the {counted(members, 'member')} that can move",
    )
