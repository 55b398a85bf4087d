"""Whether and how some resources fit the providers of one host."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from placement_sched.cluster.providers.accounts import SHARED, STORAGE, floating
from placement_sched.cluster.providers.limits import NO_BOUNDS, Supplier
from placement_sched.cluster.providers.search import MAX_WORK, AssignmentSearch, Free, Pick
from placement_sched.cluster.providers.wants import Want, wants_of
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource
from placement_sched.model.fields import NOTHING, FrozenMap, stated
from placement_sched.model.provider import Assignment, is_no_larger

# For a resource and one of its needs, a score for each of the host's providers. Higher wins.
Scores = Callable[[Resource, str], Sequence[float] | None]

# Providers of these classes are loaded evenly. Those of others, such as GPUs, are filled up.
_SPREAD = frozenset({"cpu", "memory", STORAGE})
_PLENTY = 1 << 80


class Applicant(NamedTuple):
    """A resource that asks for providers. One that is `resting` stays stopped."""

    resource: Resource
    resting: bool


class Entry(NamedTuple):
    """One want of one resource on this host, with the lines that meet it now."""

    resource: Resource
    want: Want
    held: tuple[int, ...]
    # The number of the entry that it must lie within.
    within: int | None


class HostFit:
    """What the movers hold on this host now counts as free, so staying or shrinking always fits."""

    def __init__(self, state: ClusterState, host: str, movers: Iterable[Applicant]) -> None:
        self._state, self._accounts, self.host = state, state.ledger.providers, host
        self._account = state.ledger.accounts[host]
        by_name = self._accounts.of(host)
        self.suppliers = list(by_name.values())
        self._lines = {name: line for line, name in enumerate(by_name)}
        self.shared_from = len(self._accounts.own(host))
        self.entries: list[Entry] = []
        self.free: Free = {}
        # Of shared classes, what the host as a whole has free, and what is asked of it directly.
        self.host_free: dict[str, int] = {}
        self.direct: list[Entry] = []
        for mover in movers:
            self._add(mover)

    def _add(self, mover: Applicant) -> None:
        resource, first = mover.resource, len(self.entries)
        held, numbers = self._held(resource), dict[str | None, int]()
        for want in wants_of(resource, mover.resting, self._accounts):
            for cls in want.from_host:
                self._free_on_host(cls)
            if want.plain and want.name not in held and not self._assigns(want.name):
                if want.name in self._accounts.shared_classes:
                    self.direct.append(Entry(resource, want, (), None))
                continue
            if STORAGE in want.takes and self.host in resource.replicas:  # its data is here already
                want = want._replace(takes=_without(want.takes), from_host=_without(want.from_host))
            for cls in want.size:
                self.free_of(cls)
            numbers[want.name] = len(self.entries)
            lines = held.get(want.name, ())[: want.need.count]
            self.entries.append(Entry(resource, want, lines, numbers.get(want.need.within)))
        if (recorded := self._state.resources.get(resource.id)) and recorded.host is not None:
            self._refund(recorded, self.entries[first:])

    def free_of(self, cls: str) -> list[int]:
        if cls not in self.free:
            free, host = self._accounts.free, self.host
            self.free[cls] = [
                free(host, each, cls) if cls in each.bounds else 0 for each in self.suppliers
            ]
        return self.free[cls]

    def _free_on_host(self, cls: str) -> int:
        limit = self._account.bounds.get(cls, NO_BOUNDS)[2]
        return self.host_free.setdefault(cls, max(limit - self._account.used.get(cls, 0), 0))

    def _assigns(self, cls: str) -> bool:
        """Whether a plain demand for this class needs a provider here."""
        offered = (each.provider.capacity[cls] for each in self.suppliers)
        host = self._account.host
        floats = cls in floating(host) and cls not in self._accounts.shared_classes
        return cls not in stated(host.capacity) and not floats and any(offered)

    def _held(self, resource: Resource) -> dict[str, tuple[int, ...]]:
        """By need, the lines that meet it here, and the shared ones that it would bring along."""
        held = {}
        there = resource.target_assignment if self.host == resource.target else NOTHING
        for assignment, here in ((resource.assignment, self.host == resource.host), (there, True)):
            for need, names in assignment.items():
                if not here:
                    own = self._accounts.own(resource.host or "")
                    names = tuple(name for name in names if name not in own)
                lines = (self._lines[name] for name in names if name in self._lines)
                if kept := tuple(line for line in lines if here or line >= self.shared_from):
                    held[need] = kept
        return held

    def _refund(self, recorded: Resource, entries: Sequence[Entry]) -> None:
        ledger = self._state.ledger
        held = {entry.want.name: entry.held for entry in entries}
        charges = self._accounts.charges(recorded, ledger.occupies)
        for ((owner, name, cls), need), amount in charges.items():
            line = self._lines.get(name, -1)
            kept = owner == SHARED and line >= self.shared_from and line in held.get(need, ())
            if owner == self.host or kept:
                self.free_of(cls)[line] += amount
        if self._accounts.shared_classes and ledger.occupies(recorded, self.host):
            for cls, amount in self._accounts.on_host(recorded, self.host).items():
                if cls in self._accounts.shared_classes:
                    self.host_free[cls] = self._free_on_host(cls) + amount

    def suitable(self, entry: Entry) -> list[int]:
        """The lines that have the traits and the size, whatever is free on them."""
        requires, size = entry.want.need.requires, entry.want.size.items()
        lines = [
            line
            for line, supplier in enumerate(self.suppliers)
            if _is_large_enough(supplier, size) and supplier.traits.issuperset(requires)
        ]
        if not set(entry.held).issubset(lines) and self._has_not_grown(entry):
            lines += [line for line in entry.held if line not in lines]
        return lines

    def _has_not_grown(self, entry: Entry) -> bool:
        recorded = self._state.resources.get(entry.resource.id, entry.resource)
        before, need = recorded.all_needs.get(entry.want.name), entry.want.need
        return before is not None and is_no_larger(need, before)

    def left_on_host(self) -> dict[str, int]:
        """What the host has of the shared classes, after the plain demands that it meets itself."""
        left = dict(self.host_free)
        for entry in self.direct:
            for cls, amount in entry.want.from_host.items():
                left[cls] -= amount
        return left

    def lacking_on_host(self) -> list[Want]:
        """Those of the plain demands that it has no room for, or is too small for."""
        left, capacity = self.left_on_host(), self._account.host.capacity
        return [
            want
            for entry in self.direct
            if left.get((want := entry.want).name, 0) < 0
            or (want.need.demand[want.name] > capacity[want.name] and not self._stays(entry))
        ]

    def _stays(self, entry: Entry) -> bool:
        return self.host in (entry.resource.host, entry.resource.target) and self._has_not_grown(
            entry
        )

    def solve(
        self,
        *,
        scores: Scores | None = None,
        accept: Callable[[Free], bool] | None = None,
        only: Iterable[int] | None = None,
        keep: bool = False,
        overbook: bool = False,
        limit: int = MAX_WORK,
    ) -> dict[str, Assignment] | None:
        """Each resource's assignment, or None if none fits. It raises `GaveUp` at the limit.

        Providers that are held now are kept if they can be, or with `keep` in any case. Storage
        and shared providers are always kept. `only` narrows the question to some entries.
        """
        if self.direct and only is None and not overbook and self.lacking_on_host():
            return None
        order = self._order(range(len(self.entries)) if only is None else only)
        free, host_free = self.free, self.left_on_host()
        if overbook:
            free = {cls: [_PLENTY] * len(self.suppliers) for cls in free}
            host_free = dict.fromkeys(host_free, _PLENTY)
        above = [supplier.above for supplier in self.suppliers]
        holding = any(entry.held for entry in self.entries)
        for keeping in (True, False) if holding and not keep else (True,):
            picks = [pick for number in order for pick in self._picks(number, keeping, scores)]
            search = AssignmentSearch(picks, free, host_free, above, self.shared_from, accept)
            if (lines := search.run(limit)) is not None:
                return self._assignments(picks, lines)
        return None

    def _order(self, numbers: Iterable[int]) -> list[int]:
        """Large wants first, since they are hard to fit, and each before those within it."""
        paths: dict[int | None, tuple[tuple[int, int], ...]] = {None: ()}
        for number in (wanted := sorted(numbers)):
            entry = self.entries[number]
            paths[number] = (*paths[entry.within], (-max(entry.want.size.values()), number))
        return sorted(wanted, key=paths.__getitem__)

    def _picks(self, number: int, keeping: bool, scores: Scores | None) -> list[Pick]:
        entry = self.entries[number]
        want, lines = entry.want, self.suitable(entry)
        stays = keeping or STORAGE in want.size
        fixed = [line for line in entry.held if stays or line >= self.shared_from]
        rest = (want.takes, want.from_host, entry.within)
        picks = [Pick(number, [line] if line in lines else [], *rest) for line in fixed]
        if len(fixed) < want.need.count:
            cls = next(iter(want.size))
            lines.sort(key=self.free[cls].__getitem__, reverse=cls in _SPREAD)
            if cls == STORAGE:  # a disk on a shared storage outlives its host
                lines.sort(key=self.shared_from.__gt__)
            if scores is not None and (scored := scores(entry.resource, want.name)) is not None:
                lines.sort(key=scored.__getitem__, reverse=True)
            picks += [Pick(number, lines, *rest)] * (want.need.count - len(fixed))
        return picks

    def _assignments(self, picks: Sequence[Pick], lines: Sequence[int]) -> dict[str, Assignment]:
        found: dict[str, dict[str, tuple[str, ...]]] = {}
        for number, line in sorted(zip((pick.need for pick in picks), lines, strict=True)):
            entry, name = self.entries[number], self.suppliers[line].provider.name
            chosen = found.setdefault(entry.resource.id, {})
            chosen[entry.want.name] = (*chosen.get(entry.want.name, ()), name)
        return {key: FrozenMap(chosen) for key, chosen in found.items()}

    def take(self, numbers: Iterable[int], assignments: Mapping[str, Assignment]) -> None:
        """Count these entries' providers as used, in this question only."""
        for entry in map(self.entries.__getitem__, numbers):
            for name in assignments[entry.resource.id][entry.want.name]:
                for cls, amount in entry.want.takes.items():
                    self.free[cls][self._lines[name]] -= amount

    def families(self) -> list[list[int]]:
        """The entries, grouped with those that they lie within."""
        groups: dict[int, list[int]] = {}
        roots: dict[int, int] = {}
        for number, entry in enumerate(self.entries):
            roots[number] = number if entry.within is None else roots[entry.within]
            groups.setdefault(roots[number], []).append(number)
        return list(groups.values())


def _is_large_enough(supplier: Supplier, size: Iterable[tuple[str, int]]) -> bool:
    for cls, amount in size:  # noqa: SIM110 - a generator would take twice as long
        if supplier.bounds.get(cls, NO_BOUNDS)[0] < amount:
            return False
    return True


def _without(amounts: Mapping[str, int]) -> dict[str, int]:
    return {cls: amount for cls, amount in amounts.items() if cls != STORAGE}
