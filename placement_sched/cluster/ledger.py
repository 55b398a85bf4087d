"""Exact accounts for each host, mirrored into the columns that plugins read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from placement_sched.cluster import facts
from placement_sched.cluster.account import Account
from placement_sched.cluster.clock import Clock
from placement_sched.cluster.derived import DerivedColumns
from placement_sched.cluster.measured import MeasuredColumns
from placement_sched.cluster.providers.accounts import ProviderAccounts
from placement_sched.cluster.providers.limits import NO_BOUNDS, host_bounds
from placement_sched.cluster.providers.matrices import ProviderMatrices
from placement_sched.framework.table import Grid
from placement_sched.model import Host, Resource
from placement_sched.model.fields import stated
from placement_sched.support.units import scale_of

_CLASS_COLUMNS = ("capacity", "reserved", "limit", "used", "free", "room", "unused")


def _not_online(host: Host | None) -> bool:
    return host is not None and host.state != "online"


def _sizes(host: Host) -> tuple[object, ...]:
    return stated(host.capacity), host.reserved, host.overhead, host.overcommit, host.providers


class Ledger:
    """Each host's exact use. Columns are overwritten from those integers, so none drifts."""

    def __init__(
        self, ratios: Mapping[str, float], count_stopped: bool, clock: Clock, room: int = 0
    ) -> None:
        self.ratios, self.option_counts_stopped, self.clock = ratios, count_stopped, clock
        self.platform_counts_stopped = False
        # When we learned of each host. One that never reports has been silent since then.
        self.known_since: dict[str, float] = {}
        self.accounts: dict[str, Account] = {}
        self.classes: dict[str, int] = {}  # exact steps per unit
        # By class, how many hosts have or use some. A class that none does loses its columns.
        self._holders: dict[str, int] = {}
        self.grid = grid = Grid(room)
        grid.define("online", False, np.bool_)
        for key in ("count", "in_flight", "reported_at", "cpu_load_extra"):
            grid.define(key)
        self.providers = ProviderAccounts()
        self.matrices = ProviderMatrices(self.providers, grid)
        self.unlimited = self.not_online = self.below_default_priority = 0
        self._attach_columns()

    @property
    def count_stopped(self) -> bool:
        return self.option_counts_stopped or self.platform_counts_stopped

    def _attach_columns(self) -> None:
        self.derived = DerivedColumns(self.grid, self.accounts)
        self.measured = MeasuredColumns(self.grid, self.accounts)
        self._reset_writers()

    def _reset_writers(self) -> None:
        self._writers: dict[str, tuple[Any, ...]] = {}
        self._counts: Any = self.grid.data["count"].data

    def copy(self) -> "Ledger":
        other = Ledger(self.ratios, self.option_counts_stopped, self.clock)
        other.platform_counts_stopped = self.platform_counts_stopped
        other.known_since, other._holders = self.known_since.copy(), self._holders.copy()
        other.providers = providers = self.providers.copy()
        other.accounts = {name: account.copy(providers) for name, account in self.accounts.items()}
        other.classes, other.unlimited = self.classes.copy(), self.unlimited
        other.grid, other.not_online = self.grid.copy(), self.not_online
        other.below_default_priority = self.below_default_priority
        other.matrices = self.matrices.copy(providers, other.grid)
        other._attach_columns()
        other.measured.stale = {cls: names.copy() for cls, names in self.measured.stale.items()}
        for key in self.derived.computed:
            other.grid.drop(key)
        return other

    def emptied(self) -> "Ledger":
        """A ledger with the same settings, ready to take the same hosts again."""
        other = Ledger(self.ratios, self.option_counts_stopped, self.clock, len(self.known_since))
        other.known_since = self.known_since
        return other

    def put_host(self, name: str, host: Host | None) -> Host | None:
        account = self.accounts.get(name)
        old = None if account is None else account.host
        self.not_online += _not_online(host) - _not_online(old)
        if host is None:
            if account is not None:
                self._remove(account)
                if account.host.providers:
                    self.providers.put_host(name, old, None, self.ratios)
            return old
        if account is None:
            account = self.accounts[name] = Account(host, self.grid.append(name), self.providers)
            if self.grid.data["count"] is not self._counts.obj:  # the columns grew
                self._reset_writers()
        account.host = host
        data, row = self.grid.data, account.row
        data["online"][row] = host.state == "online"
        if name not in self.known_since:
            self.known_since[name] = self.clock.seconds()
        reported_at = facts.reported_at(host)
        data["reported_at"][row] = self.known_since[name] if reported_at is None else reported_at
        if old is None or _sizes(host) != _sizes(old):
            if host.providers or (old is not None and old.providers):
                self._put_providers(account, old)
            self._set_bounds(account)
        if host.untracked or (old is not None and old.untracked):
            for sign, value in ((1, host), (-1, old)):
                for cls, amount in value.untracked.exact.items() if value else ():
                    self._add(account, cls, sign * amount)
        self.derived.write(account)
        for stale in self.measured.stale.values():
            stale.add(name)
            if old is not None and old.state != host.state:
                stale.update(r.target for r in account.residents.values() if r.target)
        return old

    def _put_providers(self, account: Account, old: Host | None) -> None:
        # A name tells a host's own provider from a shared one, so those who use any book again.
        users = [r for r in account.residents.values() if r.assignment or r.target_assignment]
        for resource in users:
            self.enter(resource, -1)
        self.providers.put_host(account.host.name, old, account.host, self.ratios)
        for resource in users:
            self.enter(resource, 1)

    def _remove(self, account: Account) -> None:
        name = account.host.name
        del self.accounts[name]
        self.known_since.pop(name, None)
        for cls in account.used:
            self._let_go(cls)
        if (moved := self.grid.remove(name)) is not None:
            self.accounts[moved].row = account.row
        for stale in self.measured.stale.values():
            stale.discard(name)

    def _set_bounds(self, account: Account) -> None:
        host, before = account.host, account.bounds
        bounds = account.bounds = host_bounds(host, self.providers.own(host.name), self.ratios)
        data, row = self.grid.data, account.row
        for cls in {**before, **bounds}:
            scale = self.classes.get(cls) or self._add_class(cls)
            capacity, usable, limit = bounds.get(cls, NO_BOUNDS)
            data["capacity", cls][row] = capacity / scale
            data["reserved", cls][row] = (capacity - usable) / scale
            data["limit", cls][row] = limit / scale
            self._add(account, cls, 0)
        self._write_unlimited(account)

    def _add_class(self, cls: str) -> int:
        for column in _CLASS_COLUMNS:
            self.grid.define((column, cls))
        scale = self.classes[cls] = scale_of(cls)
        return scale

    def enter(self, resource: Resource, sign: int) -> None:
        """Book a placed resource at its host and target (`sign` 1), or take it out (-1)."""
        busy = resource.target is not None or resource.state == "starting"
        if resource.priority < 0:
            self.below_default_priority += sign
        for name in (resource.host, resource.target):
            if name is None:
                continue
            account = self.accounts[name]
            if sign > 0:
                account.residents[resource.id] = resource
            else:
                del account.residents[resource.id]
            if busy:
                self.grid.data["in_flight"][account.row] += sign
            if self.occupies(resource, name):
                self._charge(account, resource, sign)
            for stale in self.measured.stale.values():
                stale.add(name)
        if resource.assignment or resource.target_assignment:
            self.providers.book(resource, sign, self.occupies)

    def occupies(self, resource: Resource, name: str) -> bool:
        if name == resource.host:
            return resource.state != "stopped" or self.count_stopped
        return name == resource.target and (self.count_stopped or not facts.moves_at_rest(resource))

    def _charge(self, account: Account, resource: Resource, sign: int) -> None:
        self._counts[account.row] += sign
        demand = resource.demand.exact
        if resource.assignment or resource.target_assignment:
            demand = self.providers.on_host(resource, account.host.name)
        for cls, amount in demand.items():
            if amount:
                self._add(account, cls, sign * amount)
        if resource.cpu_unlimited:
            count, cpu = account.unlimited
            account.unlimited = count + sign, cpu + sign * resource.demand.exact.get("cpu", 0)
            self.unlimited += sign
            self._write_unlimited(account)

    def _add(self, account: Account, cls: str, amount: int) -> None:
        writer = self._writers.get(cls) or self._writer(cls)
        scale, used_column, free_column, room_column, unused_column = writer
        before = account.used.get(cls)
        if before is None:
            self._holders[cls] = self._holders.get(cls, 0) + 1
        used = account.used[cls] = (before or 0) + amount
        capacity, usable, limit = account.bounds.get(cls, NO_BOUNDS)
        free = limit - used if limit > used else 0
        row = account.row
        used_column[row] = used / scale
        free_column[row] = free / scale
        room_column[row] = (free if free < capacity else capacity) / scale
        unused_column[row] = (usable - used) / scale if usable > used else 0.0
        if not used and cls not in account.bounds:
            del account.used[cls]
            self._let_go(cls)

    def _let_go(self, cls: str) -> None:
        self._holders[cls] -= 1
        if not self._holders[cls]:
            del self._holders[cls], self.classes[cls]
            self._writers.pop(cls, None)
            for column in _CLASS_COLUMNS:
                self.grid.drop((column, cls))

    def _writer(self, cls: str) -> tuple[Any, ...]:
        """A class's scale and changing columns, as memory views, which are quicker to write to."""
        scale = self.classes.get(cls) or self._add_class(cls)
        columns = (self.grid.data[key, cls].data for key in ("used", "free", "room", "unused"))
        writer = self._writers[cls] = (scale, *columns)
        return writer

    def _write_unlimited(self, account: Account) -> None:
        count, demand = account.unlimited
        cores = account.bounds.get("cpu", NO_BOUNDS)[0]
        self.grid.data["cpu_load_extra"][account.row] = (count * cores - demand) / 1000
