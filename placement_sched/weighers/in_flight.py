"""Keep new work off busy hosts."""

from placement_sched.framework.table import Floats
from placement_sched.weighers import BaseWeigher, HostTable, Request


class InFlightWeigher(BaseWeigher):
    """Prefers hosts with fewer starts and moves under way."""

    scale = "reversed"

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats:
        return hosts.in_flight
