"""Sort fatal losses by what causes them, and say what would mend each cause."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from placement_sched.filters.stored_data import dies_with_host, reaches, storages_of
from placement_sched.framework.table import Floats
from placement_sched.model import Resource
from placement_sched.planning.failures import Cause
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import Unit
from placement_sched.support.wording import listed

_REMEDIES = {
    "quorum": "add hosts, so that most votes are left; if exactly half are, a QDevice will do",
    "data": "move the data to shared storage, replicate it to another host, or mark the resource "
    "expendable",
    "pinned": "remove what pins the resource, or mark it recoverable or expendable",
    "unsuitable": "give another host the traits, labels or size that the resource needs, or widen "
    "its host rules",
    "rule": "add a host outside the domains in use, or relax {rules}",
    "filter": "make room under filter {filters}, or mark resources expendable",
    "capacity": "add a host with {room}, free that much, raise overcommit, or mark resources "
    "expendable",
}


class CauseTally:
    """Collects the causes of one check's failures."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._losses = Counter[str]()
        self._resources: defaultdict[str, set[str]] = defaultdict(set)
        self._rules: set[str] = set()
        # In each dimension, the most that any one loss leaves without a place.
        self._room: Floats = np.zeros(len(layout.dimensions))

    def add_quorum(self, stranded: Iterable[str]) -> None:
        self._losses["quorum"] += 1
        self._resources["quorum"].update(stranded)

    def add(self, goal: Goal, stranded: list[tuple[Unit, int]]) -> None:
        """Count a loss after which these members have no place, with the layout as it is then."""
        kinds = {unit: self._kind(goal, unit) for unit, _ in stranded}
        self._losses.update(set(kinds.values()))
        for unit, n in stranded:
            self._resources[kinds[unit]].add(unit.members[n].id)
        homeless = [unit.load for unit, kind in kinds.items() if kind == "capacity"]
        self._room = np.maximum(self._room, sum(homeless))

    def _kind(self, goal: Goal, unit: Unit) -> str:
        layout = self._layout
        suitable = layout.suitable(unit) & goal.open_to(unit)
        if not suitable.any():
            for member in unit.members:
                if not self._can_reach_data(member, goal):
                    return "data"
            pinned = any(m.mobility == "pinned" and not m.recoverable for m in unit.members)
            return "pinned" if pinned else "unsuitable" if goal.open.any() else "capacity"
        if (layout.fits(unit) & suitable).any():
            return "filter"
        place, rules = layout.places[unit.index], []
        for tally in unit.apart:
            allowed = tally.allows(unit, place)
            if (suitable & ~allowed).any():
                rules.append(tally.name)
            suitable = suitable & allowed
        if suitable.any():
            return "capacity"
        self._rules.update(rules)
        return "rule"

    def _can_reach_data(self, member: Resource, goal: Goal) -> bool:
        layout, hosts = self._layout, self._layout.state.hosts
        if dies_with_host(hosts, member):
            return bool((layout.among(member.replicas) & goal.open).any())
        storages, names = storages_of(member), itertools.compress(layout.names, goal.open)
        return not storages or any(reaches(hosts, name, storages) for name in names)

    def causes(self) -> tuple[Cause, ...]:
        """The commonest first."""
        lacking = zip(self._layout.dimensions, self._room.tolist(), strict=True)
        room = [dim.describe(amount) for dim, amount in lacking if amount and dim.name == dim.cls]
        details = {
            "rules": listed(sorted(self._rules)),
            "filters": listed(self._layout.opaque),
            "room": " and ".join(room) or "room for them",
        }
        return tuple(
            Cause(
                kind, count, tuple(sorted(self._resources[kind])), _REMEDIES[kind].format(**details)
            )
            for kind, count in sorted(self._losses.items(), key=lambda item: (-item[1], item[0]))
        )
