"""From where units should end up to steps that are safe one after another."""

from collections import Counter
from collections.abc import Iterable

from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.unit import Step


def in_order(goal: Goal, wanted: Iterable[Step]) -> tuple[list[Step], list[Step]]:
    """Make as many of these steps as can be, one for each unit. Returns them, and the rest.

    A unit that arrives too early can take room that another needed to pass through. So those go
    first that can harm nobody, and then those whose leaving somebody waits for.
    """
    layout, done, waiting = goal.layout, list[Step](), list(wanted)

    def sources(step: Step) -> set[int]:
        return set(layout.units[step.unit].spots(layout.places[step.unit])) - {step.host}

    outgoing = Counter(host for step in waiting for host in sources(step))
    incoming = Counter(step.host for step in waiting)
    tiers = (
        lambda step: not outgoing[step.host],
        lambda step: any(incoming[host] for host in sources(step)),
        lambda step: True,
    )
    tier = 0
    while waiting and tier < len(tiers):
        left = []
        for step in waiting:
            if tiers[tier](step) and goal.admits(*step):
                outgoing.subtract(sources(step))
                incoming[step.host] -= 1
                layout.move(*step)
                done.append(step)
            else:
                left.append(step)
        if len(left) == len(waiting) and tier == len(tiers) - 1:
            for step in _joint(goal, left) if layout.crews else ():
                outgoing.subtract(sources(step))
                incoming[step.host] -= 1
                layout.move(*step)
                done.append(step)
                left.remove(step)
        tier = 0 if len(left) < len(waiting) else tier + 1
        waiting = left
    return done, waiting


def _joint(goal: Goal, waiting: list[Step]) -> list[Step]:
    """Some of these steps that take a gang to a new domain, and are legal as one."""
    layout, hosts = goal.layout, dict(waiting)
    for crew in layout.crews_of(hosts):
        movers = [unit.index for unit in crew.anchors(layout.places, goal.dead)]
        if len(movers) > 1 and hosts.keys() >= set(movers):
            steps = [Step(index, hosts[index]) for index in movers]
            ends = {crew.domains.item(host) for _, host in steps}
            is_new = len(ends) == 1 and ends.isdisjoint(crew.homes(layout.place_of, goal.dead))
            if is_new and goal.admits_together(steps):
                return steps
    return []


def shortened(goal: Goal, steps: list[Step]) -> list[Step]:
    """The same end with each unit moved once at most, if an order for that is easily found."""
    layout, ends = goal.layout, dict(steps)
    if len(ends) < len(steps):
        layout.replay(())
        direct = (Step(*end) for end in ends.items() if end[1] != layout.units[end[0]].origin)
        done, stuck = in_order(goal, direct)
        steps = steps if stuck else done
    layout.replay(steps)
    return steps
