"""Spread by number."""

from placement_sched.framework.table import Floats
from placement_sched.weighers import BaseWeigher, HostTable, Request


class CountWeigher(BaseWeigher):
    """Prefers hosts with fewer resources."""

    scale = "reversed"

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats:
        return hosts.count
