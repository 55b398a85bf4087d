"""Each need must be met by providers of the host."""

from placement_sched.cluster.providers.reasons import why_not
from placement_sched.cluster.request import provider_fit
from placement_sched.filters import BaseFilter, HostTable, HostView, Request
from placement_sched.framework.table import Mask


class ProvidersFilter(BaseFilter):
    """Refuses hosts where no assignment fits the resource and all that would follow it.

    It also sees to a host's room for the classes that shared providers offer, since only the
    assignment says how much of those the host itself gives.
    """

    whole_group = True

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        fit = provider_fit(request)
        if fit is None:
            return None
        if request.action == "resize":
            return fit.hosts({request.resource.host, request.resource.target})
        return fit.hosts(request.among and set(request.among))

    def reason(self, host: HostView, request: Request) -> str:
        fit = provider_fit(request)
        return why_not(fit, host.name) if fit else super().reason(host, request)
