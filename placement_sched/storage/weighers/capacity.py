"""Prefer the pool with the most room."""

import numpy as np
from oslo_config import cfg

from placement_sched.framework.table import Floats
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
        room = hosts.room(request.thick)
        vague = np.isnan(room)
        if not np.count_nonzero(vague):
            return room
        if self._spreads:
            return np.where(vague, -1.0, room)
        known = room[request.passing & ~vague]
        if not known.size:
            return np.zeros(len(room))
        # Cinder's offsets, so that the other pools get the weights that it gives them.
        return np.where(vague, known.max() + (100 * np.ptp(known) or 10_000), room)
