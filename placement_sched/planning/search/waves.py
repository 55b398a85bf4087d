"""From steps that are safe one after another to waves that are safe in any order."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from placement_sched.filters.constraints import Pace
from placement_sched.framework.table import Floats
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import Step


class Limits(NamedTuple):
    """Moves for one host in one wave; 0 for any number."""

    outgoing: int
    incoming: int


def in_waves(layout: Layout, steps: list[Step], limits: Limits) -> list[list[Step]]:
    """Every wave has passed the real chain. If the chain refuses a step, the waves end before it.

    The layout is left at their end.
    """
    waves = _schedule(layout, steps, limits, overtaking=True)
    if sum(map(len, waves)) < len(steps):
        # An opaque filter may need the very order in which it was asked.
        return _schedule(layout, steps, limits, overtaking=False)
    return waves


class _Run(NamedTuple):
    """One step, or the several that take a gang to a new domain and get a wave to themselves."""

    steps: list[Step]
    # What it competes for. It never overtakes an earlier run that wants the same.
    contested: set[Hashable]
    paced: Counter[Pace]


def _runs(layout: Layout, steps: list[Step]) -> list[_Run]:
    places, before = dict[int, int](), list[int]()
    for index, host in steps:
        before.append(places.get(index, layout.units[index].origin))
        places[index] = host
    sources = [set(layout.units[i].spots(at)) for (i, _), at in zip(steps, before, strict=True)]
    vacated, reached = set[int]().union(*sources), {host for _, host in steps}
    runs, origins = [], zip(before, sources, strict=True)
    for together in layout.runs(steps):
        runs.append(run := _Run(together, set(), Counter()))
        for (index, host), (place, leaves) in zip(together, origins, strict=False):
            unit = layout.units[index]
            if paced := layout.paced(unit, place, host):
                run.paced.update(paced)
            domains = {(tally, tally.domains.item(host)) for tally in unit.tallies}
            run.contested.update([("unit", index)], domains, vacated & {host}, unit.crews, paced)
            if index in layout.assigned:  # in another order, it might get other providers
                run.contested.update(("providers", each) for each in (host, *leaves & reached))
    return runs


def _schedule(
    layout: Layout, steps: list[Step], limits: Limits, *, overtaking: bool
) -> list[list[Step]]:
    runs = _runs(layout, steps)
    layout.replay(())
    waves, waiting = [], list(range(len(runs)))
    while waiting:
        if len(runs[waiting[0]].steps) > 1:
            is_allowed = layout.passes_together(runs[waiting[0]].steps, layout.passes)
            chosen = waiting[:1] if is_allowed else []
        else:
            chosen = _next_wave(layout, runs, waiting, limits, overtaking=overtaking)
        if not chosen:
            break
        waves.append([step for n in chosen for step in runs[n].steps])
        for step in waves[-1]:
            layout.move(*step)
        waiting = sorted(set(waiting).difference(chosen))
    return waves


def _next_wave(
    layout: Layout, runs: list[_Run], waiting: list[int], limits: Limits, *, overtaking: bool
) -> list[int]:
    """Those of the waiting single steps that can be made at once."""
    traffic, chosen, reserved = _Traffic(layout, limits), [], set[Hashable]()
    for n in waiting:
        steps, contested, paced = runs[n]
        if len(steps) == 1 and reserved.isdisjoint(contested) and traffic.admit(steps[0], paced):
            chosen.append(n)
        elif overtaking:
            reserved |= contested
        else:
            break
    while chosen and not _chain_allows(layout, [runs[n].steps[0] for n in chosen]):
        del chosen[len(chosen) // 2 :]
    return chosen


class _Traffic:
    """What the steps of one wave take. Nothing that they leave is free until all have ended."""

    def __init__(self, layout: Layout, limits: Limits) -> None:
        self._layout, self._limits = layout, limits
        self._units: set[int] = set()
        # Hosts on which providers come free when the wave ends.
        self._vacated: set[int] = set()
        self._outgoing, self._incoming = [0] * len(layout.names), [0] * len(layout.names)
        self._room: dict[int, Floats] = {}
        self._crowding = Counter[Hashable]()
        self._paced = Counter[Pace]()

    def admit(self, step: Step, paced: Counter[Pace]) -> bool:
        """Add the step to the wave, if there is room for it."""
        layout, (index, host) = self._layout, step
        unit, place, limits = layout.units[index], layout.places[index], self._limits
        if index in self._units or not _within(limits.incoming, self._incoming[host], 1):
            return False
        if place >= 0 and not _within(limits.outgoing, self._outgoing[place], 1):
            return False
        if paced and not all(_within(p.most, self._paced[p], n) for p, n in paced.items()):
            return False
        movers, spots = unit.movers(place, host), unit.spots(place)
        sources = [spots[n] for n in movers if spots]
        if not _within(limits.incoming, self._incoming[host], len(movers)):
            return False
        for source in set(sources):
            if not _within(limits.outgoing, self._outgoing[source], sources.count(source)):
                return False
        if index in layout.assigned and host in self._vacated:
            return False
        room = unit.arrival(place, host) + self._room.get(host, 0.0)
        if host in self._room and (room > layout.free[:, host])[room > 0].any():
            return False
        domains = {
            (tally, tally.domains.item(host)): tally.weights[index] for tally in unit.tallies
        }
        for (tally, domain), weight in domains.items():
            arriving = self._crowding[tally, domain] + weight
            if tally.crowding(unit, place)[host] + arriving > tally.most:
                return False
        if not layout.fits(unit)[host]:
            return False
        self._units.add(index)
        self._vacated.update(sources if index in layout.assigned else ())
        for source in sources:
            self._outgoing[source] += 1
        self._incoming[host] += len(movers)
        self._room[host] = room
        if paced:
            self._paced.update(paced)
        if domains:
            self._crowding.update(domains)
        return True


def _within(limit: int, so_far: int, more: int) -> bool:
    return not limit or not so_far or so_far + more <= limit


def _chain_allows(layout: Layout, wave: list[Step]) -> bool:
    """Ask the chain about each step as the first of its wave, and opaque filters as the last."""
    if not all(layout.passes(layout.units[index], host) for index, host in wave):
        return False
    if len(wave) == 1 or not any(layout.is_asked(layout.units[index]) for index, _ in wave):
        return True
    return layout.passes_together(wave, layout.is_unopposed)
