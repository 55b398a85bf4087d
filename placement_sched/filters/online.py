"""Only online hosts take work."""

from oslo_config import cfg

from placement_sched.conf import option, prepared
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.framework.table import Mask


class OnlineFilter(BaseFilter):
    """Refuses hosts that are not online, or have been silent for `max_report_age`."""

    depends_on = "facts"
    whole_group = True

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(prepared(conf))
        self._max_age: float = option(self.conf, "max_report_age")

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        if not self._max_age:
            return None if hosts.all_online else hosts.online
        return hosts.online & (hosts.reported_at >= request.now - self._max_age)

    def constraints(self, plan: Constraints) -> None:
        plan.allow(alike=lambda resource: None)

    def reason(self, host: HostView, request: Request) -> str:
        if host.state != "online":
            return (
                "is in maintenance" if host.state == "maintenance" else f"its state is {host.state}"
            )
        silence = request.now - request.hosts.reported_at[host.row]
        return f"has not reported for {silence:,.0f} s, and max_report_age is {self._max_age:g} s"
