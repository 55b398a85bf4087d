"""A plan, and its file."""

import itertools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import read_data
from placement_sched.model import fields
from placement_sched.model.fields import NOTHING, FieldError, FrozenMap, Parser
from placement_sched.model.value import Value, plain
from placement_sched.support.textfile import StrPath, write_text

VERSION = 1

V = TypeVar("V", bound=Value)


class _Record(Value):
    """Programs read plans, so every field is written out, at its default too."""

    def to_dict(self) -> dict[str, Any]:
        return {key: plain(getattr(self, key)) for key in self._PARSERS}


def _list_of(kind: type[V]) -> Parser:
    return partial(fields.each, lambda item: item if type(item) is kind else kind.from_dict(item))


def _numbers(value: object) -> FrozenMap[float]:
    return fields.keyed(lambda _, item: fields.number(item), value)


def _before_and_after(value: object) -> FrozenMap[float]:
    numbers = _numbers(value)
    if numbers and numbers.keys() != {"before", "after"}:
        raise InvalidInput("expected the two keys 'before' and 'after'")
    return numbers


@dataclass(frozen=True, init=False, repr=False)
class Move(_Record):
    """One resource's move. `mode` is `migrate`, `relocate` (a restart) or `recover`."""

    resource: str
    source: str
    target: str
    wave: int = 1
    mode: str = "migrate"
    reason: str = ""

    _NOUN = "move of"
    _KEY = "resource"
    _REQUIRED = ("resource", "source", "target")
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "resource": fields.name,
        "source": fields.name,
        "target": fields.name,
        "wave": fields.integer(1),
        "mode": fields.choice("migrate", "relocate", "recover"),
        "reason": fields.text,
    }

    def __init__(
        self,
        resource: str,
        source: str,
        target: str,
        wave: int = 1,
        mode: str = "migrate",
        reason: str = "",
    ) -> None:
        self._init(locals())

    def _check(self) -> None:
        if self.source == self.target:
            raise FieldError(f"{self.target!r} is also its source", ("target",))


@dataclass(frozen=True, init=False, repr=False)
class Stranded(_Record):
    """A resource that should move and that the plan leaves behind."""

    resource: str
    reason: str = ""

    _NOUN = "resource"
    _KEY = "resource"
    _REQUIRED = ("resource",)
    _PARSERS: ClassVar[Mapping[str, Parser]] = {"resource": fields.name, "reason": fields.text}

    def __init__(self, resource: str, reason: str = "") -> None:
        self._init(locals())


@dataclass(frozen=True, init=False, repr=False)
class HostUse(_Record):
    """By class, the share of a host's capacity that is taken before and after a plan."""

    name: str
    before: Mapping[str, float] = NOTHING
    after: Mapping[str, float] = NOTHING

    _NOUN = "host"
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "name": fields.name,
        "before": _numbers,
        "after": _numbers,
    }

    def __init__(self, name: str, before: Mapping[str, float], after: Mapping[str, float]) -> None:
        self._init(locals())


@dataclass(frozen=True, init=False, repr=False)
class Plan(_Record):
    """Moves in waves. `status` is `complete`, `impossible` (proved) or `gave-up`.

    `emptied` names the hosts of an evacuation. `imbalance` has `before` and `after`.
    """

    status: str
    moves: tuple[Move, ...] = ()
    stranded: tuple[Stranded, ...] = ()
    imbalance: Mapping[str, float] = NOTHING
    emptied: tuple[str, ...] = ()
    hosts: tuple[HostUse, ...] = ()
    memory_to_copy: int = 0
    restarts: int = 0
    cut_short: bool = False
    notes: tuple[str, ...] = ()

    _NOUN = ""
    _KEY = ""
    _REQUIRED = ("status",)
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "status": fields.choice("complete", "impossible", "gave-up"),
        "moves": _list_of(Move),
        "stranded": _list_of(Stranded),
        "imbalance": _before_and_after,
        "emptied": fields.names,
        "hosts": _list_of(HostUse),
        "memory_to_copy": fields.integer(0, 2**80),
        "restarts": fields.integer(0),
        "cut_short": fields.boolean,
        "notes": partial(fields.each, fields.text),
    }

    def __init__(
        self,
        status: str,
        moves: Iterable[Move] = (),
        stranded: Iterable[Stranded] = (),
        *,
        imbalance: Mapping[str, float] = NOTHING,
        emptied: Iterable[str] = (),
        hosts: Iterable[HostUse] = (),
        memory_to_copy: int = 0,
        restarts: int = 0,
        cut_short: bool = False,
        notes: Iterable[str] = (),
    ) -> None:
        self._init(locals())

    @property
    def waves(self) -> tuple[tuple[Move, ...], ...]:
        """The moves, wave by wave."""
        ordered = sorted(self.moves, key=lambda move: move.wave)
        return tuple(tuple(wave) for _, wave in itertools.groupby(ordered, lambda move: move.wave))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The reverse of `to_dict`."""
        rest = dict(fields.mapping(data))
        if rest.get("moves") is None:
            raise InvalidInput("not a plan: 'moves' is missing")
        version = fields.argument("version", fields.integer(1), rest.pop("version", VERSION))
        if version != VERSION:
            raise FieldError(f"this release reads version {VERSION}, not {version}", ("version",))
        return super().from_dict(rest)

    def to_dict(self) -> dict[str, Any]:
        """Its form in a plan file."""
        return {"version": VERSION} | super().to_dict()

    def _check(self) -> None:
        last: dict[str, Move] = {}
        for index, move in sorted(enumerate(self.moves), key=lambda item: item[1].wave):
            earlier, last[move.resource] = last.get(move.resource), move
            if earlier and earlier.wave == move.wave:
                cause = f"{move.resource!r} moves twice in wave {move.wave}"
                raise FieldError(cause, ("moves", index))
            if earlier and earlier.target != move.source:
                cause = f"wave {earlier.wave} leaves {move.resource!r} on {earlier.target!r}"
                raise FieldError(cause, ("moves", index, "source"))


def as_plan(given: Plan | Mapping[str, Any]) -> Plan:
    """An argument that may be a plan or its `to_dict`."""
    return given if isinstance(given, Plan) else fields.argument("plan", Plan.from_dict, given)


def load_plan(path: StrPath) -> Plan:
    """Read what `save_plan` wrote, or what a command printed with `--format json`."""
    file = read_data(path)
    with file.blamed():
        return Plan.from_dict(file.data)


def save_plan(plan: Plan, path: StrPath) -> None:
    """Write the plan as JSON, replacing the file whole or not at all."""
    fields.expect(plan, Plan)
    write_text(path, json.dumps(plan.to_dict(), indent=2, ensure_ascii=False) + "\n")
