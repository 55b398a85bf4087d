"""The room that failovers need, counted in copies of one resource."""

import bisect
import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from placement_sched.cluster import transitions
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import Resource
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import (
    Loss,
    displaced_room,
    failure_domains,
    fullness,
    must_return,
)
from placement_sched.planning.problem.unit import Unit
from placement_sched.planning.search.copies import block, slots_by_dimension, slots_of, unused_ids
from placement_sched.planning.search.cushion import Margins
from placement_sched.planning.search.greedy import Greedy
from placement_sched.planning.search.survival import Survival

# Room is kept in advance for the likeliest losses, until this many units have been placed.
_EFFORT = 3_000
# Copies are checked in blocks once there are more than this, and more than so many for each host.
_SINGLE_COPIES, _BLOCKS_PER_HOST = 600, 4


class FailoverRoom:
    """Bounds the number of copies with which a cluster survives, and says where they can go.

    `slots` is how many copies each host would take if no room were kept. `at_most` is proved.
    `allowances` and `estimate` come from trial failovers, and a `Survival` check confirms them.
    """

    def __init__(
        self,
        survival: Survival,
        state: ClusterState,
        size: Resource,
        slots: dict[str, float],
        deadline: Deadline,
    ) -> None:
        self._lose, self._deadline = survival.lose, deadline
        self._layout, (self._copy, *blocks) = _with_probes(survival, state, size, slots)
        layout = self._layout
        self._slots = np.array([slots.get(name, 0) for name in layout.names], np.float64)
        self._suits = layout.suitability.stated(self._copy) | (self._slots > 0)
        if state.index.ties_for(size).together:  # the probe lacks its labels, so assume nothing
            self._suits = layout.online
        self._returns = must_return(layout, size)
        self._domains = failure_domains(layout, survival.by)
        self.largest_block = 2 ** len(list(itertools.takewhile(self._stands_for_copies, blocks)))
        # The name of the dimension that sets the bound, or None if whole slots do.
        self.at_most, self.scarcest = self._bound()
        self._allowances, self.estimate = self._slots.copy(), self.at_most
        # Whether a failover has to ask some filter about each restart, which is slow.
        self.asks_filters = bool(layout.opaque)
        self._tried: set[bytes] = set()

    @property
    def allowances(self) -> dict[str, float]:
        """How many copies each host can take and still play its part in the trial failovers."""
        return dict(zip(self._layout.names, self._allowances.tolist(), strict=True))

    def _stands_for_copies(self, unit: Unit) -> bool:
        """Whether the filters treat a block just as they would treat its copies."""
        layout, copy = self._layout, self._copy
        cls, amount = max(copy.members[0].demand.exact.items(), key=lambda item: item[1])
        copies = unit.members[0].demand.exact[cls] // amount
        return (
            not (layout.opaque or unit.tallies)
            and bool((unit.load == copies * copy.load).all())
            and layout.suitability.stated(unit) is layout.suitability.stated(copy)
        )

    def _room_for_copies(self) -> Floats:
        """How many copies each host can end up with, as the layout is."""
        room: Floats = np.where(self._suits, slots_of(self._layout, self._copy), 0)
        return room

    def _largest(self, values: Floats) -> list[int]:
        """The hosts of the loss that takes the most of these values away."""
        ranked = sorted(self._domains, key=lambda hosts: -values[hosts].sum())
        return [host for hosts in ranked[: self._lose] for host in hosts]

    def _bound(self) -> tuple[float, str | None]:
        """After the worst loss, the copies and all that must return share what is left."""
        layout, load, slots = self._layout, self._copy.load, self._slots
        bounds: list[tuple[float, str | None]] = [(np.inf, None)]
        if self._returns:
            most = np.maximum(slots, self._room_for_copies())
            bounds.append((np.delete(most, self._largest(most)).sum(), None))
        spare = np.maximum(layout.free, 0) * layout.online
        returning = displaced_room(layout)
        for dim in np.flatnonzero(load).tolist():
            if (slots * load[dim] > spare[dim]).any():
                continue  # this limit binds a failover, but not a placement
            # Copies that need not return leave the count of their lost host as it is.
            gone = spare[dim] + returning[dim] - (0 if self._returns else slots * load[dim])
            left = spare[dim].sum() * (1 + 1e-12) - gone[self._largest(gone)].sum()
            bounds.append((max(left // load[dim], 0), layout.dimensions[dim].name))
        return min(bounds, key=lambda bound: bound[0])

    def surely_safe(self, must_stop: Callable[[], bool]) -> Floats | None:
        """Copies for each host that sums alone prove to be safe. None if they prove nothing."""
        margins = Margins(self._layout, self._domains, self._lose)
        if margins.least <= 0:
            return None
        room = np.minimum(
            self._slots, slots_by_dimension(margins.free, self._copy.load).min(axis=0)
        )
        order = np.argsort(room, kind="stable")
        before = (np.cumsum(room[order]) - room[order])[np.argsort(order)]
        total = int(room.sum())

        def most_of(share: Callable[[int], Floats]) -> Floats:
            def is_too_many(count: int) -> bool:
                return must_stop() or not margins.allow(self._copy, share(count))

            return share(bisect.bisect_left(range(1, total + 1), True, key=is_too_many))

        # Filling host after host leaves large pieces. Filling all alike spares rare refuges.
        in_turn = most_of(lambda count: (count - before).clip(0, room))
        alike = most_of(lambda count: room * count // max(total, 1))
        return in_turn if in_turn.sum() >= alike.sum() else alike

    def keep_for_likeliest(self) -> None:
        """Keep room for the largest loss, for resources with few refuges, and for large losses."""
        if self._deadline.is_up():
            return
        layout, effort, weight = self._layout, _EFFORT, fullness(self._layout)
        self.keep_for(layout.names_of(self._largest(weight)))
        refuges: dict[int, int] = {}

        def urgency(hosts: list[int]) -> tuple[int, float]:
            fewest = len(layout.names) // 2
            for index in itertools.chain(*(layout.residents[host] for host in hosts)):
                mask = layout.suitable(layout.units[index])
                if id(mask) not in refuges:
                    refuges[id(mask)] = int(np.count_nonzero(mask))
                fewest = min(fewest, refuges[id(mask)])
            return fewest, -weight[hosts].sum()

        ranked = sorted(self._domains, key=urgency)
        for loss in itertools.combinations(ranked, min(self._lose, len(ranked))):
            hosts = list(itertools.chain(*loss))
            effort -= 5 + sum(len(layout.residents[host]) for host in hosts)
            if effort < 0 or self._deadline.is_up():
                return
            self.keep_for(layout.names_of(hosts))

    def keep_for(self, names: tuple[str, ...]) -> bool:
        """Try the failover of these hosts and keep the room that it takes. False if none is new."""
        layout, lost = self._layout, self._layout.among(names)
        if lost.tobytes() in self._tried:
            return False
        self._tried.add(lost.tobytes())
        steps = Greedy(Loss(layout, names), self._deadline, self._cheapest).mend()
        room = self._room_for_copies()
        layout.replay(())
        targets = [step.host for step in steps]
        is_lower = bool((room < self._allowances)[targets].any())
        self._allowances[targets] = np.minimum(self._allowances, room)[targets]
        if self._returns:
            self.estimate = min(self.estimate, room[~lost].sum())
        return is_lower

    def _cheapest(self, layout: Layout, unit: Unit, among: Mask) -> int:
        """The host where the unit costs the fewest copies: best is room that is kept already."""
        load, asked = self._copy.load, self._copy.load > 0
        hosts = np.flatnonzero(among)
        free = layout.free[asked][:, hosts]
        before = (free // load[asked, None]).min(axis=0, initial=1e15)
        after = ((free - unit.load[asked, None]) // load[asked, None]).min(axis=0, initial=1e15)
        cost = np.maximum(np.minimum(self._allowances[hosts], before) - after, 0)
        cost += 0.4 * (before - after) * self._suits[hosts]
        # Of equals, the roomiest, so that the kept room comes in large pieces.
        return int(hosts[np.lexsort((-self._slots[hosts], cost))[0]])


def _with_probes(
    survival: Survival, state: ClusterState, size: Resource, slots: dict[str, float]
) -> tuple[Layout, list[Unit]]:
    """The layout of a failover, and units for one copy and for blocks of 2, 4, 8... copies.

    The units are put on a host only to learn how the filters see them there, and taken off again.
    """
    state, host = state.copy(), max(slots, key=slots.__getitem__)
    total = sum(slots.values())
    wanted = total / max(_SINGLE_COPIES, _BLOCKS_PER_HOST * len(slots))
    is_divisible = np.isfinite(total) and not size.needs and any(size.demand.values())
    doublings = int(np.ceil(np.log2(wanted))) if wanted > 1 and is_divisible else 0
    ids = list(itertools.islice(unused_ids(state, size.id), doublings + 1))
    # In a group, the probe would become one unit with the group's placed members.
    single = size.replaced(labels=None) if state.index.ties_for(size).together else size
    for number, key in enumerate(ids):
        probe = block(single, key, 2**number) if number else single.replaced(id=key)
        state.put("resource", key, transitions.arrive(state, probe, host))
    layout = survival.layout_of(state)
    residents = layout.residents[layout.numbers[host]]
    unit_of = {layout.units[index].members[0].id: layout.units[index] for index in residents}
    for key in ids:
        unit = unit_of[key]
        residents.remove(unit.index)
        layout.count_at_origin(unit, -1)
        layout.forked.state.put("resource", key, None)
    first, *blocks = map(unit_of.__getitem__, ids)
    return layout, [dataclasses.replace(first, load=layout.load_of(size), starts=()), *blocks]
