"""Rules about sets of resources. What each kind means is up to its filter."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import NO_AMOUNTS, NOTHING, FieldError, FrozenMap
from placement_sched.model.schema import Parsed, field
from placement_sched.model.value import (
    AmountsField,
    LabelsField,
    NamesField,
    Value,
)
from placement_sched.support import loader
from placement_sched.support.units import describe
from placement_sched.support.wording import counted, listed

FILTER_NAMESPACE = "placement_sched.filters"
# By `type`, every kind of rule that has been defined.
_TYPES: dict[str, type["Rule"]] = {}

_priority = fields.integer(-(10**9), 10**9)


def _priorities(value: object) -> FrozenMap[int]:
    if isinstance(value, Mapping):
        return fields.keyed(lambda _, item: _priority(item), value)
    return FrozenMap(dict.fromkeys(fields.names(value), 0))


class Rule(Value, noun="rule"):
    """Members are the `resources` named, or all whose labels fit `match`.

    To add a kind, subclass this with a `type` and any fields, and write a `RuleFilter` for it.
    """

    name: str = field(fields.name, kw_only=False)
    resources: NamesField = field(fields.names, default=(), kw_only=False)
    match: LabelsField = field(fields.wanted_labels, default=NOTHING)
    strict: bool = field(fields.boolean, default=True, last=True)
    enabled: bool = field(fields.boolean, default=True, last=True)

    type: ClassVar[str]

    def __init_subclass__(cls, noun: str | None = None, key: str | None = None) -> None:
        super().__init_subclass__(noun, key)
        if "type" in vars(cls):
            _TYPES[cls.type] = cls

    @property
    def kind(self) -> str:
        """The name of the filter that enforces it."""
        return self.type.replace("-", "_")

    def in_words(self) -> str:
        """What it asks of its members, to follow "Keep" or "Prefer"."""
        return f"to {self.type}"

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        given = fields.mapping(data).get("type")
        name = given.replace("-", "_") if isinstance(given, str) and given not in _TYPES else None
        if name and name in loader.installed(FILTER_NAMESPACE):
            # Another package's kind is defined when its filter is imported.
            loader.load_class(FILTER_NAMESPACE, name, "filter")
        return cls._from_typed(data, _TYPES)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "type": self.type} | super().to_dict()

    def __post_init__(self) -> None:
        if self.resources and self.match:
            raise InvalidInput("give its members as 'resources' or as 'match', not both")
        if not self.resources and not self.match:
            raise InvalidInput("it has no members: give 'resources' or 'match'")


class Affinity(Rule):
    """Keep the members on one host; or on hosts that share the label `across`, as a gang."""

    across: str | None = field(fields.name, default=None)

    type = "affinity"

    @property
    def kind(self) -> str:
        return "affinity" if self.across is None else "gang"

    def in_words(self) -> str:
        return "together" + (f", in one {self.across}" if self.across else "")


class AntiAffinity(Rule):
    """Allow at most `max_per_domain` members on a host, or on hosts that share `across`.

    With `between`, members that have the same value of that label count as one.
    """

    across: str | None = field(fields.name, default=None)
    max_per_domain: int = field(fields.integer(1), default=1)
    between: str | None = field(fields.name, default=None)

    type = "anti-affinity"

    @property
    def kind(self) -> str:
        return "anti_affinity" if self.between is None else "partition"

    def in_words(self) -> str:
        most, domain = self.max_per_domain, self.across or "host"
        if self.between:
            return f"at most {counted(most, f'{self.between} value')} per {domain}"
        if most > 1:
            return f"at most {most} per {domain}"
        return "apart" + (f", one per {domain}" if self.across else "")


class HostAffinity(Rule):
    """Keep the members on `hosts`, highest priority first; or, with `avoid`, off them."""

    hosts: Parsed[Mapping[str, int], Mapping[str, int] | Iterable[str]] = field(
        _priorities, default=NOTHING, kw_only=False
    )
    avoid: bool = field(fields.boolean, default=False)

    type = "host-affinity"

    def in_words(self) -> str:
        ranked = sorted(self.hosts, key=lambda name: -self.hosts[name])
        return f"{'off' if self.avoid else 'on'} {listed(ranked, 4) or 'no host'}"


class Spread(Rule):
    """Keep the members even over hosts, or over the values of the host label `across`.

    The fullest domain has at most `max_skew` more than the emptiest. Only domains with an online
    host that is open to some member count.
    """

    across: str | None = field(fields.name, default=None)
    max_skew: int = field(fields.integer(1), default=1)

    type = "spread"

    def in_words(self) -> str:
        return f"even by {self.across or 'host'}, within {self.max_skew}"


class Quota(Rule):
    """Keep the demand of all placed members within `limit`. It binds growth, and never a move."""

    limit: AmountsField = field(fields.amounts, default=NO_AMOUNTS)

    type = "quota"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.limit.exact:
            raise InvalidInput("it limits nothing: give 'limit', such as {cpu: 100}")
        if not self.strict:
            raise FieldError("a quota is always strict", ("strict",))

    def in_words(self) -> str:
        return f"within {', '.join(describe(cls, self.limit[cls]) for cls in self.limit.exact)}"


class DisruptionBudget(Rule):
    """Restart or evict a member only while that leaves at most `max_unavailable` of them down."""

    max_unavailable: int = field(fields.integer(0), default=1)

    type = "disruption-budget"

    def in_words(self) -> str:
        return f"at most {self.max_unavailable} unavailable"
