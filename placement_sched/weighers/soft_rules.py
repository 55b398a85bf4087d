"""Affinity and anti-affinity that are not strict."""

import numpy as np

from placement_sched.framework.table import Floats
from placement_sched.model import AntiAffinity
from placement_sched.weighers import BaseWeigher, HostTable, Request


class SoftRulesWeigher(BaseWeigher):
    """A point for each together-partner on a host, less one for each apart-partner too many."""

    judges_soft_rules = True

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats | None:
        if not request.ties.soft:
            return None
        points = np.zeros(len(hosts))
        for rule in request.ties.soft:
            if isinstance(rule, AntiAffinity):
                welcome = max(rule.max_per_domain - len(request.ties.members[rule.name]), 0)
                points -= np.maximum(request.crowding(rule) - welcome, 0)
            else:
                points += request.crowding(rule)
        return points
