"""A scaling group as it is stored. Its members are the resources that carry its label."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import (
    NOTHING,
    FieldError,
    FrozenMap,
    Null,
)
from placement_sched.model.resource import NeedsField, Resource
from placement_sched.model.schema import field
from placement_sched.model.value import (
    AmountsField,
    LabelsField,
    NamesField,
    Value,
    one_of,
)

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
    "expendable",
    "needs",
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


class PolicyRecord(Value, noun="policy", key="type"):
    """A policy's spec and what it keeps for one group. `set_up` is true once it has attached."""

    type: str = field(fields.name)
    version: str | None = field(fields.name, default=None)
    description: str | None = field(fields.text, default=None)
    properties: Mapping[str, Any] = field(text_tree, default=NOTHING)
    enabled: bool = field(fields.boolean, default=True)
    set_up: bool = field(fields.boolean, default=False)
    data: LabelsField = field(fields.labels, default=NOTHING)


def _policies(given: Iterable[Any]) -> tuple[PolicyRecord, ...]:
    records = fields.each(one_of(PolicyRecord), given)
    fields.names([record.type for record in records])
    return records


def _as_in_resource(name: str) -> Any:
    schema = Resource.schema
    return field(schema.parsers[name], default=schema.defaults[name])


class Group(Value, noun="group"):
    """Limits, the template for new members, and policies. `serial` is the last member's number."""

    name: str = field(fields.name)
    min_size: int = field(fields.integer(0), default=0)
    max_size: int | None = field(fields.integer(0), default=None)
    max_unavailable: int = field(fields.integer(1), default=1)
    demand: AmountsField = _as_in_resource("demand")
    cpu_unlimited: bool = _as_in_resource("cpu_unlimited")
    ha: bool = _as_in_resource("ha")
    mobility: str = _as_in_resource("mobility")
    live_migration: bool = _as_in_resource("live_migration")
    failback: bool = _as_in_resource("failback")
    requires: NamesField = _as_in_resource("requires")
    host_labels: LabelsField = _as_in_resource("host_labels")
    labels: LabelsField = _as_in_resource("labels")
    reservation: str | None = _as_in_resource("reservation")
    expendable: bool = _as_in_resource("expendable")
    needs: NeedsField = _as_in_resource("needs")
    serial: int = field(fields.integer(0, 2**53), default=0)
    policies: tuple[PolicyRecord, ...] = field(_policies, default=())

    def __post_init__(self) -> None:
        if len(self.name) > MAX_GROUP_NAME:
            raise FieldError(f"over the limit of {MAX_GROUP_NAME} characters", ("name",))
        if self.max_size is not None and self.max_size < self.min_size:
            raise FieldError(f"{self.max_size} is below min_size, {self.min_size}", ("max_size",))
        for label in filter(is_reserved, self.labels):
            raise FieldError("the group sets this label itself", ("labels", label))
