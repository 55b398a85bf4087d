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
from placement_sched.planning.problem.loss import must_return
from placement_sched.planning.problem.unit import Unit
from placement_sched.planning.search import greedy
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
        proof = _Proof(layout)
        self._proof = proof if proof.holds() else None
        self._expires = self._state.clock.seconds() + _LIFETIME
        return self._proof is not None


class _Proof:
    """For the loss of one host."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        units = [u for u in layout.units if any(must_return(layout, m) for m in u.members)]
        # Dimension by host: what its loss displaces, and what it has free after all arrivals.
        self._displaced = np.zeros_like(layout.free)
        self._free = layout.free
        for unit in units:
            self._displaced[:, unit.origin] += unit.load
        self._most: Floats = np.maximum(self._displaced.max(axis=1, initial=0) * _GROWTH, 1)
        self._units, self._margins = units, dict[Hashable, float]()
        self._examples = {
            _sort_of(unit.members[0]): unit
            for unit in units
            if not unit.ties.group and not unit.apart
        }
        self._indexes = itertools.count(len(layout.units))
        self._least, self._spent = np.inf, 0.0

    def holds(self) -> bool:
        layout = self.layout
        if any(unit.origin < 0 or layout.is_asked(unit) for unit in self._units):
            return False
        loose = []
        for unit, margin in [(unit, self._margin(unit)) for unit in self._units]:
            if margin >= _TIGHT:
                loose.append(unit)
            elif not self._set_room_aside(unit):
                return False
        self._margins.clear()
        self._free = layout.free.copy()
        self._least = min(map(self._margin, loose), default=np.inf)
        return self._least > 0

    def _set_room_aside(self, unit: Unit) -> bool:
        layout = self.layout
        if not (refuges := layout.fits(unit) & layout.open).any():
            return False
        host = greedy.roomiest(layout, unit, refuges)
        layout.free[:, host] -= unit.load
        for tally in unit.apart:
            tally.count(unit, host, 1)
        return True

    def _margin(self, unit: Unit) -> float:
        layout, suitable = self.layout, self.layout.suitable(unit)
        if (margin := self._margins.get(key := (id(suitable), id(unit.load)))) is None:
            asked = unit.load > 0
            spare = (layout.free[asked] - unit.load[asked, None]) / self._most[asked, None]
            shares = spare.min(axis=0, initial=1).clip(0) * (suitable & layout.open)
            margin = self._margins[key] = shares.sum() - shares.max() - asked.sum() - 1e-6
        for (
            tally
        ) in unit.apart:  # a partner closes the host that it is on, and one that it comes to
            per_host = tally.across is None and tally.weights[unit.index] <= tally.most
            margin -= 2 * sum(tally.counts.values()) if per_host else np.inf
        return float(margin)

    def admits(self, resource: Resource) -> bool:
        """Count an arrival, and say whether the proof still stands."""
        layout, example = self.layout, self._examples.get(_sort_of(resource))
        if example is None or resource.target:
            return False
        host, load = layout.numbers[resource.host or ""], layout.load_of(resource)
        unit = dataclasses.replace(
            example, index=next(self._indexes), members=(resource,), origin=host, load=load
        )
        free, displaced = self._free[:, host], self._displaced[:, host]
        free -= load
        displaced += load
        self._spent += (load / self._most).max(initial=0)
        self._least = min(self._least, self._margin(unit))
        return self._spent < self._least and not ((free < 0) | (displaced > self._most)).any()
