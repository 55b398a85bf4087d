"""Find hosts in one domain for all of a gang."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from placement_sched.framework.table import Mask
from placement_sched.planning.problem.crew import NO_DOMAIN, Crew
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import Step, Unit
from placement_sched.planning.search.ordering import in_order

# Chooses one of the hosts that a unit may move to.
Picker = Callable[[Layout, Unit, Mask], int]

# How many domains to try for one gang, and how many trial steps each may take beyond one pass.
_DOMAINS_TRIED, _EFFORT = 40, 300


class Arrangements:
    """Ways to give each of some units a host, tried on the layout and taken back."""

    def __init__(self, layout: Layout, effort: int) -> None:
        self._layout = layout
        # In trial steps. Below 0, some ways were not tried.
        self.effort = effort

    def find(
        self, units: Sequence[Unit], hosts_for: Callable[[Unit], Iterable[int]], most: float
    ) -> list[list[Step]]:
        layout, found = self._layout, list[list[Step]]()
        sources = [layout.places[unit.index] for unit in units]
        options = [iter(hosts_for(units[0]))]
        while options:
            at = len(options) - 1
            if layout.places[units[at].index] != sources[at]:
                layout.move(units[at].index, sources[at])
            if len(found) >= most or self.effort < 0 or (host := next(options[at], None)) is None:
                options.pop()
                continue
            self.effort -= 1
            layout.move(units[at].index, host)
            if len(options) < len(units):
                options.append(iter(hosts_for(units[at + 1])))
            else:
                found.append([Step(unit.index, layout.places[unit.index]) for unit in units])
        return found


class Regrouping:
    """Takes gangs to a domain with room for them, from wherever the layout has them."""

    def __init__(self, goal: Goal, deadline: Deadline, pick: Picker) -> None:
        self._goal, self._layout, self._deadline, self._pick = goal, goal.layout, deadline, pick

    def gather(self, crew: Crew, *, uproot: bool) -> list[Step]:
        """Make steps after which the gang is in one domain and nobody in it is misplaced.

        Units that could stay move only with `uproot`. No steps means that no way was found.
        """
        goal, layout = self._goal, self._layout
        leaving = [unit for unit in crew.units if goal.misplaced(unit)]
        # The domains of the rest. Except in a repair, one that is down need not follow.
        following = crew.units if goal.repairs else crew.anchors(layout.places, goal.dead)
        where = {u: {crew.domains.item(h) for h in u.spots(layout.place_of(u))} for u in following}
        for unit in leaving:
            where.pop(unit, None)
        domains = self._domains(crew, leaving, where) if leaving or where else ()
        for domain in itertools.islice(domains, _DOMAINS_TRIED):
            uprooted = [unit for unit, held in where.items() if held != {domain}]
            movers = [*leaving, *uprooted]
            if self._deadline.is_up() or not movers:
                break
            if uprooted and not (uproot and all(map(goal.may_leave, uprooted))):
                continue
            if steps := self._fill(crew, movers, domain):
                return steps
        return []

    def _domains(
        self, crew: Crew, leaving: list[Unit], where: dict[Unit, set[int]]
    ) -> Iterator[int]:
        """First those where most of the gang is, and then as the picker likes them."""
        goal, layout = self._goal, self._layout
        spots = [h for unit in crew.units for h in unit.spots(layout.places[unit.index])]
        kept = [d for unit, domains in where.items() for d in domains for _ in unit.members]
        homes = sorted(
            set(crew.domains[spots].tolist()) - {NO_DOMAIN}, key=lambda d: -kept.count(d)
        )
        yield from homes
        movers = [*leaving, *where]
        largest = max(movers, key=lambda unit: unit.load.tolist())
        left = goal.fits(largest) & ~crew.hosts_in([*homes, NO_DOMAIN]) & self._roomy(crew, movers)
        left = layout.unopposed(largest, left, gangs=False)
        while left.any():
            yield (domain := crew.domains.item(self._pick(layout, largest, left)))
            left &= crew.domains != domain

    def _roomy(self, crew: Crew, movers: list[Unit]) -> Mask:
        """The hosts whose domain might hold all of these, going by sums."""
        loads, domains = np.array([unit.load for unit in movers]), crew.domains - NO_DOMAIN
        free = np.maximum(self._layout.free, 0) * self._goal.open
        smallest = loads.min(axis=0)
        slots = (free[smallest > 0] // smallest[smallest > 0, None]).min(
            axis=0, initial=len(movers)
        )
        roomy: Mask = np.bincount(domains, slots) >= len(movers)
        for room, total in zip(free, loads.sum(axis=0), strict=True):
            roomy &= np.bincount(domains, room) >= total
        return roomy[domains]

    def _fill(self, crew: Crew, movers: list[Unit], domain: int) -> list[Step]:
        goal, layout = self._goal, self._layout
        scarcity = 1 / np.maximum(goal.free_room(), 1)
        order = sorted(movers, key=lambda unit: -float(unit.load @ scarcity))
        sources = {unit.index: layout.places[unit.index] for unit in movers}

        def hosts_for(unit: Unit) -> Iterator[int]:
            left = goal.fits(unit) & (crew.domains == domain)
            for other in unit.crews:  # a gang within this one follows the first of it that was sent
                there = (u for u in other.units if sources.get(u.index) != layout.places[u.index])
                homes = {d for u in there for d in other.held(u, layout.places[u.index], goal.dead)}
                left &= other.hosts_in(homes) if homes else other.domains != NO_DOMAIN
            left = layout.unopposed(unit, left, gangs=False)
            while left.any():
                yield (host := self._pick(layout, unit, left))
                left[host] = False

        for wanted in Arrangements(layout, len(order) + _EFFORT).find(order, hosts_for, 1):
            done, stuck = in_order(goal, wanted)
            if not stuck:
                return done
            for index, _ in reversed(done):
                layout.move(index, sources[index])
        return []


def joint_steps(goal: Goal, crew: Crew, effort: int) -> tuple[list[list[Step]], int]:
    """Every legal way to take the gang to a new domain as one, and the effort that is left."""
    layout, search = goal.layout, Arrangements(goal.layout, effort)
    movers, found = crew.anchors(layout.places, goal.dead), list[list[Step]]()
    if len(movers) < 2 or not all(map(goal.may_leave, movers)):
        return [], effort
    homes = crew.homes(layout.place_of, goal.dead)
    for domain in sorted(set(crew.domains[goal.fits(movers[0])].tolist()) - {NO_DOMAIN, *homes}):

        def hosts_for(unit: Unit, domain: int = domain) -> list[int]:
            return np.flatnonzero(goal.fits(unit) & (crew.domains == domain)).tolist()

        for steps in search.find(movers, hosts_for, np.inf):
            search.effort -= 6 * len(steps)
            if search.effort >= 0 and goal.admits_together(steps):
                found.append(steps)
    return found, search.effort
