"""The pool must be in the zone asked for."""

from placement_sched.framework.table import Mask
from placement_sched.storage.filters import PoolFilter, PoolTable, PoolView, VolumeRequest
from placement_sched.support.wording import listed


class ZoneFilter(PoolFilter):
    """Refuses pools outside the request's zones, or its type's `RESKEY:availability_zones`."""

    def filter_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Mask | None:
        inside = hosts.in_zones(request.zones) if request.zones else None
        if allowed := _zones_of_type(request):
            return hosts.in_zones(allowed) if inside is None else inside & hosts.in_zones(allowed)
        return inside

    def reason(self, host: PoolView, request: VolumeRequest) -> str:
        where = "its zone is not known" if host.zone is None else f"is in zone {host.zone}"
        if request.zones and host.zone not in request.zones:
            return f"{where}; the request is for {listed(request.zones)}"
        return f"{where}; the volume type is for {listed(_zones_of_type(request))}"


def _zones_of_type(request: VolumeRequest) -> tuple[str, ...]:
    given = request.extra_specs.get("RESKEY:availability_zones")
    if not given:
        return ()
    zones = given if isinstance(given, tuple) else str(given).split(",")
    return tuple(filter(None, (str(zone).strip() for zone in zones)))
