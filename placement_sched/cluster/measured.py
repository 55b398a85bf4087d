"""Each host's measured load: its reported use, plus whatever that report cannot show yet."""

import numpy as np

from placement_sched.cluster import facts
from placement_sched.cluster.account import Account
from placement_sched.framework.table import Floats, Grid
from placement_sched.model import Host, Resource
from placement_sched.support.units import scale_of


class MeasuredColumns:
    """A class gets its column on first use. After that, only hosts that changed are redone."""

    def __init__(self, grid: Grid, accounts: dict[str, Account]) -> None:
        self._grid, self._accounts = grid, accounts
        # By class, the hosts whose row is out of date.
        self.stale: dict[str, set[str]] = {}

    def column(self, cls: str) -> Floats:
        key = ("measured", cls)
        if cls not in self.stale:
            self._grid.define(key)
            self.stale[cls] = set(self._accounts)
        stale, column = self.stale[cls], self._grid.data[key]
        for name in stale:
            account = self._accounts[name]
            column[account.row] = self._measured(account, cls)
        stale.clear()
        return self._grid.views[key]

    def _measured(self, account: Account, cls: str) -> float:
        host = account.host
        if cls not in host.usage:
            return np.nan
        total = host.usage.exact[cls]
        for resource in account.residents.values():
            if self._unmeasured(resource, host, cls):
                whole = cls == "cpu" and resource.cpu_unlimited
                total += (host.capacity if whole else resource.demand).exact.get(cls, 0)
        return total / scale_of(cls)

    def _unmeasured(self, resource: Resource, host: Host, cls: str) -> bool:
        """Whether the resource will load this host in a way that no measurement shows yet."""
        if resource.host == host.name:
            if resource.state == "starting":
                return resource.target is None
            return resource.state == "running" and not facts.is_measured(resource, host, cls)
        if facts.moves_at_rest(resource):
            return False
        source = self._accounts[resource.host or ""].host
        return resource.state != "running" or source.state != "online"
