"""What planners move. Hosts and units go by their numbers, in order of name."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from placement_sched.cluster.rules.ties import Ties
from placement_sched.filters.constraints import DomainLimit
from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.model import Resource

if TYPE_CHECKING:
    from placement_sched.planning.problem.crew import Crew

# A place is the number of a host, or one of these two.
# The place of a group whose members are still on several hosts.
SPLIT = -1
# The place of a newcomer that has no host yet.
NOWHERE = -2


class Step(NamedTuple):
    """Every member of the unit that is not on the host goes there."""

    unit: int
    host: int


@dataclass(eq=False, slots=True)
class Unit:
    """A resource, or a group that moves as one. One that is moving counts as at its target."""

    index: int
    members: tuple[Resource, ...]
    ties: Ties
    # The host of each member before the plan; empty for a newcomer.
    starts: tuple[int, ...]
    # The room that each member takes in each dimension of the layout, and that all take together.
    loads: tuple[Floats, ...]
    load: Floats
    # Its place before the plan.
    origin: int
    # The hosts that moves under way are leaving. They stay taken throughout a plan.
    trail: tuple[int, ...]
    # That of the least mobile member.
    mobility: str
    # The limits per domain that it falls under.
    tallies: tuple["Tally", ...] = ()
    # The gangs that it is in.
    crews: tuple["Crew", ...] = ()

    def spots(self, place: int) -> tuple[int, ...]:
        """The host of each member, when the unit is at this place."""
        return self.starts if place < 0 else (place,) * len(self.members)

    def movers(self, place: int, target: int) -> list[int]:
        """Which members a step from `place` to `target` moves."""
        if place == SPLIT:
            return [n for n, host in enumerate(self.starts) if host != target]
        return [] if place == target else list(range(len(self.members)))

    def cost(self, place: int, target: int) -> int:
        """How many resources a step from `place` to `target` moves."""
        if place == SPLIT:
            return len(self.starts) - self.starts.count(target)
        return 0 if place == target else len(self.members)

    def parts(self, place: int) -> dict[int, Floats]:
        """By host, the room that it takes when it is at this place."""
        if place >= 0:
            return {place: self.load}
        parts: dict[int, Floats] = {}
        for host, load in zip(self.starts, self.loads, strict=False):
            parts[host] = parts[host] + load if host in parts else load
        return parts

    def arrival(self, place: int, target: int) -> Floats:
        """The room that a step needs on its target."""
        return self.load - self.parts(place).get(target, 0.0)


class Tally:
    """A limit per domain, with how many of its members each domain holds now."""

    def __init__(self, limit: DomainLimit, domains: Rows, *, binds: bool) -> None:
        self.name, self.across, self.mend = limit.name, limit.across, limit.mend
        self.binds = binds
        # A domain with more than `wanted` members is crowded, and no move may take it past `most`.
        self.wanted, self.most = limit.most, limit.most if binds else len(limit.members)
        # The domain of each host.
        self.domains = domains
        # By unit, how many members it counts for.
        self.weights: dict[int, int] = {}
        self.counts: Counter[int] = Counter()

    def domains_of(self, hosts: Iterable[int]) -> set[int]:
        return {self.domains.item(host) for host in hosts}

    def held(self, unit: Unit, place: int) -> set[int]:
        """The domains in which the unit counts when it is at this place."""
        return self.domains_of((*unit.spots(place), *unit.trail))

    def count(self, unit: Unit, place: int, sign: int) -> None:
        """Add the unit to the counts (`sign` 1), or take it out (-1)."""
        for domain in self.held(unit, place):
            self.counts[domain] += sign * self.weights[unit.index]
            if not self.counts[domain]:
                del self.counts[domain]

    def crowding(self, unit: Unit, place: int) -> Floats:
        """For each host, how many members of other units share its domain."""
        counts = np.zeros(len(self.domains))
        counts.put(list(self.counts), list(self.counts.values()))
        for domain in self.held(unit, place):
            counts[domain] -= self.weights[unit.index]
        return counts if self.across is None else counts[self.domains]

    def allows(self, unit: Unit, place: int) -> Mask:
        """The hosts whose domain has room for the unit, when it comes from this place."""
        return self.crowding(unit, place) <= self.most - self.weights[unit.index]
