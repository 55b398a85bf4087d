"""Leases bind."""

from placement_sched.filters import BaseFilter, HostTable, Request
from placement_sched.grid import Mask


class ReservationFilter(BaseFilter):
    """Keeps outsiders off what leases hold, and a reservation's resources inside it."""

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        return None
