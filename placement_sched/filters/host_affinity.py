"""Strict host rules."""

from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.filters.base import ALL_BUT_RESIZE
from placement_sched.framework.table import Mask
from placement_sched.model import HostAffinity
from placement_sched.support.wording import listed


class HostAffinityFilter(BaseFilter):
    """Refuses hosts that a strict host rule of the resource's group does not allow."""

    depends_on = "facts"
    actions = ALL_BUT_RESIZE
    uses_priorities = True
    whole_group = True
    rules_only = True

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        fits = None
        for rule in request.ties.host_rules:
            if rule.strict:
                passes = request.permitted(rule)
                fits = passes if fits is None else fits & passes
        return fits

    def constraints(self, plan: Constraints) -> None:
        if any(isinstance(rule, HostAffinity) and rule.strict for rule, _ in plan.rules):
            plan.allow(alike=lambda resource: None, fault=_fault)

    def reason(self, host: HostView, request: Request) -> str:
        return " and ".join(
            f"rule {rule.name!r} keeps {listed(request.ties.members[rule.name])} "
            + (f"off {host.name}" if rule.avoid else f"on {listed(rule.hosts) or 'no host'}")
            for rule in _broken(host, request)
        )


def _broken(host: HostView, request: Request) -> list[HostAffinity]:
    rules = request.ties.host_rules
    return [rule for rule in rules if rule.strict and (host.name in rule.hosts) == rule.avoid]


def _fault(host: HostView, request: Request) -> str:
    return f"rule {_broken(host, request)[0].name!r} does not allow {host.name}"
