"""What each provider has given out, and which hosts reach it."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from placement_sched.cluster.providers.limits import (
    NO_BOUNDS,
    Supplier,
    own_suppliers,
    shared_supplier,
    summed_classes,
)
from placement_sched.model import Host, Provider, Resource
from placement_sched.model.assignment import ends
from placement_sched.model.fields import NOTHING

# The class that a stopped resource still takes from its providers: its data stays where it is.
STORAGE = "disk"
# A plain demand for these floats over a host's own providers, such as its NUMA cells.
FLOATING = frozenset({"cpu", "memory"})
# Stands for the host of a shared provider.
SHARED = ""

# The host or `SHARED`, the provider, and the class.
Key = tuple[str, str, str]
Pair = tuple[str, str]
# Whether a resource takes room on one of its hosts.
Occupies = Callable[[Resource, str], bool]


class ProviderAccounts:
    """Exact amounts by provider. Hosts, providers and resources may arrive in any order."""

    def __init__(self) -> None:
        self.shared: dict[str, Provider] = {}
        self.in_use = False  # whether there is any provider
        self.used: dict[Key, int] = {}
        # The classes that a shared provider offers; and those for which a plain demand may
        # need a provider, each with the number of hosts and shared providers that make it so.
        self.shared_classes: frozenset[str] = frozenset()
        self.assigned_classes = Counter[str]()
        # Pairs of classes, such as a GPU's cores and memory, that every host with both has on one
        # provider. Plain demands for them are met together.
        self.paired: frozenset[Pair] = frozenset()
        self._pairs = Counter[tuple[Pair, bool]]()
        # What has changed since the matrices last looked, or None if none are kept.
        self.changed_use: set[Key] | None = None
        self.changed_hosts: set[str] = set()
        self.changed_shared: set[str] = set()
        self._own: dict[str, Mapping[str, Supplier]] = {}
        self._shared: dict[str, Supplier] = {}
        self._reached: dict[str, tuple[str, ...]] = {}

    def copy(self) -> "ProviderAccounts":
        other = ProviderAccounts()
        vars(other).update(
            (name, item.copy() if isinstance(item, dict | set) else item)
            for name, item in vars(self).items()
        )
        return other

    def concerns(self, resource: Resource) -> bool:
        """Whether the resource has needs, or demands what some host has only from providers."""
        classes = self.assigned_classes
        return bool(resource.needs or (classes and not classes.keys().isdisjoint(resource.demand)))

    def own(self, host: str) -> Mapping[str, Supplier]:
        return self._own.get(host, NOTHING)

    def of(self, host: str) -> Mapping[str, Supplier]:
        """The host's own providers in their order, and then the shared ones that it reaches."""
        if host not in self._reached:
            return self._own.get(host, NOTHING)
        return {**self.own(host), **{name: self._shared[name] for name in self._reached[host]}}

    def shared_suppliers(self) -> Mapping[str, Supplier]:
        return self._shared

    def use(self, host: str, supplier: Supplier, cls: str) -> int:
        return self.used.get((SHARED if supplier.shared else host, supplier.provider.name, cls), 0)

    def free(self, host: str, supplier: Supplier, cls: str) -> int:
        return max(supplier.bounds.get(cls, NO_BOUNDS)[2] - self.use(host, supplier, cls), 0)

    def overbooked(self) -> Iterator[tuple[Key, int, int]]:
        """Each provider and class that has given out more than its limit, with use and limit."""
        for (host, name, cls), used in self.used.items():
            supplier = (self._shared if host == SHARED else self.own(host)).get(name)
            limit = supplier.bounds.get(cls, NO_BOUNDS)[2] if supplier else 0
            if used > limit:
                yield (host, name, cls), used, limit

    def put_host(
        self, name: str, old: Host | None, new: Host | None, ratios: Mapping[str, float]
    ) -> None:
        """Nothing may be booked on the host's providers while their names change."""
        if new is not None and new.providers:
            self._own[name] = own_suppliers(new, ratios)
        else:
            self._own.pop(name, None)
        self.in_use = bool(self._own or self._shared)
        self._count(*(summed_classes(host) - floating(host) if host else () for host in (old, new)))
        before, after = (_pairs(host.providers if host else ()) for host in (old, new))
        if before is not after:
            self._pairs = self._pairs + after - before
            self.paired = frozenset(
                pair for pair, on_one in self._pairs if on_one and (pair, False) not in self._pairs
            )
        self.changed_hosts.add(name)

    def put_shared(self, name: str, new: Provider | None, ratios: Mapping[str, float]) -> None:
        old = self.shared.get(name)
        if new is None:
            self.shared.pop(name, None)
            self._shared.pop(name, None)
        else:
            self.shared[name], self._shared[name] = new, shared_supplier(new, ratios)
            self.changed_shared.add(name)
        before, after = (set(provider.hosts if provider else ()) for provider in (old, new))
        for host in before ^ after:
            if reached := sorted({*self._reached.pop(host, ())} ^ {name}):
                self._reached[host] = tuple(reached)
            self.changed_hosts.add(host)
        self.in_use = bool(self._own or self._shared)
        self._count(old.capacity if old else (), new.capacity if new else ())
        self.shared_classes = frozenset().union(*(each.capacity for each in self.shared.values()))

    def _count(self, gone: Iterable[str], come: Iterable[str]) -> None:
        self.assigned_classes += Counter(list(come))
        self.assigned_classes -= Counter(list(gone))

    def charges(self, resource: Resource, occupies: Occupies) -> dict[tuple[Key, str], int]:
        """What a resource takes from each provider, for each need.

        A shared provider that meets a need at both ends of a move is charged once.
        """
        found, needs = {}, resource.all_needs
        for host, _, assignment in ends(resource):
            own, running = self.own(host), occupies(resource, host)
            for need, providers in assignment.items():
                for cls, amount in needs[need].demand.exact.items():
                    for name in providers if amount and (running or cls == STORAGE) else ():
                        found[(host if name in own else SHARED, name, cls), need] = amount
        return found

    def book(self, resource: Resource, sign: int, occupies: Occupies) -> None:
        """Charge a resource to its providers (`sign` 1), or take it off them (-1)."""
        for (key, _), amount in self.charges(resource, occupies).items():
            if total := self.used.pop(key, 0) + sign * amount:
                self.used[key] = total
            if self.changed_use is not None:
                self.changed_use.add(key)

    def on_host(self, resource: Resource, host: str) -> Mapping[str, int]:
        """The resource's exact demand, less what shared providers meet for it on this host."""
        assignment = resource.assignment if host == resource.host else resource.target_assignment
        own, demand = self.own(host), dict(resource.demand.exact)
        for need, providers in assignment.items():
            if shared := sum(name not in own for name in providers):
                for cls, amount in resource.all_needs[need].demand.exact.items():
                    demand[cls] -= shared * amount
        return demand


def floating(host: Host) -> frozenset[str]:
    """The classes for which a plain demand takes from the host as a whole, and from no provider."""
    return FLOATING if all(each.floats for each in host.providers) else frozenset()


@functools.lru_cache(maxsize=1024)  # hosts come in a few builds
def _pairs(providers: tuple[Provider, ...]) -> Counter[tuple[Pair, bool]]:
    """Each pair of classes that these offer, with whether any one of them offers both."""
    offers = {frozenset(c for c, n in each.capacity.items() if n) - FLOATING for each in providers}
    pairs = itertools.combinations(sorted(frozenset().union(*offers)), 2)
    return Counter((pair, any(each.issuperset(pair) for each in offers)) for pair in pairs)
