"""Keep a volume with other volumes, or away from them."""

from placement_sched.framework.table import Mask
from placement_sched.storage.filters import PoolFilter, PoolTable, PoolView, VolumeRequest
from placement_sched.storage.request import hinted_places
from placement_sched.support.wording import listed


class SameBackendFilter(PoolFilter):
    """Refuses pools other than the pools or backends that the hint `same_host` names."""

    def filter_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Mask | None:
        places = hinted_places(request, "same_host")
        return hosts.at(places) if places else None

    def reason(self, host: PoolView, request: VolumeRequest) -> str:
        return f"the hint same_host asks for {listed(hinted_places(request, 'same_host'))}"


class DifferentBackendFilter(PoolFilter):
    """Refuses the pools or backends that the hint `different_host` names."""

    def filter_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Mask | None:
        places = hinted_places(request, "different_host")
        return ~hosts.at(places) if places else None

    def reason(self, host: PoolView, request: VolumeRequest) -> str:
        return "the hint different_host rules it out"
