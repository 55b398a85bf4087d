"""Rules that keep resources together, apart, or on certain hosts."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import NOTHING, FrozenMap
from placement_sched.model.schema import Parsed, field
from placement_sched.model.value import (
    LabelsField,
    NamesField,
    Value,
)

_priority = fields.integer(-(10**9), 10**9)


def _priorities(value: object) -> FrozenMap[int]:
    if isinstance(value, Mapping):
        return fields.keyed(lambda _, item: _priority(item), value)
    return FrozenMap(dict.fromkeys(fields.names(value), 0))


class Rule(Value, noun="rule"):
    """Members are the `resources` named, or all whose labels fit `match`."""

    name: str = field(fields.name, kw_only=False)
    resources: NamesField = field(fields.names, default=(), kw_only=False)
    match: LabelsField = field(fields.wanted_labels, default=NOTHING)
    strict: bool = field(fields.boolean, default=True, last=True)
    enabled: bool = field(fields.boolean, default=True, last=True)

    type: ClassVar[str]

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls._from_typed(data, _TYPES)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "type": self.type} | super().to_dict()

    def __post_init__(self) -> None:
        if self.resources and self.match:
            raise InvalidInput("give its members as 'resources' or as 'match', not both")
        if not self.resources and not self.match:
            raise InvalidInput("it has no members: give 'resources' or 'match'")


class Affinity(Rule):
    """Keep the members on one host."""

    type = "affinity"


class AntiAffinity(Rule):
    """Allow at most `max_per_domain` members on a host, or on hosts that share `across`."""

    across: str | None = field(fields.name, default=None)
    max_per_domain: int = field(fields.integer(1), default=1)

    type = "anti-affinity"


class HostAffinity(Rule):
    """Keep the members on `hosts`, highest priority first; or, with `avoid`, off them."""

    hosts: Parsed[Mapping[str, int], Mapping[str, int] | Iterable[str]] = field(
        _priorities, default=NOTHING, kw_only=False
    )
    avoid: bool = field(fields.boolean, default=False)

    type = "host-affinity"


_TYPES: dict[str, type[Rule]] = {kind.type: kind for kind in (Affinity, AntiAffinity, HostAffinity)}
