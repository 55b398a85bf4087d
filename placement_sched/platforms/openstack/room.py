"""Placement's books, restated for Nova's hosts and servers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from placement_sched.exceptions import InvalidInput
from placement_sched.platforms.openstack.api import Json
from placement_sched.platforms.openstack.reading import HOST, Facts
from placement_sched.stores.placement.cloud import SHARES, Cloud, mover_of
from placement_sched.stores.placement.consumers import total
from placement_sched.stores.placement.mirror import ResourceProvider, Share
from placement_sched.support.wording import quoted, suggestion

_DISK = "DISK_GB"
# Hosts on one pool read its size at different moments, so their figures differ by this share.
_DRIFT = 0.01
# Their servers' disks must differ by this many GiB, before equal free space says anything.
_TELLING = 20


class Room:
    """`cloud` has a host for each of `nodes`, and a resource for each server that is booked there.

    What else Placement has booked counts as reserved. `strays` are those consumers, but for the
    ones that a server's task explains.
    """

    def __init__(self, facts: Facts, nodes: Mapping[str, Json], shared_disk: Sequence[str]) -> None:
        self._facts, self._nodes = facts, nodes
        self._hosts = {node["id"]: host for host, node in nodes.items()}
        self._moves = {
            consumer: (key, record)
            for key, record in facts.migrations.items()
            if record["migration_type"] in ("live-migration", "migration")
            for consumer in (key, record["uuid"])
        }
        self._booked = {consumer for each in facts.providers.values() for consumer in each.shares}
        self.strays: set[str] = set()
        self._providers = {
            key: self._restated(provider)
            for key, provider in facts.providers.items()
            if provider.root in self._hosts or SHARES in facts.providers[provider.root].traits
        }
        self.strays -= {record["uuid"] for record in facts.migrations.values()}
        for name, roots in list(self._pools(shared_disk)):
            self._share_disk(name, roots)
        self.cloud = Cloud(self._providers, zones=())

    def wrong_units(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each host with the servers that its `min_unit`, `max_unit` or `step_size` bars."""
        for host, (root, *_) in sorted(self.cloud.trees.items()):
            limits = {
                cls: stock
                for cls, stock in root.inventories.items()
                if (stock.min_unit, stock.step_size) != (1, 1) or stock.max_unit < stock.total
            }
            if not limits:
                continue
            barred = [
                key
                for key, allocations in sorted(self.cloud.consumers.items())
                if key in self._facts.servers
                and root.uuid not in allocations
                and not all(
                    limits[c].allows(n) for c, n in total(allocations).items() if c in limits
                )
            ]
            if barred:
                yield host, barred

    def _restated(self, provider: ResourceProvider) -> ResourceProvider:
        host, shares, others = self._hosts.get(provider.root), {}, Counter[str]()
        for consumer, share in provider.shares.items():
            if owner := self._owner(consumer, host):
                shares[owner] = share
            else:
                others.update(share.amounts)
                self.strays.update({consumer} - self._facts.servers.keys())
        inventories = {
            cls: stock._replace(
                reserved=min(
                    stock.reserved + math.ceil(others[cls] / (stock.allocation_ratio or 1)),
                    stock.total,
                )
            )
            for cls, stock in provider.inventories.items()
        }
        name = self._hosts.get(provider.uuid, provider.name)
        return replace(provider, name=name, shares=shares, inventories=inventories)

    def _owner(self, consumer: str, host: str | None) -> str | None:
        """Whose share this is, on that host or on a shared provider; None if nobody's.

        During a move Nova books the source under the migration's id, and the target under the
        server's. `Cloud` wants the server on the source, and its mover on the target.
        """
        key, record = self._moves.get(consumer, (consumer, None))
        if record and record["uuid"] in self._booked:
            if consumer != key:
                return key
            return None if host in (None, record["source_compute"]) else mover_of(key)
        server = self._facts.servers.get(key)
        return key if server and server[HOST] and host in (None, server[HOST]) else None

    def _pools(self, option: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """Yield each pool that several hosts report as their own, with those hosts' providers."""
        roots = {
            host: key
            for key, host in sorted(self._hosts.items(), key=lambda item: item[1])
            if key in self._providers and _DISK in self._providers[key].inventories
        }
        aggregates = {each["name"]: each["hosts"] or () for each in self._facts.aggregates}
        for name in option:
            if name == "auto":
                yield from self._evident_pools(list(roots.values()))
            elif name in ("all", *aggregates):
                members = [roots.pop(h) for h in aggregates.get(name, [*roots]) if h in roots]
                yield from [(f"pool-{name}", members)] if members else []
            elif name != "none":
                raise InvalidInput(
                    f"no aggregate is named {quoted(name)}{suggestion(name, aggregates)}"
                )

    def _evident_pools(self, roots: list[str]) -> Iterator[tuple[str, list[str]]]:
        """Hosts with disks of one size share it if they have the same free, whatever they hold."""
        alike: dict[int, list[str]] = defaultdict(list)
        size = 0
        for key in sorted(roots, key=lambda key: self._providers[key].inventories[_DISK].total):
            own = self._providers[key].inventories[_DISK].total
            size = size if own <= size * (1 + _DRIFT) else own
            alike[size].append(key)
        for members in alike.values():
            free = [
                self._nodes[self._hosts[key]].get("disk_available_least") or 0 for key in members
            ]
            shares = (self._providers[key].shares.values() for key in members)
            held = [sum(share.amounts.get(_DISK, 0) for share in each) for each in shares]
            uneven = max(held) - min(held)
            if min(free) > 0 and uneven >= _TELLING and max(free) - min(free) < uneven / 4:
                yield f"pool-{min(map(self._hosts.__getitem__, members))}", members

    def _share_disk(self, name: str, roots: list[str]) -> None:
        """Take the disk from these hosts, and give them one provider that has it once."""
        shares: dict[str, Share] = {}
        stocks = [self._providers[key].inventories[_DISK] for key in roots]
        movers = set(map(mover_of, self._facts.migrations))
        for key in roots:
            root, rest = self._providers[key], {}
            for consumer, share in root.shares.items():
                amounts = dict(share.amounts)
                if (disk := amounts.pop(_DISK, 0)) and consumer not in movers:
                    shares[consumer] = Share(share.generation, {_DISK: disk})
                rest[consumer] = Share(share.generation, amounts)
            self._providers[key] = replace(
                root,
                inventories={cls: stock for cls, stock in root.inventories.items() if cls != _DISK},
                aggregates=(*root.aggregates, name),
                shares=rest,
            )
        stock = min(stocks, key=lambda each: each.limit)
        self._providers[name] = ResourceProvider(
            name, name, name, None, 0, {_DISK: stock}, (SHARES,), (name,), shares
        )
