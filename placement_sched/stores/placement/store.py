"""The store behind `placement://`."""

import contextlib
import logging
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

from oslo_config import cfg

from placement_sched.exceptions import InvalidInput, OutcomeUnknown, Refused, ServiceError
from placement_sched.framework.journal import Change
from placement_sched.framework.store import News, TryAgain
from placement_sched.model import Resource
from placement_sched.stores.placement.address import Address
from placement_sched.stores.placement.claims import AllocationChanges
from placement_sched.stores.placement.client import CONSUMER_TYPES, Client
from placement_sched.stores.placement.cloud import Cloud, Record, Records, mover_of
from placement_sched.stores.placement.consumers import Allocations
from placement_sched.stores.placement.login import Login, NoAnswer
from placement_sched.stores.placement.mirror import Mirror
from placement_sched.stores.placement.nova_hosts import is_novas, leave_to_nova
from placement_sched.stores.settings import Settings

LOG = logging.getLogger(__name__)

# The fields that are Placement's. It has no place for the others, so this process keeps them.
_PLACEMENTS = {
    "host": ("name", "capacity", "reserved", "overcommit", "traits", "providers"),
    "resource": ("id", "demand", "host", "target", "needs", "assignment", "target_assignment"),
}


class PlacementStore:
    """Hosts and resources from a cloud. A cursor is the records as they were last seen."""

    serial = False

    def __init__(self, url: str, conf: cfg.ConfigOpts, kinds: Collection[str]) -> None:
        self._address, settings = Address.parse(url), Settings.of(conf)
        self.name = str(self._address)
        if "host" not in kinds:
            raise InvalidInput(f"{self.name}: Placement holds hosts and resources, not storage")
        self._client = Client(Login(self._address, settings))
        self._mirror = Mirror(self._client, settings)
        self._cloud = Cloud({})
        self._local: Records = {}
        # Placement keeps allocations and not what was asked for. So by consumer: the allocations
        # that we wrote for it and its mover, and the fields that hold while those stand.
        self._asked: dict[str, tuple[list[Allocations], Record]] = {}

    def pull(self, cursor: Records | None) -> News:
        self._mirror.refresh()
        if self._cloud.providers is not self._mirror.providers:
            try:
                self._cloud = Cloud(self._mirror.providers, self._address.zones)
                self._check_zones()
            except InvalidInput as error:
                raise InvalidInput(f"{self.name}: {error}") from None
        records = leave_to_nova(self._cloud.records, self._address.cloud)
        for consumer, (written, asked) in list(self._asked.items()):
            now = [self._cloud.consumers.get(c, {}) for c in (consumer, mover_of(consumer))]
            if now == written and ("resource", consumer) in records:
                records["resource", consumer] = asked
            else:
                del self._asked[consumer]
        for where, local in list(self._local.items()):
            if where in records or where[0] == "rule":
                merged = records.get(where, {}) | local
                records[where] = {key: item for key, item in merged.items() if item is not None}
            else:
                del self._local[where]
        seen = cursor or {}
        changes: list[Change] = [(*where, None) for where in seen if where not in records]
        changes += [(*where, data) for where, data in records.items() if seen.get(where) != data]
        return News(records, changes)

    def _check_zones(self) -> None:
        known = {
            each for provider in self._cloud.providers.values() for each in provider.aggregates
        }
        if unknown := set(self._address.zones or ()) - known:
            self._cloud = Cloud({})
            raise InvalidInput(f"zones: no provider is in the aggregate {min(unknown)}")

    def turn(self) -> AbstractContextManager[object]:
        return contextlib.nullcontext()  # Placement has no lock

    def push(self, changes: Sequence[Change], cursor: Records) -> Records:
        if not self._address.write:
            raise InvalidInput(
                f"{self.name}: is read-only; to write allocations, add ?write=true to the URL"
            )
        final = {(kind, key): data for kind, key, data in changes}
        claims = AllocationChanges(self._cloud)
        for (kind, key), data in final.items():
            self._translate(claims, kind, key, data)
        try:
            if claims.wanted:
                self._write(claims)
        except OutcomeUnknown:
            # If a new resource turns up after all, it should be the one that was asked for.
            self._keep(
                claims, {where: data for where, data in final.items() if where not in cursor}
            )
            raise
        self._keep(claims, final)
        return {where: data for where, data in (cursor | final).items() if data is not None}

    def _translate(
        self, claims: AllocationChanges, kind: str, key: str, data: Record | None
    ) -> None:
        if kind == "resource":
            listed = {
                field: item for field, item in (data or {}).items() if not field.startswith("_")
            }
            target = self._cloud.records.get(("host", listed.get("target", "")), {})
            if is_novas(target):
                raise Refused(f"{self.name}: Nova books its own moves; use openstack://")
            claims.put(key, Resource.from_dict(listed) if listed else None)
        elif kind == "host":
            old = self._cloud.records.get((kind, key), {})
            if data is None or any(old.get(f) != data.get(f) for f in _PLACEMENTS[kind]):
                raise InvalidInput(
                    f"{self.name}: host {key!r}: providers, inventories and traits are only read"
                )
        elif kind == "provider":
            raise InvalidInput(f"{self.name}: provider {key!r}: providers are only read")
        elif kind != "rule":
            raise InvalidInput(f"{self.name}: Placement cannot hold a {kind}; use a database")

    def _keep(self, claims: AllocationChanges, final: dict[tuple[str, str], Record | None]) -> None:
        """Remember what Placement has no place for."""
        for (kind, key), data in final.items():
            before = self._local.pop((kind, key), {}).items()
            if data is None:
                continue
            theirs = self._cloud.records.get((kind, key), {})
            if kind == "resource":
                self._asked[key] = [claims.after(owner) for owner in (key, mover_of(key))], data
            local = self._local[kind, key] = {
                field: data.get(field)
                for field in {**theirs, **data}
                if field not in _PLACEMENTS.get(kind, ()) and data.get(field) != theirs.get(field)
            }
            if kind == "host" and "state" in local and ("state", local["state"]) not in before:
                LOG.warning(
                    "%s: only this process knows that %s is now %s; Placement is not told",
                    self.name,
                    key,
                    local["state"] or "online",
                )

    def _write(self, claims: AllocationChanges) -> None:
        for consumer, allocations in claims.wanted.items():
            self._mirror.doubt([*allocations, *self._cloud.consumers.get(consumer, ())])
        body = {consumer: self._entry(claims, consumer) for consumer in claims.wanted}
        version = self._client.version
        # A consumer from before types reads as "unknown", which only an older version can write.
        if version < CONSUMER_TYPES or any(e["consumer_type"] == "unknown" for e in body.values()):
            version = min(version, CONSUMER_TYPES - 1)
            for entry in body.values():
                del entry["consumer_type"]
        try:
            reply = self._client.post("/allocations", body, version)
        except NoAnswer as error:
            self._confirm(claims, error)
            return
        if reply.status == 409:
            if "violate inventory constraints" in reply.detail:
                raise Refused(f"{self.name}: {reply.detail}")
            raise TryAgain(reply.detail)
        if reply.status != 204:
            raise self._client.login.failure("POST /allocations", reply)

    def _entry(self, claims: AllocationChanges, consumer: str) -> dict[str, Any]:
        """One consumer's part of the request. It keeps its owner, and a mover gets the same."""
        owner = now = self._unchanged(consumer)
        if consumer in claims.movers and not now.get("allocations"):
            owner = self._unchanged(claims.movers[consumer]) | {"consumer_type": "MIGRATION"}
        return {
            **{key: owner.get(key, default) for key, default in self._client.owner().items()},
            "consumer_generation": now.get("consumer_generation"),
            "allocations": {p: {"resources": part} for p, part in claims.wanted[consumer].items()},
        }

    def _unchanged(self, consumer: str) -> dict[str, Any]:
        """The consumer as Placement has it now, which must be as the decision saw it."""
        answer, allocations = self._consumer(consumer)
        if allocations != (seen := self._cloud.consumers.get(consumer, {})):
            self._mirror.doubt([*allocations, *seen])
            raise TryAgain(f"someone else changed consumer {consumer}")
        return answer

    def _consumer(self, consumer: str) -> tuple[dict[str, Any], Allocations]:
        answer = self._client.get(f"/allocations/{consumer}") or {}
        return answer, {p: part["resources"] for p, part in answer.get("allocations", {}).items()}

    def _confirm(self, claims: AllocationChanges, error: NoAnswer) -> None:
        """A request is all or nothing, but one that shows no effect may still be on its way."""
        with contextlib.suppress(ServiceError):
            if all(self._consumer(c)[1] == wanted for c, wanted in claims.wanted.items()):
                return
        raise OutcomeUnknown(f"{error}; the allocations may have been written") from None

    def close(self) -> None:
        self._client.login.close()
