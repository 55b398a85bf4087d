"""The cluster document as a value."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import FieldError, Parser
from placement_sched.model.group import Group
from placement_sched.model.host import Host
from placement_sched.model.lease import Lease, check_leases
from placement_sched.model.provider import Provider
from placement_sched.model.resource import Resource
from placement_sched.model.rule import Rule
from placement_sched.model.value import Value, key_of, plain
from placement_sched.support.wording import counted, quoted, suggestion

VERSION = 1
MAX_HOSTS = 1_000_000
MAX_ITEMS = 10_000_000

# The kinds of value in a cluster. Each has a section of the document, named in the plural.
KINDS: Mapping[str, type[Value]] = {
    "host": Host,
    "provider": Provider,
    "resource": Resource,
    "rule": Rule,
    "lease": Lease,
    "group": Group,
}
# The cluster's other fields. A state and a store keep each under its name.
SETTINGS = ("weigher", "quorum", "auto_balance")


def _section(kind: type[Value]) -> Parser:
    limit = MAX_HOSTS if kind is Host else MAX_ITEMS

    def parse(given: object) -> tuple[Value, ...]:
        if isinstance(given, Sized) and len(given) > limit:
            raise InvalidInput(f"over the limit of {counted(limit, kind._NOUN)}")
        values = fields.each(lambda v: v if isinstance(v, kind) else kind.from_dict(v), given)
        seen: set[str] = set()
        for index, value in enumerate(values):
            if (key := key_of(value)) in seen:
                raise FieldError(f"{kind._NOUN} {key!r} is repeated", (index, kind._KEY))
            seen.add(key)
        return values

    return parse


@dataclass(frozen=True, init=False, repr=False)
class Quorum(Value):
    """Says that the cluster works only while a majority of its votes are present.

    `extra_votes` belong to no host, as a QDevice's do; None if the source cannot show them.
    `quorate` is whether it has that majority now.
    """

    extra_votes: int | None = None
    quorate: bool = True

    _NOUN = ""
    _REQUIRED = ()
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "extra_votes": fields.integer(0),
        "quorate": fields.boolean,
    }

    def __init__(self, extra_votes: int | None = None, quorate: bool = True) -> None:
        self._init(locals())


@dataclass(frozen=True, init=False, repr=False)
class Cluster(Value):
    """Hosts, resources and rules, with any leases and scaling groups.

    `weigher` is how the cluster's own manager scores hosts, such as Proxmox's `crs` mode.
    It takes the place of `static` unless the weighers are configured.
    """

    hosts: tuple[Host, ...] = ()
    resources: tuple[Resource, ...] = ()
    rules: tuple[Rule, ...] = ()
    leases: tuple[Lease, ...] = ()
    groups: tuple[Group, ...] = ()
    weigher: str | None = None
    providers: tuple[Provider, ...] = ()
    quorum: Quorum | None = None
    auto_balance: bool = False

    _NOUN = ""
    _REQUIRED = ()
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "weigher": fields.choice("static", "dynamic", "count"),
        "quorum": lambda given: given if isinstance(given, Quorum) else Quorum.from_dict(given),
        "auto_balance": fields.boolean,
        **{f"{name}s": _section(kind) for name, kind in KINDS.items()},
    }

    def __init__(
        self,
        hosts: Iterable[Host] = (),
        resources: Iterable[Resource] = (),
        rules: Iterable[Rule] = (),
        *,
        leases: Iterable[Lease] = (),
        groups: Iterable[Group] = (),
        weigher: str | None = None,
        providers: Iterable[Provider] = (),
        quorum: Quorum | None = None,
        auto_balance: bool = False,
    ) -> None:
        self._init(locals())

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Cluster":
        """Build a cluster from a parsed document."""
        rest = dict(fields.mapping(data))
        version = rest.pop("version", VERSION)
        if fields.argument("version", fields.number, version) != VERSION:
            raise FieldError(
                f"this release reads version {VERSION}, not {quoted(version)}", ("version",)
            )
        for key in rest:
            if key not in cls._PARSERS:
                hint = suggestion(key, ["version", *cls._PARSERS])
                raise FieldError(f"unknown key{hint}", (str(key)[: fields.MAX_NAME],))
        return super().from_dict(rest)

    def to_dict(self) -> dict[str, Any]:
        """The cluster document, with cores and bytes as plain numbers."""
        return {"version": VERSION, "hosts": [], "resources": [], "rules": []} | super().to_dict()

    def __repr__(self) -> str:
        sizes = (counted(len(getattr(self, f"{k}s")), k) for k in ("host", "resource", "rule"))
        return f"<Cluster of {', '.join(sizes)}>"

    def _check(self) -> None:
        names: dict[Any, None] = dict.fromkeys(host.name for host in self.hosts)
        for index, resource in enumerate(self.resources):
            for key, host in (("host", resource.host), ("target", resource.target)):
                if host is not None and host not in names:
                    raise FieldError(
                        f"host {host!r} is not listed{suggestion(host, names)}",
                        ("resources", index, key),
                        f"resource {resource.id!r}",
                    )
        check_leases(self.leases, names)


@dataclass(frozen=True)
class Setting:
    """One of the cluster's `SETTINGS`, as a keyed value."""

    value: Any

    def _dump(self) -> dict[str, Any]:
        return {"value": plain(self.value)}

    @classmethod
    def _load(cls, data: Mapping[str, Any]) -> Self:
        value = data["value"]
        return cls(Quorum.from_dict(value) if isinstance(value, Mapping) else value)
