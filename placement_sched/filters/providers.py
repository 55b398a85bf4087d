"""Each need must be met by providers of the host."""

from placement_sched.cluster.providers.reasons import why_not
from placement_sched.cluster.request import provider_fit
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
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

    def constraints(self, plan: Constraints) -> None:
        assigns = plan.hosts.providers.in_use
        asking = (each for each in plan.resources if assigns or each.needs)
        fits = {each.id: fit for each in asking if (fit := provider_fit(plan.request(each)))}
        if not fits:
            return
        shapes = {key: fit.shape() for key, fit in fits.items()}
        plan.allow(_possible, alike=lambda resource: shapes.get(resource.id), fault=_unmet)
        samples = dict(zip(shapes.values(), fits.values(), strict=True))
        settled = {shape for shape, fit in samples.items() if fit.possible_hosts()[1]}
        if unsettled := {key for key, shape in shapes.items() if shape not in settled}:
            plan.ask(
                lambda resource: resource.id in unsettled,
                by_host=not plan.hosts.providers.shared_classes,
            )

    def reason(self, host: HostView, request: Request) -> str:
        fit = provider_fit(request)
        return why_not(fit, host.name) if fit else super().reason(host, request)


def _possible(request: Request) -> Mask | None:
    fit = provider_fit(request)
    return fit.possible_hosts()[0] if fit else None


def _unmet(host: HostView, request: Request) -> str | None:
    resource = request.resource
    if resource.state == "stopped" or resource.needs.keys() <= resource.assignment.keys():
        return None
    return f"no provider of {host.name} can meet the needs of {resource.id}"
