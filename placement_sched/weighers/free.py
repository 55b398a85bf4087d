"""Prefer hosts with more left. A negative multiplier packs instead."""

from placement_sched.framework.table import Floats
from placement_sched.weighers import BaseWeigher, HostTable, Request


class FreeMemoryWeigher(BaseWeigher):
    """Prefers more free memory: capacity - reserved - used."""

    scale = "from-zero"

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats:
        return hosts.unused("memory")


class FreeCpuWeigher(BaseWeigher):
    """Prefers more free cpu: limit - used, so with overcommit."""

    scale = "from-zero"

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats:
        return hosts.free("cpu")


class FreeDiskWeigher(BaseWeigher):
    """Prefers more free disk: capacity - reserved - used."""

    scale = "from-zero"

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats:
        return hosts.unused("disk")
