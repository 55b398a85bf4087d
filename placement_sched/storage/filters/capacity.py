"""The volume must fit."""

import numpy as np

from placement_sched.framework.table import Floats, Mask
from placement_sched.storage.figures import gibibytes
from placement_sched.storage.filters import PoolFilter, PoolTable, PoolView, VolumeRequest


class PoolCapacityFilter(PoolFilter):
    """Refuses pools without room, after their reserve and, if thin, over-subscription."""

    def filter_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Mask | None:
        if not request.size:
            return None
        fits = hosts.largest(request.thick) >= request.size
        return fits | hosts.among([request.already_on]) if request.already_on else fits

    def reason(self, host: PoolView, request: VolumeRequest) -> str:
        figures = host.figures
        if obstacle := figures.obstacle(request.thick):
            return obstacle
        room = max(request.pools.largest(request.thick)[host.row], 0)
        terms = []
        if not isinstance(figures.total, str):
            thin = figures.thin and not request.thick
            terms.append(f"thin, ratio {figures.ratio:.4g}" if thin else "thick")
        if figures.reserved_percentage:
            terms.append(f"{figures.reserved_percentage:g}% reserved")
        lack = f"needs {gibibytes(request.size)}, has room for {gibibytes(room)}"
        return f"{lack} ({', '.join(terms)})" if terms else lack

    def shortfall(self, hosts: PoolTable, request: VolumeRequest) -> Floats:
        return 1 - np.clip(hosts.largest(request.thick), 0, request.size) / request.size
