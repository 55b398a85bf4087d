"""A proof that new resources make no loss fatal, which costs microseconds for each.

It extends the bound of `absorption.py`. There, a unit's margin is how much more a loss would have
to displace to fill every host that takes it. An arrival lowers any margin by no more than its own
size, so the proof stands until the arrivals add up to the smallest margin. A unit with too few
refuges for that gets room set aside on one of them.
"""

import dataclasses
import itertools
from collections.abc import Hashable
from operator import attrgetter
from typing import Any

import numpy as np

from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Floats
from placement_sched.model import Resource
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import displaced_room, failure_domains, must_return
from placement_sched.planning.problem.unit import Unit
from placement_sched.planning.search import greedy
from placement_sched.planning.search.absorption import largest, owners_of, shares_to_fill
from placement_sched.scheduling.selector import HostSelector

# The proof allows for a loss that displaces this many times what the largest would now.
_GROWTH = 1.25
# A unit whose margin is below this gets room set aside.
_TIGHT = 0.5
# Leases begin and reports age, so a proof is made again after this many seconds.
_LIFETIME = 60
_OWN_FIELDS = ("id", "host", "demand", "usage", "labels")
_other_fields = attrgetter(*(key for key in Resource.schema.parsers if key not in _OWN_FIELDS))


def _sort_of(resource: Resource) -> Hashable:
    """A filter says nothing of wishes that no resource has, so a new sort needs a new proof."""
    return _other_fields(resource), *resource.labels, None, *resource.demand


class Cushion:
    """Watches a state, and knows whether the last proof for it still stands."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._proof: _Proof | None = None
        self._expires = 0.0

    def __call__(self, kind: str, key: str, old: Any, new: Any) -> None:
        if self._proof is None or (kind == "resource" and (new is None or new.host is None)):
            return  # what leaves only frees room
        is_arrival = kind == "resource" and (old is None or old.host is None)
        if not (is_arrival and not self._state.index.ties(key).group and self._proof.admits(new)):
            self._proof = None

    def stands(self, selector: HostSelector) -> bool:
        if self._proof is None or self._proof.layout.selector is not selector:
            return False
        return 0 < self._expires - self._state.clock.seconds() <= _LIFETIME

    def renew(self, layout: Layout) -> bool:
        """Try to prove the state safe from the layout of its failovers, which this then owns."""
        margins = Margins(layout, failure_domains(layout, None), 1, _GROWTH)
        self._proof = _Proof(margins) if margins.least > 0 else None
        self._expires = self._state.clock.seconds() + _LIFETIME
        return self._proof is not None


class _Proof:
    """The margins for the loss of one host, and what arrivals have spent of them."""

    def __init__(self, margins: "Margins") -> None:
        self.layout, self._margins = margins.layout, margins
        self._free, self._displaced = margins.free.copy(), margins.displaced.copy()
        plain = (unit for unit in margins.units if not (unit.ties.group or unit.tallies))
        self._examples = {_sort_of(unit.members[0]): unit for unit in plain}
        self._indexes = itertools.count(len(self.layout.units))
        self._least, self._spent = margins.least, 0.0

    def admits(self, resource: Resource) -> bool:
        """Count an arrival, and say whether the proof still stands."""
        layout, most = self.layout, self._margins.most
        if (example := self._examples.get(_sort_of(resource))) is None:
            return False
        host, load = layout.numbers[resource.host or ""], layout.load_of(resource)
        unit = dataclasses.replace(
            example, index=next(self._indexes), members=(resource,), origin=host, load=load
        )
        free, displaced = self._free[:, host], self._displaced[:, host]
        free -= load
        displaced += load
        self._spent += (load / most).max(initial=0)
        self._least = min(self._least, self._margins.of(unit))
        return self._spent < self._least and not ((free < 0) | (displaced > most)).any()


class Margins:
    """If `least` is above 0, any `lose` of the domains can be lost. The layout stays as it is.

    `displaced` and `free` are dimension by host: what the host's loss displaces, and what it has
    left beside the room that is set aside. `most` is the most that a loss may come to displace.
    """

    def __init__(
        self, layout: Layout, domains: list[list[int]], lose: int, growth: float = 1
    ) -> None:
        self.layout, self._lose = layout, lose
        self._owners = owners_of(layout, domains)
        held = (layout.units[index] for index in sorted(set[int]().union(*layout.residents)))
        self.units = [unit for unit in held if any(must_return(layout, m) for m in unit.members)]
        self.free, self.displaced = layout.free.copy(), displaced_room(layout)
        self.most = self._most_of(self.displaced * growth)
        self._known: dict[Hashable, float] = {}
        # Of units that are alike but for their partners, the one that has the most.
        self._kinds: dict[Hashable, Unit] = {}
        self.least = -np.inf
        if (
            not any(unit.origin < 0 or layout.is_asked(unit) for unit in self.units)
            and self._sort()
        ):
            self._known.clear()
            self.least = min(map(self.of, self._kinds.values()), default=np.inf)

    def _sort(self) -> bool:
        """Find the kinds of unit, and set room aside for the tight ones. False if that fails."""
        layout, tight = self.layout, []
        for unit in self.units:
            key = id(layout.suitable(unit)), id(unit.load)
            if self.of(unit) < _TIGHT:
                tight.append(unit)
            elif key not in self._kinds or _closed(unit) > _closed(self._kinds[key]):
                self._kinds[key] = unit
        free, refuges = layout.free.copy(), []
        for unit in tight if self._lose == 1 else ():
            hosts = layout.fits(unit) & layout.open & (self._owners != self._owners[unit.origin])
            if not hosts.any():
                break
            refuges.append(greedy.roomiest(layout, unit, hosts))
            layout.free[:, refuges[-1]] -= unit.load
            for tally in unit.tallies:
                tally.count(unit, refuges[-1], 1)
        self.free, layout.free[:] = layout.free.copy(), free
        for unit, host in zip(tight, refuges, strict=False):
            for tally in unit.tallies:
                tally.count(unit, host, -1)
        return len(refuges) == len(tight)

    def _largest(self, by_host: Floats) -> float:
        """The most of these values that one loss takes away."""
        return largest(np.bincount(self._owners, by_host), self._lose)

    def _most_of(self, displaced: Floats) -> Floats:
        return np.array([max(self._largest(dim), 1) for dim in displaced])

    def _margin(self, unit: Unit, free: Floats, most: Floats) -> float:
        suitable = self.layout.suitability.of(unit, unit.origin) & self.layout.open
        shares = shares_to_fill(free, unit, most) * suitable
        return float(shares.sum() - self._largest(shares) - np.count_nonzero(unit.load) - 1e-6)

    def of(self, unit: Unit) -> float:
        key = id(self.layout.suitability.of(unit, unit.origin)), id(unit.load)
        if key not in self._known:
            self._known[key] = self._margin(unit, self.free, self.most)
        return self._known[key] - _closed(unit)

    def allow(self, copy: Unit, counts: Floats) -> bool:
        """Whether the proof holds with so many more like this unit on each host."""
        added = copy.load[:, None] * counts
        free, most = self.free - added, self._most_of(self.displaced + added)
        kinds = (*self._kinds.values(), copy)
        return not (free[added > 0] < 0).any() and all(
            self._margin(unit, free, most) > _closed(unit) for unit in kinds
        )


def _closed(unit: Unit) -> float:
    """How many hosts its partners may close to it: where each is, and where each comes to."""
    closed = 0.0
    for tally in unit.tallies:
        per_host = tally.across is None and tally.weights[unit.index] <= tally.most
        closed += 2 * sum(tally.weights.values()) if per_host else np.inf
    return closed
