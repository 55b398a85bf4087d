"""A proof that every loss can be absorbed, without going through them.

Put the lost units anywhere they fit, in any order. One can get stuck only if every host that would
take it today has been lost, closed to it by a rule, or filled by other lost units. Filling a host
uses up a share of all that a loss can displace, in some class. If those shares add up to more than
there is, no unit gets stuck.
"""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from placement_sched.framework.table import Floats
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import SPLIT, Unit


def always_absorbs(layout: Layout, domains: list[list[int]], lose: int, deadline: Deadline) -> bool:
    """False proves nothing."""
    if layout.opaque or not domains or not len(layout.free):
        return False
    used, owners = layout.limit - layout.free, np.zeros(len(layout.names), np.intp)
    for number, hosts in enumerate(domains):
        owners[hosts] = number
    displaced = np.sort([used[:, hosts].sum(axis=1) for hosts in domains], axis=0)[-lose:].sum(
        axis=0
    )
    seen = set[Hashable]()
    for index in sorted({i for hosts in domains for host in hosts for i in layout.residents[host]}):
        unit = layout.units[index]
        if not layout.count_stopped and all(member.state == "stopped" for member in unit.members):
            continue
        if unit.origin == SPLIT or deadline.is_up():
            return False
        key = index if unit.ties.group else (id(layout.suitable(unit)), id(unit.load))
        if key not in seen:
            seen.add(key)
            shares = _shares_to_fill(layout, unit, displaced)
            left = shares.sum() - _largest(np.bincount(owners, shares), lose)
            for tally, _ in unit.apart:  # each partner may close one more domain
                left -= _largest(np.bincount(tally.domains, shares), len(tally.weights) - 1)
            if left <= np.count_nonzero(unit.load) + 1e-6:
                return False
    return True


def _shares_to_fill(layout: Layout, unit: Unit, displaced: Floats) -> Floats:
    """For each host, the least share of a displaced class that leaves no room for the unit."""
    asked = unit.load > 0
    spare = (layout.free[asked] - unit.load[asked, None]) / displaced[asked, None]
    shares: Floats = np.clip(spare.min(axis=0, initial=1), 0, None) * layout.suitable(unit)
    for tally, weight in unit.apart:
        shares *= tally.crowding(unit, unit.origin) <= tally.most - weight
    return shares


def _largest(values: ArrayLike, count: int) -> float:
    return float(np.sort(values)[::-1][:count].sum())
