"""Prefer the pool with the fewest volumes."""

from placement_sched.framework.table import Floats
from placement_sched.storage.opts import named
from placement_sched.storage.weighers import PoolTable, PoolWeigher, VolumeRequest


class VolumeNumberWeigher(PoolWeigher):
    """Counts `total_volumes` and the claims since; a positive `volume_number_multiplier` stacks."""

    multiplier_option = "volume_number_multiplier"
    opts = named(multiplier_option)

    def weigh_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Floats:
        return hosts.volumes
