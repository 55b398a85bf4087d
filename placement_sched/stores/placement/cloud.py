"""Providers and consumers as hosts and resources."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from placement_sched.model import Host
from placement_sched.stores.placement.mirror import Provider, ProviderInventory

Record = dict[str, Any]
Records = dict[tuple[str, str], Record]
# A consumer's amounts, by provider and then by Placement's class.
Allocations = dict[str, Mapping[str, int]]

# Placement's class: ours, and the cores or bytes in one of its units. Other classes keep theirs.
CLASSES = {"VCPU": ("cpu", 1), "MEMORY_MB": ("memory", 1 << 20), "DISK_GB": ("disk", 1 << 30)}
_SHARES = "MISC_SHARES_VIA_AGGREGATE"
_DISABLED = "COMPUTE_STATUS_DISABLED"
_MOVES = uuid.UUID("6f0a3f0e-5b0c-4c59-9a53-0d1f6c1e7b42")


def mover_of(consumer: str) -> str:
    """The consumer that holds the target while this one moves."""
    return str(uuid.uuid5(_MOVES, consumer))


def total(allocations: Allocations) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for part in allocations.values():
        amounts.update(part)
    return amounts


def _ours(amounts: Mapping[str, int]) -> dict[str, int]:
    named = ((CLASSES.get(cls, (cls, 1)), amount) for cls, amount in amounts.items())
    return {cls: amount * unit for (cls, unit), amount in named}


class Cloud:
    """A tree of providers is one host. A provider that shares its inventory is none."""

    def __init__(self, providers: Mapping[str, Provider]) -> None:
        self.providers = providers
        self.trees: dict[str, list[Provider]] = defaultdict(list)
        self.consumers: dict[str, Allocations] = defaultdict(dict)
        self._shared: list[Provider] = []
        self._host_of: dict[str, str] = {}
        for provider in providers.values():
            root = providers[provider.root]
            if _SHARES in root.traits:
                self._shared.append(provider)
            else:
                self.trees[root.name].append(provider)
                self._host_of[provider.uuid] = root.name
            for consumer, share in provider.shares.items():
                self.consumers[consumer][provider.uuid] = share.amounts
        self.records: Records = {("host", name): self._host(name) for name in sorted(self.trees)}
        self.records.update((("resource", r["id"]), r) for r in self._resources())

    def by_host(self, consumer: str) -> dict[str | None, Allocations]:
        """A consumer's allocations on each host, and under None those on shared providers."""
        parts: dict[str | None, Allocations] = {}
        for provider, amounts in self.consumers.get(consumer, {}).items():
            parts.setdefault(self._host_of.get(provider), {})[provider] = amounts
        return parts

    def _host(self, name: str) -> Record:
        tree = self.trees[name]
        root = self.providers[tree[0].root]
        stock: dict[str, list[ProviderInventory]] = defaultdict(list)
        for provider in tree:
            for cls, inventory in provider.inventories.items():
                stock[cls].append(inventory)
        capacity, reserved, ratios = {}, {}, {}
        for cls, inventories in stock.items():
            capacity[cls], reserved[cls], ratio = _summed(inventories)
            ratios[CLASSES.get(cls, (cls,))[0]] = ratio
        traits = sorted({trait for provider in tree for trait in provider.traits})
        near = (p for p in self._shared if not set(p.aggregates).isdisjoint(root.aggregates))
        return Host(
            name,
            # No capacity at all would mean that it is unknown. Here it is known to be none.
            _ours(capacity) or {"cpu": 0},
            state="maintenance" if _DISABLED in traits else "online",
            reserved=_ours({cls: amount for cls, amount in reserved.items() if amount}),
            overcommit=ratios,
            traits=traits,
            labels={"uuid": root.uuid}
            | {f"aggregate/{aggregate}": "true" for aggregate in sorted(root.aggregates)}
            | _reaching(near),
        )._dump()

    def _resources(self) -> Iterator[Record]:
        movers = {c: mover for c in self.consumers if (mover := mover_of(c)) in self.consumers}
        for consumer in sorted(self.consumers.keys() - movers.values()):
            parts = self.by_host(consumer)
            shared = parts.pop(None, {})
            for host, allocations in parts.items():
                record: Record = {"id": consumer, "demand": _ours(total(allocations)), "host": host}
                if shared:
                    record["host_labels"] = _reaching(self.providers[p] for p in shared)
                if len(parts) > 1:
                    record["id"] = f"{consumer}@{host}"
                    record["mobility"] = "pinned"
                    record["pin_reason"] = "it has allocations on several hosts"
                elif consumer in movers:
                    for target in self.by_host(movers[consumer]).keys() - {None, host}:
                        record["target"] = target
                yield record


def _reaching(shared: Iterable[Provider]) -> dict[str, str]:
    """The labels of a host that can use these shared providers."""
    return {f"shared/{provider.name}": "true" for provider in shared}


def _summed(inventories: list[ProviderInventory]) -> tuple[int, int, float]:
    """The capacity, reserve and ratio that give the same limit as all of these together."""
    capacity = sum(inventory.total for inventory in inventories)
    usable = sum(inventory.total - inventory.reserved for inventory in inventories)
    limit = sum(inventory.limit for inventory in inventories)
    if limit <= 0:
        return capacity, capacity, 1.0
    ratios = {inventory.allocation_ratio for inventory in inventories}
    # Rounded up by less than a unit, so that the division loses none.
    ratio = ratios.pop() if len(ratios) == 1 else (limit + 0.01) / usable
    return capacity, capacity - usable, min(ratio, 1e6)
