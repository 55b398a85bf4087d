"""Twins of Cinder's weighers: the same weights, without a call for each pool."""

import abc
from typing import Any

import numpy as np
from cinder.scheduler import weights
from cinder.scheduler.weights import capacity, goodness, volume_number

from placement_sched.framework.table import Floats
from placement_sched.openstack.cinder import functions, internals
from placement_sched.openstack.cinder.bridge import BridgedPoolWeigher
from placement_sched.openstack.cinder.request import CinderRequest
from placement_sched.storage.table import PoolTable
from placement_sched.storage.weighers.capacity import with_unknown_last


class PoolWeigherTwin(BridgedPoolWeigher, abc.ABC):
    """Scales in Cinder's order of operations, so that the same pools tie to the last digit."""

    @abc.abstractmethod
    def values(self, request: CinderRequest) -> Floats:
        """The weights before scaling. Only those in `request.passing` count."""

    def weigh_hosts(self, hosts: PoolTable, request: CinderRequest) -> Floats:
        values = self.values(request)
        if request.normalised:
            left = values[request.passing]
            low, high = left.min(), left.max()
            values = (values - low) / (high - low) if high > low else np.zeros(len(values))
        multiplier: float = self.original().weight_multiplier()
        return multiplier * values


class CapacityWeigherTwin(PoolWeigherTwin):
    """Weighs room."""

    def values(self, request: CinderRequest) -> Floats:
        spreads = self.original().weight_multiplier() > 0
        return with_unknown_last(request.pools.room(request.thick), request.passing, spreads)


class AllocatedCapacityWeigherTwin(PoolWeigherTwin):
    """Weighs allocated capacity."""

    def values(self, request: CinderRequest) -> Floats:
        return request.pools.allocated


class GoodnessWeigherTwin(PoolWeigherTwin):
    """Weighs each pool's `goodness_function`."""

    def values(self, request: CinderRequest) -> Floats:
        instance = self.original()

        def rating(pool: Any) -> float:
            (found,) = instance.weigh_objects([weights.WeighedHost(pool, 0.0)], request.properties)
            return float(found)

        return functions.results(request, "goodness_function", rating)


class VolumeNumberWeigherTwin(PoolWeigherTwin):
    """Weighs the number of volumes, counted for all pools in one query."""

    def fetch(self, request: CinderRequest) -> Any:
        return internals.volumes_by_host(request.properties["context"].elevated())

    def values(self, request: CinderRequest) -> Floats:
        counts, originals = request.fetched[self], request.mirror.originals
        hosts = request.mirror.facets.get("host", lambda pool: originals[pool.name].host)
        return np.array([counts.get(host, 0) for host in hosts.values], np.float64)[hosts.codes]


# ChanceWeigher crosses the bridge, and so draws from Cinder's own random numbers.
WEIGHER_TWINS: dict[type, type[BridgedPoolWeigher]] = {
    capacity.CapacityWeigher: CapacityWeigherTwin,
    capacity.AllocatedCapacityWeigher: AllocatedCapacityWeigherTwin,
    goodness.GoodnessWeigher: GoodnessWeigherTwin,
    volume_number.VolumeNumberWeigher: VolumeNumberWeigherTwin,
}
