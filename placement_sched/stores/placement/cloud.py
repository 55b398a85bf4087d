"""Placement's providers and consumers as hosts, providers and resources."""

import math
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from placement_sched.model import Host, Provider, Resource
from placement_sched.stores.placement.consumers import (
    Allocations,
    assignment_in,
    needs_in,
    our_class,
    ours,
    total,
)
from placement_sched.stores.placement.mirror import ProviderInventory, ResourceProvider

Record = dict[str, Any]
Records = dict[tuple[str, str], Record]

SHARES = "MISC_SHARES_VIA_AGGREGATE"
DISABLED = "COMPUTE_STATUS_DISABLED"
_MOVES = uuid.UUID("6f0a3f0e-5b0c-4c59-9a53-0d1f6c1e7b42")
_UNSEEN = (
    "Placement does not show Nova's availability zones or cells, so a move may cross them, which "
    "Nova refuses; add ?zones= to the URL, with the aggregates that stand for them"
)


def mover_of(consumer: str) -> str:
    """The consumer that holds the target while this one moves."""
    return str(uuid.uuid5(_MOVES, consumer))


class Cloud:
    """A tree of providers is one host. A provider that shares its inventory belongs to none.

    `zones` are the aggregates that no consumer may leave or enter.
    """

    def __init__(
        self, providers: Mapping[str, ResourceProvider], zones: Iterable[str] | None = None
    ) -> None:
        self.providers, self._zones = providers, sorted(zones or ())
        self.by_name = {provider.name: provider for provider in providers.values()}
        self.trees: dict[str, list[ResourceProvider]] = defaultdict(list)
        self.consumers: dict[str, Allocations] = defaultdict(dict)
        self._host_of: dict[str, str] = {}
        shared = []
        for provider in sorted(providers.values(), key=lambda p: (p.parent is not None, p.name)):
            root = providers[provider.root]
            if SHARES in provider.traits or SHARES in root.traits:
                shared.append(provider)
            else:
                self.trees[root.name].append(provider)
                self._host_of[provider.uuid] = root.name
            for consumer, share in provider.shares.items():
                self.consumers[consumer][provider.uuid] = share.amounts
        self._reached = self._find_reach(shared)
        # Placement lets a root meet a request group, so where there are groups it is a provider.
        self._nested = bool(shared) or len(self._host_of) > len(self.trees)
        # By consumer, what it has of providers that no assignment accounts for.
        self.unassigned: dict[str, Allocations] = {}
        resources = list(self._resources())
        self.records: Records = {("host", name): self._host(name) for name in sorted(self.trees)}
        self.records.update((("provider", p.name), self._shared(p)) for p in shared)
        self.records.update((("resource", record["id"]), record) for record in resources)
        if zones is None and len(self.trees) > 1:
            self.records["setting", "caveats"] = {"value": [_UNSEEN]}

    def _find_reach(self, shared: Iterable[ResourceProvider]) -> dict[str, list[ResourceProvider]]:
        """By host, the sharing providers in its tree or in an aggregate with any of its tree."""
        members = defaultdict(set)
        for member, host in self._host_of.items():
            for aggregate in self.providers[member].aggregates:
                members[aggregate].add(host)
        reached = defaultdict(list)
        for provider in shared:
            aggregates = provider.aggregates if SHARES in provider.traits else ()
            hosts = {self._host_of.get(provider.root)}.union(*map(members.__getitem__, aggregates))
            for name in filter(None, hosts):
                reached[name].append(provider)
        return reached

    def by_host(self, consumer: str) -> dict[str | None, Allocations]:
        """A consumer's allocations on each host, and under None those on shared providers."""
        parts: dict[str | None, Allocations] = {}
        for provider, amounts in self.consumers.get(consumer, {}).items():
            parts.setdefault(self._host_of.get(provider), {})[provider] = amounts
        return parts

    def is_shared(self, provider: str) -> bool:
        return provider not in self._host_of

    def _root_only(self, host: str) -> set[str]:
        """The classes that a host can have from its root alone. They need no assignment."""
        root, *others = (*self.trees[host], *self._reached[host])
        return set(root.inventories).difference(*(other.inventories for other in others))

    def _host(self, name: str) -> Record:
        tree = self.trees[name]
        root, traits = tree[0], sorted({trait for provider in tree for trait in provider.traits})
        own = self._root_only(name)
        sizes = _sizes({cls: stock for cls, stock in root.inventories.items() if cls in own})
        if not any(provider.inventories for provider in tree):
            # No capacity at all would mean that it is unknown. Here it is known to be none.
            sizes["capacity"] = {"cpu": 0}
        labels = {f"aggregate/{aggregate}": "true" for aggregate in sorted(root.aggregates)}
        return (
            Host(
                name,
                **sizes,
                state="maintenance" if DISABLED in traits else "online",
                traits=traits,
                labels={"uuid": root.uuid}
                | labels
                | _reaching(self._reached[name])
                | self._zone(name),
                providers=[self._provider(each) for each in tree if self._nested],
            )
        ).to_dict()

    def _zone(self, host: str) -> dict[str, str]:
        inside = [zone for zone in self._zones if zone in self.trees[host][0].aggregates]
        return {"zones": "+".join(inside) or "none"} if self._zones else {}

    def _shared(self, provider: ResourceProvider) -> Record:
        hosts = [name for name in sorted(self.trees) if provider in self._reached[name]]
        return self._provider(provider, hosts).to_dict()

    def _provider(self, provider: ResourceProvider, hosts: Iterable[str] = ()) -> Provider:
        """Use that no assignment accounts for counts as reserved."""
        inventories = {}
        for cls, stock in provider.inventories.items():
            loose = (self.unassigned.get(c, {}).get(provider.uuid, {}) for c in provider.shares)
            lost = sum(amounts.get(cls, 0) for amounts in loose) / (stock.allocation_ratio or 1)
            # A total that was lowered under a consumer is kept, and the difference reserved.
            largest = max((s.amounts.get(cls, 0) for s in provider.shares.values()), default=0)
            shrunk = largest > stock.total * max(stock.allocation_ratio, 1)
            gap = largest - stock.total if shrunk else 0
            reserved = stock.reserved + math.ceil(lost) + gap
            inventories[cls] = stock._replace(total=stock.total + gap, reserved=reserved)
        parent = provider.parent
        while parent is not None and self.is_shared(parent):
            parent = self.providers[parent].parent
        if self.is_shared(provider.uuid):
            parent = None
        return Provider(
            provider.name,
            **_sizes(inventories),
            parent=parent and self.providers[parent].name,
            traits=sorted(provider.traits),
            hosts=hosts,
            floats=False,  # an allocation takes each class from one provider
        )

    def _resources(self) -> Iterator[Record]:
        movers = {c: mover for c in self.consumers if (mover := mover_of(c)) in self.consumers}
        for consumer in sorted(self.consumers.keys() - movers.values()):
            parts = self.by_host(consumer)
            shared = parts.pop(None, {})
            for host in filter(None, parts):
                reached = {provider.uuid for provider in self._reached[host]}
                mine = {key: shared.pop(key) for key in sorted(reached & shared.keys())}
                record = self._resource(consumer, host, parts[host] | mine)
                if len(parts) > 1:
                    record["id"] = f"{consumer}@{host}"
                    record["mobility"] = "pinned"
                    record["pin_reason"] = "it has allocations on several hosts"
                elif consumer in movers:
                    self._add_target(record, movers[consumer], mine)
                yield record
            self.unassigned[consumer] = shared

    def _resource(self, consumer: str, host: str, allocations: Allocations) -> Record:
        record: Record = {"id": consumer, "demand": ours(total(allocations)), "host": host}
        shared = filter(self.is_shared, self.consumers[consumer])
        if labels := _reaching(map(self.providers.__getitem__, shared)) | self._zone(host):
            record["host_labels"] = labels
        if self._nested:
            needs, assignment = needs_in(self._named(allocations), host, self._root_only(host))
            record |= {"needs": needs} if needs else {}
            record |= {"assignment": assignment} if assignment else {}
        return record

    def _add_target(self, record: Record, mover: str, shared: Allocations) -> None:
        for target in filter(None, self.by_host(mover).keys() - {record["host"]}):
            record["target"] = target
            if not self._nested:
                continue
            reached = {provider.uuid for provider in self._reached[target]}
            there = {**shared, **self.consumers[mover]}
            reached.update(provider.uuid for provider in self.trees[target])
            able = {key: amounts for key, amounts in there.items() if key in reached}
            own = self._root_only(target)
            plain = set(map(our_class, own))
            assignment, left = assignment_in(Resource.from_dict(record), self._named(able), plain)
            record |= {"target_assignment": assignment} if assignment else {}
            self.unassigned[mover] = {
                self.by_name[name].uuid: {cls: n for cls, n in amounts.items() if cls not in own}
                for name, amounts in left.items()
            }

    def _named(self, allocations: Allocations) -> Allocations:
        return {self.providers[key].name: amounts for key, amounts in allocations.items()}


def _reaching(shared: Iterable[ResourceProvider]) -> dict[str, str]:
    """The labels of a host that can use these shared providers."""
    return {f"shared/{provider.name}": "true" for provider in shared}


def _sizes(inventories: Mapping[str, ProviderInventory]) -> dict[str, Any]:
    """The capacity, reserve and ratios of inventories. With a ratio of 0, all is reserved."""
    reserved = Counter[str]()
    ratios = {}
    for cls, stock in inventories.items():
        gives = stock.limit > 0
        reserved[cls] = stock.reserved if gives else stock.total
        ratios[our_class(cls)] = min(stock.allocation_ratio, 1e6) if gives else 1.0
    capacity = {cls: stock.total for cls, stock in inventories.items()}
    return {"capacity": ours(capacity), "reserved": ours(+reserved), "overcommit": ratios}
