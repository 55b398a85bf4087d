"""Quick ways to mend faults, one unit at a time."""

from collections.abc import Callable, Iterable

import numpy as np

from placement_sched.filters import Violation
from placement_sched.framework.table import Floats, Mask
from placement_sched.planning.problem.crew import Crew
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Fault, Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import SPLIT, Step, Unit
from placement_sched.planning.search.regrouping import Picker as Picker
from placement_sched.planning.search.regrouping import Regrouping

# How many hosts to try clearing for one unit, and how many failures in a row end the attempt.
_HOSTS_TO_CLEAR = 12
_PATIENCE = 25
# How many hosts to try for one unit that a violation names.
_HOSTS_TO_TRY = 6


def by_weighers(layout: Layout, unit: Unit, among: Mask) -> int:
    """The host that the scheduler would choose."""
    return layout.numbers[layout.forked.choose(unit.members[0].id, among) or ""]


def tightest(layout: Layout, unit: Unit, among: Mask) -> int:
    """The host that the unit fills best, which keeps large gaps for others."""
    return int(np.where(among, _room_left(layout, unit).sum(axis=0), np.inf).argmin())


def roomiest(layout: Layout, unit: Unit, among: Mask) -> int:
    """The host that would hold the most like the unit."""
    return int(np.where(among, room_for(layout, unit), -np.inf).argmax())


def room_for(layout: Layout, unit: Unit) -> Floats:
    """How many more like the unit each host would hold, fractions included."""
    room: Floats = _room_left(layout, unit).min(axis=0, initial=np.inf)
    return room


def _room_left(layout: Layout, unit: Unit) -> Floats:
    """In each class that the unit asks for, how many more like it each host would hold."""
    asked = unit.load > 0
    return layout.free[asked] / unit.load[asked, None]


def nearest_misses(goal: Goal, unit: Unit) -> list[int]:
    """The hosts that would suit the unit, those that lack the least first."""
    layout, suitable = goal.layout, goal.suitable(unit)
    asked = unit.load > 0
    suitable &= (layout.limit[asked] >= unit.load[asked, None]).all(axis=0)
    lack = np.maximum(1 - _room_left(layout, unit), 0).sum(axis=0)
    for tally in unit.tallies:
        lack += ~tally.allows(unit, layout.places[unit.index])
    if unit.index not in layout.assigned:  # providers, unlike most else, come free with room
        lack += len(layout.free) * ~layout.unopposed(unit, suitable)
    order = np.argsort(lack, kind="stable")
    return [host for host in order[suitable[order]].tolist() if host != layout.places[unit.index]]


def _harm(violations: list[Violation]) -> tuple[int, int]:
    return sum(each.moves for each in violations), sum(len(each.resources) for each in violations)


