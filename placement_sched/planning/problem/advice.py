"""Notes on a plan that tell an operator what to look out for, and what to change."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from placement_sched.audit import present
from placement_sched.cluster.transitions import arrive
from placement_sched.framework.table import Mask
from placement_sched.model.naming import caption
from placement_sched.planning.failures import Resilience
from placement_sched.planning.plan import Stranded
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.quorum import quorum_after
from placement_sched.planning.problem.reasons import named_obstacle, rule_names
from placement_sched.planning.problem.unit import Step, Unit
from placement_sched.scheduling.preemption import VictimSearch, outranks_any
from placement_sched.support.shares import percent
from placement_sched.support.units import describe, format_amount
from placement_sched.support.wording import listed

# A host that a plan fills to this share of a limit gets a warning.
NEARLY_FULL = 0.9
# Of notes of one kind, a plan shows this many.
MOST_NOTES = 5


def on_end_state(
    goal: Goal, waves: list[list[Step]], emptied: Sequence[str], stranded: Sequence[Stranded]
) -> Iterator[str]:
    """Notes on the state after these waves, which is where the layout must be."""
    layout = goal.layout
    if ids := {entry.resource for entry in stranded[:100]}:
        stuck = (unit for unit in layout.units if unit.members[0].id in ids)
        yield from on_allocation(layout, ((unit, goal.open) for unit in stuck))
    targets = sorted({host for wave in waves for _, host in wave})
    if full := list(_nearly_full(layout, targets)):
        yield f"warning: the plan leaves little room: {listed(full, MOST_NOTES)}"
    if over := list(_overflowing(layout, targets)):
        yield f"warning: measured use would not fit: {listed(over, MOST_NOTES)}"
    if waves and (caveats := layout.state.settings.get("caveats")):
        yield from (f"warning: {caveat}" for caveat in caveats.value)
    yield from list(_undone_by_failback(goal))[:MOST_NOTES]
    if emptied and not (quorum := quorum_after(layout.state, emptied)).holds:
        yield f"warning: with {listed(emptied)} switched off, {quorum.why}"


def what_cannot_leave(goal: Goal, host: int) -> tuple[str, bool]:
    """What runs on a host that no other would take even if empty, and whether that is all of it."""
    layout = goal.layout
    units = (layout.units[index] for index in sorted(layout.residents[host]))
    running = [unit for unit in units if any(m.state != "stopped" for m in unit.members)]
    stuck = [unit for unit in running if not (goal.suitable(unit) & ~layout.only(host)).any()]
    if not stuck:
        return "", False
    is_all = len(stuck) == len(running)
    names = listed((caption(member) for unit in stuck for member in unit.members), 4)
    what = "nothing can" if is_all else f"{names} cannot"
    return (
        f"{what} leave {layout.names[host]}, the fullest host: {named_obstacle(goal, stuck[0])}",
        is_all,
    )


def on_eviction(goal: Goal) -> list[str]:
    """Whom to stop for stuck units, where only expendable or lower priorities are in the way."""
    layout, notes = goal.layout, list[str]()
    stuck = [layout.units[index] for fault in goal.remaining() for index in fault.blamed]
    spare = [m.id for unit in layout.units for m in unit.members if m.expendable]
    leaders = [u.members[0] for u in stuck if spare or outranks_any(layout.state, u.members[0])]
    if not leaders:
        return notes
    state, closed = layout.forked.state.copy(), layout.names_of(np.flatnonzero(~goal.open))
    lowest = min(each.priority for each in state.resources.values()) - 1
    for key in spare:
        state.put("resource", key, state.resources[key].replaced(priority=lowest))
    for leader in sorted(leaders, key=lambda each: -each.priority)[:MOST_NOTES]:
        resource = state.resources[leader.id]
        if leader.host and not resource.host:  # it is in an earlier one's way
            continue
        action, avoided = "plan" if resource.host else "place", (*closed, resource.host or "")
        request = layout.selector.request(state, resource, action, exclude=avoided)
        if layout.selector.choose(request) is not None:  # it fits once those named so far are gone
            continue
        if eviction := VictimSearch(layout.selector, state, request).run():
            victims = listed(
                f"{caption(v)} ({'expendable' if v.expendable else f'priority {v.priority}'})"
                for v in eviction.victims
            )
            notes.append(f"{caption(leader)} would fit on {eviction.host} if you stopped {victims}")
            eviction.carry_out(state)
            for mover in (resource, *request.companions):
                state.put("resource", mover.id, arrive(state, mover, eviction.host))
    return notes


def on_allocation(layout: Layout, wishes: Iterable[tuple[Unit, Mask]]) -> Iterator[str]:
    """Say so if it is allocated amounts that keep units off all the hosts they should go to."""
    short: dict[int, Mask] = {}
    for unit, hosts in wishes:
        hosts = hosts & layout.suitable(unit) & ~layout.only(layout.places[unit.index])
        for dim, kind in enumerate(layout.dimensions):
            lacking = layout.free[dim] < unit.load[dim]
            if kind.name == kind.cls and unit.load[dim] and hosts.any() and lacking[hosts].all():
                short[dim] = short.get(dim, hosts) | hosts
    for dim, hosts in sorted(short.items()):
        kind, limit = layout.dimensions[dim], layout.limit[dim, hosts].sum()
        allocated = limit - layout.free[dim, hosts].sum()
        facts = f"{kind.amount(allocated)} allocated of a limit of {kind.amount(limit)}"
        usages = [layout.hosts[host].usage.exact.get(kind.name) for host in np.flatnonzero(hosts)]
        if None not in usages:
            facts += f", and {kind.amount(sum(filter(None, usages)))} measured"
        yield (
            f"assigned {kind.name} is the limit, whatever is in use: the hosts in question "
            f"have {facts}. To allow more, raise overcommit for {kind.name}"
        )


def _nearly_full(layout: Layout, targets: list[int]) -> Iterator[str]:
    for host in targets:
        for dim, kind in enumerate(layout.dimensions):
            limit, free = layout.limit.item(dim, host), layout.free.item(dim, host)
            filled = (
                free < layout.free_at_start.item(dim, host)
                and free <= limit * (1 - NEARLY_FULL) + 1e-6
            )
            if filled and kind.name == kind.cls:
                share = percent(1 - free / limit)
                yield f"{layout.names[host]} at {share} of its {kind.name} limit"


def _overflowing(layout: Layout, targets: list[int]) -> Iterator[str]:
    """The hosts whose measured use, with that of what arrives, would pass their capacity."""
    change: dict[tuple[int, str], float] = {}
    for index in sorted(layout.moved):
        unit, end = layout.units[index], layout.places[index]
        for member, start in zip(unit.members, unit.starts, strict=False):
            for cls in ("cpu", "memory") if member.state != "stopped" else ():
                use = member.usage.get(cls, member.demand[cls])
                change[end, cls] = change.get((end, cls), 0) + use
                change[start, cls] = change.get((start, cls), 0) - use
    for number in targets:
        host = layout.hosts[number]
        for cls in ("cpu", "memory"):
            if (added := change.get((number, cls), 0)) <= 0 or not host.capacity[cls]:
                continue
            guests = (m for i in layout.residents[number] for m in layout.units[i].members)
            total = (
                host.usage[cls] + added
                if cls in host.usage
                else sum(m.usage[cls] for m in guests if m.state != "stopped")
            )
            if total > host.capacity[cls]:
                installed = format_amount(cls, host.capacity[cls])
                yield f"{host.name} at {describe(cls, total)} of {installed}"


def _undone_by_failback(goal: Goal) -> Iterator[str]:
    layout = goal.layout
    for unit in map(layout.units.__getitem__, sorted(layout.moved)):
        member, source = unit.members[0], unit.origin
        ranks = layout.priorities(unit) if source >= 0 and member.ha and member.failback else None
        if ranks is None or goal.unwanted(unit) or layout.hosts[source].state != "online":
            continue
        if ranks[layout.places[unit.index]] < ranks[source]:
            rules = rule_names(unit.ties.host_rules)
            yield (
                f"warning: failback will refuse or undo the move of {caption(member)} "
                f"({rules}), unless {layout.names[source]} is in maintenance or failback is off"
            )


def on_soft_rules(layout: Layout) -> list[str]:
    """The rules that are not strict and that are broken where the layout is."""
    rules = layout.state.index.rules.values()
    soft = {rule.name for rule in rules if rule.enabled and not rule.strict}
    findings = present.findings(layout.forked.state, layout.selector.chain.filters) if soft else ()
    broken = [finding.message for finding in findings if soft.intersection(finding.rules)]
    if len(broken) > MOST_NOTES:
        broken[MOST_NOTES:] = [f"and {len(broken) - MOST_NOTES:,} more"]
    return [f"a soft rule stays broken: {text}" for text in broken]


def failure_of(result: Resilience) -> str:
    """Why a state is not known to survive."""
    if not result.failures:
        return result.notes[0] if result.notes else "the check did not finish"
    return f"losing {listed(result.failures[0].lost)} is fatal ({result.failures[0].reason})"
