"""Providers, which lie below a host or beside several, and the needs that they meet."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, ClassVar

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import (
    NO_AMOUNTS,
    NOTHING,
    Amounts,
    AmountsLike,
    FieldError,
    FrozenMap,
    Parser,
)
from placement_sched.model.value import Value
from placement_sched.support.wording import counted, suggestion

MAX_PROVIDERS = 256  # of one host
MAX_NEEDS = 32  # of one resource
MAX_COUNT = 64  # providers that one resource asks for, over all its needs

# The names of the providers that meet each need.
Assignment = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, init=False, repr=False)
class Provider(Value):
    """A NUMA cell, a device or a storage: part of one host, or shared by the `hosts` it lists."""

    name: str
    capacity: Amounts = NO_AMOUNTS
    parent: str | None = None
    reserved: Amounts = NO_AMOUNTS
    overcommit: Mapping[str, float] = NOTHING
    traits: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()

    _NOUN = "provider"
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "name": fields.name,
        "capacity": fields.amounts,
        "parent": fields.name,
        "reserved": fields.amounts,
        "overcommit": fields.ratios,
        "traits": fields.names,
        "hosts": fields.names,
    }

    def __init__(
        self,
        name: str,
        capacity: AmountsLike = NO_AMOUNTS,
        *,
        parent: str | None = None,
        reserved: AmountsLike = NO_AMOUNTS,
        overcommit: Mapping[str, float] = NOTHING,
        traits: Iterable[str] = (),
        hosts: Iterable[str] = (),
    ) -> None:
        self._init(locals())


@dataclass(frozen=True, init=False, repr=False)
class Need(Value):
    """A demand that each of `count` different providers meets whole.

    They have every trait in `requires`, and lie under a provider of the need named by `within`.
    """

    demand: Amounts
    count: int = 1
    requires: tuple[str, ...] = ()
    within: str | None = None

    _NOUN = ""
    _REQUIRED = ("demand",)
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "demand": fields.some_amounts,
        "count": fields.integer(1, MAX_COUNT),
        "requires": fields.names,
        "within": fields.name,
    }

    def __init__(
        self,
        demand: AmountsLike,
        *,
        count: int = 1,
        requires: Iterable[str] = (),
        within: str | None = None,
    ) -> None:
        self._init(locals())


def own_providers(given: object) -> tuple[Provider, ...]:
    """Parse a host's providers, which form a forest."""
    if isinstance(given, Sized) and len(given) > MAX_PROVIDERS:
        raise InvalidInput(f"over the limit of {counted(MAX_PROVIDERS, 'provider')} on one host")
    providers = fields.each(
        lambda p: p if isinstance(p, Provider) else Provider.from_dict(p), given
    )
    parents: dict[str, str | None] = {}
    for index, provider in enumerate(providers):
        if provider.name in parents:
            raise FieldError(f"provider {provider.name!r} is repeated", (index, "name"))
        if provider.hosts:
            cause = "a provider that hosts share goes in the cluster's own 'providers'"
            raise FieldError(cause, (index, "hosts"))
        parents[provider.name] = provider.parent
    for index, provider in enumerate(providers):
        if cause := _bad_ancestry(provider.name, parents, "provider"):
            raise FieldError(cause, (index, "parent"))
    return providers


def needs(given: object) -> FrozenMap[Need]:
    """Parse a resource's needs, by name."""
    if len(fields.mapping(given)) > MAX_NEEDS:
        raise InvalidInput(f"over the limit of {counted(MAX_NEEDS, 'need')}")
    parsed = fields.keyed(lambda _, n: n if isinstance(n, Need) else Need.from_dict(n), given)
    if sum(need.count for need in parsed.values()) > MAX_COUNT:
        raise InvalidInput(f"over the limit of {counted(MAX_COUNT, 'provider')} for one resource")
    parents = {name: need.within for name, need in parsed.items()}
    for name in parsed:
        if cause := _bad_ancestry(name, parents, "need"):
            raise FieldError(cause, (name, "within"))
    return parsed


def _bad_ancestry(name: str, parents: Mapping[str, str | None], noun: str) -> str | None:
    """Why the parent of `name` cannot be, or None."""
    parent = parents[name]
    if parent is not None and parent not in parents:
        return f"{noun} {parent!r} is not listed{suggestion(parent, parents)}"
    for _ in parents:
        if parent is None:
            break
        if parent == name:
            return f"{noun} {name!r} would lie under itself"
        parent = parents.get(parent)
    return None


def assignment(given: object) -> FrozenMap[tuple[str, ...]]:
    return fields.keyed(lambda _, providers: fields.names(providers), given)


def total(parts: Iterable[tuple[Amounts, int]]) -> dict[str, int]:
    """The exact sum of some amounts, each taken a number of times."""
    sums: Counter[Any] = Counter()
    for amounts, times in parts:
        for cls, amount in amounts.exact.items():
            sums[cls] += amount * times
    return dict(sums)
