"""The cluster as arrays, on which a move costs microseconds to try and to take back."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from placement_sched.cluster.state import ClusterState
from placement_sched.filters.constraints import Pace
from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.model import Resource
from placement_sched.planning.problem.crew import NO_DOMAIN, Crew, runs
from placement_sched.planning.problem.declarations import Declarations
from placement_sched.planning.problem.forked_chain import ForkedChain
from placement_sched.planning.problem.grouping import units_of
from placement_sched.planning.problem.restrictions import NO_RESTRICTIONS, Restrictions
from placement_sched.planning.problem.room import Room
from placement_sched.planning.problem.suitability import Suitability
from placement_sched.planning.problem.unit import NOWHERE, SPLIT, Step, Tally, Unit
from placement_sched.scheduling.gangs import joined
from placement_sched.scheduling.selector import HostSelector
from placement_sched.support.loader import blamed


class _Shown(NamedTuple):
    """A step that the fork has made, and what it takes to undo it."""

    step: Step
    source: int
    before: list[Resource]


class Layout:
    """Where each unit is, and what room that leaves. It owns the state that it is given.

    `limit` and `free` are dimension by host, in whole numbers, and `dimensions` says what each
    counts. `newcomers` are the ids of unplaced resources of the state that need a host.
    """

    def __init__(
        self,
        selector: HostSelector,
        state: ClusterState,
        restrictions: Restrictions = NO_RESTRICTIONS,
        *,
        newcomers: Collection[str] = (),
        recovering: bool = False,
    ) -> None:
        self.restrictions, self.count_stopped = restrictions, state.ledger.count_stopped
        self._forked = forked = ForkedChain(selector, state, recovering=recovering)
        self.selector, self.names, self.recovering = selector, forked.names, recovering
        # For hosts, rules and settings. Its resources may lag behind: read those from `forked`.
        self.state = state
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.hosts = [state.host(name) for name in self.names]
        self.excluded = self.among(restrictions.exclude)
        # Hosts that give no capacity although others do. Nobody knows what they can hold.
        sized = np.array([bool(host.capacity) for host in self.hosts], np.bool_)
        self.unsized: Mask = ~sized & sized.any()
        self.online, self.offline = self.in_state("online"), self.in_state("offline")
        self.softly_tainted = {n for n, host in enumerate(self.hosts) if host.soft_taints}
        # The hosts that may take anything.
        self.open: Mask = self.online & ~self.unsized & ~self.excluded
        self._domains: dict[str | None, Rows] = {None: np.arange(len(self.names))}

        self._declared = declared = Declarations(selector, state, newcomers)
        self.suitability = Suitability(forked, declared, restarts=restrictions.restarts)
        room = Room(declared.rooms, forked.rows, count_stopped=self.count_stopped)
        self.dimensions, self.load_of = room.dimensions, room.load_of
        self.limit, self.free = room.limit, room.limit - room.used
        self.free_at_start = self.free.copy()
        # The columns of `free`. Writing through these is several times quicker than indexing it.
        self._free_on = list(self.free.T)
        # Added to `free`, this gives how far each host will be from overload.
        self.overload_offset = room.overload_offset

        self.units = units_of(forked, room, self.numbers, newcomers)
        self.newcomers = [unit for unit in self.units if unit.origin == NOWHERE]
        self.places = [unit.origin for unit in self.units]
        self.residents: list[set[int]] = [set() for _ in self.names]
        for unit in self.units:
            for host in unit.starts:
                self.residents[host].add(unit.index)
            if unit.trail:
                self._expect_arrival(unit)
        self.tallies = list(self._tallies(declared))
        self.crews = list(self._crews(declared))
        asks = declared.questions or declared.circles
        asked = {unit.index: self._asked(unit, declared) for unit in self.units} if asks else {}
        # By unit, the opaque filters that concern it; and all that concern any.
        self._questions = {index: names for index, names in asked.items() if names}
        self.opaque = sorted(set().union(*self._questions.values()))
        # Whether each of them judges a host by that host alone.
        self.opaque_by_host = all(declared.dependence[name] != "cluster" for name in self.opaque)

        # The units that are not at their origin, and those that the fork has yet to be told of.
        self.moved: set[int] = set()
        self._unshown: set[int] = set()
        # Which providers a unit gets depends on who came before it, so the fork follows these
        # units step by step.
        self.assigned = frozenset(
            index
            for index in self._questions
            if any(map(state.providers.concerns, self.units[index].members))
        )
        self._history: list[_Shown] = []

    def _expect_arrival(self, unit: Unit) -> None:
        """Room that a move under way will give back is no overload."""
        for member in unit.members:
            if member.host and member.target:
                at_rest = self.load_of(member)
                self.overload_offset[:, self.numbers[member.host]] += at_rest
                if self.state.ledger.occupies(member, member.target):
                    running = self.load_of(member.replaced(state=None))
                    self.overload_offset[:, self.numbers[member.target]] += running - at_rest

    def _tallies(self, declared: Declarations) -> Iterator[Tally]:
        if not declared.domain_limits:
            return
        together, unit_of = self.selector.moves_groups, dict[str, Unit]()
        limited = {key for _, limit, _ in declared.domain_limits for key in limit.members}
        concerned = (u for u in self.units if u.ties.together or u.members[0].id in limited)
        for unit in reversed(list(concerned)):
            # A group counts once, for all its members: even for those that are not placed.
            keys = unit.ties.group if together and unit.ties.together else (unit.members[0].id,)
            if not (self._forked.recovering and len(keys) > 1 and unit.members[0].expendable):
                unit_of.update(dict.fromkeys(keys, unit))
        for name, limit, binds in declared.domain_limits:
            if not together and any(map(self.state.index.is_grouped, limit.members)):
                # The limit still counts whole groups, which no longer move as one.
                declared.questions.append((name, None))
                continue
            tally = Tally(limit, self.domains(limit.across), binds=binds)
            weights = Counter(unit_of[key].index for key in limit.members if key in unit_of)
            if resting := self._resting_beside_newcomers(weights):
                # A move counts stopped members and a placement may not, so the filter must say.
                ids = {member.id for index in weights for member in self.units[index].members}
                declared.ask(name, ids)
                weights = Counter({i: n for i, n in weights.items() if i not in resting})
            for index, weight in sorted(weights.items()):
                unit, tally.weights[index] = self.units[index], weight
                unit.tallies += (tally,)
                tally.count(unit, unit.origin, 1)
            yield tally

    def _resting_beside_newcomers(self, indexes: Collection[int]) -> set[int]:
        """The units under one limit that a move would count and a placement would not.

        They are those with a stopped member. That matters only if the limit binds a newcomer.
        """
        if self.count_stopped or all(self.places[index] != NOWHERE for index in indexes):
            return set()
        return {i for i in indexes if any(m.state == "stopped" for m in self.units[i].members)}

    @functools.cached_property
    def unit_of(self) -> dict[str, Unit]:
        """By id, the unit of each resource that is placed or a newcomer."""
        return {member.id: unit for unit in self.units for member in unit.members}

    def _crews(self, declared: Declarations) -> Iterator[Crew]:
        def units_in(ids: Iterable[str]) -> tuple[int, ...]:
            return tuple(sorted({self.unit_of[key].index for key in ids if key in self.unit_of}))

        gangs = [gang for _, gang in declared.gangs]
        as_stated = {(gang.across, units_in(gang.members)) for gang in gangs}
        labelled: dict[str, Rows] = {}
        for gang in joined(self.state, gangs):
            if gang.across not in labelled:
                bare = self.state.hosts.domains(gang.across)[self._forked.rows] == 0
                labelled[gang.across] = np.where(bare, NO_DOMAIN, self.domains(gang.across))
            indexes = units_in(gang.members)
            units = [self.units[index] for index in indexes]
            is_plain = (gang.across, indexes) in as_stated and all(u.origin != SPLIT for u in units)
            crew = Crew(gang.name, gang.across, units, labelled[gang.across], is_plain=is_plain)
            for unit in units:
                unit.crews += (crew,)
            if units:
                yield crew

    def circles(self, unit: Unit) -> dict[str, set[frozenset[str]]]:
        """The filters whose answers about the unit depend on some resources alone, with those."""
        found: dict[str, set[frozenset[str]]] = {}
        for member in unit.members:
            for name, circle in self._declared.circles.get(member.id, ()):
                found.setdefault(name, set()).add(circle)
        for member in unit.members if found else ():
            for name in self._declared.asked_about(member):
                found.pop(name, None)
        return found

    @functools.cached_property
    def _paces(self) -> dict[str, list[tuple[str, Pace]]]:
        found: dict[str, list[tuple[str, Pace]]] = {}
        for name, pace in self._declared.paces:
            for key in pace.members:
                found.setdefault(key, []).append((name, pace))
        return found

    def paced(self, unit: Unit, place: int, target: int) -> Counter[Pace]:
        """How many of a step's moves count under each limit on a wave."""
        found = Counter[Pace]()
        for member, source in zip(unit.members, unit.spots(place), strict=False):
            for name, pace in self._paces.get(member.id, ()) if source != target else ():
                with blamed(f"filter {name!r}"):
                    if pace.counts(member, self.hosts[source], self.hosts[target]):
                        found[pace] += 1
        return found

    @staticmethod
    def _asked(unit: Unit, declared: Declarations) -> tuple[str, ...]:
        names = [name for member in unit.members for name in declared.asked_about(member)]
        names += [name for m in unit.members for name, _ in declared.circles.get(m.id, ())]
        return tuple(dict.fromkeys(names))

    def domains(self, label: str | None) -> Rows:
        """For each host, a number from 0 up that it shares with hosts of the same label value."""
        if label not in self._domains:
            codes: dict[str | None, int] = {}
            values = (host.labels.get(label or "") for host in self.hosts)
            self._domains[label] = np.array([codes.setdefault(v, len(codes)) for v in values])
        return self._domains[label]

    def in_state(self, *states: str) -> Mask:
        return np.array([host.state in states for host in self.hosts], np.bool_)

    def among(self, names: Iterable[str]) -> Mask:
        return self.state.hosts.among(names)[self._forked.rows]

    def names_of(self, hosts: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.names[host] for host in hosts)

    def crews_of(self, indexes: Iterable[int]) -> list[Crew]:
        """The gangs that any of these units is in."""
        found = (crew for index in indexes for crew in self.units[index].crews)
        return list(dict.fromkeys(found)) if self.crews else []

    def place_of(self, unit: Unit) -> int:
        return self.places[unit.index]

    def runs(self, steps: Iterable[Step]) -> Iterator[list[Step]]:
        """Steps from the start, in the smallest runs that a plan may end after.

        A run is one step, or all that take a gang to a new domain.
        """
        return runs(self.units, steps, self.offline)

    def only(self, host: int) -> Mask:
        mask: Mask = self._domains[None] == host
        return mask

    @property
    def forked(self) -> ForkedChain:
        """The real chain, with its fork brought up to date."""
        for index in sorted(self._unshown):
            self._forked.show(self.units[index], self.places[index])
        self._unshown.clear()
        return self._forked

    def move(self, index: int, place: int) -> None:
        """Put a unit somewhere, unchecked."""
        unit, old = self.units[index], self.places[index]
        if index in self.assigned:
            self._follow(unit, old, place)
        else:
            self._unshown.add(index)
        for host, load in unit.parts(old).items():
            self._free_on[host] += load
            self.residents[host].remove(index)
        for host, load in unit.parts(place).items():
            self._free_on[host] -= load
            self.residents[host].add(index)
        for tally in unit.tallies:
            tally.count(unit, old, -1)
            tally.count(unit, place, 1)
        self.places[index] = place
        if place == unit.origin:
            self.moved.discard(index)
        else:
            self.moved.add(index)

    def count_at_origin(self, unit: Unit, sign: int) -> None:
        """Take an unmoved unit out of the room and the tallies (`sign` -1), or put it back (1)."""
        for host, load in unit.parts(unit.origin).items():
            self._free_on[host] -= sign * load
        for tally in unit.tallies:
            tally.count(unit, unit.origin, sign)

    def _follow(self, unit: Unit, old: int, place: int) -> None:
        forked, history = self.forked, self._history
        if history and (history[-1].step.unit, history[-1].source) == (unit.index, place):
            forked.put(history.pop().before)
            return
        history.append(_Shown(Step(unit.index, place), old, forked.values(unit)))
        if place < 0:
            forked.show(unit, place)
        else:
            forked.move(unit, place)

    def positions(self) -> list[Step]:
        """Steps that lead from the start to where the units are now, for `replay`."""
        direct = [Step(index, self.places[index]) for index in sorted(self.moved - self.assigned)]
        return direct + [shown.step for shown in self._history]

    def replay(self, steps: Iterable[Step]) -> None:
        """Put every unit where these steps, made from the start, would leave it."""
        steps = list(steps)
        if self.assigned:
            self._replay_in_order([step for step in steps if step.unit in self.assigned])
        ends = dict(steps)
        for index in self.moved | ends.keys():
            place = ends.get(index, self.units[index].origin)
            if place != self.places[index]:
                self.move(index, place)

    def _replay_in_order(self, steps: list[Step]) -> None:
        history, kept = self._history, 0
        while kept < min(len(history), len(steps)) and history[kept].step == steps[kept]:
            kept += 1
        while len(history) > kept:
            self.move(history[-1].step.unit, history[-1].source)
        for step in steps[kept:]:
            self.move(*step)

    def costs(self, steps: Iterable[Step]) -> Iterator[int]:
        """How many resources each of these steps moves, taken from the start."""
        places: dict[int, int] = {}
        for index, host in steps:
            unit = self.units[index]
            yield unit.cost(places.get(index, unit.origin), host)
            places[index] = host

    def cost(self, steps: Iterable[Step]) -> int:
        return sum(self.costs(steps))

    def burden(self, unit: Unit) -> tuple[int, int]:
        """What moving the unit costs its users: how many restart, and the bytes to copy."""
        restarts = copied = 0
        for member in unit.members:
            if member.state != "stopped":
                restarts += self._forked.mode_of(member) == "relocate"
                copied += member.demand.exact.get("memory", 0)
            if member.local_data:
                copied += member.demand.exact.get("disk", 0)
        return restarts, copied

    def suitable(self, unit: Unit) -> Mask:
        """The hosts that would take the unit if they were empty. Do not change the mask."""
        return self.suitability.of(unit, self.places[unit.index])

    def fits(self, unit: Unit) -> Mask:
        """A new mask of the other hosts that it can move to, unless an opaque filter objects."""
        place, mask = self.places[unit.index], self.suitable(unit).copy()
        for dim, amount in enumerate(unit.load.tolist()):
            if amount:
                mask &= self.free[dim] >= amount
        if place == SPLIT:
            for host in unit.starts:
                arrival = unit.arrival(SPLIT, host)
                has_room = (self.free[:, host] >= arrival)[arrival > 0].all()
                mask[host] = has_room and self.suitable(unit)[host]
        elif place != NOWHERE:
            mask[place] = False
        for tally in unit.tallies:
            mask &= tally.allows(unit, place)
        return mask

    def is_asked(self, unit: Unit) -> bool:
        """Whether an opaque filter has a say in the unit's moves."""
        return unit.index in self._questions

    def unopposed(self, unit: Unit, among: Mask, *, gangs: bool = True) -> Mask:
        """Of these hosts, those that the opaque filters allow too.

        Without `gangs`, the filters that name gangs are not asked.
        """
        names = self._questions.get(unit.index)
        if names and not gangs:
            names = tuple(name for name in names if name not in self._declared.gang_filters)
        if not names or not among.any():
            return among
        if unit.origin == NOWHERE and unit.ties.together and gangs:
            names = None  # the limits per domain count it with its placed mates, so ask them all
        left = self.forked.unopposed(unit.members[0].id, among, names)
        if self.places[unit.index] == SPLIT and among[first := unit.starts[0]]:
            left[first] = self.forked.unopposed(self._leader(unit, first), among, names)[first]
        return left

    def is_unopposed(self, unit: Unit, host: int) -> bool:
        """Whether the opaque filters allow this one step."""
        return not self.is_asked(unit) or bool(self.unopposed(unit, self.only(host))[host])

    def passes(self, unit: Unit, host: int) -> bool:
        """Whether the whole chain allows this one step."""
        return self.forked.passes(self._leader(unit, host), host)

    def passes_together(self, steps: list[Step], judge: Callable[[Unit, int], bool]) -> bool:
        """Whether `judge` allows each of these steps while all the others are under way."""
        forked, units = self.forked, [self.units[index] for index, _ in steps]
        resting = [forked.values(unit) for unit in units]
        moving = [forked.begin(self.units[index], host) for index, host in steps]
        allowed = True
        for unit, (_, host), before, during in zip(units, steps, resting, moving, strict=True):
            if allowed:
                forked.put(before)
                allowed = judge(unit, host)
                forked.put(during)
        forked.put(value for before in resting for value in before)
        return allowed

    def could_fit_reassigned(self, unit: Unit, refused: Mask) -> bool:
        """Whether one of these hosts might take it, had earlier arrivals got other providers."""
        if unit.index not in self.assigned:
            return False
        stepped = {shown.step.unit for shown in self._history}
        for host in np.flatnonzero(refused).tolist():
            earlier = [self.units[index] for index in sorted(self.residents[host] & stepped)]
            if earlier and self.forked.fit_together([*earlier, unit], host):
                return True
        return False

    def _leader(self, unit: Unit, target: int) -> str:
        """The member in whose name the chain is asked about a step."""
        return unit.members[unit.movers(self.places[unit.index], target)[0]].id

    def priorities(self, unit: Unit) -> Floats | None:
        """Each host's priority under the unit's host rules, if it has any."""
        if not unit.ties.host_rules or not self.selector.uses_priorities:
            return None
        return self._forked.lone_request(unit.members[0]).priorities()[self._forked.rows]

    def soft_points(self, unit: Unit) -> Floats | None:
        """How well each host suits the unit's soft rules, if it has any."""
        if not (unit.ties.soft or self.softly_tainted) or not self._forked.has_soft_rules:
            return None
        return self.forked.soft_points(unit.members[0].id)
