"""Prefer the pool with the fewest volumes."""

from placement_sched.framework.table import Floats
from placement_sched.storage.opts import named
from placement_sched.storage.weighers import PoolTable, PoolWeigher, VolumeRequest


class VolumeNumberWeigher(PoolWeigher):
    """Weighs `total_volumes` plus the claims since. By default, fewer volumes win."""

    multiplier_option = "volume_number_multiplier"
    opts = named(multiplier_option)

    def weigh_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Floats:
        return hosts.volumes
