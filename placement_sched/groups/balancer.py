"""What the `load_balance` policy needs of a load balancer."""

import abc
import hashlib
import ipaddress
import re
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from placement_sched.exceptions import InvalidInput
from placement_sched.framework.plugin import Plugin
from placement_sched.groups.action import Binding
from placement_sched.groups.schema import Key
from placement_sched.model.fields import NOTHING
from placement_sched.support.wording import quoted

__all__ = ["Balancer", "Listed", "Server"]

_WITH_PORT = re.compile(r"(?:\[([^\]]*)\]|([^:]*)):([0-9]{1,5})")
_UNSAFE = re.compile(rb"[^A-Za-z0-9_-]")
_LONGEST_PART = 100


class Server(NamedTuple):
    """A member as a balancer knows it. The name and address are safe in any command."""

    name: str
    address: str
    port: int


class Listed(NamedTuple):
    """A server as it is found: `open` unless drained or disabled, `failing` its health check."""

    server: Server
    open: bool
    failing: bool


class Balancer(Plugin, abc.ABC):
    """A driver, built for one group. Every call may be repeated, and fails with `ServiceError`.

    Servers are found by name, never by a saved id, so a lost reply loses nothing.
    """

    # The driver's own section of the properties, under its entry point's name.
    schema: ClassVar[Mapping[str, Key]] = NOTHING

    # Set by the policy.
    properties: Mapping[str, Any]
    binding: Binding

    @classmethod
    def check(cls, properties: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Refuse properties that it cannot work with. `given` has no defaults filled in."""

    @abc.abstractmethod
    def validate(self) -> None:
        """Check the properties against the service, changing nothing."""

    def build(self) -> None:
        """Make whatever is missing, and save `vip_address` and any ids in the binding."""

    def destroy(self) -> bool:
        """Delete the balancer if `build` made it. If it returns False, our servers are removed."""
        return False

    @abc.abstractmethod
    def ping(self) -> str | None:
        """Raise unless it can take changes. A token that changes when it forgets its servers."""

    @abc.abstractmethod
    def servers(self) -> Mapping[str, Listed]:
        """All that are in the pool, by name, whoever put them there."""

    @abc.abstractmethod
    def add(self, servers: Collection[Server], wait: float) -> Mapping[str, str]:
        """Have these in the pool and open, and wait up to `wait` seconds for them to serve.

        Returns the reason, by name, for each that does not. It may still be in the pool.
        """

    @abc.abstractmethod
    def remove(self, names: Collection[str], *, drain: bool = True) -> None:
        """Have these out of the pool, once their connections have ended if `drain` is set."""


def server_name(group: str, member: str = "") -> str:
    """`group:web:web-1`. Without a member, the start that all of the group's names share."""
    return f"group:{_escaped(group)}:{_escaped(member)}"


def _escaped(text: str) -> str:
    """Letters, digits, `-`, `_` and `.` only. Different texts stay different."""
    raw = text.encode()
    safe = _UNSAFE.sub(lambda found: b".%02x" % found[0][0], raw).decode()
    if len(safe) <= _LONGEST_PART:
        return safe
    return f"{safe[: _LONGEST_PART - 26]}..{hashlib.sha256(raw).hexdigest()[:24]}"


def ip_address(given: object) -> str:
    # An IPv6 scope may hold any text at all, which ipaddress would pass on.
    if isinstance(given, str) and "%" not in given:
        try:
            return str(ipaddress.ip_address(given.strip()))
        except ValueError:
            pass
    raise InvalidInput(f"{quoted(given)} is not an IP address")


def split_port(given: str) -> tuple[str, int | None]:
    """The parts of `host:80` or `[::1]:80`; any other text is all host."""
    found = _WITH_PORT.fullmatch(given.strip())
    if found and 0 < int(found[3]) < 65536:
        return found[1] or found[2] or "", int(found[3])
    return given, None


def polling(seconds: float, *, slowest: float) -> Iterator[None]:
    """Yields at once, then at growing intervals, and a last time when the time is up."""
    deadline, pause = time.monotonic() + seconds, slowest / 10
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, slowest)
        yield
