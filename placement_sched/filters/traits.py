"""Wanted and forbidden traits."""

from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.filters.base import ALL_BUT_RESIZE
from placement_sched.framework.table import Mask


class TraitsFilter(BaseFilter):
    """Refuses hosts that lack a trait in the resource's `requires`, or have one marked `!`."""

    depends_on = "facts"
    actions = ALL_BUT_RESIZE

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        fits = None
        for trait in request.resource.requires:
            passes = ~hosts.has_trait(trait[1:]) if trait[0] == "!" else hosts.has_trait(trait)
            fits = passes if fits is None else fits & passes
        return fits

    def constraints(self, plan: Constraints) -> None:
        if any(resource.requires for resource in plan.resources):
            plan.allow(alike=lambda resource: resource.requires)

    def reason(self, host: HostView, request: Request) -> str:
        faults = []
        for trait in request.resource.requires:
            if trait[0] == "!" and trait[1:] in host.traits:
                faults.append(f"has the forbidden trait {trait[1:]}")
            elif trait[0] != "!" and trait not in host.traits:
                faults.append(f"lacks the trait {trait}")
        return " and ".join(faults)
