"""Changes to resources as allocations."""

import re
from collections import Counter, defaultdict

from placement_sched.exceptions import InvalidInput, Refused
from placement_sched.model import Resource
from placement_sched.model.assignment import ends
from placement_sched.model.provider import Assignment
from placement_sched.stores.placement.cloud import Cloud, mover_of
from placement_sched.stores.placement.consumers import Allocations, theirs

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class AllocationChanges:
    """The consumers that one write changes, and the allocations that each is to have."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.wanted: dict[str, Allocations] = {}
        self.movers: dict[str, str] = {}  # each, with the consumer that it moves

    def put(self, consumer: str, resource: Resource | None) -> None:
        if not _UUID.fullmatch(consumer):
            raise InvalidInput(
                f"resource {consumer!r}: Placement knows its consumers by UUID, in lower case"
            )
        mover = mover_of(consumer)
        self.movers[mover] = consumer
        wanted: dict[str, Allocations] = {consumer: {}, mover: {}}
        if resource is not None:
            _check(resource)
            held: Assignment = {}
            for owner, (host, _, assignment) in zip(wanted, ends(resource), strict=False):
                wanted[owner] = self._allocations(resource, host, assignment, held)
                held = assignment
            wanted[consumer] = self._cloud.unassigned.get(consumer, {}) | wanted[consumer]
        for owner, allocations in wanted.items():
            if allocations != self._cloud.consumers.get(owner, {}):
                self.wanted[owner] = allocations

    def after(self, consumer: str) -> Allocations:
        """The allocations that a consumer has once the write is done."""
        return self.wanted.get(consumer, self._cloud.consumers.get(consumer, {}))

    def _allocations(
        self, resource: Resource, host: str, assignment: Assignment, held: Assignment
    ) -> Allocations:
        """What one end claims. The root gives what is not assigned; what is `held` is left out."""
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for name, need in resource.all_needs.items():
            for provider in assignment.get(name) or [host] * need.count:
                if provider not in held.get(name, ()):
                    found[provider] += theirs(resource.id, need.demand)
        for provider, amounts in found.items():
            for cls, amount in amounts.items():
                self._check_units(resource.id, provider, cls, amount)
        return {self._cloud.by_name[name].uuid: dict(amounts) for name, amounts in found.items()}

    def _check_units(self, consumer: str, name: str, cls: str, amount: int) -> None:
        provider = self._cloud.by_name[name]
        shares = (provider.shares.get(owner) for owner in (consumer, mover_of(consumer)))
        if any(share and share.amounts.get(cls) == amount for share in shares):
            return
        stock = provider.inventories.get(cls)
        if not stock or not stock.allows(amount):
            raise Refused(
                f"{name} cannot give {consumer} {amount} {cls}: "
                "see its inventory's min_unit, max_unit and step_size"
            )


def _check(resource: Resource) -> None:
    if resource.host is None or resource.state == "stopped":
        raise InvalidInput(
            f"resource {resource.id!r}: Placement has no stopped or unplaced consumers; "
            "release it instead"
        )
    if not theirs(resource.id, resource.demand):
        raise InvalidInput(f"resource {resource.id!r}: Placement has no consumers without demand")
