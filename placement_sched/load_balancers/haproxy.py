"""Keep a group's members in an HAProxy backend, through the runtime socket."""

import functools
import logging
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

from placement_sched.exceptions import ServiceError
from placement_sched.groups.balancer import Balancer, Listed, Server, split_port
from placement_sched.groups.load_balance_schema import matching
from placement_sched.groups.schema import Key, choice, integer, seconds
from placement_sched.load_balancers.haproxy_socket import RuntimeSocket
from placement_sched.model import fields
from placement_sched.model.fields import FieldError
from placement_sched.support.polling import polling
from placement_sched.support.wording import listed

LOG = logging.getLogger(__name__)

Row = Mapping[str, str]

_ALGORITHMS = {"ROUND_ROBIN": "roundrobin", "LEAST_CONNECTIONS": "leastconn", "SOURCE_IP": "source"}
# `show stat` selects these kinds of row by number.
_BACKEND, _SERVERS = 2, 4
# Up to this many servers are asked about one by one, so that a small change never reads them all.
_FEW = 16
_POLL = 0.1
_DEFAULT_MONITOR = {"delay": 2.0, "max_retries": 3, "rise": 2, "admin_state_up": True}
# What only haproxy.cfg can set, or only Octavia has.
_NOT_FOR_HAPROXY = {
    "": ("loadbalancer", "availability_zone", "flavor_id", "provider"),
    "pool": ("id", "subnet", "admin_state_up", "session_persistence"),
    "vip": ("subnet", "network", "connection_limit", "protocol", "protocol_port", "admin_state_up"),
    "health_monitor": ("id", "timeout", "http_method", "url_path", "expected_codes"),
}
_OCTAVIA_ONLY = (
    ("pool", "lb_method", ("SOURCE_IP_PORT",)),
    ("pool", "protocol", ("UDP", "SCTP")),
    ("health_monitor", "type", ("UDP-CONNECT", "SCTP")),
)


