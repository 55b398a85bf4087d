"""What planners move, and what rules count. Hosts and units are numbers, in order of name."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from placement_sched.cluster.rules.ties import Ties
from placement_sched.framework.table import Floats, Rows
from placement_sched.model import AntiAffinity, Resource, Rule

# The place of a group whose members are still on several hosts.
SPLIT = -1


class Step(NamedTuple):
    """Every member of the unit that is not on the host goes there."""

    unit: int
    host: int


@dataclass(eq=False, slots=True)
class Unit:
    """A resource, or a group. One that is moving already counts as being at its target."""

    index: int
    members: tuple[Resource, ...]
    ties: Ties
    # Where each member is before the plan, and the room that it takes by class.
    starts: tuple[int, ...]
    loads: tuple[Floats, ...]
    load: Floats
    # The one host of all members before the plan, or SPLIT.
    origin: int
    # The hosts that moves under way are leaving. They stay taken throughout a plan.
    trail: tuple[int, ...]
    # The least mobile member's.
    mobility: str
    # Strict anti-affinity, and rules that are not strict: each with how many members it counts.
    apart: tuple[tuple["Tally", int], ...] = ()
    soft: tuple[tuple["Tally", int], ...] = ()

    def spots(self, place: int) -> tuple[int, ...]:
        """The host of each member."""
        return self.starts if place == SPLIT else (place,) * len(self.members)

    def movers(self, place: int, target: int) -> list[int]:
        """Which members a step from `place` to `target` moves."""
        return [n for n, host in enumerate(self.spots(place)) if host != target]

    def cost(self, place: int, target: int) -> int:
        if place == SPLIT:
            return len(self.starts) - self.starts.count(target)
        return 0 if place == target else len(self.starts)

    def parts(self, place: int) -> dict[int, Floats]:
        """By host, the room that it takes."""
        if place != SPLIT:
            return {place: self.load}
        parts: dict[int, Floats] = {}
        for host, load in zip(self.starts, self.loads, strict=True):
            parts[host] = parts[host] + load if host in parts else load
        return parts

    def arrival(self, place: int, target: int) -> Floats:
        """The room that a step needs on its target."""
        return self.load - self.parts(place).get(target, 0.0)

    @property
    def burden(self) -> tuple[int, int]:
        """What a move costs its users: restarts, then memory to copy."""
        restarts = memory = 0
        for member in self.members:
            if member.state != "stopped":
                restarts += not member.live_migration
                memory += member.demand.exact.get("memory", 0)
        return restarts, memory


class Tally:
    """How many of a rule's members each domain has, as the anti_affinity filter counts them."""

    def __init__(self, rule: Rule, domains: Rows) -> None:
        self.rule, self.domains = rule, domains
        self.most = rule.max_per_domain if isinstance(rule, AntiAffinity) else 0
        self.weights: dict[int, int] = {}  # by unit
        self.counts: Counter[int] = Counter()

    def domains_of(self, hosts: Iterable[int]) -> set[int]:
        return {self.domains.item(host) for host in hosts}

    def held(self, unit: Unit, place: int) -> set[int]:
        """The domains in which the unit counts."""
        return self.domains_of((*unit.spots(place), *unit.trail))

    def count(self, unit: Unit, place: int, sign: int) -> None:
        for domain in self.held(unit, place):
            self.counts[domain] += sign * self.weights[unit.index]
            if not self.counts[domain]:
                del self.counts[domain]

    def crowding(self, unit: Unit, place: int) -> Floats:
        """For each host, how many members of other units share its domain."""
        counts = np.zeros(len(self.domains))
        counts[list(self.counts)] = list(self.counts.values())
        for domain in self.held(unit, place):
            counts[domain] -= self.weights[unit.index]
        return counts[self.domains]
