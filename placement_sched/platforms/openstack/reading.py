"""Ask the services for all that a picture of the cloud is made of."""

import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta

from placement_sched.exceptions import ServiceError
from placement_sched.platforms.openstack.api import Json, Nova
from placement_sched.stores.placement.client import Client
from placement_sched.stores.placement.mirror import Mirror, ResourceProvider
from placement_sched.stores.settings import Settings
from placement_sched.support.wording import listed

HOST, TASK, STATE = "OS-EXT-SRV-ATTR:host", "OS-EXT-STS:task_state", "OS-EXT-STS:vm_state"
# A migration's record once it is over. `finished` still waits to be confirmed.
ENDED = ("completed", "confirmed", "reverted", "done", "error", "failed", "cancelled")

# Nova's services stamp a change by their own clocks.
_CLOCK_SKEW = timedelta(seconds=60)
# Nova's own page of 1,000 can take it longer than the timeout of a request.
_SERVERS_A_PAGE = 250
# A server's record is large, and may hold its owner's secrets in `user_data`.
_KEPT = (
    *("id", "name", "tenant_id", "updated", "flavor", "image", "locked", "fault", HOST, TASK),
    *(STATE, "OS-EXT-STS:power_state", "pinned_availability_zone", "scheduler_hints"),
)


def is_moving(server: Json) -> bool:
    """Whether Nova is migrating, resizing or rebuilding it, or waits for a confirmation."""
    task = server[TASK] or ""
    return server[STATE] == "resized" or task.startswith(("migrating", "resize_", "rebuild"))


@dataclass(frozen=True)
class Facts:
    """`migrations` are those under way, by server. `nodes` are the hypervisors, by host."""

    services: list[Json]
    nodes: Mapping[str, list[Json]]
    aggregates: list[Json]
    groups: list[Json]
    servers: Mapping[str, Json]
    migrations: Mapping[str, Json]
    images: Mapping[str, Json]
    providers: Mapping[str, ResourceProvider]
    several_cells: bool


class Reader:
    """Within `refresh_interval` of a whole read, it asks only for the servers that changed."""

    def __init__(self, nova: Nova, placement: Client, settings: Settings) -> None:
        self._nova, self._settings = nova, settings
        self._mirror, self._lock = Mirror(placement, settings), threading.Lock()
        self._servers: dict[str, Json] = {}
        self._images: dict[str, Json] = {}
        self._hypervisors: list[Json] = []
        self._standing: set[tuple[str, str, str]] = set()
        self._not_servers: set[str] = set()
        self._several_cells, self._read_whole_at = False, -float("inf")

    def read(self) -> Facts:
        with self._lock, ThreadPoolExecutor(self._settings.parallel_requests) as pool:
            try:
                return self._read(pool)
            except (LookupError, TypeError, AttributeError) as error:
                raise ServiceError(
                    f"{self._nova.name}: Nova's answer lacks {error}; its policy may hide that"
                ) from None

    def _read(self, pool: ThreadPoolExecutor) -> Facts:
        nova = self._nova
        # First, since a cell that is down makes other requests fail without a cause.
        services = self._services()
        whole = time.monotonic() - self._read_whole_at >= self._settings.refresh_interval
        # Listing hypervisors is slow, and one changes only while its service is restarted.
        standing = {(each["host"], each["status"], each["state"]) for each in services}
        if whole or standing != self._standing:
            self._hypervisors, self._standing = nova.hypervisors(), standing
        groups = pool.submit(nova.server_groups)
        aggregates = list(nova.listed("aggregates", "os-aggregates"))
        if whole:
            self._images, self._several_cells = nova.images(), nova.has_several_cells()
        self._list_servers(whole=whole)
        nodes: dict[str, list[Json]] = {}
        for node in self._hypervisors:
            nodes.setdefault(node["service"]["host"], []).append(node)
        # Placement does not say when a consumer leaves, and those that are no servers often do.
        self._mirror.doubt(self._holders_of(self._consumers() - self._servers.keys()))
        self._mirror.refresh()
        self._settle_differences(pool, nodes)
        moving = [key for key, server in self._servers.items() if is_moving(server)]
        records = zip(moving, pool.map(nova.last_migration, moving), strict=True)
        facts = Facts(
            self._services(),
            nodes,
            aggregates,
            groups.result(),
            dict(self._servers),
            {key: record for key, record in records if record and record["status"] not in ENDED},
            self._images,
            self._mirror.providers,
            self._several_cells,
        )
        if whole:
            self._read_whole_at = time.monotonic()
        return facts

    def _services(self) -> list[Json]:
        services = self._nova.services()
        if lost := [service["host"] for service in services if service["status"] == "UNKNOWN"]:
            raise self._cell_is_down(f"the hosts {listed(sorted(lost))}")
        return services

    def _cell_is_down(self, what: str) -> ServiceError:
        return ServiceError(
            f"{self._nova.name}: a cell does not answer, so Nova cannot show {what}"
        )

    def _list_servers(self, *, whole: bool) -> None:
        servers, query = {}, {"all_tenants": "true", "limit": str(_SERVERS_A_PAGE)}
        if not whole and self._servers:
            latest = datetime.fromisoformat(max(s["updated"] for s in self._servers.values()))
            servers, query["changes-since"] = dict(self._servers), str(latest - _CLOCK_SKEW)
        for server in self._nova.listed("servers", "servers", "detail", **query):
            self._note(servers, server["id"], server)
        self._servers = servers

    def _note(self, servers: dict[str, Json], uuid: str, server: Json | None) -> None:
        if server is not None and STATE not in server:
            raise self._cell_is_down(f"the server {uuid}")
        if server is None or server[STATE] == "deleted":
            servers.pop(uuid, None)
            return
        if HOST not in server or "extra_specs" not in server["flavor"]:
            raise LookupError("the hosts or the extra specs of servers")
        servers[uuid] = {key: server[key] for key in _KEPT if key in server}

    def _consumers(self) -> set[str]:
        return {consumer for each in self._mirror.providers.values() for consumer in each.shares}

    def _holders_of(self, consumers: Iterable[str]) -> list[str]:
        wanted = set(consumers)
        return [key for key, p in self._mirror.providers.items() if not wanted.isdisjoint(p.shares)]

    def _settle_differences(
        self, pool: ThreadPoolExecutor, nodes: Mapping[str, list[Json]]
    ) -> None:
        """Ask again about each server on which Nova's list and Placement disagree.

        It may have changed between the two reads, or be left out of the list, as a soft-deleted
        one is, or one in a cell that was down for a moment.
        """
        providers = self._mirror.providers.values()
        held = {(consumer, provider.root) for provider in providers for consumer in provider.shares}
        unlisted = self._consumers() - self._servers.keys() - self._not_servers
        adrift = {
            key
            for key, server in self._servers.items()
            if server[HOST]
            and not is_moving(server)
            and not any((key, node["id"]) in held for node in nodes.get(server[HOST], ()))
        }
        if doubted := sorted(unlisted | adrift):
            for key, server in zip(doubted, pool.map(self._nova.server, doubted), strict=True):
                self._note(self._servers, key, server)
            self._not_servers |= unlisted - self._servers.keys()
            self._mirror.doubt(self._holders_of(doubted))
            self._mirror.refresh()