class Greedy:
    """Moves units on the layout, from wherever they are, and keeps the steps."""

    def __init__(self, goal: Goal, deadline: Deadline, pick: Picker) -> None:
        self.goal, self.layout, self.deadline, self.pick = goal, goal.layout, deadline, pick
        self.steps: list[Step] = []
        self._scarcity = 1 / np.maximum(goal.free_room(), 1)

    def _size(self, index: int) -> float:
        return float(self.layout.units[index].load @ self._scarcity)

    def mend(self, *, postponed: int = 0) -> list[Step]:
        """Move what is at fault, the hardest first; but the `postponed` largest come last."""
        goal, done = self.goal, -1
        # One unit's leaving may let another in.
        while done < len(self.steps) and not self.deadline.is_up():
            done = len(self.steps)
            self.regroup(filter(self._is_adrift, self.stuck_crews()), uproot=goal.repairs)
            misplaced = [fault.suspects[0] for fault in goal.faults() if fault.where is None]
            misplaced.sort(key=lambda index: -self._size(index))
            order = sorted(misplaced[postponed:], key=self._freedom) + misplaced[:postponed][::-1]
            for index in order:
                self.send(index, goal.open)
            # These faults overlap, so each is looked at again when its turn comes.
            for fault in goal.faults() if goal.repairs else ():
                if fault.tally is not None:
                    self._thin_out(fault)
                elif fault.where is not None and fault.is_overload:
                    self._unload(fault.where, goal.excess(fault.where), fault.suspects)
            self._end_violations(self.send)
        return self.steps

    def _is_adrift(self, crew: Crew) -> bool:
        """Whether a gang has yet to settle on a domain."""
        homes = crew.homes(self.layout.place_of, self.goal.dead)
        return not homes or (len(homes) > 1 and self.goal.repairs)

    def regroup(self, crews: Iterable[Crew], *, uproot: bool = True) -> None:
        """Take each gang to a domain that has room for all of it."""
        for crew in crews:
            self.steps += Regrouping(self.goal, self.deadline, self.pick).gather(
                crew, uproot=uproot
            )

    def stuck_crews(self) -> list[Crew]:
        """The gangs of the units that are at fault."""
        faults = self.goal.faults() if self.layout.crews else ()
        return self.layout.crews_of(index for fault in faults for index in fault.blamed)

    def _end_violations(self, send: Callable[[int, Mask], bool]) -> None:
        """Move what the filters complain of, one rule at a time, for as long as that helps."""
        complaints = self.goal.complaints
        for rule in dict.fromkeys(violation.rule for violation in complaints.now()):
            found, tried, failures = complaints.under(rule), set[int](), 0
            best = _harm(found), len(self.steps), self.layout.places.copy()
            while failures < _PATIENCE and not self.deadline.is_up():
                options = ((v, i) for v in found for i in complaints.suspects(v) if i not in tried)
                if (option := next(options, None)) is None:
                    break
                violation, index = option
                tried.add(index)
                if not self.goal.suitable(self.layout.units[index]).any():
                    continue
                after = self._ease(violation, index, _harm(found), send)
                found, failures = (found, failures + 1) if after is None else (after, 0)
                if _harm(found)[0] < best[0][0]:
                    best = _harm(found), len(self.steps), self.layout.places.copy()
            self._take_back(*best[1:])

    def _ease(
        self,
        violation: Violation,
        index: int,
        harm: tuple[int, int],
        send: Callable[[int, Mask], bool],
    ) -> list[Violation] | None:
        """Move one suspect to where it is none. Returns the rule's violations then, if it did."""
        layout, complaints = self.layout, self.goal.complaints
        mark, before, left = len(self.steps), layout.places.copy(), self.goal.open.copy()
        hint = left if violation.towards is None else violation.towards[layout.forked.rows]
        for _ in range(_HOSTS_TO_TRY):
            if not (send(index, left & hint) or (hint is not left and send(index, left))):
                break
            after = complaints.under(violation.rule)
            is_clear = all(index not in complaints.suspects(each) for each in after)
            if _harm(after) < harm or (_harm(after)[0] == harm[0] and is_clear):
                return after
            left[layout.places[index]] = False
            self._take_back(mark, before)
        return None

    def _take_back(self, mark: int, places: list[int]) -> None:
        """Undo the steps from number `mark` on. The units were at these places before them."""
        sources = []
        for index, host in self.steps[mark:]:
            sources.append(Step(index, places[index]))
            places = places if len(sources) > 1 else places.copy()
            places[index] = host
        for step in reversed(sources):
            self.layout.move(*step)
        del self.steps[mark:]

    def _freedom(self, index: int) -> int:
        """How many hosts take the unit, counted up to 2: those with hardly a choice go first."""
        if self.deadline.is_up():
            return 0
        unit = self.layout.units[index]
        return min(int(np.count_nonzero(self.goal.fits(unit))), 1 if unit.crews else 2)

    def send(self, index: int, among: Mask) -> bool:
        """Move a unit to one of these hosts, if any takes it."""
        if self.deadline.is_up():
            return False
        unit = self.layout.units[index]
        targets = self.goal.targets(unit, among)
        if not targets.any():
            return False
        joinable = [host for host in unit.starts if targets[host]]
        if self.layout.places[index] == SPLIT and joinable:
            host = min(joinable, key=lambda h: (unit.cost(SPLIT, h), *unit.arrival(SPLIT, h)[::-1]))
        else:
            host = self.pick(self.layout, unit, targets)
        self.layout.move(index, host)
        self.steps.append(Step(index, host))
        return True

    def _thin_out(self, fault: Fault) -> None:
        """Move units out of a crowded domain, first those whose leaving mends the most."""
        goal, layout, tally, domain = self.goal, self.layout, fault.tally, fault.where
        assert tally is not None and domain is not None

        def usefulness(index: int) -> tuple[float, ...]:
            unit, place = layout.units[index], layout.places[index]
            crowded = sum(t.counts[t.domains.item(place)] > t.wanted for t in unit.tallies)
            relieves = bool(unit.load[goal.excess(place) > 0].any())
            return (len(unit.members) / max(crowded + relieves, 1), *goal.reluctance(index))

        for index in sorted(fault.suspects, key=usefulness):
            if index in goal.inside(tally, domain) and goal.surplus(tally, domain) > 0:
                self.send(index, goal.open)

    def _unload(self, host: int, excess: Floats, candidates: list[int]) -> bool:
        """Move a few of the candidates off the host. True if that frees the whole excess."""
        goal, layout = self.goal, self.layout
        shares = goal.shares(host, layout.residents[host].intersection(candidates))
        while chosen := goal.cover(excess, shares):
            for index in chosen:
                load = shares.pop(index)
                if not self.send(index, ~layout.only(host)):
                    break
                excess = excess - load
            if self.deadline.is_up():
                break
        return not (excess > 0).any()

    def make_room(self) -> list[Step]:
        """For each unit that is still stuck, move bystanders off a host that would suit it.

        If that does not help a gang, it goes to another domain.
        """
        failures = 0
        blamed = [i for fault in self.goal.faults() if not fault.violation for i in fault.blamed]
        for index in sorted(blamed, key=self._size):
            if failures == _PATIENCE or self.deadline.is_up():
                break
            if self.goal.repairs and all(index not in f.blamed for f in self.goal.faults()):
                continue
            failures = 0 if self._force_in(index, self.goal.open) else failures + 1
        self._end_violations(self._force_in)
        self.regroup(self.stuck_crews())
        return self.mend()

    def _force_in(self, number: int, among: Mask) -> bool:
        """Try clearing a few of these hosts for a unit, and keep the way with the fewest moves."""
        layout, mark, unit = self.layout, len(self.steps), self.layout.units[number]
        best: tuple[int, list[Step]] | None = None
        for host in [h for h in nearest_misses(self.goal, unit) if among[h]][:_HOSTS_TO_CLEAR]:
            before = layout.places.copy()
            arrived = self.clear(unit, host) and self.send(unit.index, layout.only(host))
            steps, self.steps[mark:] = self.steps[mark:], []
            cost = sum(layout.units[index].cost(before[index], to) for index, to in steps)
            if arrived and (best is None or cost < best[0]):
                best = cost, steps
            for index, _ in reversed(steps):
                layout.move(index, before[index])
            if best and best[0] <= len(unit.members) + 1:
                break
        if best is None:
            return False
        for step in best[1]:
            layout.move(*step)
        self.steps += best[1]
        return True

    def clear(self, unit: Unit, host: int) -> bool:
        """Move other units away until the host has room for this one."""
        goal, layout, place = self.goal, self.layout, self.layout.places[unit.index]
        for tally in unit.tallies:
            domain = tally.domains.item(host)
            for index in sorted(goal.inside(tally, domain), key=goal.reluctance):
                if index != unit.index and not tally.allows(unit, place)[host]:
                    self.send(index, tally.domains != domain)
        arrival = unit.arrival(place, host)
        lack = np.where(arrival > 0, arrival - layout.free[:, host], 0)
        return self._unload(host, lack, sorted(layout.residents[host] - goal.frozen - {unit.index}))
