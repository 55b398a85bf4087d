"""A bin-packing problem as arrays, and proved bounds on how many hosts it takes."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from placement_sched.framework.table import Floats, Mask, Rows

# The host of an item that is not placed.
LEFT_OUT = -1

# Items are compared in pairs for a bound, but only this many of the largest.
_MOST_PAIRED = 400


class DomainCap(NamedTuple):
    """A limit on how many of certain items each domain, such as a host or a rack, may take."""

    # The domain of each host, and how many more each domain may take.
    domains: Rows
    spare: Floats
    # How many each of the items counts for.
    weights: dict[int, int]


@dataclass(frozen=True, eq=False)
class PackingProblem:
    """Amounts are whole numbers, with one column for each class."""

    # By item, what it takes; by host, what is free.
    sizes: Floats
    room: Floats
    # Item `i` may go to the hosts in `allowed[kinds[i]]`.
    kinds: Rows
    allowed: Mask
    # The hosts that hold something already.
    busy: Mask
    caps: tuple[DomainCap, ...] = ()

    @functools.cached_property
    def caps_of(self) -> dict[int, list[tuple[int, int]]]:
        """By item, the number of each cap that counts it, and for how many."""
        found: dict[int, list[tuple[int, int]]] = {}
        for number, cap in enumerate(self.caps):
            for item, weight in cap.weights.items():
                found.setdefault(item, []).append((number, weight))
        return found

    @functools.cached_property
    def choices(self) -> Rows:
        """By item, how many hosts it may go to."""
        counts: Rows = np.count_nonzero(self.allowed, axis=1)[self.kinds]
        return counts

    @functools.cached_property
    def most_items(self) -> int:
        """No packing places more items."""
        sizes, room = self.sizes[self.choices > 0], self.room[self.allowed.any(axis=0)]
        together = _most_on_each(sizes, room.sum(axis=0, keepdims=True))
        return int(min(together[0], _most_on_each(sizes, room).sum()))

    def fewest_hosts(self, items: Mask) -> int:
        """No packing puts all of these items on fewer hosts."""
        if not items.any():
            return 0
        sizes = self.sizes[items]
        room = self.room[self.allowed[np.unique(self.kinds[items])].any(axis=0)]
        bounds = [
            1,
            _fewest_to_hold(sizes.sum(axis=0), room),
            _fewest_to_hold(np.array([len(sizes)]), _most_on_each(sizes, room)[:, None]),
            _cannot_share(sizes, room),
        ]
        for cap in self.caps:
            members = sum(weight for item, weight in cap.weights.items() if items[item])
            bounds.append(int(np.ceil(members / max(cap.spare.max(), 1))))
        return max(bounds)


def _most_on_each(sizes: Floats, room: Floats) -> Floats:
    """For each host, how many of these items it could take if it took the smallest."""
    most = np.full(len(room), float(len(sizes)))
    for smallest_first, free in zip(np.sort(sizes, axis=0).T, room.T, strict=True):
        totals = np.cumsum(smallest_first) * (1 - 1e-12)
        most = np.minimum(most, np.searchsorted(totals, free, side="right"))
    return most


def _fewest_to_hold(total: Floats, room: Floats) -> int:
    """How many of the roomiest hosts it takes to add up to `total`, in the worst class."""
    roomiest_first = np.cumsum(-np.sort(-room, axis=0), axis=0)
    # Sums past 2**53 are rounded, which must never raise a bound.
    short = (roomiest_first < total * (1 - 1e-12)).sum(axis=0)
    return int((short + (total > 0)).max(initial=0))


def _cannot_share(sizes: Floats, room: Floats) -> int:
    """The size of a set of items of which no two fit on one host."""
    most = room.max(axis=0, initial=0)
    bulk = (sizes / np.maximum(most, 1)).max(axis=1, initial=0)
    sizes = sizes[np.argsort(-bulk, kind="stable")[:_MOST_PAIRED]]
    clash = (sizes[:, None] + sizes > most).any(axis=2)
    np.fill_diagonal(clash, val=False)
    left, count = np.arange(len(sizes)), 0
    while len(left):
        pick = left[clash[np.ix_(left, left)].sum(axis=1).argmax()]
        left, count = left[clash[pick, left]], count + 1
    return count
