"""Why a unit moves, and why one cannot, in words."""

import itertools
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from placement_sched.framework.explanation import NEAREST
from placement_sched.framework.table import Mask
from placement_sched.model import Rule
from placement_sched.model.naming import caption
from placement_sched.planning.plan import Stranded
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Fault, Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import NOWHERE, Step, Unit
from placement_sched.support.wording import counted, listed

CHECK_PERMISSIONS = "check the permissions of whatever read the cluster"
_MAX_LENGTH = 2000
# Once time is up, only so many kinds of stranded resource still get their obstacle worked out.
_EXPLAINED_LATE = 50
_STATES = {"maintenance": "is in maintenance", "offline": "is offline"}


def clipped(text: str) -> str:
    return text if len(text) <= _MAX_LENGTH else f"{text[: _MAX_LENGTH - 3]}..."


def rule_names(rules: Iterable[Rule]) -> str:
    return f"rule {listed(repr(rule.name) for rule in rules)}"


def gaps_in(layout: Layout) -> list[str]:
    """What is not known about the cluster."""
    silent = list(itertools.compress(layout.names, layout.in_state("unknown")))
    unsized = list(itertools.compress(layout.names, layout.online & layout.unsized))
    members = (member for unit in layout.units for member in unit.members)
    resources = [m.id for m in members if m.demand_unknown and m.host not in silent]
    return [
        f"{what} {listed(names)}; {advice}"
        for what, names, advice in (
            ("no state or figures for", silent, "nothing moves to or from there"),
            ("no state or figures for", unsized, CHECK_PERMISSIONS),
            ("no size for", resources, CHECK_PERMISSIONS),
        )
        if names
    ]


def _fault(goal: Goal, fault: Fault) -> str:
    layout = goal.layout
    if fault.where is None:
        return _misplacement(goal, layout.units[fault.suspects[0]])
    if fault.violation is not None:
        return fault.violation.message
    if (tally := fault.tally) is None:
        excesses = zip(layout.dimensions, goal.excess(fault.where).tolist(), strict=True)
        over = " and ".join(dim.describe(excess) for dim, excess in excesses if excess > 0)
        return f"{layout.names[fault.where]} is over its limit by {over}"
    host, across = layout.hosts[int((tally.domains == fault.where).argmax())], tally.across
    where = f"{across} {host.labels.get(across, '(none)')}" if across else host.name
    inside = listed(caption(layout.units[i].members[0]) for i in goal.inside(tally, fault.where))
    return f"{tally.name} allows {tally.wanted} per {across or 'host'}, and {where} has {inside}"


def _misplacement(goal: Goal, unit: Unit) -> str:
    layout = goal.layout
    if (place := layout.places[unit.index]) == NOWHERE:
        return "it needs a host"
    for host in (layout.hosts[spot] for spot in unit.spots(place) if goal.emptied[spot]):
        return f"{host.name} {_STATES.get(host.state, 'is being emptied')}"
    for why in filter(None, map(goal.unwanted(unit).get, unit.spots(place))):
        return why
    return f"{rule_names(unit.ties.together)} keeps its group together"


def for_steps(
    goal: Goal, steps: list[Step], otherwise: str = "makes way for other moves"
) -> dict[int, str]:
    """By unit, why steps that mend faults move it. Takes the layout to the start and back."""
    if not steps:
        return {}
    layout, positions, moved = goal.layout, goal.layout.positions(), dict(steps).keys()
    layout.replay(())
    reasons: dict[int, str] = {}
    for fault in goal.faults():
        if unexplained := [i for i in fault.suspects if i in moved and i not in reasons]:
            reasons.update(dict.fromkeys(unexplained, _fault(goal, fault)))
    layout.replay(positions)
    for n, (index, _) in enumerate(steps):
        if index not in reasons:
            reasons[index] = _making_way(goal, layout.units[index], steps[n + 1 :]) or otherwise
    return {index: reasons[index] for index, _ in steps}


def _making_way(goal: Goal, unit: Unit, later: list[Step]) -> str | None:
    layout = goal.layout
    for crew in unit.crews:
        if crew.held(unit, layout.place_of(unit), goal.dead) != crew.held(
            unit, unit.origin, goal.dead
        ):
            return f"follows its gang to another {crew.across}, under {crew.name}"
    for index, host in later:
        if (other := layout.units[index]) is unit:
            continue
        for tally in unit.tallies:
            if index in tally.weights and tally.domains[host] in tally.domains_of(unit.starts):
                return f"makes way for {caption(other.members[0])} under {tally.name}"
        if host in unit.starts:
            return f"makes room on {layout.names[host]} for {caption(other.members[0])}"
    return None


