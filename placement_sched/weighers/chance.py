"""Pick at random."""

import numpy as np
from oslo_config import cfg

from placement_sched.conf import CHANCE_OPT, option, prepared
from placement_sched.framework.table import Floats
from placement_sched.weighers import BaseWeigher, HostTable, Request


class ChanceWeigher(BaseWeigher):
    """Gives each host a random score; `chance_seed` makes the sequence repeatable."""

    scale = "none"
    opts = (CHANCE_OPT,)

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(prepared(conf))
        self._random = np.random.default_rng(option(self.conf, "chance_seed"))

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats:
        return self._random.random(len(hosts))
