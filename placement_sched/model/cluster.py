"""The cluster document as a value."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.assignment import check_providers
from placement_sched.model.fields import FieldError, Parser
from placement_sched.model.group import Group
from placement_sched.model.host import Host
from placement_sched.model.lease import Lease, check_leases
from placement_sched.model.provider import Provider
from placement_sched.model.resource import Resource
from placement_sched.model.rule import Rule
from placement_sched.model.schema import Parsed, field
from placement_sched.model.source import Gap, Platform
from placement_sched.model.value import (
    NamesField,
    V,
    Value,
    one_of,
    plain,
)
from placement_sched.support.wording import counted, quoted, suggestion

Section = Parsed[tuple[V, ...], Iterable[V]]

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
SETTINGS = ("weigher", "quorum", "auto_balance", "caveats", "gaps", "platform")


def _section(kind: type[Value]) -> Parser:
    schema = kind.schema
    limit = MAX_HOSTS if kind is Host else MAX_ITEMS

    def parse(given: object) -> tuple[Value, ...]:
        if isinstance(given, Sized) and len(given) > limit:
            raise InvalidInput(f"over the limit of {counted(limit, schema.noun)}")
        values = fields.each(one_of(kind), given)
        seen: set[str] = set()
        for index, value in enumerate(values):
            if (key := value.key) in seen:
                raise FieldError(f"{schema.noun} {key!r} is repeated", (index, schema.key))
            seen.add(key)
        return values

    return parse


class Quorum(Value):
    """Says that the cluster works only while a majority of its votes are present.

    `extra_votes` are present and belong to no host, as an arbiter's do; None if the source cannot
    show them. `unproved_votes` are those of them that are set up, but not seen to be cast.
    `absent_votes` are expected too, but nobody casts them. `quorate` is whether it has that
    majority now. Of two exact halves, the one with the first of `tie_breakers` that was up
    carries on.
    """

    extra_votes: int | None = field(fields.integer(0), default=None, kw_only=False)
    quorate: bool = field(fields.boolean, default=True, kw_only=False)
    absent_votes: int = field(fields.integer(0), default=0)
    unproved_votes: int = field(fields.integer(0), default=0)
    tie_breakers: NamesField = field(fields.names, default=())


class Cluster(Value):
    """Hosts, resources and rules, with any leases, scaling groups and shared providers.

    `weigher` is how the cluster's own manager scores hosts.
    It takes the place of `static` unless the weighers are configured. `gaps` are what the
    source could not see, and `caveats` are remarks that every plan repeats.
    """

    hosts: Section[Host] = field(_section(Host), default=(), kw_only=False)
    resources: Section[Resource] = field(_section(Resource), default=(), kw_only=False)
    rules: Section[Rule] = field(_section(Rule), default=(), kw_only=False)
    leases: Section[Lease] = field(_section(Lease), default=())
    groups: Section[Group] = field(_section(Group), default=())
    weigher: str | None = field(fields.choice("static", "dynamic", "count"), default=None)
    providers: Section[Provider] = field(_section(Provider), default=())
    quorum: Quorum | None = field(one_of(Quorum), default=None)
    auto_balance: bool = field(fields.boolean, default=False)
    caveats: NamesField = field(partial(fields.each, fields.text), default=())
    gaps: Section[Gap] = field(partial(fields.each, one_of(Gap)), default=())
    platform: Platform | None = field(one_of(Platform), default=None)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Cluster":
        """Build a cluster from a parsed document."""
        rest = dict(fields.mapping(data))
        version = rest.pop("version", VERSION)
        if fields.argument("version", fields.number, version) != VERSION:
            raise FieldError(
                f"this release reads version {VERSION}, not {quoted(version)}", ("version",)
            )
        return super().from_dict(fields.only_keys(rest, ["version", *cls.schema.parsers]))

    def to_dict(self) -> dict[str, Any]:
        """The cluster document, with cores and bytes as plain numbers."""
        return {"version": VERSION, "hosts": [], "resources": [], "rules": []} | super().to_dict()

    def __repr__(self) -> str:
        sizes = (counted(len(getattr(self, f"{k}s")), k) for k in ("host", "resource", "rule"))
        return f"<Cluster of {', '.join(sizes)}>"

    def __post_init__(self) -> None:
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
        check_providers(self.hosts, self.providers, self.resources)


@dataclass(frozen=True)
class Setting:
    """One of the cluster's `SETTINGS`, as a keyed value."""

    value: Any

    def dump(self) -> dict[str, Any]:
        first = self.value[0] if isinstance(self.value, tuple) and self.value else self.value
        kind = {"type": first.schema.noun} if isinstance(first, Gap | Platform) else {}
        return {"value": plain(self.value), **kind}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        kinds: dict[object, type[Value]] = {"gap": Gap, "platform": Platform, None: Quorum}

        def loaded(item: Any) -> Any:
            if isinstance(item, list):
                return tuple(map(loaded, item))
            return kinds[data.get("type")].from_dict(item) if isinstance(item, Mapping) else item

        return cls(loaded(data["value"]))
