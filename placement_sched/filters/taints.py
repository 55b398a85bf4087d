"""Hosts that are kept for the resources that tolerate them."""

from collections.abc import Iterator

import numpy as np

from placement_sched.cluster.transitions import destination
from placement_sched.filters import (
    BaseFilter,
    ClusterView,
    Constraints,
    HostTable,
    HostView,
    Request,
    Violation,
)
from placement_sched.filters.base import ALL_BUT_RESIZE
from placement_sched.framework.table import Mask
from placement_sched.model.naming import caption
from placement_sched.support.wording import listed


class TaintsFilter(BaseFilter):
    """Refuses hosts with a taint that is not in the resource's `tolerates`."""

    depends_on = "facts"
    actions = ALL_BUT_RESIZE

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        untolerated = hosts.untolerated(request.resource.tolerates)
        return None if untolerated is None else np.equal(untolerated, 0)

    def reason(self, host: HostView, request: Request) -> str:
        taints = [taint for taint in host.taints if taint not in request.resource.tolerates]
        return f"has the taint {listed(taints)}, which {request.resource.id} does not tolerate"

    def constraints(self, plan: Constraints) -> None:
        if plan.hosts.untolerated(()) is not None:
            plan.allow(
                alike=lambda resource: resource.tolerates,
                fault=lambda host, request: f"{host.name} {self.reason(host, request)}",
            )

    def violations(self, cluster: ClusterView) -> Iterator[Violation]:
        for strict in (True, False):
            tainted = cluster.hosts.untolerated((), soft=not strict)
            for host in cluster.hosts.views(() if tainted is None else np.flatnonzero(tainted)):
                taints = host.taints if strict else host.soft_taints
                here = (each for each in host.resources if destination(each) == host.name)
                if astray := [each for each in here if not set(taints) <= set(each.tolerates)]:
                    message = (
                        f"{host.name} has the {'' if strict else 'soft '}taint {listed(taints)}, "
                        f"which these do not tolerate: {listed(map(caption, astray))}"
                    )
                    yield Violation(message, [r.id for r in astray], len(astray), strict=strict)
