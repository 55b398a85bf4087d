"""Repair while a host is silent, without taking the room that its resources will need."""

from collections.abc import Sequence

from placement_sched.cluster import transitions
from placement_sched.cluster.state import ClusterState
from placement_sched.planning.failures import Failover
from placement_sched.planning.plan import Move, carry_out
from placement_sched.planning.planners.failover import failover
from placement_sched.scheduling.scheduler import Scheduler


def awaiting_recovery(state: ClusterState) -> list[str]:
    """Return the hosts whose state is unknown and that ran something under HA."""
    return [
        name
        for name, account in state.ledger.accounts.items()
        if account.host.state == "unknown"
        and any(each.ha and each.state != "stopped" for each in account.residents.values())
    ]


def is_any_overloaded(state: ClusterState) -> bool:
    online = (host for host in state.hosts.views(range(len(state.hosts))) if host.state == "online")
    return any(host.used[cls] > limit for host in online for cls, limit in host.limit.items())


class Outage:
    """The hosts whose state is unknown and that ran something, on a fork of the cluster.

    It changes the fork: what HA has yet to recover stands where HA would send it. `waiting` are
    all the resources of those hosts. We move none of them, since they may still be running.
    """

    def __init__(self, scheduler: Scheduler, time_limit: float) -> None:
        state, self._time_limit = scheduler.manager.session.state, time_limit
        silent = {
            name: list(account.residents.values())
            for name, account in state.ledger.accounts.items()
            if account.host.state == "unknown"
        }
        self.waiting = {each.id: each for some in silent.values() for each in some}
        self.hosts = [h for h, some in silent.items() if any(r.state != "stopped" for r in some)]
        self._before: tuple[Scheduler, Failover] | None = None
        if awaiting_recovery(state):
            foreseen = failover(scheduler, self.hosts, time_limit)
            self._before = scheduler.fork(), foreseen
            for key, host in foreseen.placements.items():
                if (resource := state.resources[key]).ha and key not in foreseen.stranded:
                    state.put("resource", key, transitions.arrive(state, resource, host))

    def allows(self, moves: Sequence[Move]) -> bool:
        """Return whether the recovery goes no worse after these moves, which sway HA's choices."""
        if self._before is None or not moves:
            return True
        scheduler, before = self._before[0].fork(), self._before[1]
        carry_out(scheduler.manager.session.state, moves)
        after = failover(scheduler, self.hosts, self._time_limit)
        return {*after.stranded, *after.overloaded} <= {*before.stranded, *before.overloaded}
