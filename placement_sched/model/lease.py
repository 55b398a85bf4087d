"""A lease as it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from placement_sched.model import fields
from placement_sched.model.fields import Parser
from placement_sched.model.value import Value


@dataclass(frozen=True, init=False, repr=False)
class Lease(Value):
    id: str

    _NOUN = "lease"
    _KEY = "id"
    _REQUIRED = ("id",)
    _PARSERS: ClassVar[Mapping[str, Parser]] = {"id": fields.name}
