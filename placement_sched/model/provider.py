"""Providers, which lie below a host or beside several, and the needs that they meet."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import (
    NO_AMOUNTS,
    NOTHING,
    Amounts,
    FieldError,
    FrozenMap,
)
from placement_sched.model.schema import field
from placement_sched.model.value import (
    AmountsField,
    NamesField,
    Value,
    one_of,
)
from placement_sched.support.wording import counted, suggestion

MAX_PROVIDERS = 256  # of one host
MAX_NEEDS = 32  # of one resource
MAX_COUNT = 64  # providers that one resource asks for, over all its needs

# The names of the providers that meet each need.
Assignment = Mapping[str, tuple[str, ...]]


class Provider(Value, noun="provider"):
    """A NUMA cell, a device or a storage: part of one host, or shared by the `hosts` it lists.

    A plain demand for cpu or memory floats over a host's providers, unless `floats` is false.
    `usage` is what was measured on it, such as how full a storage is. It decides no placement.
    """

    name: str = field(fields.name, kw_only=False)
    capacity: AmountsField = field(fields.amounts, default=NO_AMOUNTS, kw_only=False)
    parent: str | None = field(fields.name, default=None)
    reserved: AmountsField = field(fields.amounts, default=NO_AMOUNTS)
    overcommit: Mapping[str, float] = field(fields.ratios, default=NOTHING)
    traits: NamesField = field(fields.names, default=())
    hosts: NamesField = field(fields.names, default=())
    floats: bool = field(fields.boolean, default=True)
    usage: AmountsField = field(fields.amounts, default=NO_AMOUNTS)


class Need(Value):
    """A demand that each of `count` different providers meets whole.

    They have every trait in `requires`, and each is, or lies under, a provider of the need that
    `within` names.
    """

    demand: AmountsField = field(fields.some_amounts, kw_only=False)
    count: int = field(fields.integer(1, MAX_COUNT), default=1)
    requires: NamesField = field(fields.names, default=())
    within: str | None = field(fields.name, default=None)


def own_providers(given: object) -> tuple[Provider, ...]:
    """Parse a host's providers, which form a forest."""
    if isinstance(given, Sized) and len(given) > MAX_PROVIDERS:
        raise InvalidInput(f"over the limit of {counted(MAX_PROVIDERS, 'provider')} on one host")
    providers = fields.each(one_of(Provider), given)
    parents: dict[str, str | None] = {}
    for index, provider in enumerate(providers):
        if provider.name in parents:
            raise FieldError(f"provider {provider.name!r} is repeated", (index, "name"))
        if provider.hosts:
            cause = "a provider that hosts share goes in the cluster's own 'providers'"
            raise FieldError(cause, (index, "hosts"))
        parents[provider.name] = provider.parent
    for index, provider in enumerate(providers):
        if fault := _bad_ancestry(provider.name, parents, "provider"):
            raise FieldError(fault, (index, "parent"))
    return providers


def needs(given: object) -> FrozenMap[Need]:
    """Parse a resource's needs, by name."""
    if len(fields.mapping(given)) > MAX_NEEDS:
        raise InvalidInput(f"over the limit of {counted(MAX_NEEDS, 'need')}")
    parsed = fields.keyed(lambda _, need: one_of(Need)(need), given)
    if sum(need.count for need in parsed.values()) > MAX_COUNT:
        raise InvalidInput(f"over the limit of {counted(MAX_COUNT, 'provider')} for one resource")
    parents = {name: need.within for name, need in parsed.items()}
    for name in parsed:
        if cause := _bad_ancestry(name, parents, "need"):
            raise FieldError(cause, (name, "within"))
    return parsed


def _bad_ancestry(name: str, parents: Mapping[str, str | None], noun: str) -> str | None:
    """Why the parent of `name` cannot be, or None."""
    parent: str | None = parents[name]
    if parent is not None and parent not in parents:
        return f"{noun} {parent!r} is not listed{suggestion(parent, parents)}"
    for _ in parents:
        if parent is None:
            break
        if parent == name:
            return f"{noun} {name!r} would lie under itself"
        parent = parents.get(parent)
    return None


@functools.lru_cache(maxsize=4096)
def with_plain_needs(named: Mapping[str, Need], demand: Amounts) -> Mapping[str, Need]:
    """These needs, and one for each class of `demand` that they do not use up, named after it."""
    sums = total((need.demand, need.count) for need in named.values())
    rest = {cls: amount - sums.get(cls, 0) for cls, amount in demand.exact.items()}
    plain = {cls: Need(Amounts({cls: amount})) for cls, amount in rest.items() if amount > 0}
    return FrozenMap({**named, **plain})


def is_no_larger(need: Need, other: Need) -> bool:
    """Whether the providers that meet `other` would meet this need too."""
    return (
        need.count <= other.count
        and need.within in (None, other.within)
        and set(need.requires).issubset(other.requires)
        and all(amount <= other.demand[cls] for cls, amount in need.demand.items())
    )


def assignment(given: object) -> FrozenMap[tuple[str, ...]]:
    return fields.keyed(lambda _, providers: fields.names(providers), given)


def total(parts: Iterable[tuple[Amounts, int]]) -> dict[str, int]:
    """The exact sum of some amounts, each taken a number of times."""
    sums: Counter[Any] = Counter()
    for amounts, times in parts:
        for cls, amount in amounts.exact.items():
            sums[cls] += amount * times
    return dict(sums)
