"""What the `load_balance` policy needs of a load balancer."""

import abc
import hashlib
import ipaddress
import re
from collections.abc import Collection, Mapping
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
    """A server in the pool: `open` unless drained or disabled, and perhaps `failing` checks."""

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
        """Delete the balancer if `build` made it. Return False to have only our servers removed."""
        return False

    @abc.abstractmethod
    def ping(self) -> str | None:
        """Raise unless it can take changes. Return a token that changes if it loses its servers."""

    @abc.abstractmethod
    def servers(self) -> Mapping[str, Listed]:
        """Return every server in the pool by name, including those that others put there."""

    @abc.abstractmethod
    def add(self, servers: Collection[Server], wait: float) -> Mapping[str, str]:
        """Put these in the pool, open them, and wait up to `wait` seconds for them to serve.

        Returns the reason, by name, for each that does not. It may still be in the pool.
        """

    @abc.abstractmethod
    def remove(self, names: Collection[str], *, drain: bool = True) -> None:
        """Take these out of the pool. With `drain`, first wait for their connections to end."""


def server_name(group: str, member: str = "") -> str:
    """Return a name such as `group:web:web-1`; without a member, the group's prefix."""
    return f"group:{_escaped(group)}:{_escaped(member)}"


def _escaped(text: str) -> str:
    """Spell text in letters, digits, `-`, `_` and `.`, so that different texts stay different."""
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
    """Split `host:80` or `[::1]:80` into host and port. Other text is a host with no port."""
    found = _WITH_PORT.fullmatch(given.strip())
    if found and 0 < int(found[3]) < 65536:
        return found[1] or found[2] or "", int(found[3])
    return given, None
