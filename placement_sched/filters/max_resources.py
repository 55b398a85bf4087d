"""A cap on the number of resources."""

from oslo_config import cfg

from placement_sched.conf import MAX_RESOURCES_OPT, option, prepared
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.framework.table import Mask
from placement_sched.support.wording import counted


class MaxResourcesFilter(BaseFilter):
    """Refuses hosts that would hold more than `max_resources_per_host` resources."""

    depends_on = "host"
    whole_group = True
    opts = (MAX_RESOURCES_OPT,)

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(prepared(conf))
        self._most: int = option(self.conf, "max_resources_per_host")

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        usual, special = request.arrivals()
        if not usual.resources:
            return None
        fits = hosts.count <= self._most - usual.resources
        for row, arrival in special.items():
            fits[row] = not arrival.resources or hosts.count[row] + arrival.resources <= self._most
        return fits

    def constraints(self, plan: Constraints) -> None:
        plan.room("places under max_resources_per_host", self._most, used=plan.hosts.count)

    def reason(self, host: HostView, request: Request) -> str:
        held = counted(int(request.hosts.count[host.row]), "resource")
        return f"has {held}, and max_resources_per_host is {self._most}"
