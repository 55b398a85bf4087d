"""The filter that always runs, whatever the configured list says."""

import numpy as np
from oslo_config import cfg

from placement_sched.conf import option
from placement_sched.framework.table import Floats, Mask
from placement_sched.storage.filters import PoolFilter, PoolTable, PoolView, VolumeRequest
from placement_sched.storage.opts import GROUP, named


class AvailableFilter(PoolFilter):
    """Refuses pools that are set aside or excluded, or whose backend is not up or is silent."""

    opts = named("service_down_time")

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        self._patience: float = option(self.conf, "service_down_time", GROUP)

    def filter_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Mask:
        columns = hosts.index.grid.views
        usable: Mask = columns["usable"]
        if self._patience:
            usable = usable & (columns["reported_at"] >= request.now - self._patience)
        if request.exclude:
            usable = usable & ~hosts.at(request.exclude)
        if request.among is not None:
            usable = usable & hosts.at(request.among)
        return usable

    def shortfall(self, hosts: PoolTable, request: VolumeRequest) -> Floats | None:
        # A refusal should name the pools that were asked for, however badly they miss.
        return None if request.among is None else np.where(hosts.at(request.among), 1.0, 1e3)

    def reason(self, host: PoolView, request: VolumeRequest) -> str:
        state = request.pools.index
        if host.name in request.exclude or host.backend in request.exclude:
            return "excluded by the request"
        if request.among is not None and {host.name, host.backend}.isdisjoint(request.among):
            return "not among the pools asked for"
        if (status := state.status(host.backend).state) != "up":
            return f"backend {host.backend} is {status}"
        if fault := state.pools[host.name].fault:
            return f"set aside for a malformed report: {fault}"
        silence = request.now - state.reports[host.backend].at
        return f"backend {host.backend} has not reported for {silence:,.0f} s"
