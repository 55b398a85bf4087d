"""A scaling group as it is stored. Its members are the resources that carry its label."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import (
    NO_AMOUNTS,
    NOTHING,
    Amounts,
    FieldError,
    FrozenMap,
    Null,
    Parser,
)
from placement_sched.model.resource import Resource
from placement_sched.model.value import Value

# The label that names a resource's group. Other facts about a member go under `LABEL.`.
LABEL = "scaling_group"
# The fields that a group hands on to each new member.
TEMPLATE = (
    "demand",
    "cpu_unlimited",
    "ha",
    "mobility",
    "live_migration",
    "failback",
    "requires",
    "host_labels",
    "labels",
    "reservation",
)
# Leaves room for a member's number within the limit on ids.
MAX_GROUP_NAME = 200
_MAX_DEPTH = 8
_MAX_NODES = 10_000


def is_reserved(label: str) -> bool:
    return label.partition(".")[0] == LABEL


def text_tree(value: object) -> FrozenMap[Any]:
    """A nested mapping with every scalar as text, so it reads back the same from any format."""
    left = _MAX_NODES

    def convert(item: object, depth: int) -> Any:
        nonlocal left
        left -= 1
        if depth > _MAX_DEPTH or left < 0:
            raise InvalidInput(f"over the limit of {_MAX_DEPTH} levels or {_MAX_NODES:,} values")
        if isinstance(item, Mapping):
            given = {k: v for k, v in item.items() if v is not None and type(v) is not Null}
            return fields.keyed(lambda _, inner: convert(inner, depth + 1), given)
        if isinstance(item, list | tuple):
            return fields.each(lambda inner: convert(inner, depth + 1), item)
        return fields.text(os.fspath(item) if isinstance(item, os.PathLike) else item)

    tree: FrozenMap[Any] = convert(fields.mapping(value), 0)
    return tree


@dataclass(frozen=True, init=False, repr=False)
class PolicyRecord(Value):
    """A policy's spec and what it keeps for one group. `set_up` is true once it has attached."""

    type: str
    version: str | None = None
    description: str | None = None
    properties: Mapping[str, Any] = NOTHING
    enabled: bool = True
    set_up: bool = False
    data: Mapping[str, str] = NOTHING

    _NOUN = "policy"
    _KEY = "type"
    _REQUIRED = ("type",)
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "type": fields.name,
        "version": fields.name,
        "description": fields.text,
        "properties": text_tree,
        "enabled": fields.boolean,
        "set_up": fields.boolean,
        "data": fields.labels,
    }


def _policies(given: Iterable[Any]) -> tuple[PolicyRecord, ...]:
    records = fields.each(
        lambda item: item if isinstance(item, PolicyRecord) else PolicyRecord.from_dict(item), given
    )
    fields.names([record.type for record in records])
    return records


@dataclass(frozen=True, init=False, repr=False)
class Group(Value):
    """Limits, the template for new members, and policies. `serial` is the last member's number."""

    name: str
    min_size: int = 0
    max_size: int | None = None
    max_unavailable: int = 1
    demand: Amounts = NO_AMOUNTS
    cpu_unlimited: bool = False
    ha: bool = True
    mobility: str = "free"
    live_migration: bool = True
    failback: bool = True
    requires: tuple[str, ...] = ()
    host_labels: Mapping[str, str] = NOTHING
    labels: Mapping[str, str] = NOTHING
    reservation: str | None = None
    serial: int = 0
    policies: tuple[PolicyRecord, ...] = ()

    _NOUN = "group"
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "name": fields.name,
        "min_size": fields.integer(0),
        "max_size": fields.integer(0),
        "max_unavailable": fields.integer(1),
        **{key: Resource._PARSERS[key] for key in TEMPLATE},
        "serial": fields.integer(0, 2**53),
        "policies": _policies,
    }

    def _check(self) -> None:
        if len(self.name) > MAX_GROUP_NAME:
            raise FieldError(f"over the limit of {MAX_GROUP_NAME} characters", ("name",))
        if self.max_size is not None and self.max_size < self.min_size:
            raise FieldError(f"{self.max_size} is below min_size, {self.min_size}", ("max_size",))
        for label in filter(is_reserved, self.labels):
            raise FieldError("the group sets this label itself", ("labels", label))
