"""A proof that every loss can be absorbed, without going through the losses one by one.

Put the lost units anywhere they fit, in any order. A unit gets stuck only if every host that would
take it today has been lost, closed to it by a limit per domain, or filled by other lost units.
To fill a host takes a certain share of all that a loss can displace, in some dimension. If those
shares add up to more than there is, some host is always left, and no unit gets stuck.

A filter that depends on what a host holds may close it to the next unit as soon as one arrives.
Then each lost unit counts as filling a host.
"""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from placement_sched.cluster.ha_manager import has_manager
from placement_sched.framework.table import Floats, Rows
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import must_return
from placement_sched.planning.problem.unit import SPLIT, Unit


def always_absorbs(layout: Layout, domains: list[list[int]], lose: int, deadline: Deadline) -> bool:
    """True if the loss of any `lose` domains is proved harmless. False leaves it open."""
    # A cluster's own manager does not put resources where they fit.
    if not layout.opaque_by_host or not domains or has_manager(layout.state):
        return False
    owners = owners_of(layout, domains)
    exposed = sorted({i for hosts in domains for host in hosts for i in layout.residents[host]})
    units = [
        unit
        for unit in map(layout.units.__getitem__, exposed)
        if must_return(layout, unit.members[0]) or any(must_return(layout, m) for m in unit.members)
    ]
    usable = layout.online & ~layout.unsized
    places = np.array([layout.places[unit.index] for unit in units], np.intp)
    if (places == SPLIT).any():
        return False
    homes = owners[places]
    loads = np.array([unit.load for unit in units]).reshape(len(units), len(layout.dimensions))
    displaced = np.array([largest(np.bincount(homes, dim), lose) for dim in loads.T])
    count = largest(np.bincount(homes), lose)

    def margin(unit: Unit, *, ruled: bool) -> float:
        """Above 0 if no loss displaces enough to fill every host that would take the unit."""
        takers = layout.fits(unit) if ruled else layout.suitable(unit)
        if layout.is_asked(unit):
            shares, supply = layout.unopposed(unit, takers & usable) / count, 1 - 1 / count
        else:
            shares = shares_to_fill(layout.free, unit, displaced) * (takers & usable)
            supply = float(np.count_nonzero(unit.load))
        left = shares.sum() - largest(np.bincount(owners, shares), lose)
        for tally in unit.tallies if ruled else ():  # each partner may close one more domain
            left -= largest(np.bincount(tally.domains, shares), len(tally.weights) - 1)
        return float(left - supply - 1e-6)

    margins: dict[Hashable, float] = {}
    for unit in units:
        if not unit.index % 16 and deadline.is_up():
            return False
        if not layout.is_asked(unit):
            key = id(layout.suitable(unit)), id(unit.load)
            if (spare := margins.get(key)) is None:
                spare = margins[key] = margin(unit, ruled=False)
            # A partner closes the host that it is on, and one that it may come to.
            for tally in unit.tallies:
                per_host = tally.across is None and tally.weights[unit.index] <= tally.most
                spare -= 2 * sum(tally.counts.values()) if per_host else np.inf
            if spare > 0:
                continue
        if margin(unit, ruled=True) <= 0:
            return False
    return True


def owners_of(layout: Layout, domains: list[list[int]]) -> Rows:
    """For each host, the number of its domain. Those that are in none share a last number."""
    owners = np.full(len(layout.names), len(domains))
    for number, hosts in enumerate(domains):
        owners[hosts] = number
    return owners


def shares_to_fill(free: Floats, unit: Unit, displaced: Floats) -> Floats:
    """For each host, the least share of a displaced dimension that leaves no room for the unit."""
    asked = unit.load > 0
    spare = (free[asked] - unit.load[asked, None]) / displaced[asked, None]
    shares: Floats = np.clip(spare.min(axis=0, initial=1), 0, None)
    return shares


def largest(values: ArrayLike, count: int) -> float:
    """The sum of the `count` largest values."""
    return float(np.sort(values)[::-1][:count].sum())
