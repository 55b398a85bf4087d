"""Promise nothing that rests on what the source could not see."""

from collections.abc import Iterable, Iterator

import numpy as np

from placement_sched.cluster.state import ClusterState
from placement_sched.cluster.transitions import destination, restarts
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.framework.explanation import Explanation
from placement_sched.framework.table import Mask
from placement_sched.model import Affinity, DisruptionBudget, Gap, Quota, Rule

# The name under which its refusals appear.
GAPS = "gaps"


class GapFilter(BaseFilter):
    """Refuses a host whose contents are hidden, and any move of a resource whose rules are.

    It also refuses what a strict rule might forbid, if members of that rule are among the hidden.
    """

    whole_group = True

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        if request.source is None and not request.gaps("room"):
            return None
        fits = None
        for passes, _ in _limits(hosts, request):
            fits = passes if fits is None else fits & passes
        return fits

    def constraints(self, plan: Constraints) -> None:
        rules = plan.gaps("rules")
        bound = {key for gap in rules for key in gap.resources or (r.id for r in plan.resources)}
        if plan.gaps("room"):
            bound.update(key for rule, ids in plan.rules if _looks_far(rule) for key in ids)
        if rules or plan.gaps("room"):
            plan.allow(alike=lambda each: each.id if each.id in bound else None)

    def reason(self, host: HostView, request: Request) -> str:
        gaps = (gap for passes, gap in _limits(request.hosts, request) if not passes[host.row])
        return " and ".join(dict.fromkeys(gap.text for gap in gaps))


def _limits(hosts: HostTable, request: Request) -> Iterator[tuple[Mask, Gap]]:
    """For each gap that concerns the request, the hosts that it leaves."""
    for gap in request.gaps("room"):
        hidden = hosts.among(gap.hosts or hosts.grid.names)
        doubtful = hidden.copy()
        for rule in (rule for some in request.ties.strict.values() for rule in some):
            if _looks_far(rule) and _may_have_hidden_members(request.state, rule, gap):
                doubtful |= _in_doubt(rule, hidden, request)
        # To stay takes no further room, as to start or to grow would.
        yield ~doubtful | hosts.among([request.source] if request.action == "select" else ()), gap
    if request.action != "resize" and request.gaps("rules"):
        for mover in (request.resource, *request.companions):
            for gap in request.gaps("rules", [mover.id]) if mover.host else ():
                yield hosts.among([destination(mover)]), gap


def _looks_far(rule: Rule) -> bool:
    """Whether a rule's answer for one host depends on what other hosts hold."""
    is_wide = isinstance(rule, Affinity | Quota | DisruptionBudget)
    return rule.strict and (is_wide or getattr(rule, "across", None) is not None)


def _may_have_hidden_members(state: ClusterState, rule: Rule, gap: Gap) -> bool:
    if gap.hosts and all(
        h not in state.hosts or state.host(h).state == "offline" for h in gap.hosts
    ):
        return False
    return bool(rule.match) or not all(key in state.resources for key in rule.resources)


def _in_doubt(rule: Rule, hidden: Mask, request: Request) -> Mask | bool:
    """The hosts that a rule might refuse, were some of its members on the `hidden` hosts."""
    if isinstance(rule, Quota):
        return request.source is None or request.action == "resize"
    if isinstance(rule, DisruptionBudget):
        is_move = request.mode not in (None, "recover") and request.source is not None
        movers = (request.resource, *request.companions)
        return is_move and any(restarts(request.state, m, request.asked_mode) for m in movers)
    hosts = request.hosts
    domains = hosts.domains(getattr(rule, "across", None))
    # Within its own domain a resource changes nothing for the rule.
    elsewhere: Mask = ~np.isin(domains, domains[hosts.among(filter(None, [request.source]))])
    return (
        elsewhere if isinstance(rule, Affinity) else elsewhere & np.isin(domains, domains[hidden])
    )


def hiding_members(state: ClusterState, ids: Iterable[str]) -> list[Gap]:
    """The gaps that may hide members of these resources' rules, where that would matter."""
    rules = {rule for key in ids for rule in state.index.of.get(key, ()) if _looks_far(rule)}
    return [
        gap
        for gap in state.gaps("room")
        if any(_may_have_hidden_members(state, rule, gap) for rule in rules)
    ]


def blind_spots(state: ClusterState, refusal: Explanation) -> list[str]:
    """What the source must show before this refusal is final: nothing else refused some host."""
    hosts = [verdict.host for verdict in refusal.hosts if verdict.filters == (GAPS,)]
    gaps = [*state.gaps("room", hosts), *state.gaps("rules", [refusal.resource] * bool(hosts))]
    # Otherwise a rule of the resource may have members on some other host.
    return [gap.text for gap in gaps or state.gaps("room") * bool(hosts)]
