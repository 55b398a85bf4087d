"""Pick a pool at random."""

import numpy as np
from oslo_config import cfg

from placement_sched.conf import option
from placement_sched.framework.table import Floats
from placement_sched.storage.opts import GROUP, named
from placement_sched.storage.weighers import PoolTable, PoolWeigher, VolumeRequest


class PoolChanceWeigher(PoolWeigher):
    """Gives each pool a random weight; `chance_seed` makes the sequence repeatable."""

    opts = named("chance_seed")

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        self._random = np.random.default_rng(option(self.conf, "chance_seed", GROUP))

    def weigh_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Floats:
        return self._random.random(len(hosts))
