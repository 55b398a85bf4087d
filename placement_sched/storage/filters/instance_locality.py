"""Keep a volume on the machine of the server that will use it."""

from placement_sched.framework.table import Mask
from placement_sched.storage.filters import PoolFilter, PoolTable, PoolView, VolumeRequest
from placement_sched.storage.request import hinted_places
from placement_sched.support.wording import listed

HINT = "local_to_instance"


class InstanceLocalityFilter(PoolFilter):
    """Refuses pools that are not on the hinted machine: `h1` has the pools of `h1@lvm`."""

    def filter_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Mask | None:
        machines = hinted_places(request, HINT)
        if not machines:
            return None
        facet = hosts.index.facets.get("machine", lambda pool: pool.backend.partition("@")[0])
        return facet.where(machines, machines.__contains__)

    def reason(self, host: PoolView, request: VolumeRequest) -> str:
        return f"the hint {HINT} asks for a pool on {listed(hinted_places(request, HINT))}"