def why_hopeless(goal: Goal) -> str | None:
    """The proof that some faults remain because their units can never move."""
    units = goal.layout.units
    stuck = [caption(units[i].members[0]) for fault in goal.hopeless() for i in fault.blamed]
    if not stuck:
        return None
    return f"no other host can take {listed(stuck, 3)}, even if all that can move makes way first"


def stranded(goal: Goal, deadline: Deadline, obstacle_of_all: str = "") -> Iterator[Stranded]:
    """What is still at fault where the layout is, and what keeps it there."""
    known: dict[Hashable, str] = {}
    seen, layout = set[str](), goal.layout
    for fault in goal.remaining():
        cause = _fault(goal, fault)
        for unit, n in goal.stranded(fault):
            if (name := unit.members[n].id) in seen:
                continue
            seen.add(name)
            if len(known) >= _EXPLAINED_LATE and deadline.is_up():
                why = obstacle_of_all or "the search ended before it found a place"
            else:
                key = likeness(layout, unit)
                why = known[key] = known.get(key) or obstacle_of_all or obstacle(goal, unit)
            if why.startswith(f"{name} "):
                why = f"this resource{why.removeprefix(name)}"
            yield Stranded(name, clipped(f"{cause}, but {why}"))


def likeness(layout: Layout, unit: Unit) -> Hashable:
    """Equal for units whose obstacle has the same words."""
    suitable, member = layout.suitable(unit), unit.members[0]
    is_stuck = unit.origin != NOWHERE and np.count_nonzero(suitable) <= 1  # the words may name it
    if is_stuck or unit.ties.group or unit.mobility != "free" or layout.is_asked(unit):
        return unit.index
    wishes = member.demand, member.requires, member.host_labels, member.reservation
    return unit.origin, id(suitable), id(unit.load), wishes


def named_obstacle(goal: Goal, unit: Unit) -> str:
    """As `obstacle`, with the unit's name in front."""
    why, member = obstacle(goal, unit), unit.members[0]
    if why.startswith(f"{member.id} "):
        return caption(member) + why.removeprefix(member.id)
    return f"{caption(member)}: {why}"


def obstacle(goal: Goal, unit: Unit) -> str:
    """What keeps a unit from moving, where the layout is."""
    layout = goal.layout
    others = goal.open & ~layout.only(layout.places[unit.index])
    if unit.mobility == "evacuate-only" and not goal.has_cause(unit):
        return "its mobility is evacuate-only"
    if not layout.restrictions.restarts:
        for member in unit.members:
            if layout.forked.mode_of(member) == "relocate" and member.mobility != "pinned":
                return f"{member.id} cannot move live, and restarts are not allowed"
    if others.any():
        return _refusals(layout, unit, others)
    online = layout.online & ~goal.emptied
    if (online & layout.excluded).any():
        return "every other host is excluded or not online"
    if (online & layout.unsized).any():
        return "no other host with figures is online"
    return "no other host is online"


def _refusals(layout: Layout, unit: Unit, others: Mask) -> str:
    """What the filters say of the hosts that come nearest to taking the unit."""
    forked = layout.forked
    request = forked.request_for(unit.members[0].id)
    chain, hosts, rows = forked.selector.chains[request.action], request.hosts, forked.rows[others]
    objections = forked.objections(request, others)
    distance = np.zeros(len(hosts))
    for objection in objections:
        if objection.rows[rows].all():
            # A refusal that is about the resource, and not about a host, is said once.
            first, last = (chain.reason(hosts, objection, row) for row in rows[[0, -1]].tolist())
            if first == last and first.startswith(tuple(m.id for m in unit.members)):
                return first
        distance += np.where(objection.rows, 1 + chain.shortfall(hosts, objection), 0)
    if not distance[rows].all():
        return "the plan ends before its move"
    misses = [
        f"{hosts.names[row]}: "
        + " and ".join(chain.reason(hosts, o, row) for o in objections if o.rows[row])
        for row in rows[np.argsort(distance[rows], kind="stable")[:NEAREST]].tolist()
    ]
    rest = [counted(len(rows) - NEAREST, "more host")] if len(rows) > NEAREST else []
    return f"no host takes it ({'; '.join(misses + rest)})"
