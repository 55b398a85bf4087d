"""A gang as the planners see it: units that change domain only together."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from placement_sched.framework.table import Mask, Rows
from placement_sched.planning.problem.unit import Step, Unit

# The domain of a host that lacks the label.
NO_DOMAIN = -1


class Crew:
    """The units of one strict gang. `domains` has each host's, from 0 up, or `NO_DOMAIN`.

    A unit on a `dead` host holds nobody back, so the methods take a mask of those.
    """

    def __init__(
        self, name: str, across: str, units: Sequence[Unit], domains: Rows, *, is_plain: bool
    ) -> None:
        self.name, self.across, self.units, self.domains = name, across, units, domains
        # Whether its filters refuse just what this class foresees, so that proofs may rest on it.
        # That is not so for gangs that were joined into one, or that have a split group.
        self.is_plain = is_plain

    def held(self, unit: Unit, place: int, dead: Mask) -> set[int]:
        """The domains to which the unit ties the others, when it is at this place."""
        return {self.domains.item(h) for h in unit.spots(place) if not dead[h]} - {NO_DOMAIN}

    def anchors(self, places: Sequence[int], dead: Mask) -> list[Unit]:
        """The units that tie the others to some domain."""
        return [unit for unit in self.units if self.held(unit, places[unit.index], dead)]

    def homes(
        self, place_of: Callable[[Unit], int], dead: Mask, but: Unit | None = None
    ) -> set[int]:
        """The domains that its units, or all `but` one, are in."""
        units = (unit for unit in self.units if unit is not but)
        return {domain for unit in units for domain in self.held(unit, place_of(unit), dead)}

    def hosts_in(self, domains: Iterable[int]) -> Mask:
        return np.isin(self.domains, list(domains))


def runs(units: Sequence[Unit], steps: Iterable[Step], dead: Mask) -> Iterator[list[Step]]:
    """Steps from the start, one by one; but those that take a gang to a new domain come as one.

    Last steps that would leave a gang half moved are left out.
    """
    places: dict[int, int] = {}
    run, divided = list[Step](), set[Crew]()

    def place_of(unit: Unit) -> int:
        return places.get(unit.index, unit.origin)

    for step in steps:
        unit = units[step.unit]
        for crew in unit.crews:
            if crew.domains.item(step.host) not in crew.homes(place_of, dead):
                divided.add(crew)
        places[step.unit] = step.host
        run.append(step)
        if not divided or not (divided := {c for c in divided if len(c.homes(place_of, dead)) > 1}):
            yield run
            run = []
