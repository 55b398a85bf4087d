"""A proof that every loss can be absorbed, without going through them.

Put the lost units anywhere they fit, in any order. One can get stuck only if every host that would
take it today has been lost, closed to it by a rule, or filled by other lost units. Filling a host
uses up a share of all that a loss can displace, in some class. If those shares add up to more than
there is, no unit gets stuck.
"""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from placement_sched.grid import Floats
from placement_sched.planning.board import Board
from placement_sched.planning.clock import Clock
from placement_sched.planning.unit import SPLIT, Unit


def always_absorbs(board: Board, domains: list[list[int]], lose: int, clock: Clock) -> bool:
    """False proves nothing."""
    if board.opaque or not domains or not len(board.free):
        return False
    used, owners = board.limit - board.free, np.zeros(len(board.names), np.intp)
    for number, hosts in enumerate(domains):
        owners[hosts] = number
    displaced = np.sort([used[:, hosts].sum(axis=1) for hosts in domains], axis=0)[-lose:].sum(
        axis=0
    )
    seen = set[Hashable]()
    for index in sorted({i for hosts in domains for host in hosts for i in board.residents[host]}):
        unit = board.units[index]
        if not board.count_stopped and all(member.state == "stopped" for member in unit.members):
            continue
        if unit.origin == SPLIT or clock.is_up():
            return False
        key = index if unit.ties.group else (id(board.suitable(unit)), id(unit.load))
        if key not in seen:
            seen.add(key)
            shares = _shares_to_fill(board, unit, displaced)
            left = shares.sum() - _largest(np.bincount(owners, shares), lose)
            for tally, _ in unit.apart:  # each partner may close one more domain
                left -= _largest(np.bincount(tally.domains, shares), len(tally.weights) - 1)
            if left <= np.count_nonzero(unit.load) + 1e-6:
                return False
    return True


def _shares_to_fill(board: Board, unit: Unit, displaced: Floats) -> Floats:
    """For each host, the least share of a displaced class that leaves no room for the unit."""
    asked = unit.load > 0
    spare = (board.free[asked] - unit.load[asked, None]) / displaced[asked, None]
    shares: Floats = np.clip(spare.min(axis=0, initial=1), 0, None) * board.suitable(unit)
    for tally, weight in unit.apart:
        shares *= tally.crowding(unit, unit.origin) <= tally.most - weight
    return shares


def _largest(values: ArrayLike, count: int) -> float:
    return float(np.sort(values)[::-1][:count].sum())
