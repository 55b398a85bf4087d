"""A group as it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from placement_sched.model import fields
from placement_sched.model.fields import Parser
from placement_sched.model.value import Value


@dataclass(frozen=True, init=False, repr=False)
class Group(Value):
    name: str

    _NOUN = "group"
    _KEY = "name"
    _REQUIRED = ("name",)
    _PARSERS: ClassVar[Mapping[str, Parser]] = {"name": fields.name}
