"""Twins of Cinder's filters: the same answers, without a call for each pool."""

from typing import Any

import numpy as np
from cinder.objects.fields import VolumeAttachStatus
from cinder.scheduler import host_manager
from cinder.scheduler.filters import (
    affinity_filter,
    availability_zone_filter,
    capabilities_filter,
    capacity_filter,
    driver_filter,
    extra_specs_ops,
    instance_locality_filter,
)
from oslo_utils import uuidutils

from placement_sched.framework.table import Floats, Mask
from placement_sched.openstack.cinder import functions
from placement_sched.openstack.cinder.bridge import BridgedPoolFilter, ask_once_per_kind
from placement_sched.openstack.cinder.capacity import room_of
from placement_sched.openstack.cinder.mirror import Reported
from placement_sched.openstack.cinder.request import CinderRequest
from placement_sched.storage.capabilities import MISSING
from placement_sched.storage.figures import gibibytes
from placement_sched.storage.table import PoolTable, PoolView
from placement_sched.support.wording import listed, quoted


class ZoneFilterTwin(BridgedPoolFilter):
    """Refuses pools outside the request's availability zones."""

    def passes(self, request: CinderRequest) -> Mask | None:
        return request.pools.in_zones(request.zones) if request.zones else None

    def reason(self, host: PoolView, request: CinderRequest) -> str:
        return f"is in zone {host.zone}; the request is for {listed(request.zones)}"


class CapacityFilterTwin(BridgedPoolFilter):
    """Refuses pools without room, except the one that already holds the volume."""

    def passes(self, request: CinderRequest) -> Mask | None:
        pools, columns = request.pools, request.mirror.grid.views
        largest = pools.largest(request.thick)
        if request.action == "list":
            return largest > -np.inf
        if not request.size:
            return None
        fits = largest >= request.size
        if not request.thick:
            fits &= (pools.provisioned + request.size) / columns["available"] <= columns["ratio"]
        return fits | pools.among([request.already_on]) if request.already_on else fits

    def reason(self, host: PoolView, request: CinderRequest) -> str:
        room = room_of(request.mirror.originals[host.name], thin=not request.thick)
        return room.obstacle or (
            f"needs {gibibytes(request.size)}, has room for {gibibytes(max(room.largest, 0))}"
        )

    def shortfall(self, hosts: PoolTable, request: CinderRequest) -> Floats:
        size = request.size or 1
        return 1 - np.clip(hosts.largest(request.thick), 0, size) / size


class CapabilitiesFilterTwin(BridgedPoolFilter):
    """Refuses pools that miss an extra spec, or cannot extend a volume that is attached."""

    def passes(self, request: CinderRequest) -> Mask | None:
        passes = None
        if _extends_online(request):
            passes = ~_where(request, ("online_extend_support",), "is False", lambda v: v is False)
        for path, spec in _capability_specs(request):
            meets = _where(request, path, Reported(spec), lambda v, s=spec: _meets(v, s))
            passes = meets if passes is None else passes & meets
        return passes

    def reason(self, host: PoolView, request: CinderRequest) -> str:
        misses = []
        for path, spec in _capability_specs(request):
            value = _capability(request.mirror.originals[host.name], path)
            if not _meets(value, spec):
                has = "is not reported" if value is MISSING else f"is {quoted(value)}"
                misses.append(f"{':'.join(path)} {has}, wanted {quoted(spec)}")
        return " and ".join(misses) or "cannot extend an attached volume (online_extend_support)"


def _extends_online(request: CinderRequest) -> bool:
    if request.spec.get("operation") != "extend_volume":
        return False
    status = request.spec["volume_properties"].get("attach_status")
    return bool(status != VolumeAttachStatus.DETACHED)


def _capability_specs(request: CinderRequest) -> list[tuple[tuple[str, ...], Any]]:
    """The extra specs that are about capabilities, each with the path to its capability."""
    found = []
    specs = (request.properties.get("resource_type") or {}).get("extra_specs", {}) or {}
    for key, spec in specs.items():
        scope, *rest = key.split(":")
        if scope == "capabilities" or not rest:
            found.append((tuple(rest) if scope == "capabilities" else (key,), spec))
    return found


def _where(request: CinderRequest, path: tuple[str, ...], key: object, test: Any) -> Mask:
    column = request.mirror.column(("capability", path), lambda pool: _capability(pool, path))
    return column.answer(key, column.where, key, lambda v: v is not MISSING and test(v.value))


