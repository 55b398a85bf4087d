"""Which of the source's gaps an answer depends on."""

import itertools

from placement_sched.framework.table import Mask
from placement_sched.model import Gap
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.scheduling.gaps import hiding_members


def hiding_room(layout: Layout, hosts: Mask) -> list[Gap]:
    """The gaps that hide what any of these hosts holds."""
    return layout.state.gaps("room", itertools.compress(layout.names, hosts))


def hiding_failovers(layout: Layout) -> list[Gap]:
    """The gaps that hide what a loss would displace."""
    return hiding_room(layout, layout.in_state("online", "maintenance"))


def unforeseen(gap: Gap) -> str:
    """The note on an answer that could not count all that a loss would displace."""
    return f"warning: a loss may do more harm than is foreseen: {gap.text}"


def behind_plan(goal: Goal) -> list[Gap]:
    """The gaps without which a plan that ends where the layout is might be judged otherwise."""
    layout, state = goal.layout, goal.layout.state
    if "gaps" not in state.settings:
        return []
    # What nobody sees stays behind, and what it overloads or breaks goes unmended.
    hosts, any_rule = goal.emptied | (layout.online & goal.repairs), goal.repairs
    stuck = [layout.units[index] for fault in goal.remaining() for index in fault.blamed]
    pinned = (m.id for unit in stuck if unit.mobility == "pinned" for m in unit.members)
    # Unless a pin settles the matter, a way out may lie in what is hidden.
    if stuck and all(state.gaps("rules", [key]) for key in pinned):
        hosts, any_rule = hosts | goal.open, True
        for gap in hiding_members(state, (member.id for unit in stuck for member in unit.members)):
            hosts |= state.hosts.among(gap.hosts)
    placed = (member.id for unit in layout.units if unit.starts for member in unit.members)
    return hiding_room(layout, hosts) + state.gaps("rules", placed if any_rule else ())
