"""Use against limits, and what is on each host."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from placement_sched.cluster.host_table import HostView
from placement_sched.cluster.providers.views import ProviderView
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Floats
from placement_sched.model import Resource, naming
from placement_sched.support.shares import percent
from placement_sched.support.units import BYTE_CLASSES, describe, format_amount, in_order

_DIGITS = re.compile("[0-9]+")
# From this share of its limit, a host is marked as nearly full.
_HIGH = 0.85
# Bars are cut into their resources up to this many hosts, and down to this share.
_FEW_HOSTS, _THINNEST = 32, 0.012


@dataclass(frozen=True)
class Meter:
    """How much of one class is allocated, of its limit, in cores or bytes."""

    cls: str
    used: float
    limit: float
    capacity: float
    measured: float | None = None
    # Each occupant's share of the bar and its caption, the largest first.
    blocks: Sequence[tuple[float, str]] = ()

    @property
    def level(self) -> str:
        """The warning word for its bar: `over`, `high`, or nothing."""
        if self.used > self.limit:
            return "over"
        return "high" if self.share >= _HIGH else ""

    @property
    def share(self) -> float:
        return self.used / self.limit if self.limit else float(self.used > 0)

    @property
    def percent(self) -> str:
        if not self.limit:
            return "no room" if self.used else "0%"
        return percent(self.share)

    @property
    def figures(self) -> str:
        """The amounts as text, such as `12 / 64 GiB`."""
        used, limit = (
            f"{n:,.0f}"
            if n >= 1000 and self.cls not in BYTE_CLASSES
            else format_amount(self.cls, n, 1)
            for n in (self.used, self.limit)
        )
        number, _, unit = used.partition(" ")
        alike = not self.used or unit == limit.partition(" ")[2]
        return f"{number if alike else used} / {limit}"


@dataclass(frozen=True)
class ProviderRow:
    view: ProviderView
    meters: Sequence[Meter]

    @property
    def room(self) -> list[str]:
        """`3 GiB free of 8 GiB` for each class with a reserve, such as a storage's other data."""
        free = self.view.free
        return [
            f"{format_amount(m.cls, free[m.cls], 1)} free of {format_amount(m.cls, m.capacity, 1)}"
            for m in self.meters
            if m.limit < m.capacity
        ]


@dataclass(frozen=True)
class HostRow:
    view: HostView
    # Whether the source may not show all that it holds.
    is_hidden: bool
    # One for each of the report's classes; None where the host has nothing of it.
    meters: Sequence[Meter | None]
    resources: Sequence[Resource]

    @property
    def providers(self) -> list[ProviderRow]:
        return [_provider_row(each) for each in self.view.providers if not each.shared]

    @property
    def fullest(self) -> Meter | None:
        return max(filter(None, self.meters), key=lambda meter: meter.share, default=None)


def natural(name: str) -> str:
    """Return a sort key that puts node2 before node10."""
    return _DIGITS.sub(lambda found: found[0].zfill(12), name)


def classes_of(state: ClusterState) -> list[str]:
    hosts = state.hosts
    known = {c for c in state.ledger.classes if hosts.limit(c).any() or hosts.used(c).any()}
    has_providers = any(account.host.providers for account in state.ledger.accounts.values())
    if has_providers and not hosts.used("disk").any():
        known.discard("disk")  # a host's total would read as empty; each storage has its own row
    return in_order(known)


def view_of(state: ClusterState, name: str) -> HostView:
    return next(state.hosts.views([state.hosts.row(name)]))


def meters(host: HostView, classes: Iterable[str]) -> list[Meter | None]:
    used, limit, capacity, usage = host.used, host.limit, host.capacity, dict(host.usage)
    if host.state != "online" and not capacity:
        return [None for _ in classes]  # a dead host's figures are unknown, not 0
    return [
        Meter(cls, used[cls], limit[cls], capacity[cls], usage.get(cls))
        if used[cls] or limit[cls]
        else None
        for cls in classes
    ]


def host_rows(state: ClusterState, classes: Sequence[str]) -> list[HostRow]:
    rows = []
    for name in sorted(state.ledger.accounts, key=natural):
        view, residents = view_of(state, name), state.ledger.accounts[name].residents
        resources = [residents[key] for key in sorted(residents, key=natural)]
        found = meters(view, classes)
        if len(state.hosts) <= _FEW_HOSTS:
            occupants = [each for each in resources if state.ledger.occupies(each, name)]
            found = [meter and _in_blocks(meter, occupants) for meter in found]
        rows.append(HostRow(view, bool(state.gaps("room", [name])), found, resources))
    return rows


def _provider_row(view: ProviderView) -> ProviderRow:
    used, limit, capacity = view.used, view.limit, view.capacity
    return ProviderRow(view, [Meter(c, used[c], limit[c], capacity[c]) for c in in_order(limit)])


def shared_rows(hosts: Iterable[HostRow]) -> list[tuple[ProviderRow, list[str]]]:
    """Return each shared provider, with the names of the hosts that reach it."""
    found: dict[str, tuple[ProviderRow, list[str]]] = {}
    for host in hosts:
        for each in host.view.providers:
            if each.shared:
                if each.name not in found:
                    found[each.name] = _provider_row(each), []
                found[each.name][1].append(host.view.name)
    return [found[name] for name in sorted(found, key=natural)]


def _in_blocks(meter: Meter, occupants: Iterable[Resource]) -> Meter:
    cls, whole = meter.cls, max(meter.used, meter.limit)
    blocks = [
        (each.demand[cls] / whole, f"{naming.caption(each)}: {describe(cls, each.demand[cls])}")
        for each in occupants
        if each.demand[cls] >= whole * _THINNEST
    ]
    return replace(meter, blocks=sorted(blocks, reverse=True))


def totals(state: ClusterState, classes: Iterable[str]) -> list[Meter]:
    """Return the sums over the hosts that are online."""
    hosts = state.hosts

    def total(column: Floats) -> float:
        return float(column[hosts.online].sum())

    return [
        Meter(cls, total(hosts.used(cls)), total(hosts.limit(cls)), total(hosts.capacity(cls)))
        for cls in classes
    ]