def _capability(pool: Any, path: tuple[str, ...]) -> Any:
    value = pool.capabilities.data
    try:
        for step in path:
            value = value[step]
    except (TypeError, KeyError):
        return MISSING
    return value


def _meets(value: Any, spec: Any) -> bool:
    choices = value if isinstance(value, list) else [value]
    try:
        return value is not MISSING and any(extra_specs_ops.match(c, spec) for c in choices)
    except (TypeError, IndexError, AttributeError):
        return False  # such as `<in>` on a number, where Cinder fails the whole request


class DriverFilterTwin(BridgedPoolFilter):
    """Refuses pools whose `filter_function` is false or fails."""

    def passes(self, request: CinderRequest) -> Mask:
        judge = self.original().backend_passes
        agrees = functions.results(
            request, "filter_function", lambda p: judge(p, request.properties)
        )
        passes: Mask = (agrees != 0) | ~request.passing
        return passes

    def reason(self, host: PoolView, request: CinderRequest) -> str:
        function = request.mirror.originals[host.name].capabilities.get("filter_function")
        return f"filter_function {quoted(function)} is false or fails"


class SameBackendFilterTwin(BridgedPoolFilter):
    """Keeps only the pools that hold the hinted volumes. It asks the database once."""

    hint, together = "same_host", True

    def fetch(self, request: CinderRequest) -> Any:
        """The hinted volumes that the caller may see; None without a hint; False for a bad one."""
        given = request.cinder_hints.get(self.hint, [])
        ids = given if isinstance(given, list) else [given]
        if not ids or not all(map(uuidutils.is_uuid_like, ids)):
            return False if ids else None
        wanted = {"id": ids, "deleted": False}
        return self.original().volume_api.get_all(request.properties["context"], filters=wanted)

    def passes(self, request: CinderRequest) -> Mask | None:
        volumes, originals = request.fetched[self], request.mirror.originals
        if volumes is None or volumes is False:
            return None if volumes is None else np.zeros(len(request.pools), np.bool_)
        # A pool in a cluster is known by a volume's cluster, and any other by its host.
        holds = request.pools.among(
            name
            for volume in volumes
            for name, clustered in ((volume.cluster_name, True), (volume.host, False))
            if name in originals and bool(originals[name].cluster_name) == clustered
        )
        return holds if self.together else ~holds

    def reason(self, host: PoolView, request: CinderRequest) -> str:
        if request.fetched[self] is False:
            return f"the hint {self.hint} is not a volume's id or a list of them"
        return f"holds {'none' if self.together else 'one'} of the volumes in the hint {self.hint}"


class DifferentBackendFilterTwin(SameBackendFilterTwin):
    """Refuses the pools that hold the hinted volumes."""

    hint, together = "different_host", False


class InstanceLocalityFilterTwin(BridgedPoolFilter):
    """Refuses pools that are not on the hinted server's host. It asks Nova outside the lock."""

    def fetch(self, request: CinderRequest) -> Any:
        if not request.cinder_hints.get(instance_locality_filter.HINT_KEYWORD):
            return None
        # The instance keeps Nova's answer to its first question, so any backend will do here.
        instance = self.original()
        instance.backend_passes(host_manager.BackendState("any", None), request.properties)
        return instance

    def passes(self, request: CinderRequest) -> Mask | None:
        if (instance := request.fetched[self]) is None:
            return None
        columns = [request.mirror.backend_column()]
        local = ask_once_per_kind(
            request, columns, lambda pool: instance.backend_passes(pool, request.properties)
        )
        passes: Mask = (local != 0) | ~request.passing
        return passes

    def reason(self, host: PoolView, request: CinderRequest) -> str:
        return "is not on the host of the server in the hint local_to_instance"


# By exact class: a site's subclass may answer otherwise, so it crosses the bridge.
FILTER_TWINS: dict[type, type[BridgedPoolFilter]] = {
    availability_zone_filter.AvailabilityZoneFilter: ZoneFilterTwin,
    capacity_filter.CapacityFilter: CapacityFilterTwin,
    capabilities_filter.CapabilitiesFilter: CapabilitiesFilterTwin,
    driver_filter.DriverFilter: DriverFilterTwin,
    affinity_filter.SameBackendFilter: SameBackendFilterTwin,
    affinity_filter.DifferentBackendFilter: DifferentBackendFilterTwin,
    instance_locality_filter.InstanceLocalityFilter: InstanceLocalityFilterTwin,
}
