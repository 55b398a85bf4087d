"""Fill a cluster with copies of one resource, by arithmetic where the filters allow that."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from placement_sched.cluster import transitions
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import NoValidHost
from placement_sched.framework.table import Floats
from placement_sched.model import Resource
from placement_sched.model.fields import Amounts
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.room import UNLIMITED
from placement_sched.planning.problem.unit import NOWHERE, Tally, Unit
from placement_sched.scheduling.scheduler import Scheduler


def slots_by_dimension(free: Floats, load: Floats) -> Floats:
    """Dimension by host, how many such loads fit. Infinite in a dimension that sets no limit."""
    slots = np.maximum(free, 0) // np.maximum(load, 1)[:, None]
    return np.where((load[:, None] > 0) & (free < UNLIMITED / 2), slots, np.inf)


def tallies_of(unit: Unit) -> list[Tally]:
    """The limits per domain that are sure to count each copy of the unit once."""
    # A group counts as a whole.
    return [] if unit.ties.together else [tally for tally in unit.tallies if tally.binds]


def slots_of(layout: Layout, unit: Unit) -> Floats:
    """How many like an unplaced unit each host has room for, whether or not it suits them."""
    slots: Floats = slots_by_dimension(layout.free, unit.load).min(axis=0, initial=np.inf)
    for tally in tallies_of(unit):
        if tally.across is None:
            slots = np.minimum(slots, np.maximum(tally.most - tally.crowding(unit, NOWHERE), 0))
    return slots


def unused_ids(state: ClusterState, stem: str) -> Iterator[str]:
    """Ids that no resource has and no rule names."""
    ids = (f"{stem[:200]}-{number}" for number in itertools.count(1))
    return (key for key in ids if key not in state.resources and key not in state.index.of)


def block(size: Resource, key: str, copies: int) -> Resource:
    """One resource that stands for several copies."""
    demand = Amounts({cls: amount * copies for cls, amount in size.demand.exact.items()})
    return size.replaced(id=key, demand=demand)


class CountedFilling:
    """For copies whose constraints all are stated as room: each host takes its whole allowance.

    A large number of them is shown to the state as blocks of up to `largest_block` copies. The
    first copies fill one host after another or, if `evenly`, go where the most room is left.
    """

    def __init__(
        self,
        state: ClusterState,
        size: Resource,
        allowances: dict[str, float],
        largest_block: int,
        *,
        evenly: bool,
    ) -> None:
        self._evenly = evenly
        self._state, self._size, self._largest_block = state, size, largest_block
        self._allowances = {name: int(allowance) for name, allowance in allowances.items()}
        self.count = sum(self._allowances.values())

    def by_host(self, count: int) -> dict[str, int]:
        """How many of the first `count` each host takes."""
        room, taken = np.array(list(self._allowances.values()), np.int64), {}
        if self._evenly and len(room):
            # Every host is filled down to one level of room, and the rest go one to a host.
            level = bisect.bisect_left(
                range(room.max()), True, key=lambda left: (room - left).clip(0).sum() <= count
            )
            taken = dict(zip(self._allowances, (room - level).clip(0).tolist(), strict=True))
            room, count = (room >= level) * min(level, 1), count - sum(taken.values())
        for name, most in zip(self._allowances, room.tolist(), strict=True):
            taken[name], count = taken.get(name, 0) + min(most, count), max(count - most, 0)
        return {name: copies for name, copies in taken.items() if copies}

    def state_with(self, count: int) -> ClusterState:
        """A new state that holds the first `count`."""
        state = self._state.copy()
        ids = unused_ids(state, self._size.id)
        for name, left in self.by_host(count).items():
            while left:
                copies = min(1 << left.bit_length() - 1, self._largest_block)
                resource = block(self._size, next(ids), copies)
                state.put("resource", resource.id, transitions.arrive(state, resource, name))
                left -= copies
        return state


class PlacedFilling:
    """For any copies: the scheduler places them on a fork, in that order, until it refuses."""

    def __init__(
        self,
        scheduler: Scheduler,
        size: Resource,
        allowances: dict[str, float],
        most: float,
        deadline: Deadline,
        *,
        evenly: bool,
    ) -> None:
        self._evenly = evenly
        self._state = scheduler.manager.session.state
        self._copies: list[Resource] = []
        self.scheduler = scheduler.fork()
        self.is_whole = self._fill(size, allowances.copy(), most, deadline)
        self.count = len(self._copies)

    def _fill(
        self, size: Resource, allowances: dict[str, float], most: float, deadline: Deadline
    ) -> bool:
        """False if it stopped before the filters or the allowances made it."""
        state, before = self.scheduler.manager.session.state, -1
        ids = unused_ids(state, size.id)
        while before < len(self._copies):  # a copy on one host may open another
            before = len(self._copies)
            waiting = [name for name in allowances if allowances[name]]
            while waiting:
                if len(self._copies) >= most or deadline.is_up():
                    return False
                name = max(waiting, key=allowances.__getitem__) if self._evenly else waiting[0]
                copy = size.replaced(id=next(ids))
                try:
                    self.scheduler.place(copy, among=[name])
                except NoValidHost:
                    waiting.remove(name)
                    continue
                self._copies.append(state.resources[copy.id])
                allowances[name] -= 1
                if not allowances[name]:
                    waiting.remove(name)
        return True

    def by_host(self, count: int) -> dict[str, int]:
        return dict(Counter(copy.host or "" for copy in self._copies[:count]))

    def state_with(self, count: int) -> ClusterState:
        state = self._state.copy()
        for copy in self._copies[:count]:
            state.put("resource", copy.id, copy)
        return state


# A sequence of `count` copies, of which any first few can be placed.
Filling = CountedFilling | PlacedFilling


def shares_of(total: int, slots: Iterable[float]) -> Iterator[tuple[int, ...]]:
    """Every way to share `total` copies among hosts with these numbers of slots."""
    first, *rest = slots
    for own in range(int(max(total - sum(rest), 0)), int(min(first, total)) + 1):
        for others in shares_of(total - own, rest) if rest else [()]:
            yield own, *others
