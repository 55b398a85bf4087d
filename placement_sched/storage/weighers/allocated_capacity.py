"""Prefer the pool with the least allocated."""

from placement_sched.framework.table import Floats
from placement_sched.storage.opts import named
from placement_sched.storage.weighers import PoolTable, PoolWeigher, VolumeRequest


class AllocatedCapacityWeigher(PoolWeigher):
    """Spreads volumes; a positive `allocated_capacity_weight_multiplier` stacks them."""

    multiplier_option = "allocated_capacity_weight_multiplier"
    opts = named(multiplier_option)

    def weigh_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Floats:
        return hosts.allocated
