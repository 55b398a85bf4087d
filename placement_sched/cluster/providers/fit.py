"""Where some resources that go together fit the providers, and with which assignment."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from placement_sched.cluster.providers.accounts import SHARED, STORAGE, floating
from placement_sched.cluster.providers.host_fit import Applicant, HostFit, Scores
from placement_sched.cluster.providers.screen import Screen, Screened
from placement_sched.cluster.providers.search import MAX_WORK, GaveUp
from placement_sched.cluster.providers.slots import leaves_slots
from placement_sched.cluster.providers.wants import Want, wants_of
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import Resource
from placement_sched.model.fields import stated
from placement_sched.model.provider import Assignment
from placement_sched.support.units import scale_of


class ProviderFit:
    """The first mover is the one asked about. The others follow, unless they are there already."""

    def __init__(
        self, state: ClusterState, movers: Sequence[Applicant], now: float | None = None
    ) -> None:
        self.state, self._movers, self._now = state, movers, now
        self._accounts, self._matrices = state.ledger.providers, state.ledger.matrices

    def on(self, host: str) -> HostFit:
        first, *others = self._movers
        coming = (m for m in others if (m.resource.target or m.resource.host) != host)
        return HostFit(self.state, host, (first, *coming))

    def assign(
        self, host: str, scores: Scores | None = None, limit: int = MAX_WORK
    ) -> dict[str, Assignment] | None:
        """By id, the assignments that fit on a host, or None. It may raise `GaveUp`."""
        fit, accept = self.on(host), None
        if host in self.state.holds.on and fit.entries:
            movers = list({entry.resource.id: entry.resource for entry in fit.entries}.values())
            accept = leaves_slots(self.state, fit, movers, self._time())
        return fit.solve(scores=scores, accept=accept, limit=limit)

    def _time(self) -> datetime:
        clock = self.state.clock
        return clock.now() if self._now is None else datetime.fromtimestamp(self._now, UTC)

    def hosts(self, among: Collection[str | None] | None = None) -> Mask:
        """A new mask of the hosts on which an assignment fits.

        If only those `among` some matter, others that would take a search may be let through.
        """
        table, names = self.state.hosts, self.state.ledger.grid.names
        question = self._question()
        if not question.wanted:
            return np.ones(len(table), np.bool_)
        host_free, has_room = self._host_room(question)
        screen = Screen(self._matrices, question.wanted, host_free)
        if question.direct:
            screen.possible &= has_room
        doubtful, passes = {*screen.doubtful(), *question.unusual}, screen.possible
        unique = {*question.replicas, *self._leased(question)}
        for mover, _ in self._movers:
            unique.update(table.row(name) for name in (mover.host, mover.target) if name)
        verdicts: dict[Hashable, bool] = {}
        limit = MAX_WORK
        for row in sorted(doubtful | unique):
            if among is not None and names[row] not in among:
                passes[row] = True
                continue
            key = row if row in unique else self._likeness(names[row], row, host_free)
            if key not in verdicts:
                try:
                    verdicts[key] = self.assign(names[row], limit=limit) is not None
                except GaveUp:  # halving the limit bounds the time for all hosts together
                    verdicts[key], limit = False, limit // 2
            passes[row] = verdicts[key]
        return passes

    def possible_hosts(self) -> tuple[Mask, bool]:
        """The hosts that might fit were they empty, and whether they fit however full they are."""
        question = self._question()
        if not question.wanted:
            return np.ones(len(self.state.hosts), np.bool_), True
        possible: Mask = Screen(self._matrices, question.wanted, {}, "most").possible
        for want, where in question.direct:
            possible[where & ~self._is_large_enough(want)] = False
        possible[unusual := [*question.unusual, *question.replicas]] = True
        asked = [each.applies for each in question.wanted] + [where for _, where in question.direct]
        return possible, not unusual and all(
            where is not None and not (where & possible).any() for where in asked
        )

    def shape(self) -> Hashable:
        """The same for all questions to which `possible_hosts` gives the same answer."""
        return tuple(
            (
                tuple(
                    (w.name, w.need, resting) for w in wants_of(resource, resting, self._accounts)
                ),
                resource.replicas,
                *(
                    (n, kept)
                    for n in resource.assignment
                    if (kept := self._shared_in_use(resource, n))
                ),
            )
            for resource, resting in self._movers
        )

    def _shared_in_use(self, resource: Resource, need: str) -> tuple[str, ...]:
        own = self._accounts.own(resource.host or "")
        return tuple(name for name in resource.assignment.get(need, ()) if name not in own)

    def _question(self) -> "_Wanted":
        self._matrices.refresh()
        table, question = self.state.hosts, _Wanted([], [], set(), set())
        for resource, resting in self._movers:
            wants, numbers = wants_of(resource, resting, self._accounts), dict[str | None, int]()
            nested = any(want.need.within for want in wants)
            for want in wants:
                asks = self._not_kept(resource, want, nested, question.unusual)
                applies = asks
                if want.plain:
                    assigns = assigning_hosts(self.state, want.name)
                    applies = assigns if asks is None else assigns & asks
                    if want.name in self._accounts.shared_classes:
                        question.direct.append(
                            (want, ~assigns if asks is None else ~assigns & asks)
                        )
                numbers[want.name] = len(question.wanted)
                question.wanted.append(Screened(want, numbers.get(want.need.within), applies))
            if resource.replicas and STORAGE in resource.demand:
                question.replicas.update(table.row(n) for n in resource.replicas if n in table)
        return question

    def _not_kept(
        self, resource: Resource, want: Want, nested: bool, unusual: set[int]
    ) -> Mask | None:
        """The hosts on which a want cannot simply keep the shared providers that it has."""
        kept = self._shared_in_use(resource, want.name)
        if not kept:
            return None
        reached = np.array([self._matrices.reaching(name) for name in kept])
        some, every = np.asarray(reached.any(axis=0)), np.asarray(reached.all(axis=0))
        if nested or len(kept) != want.need.count or not self._is_charged(resource, want, kept[0]):
            every = np.zeros(len(some), np.bool_)
        unusual.update(np.flatnonzero(some & ~every).tolist())
        asks: Mask = ~every
        return asks

    def _is_charged(self, resource: Resource, want: Want, provider: str) -> bool:
        recorded = self.state.resources.get(resource.id)
        if recorded is None or recorded.all_needs.get(want.name) != want.need:
            return False
        charges = self._accounts.charges(recorded, self.state.ledger.occupies)
        return all(((SHARED, provider, cls), want.name) in charges for cls in want.takes)

    def _host_room(self, question: "_Wanted") -> tuple[dict[str, Floats], Mask | bool]:
        """What each host has of the shared classes after the plain demands, and if those fit."""
        table = self.state.hosts
        classes = {cls for each in question.wanted for cls in each.want.from_host}
        free = {cls: np.rint(table.free(cls) * scale_of(cls)) for cls in classes}
        fits: Mask | bool = True
        for want, where in question.direct:
            fits = fits & (~where | self._is_large_enough(want))
            if want.from_host:
                free[want.name] -= where * float(want.size[want.name])
                fits &= free[want.name] >= 0
        return free, fits

    def _is_large_enough(self, want: Want) -> Mask:
        large: Mask = self.state.hosts.capacity(want.name) >= want.need.demand[want.name]
        return large

    def _leased(self, question: "_Wanted") -> Iterable[int]:
        """The rows of the hosts on which leases have slots that may need the same devices."""
        if not self.state.holds.on:
            return ()
        held = self.state.holds.columns(self._time())
        classes = {cls for each in question.wanted for cls in each.want.takes} & held.classes
        masks = (
            (held.kept(cls) + held.inside(cls) > 0) & assigning_hosts(self.state, cls)
            for cls in classes
        )
        return (row for mask in masks for row in np.flatnonzero(mask).tolist())

    def _likeness(self, host: str, row: int, host_free: Mapping[str, Floats]) -> Hashable:
        """The same for hosts whose providers are built alike and are equally full."""
        accounts, account = self._accounts, self.state.ledger.accounts[host]
        own = accounts.own(host)
        return (
            id(own),
            tuple(accounts.of(host)),
            stated(account.host.capacity),
            *(accounts.use(host, each, cls) for each in own.values() for cls in each.bounds),
            *(column.item(row) for column in host_free.values()),
        )


def assigning_hosts(state: ClusterState, cls: str) -> Mask:
    """A new mask of the hosts on which a plain demand for this class needs a provider."""
    ledger = state.ledger
    ledger.matrices.refresh()
    states = ledger.derived.column(
        ("states", cls), lambda host: cls in stated(host.capacity), np.bool_
    )
    assigning: Mask = ledger.matrices.offering(cls) & ~states
    if cls not in state.providers.shared_classes:
        assigning &= ~ledger.derived.column(("floats", cls), lambda h: cls in floating(h), np.bool_)
    return assigning


class _Wanted(NamedTuple):
    """The movers' wants as most hosts see them, and the rows of the hosts that differ."""

    wanted: list[Screened]
    # Plain demands of shared classes, each with the hosts that have to meet it themselves.
    direct: list[tuple[Want, Mask]]
    unusual: set[int]
    replicas: set[int]
