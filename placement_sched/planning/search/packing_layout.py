"""Pack a layout's newcomers: search on arrays, then let the filters confirm each placement."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Container, Hashable, Iterable

import numpy as np

from placement_sched.cluster import transitions
from placement_sched.framework.table import Mask, Rows
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import NOWHERE, Step, Unit
from placement_sched.planning.search.greedy import room_for, roomiest, tightest
from placement_sched.planning.search.packing import PackingSearch
from placement_sched.planning.search.packing_problem import LEFT_OUT, DomainCap, PackingProblem
from placement_sched.planning.search.regrouping import Regrouping

# Every packing of up to this many units is tried, within an effort that counts partial packings.
_FEW_UNITS, _EFFORT = 12, 5_000
# So many placements are made even when time is up, so that a small batch always gets an answer.
_ALWAYS_TRIED = 256
_FIRST_ASKED = 4


class NewcomerPacking:
    """`steps` is the best packing so far, in an order that the filters accept.

    The newcomers of a gang are placed together or not at all.
    """

    def __init__(self, goal: Goal, deadline: Deadline) -> None:
        self._goal, self._layout, self._deadline = goal, goal.layout, deadline
        self._units = list(goal.layout.newcomers)
        self._problem = self._as_arrays()
        self.steps: list[Step] = []
        # Whether no packing places more; and whether none places as many on fewer hosts either.
        self.places_most = self._is_best = False
        self._effort = _EFFORT

    def run(self) -> None:
        """Search, and leave the layout at the best packing."""
        with self._deadline.share(0.5 if self._layout.opaque else 0.8):
            ganged = self._gangs_alone()
            problem = self._within_domains(self._without_refusals(), dict(ganged))
            *_, where = PackingSearch(problem, self._deadline.is_up).packings()
        with self._deadline.grace():
            self.steps = self._confirmed(where, [], dict(ganged))
            if not dict(self.steps).keys() >= dict(ganged).keys():
                self.steps = self._confirmed(where, ganged, {})
        some_refused = len(self.steps) < np.count_nonzero(where != LEFT_OUT)
        if self._layout.opaque and some_refused and not self._deadline.is_cancelled:
            # A filter may limit their sum, as a quota does. Then the smallest make the most.
            others = self._confirmed(where, ganged, {}, largest_first=False)
            # Or the search, which cannot see that filter, only led them astray.
            asked = list(map(self._layout.is_asked, self._units))
            unguided = self._confirmed(np.where(asked, LEFT_OUT, where), ganged, {})
            self.steps = min(self.steps, others, unguided, key=self._rate)
            self._layout.replay(self.steps)
        possible = np.count_nonzero(self._problem.choices)
        # The bound on items says nothing about resources if some items are groups.
        has_groups = any(len(unit.members) > 1 for unit in self._units)
        self.places_most = len(self.steps) == (possible if has_groups else self._problem.most_items)
        if len(self.steps) == possible:
            self._is_best = self._rate(self.steps)[1] <= self.fewest_hosts()
        if not self._is_best and len(self._units) <= _FEW_UNITS:
            self._layout.replay(())
            largest_first = sorted(self._units, key=lambda unit: (-unit.load).tolist())
            # An opaque filter might allow in another order what it refuses in this one.
            self._is_best = self._try_all(largest_first, []) and not self._layout.opaque
            self.places_most |= self._is_best
            self._layout.replay(self.steps)

    def _gangs_alone(self) -> list[Step]:
        """Steps that place the gangs which fit before anything else. The layout stays as it is."""
        layout, steps = self._layout, list[Step]()

        def pick(layout: Layout, unit: Unit, among: Mask) -> int:
            used = np.zeros(len(layout.names), np.bool_)
            used[[layout.places[index] for index in layout.moved]] = True
            return (
                tightest(layout, unit, among & used)
                if (among & used).any()
                else roomiest(layout, unit, among)
            )

        crews = layout.crews_of(unit.index for unit in self._units)
        # The outermost and then the largest go first.
        for crew in sorted(crews, key=lambda crew: (crew.domains.max(), -len(crew.units))):
            steps += Regrouping(self._goal, self._deadline, pick).gather(crew, uproot=False)
        layout.replay(())
        return steps

    def _within_domains(self, problem: PackingProblem, hosts: dict[int, int]) -> PackingProblem:
        """Keep each member of a gang in the domains of the host that it was given, if it was."""
        allowed = problem.allowed.copy()
        for unit, kind in zip(self._units, problem.kinds.tolist(), strict=True):
            for crew in unit.crews:
                allowed[kind] &= (
                    unit.index in hosts and crew.domains == crew.domains[hosts[unit.index]]
                )
        return dataclasses.replace(problem, allowed=allowed)

    def _keeps_gangs_whole(self, steps: list[Step]) -> bool:
        placed = dict(steps)
        crews = self._layout.crews_of(placed)
        return all(u.index in placed or u.origin != NOWHERE for c in crews for u in c.units)

    def fewest_hosts(self) -> int:
        """No packing puts the units of `steps` on fewer hosts."""
        if self._is_best:
            return self._rate(self.steps)[1]
        placed = np.isin([unit.index for unit in self._units], [step.unit for step in self.steps])
        return self._problem.fewest_hosts(placed)

    def _as_arrays(self) -> PackingProblem:
        """Everything that binds the newcomers, except the opaque filters."""
        layout, units = self._layout, self._units
        numbers: dict[Hashable, int] = {}
        kinds, allowed = list[int](), list[Mask]()
        for unit in units:
            if (kind := self._kind(unit)) not in numbers:
                numbers[kind] = len(allowed)
                allowed.append(self._goal.fits(unit))
            kinds.append(numbers[kind])
        caps: dict[Hashable, DomainCap] = {}
        for item, unit in enumerate(units):
            for tally in unit.tallies:
                if tally not in caps:
                    spare = np.full(len(tally.domains), float(tally.most))
                    spare[list(tally.counts)] -= list(tally.counts.values())
                    caps[tally] = DomainCap(tally.domains, spare, {})
                caps[tally].weights[item] = tally.weights[unit.index]
        sizes = np.array([unit.load for unit in units]).reshape(len(units), len(layout.free))
        asked = sizes.any(axis=0)
        # Room beyond what the whole batch takes makes no host better than another.
        room = np.clip(layout.free.T, 0, sizes.sum(axis=0))
        return PackingProblem(
            sizes[:, asked],
            room[:, asked],
            np.array(kinds, np.intp),
            np.array(allowed, np.bool_).reshape(len(allowed), len(layout.names)),
            np.array([bool(residents) for residents in layout.residents], np.bool_),
            tuple(caps.values()),
        )

    def _kind(self, unit: Unit) -> Hashable:
        """Units of one kind fit on the same hosts, and opaque filters likely treat them alike."""
        if unit.ties.together:
            return unit.index
        is_asked = self._layout.is_asked(unit)
        likeness = (unit.members[0].labels, *unit.ties.members, *unit.crews) if is_asked else None
        return id(self._layout.suitable(unit)), unit.load.tobytes(), unit.tallies, likeness

    def _without_refusals(self) -> PackingProblem:
        """Steer the search off the hosts that opaque filters refuse already."""
        problem, layout = self._problem, self._layout
        allowed = problem.allowed.copy()
        for kind, item in enumerate(np.unique(problem.kinds, return_index=True)[1]):
            if layout.is_asked(self._units[item]) and not self._deadline.is_up():
                allowed[kind] = layout.unopposed(self._units[item], allowed[kind])
        return dataclasses.replace(problem, allowed=allowed)

    def _confirmed(
        self, where: Rows, first: list[Step], ganged: Container[int], *, largest_first: bool = True
    ) -> list[Step]:
        """Make the placements that the filters allow, and find other hosts for the rest.

        They follow the `first` steps. Of the units in gangs, only the `ganged` ones are placed.
        """
        layout, steps, refused = self._layout, first.copy(), list[Unit]()
        layout.replay(first)
        used = np.isin(np.arange(len(layout.names)), [host for _, host in first])

        def place(unit: Unit, host: int) -> None:
            layout.move(unit.index, host)
            steps.append(Step(unit.index, host))
            used[host] = True

        def is_late(unit: Unit, tried: int) -> bool:
            # What no filter has to be asked about is quick, and is placed past the time limit.
            may_stop = layout.is_asked(unit) or self._deadline.is_cancelled
            return tried >= _ALWAYS_TRIED and may_stop and self._deadline.is_up()

        sizes = self._problem.sizes
        bulk = (sizes / np.maximum(sizes.sum(axis=0), 1)).sum(axis=1)
        for tried, item in enumerate(
            np.argsort(-bulk if largest_first else bulk, kind="stable").tolist()
        ):
            unit, host = self._units[item], where.item(item)
            if is_late(unit, tried) or (unit.crews and unit.index not in ganged):
                continue
            is_legal = host != LEFT_OUT and self._goal.admits(unit.index, host)
            if is_legal and self._takes_all(unit, host):
                place(unit, host)
            elif host != LEFT_OUT or layout.opaque:
                refused.append(unit)
        # One placement may open a host to another, as under a spread.
        tries, before = itertools.count(), -1
        while refused and len(steps) > before:
            before = len(steps)
            for unit in refused:
                is_due = not is_late(unit, next(tries))
                if is_due and (found := self._other_host(unit, used)) is not None:
                    place(unit, found)
            refused = [
                u for u in refused if layout.is_asked(u) and layout.places[u.index] == NOWHERE
            ]
        return steps

    def _other_host(self, unit: Unit, used: Mask) -> int | None:
        """The fullest used host that takes the unit, or else the roomiest new one.

        Of new ones, those go first that its rules call sparing.
        """
        layout, fits, room = self._layout, self._goal.fits(unit), room_for(self._layout, unit)
        new, choices = fits & ~used, [(fits & used, room)]
        if layout.is_asked(unit):
            forked = layout.forked
            sparing = forked.selector.sparing(forked.request_for(unit.members[0].id))
            if sparing is not None:
                choices.append((new & sparing[forked.rows], -room))
        for among, preference in (*choices, (new, -room)):
            hosts = np.flatnonzero(among)
            hosts = hosts[np.argsort(preference[hosts], kind="stable")]
            # Filters may be slow, so they are asked about the best few hosts first.
            for some in (hosts[:_FIRST_ASKED], hosts[_FIRST_ASKED:]):
                asked = np.zeros_like(among)
                asked[some] = True
                for host in some[layout.unopposed(unit, asked)[some]].tolist():
                    if self._takes_all(unit, host):
                        return int(host)
        return None

    def _takes_all(self, unit: Unit, host: int) -> bool:
        """Whether opaque filters still accept each member of a group once those before it came."""
        layout = self._layout
        if len(unit.members) == 1 or not layout.is_asked(unit):
            return True
        forked, accepted = layout.forked, True
        waiting = forked.values(unit)
        for member in waiting:
            if not (accepted := bool(forked.unopposed(member.id, layout.only(host))[host])):
                break
            forked.put([transitions.arrive(forked.state, member, layout.names[host])])
        forked.put(waiting)
        return accepted

    def _rate(self, steps: Iterable[Step]) -> tuple[int, int]:
        """Lower is better: more resources placed, then fewer hosts."""
        counts = Counter[int]()
        for index, host in steps:
            counts[host] += len(self._layout.units[index].members)
        return -counts.total(), len(counts)

    def _try_all(self, waiting: list[Unit], steps: list[Step]) -> bool:
        """Try every way to go on from these steps. False if effort or time ran out."""
        placed, hosts = self._rate(steps)
        best_case = placed - sum(len(unit.members) for unit in waiting), hosts
        if best_case >= self._rate(self.steps):
            return True
        if not waiting:
            self.steps = steps if self._keeps_gangs_whole(steps) else self.steps
            return True
        self._effort -= 1
        if self._effort < 0 or self._deadline.is_up():
            return False
        unit, *rest = waiting
        for host in self._distinct_targets(unit, {step.host for step in steps}):
            self._layout.move(unit.index, host)
            finished = self._try_all(rest, [*steps, Step(unit.index, host)])
            self._layout.move(unit.index, NOWHERE)
            if not finished:
                return False
        return self._try_all(rest, steps)

    def _distinct_targets(self, unit: Unit, used: set[int]) -> list[int]:
        """The used hosts that take the unit, then one of each sort of unused host."""
        problem, sorts = self._problem, dict[Hashable, int]()
        for host in np.flatnonzero(self._goal.targets(unit)).tolist():
            if not self._takes_all(unit, host):
                continue
            if host in used or self._layout.opaque or problem.caps:
                sorts[host] = host
            else:
                sort = problem.room[host].tobytes(), problem.allowed[:, host].tobytes()
                sorts.setdefault(sort, host)
        return sorted(sorts.values(), key=lambda host: host not in used)
