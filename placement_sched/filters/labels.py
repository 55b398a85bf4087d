"""Wanted host labels."""

from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.filters.base import ALL_BUT_RESIZE
from placement_sched.framework.table import Mask
from placement_sched.support.specs import match_spec


class LabelsFilter(BaseFilter):
    """Refuses hosts whose labels do not fit the resource's `host_labels`."""

    depends_on = "facts"
    actions = ALL_BUT_RESIZE

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        fits = None
        for key, spec in request.resource.host_labels.items():
            passes = hosts.label_matches(key, spec)
            fits = passes if fits is None else fits & passes
        return fits

    def constraints(self, plan: Constraints) -> None:
        if any(resource.host_labels for resource in plan.resources):
            plan.allow(alike=lambda resource: resource.host_labels)

    def reason(self, host: HostView, request: Request) -> str:
        return " and ".join(
            f"needs label {key} {spec!r}, has "
            + (repr(host.labels[key]) if key in host.labels else "none")
            for key, spec in request.resource.host_labels.items()
            if not match_spec(host.labels.get(key), spec)
        )
