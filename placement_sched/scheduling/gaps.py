"""Promise nothing that rests on what the source could not see."""

from collections.abc import Iterator

from placement_sched.cluster.state import ClusterState
from placement_sched.cluster.transitions import destination
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.framework.explanation import Explanation
from placement_sched.framework.table import Mask
from placement_sched.model import Gap

# The name under which its refusals appear.
GAPS = "gaps"


class GapFilter(BaseFilter):
    """Refuses a host whose contents are hidden, and any move of a resource whose rules are."""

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
        if rules or plan.gaps("room"):
            plan.allow(alike=lambda each: destination(each) if each.id in bound else None)

    def reason(self, host: HostView, request: Request) -> str:
        gaps = (gap for passes, gap in _limits(request.hosts, request) if not passes[host.row])
        return " and ".join(dict.fromkeys(gap.text for gap in gaps))


def _limits(hosts: HostTable, request: Request) -> Iterator[tuple[Mask, Gap]]:
    """For each gap that concerns the request, the hosts that it leaves."""
    for gap in request.gaps("room"):
        seen = ~hosts.among(gap.hosts or hosts.grid.names)
        # To stay takes no further room, as to start or to grow would.
        yield seen | hosts.among([request.source] if request.action == "select" else ()), gap
    if request.action != "resize" and request.gaps("rules"):
        for mover in (request.resource, *request.companions):
            for gap in request.gaps("rules", [mover.id]) if mover.host else ():
                yield hosts.among([destination(mover)]), gap


def blind_spots(state: ClusterState, refusal: Explanation) -> list[str]:
    """What the source must show before this refusal is final: nothing else refused some host."""
    hosts = [verdict.host for verdict in refusal.hosts if verdict.filters == (GAPS,)]
    gaps = [*state.gaps("room", hosts), *state.gaps("rules", [refusal.resource] * bool(hosts))]
    return [gap.text for gap in gaps]
