"""Do not try a pool twice for one volume."""

from placement_sched.framework.table import Mask
from placement_sched.storage.filters import PoolFilter, PoolTable, PoolView, VolumeRequest
from placement_sched.storage.request import hinted_places


class RetryFilter(PoolFilter):
    """Refuses the pools or backends that the hint `attempted` names."""

    def filter_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Mask | None:
        attempted = hinted_places(request, "attempted")
        return ~hosts.at(attempted) if attempted else None

    def reason(self, host: PoolView, request: VolumeRequest) -> str:
        return "was already tried for this volume"
