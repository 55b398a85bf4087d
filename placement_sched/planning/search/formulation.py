"""A goal as a CP-SAT model, for some units, from where the layout has them now.

Without `stages` it asks only for an end state. That asks less than any real plan has to meet, so
its infeasibility is a proof and its optimum a lower bound. With `stages`, units move in that many
rounds, during which they hold both ends. That asks more, so every solution is a safe order.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from placement_sched.planning.problem.crew import NO_DOMAIN, Crew
from placement_sched.planning.problem.goal import UPROOTING, Goal, suspects_of
from placement_sched.planning.problem.unit import SPLIT, Step, Tally, Unit
from placement_sched.planning.search.proofs import Reach

# (coefficient, variable or number)
Terms = list[tuple[float, Any]]


class Kind:
    """Units that are interchangeable. Counting them spares the solver their permutations."""

    def __init__(self, unit: Unit, place: int, hosts: list[int]) -> None:
        self.unit, self.place, self.hosts = unit, place, hosts
        self.indexes: list[int] = []
        # For each stage, how many are at each place, and how many have just arrived there.
        self.at: list[dict[int, Any]] = []
        self.arriving: list[dict[int, Any]] = []
        # How many stay although they are at fault.
        self.excused: Any = 0


def kinds_of(goal: Goal, options: Reach) -> list[Kind]:
    layout, kinds = goal.layout, dict[Hashable, Kind]()
    for index in sorted(options, key=goal.reluctance):
        unit, place = layout.units[index], layout.places[index]
        key: Hashable = index
        if not unit.tallies and len(unit.members) == 1 and not layout.is_asked(unit):
            masks = id(options[index]), id(layout.suitable(unit))
            key = (place, id(unit.load), *masks, unit.mobility, *goal.misplaced(unit))
        if key not in kinds:
            kinds[key] = Kind(unit, place, np.flatnonzero(options[index]).tolist())
        kinds[key].indexes.append(index)
    return list(kinds.values())


class Formulation:
    """`stranded`, `moves` and `stranded_then_moves` are for the caller to bound or minimise."""

    def __init__(self, cp: Any, goal: Goal, options: Reach, *, stages: int = 0) -> None:
        self.goal, self.layout, self.stages = goal, goal.layout, stages
        self._rounds = max(stages, 1)
        self.model, self._sum = cp.CpModel(), cp.LinearExpr.weighted_sum
        self.kinds = kinds_of(goal, options)
        moves: Terms = []
        stranded: Terms = []
        suspects = suspects_of(goal.faults())
        for kind in self.kinds:
            self._add_places(kind)
            unit, stays = kind.unit, kind.at[-1][kind.place]
            for arriving in kind.arriving:
                for host, count in arriving.items():
                    # Who comes back from parking moves whole, too.
                    moves.append((unit.cost(kind.place, host) or len(unit.members), count))
            if misplaced := goal.misplaced(unit):
                kind.excused = stays
            elif suspects.intersection(kind.indexes):
                kind.excused = self.model.new_int_var(0, len(kind.indexes), "")
                self.model.add(kind.excused <= stays)
            stranded.append((len(misplaced or unit.members), kind.excused))
        self._own = {kind.unit: kind for kind in self.kinds if kind.unit.crews}
        self._split: list[Crew] = []
        for crew in dict.fromkeys(c for unit in self._own for c in unit.crews if c.is_plain):
            if len(crew.homes(self.layout.place_of, goal.dead)) > 1:
                self._split.append(crew)
                continue
            *_, chosen = (self._gather(crew, stage) for stage in range(1, self._rounds + 1))
            if (root := goal.root(crew)) is not None:
                moves.append((UPROOTING, 1 - chosen.get(root, 0)))
        self.moves, self.stranded = self._total(moves), self._total(stranded)
        # More than any number of moves, so that stranding comes first in one objective.
        many = 1 + self._rounds * sum(len(self.layout.units[i].members) for i in options)
        many += UPROOTING * len(self.layout.crews)
        self.stranded_then_moves = self.stranded * many + self.moves
        for stage in range(1, self._rounds + 1):
            self._limit_room(stage)
            self._limit_crowding(stage)
        if goal.repairs:
            self._demand_repairs()

    def _total(self, terms: Terms, divisor: int = 1) -> Any:
        return self._sum([n for _, n in terms], [int(amount) // divisor for amount, _ in terms])

    def _gather(self, crew: Crew, stage: int) -> dict[int, Any]:
        """Have a gang in one domain after a stage. Returns by domain whether it is that one."""
        chosen: dict[int, Any] = defaultdict(lambda: self.model.new_bool_var(""))
        for unit in crew.units:
            kind = self._own.get(unit)
            for host, there in (
                kind.at[stage] if kind else {self.layout.place_of(unit): 1}
            ).items():
                if host >= 0 and crew.domains[host] != NO_DOMAIN and not self.goal.dead[host]:
                    self.model.add(chosen[crew.domains.item(host)] >= there)
        self.model.add_at_most_one(chosen.values())
        return chosen

    def demand_completion(self) -> None:
        """Strand nothing, and do what is known to be needed to end the filters' violations."""
        self.model.add(self.stranded == 0)
        for crew in self._split if self.goal.repairs else ():
            self._gather(crew, -1)
        for fault in self.goal.faults():
            if fault.violation is not None:
                suspects = set(fault.suspects)
                kinds = [kind for kind in self.kinds if suspects.intersection(kind.indexes)]
                gone: Terms = [
                    (len(k.unit.members), len(k.indexes) - k.at[-1][k.place]) for k in kinds
                ]
                self.model.add(self._total(gone) >= fault.least_moves)

    def _add_places(self, kind: Kind) -> None:
        model, count, unit = self.model, len(kind.indexes), kind.unit
        others = [host for host in kind.hosts if host != kind.place]
        # A unit may park, and even come back, unless it is one that moves only for cause.
        parks = self.stages > 1 and kind.place >= 0 and unit.mobility == "free"
        kind.at.append(dict.fromkeys(others, 0) | {kind.place: count})
        for stage in range(self._rounds):
            before = kind.at[-1]
            now = {place: model.new_int_var(0, count, "") for place in before}
            model.add(sum(now.values()) == count)
            arriving = {host: now[host] - before[host] for host in others}
            if parks and stage:
                arriving = {host: model.new_int_var(0, count, "") for host in kind.hosts}
                for place in before:
                    model.add(arriving.get(place, 0) >= now[place] - before[place])
            elif stage:
                for arrivals in arriving.values():
                    model.add(arrivals >= 0)
            kind.at.append(now)
            kind.arriving.append(arriving)

    def _limit(self, terms: Terms, bound: float, arrivals: list[Any] | None = None) -> None:
        """Keep the sum within the bound; or, given `arrivals`, only if there are any."""
        divisor = math.gcd(*(int(amount) for amount, _ in terms)) or 1
        within = self._total(terms, divisor) <= min(int(bound) // divisor, 2**62)
        if arrivals is None:
            self.model.add(within)
            return
        closed = self.model.new_bool_var("")
        self.model.add(within).only_enforce_if(~closed)
        self.model.add(sum(arrivals) <= 0).only_enforce_if(closed)

    def _loads(self, stage: int) -> dict[tuple[int, int], Terms]:
        """By class and host, the room that these units take after a stage."""
        loads: dict[tuple[int, int], Terms] = defaultdict(list)
        for kind in self.kinds:
            for place, count in kind.at[stage].items():
                for host, load in kind.unit.parts(place).items():
                    for dim, amount in enumerate(load.tolist()):
                        if amount and (stage or count):
                            loads[dim, host].append((amount, count))
        return loads

    def _limit_room(self, stage: int) -> None:
        free, start = self.layout.free, self._loads(0)
        loads = self._loads(stage - 1 if self.stages else stage)
        arrivals: dict[tuple[int, int], list[Any]] = defaultdict(list)
        for kind in self.kinds:
            for host, count in kind.arriving[stage - 1].items():
                load = kind.unit.arrival(SPLIT, host) if kind.place == SPLIT else kind.unit.load
                for dim, amount in enumerate(load.tolist()):
                    if amount:
                        arrivals[dim, host].append(count)
                        loads[dim, host] += [(amount, count)] if self.stages else []
        for where, arriving in arrivals.items():
            room = free[where] + sum(amount * count for amount, count in start[where])
            self._limit(loads[where], room, arriving if free[where] < 0 else None)

    def _members(self) -> dict[Tally, list[tuple[Kind, int]]]:
        members = defaultdict(list)
        for kind in self.kinds:
            for tally in kind.unit.tallies:
                members[tally].append((kind, tally.weights[kind.unit.index]))
        return members

    @staticmethod
    def _presence(tally: Tally, kind: Kind, stage: int, trail: Iterable[int]) -> dict[int, Any]:
        """By domain, 1 if the unit is there after the stage."""
        present: dict[int, Any] = defaultdict(int)
        for place, count in kind.at[stage].items():
            for domain in tally.domains_of((*kind.unit.spots(place), *trail)):
                present[domain] += count
        return present

    def _limit_crowding(self, stage: int) -> None:
        for tally, members in self._members().items():
            counts: dict[int, Terms] = defaultdict(list)
            arrivals: dict[int, list[Any]] = defaultdict(list)
            others = tally.counts.copy()
            for kind, weight in members:
                others.subtract(dict.fromkeys(tally.held(kind.unit, kind.place), weight))
                before = self._presence(tally, kind, stage - 1, kind.unit.trail)
                for domain, there in self._presence(tally, kind, stage, kind.unit.trail).items():
                    if self.stages:
                        after, there = there, self.model.new_bool_var("")
                        self.model.add(there >= before[domain])
                        self.model.add(there >= after)
                    counts[domain].append((weight, there))
                for host, count in kind.arriving[stage - 1].items():
                    arrivals[tally.domains.item(host)].append(count)
            for domain, arriving in arrivals.items():
                crowded = tally.counts[domain] > tally.most
                self._limit(
                    counts[domain], tally.most - others[domain], arriving if crowded else None
                )

    def _demand_repairs(self) -> None:
        """Leaving out the excused, no domain is crowded and no host overloaded."""
        goal, members = self.goal, self._members()
        start, end = self._loads(0), self._loads(-1)
        for fault in goal.faults():
            if fault.where is None or fault.violation is not None:
                continue
            terms: Terms = []
            if (tally := fault.tally) is not None:
                inside = set(goal.inside(tally, fault.where))
                for kind, weight in members[tally]:
                    terms.append((weight, self._presence(tally, kind, -1, ())[fault.where]))
                    terms += [(-weight, kind.excused)] if kind.unit.index in inside else []
                    inside.discard(kind.unit.index)
                self._limit(terms, max(tally.wanted - sum(tally.weights[i] for i in inside), 0))
                continue
            host = fault.where
            parts = [(k, k.unit.parts(k.place).get(host)) for k in self.kinds]
            for dim in np.flatnonzero(goal.excess(host) > 0).tolist():
                terms = [(-load[dim], k.excused) for k, load in parts if load is not None]
                room = sum(a * n for a, n in start[dim, host]) - goal.excess(host)[dim]
                self._limit(end[dim, host] + terms, max(room, 0))

    def forbid(self, step: Step) -> None:
        """Rule out a step that a filter refused."""
        for kind in self.kinds:
            for arriving in kind.arriving if step.unit in kind.indexes else ():
                self.model.add(arriving[step.host] == 0)

    def steps(self, solver: Any) -> list[Step]:
        """A solution, stage by stage."""
        steps = []
        places = {index: kind.place for kind in self.kinds for index in kind.indexes}
        for stage in range(1, self._rounds + 1):
            for kind in self.kinds:
                vacancies = {place: solver.value(n) for place, n in kind.at[stage].items()}
                leaving = []
                for index in reversed(kind.indexes):
                    if vacancies[places[index]]:
                        vacancies[places[index]] -= 1
                    else:
                        leaving.append(index)
                hosts = [host for host, count in vacancies.items() for _ in range(count)]
                for index, host in zip(reversed(leaving), hosts, strict=True):
                    steps.append(Step(index, host))
                    places[index] = host
        return steps
