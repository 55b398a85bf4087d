"""The cluster as arrays, on which a move costs microseconds to try and to take back."""

import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from placement_sched.cluster.request import Request, destination
from placement_sched.cluster.rules.ties import Ties
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.model import AntiAffinity, Resource, Rule
from placement_sched.planning.problem.forked_chain import ForkedChain
from placement_sched.planning.problem.unit import SPLIT, Step, Tally, Unit
from placement_sched.scheduling.selector import HostSelector

_MOBILITIES = ("free", "evacuate-only", "pinned")


class Layout:
    """Owns the state it is given. Amounts are exact whole numbers, as class by host.

    The rows of `free` are `classes`, and then the number of resources if a filter caps it.
    """

    def __init__(self, selector: HostSelector, state: ClusterState) -> None:
        self._forked = forked = ForkedChain(selector, state)
        self.names, self.opaque = forked.names, forked.opaque
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.hosts = [state.host(name) for name in self.names]
        # Hosts that give no capacity although others do. Nobody knows what they can hold.
        sized = np.array([bool(host.capacity) for host in self.hosts], np.bool_)
        self.unsized: Mask = ~sized & sized.any()
        self.classes = sorted(state.ledger.classes) if forked.checks_room else []
        self.count_stopped = state.ledger.count_stopped
        self.limit, self.free = self._bounds()
        # The room that comes free when the moves under way end.
        self.leaving = np.zeros_like(self.free)
        self.tallies: dict[str, Tally] = {}
        self.residents: list[set[int]] = [set() for _ in self.names]
        self._loads: dict[Hashable, Floats] = {}
        self._domains: dict[str | None, Rows] = {None: np.arange(len(self.names))}
        self.units = list(self._units())
        for unit in self.units:
            self._enter(unit)
        self.places = [unit.origin for unit in self.units]
        # The units that are not at their origin, and those that the fork has yet to be told of.
        self.moved: set[int] = set()
        self._unshown: set[int] = set()
        self._suitable: dict[tuple[int, bool], Mask] = {}

    def _bounds(self) -> tuple[Floats, Floats]:
        forked, most = self._forked, self._forked.most_resources
        accounts = [forked.state.ledger.accounts[name] for name in self.names]
        limit = np.zeros((len(self.classes) + (most is not None), len(accounts)))
        used = np.zeros_like(limit)
        for row, cls in enumerate(self.classes):
            limit[row] = [a.bounds[cls][2] if cls in a.bounds else 0 for a in accounts]
            used[row] = [a.used.get(cls, 0) for a in accounts]
        if most is not None:
            limit[-1], used[-1] = most, forked.state.hosts.count[forked.rows]
        return limit, limit - used

    def _units(self) -> Iterator[Unit]:
        state, grouped, count = self._forked.state, set[str](), itertools.count()
        for key in sorted(state.resources):
            resource, ties = state.resources[key], state.index.ties(key)
            if resource.host is None or key in grouped:
                continue
            if ties.together and self._forked.keeps_together:
                grouped.update(ties.group)
                group = filter(None, map(state.resources.get, ties.group))
                yield self._group(next(count), tuple(m for m in group if m.host is not None), ties)
            elif resource.target is not None:
                yield self._group(next(count), (resource,), ties)
            else:  # the same, only quicker
                host, load = self.numbers[resource.host], self.load_of(resource)
                yield Unit(
                    next(count),
                    (resource,),
                    ties,
                    (host,),
                    (load,),
                    load,
                    host,
                    (),
                    resource.mobility,
                )

    def _group(self, index: int, members: tuple[Resource, ...], ties: Ties) -> Unit:
        starts = tuple(self.numbers[destination(member) or ""] for member in members)
        loads = tuple(map(self.load_of, members))
        return Unit(
            index,
            members,
            ties,
            starts,
            loads,
            sum(loads[1:], loads[0]),
            starts[0] if len(set(starts)) == 1 else SPLIT,
            tuple(self.numbers[member.host or ""] for member in members if member.target),
            max((member.mobility for member in members), key=_MOBILITIES.index),
        )

    def load_of(self, resource: Resource, *, in_flight: bool = False) -> Floats:
        """The room that a resource takes on its host, or on its target. The array is shared."""
        takes_room = in_flight or self.count_stopped or resource.state != "stopped"
        key = tuple(resource.demand.items()) if takes_room else None
        if (load := self._loads.get(key)) is None:
            amounts = [*(resource.demand.exact.get(cls, 0) for cls in self.classes), 1]
            load = self._loads[key] = np.array(amounts[: len(self.free)], np.float64) * takes_room
        return load

    def _enter(self, unit: Unit) -> None:
        forked = self._forked
        for host in unit.starts:
            self.residents[host].add(unit.index)
        for member in unit.members if unit.trail else ():
            if member.host and member.target:
                at_rest, moving = self.load_of(member), self.load_of(member, in_flight=True)
                self.leaving[:, self.numbers[member.host]] += at_rest
                self.leaving[:, self.numbers[member.target]] += moving - at_rest
        if unit.ties.apart and forked.keeps_apart:
            unit.apart = tuple(self._enrol(unit, unit.ties.apart))
        if unit.ties.soft and forked.selector.chain.multipliers.get("soft_rules", 0) > 0:
            unit.soft = tuple(self._enrol(unit, unit.ties.soft))

    def _enrol(self, unit: Unit, rules: Iterable[Rule]) -> Iterator[tuple[Tally, int]]:
        forked = self._forked
        for rule in rules:
            inside = unit.ties.members[rule.name]
            weight = len(inside) if forked.keeps_together else inside.count(unit.members[0].id)
            if not weight:
                continue
            if rule.name not in self.tallies:
                across = getattr(rule, "across", None)
                self.tallies[rule.name] = Tally(rule, self.domains(across))
            tally = self.tallies[rule.name]
            tally.weights[unit.index] = weight
            tally.count(unit, unit.origin, 1)
            yield tally, weight

    def domains(self, label: str | None) -> Rows:
        """For each host, a number from 0 up that it shares with hosts of the same label value."""
        if label not in self._domains:
            codes: dict[str | None, int] = {}
            values = (host.labels.get(label or "") for host in self.hosts)
            self._domains[label] = np.array([codes.setdefault(v, len(codes)) for v in values])
        return self._domains[label]

    def in_state(self, *states: str) -> Mask:
        return np.array([host.state in states for host in self.hosts], np.bool_)

    @property
    def forked(self) -> ForkedChain:
        """The real chain, with its fork brought up to date."""
        for index in sorted(self._unshown):
            unit = self.units[index]
            self._forked.put(unit, unit.spots(self.places[index]))
        self._unshown.clear()
        return self._forked

    def move(self, index: int, place: int) -> None:
        """Put a unit somewhere, unchecked."""
        unit, old = self.units[index], self.places[index]
        for host, load in unit.parts(old).items():
            self.free[:, host] += load
            self.residents[host].remove(index)
        for host, load in unit.parts(place).items():
            self.free[:, host] -= load
            self.residents[host].add(index)
        for tally, _ in unit.apart + unit.soft:
            tally.count(unit, old, -1)
            tally.count(unit, place, 1)
        self.places[index] = place
        self._unshown.add(index)
        if place == unit.origin:
            self.moved.discard(index)
        else:
            self.moved.add(index)

    def positions(self) -> dict[int, int]:
        """The place of each unit that is not at its origin."""
        return {index: self.places[index] for index in sorted(self.moved)}

    def arrange(self, positions: dict[int, int]) -> None:
        """The reverse of `positions`."""
        for index in self.moved | positions.keys():
            place = positions.get(index, self.units[index].origin)
            if place != self.places[index]:
                self.move(index, place)

    def replay(self, steps: Iterable[Step]) -> None:
        """Be where these steps lead from the start."""
        self.arrange(dict(steps))

    def costs(self, steps: Iterable[Step]) -> Iterator[int]:
        """How many resources each of these steps moves, taken from the start."""
        places: dict[int, int] = {}
        for index, host in steps:
            unit = self.units[index]
            yield unit.cost(places.get(index, unit.origin), host)
            places[index] = host

    def cost(self, steps: Iterable[Step]) -> int:
        return sum(self.costs(steps))

    def suitable(self, unit: Unit) -> Mask:
        """The hosts that would take the unit if they were empty. Do not change the mask."""
        split = self.places[unit.index] == SPLIT
        if (mask := self._suitable.get((unit.index, split))) is None:
            masks = [self._forked.suitable(member, unit.ties) for member in unit.members]
            if split:  # a member that is there already is not asked
                masks = [
                    m | (self._domains[None] == at)
                    for m, at in zip(masks, unit.starts, strict=True)
                ]
            mask = self._suitable[unit.index, split] = functools.reduce(np.logical_and, masks)
        return mask

    def fits(self, unit: Unit) -> Mask:
        """A new mask of the other hosts that the fixed and modelled filters let it move to."""
        place, mask = self.places[unit.index], self.suitable(unit).copy()
        for row, amount in enumerate(unit.load.tolist()):
            if amount:
                mask &= self.free[row] >= amount
        if place == SPLIT:
            for host in unit.starts:
                arrival = unit.arrival(SPLIT, host)
                has_room = (self.free[:, host] >= arrival)[arrival > 0].all()
                mask[host] = has_room and self.suitable(unit)[host]
        else:
            mask[place] = False
        for tally, weight in unit.apart:
            mask &= tally.crowding(unit, place) <= tally.most - weight
        return mask

    def unopposed(self, unit: Unit, among: Mask) -> Mask:
        """Of these hosts, those that the opaque filters allow too."""
        if not self.opaque or not among.any():
            return among
        left = self.forked.unopposed(unit.members[0].id, among)
        if self.places[unit.index] == SPLIT and among[first := unit.starts[0]]:
            left[first] = self.forked.unopposed(self.leader(unit, first), among)[first]
        return left

    def leader(self, unit: Unit, target: int) -> str:
        """The member in whose name the chain is asked about a step."""
        return unit.members[unit.movers(self.places[unit.index], target)[0]].id

    def priorities(self, unit: Unit) -> Floats | None:
        if not unit.ties.host_rules or not self._forked.keeps_host_rules:
            return None
        return Request(self._forked.state, unit.members[0], "plan").priorities()[self._forked.rows]

    def soft_points(self, unit: Unit) -> Floats:
        """How the soft_rules weigher scores each host."""
        points = np.zeros(len(self.names))
        for tally, weight in unit.soft:
            crowding = tally.crowding(unit, self.places[unit.index])
            if isinstance(tally.rule, AntiAffinity):
                points -= np.maximum(crowding - max(tally.most - weight, 0), 0)
            else:
                points += crowding
        return points

    def only(self, host: int) -> Mask:
        mask: Mask = self._domains[None] == host
        return mask
