"""Anti-affinity between members."""

from collections.abc import Iterator

import numpy as np

from placement_sched.cluster.rules.budgets import interrupts
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.filters.base import ALL_BUT_RESIZE
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import AntiAffinity, DisruptionBudget, Resource
from placement_sched.support.wording import listed


class AntiAffinityFilter(BaseFilter):
    """Refuses hosts whose domain already has as many apart-partners as a rule allows."""

    actions = ALL_BUT_RESIZE
    whole_group = True
    rules_only = True

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        fits = None
        for rule in request.ties.apart:
            passes = request.crowding(rule) <= _welcome(request, rule)
            fits = passes if fits is None else fits & passes
        return fits

    def constraints(self, plan: Constraints) -> None:
        budgeted = {
            key for rule, ids in plan.rules if isinstance(rule, DisruptionBudget) for key in ids
        }
        for rule, members in plan.rules:
            if not isinstance(rule, AntiAffinity):
                continue
            # Replicas are kept apart so as not to be down together. A budget says how many may.
            plan.pace((key for key in members if key not in budgeted), 1, interrupts)
            if rule.strict and rule.between is None:
                name = f"rule {rule.name!r}"
                plan.spread(name, members, rule.max_per_domain, across=rule.across, mend=True)

    @classmethod
    def points(cls, rule: AntiAffinity, request: Request) -> Floats:
        """A point off for each partner too many, under a rule that is not strict."""
        return np.minimum(max(_welcome(request, rule), 0) - request.crowding(rule), 0)

    def reason(self, host: HostView, request: Request) -> str:
        faults = []
        for rule, partners in _crowded_rules(request, host.name):
            who = listed(_described(partner) for partner in partners)
            where = f"{rule.across} {host.labels.get(rule.across, '(none)')}" if rule.across else ""
            if rule.max_per_domain > 1:
                limit = f"allows {rule.max_per_domain} per {rule.across or 'host'}"
                faults.append(f"rule {rule.name!r} {limit}, and {where or 'this one'} has {who}")
            else:
                own = listed(request.ties.members[rule.name])
                faults.append(
                    f"rule {rule.name!r} keeps {own} apart from {who}{where and f', in {where}'}"
                )
        return " and ".join(faults)

    def blockers(self, host: HostView, request: Request) -> Iterator[tuple[str, str]]:
        for rule, partners in _crowded_rules(request, host.name):
            yield from ((partner.id, rule.name) for partner in partners)


def _crowded_rules(request: Request, host: str) -> Iterator[tuple[AntiAffinity, list[Resource]]]:
    """Each rule that keeps the request off this host, with the partners that are in the way."""
    for rule in request.ties.apart:
        partners = request.partners(rule, host)
        if request.crowd(rule, partners) > _welcome(request, rule):
            yield rule, partners


def _welcome(request: Request, rule: AntiAffinity) -> int:
    """How many other members a domain may have, and still take this group."""
    return rule.max_per_domain - len(request.ties.members[rule.name])


def _described(partner: Resource) -> str:
    if partner.target is not None:
        return f"{partner.id} (moving from {partner.host} to {partner.target})"
    return f"{partner.id} (stopped)" if partner.state == "stopped" else partner.id
