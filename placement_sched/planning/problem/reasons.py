"""Why a unit moves, and why one cannot, in words."""

from collections.abc import Hashable, Iterator

import numpy as np

from placement_sched.framework.explanation import NEAREST
from placement_sched.model import Resource
from placement_sched.planning.plan import Stranded
from placement_sched.planning.problem.goal import Fault, Goal
from placement_sched.planning.problem.unit import SPLIT, Step, Unit
from placement_sched.support import units as amounts
from placement_sched.support.wording import counted, listed

_MAX_LENGTH = 2000
_STATES = {"maintenance": "is in maintenance", "offline": "is offline"}


def clipped(text: str) -> str:
    return text if len(text) <= _MAX_LENGTH else f"{text[: _MAX_LENGTH - 3]}..."


def _fault(goal: Goal, fault: Fault) -> str:
    layout = goal.layout
    if fault.where is None:
        return _misplacement(goal, layout.units[fault.suspects[0]])
    if (tally := fault.tally) is None:
        over = [
            amounts.describe(cls, amounts.from_exact(cls, int(excess)))
            for cls, excess in zip(layout.classes, goal.excess(fault.where), strict=False)
            if excess > 0
        ]
        return f"{layout.names[fault.where]} is over its limit by {' and '.join(over)}"
    host = layout.hosts[int((tally.domains == fault.where).argmax())]
    across = getattr(tally.rule, "across", None)
    where = f"{across} {host.labels.get(across, '(none)')}" if across else host.name
    inside = listed(layout.units[index].members[0].id for index in goal.inside(tally, fault.where))
    limit = f"allows {tally.most} per {across or 'host'}"
    return f"rule {tally.rule.name!r} {limit}, and {where} has {inside}"


def _misplacement(goal: Goal, unit: Unit) -> str:
    layout = goal.layout
    spots = unit.spots(layout.places[unit.index])
    for host in (layout.hosts[spot] for spot in spots if goal.emptied[spot]):
        return f"{host.name} {_STATES.get(host.state, 'is being emptied')}"
    for name in (layout.names[spot] for spot in spots):
        for rule in unit.ties.host_rules:
            if rule.strict and (name in rule.hosts) == rule.avoid:
                return f"rule {rule.name!r} does not allow {name}"
    return f"rule {listed(repr(rule.name) for rule in unit.ties.together)} keeps its group together"


def for_steps(goal: Goal, steps: list[Step]) -> dict[int, str]:
    """By unit, why steps that mend faults move it. Takes the layout to the start and back."""
    layout, positions = goal.layout, goal.layout.positions()
    layout.replay(())
    reasons: dict[int, str] = {}
    for fault in goal.faults():
        text = _fault(goal, fault)
        for index in fault.suspects:
            reasons.setdefault(index, text)
    layout.arrange(positions)
    for n, (index, _) in enumerate(steps):
        if index not in reasons:
            reasons[index] = _making_way(goal, layout.units[index], steps[n + 1 :])
    return {index: reasons[index] for index, _ in steps}


def _making_way(goal: Goal, unit: Unit, later: list[Step]) -> str:
    layout = goal.layout
    for index, host in later:
        other = layout.units[index]
        for tally, _ in unit.apart if other is not unit else ():
            if index in tally.weights and tally.domains[host] in tally.domains_of(unit.starts):
                return f"makes way for {other.members[0].id} under rule {tally.rule.name!r}"
        if host in unit.starts and other is not unit:
            return f"makes room on {layout.names[host]} for {other.members[0].id}"
    return "makes way for other moves"


def stranded(goal: Goal) -> Iterator[Stranded]:
    """What is still at fault where the layout is, and what keeps it there."""
    known: dict[Hashable, str] = {}
    seen = set[str]()
    for fault in (*goal.hopeless(), *goal.faults()):
        cause = _fault(goal, fault)
        for unit, n in goal.stranded(fault):
            key: Hashable = unit.index
            if not unit.ties.group and unit.mobility == "free" and not goal.layout.opaque:
                member = unit.members[0]
                if not goal.layout.forked.is_stuck(member):
                    key = (
                        unit.origin,
                        member.demand,
                        member.state,
                        member.requires,
                        member.host_labels,
                    )
            if key not in known:
                known[key] = obstacle(goal, unit)
            if (name := unit.members[n].id) not in seen:
                seen.add(name)
                yield Stranded(name, clipped(f"{cause}, but {known[key]}"))


def _anchor(goal: Goal, member: Resource) -> str | None:
    if member.target is not None:
        return f"{member.id} is already moving to {member.target}"
    if goal.layout.forked.state.host(member.host or "").state == "unknown":
        return f"{member.id} may still be running on {member.host}, whose state is unknown"
    if member.mobility == "pinned":
        cause = f" ({member.pin_reason})" if member.pin_reason else ""
        return f"{member.id} is pinned to {member.host}{cause}"
    return None


def obstacle(goal: Goal, unit: Unit) -> str:
    layout = goal.layout
    place = layout.places[unit.index]
    others = goal.open.copy()
    if place != SPLIT:
        others[place] = False
        for anchor in filter(None, (_anchor(goal, member) for member in unit.members)):
            return anchor
        if unit.mobility == "evacuate-only" and not goal.has_cause(unit):
            return "its mobility is evacuate-only"
    if not others.any():
        unsized = layout.unsized & layout.in_state("online") & ~goal.emptied
        return f"no other host {'with figures ' * bool(unsized.any())}is online"
    forked = layout.forked
    request, chain = forked.request(unit.members[0].id), forked.selector.chain
    hosts, rows = request.hosts, forked.rows[others]
    objections = chain.objections(hosts, request, forked.selector.followers(request))
    distance = np.zeros(len(hosts))
    for objection in objections:
        distance += np.where(objection.rows, 1 + chain.shortfall(hosts, objection), 0)
    if not distance[rows].all():
        return "the plan ends before its move"
    misses = [
        f"{hosts.names[row]}: "
        + " and ".join(chain.reason(hosts, o, row) for o in objections if o.rows[row])
        for row in rows[np.argsort(distance[rows], kind="stable")[:NEAREST]].tolist()
    ]
    rest = [f"{counted(len(rows) - NEAREST, 'more host')}"] if len(rows) > NEAREST else []
    return f"no host takes it ({'; '.join(misses + rest)})"
