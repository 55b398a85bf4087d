"""Rules that keep resources together, apart, or on certain hosts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import NOTHING, FrozenMap, Parser
from placement_sched.model.value import Value

_priority = fields.integer(-(10**9), 10**9)


def _priorities(value: object) -> FrozenMap[int]:
    if isinstance(value, Mapping):
        return fields.keyed(lambda _, item: _priority(item), value)
    return FrozenMap(dict.fromkeys(fields.names(value), 0))


@dataclass(frozen=True, init=False, repr=False)
class Rule(Value):
    """Members are the `resources` named, or all whose labels fit `match`."""

    name: str
    resources: tuple[str, ...] = ()
    match: Mapping[str, str] = NOTHING
    strict: bool = True
    enabled: bool = True

    type: ClassVar[str]
    _NOUN = "rule"
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "name": fields.name,
        "resources": fields.names,
        "match": fields.wanted_labels,
        "strict": fields.boolean,
        "enabled": fields.boolean,
    }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls._from_typed(data, _TYPES)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "type": self.type} | super().to_dict()

    def _check(self) -> None:
        if self.resources and self.match:
            raise InvalidInput("give its members as 'resources' or as 'match', not both")
        if not self.resources and not self.match:
            raise InvalidInput("it has no members: give 'resources' or 'match'")


@dataclass(frozen=True, init=False, repr=False)
class Affinity(Rule):
    """Keep the members on one host."""

    type = "affinity"

    def __init__(
        self,
        name: str,
        resources: Iterable[str] = (),
        *,
        match: Mapping[str, object] = NOTHING,
        strict: bool = True,
        enabled: bool = True,
    ) -> None:
        self._init(locals())


@dataclass(frozen=True, init=False, repr=False)
class AntiAffinity(Rule):
    """Allow at most `max_per_domain` members on a host, or on hosts that share `across`."""

    across: str | None = None
    max_per_domain: int = 1

    type = "anti-affinity"
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        **Rule._PARSERS,
        "across": fields.name,
        "max_per_domain": fields.integer(1),
    }

    def __init__(
        self,
        name: str,
        resources: Iterable[str] = (),
        *,
        match: Mapping[str, object] = NOTHING,
        across: str | None = None,
        max_per_domain: int = 1,
        strict: bool = True,
        enabled: bool = True,
    ) -> None:
        self._init(locals())


@dataclass(frozen=True, init=False, repr=False)
class HostAffinity(Rule):
    """Keep the members on `hosts`, highest priority first; or, with `avoid`, off them."""

    hosts: Mapping[str, int] = NOTHING
    avoid: bool = False

    type = "host-affinity"
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        **Rule._PARSERS,
        "hosts": _priorities,
        "avoid": fields.boolean,
    }

    def __init__(
        self,
        name: str,
        resources: Iterable[str] = (),
        hosts: Mapping[str, int] | Iterable[str] = NOTHING,
        *,
        match: Mapping[str, object] = NOTHING,
        avoid: bool = False,
        strict: bool = True,
        enabled: bool = True,
    ) -> None:
        self._init(locals())


_TYPES: dict[str, type[Rule]] = {kind.type: kind for kind in (Affinity, AntiAffinity, HostAffinity)}
