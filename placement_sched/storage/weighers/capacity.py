"""Prefer the pool with the most room."""

import numpy as np
from oslo_config import cfg

from placement_sched.framework.table import Floats, Mask
from placement_sched.storage.opts import named
from placement_sched.storage.weighers import PoolTable, PoolWeigher, VolumeRequest


class CapacityWeigher(PoolWeigher):
    """Spreads volumes; a negative `capacity_weight_multiplier` stacks them.

    Either way, a pool that does not tell its room ranks behind those that have some.
    """

    multiplier_option = "capacity_weight_multiplier"
    opts = named(multiplier_option)

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        self._spreads = self.weight_multiplier() > 0

    def weigh_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Floats:
        return with_unknown_last(hosts.room(request.thick), request.passing, self._spreads)


def with_unknown_last(room: Floats, passing: Mask, spreads: bool) -> Floats:
    """Replace each NaN by a value that loses, whether more room wins or less."""
    unknown = np.isnan(room)
    if not np.count_nonzero(unknown):
        return room
    if spreads:
        return np.where(unknown, -1.0, room)
    known = room[passing & ~unknown]
    if not known.size:
        return np.zeros(len(room))
    # Cinder's offsets, so that the other pools get the weights that it gives them.
    return np.where(unknown, known.max() + (100 * np.ptp(known) or 10_000), room)
