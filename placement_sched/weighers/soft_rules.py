"""Rules that are not strict, and soft taints."""

import numpy as np

from placement_sched.cluster.rules.kinds import filter_class
from placement_sched.framework.table import Floats
from placement_sched.weighers import BaseWeigher, HostTable, Request


class SoftRulesWeigher(BaseWeigher):
    """Adds up the points that each soft rule gives a host, less one for each soft taint."""

    judges_soft_rules = True

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats | None:
        taints = None
        for resource in (request.resource, *request.companions) if hosts.is_tainted else ():
            if (more := hosts.untolerated(resource.tolerates, soft=True)) is not None:
                taints = more if taints is None else taints + more
        if taints is None and not request.ties.soft:
            return None
        total = np.zeros(len(hosts)) if taints is None else -taints.astype(np.float64)
        for rule in request.ties.soft:
            judge = getattr(filter_class(rule.kind), "points", None)
            if judge is not None and (points := judge(rule, request)) is not None:
                total += points
        return total
