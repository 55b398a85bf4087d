"""A limit on what a tenant's resources may demand together."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from placement_sched.filters import ClusterView, Constraints, HostView, Member, Request, RuleFilter
from placement_sched.framework.table import Mask
from placement_sched.model import Quota
from placement_sched.support.units import describe, format_amount, from_exact
from placement_sched.support.wording import suggestion


class QuotaFilter(RuleFilter[Quota]):
    """Refuses every host to a newcomer or a resize that would take its rule past a limit."""

    kind = "quota"
    actions = ("select", "place", "resize")

    def allowed(self, rule: Quota, request: Request) -> Mask | None:
        return np.zeros(len(request.hosts), np.bool_) if _excesses(rule, request) else None

    def refusal(self, rule: Quota, host: HostView, request: Request) -> str:
        return " and ".join(
            f"{request.resource.id} asks for {describe(cls, from_exact(cls, more))} more, "
            f"but quota {rule.name!r} allows {format_amount(cls, rule.limit[cls])}, "
            f"with {format_amount(cls, from_exact(cls, used))} in use"
            for cls, more, used in _excesses(rule, request)
        )

    def constraints(self, plan: Constraints) -> None:
        waiting = {resource.id for resource in plan.resources if resource.host is None}
        for _, members in self.rules_in(plan):
            plan.ask_among(waiting.intersection(members))

    def flaws(self, rule: Quota, cluster: ClusterView) -> Iterator[tuple[str, str]]:
        used, members = Counter[str](), cluster.members(rule)
        for member in members:
            used.update(dict(_demand(rule, member)))
        known = {*cluster.classes, *(cls for m in members for cls in m.resource.demand)}
        for cls, limit in rule.limit.exact.items():
            if used[cls] > limit:
                over = f"{describe(cls, from_exact(cls, used[cls]))} in use"
                allows = f"allows {format_amount(cls, rule.limit[cls])}"
                yield (
                    "over-quota",
                    f"quota {rule.name!r} {allows}, with {over}: nothing may add to it",
                )
            elif cls not in known:
                lack = f"which no host offers{suggestion(cls, sorted(known))}"
                yield "unknown-name", f"quota {rule.name!r} limits {cls!r}, {lack}"


def _demand(rule: Quota, member: Member) -> Iterable[tuple[str, int]]:
    return member.resource.demand.exact.items() if member.host else ()


def _excesses(rule: Quota, request: Request) -> list[tuple[str, int, int]]:
    """Each class that the request takes past its limit, with what it adds and what is in use."""
    if request.source is not None and request.action != "resize":
        return []
    used, recorded = request.totals(rule, _demand), request.state.resources
    coming, more = {each.id for each in (request.resource, *request.companions)}, Counter[str]()
    for member in request.own_members(rule):
        resource = member.resource
        if resource.id in coming:
            more.update(resource.demand.exact)
        for cls, amount in recorded[resource.id].demand.exact.items() if member.host else ():
            used[cls] = used.get(cls, 0) + amount
            more[cls] -= amount * (resource.id in coming)
    return [
        (cls, more[cls], used.get(cls, 0))
        for cls, limit in rule.limit.exact.items()
        if more[cls] > 0 and used.get(cls, 0) + more[cls] > limit
    ]