class HAProxyDriver(Balancer):
    """Adds, drains and deletes servers in a backend that haproxy.cfg defines."""

    schema: ClassVar[Mapping[str, Key]] = {
        "socket": Key(fields.name, required=True),
        "backend": Key(matching(r"[A-Za-z0-9_.:-]+", "a backend's name"), required=True),
        "weight": Key(integer(1, 256), 1),
        "maxconn": Key(integer(1)),
        "drain_timeout": Key(seconds),
        "on_drain_timeout": Key(choice("cancel", "close"), "cancel"),
    }

    @classmethod
    def check(cls, properties: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        for part, key, values in _OCTAVIA_ONLY:
            if (value := (properties[part] or {}).get(key)) in values:
                raise FieldError(f"{value} is for Octavia; HAProxy's driver lacks it", (part, key))
        ignored = [
            f"{part}.{key}".lstrip(".")
            for part, keys in _NOT_FOR_HAPROXY.items()
            for key in keys
            if key in (given.get(part, ()) if part else given)
        ]
        if ignored:
            LOG.warning("HAProxy goes by its own configuration, not by %s", ", ".join(ignored))

    @functools.cached_property
    def _own(self) -> Mapping[str, Any]:
        own: Mapping[str, Any] = self.properties["haproxy"]
        return own

    @functools.cached_property
    def _socket(self) -> RuntimeSocket:
        return RuntimeSocket(self._own["socket"], self.properties["lb_status_timeout"])

    @functools.cached_property
    def _monitor(self) -> Mapping[str, Any] | None:
        monitor = self.properties["health_monitor"] or _DEFAULT_MONITOR
        return monitor if monitor["admin_state_up"] else None

    def _path(self, name: str) -> str:
        return f"{self._own['backend']}/{name}"

    def validate(self) -> None:
        link, backend = self._socket, self._own["backend"]
        here = ("properties", "haproxy")
        if (level := link.ask("show", "cli", "level")) in ("user", "operator"):
            raise FieldError(f"{link} has level {level}, and needs level admin", (*here, "socket"))
        known = {row["pxname"]: row for row in link.table("show", "stat", -1, _BACKEND, -1)}
        if backend not in known:
            raise FieldError(
                f"{link} has no backend {backend!r} (it has: {listed(known)})", (*here, "backend")
            )
        algorithm, method = known[backend].get("algo"), self.properties["pool"]["lb_method"]
        # With no address this adds nothing, but HAProxy looks at the backend first.
        if "dynamic load balancing" in link.ask("add", "server", self._path("probe")):
            raise FieldError(
                f"'balance {algorithm}' takes no servers at run time; use roundrobin, leastconn, "
                "or a hash with 'hash-type consistent'",
                (*here, "backend"),
            )
        if method and algorithm != _ALGORITHMS[method]:
            raise FieldError(
                f"backend {backend!r} has 'balance {algorithm}', not {_ALGORITHMS[method]}",
                ("properties", "pool", "lb_method"),
            )

    def build(self) -> None:
        if address := self.properties["vip"]["address"]:
            self.binding.save(vip_address=address)

    def ping(self) -> str:
        reply = self._socket.ask("show", "info")
        info = dict(line.partition(": ")[::2] for line in reply.splitlines())
        if "Pid" not in info:
            raise self._socket.refusal("show info", reply)
        # In a container, each new HAProxy may get the same process id.
        return f"{info['Pid']} {info.get('Start_time_sec')}"

    def servers(self) -> dict[str, Listed]:
        return {
            name: Listed(_server(row), _is_open(row), row["status"].startswith("DOWN"))
            for name, row in self._stat(-1).items()
        }

    def _stat(self, server_id: int) -> dict[str, Row]:
        # Asked for a proxy by name, HAProxy would answer for a frontend that is called the same.
        rows = self._socket.table("show", "stat", -1, _SERVERS, server_id)
        return {row["svname"]: row for row in rows if row["pxname"] == self._own["backend"]}

    def _rows(self, names: Collection[str]) -> dict[str, Row]:
        """Return the statistics of these servers, leaving out any that do not exist."""
        found: dict[str, Row] = {}
        if len(names) <= _FEW:
            for name in names:
                found |= self._stat(_numeric_id(name))
            if all(name in found or self._is_absent(name) for name in names):
                return {name: found[name] for name in names if name in found}
        found = self._stat(-1)
        return {name: found[name] for name in names if name in found}

    def _is_absent(self, name: str) -> bool:
        return self._socket.ask("get", "weight", self._path(name)).startswith("No such server")

    def _set(self, name: str, setting: str, value: object) -> None:
        self._socket.order("set", "server", self._path(name), setting, value)

    def add(self, servers: Collection[Server], wait: float) -> dict[str, str]:
        waiting = {server.name: server for server in servers}
        self.remove(
            [n for n, row in self._rows(waiting).items() if not self._fits(row, waiting[n])]
        )
        rows: dict[str, Row] = {}
        for _ in polling(wait, slowest=_POLL):
            rows = self._rows(waiting)
            for name, server in list(waiting.items()):
                if name not in rows:  # new, or lost to a reload since
                    self._create(server)
                if self._monitor is None or (name in rows and _passes(rows[name])):
                    self._set(name, "state", "ready")
                    del waiting[name]
            if not waiting:
                break
        for name in waiting:
            # Open but down: HAProxy itself lets it in when its checks pass.
            self._set(name, "health", "down")
            self._set(name, "state", "ready")
        return {
            name: f"timed out after {wait:g} s waiting for {_target(server)} to pass HAProxy's "
            f"health check: {rows.get(name, {}).get('check_desc') or 'none has run'}"
            for name, server in waiting.items()
        }

    def _fits(self, row: Row, server: Server) -> bool:
        """Whether the server can be opened as it is. In maintenance its last check goes stale."""
        return (
            _server(row) == server
            and not row["status"].startswith("MAINT")
            and row["uweight"] != "0"
            and (self._monitor is None or row["status"] != "no check")
        )

    def _create(self, server: Server) -> None:
        """Add a server as drained, so that it gets no requests before its first check."""
        link, path = self._socket, self._path(server.name)
        command = ("add", "server", path, _target(server), *self._options())
        reply = link.ask(*command, "id", _numeric_id(server.name))
        if "same ID" in reply or "custom id" in reply:
            reply = link.ask(*command)
        if "New server registered" not in reply:
            raise link.refusal(f"add server {path}", reply)
        if self._monitor:
            link.order("enable", "health", path)
        self._set(server.name, "state", "drain")

    def _options(self) -> Iterator[object]:
        yield from ("weight", self._own["weight"])
        if self._own["maxconn"]:
            yield from ("maxconn", self._own["maxconn"])
        if monitor := self._monitor:
            delay = round(monitor["delay"] * 1000)
            yield from ("check", "rise", monitor["rise"], "fall", monitor["max_retries"])
            # A new server's first check waits for `fastinter`, and one that is booting `downinter`.
            yield from ("inter", delay, "fastinter", min(delay, 100), "downinter", min(delay, 500))
            if monitor.get("type") == "HTTPS":
                yield from ("check-ssl", "verify", "none")

    def remove(self, names: Collection[str], *, drain: bool = True) -> None:
        present = self._rows(names)
        if drain:
            self._drain([name for name, row in present.items() if row["status"] != "MAINT"])
        for name in present:
            self._set(name, "state", "maint")
            if not drain:
                self._socket.order("shutdown", "sessions", "server", self._path(name))
        self._delete(list(present))

    def _drain(self, names: list[str]) -> None:
        for name in names:
            self._set(name, "state", "drain")
        patience = self._own["drain_timeout"]
        patience = self.properties["lb_status_timeout"] if patience is None else patience
        for _ in polling(patience, slowest=_POLL):
            names = [name for name, row in self._rows(names).items() if _is_busy(row)]
            if not names:
                return
        trouble = (
            f"timed out after {patience:g} s waiting for connections to {listed(names)} to end"
        )
        if self._own["on_drain_timeout"] == "cancel":
            raise ServiceError(f"{self._socket} {trouble}")
        LOG.warning("%s %s; closing them", self._socket, trouble)
        for name in names:
            self._set(name, "state", "maint")
            self._socket.order("shutdown", "sessions", "server", self._path(name))

    def _delete(self, names: list[str]) -> None:
        """Delete a server. HAProxy refuses while it has connections, even idle ones."""
        link, timeout = self._socket, self.properties["lb_status_timeout"]
        for _ in polling(timeout, slowest=_POLL):
            replies = {name: link.ask("del", "server", self._path(name)) for name in names}
            names = [name for name, reply in replies.items() if "still has connections" in reply]
            for name, reply in replies.items():
                if name not in names and not reply.startswith(("Server deleted", "No such server")):
                    raise link.refusal(f"delete server {self._path(name)}", reply)
            if not names:
                return
        raise ServiceError(f"{link} timed out after {timeout:g} s deleting {listed(names)}")


def _numeric_id(name: str) -> int:
    """Derive a server's number from its name, since `show stat` selects only by number."""
    return 2**30 + zlib.crc32(name.encode()) % 2**29


def _target(server: Server) -> str:
    address = f"[{server.address}]" if ":" in server.address else server.address
    return f"{address}:{server.port}"


def _server(row: Row) -> Server:
    address, port = split_port(row["addr"])
    return Server(row["svname"], address, port or 0)


def _is_open(row: Row) -> bool:
    return not row["status"].startswith(("MAINT", "DRAIN")) and row["uweight"] != "0"


def _is_busy(row: Row) -> bool:
    return bool(int(row["scur"] or 0) or int(row["qcur"] or 0))


def _passes(row: Row) -> bool:
    return row["check_status"].endswith("OK") and not row["status"].startswith("DOWN")
