"""A copy of Placement's providers, kept fresh with as few requests as its API allows."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from placement_sched.exceptions import ServiceError
from placement_sched.stores.placement.client import Client
from placement_sched.stores.settings import Settings
from placement_sched.support import progress

# A cloud changes while it is read. Each round reads again what changed during the one before.
_ROUNDS = 3


class ProviderInventory(NamedTuple):
    total: int
    reserved: int
    allocation_ratio: float
    min_unit: int
    max_unit: int
    step_size: int

    @property
    def limit(self) -> int:
        return int((self.total - self.reserved) * self.allocation_ratio)

    def allows(self, amount: int) -> bool:
        return self.min_unit <= amount <= self.max_unit and not amount % self.step_size


class Share(NamedTuple):
    """What one consumer has of one provider."""

    generation: int
    amounts: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class ResourceProvider:
    """A provider as Placement has it. `root` and `parent` are UUIDs."""

    uuid: str
    name: str
    root: str
    parent: str | None
    generation: int
    inventories: Mapping[str, ProviderInventory]
    traits: tuple[str, ...]
    aggregates: tuple[str, ...]
    shares: Mapping[str, Share]


class Mirror:
    """A provider's generation tells of every change but one: that a consumer has left it.

    So its allocations are also read again when one of its consumers turns up elsewhere, when a
    write of ours touches it, and after `refresh_interval`.
    """

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings
        # Replaced whole, never changed, so that `is` tells whether anything is new.
        self.providers: Mapping[str, ResourceProvider] = {}
        self._doubted: set[str] = set()
        self._refreshed = time.monotonic()

    def doubt(self, uuids: Iterable[str]) -> None:
        self._doubted.update(uuids)

    def refresh(self) -> None:
        overdue = time.monotonic() - self._refreshed >= self._settings.refresh_interval
        if overdue:
            self.doubt(self.providers)
        try:
            for _ in range(_ROUNDS):
                if not self._round():
                    break
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ServiceError(
                f"{self._client.name}: its answer is not in Placement's form: {error!r}"
            ) from None
        if overdue:
            self._refreshed = time.monotonic()

    def _round(self) -> bool:
        """Read what has changed, and say whether anything had."""
        listing = self._client.get("/resource_providers")["resource_providers"]
        due = [entry for entry in listing if entry["uuid"] in self._doubted or self._is_new(entry)]
        if not due and len(listing) == len(self.providers):
            return False
        fresh = self._read_all(due)
        known = {**self.providers, **fresh}
        providers = {entry["uuid"]: p for entry in listing if (p := known[entry["uuid"]])}
        self._doubted = self._left_behind(providers, fresh)
        self.providers = _with_ancestors(providers)
        return True

    def _is_new(self, entry: Mapping[str, Any]) -> bool:
        old = self.providers.get(entry["uuid"])
        keys = ("generation", "name", "root_provider_uuid", "parent_provider_uuid")
        listed = tuple(entry[key] for key in keys)
        return old is None or (old.generation, old.name, old.root, old.parent) != listed

    def _read_all(self, entries: list[Any]) -> dict[str, ResourceProvider | None]:
        fresh = {}
        pool = ThreadPoolExecutor(self._settings.parallel_requests)
        try:
            for entry, provider in zip(entries, pool.map(self._read, entries), strict=True):
                fresh[entry["uuid"]] = provider
                progress.report("Reading resource providers", len(fresh), len(entries))
        finally:
            pool.shutdown(cancel_futures=True)
        return fresh

    def _read(self, entry: Mapping[str, Any]) -> ResourceProvider | None:
        """The provider, or None if it was deleted after it was listed."""
        uuid, is_new = entry["uuid"], self._is_new(entry)
        parts = {}
        for part in ("allocations", "inventories", "traits", "aggregates")[: 4 if is_new else 1]:
            if (answer := self._client.get(f"/resource_providers/{uuid}/{part}")) is None:
                return None
            parts[part] = answer[part]
        shares = {
            consumer: Share(share["consumer_generation"], share["resources"])
            for consumer, share in parts["allocations"].items()
        }
        if not is_new:
            return replace(self.providers[uuid], shares=shares)
        return ResourceProvider(
            uuid,
            entry["name"],
            entry["root_provider_uuid"],
            entry["parent_provider_uuid"],
            entry["generation"],
            {
                cls: ProviderInventory(*(inventory[field] for field in ProviderInventory._fields))
                for cls, inventory in parts["inventories"].items()
            },
            tuple(parts["traits"]),
            tuple(parts["aggregates"]),
            shares,
        )

    def _left_behind(
        self, providers: Mapping[str, ResourceProvider], fresh: Iterable[str]
    ) -> set[str]:
        """The providers that may be showing a consumer which has moved on."""
        holders = defaultdict(list)
        for provider in providers.values():
            for consumer in provider.shares:
                holders[consumer].append(provider)
        doubted: set[str] = set()
        just_read = providers.keys() & fresh
        for uuid in just_read:
            before = self.providers[uuid].shares if uuid in self.providers else {}
            for consumer, share in providers[uuid].shares.items():
                if len({other.shares[consumer].generation for other in holders[consumer]}) > 1:
                    doubted.update(other.uuid for other in holders[consumer])
                elif before.get(consumer) != share:
                    doubted.update({other.uuid for other in holders[consumer]} - just_read)
        return doubted


def _with_ancestors(providers: dict[str, ResourceProvider]) -> dict[str, ResourceProvider]:
    """Leave out the providers below one that was deleted while the cloud was read."""
    while orphans := [p for p in providers.values() if p.parent and p.parent not in providers]:
        for orphan in orphans:
            del providers[orphan.uuid]
    return providers
