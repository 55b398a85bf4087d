"""Changes to resources as allocations."""

import re
from collections import Counter
from collections.abc import Mapping

from placement_sched.exceptions import InvalidInput, Refused
from placement_sched.model import Resource
from placement_sched.stores.placement.cloud import CLASSES, Allocations, Cloud, mover_of, total
from placement_sched.stores.placement.mirror import Provider
from placement_sched.support.units import describe, scale_of

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_THEIRS = {ours: (theirs, unit) for theirs, (ours, unit) in CLASSES.items()}


class Claims:
    """The consumers that one write changes, and the allocations that each is to have."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.wanted: dict[str, Allocations] = {}
        self.movers: dict[str, str] = {}  # each, with the consumer that it moves
        self._taken: Counter[tuple[str, str]] = Counter()

    def put(self, consumer: str, resource: Resource | None) -> None:
        if not _UUID.fullmatch(consumer):
            raise InvalidInput(
                f"resource {consumer!r}: Placement knows its consumers by UUID, in lower case"
            )
        mover = mover_of(consumer)
        self.movers[mover] = consumer
        held = self._cloud.by_host(mover) | self._cloud.by_host(consumer)
        for owner in (consumer, mover):
            self._count(self._cloud.consumers.get(owner, {}), -1)
        wanted: dict[str, Allocations] = {consumer: {}, mover: {}}
        if resource is not None:
            amounts = _amounts(resource)
            for owner, host in ((consumer, resource.host), (mover, resource.target)):
                if host is not None:
                    keeps = total(held.get(host, {})) == amounts
                    wanted[owner] = held[host] if keeps else self._find(consumer, host, amounts)
            wanted[consumer] = wanted[consumer] | held.get(None, {})
        for owner, allocations in wanted.items():
            self._count(allocations, 1)
            if allocations != self._cloud.consumers.get(owner, {}):
                self.wanted[owner] = allocations

    def _count(self, allocations: Allocations, sign: int) -> None:
        for provider, amounts in allocations.items():
            self._taken.update({(provider, cls): sign * n for cls, n in amounts.items()})

    def _find(self, consumer: str, host: str, amounts: Mapping[str, int]) -> Allocations:
        """Each class from one provider of the host's tree: the one with the most room."""
        found: dict[str, dict[str, int]] = {}
        for cls, amount in amounts.items():
            able = [p for p in self._cloud.trees[host] if _gives(p, cls, amount)]
            rooms = {provider.uuid: self._room(provider, cls) for provider in able}
            # A lone provider is left to Placement, which lets an overloaded one's use shrink.
            if not rooms or (len(rooms) > 1 and max(rooms.values()) < amount):
                raise Refused(
                    f"no one provider of {host} can give {consumer} {amount} {cls}: "
                    "see their room, min_unit, max_unit and step_size"
                )
            found.setdefault(max(rooms, key=rooms.__getitem__), {})[cls] = amount
        return dict(found)

    def _room(self, provider: Provider, cls: str) -> int:
        used = sum(share.amounts.get(cls, 0) for share in provider.shares.values())
        return provider.inventories[cls].limit - used - self._taken[provider.uuid, cls]


def _gives(provider: Provider, cls: str, amount: int) -> bool:
    stock = provider.inventories.get(cls)
    if stock is None:
        return False
    return stock.min_unit <= amount <= stock.max_unit and amount % stock.step_size == 0


def _amounts(resource: Resource) -> Counter[str]:
    """The demand in Placement's classes and units."""
    if resource.host is None or resource.state == "stopped":
        raise InvalidInput(
            f"resource {resource.id!r}: Placement has no stopped or unplaced consumers; "
            "release it instead"
        )
    amounts: Counter[str] = Counter()
    for cls, exact in resource.demand.exact.items():
        theirs, unit = _THEIRS.get(cls, (cls, 1))
        amounts[theirs], rest = divmod(exact, unit * scale_of(cls))
        if rest:
            raise InvalidInput(
                f"resource {resource.id!r}: Placement counts whole {theirs}, "
                f"not {describe(cls, resource.demand[cls])}"
            )
    if not +amounts:
        raise InvalidInput(f"resource {resource.id!r}: Placement has no consumers without demand")
    return +amounts
