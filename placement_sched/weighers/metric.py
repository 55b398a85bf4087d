"""Rank by a number of your own."""

import numpy as np
from oslo_config import cfg

from placement_sched.conf import METRIC_OPT, option, prepared
from placement_sched.framework.table import Floats
from placement_sched.weighers import BaseWeigher, HostTable, Request


class MetricWeigher(BaseWeigher):
    """Prefers a higher value of the host label that `metric_label` names.

    A host without a number there scores as the mean, whichever way the multiplier points.
    """

    opts = (METRIC_OPT,)

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(prepared(conf))
        self._label: str = option(self.conf, "metric_label")

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats | None:
        values = hosts.label_number(self._label)
        known = np.isfinite(values)
        if known.all():
            return values
        return np.where(known, values, values[known].mean()) if known.any() else None
