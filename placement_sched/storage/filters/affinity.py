"""Keep a volume with other volumes, or away from them."""

import re

from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Mask
from placement_sched.storage.filters import PoolFilter, PoolTable, PoolView, VolumeRequest
from placement_sched.storage.request import hinted_names
from placement_sched.support.wording import listed

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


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


def hinted_places(request: VolumeRequest, hint: str) -> tuple[str, ...]:
    """The places in a hint. An id, as Cinder takes there, would match nothing in silence."""
    places = hinted_names(request, hint)
    for place in filter(_UUID.fullmatch, places):
        raise InvalidInput(f"hint {hint}: {place} is an id; give the name of the place where it is")
    return places
