"""What a plan has to achieve, and how far the layout is from it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from placement_sched.filters import Violation
from placement_sched.framework.table import Floats, Mask
from placement_sched.planning.problem.complaints import Complaints
from placement_sched.planning.problem.crew import Crew
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import NOWHERE, SPLIT, Step, Tally, Unit

# The `where` of a fault that a filter named.
ANYWHERE = -1
# What it costs, in moves, to take a gang out of its domain: any plan that spares it is better.
UPROOTING = 100_000


class Fault(NamedTuple):
    """One thing that is wrong: a misplaced unit, a crowded domain, an overload or a violation."""

    # None for a misplaced unit. With a `tally`, the crowded domain. With a `violation`, `ANYWHERE`.
    # Otherwise the overloaded host.
    where: int | None
    tally: Tally | None
    # The units whose leaving would help, and a few of them whose leaving would do.
    suspects: list[int]
    blamed: list[int]
    # No fewer moves can end it.
    least_moves: int
    violation: Violation | None = None

    @property
    def is_overload(self) -> bool:
        return self.where is not None and self.tally is None and self.violation is None


class Goal:
    """Says what is wrong and which steps are allowed. The search does the rest.

    This one empties some hosts and places the layout's newcomers. If it `repairs`, it also mends
    what filters call a fault. Subclass it to change `misplaced`, `open_to` or `may_leave`.

    A legal step never makes a new fault of a stated kind, so only those of the start are watched.
    Filters are asked afresh for their violations. Units that provably never move are `frozen`,
    and the faults that they make by themselves are `hopeless`.
    """

    # Whether units that are not at fault may move to make room.
    moves_bystanders = True

    def __init__(
        self, layout: Layout, emptied: Iterable[str] = (), *, repairs: bool = False
    ) -> None:
        self.layout, self.repairs = layout, repairs
        self.emptied = layout.among(emptied)
        self.open = layout.open & ~self.emptied
        # The hosts whose resources are down, and so tie no gang to a domain.
        self.dead = layout.offline | self.emptied if layout.recovering else layout.offline
        self._roots: dict[Crew, int | None] = {}
        self.frozen: set[int] = set()
        # Hosts that take no unit with this load, or a larger one.
        self.bans: list[tuple[int, Floats]] = []
        self._unwanted: dict[int, dict[int, str]] = {}
        self._mended = np.array([dim.mend for dim in layout.dimensions], np.bool_)
        # By the ties of its group, the newcomer that is to join a placed unit.
        self._joiners = {unit.ties: unit.index for unit in layout.newcomers if unit.ties.together}
        evacuees = {
            index for host in np.flatnonzero(self.emptied) for index in layout.residents[host]
        }
        watched = evacuees.union(unit.index for unit in layout.newcomers)
        if repairs:
            is_sound = layout.suitability.is_sound
            watched.update(u.index for u in layout.units if u.origin == SPLIT or not is_sound(u))
        self._watched = [index for index in sorted(watched) if self.misplaced(layout.units[index])]
        self._crowds: list[tuple[Tally, int]] = []
        self._overloads: list[int] = []
        self.complaints = Complaints(layout, set(self._watched) if repairs else None)
        if repairs:
            mended = (tally for tally in layout.tallies if tally.mend)
            self._crowds = [
                (t, d) for t in mended for d, n in sorted(t.counts.items()) if n > t.wanted
            ]
            over = ((layout.free + layout.overload_offset)[self._mended] < 0).any(axis=0)
            over &= layout.online & ~self.emptied & ~layout.unsized
            self._overloads = np.flatnonzero(over).tolist()

    def unwanted(self, unit: Unit) -> dict[int, str]:
        """The hosts that the unit starts on although a filter wants it off them, with why."""
        if (found := self._unwanted.get(unit.index)) is None:
            found = self._unwanted[unit.index] = self.layout.suitability.faults(unit)
        return found

    def misplaced(self, unit: Unit) -> list[int]:
        """Which of the unit's members cannot stay, wherever other units are."""
        if (place := self.layout.places[unit.index]) == NOWHERE:
            return list(range(len(unit.members)))
        spots = unit.spots(place)
        good = [host for host in spots if not self.emptied[host]]
        if self.repairs:
            good = [host for host in good if host not in self.unwanted(unit)]
        if self.repairs and good:
            anchors = [
                h for h, m in zip(spots, unit.members, strict=True) if m.mobility == "pinned"
            ]
            good = [max(good, key=lambda host: (host in anchors, spots.count(host)))]
        return [n for n, host in enumerate(spots) if host not in good]

    def may_leave(self, unit: Unit) -> bool:
        """Whether the plan may take it from where it is. Pins are left to the chain."""
        if unit.index in self.frozen:
            return False
        if unit.origin == NOWHERE:
            return self.layout.places[unit.index] == NOWHERE
        if self._joiners and self._joiners.get(unit.ties) in self.layout.moved:
            return False
        if not self.moves_bystanders:
            return bool(self.misplaced(unit))
        if all(member.mobility != "evacuate-only" for member in unit.members):
            return True
        return self.has_cause(unit)

    def has_cause(self, unit: Unit) -> bool:
        """Whether even an evacuate-only unit may leave where it is."""
        place = self.layout.places[unit.index]
        if self._breaks_rule(unit) or self.emptied[place]:
            return True
        return self.layout.hosts[place].state != "online"

    def _breaks_rule(self, unit: Unit) -> bool:
        place = self.layout.places[unit.index]
        if place == SPLIT or place in self.unwanted(unit):
            return True
        if place == unit.origin and unit.index in self.complaints.first_suspects:
            return True
        return any(self.surplus(t, t.domains.item(place)) > 0 for t in unit.tallies)

    def open_to(self, unit: Unit) -> Mask:
        """The hosts that this goal lets the unit go to. Do not change the mask."""
        mask = self.open.copy() if self.bans else self.open
        for host, load in self.bans:
            mask[host] &= not (unit.load >= load).all()
        return mask

    def ban(self, step: Step) -> None:
        """Allow no step like this one from now on."""
        self.bans.append((step.host, self.layout.units[step.unit].load))

    def suitable(self, unit: Unit) -> Mask:
        """A new mask of where the unit could go if other units made way."""
        return self.layout.suitable(unit) & self.open_to(unit) & self.may_leave(unit)

    def fits(self, unit: Unit) -> Mask:
        """A new mask of where the unit can go now, unless an opaque filter objects."""
        if not self.may_leave(unit):
            return np.zeros(len(self.open), np.bool_)
        return self.layout.fits(unit) & self.open_to(unit)

    def targets(self, unit: Unit, among: Mask | bool = True) -> Mask:
        """A new mask of where the unit can go now, of these hosts or of all."""
        return self.layout.unopposed(unit, self.fits(unit) & among)

    def admits(self, index: int, host: int) -> bool:
        """Whether the step is legal now."""
        unit = self.layout.units[index]
        return bool(self.fits(unit)[host]) and self.layout.is_unopposed(unit, host)

    def admits_together(self, steps: list[Step]) -> bool:
        """Whether these steps are legal as one, which is how a gang changes domain."""
        units = self.layout.units
        suits = all(self.suitable(units[index])[host] for index, host in steps)
        return suits and self.layout.passes_together(steps, self.layout.passes)

    def root(self, crew: Crew) -> int | None:
        """The domain that a gang starts in, if it is just one and the gang must leave it as one."""
        if crew not in self._roots:
            held = list(filter(None, (crew.held(u, u.origin, self.dead) for u in crew.units)))
            homes = set[int]().union(*held)
            self._roots[crew] = homes.pop() if len(homes) == 1 < len(held) else None
        return self._roots[crew]

    def uprooted(self) -> int:
        """How many gangs have left their root."""
        layout = self.layout
        return sum(
            self.root(crew) not in (None, *crew.homes(layout.place_of, self.dead))
            for crew in layout.crews_of(layout.moved)
        )

    def faults(self) -> list[Fault]:
        """What moving could still mend. No unit is blamed twice."""
        found = self._faults(self.frozen, set())
        if violations := self.complaints.now():
            blamed = {index for fault in found for index in fault.blamed}
            for violation in violations:
                found.append(self._violated(violation, blamed))
                blamed.update(found[-1].blamed)
        return found

    def _violated(self, violation: Violation, blamed: set[int]) -> Fault:
        units, chosen = self.layout.units, []
        named = self.complaints.suspects(violation)
        left = violation.moves - sum(
            len(units[index].members) for index in blamed.intersection(named)
        )
        for index in sorted(named, key=self.frozen.__contains__):
            if left > 0 and index not in blamed:
                chosen.append(index)
                left -= len(units[index].members)
        suspects = [index for index in named if index not in self.frozen]
        return Fault(ANYWHERE, None, suspects, chosen, violation.moves, violation)

    def hopeless(self) -> list[Fault]:
        """What would be wrong even if every unit that is not frozen were gone."""
        if not self.frozen:
            return []
        return self._faults(set(), set(range(len(self.layout.units))) - self.frozen)

    def remaining(self) -> list[Fault]:
        """All that is wrong where the layout is, whether or not moving could mend it."""
        return [*self.hopeless(), *self.faults()]

    def _faults(self, fixed: set[int], gone: set[int]) -> list[Fault]:
        """The faults, if the `fixed` units cannot be blamed and the `gone` ones have left."""
        layout, found = self.layout, []
        for index in self._watched:
            unit = layout.units[index]
            if index not in fixed and index not in gone and (members := self.misplaced(unit)):
                found.append(Fault(None, None, [index], [index], self._least(unit, members)))
        # A misplaced unit has to move in any case, which may end other faults for free.
        gone = gone | {fault.suspects[0] for fault in found}
        blamed = set(gone)
        for fault in self._crowded(fixed, gone, blamed):
            found.append(fault)
            blamed.update(fault.blamed)
        for host in self._overloads:
            found += self._overloaded(host, fixed, gone, blamed)
        return found

    def _least(self, unit: Unit, members: list[int]) -> int:
        if self.layout.places[unit.index] != SPLIT:
            return len(members)
        costs = [unit.cost(SPLIT, host) for host in unit.starts if self.suitable(unit)[host]]
        return min(costs, default=len(unit.members))

    def inside(self, tally: Tally, domain: int) -> list[int]:
        """The rule's units that are in the domain, not counting those on their way out."""
        layout, found = self.layout, set[int]()
        if tally.counts[domain]:
            for host in np.flatnonzero(tally.domains == domain).tolist():
                found |= tally.weights.keys() & layout.residents[host]
        return sorted(found)

    def surplus(self, tally: Tally, domain: int) -> int:
        """How many members the domain has too many."""
        return sum(tally.weights[index] for index in self.inside(tally, domain)) - tally.wanted

    def _crowded(self, fixed: set[int], gone: set[int], blamed: set[int]) -> Iterator[Fault]:
        units = self.layout.units
        for tally, domain in self._crowds:
            inside = [index for index in self.inside(tally, domain) if index not in gone]
            suspects = [index for index in inside if index not in fixed]
            surplus = sum(tally.weights[index] for index in inside) - tally.wanted
            if surplus <= 0 or not suspects:
                continue
            # A rule may count members that do not exist, so its weights are not moves.
            rates = (len(units[index].members) / tally.weights[index] for index in suspects)
            surplus = min(surplus, sum(tally.weights[index] for index in suspects))
            least = int(np.ceil(surplus * min(rates) - 1e-9))
            chosen = []
            for index in sorted(suspects, key=lambda i: (i not in blamed, self.reluctance(i))):
                if surplus > 0:
                    surplus -= tally.weights[index]
                    if index not in blamed:
                        chosen.append(index)
            yield Fault(domain, tally, suspects, chosen, least)

    def reluctance(self, index: int) -> tuple[int, ...]:
        """A sort key: of units that would do equally well, move the one that sorts first."""
        unit = self.layout.units[index]
        return (unit.mobility == "pinned", len(unit.members), *self.layout.burden(unit), index)

    def excess(self, host: int) -> Floats:
        """By how much the host is over its limits, once moves under way have ended."""
        excess: Floats = -(self.layout.free[:, host] + self.layout.overload_offset[:, host])
        return excess * self._mended

    def free_room(self) -> Floats:
        """In each dimension, what the open hosts have free together."""
        room: Floats = np.maximum(self.layout.free[:, self.open], 0).sum(axis=1)
        return room

    def shares(self, host: int, indexes: Iterable[int]) -> dict[int, Floats]:
        """The room that each of these units takes on the host."""
        layout = self.layout
        return {i: layout.units[i].parts(layout.places[i])[host] for i in sorted(indexes)}

    def _overloaded(
        self, host: int, fixed: set[int], gone: set[int], blamed: set[int]
    ) -> Iterator[Fault]:
        if not (self.excess(host) > 0).any():
            return
        residents, units = self.layout.residents[host], self.layout.units
        excess = self.excess(host) - sum(self.shares(host, residents & gone).values())
        shares = self.shares(host, residents - gone - fixed)
        excess = np.minimum(excess, sum(shares.values()))
        shares = {i: load for i, load in shares.items() if load[excess > 0].any()}
        if not shares:
            return
        loads = np.array([load for i in shares for load in units[i].loads])
        largest_first = np.cumsum(-np.sort(-loads, axis=0), axis=0)
        least = int((largest_first < excess).sum(axis=0).max()) + 1
        left = excess - sum(load for i, load in shares.items() if i in blamed)
        chosen = self.cover(left, {i: load for i, load in shares.items() if i not in blamed})
        yield Fault(host, None, list(shares), chosen, least)

    def cover(self, excess: Floats, shares: dict[int, Floats]) -> list[int]:
        """A few units whose shares add up to the excess, or as near as they come."""
        indexes, chosen = sorted(shares, key=self.reluctance), list[int]()
        if not indexes:
            return chosen
        loads, excess = np.array([shares[index] for index in indexes]), excess.copy()
        sizes = np.array([len(self.layout.units[index].members) for index in indexes])
        while (over := excess > 0).any():
            relief = np.minimum(loads[:, over] / excess[over], 1).sum(axis=1) / sizes
            if not relief[best := int(relief.argmax())]:
                break
            chosen.append(indexes[best])
            excess -= loads[best]
            loads[best] = 0
        return chosen

    def stranded(self, fault: Fault) -> Iterator[tuple[Unit, int]]:
        """The members that the fault leaves stranded."""
        for unit in map(self.layout.units.__getitem__, fault.blamed):
            members = self.misplaced(unit) if fault.where is None else range(len(unit.members))
            yield from ((unit, member) for member in members)

    def count(self, faults: Iterable[Fault]) -> int:
        """How many resources these faults leave stranded."""
        return sum(1 for fault in faults for _ in self.stranded(fault))


def suspects_of(faults: list[Fault]) -> set[int]:
    return {index for fault in faults for index in fault.suspects}


def least_moves(faults: list[Fault]) -> int:
    """A lower bound on the moves that end all of these: the sum over some that share no suspect."""
    total, counted = 0, set[int]()
    for fault in sorted(faults, key=lambda fault: -fault.least_moves):
        if counted.isdisjoint(fault.suspects):
            total += fault.least_moves
            counted.update(fault.suspects)
    return total
