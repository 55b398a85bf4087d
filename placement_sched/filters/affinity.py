"""Affinity on one host."""

from placement_sched.cluster.rules.ties import binds_together
from placement_sched.cluster.transitions import destination
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.filters.base import ALL_BUT_RESIZE
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import Affinity
from placement_sched.support.wording import listed


class AffinityFilter(BaseFilter):
    """Keeps a group on one host: `place` and `start` join it, and a move takes it along."""

    actions = ALL_BUT_RESIZE
    moves_groups = True
    whole_group = True
    rules_only = True

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        if not request.mates or request.action not in ("place", "start"):
            return None
        # Without votes, the mates are stopped or on hosts that take no work.
        return hosts.among(request.votes() or map(destination, request.mates))

    def constraints(self, plan: Constraints) -> None:
        # A move takes the group along, so only a resource that is still to be placed is refused.
        unplaced = {resource.id for resource in plan.resources if resource.host is None}
        groups = (members for rule, members in plan.rules if unplaced and binds_together(rule))
        if joining := unplaced & set().union(*groups):
            plan.ask(lambda resource: resource.id in joining)

    @classmethod
    def points(cls, rule: Affinity, request: Request) -> Floats:
        """A point for each partner on a host, under a rule that is not strict."""
        return request.crowding(rule)

    def reason(self, host: HostView, request: Request) -> str:
        rules = listed(repr(rule.name) for rule in request.ties.together)
        mates = listed(f"{mate.id} on {destination(mate)}" for mate in request.mates)
        return f"rule {rules} keeps {request.resource.id} with {mates}"
