"""A plan, and its file."""

import itertools
import json
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

from placement_sched.cluster import transitions
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import read_data
from placement_sched.model import fields, provider
from placement_sched.model.fields import NOTHING, FieldError, FrozenMap
from placement_sched.model.resource import AssignmentField
from placement_sched.model.schema import Parsed, field
from placement_sched.model.value import NamesField, Value, one_of, plain
from placement_sched.support.textfile import StrPath, write_text
from placement_sched.support.wording import listed

VERSION = 1


class _Record(Value):
    """Programs read plans, so every field is written out, at its default too."""

    def to_dict(self) -> dict[str, Any]:
        """Its form in a plan file."""
        return {key: plain(getattr(self, key)) for key in self.schema.parsers}


def _numbers(value: object) -> FrozenMap[float]:
    return fields.keyed(lambda _, item: fields.number(item), value)


def _before_and_after(value: object) -> FrozenMap[float]:
    numbers = _numbers(value)
    if numbers and numbers.keys() != {"before", "after"}:
        raise InvalidInput("expected the two keys 'before' and 'after'")
    return numbers


class Move(_Record, noun="move of", key="resource"):
    """One resource's move. `mode` is `migrate`, `relocate` (a restart) or `recover`.

    `assignment` maps each of its needs to the providers that meet it at the target.
    """

    resource: str = field(fields.name, kw_only=False)
    source: str = field(fields.name, kw_only=False)
    target: str = field(fields.name, kw_only=False)
    wave: int = field(fields.integer(1), default=1, kw_only=False)
    mode: str = field(
        fields.choice("migrate", "relocate", "recover"), default="migrate", kw_only=False
    )
    reason: str = field(fields.text, default="", kw_only=False)
    assignment: AssignmentField = field(provider.assignment, default=NOTHING)

    def __post_init__(self) -> None:
        if self.source == self.target:
            raise FieldError(f"{self.target!r} is also its source", ("target",))


class Stranded(_Record, noun="resource", key="resource"):
    """A resource that should move and that the plan leaves behind."""

    resource: str = field(fields.name, kw_only=False)
    reason: str = field(fields.text, default="", kw_only=False)


class FatalLoss(_Record, noun="loss"):
    """Hosts whose loss the cluster survives now, and will not after a change."""

    lost: NamesField = field(fields.names, kw_only=False)
    stranded: NamesField = field(fields.names, default=(), kw_only=False)
    reason: str = field(fields.text, default="", kw_only=False)

    def __str__(self) -> str:
        return f"losing {listed(self.lost)} becomes fatal ({self.reason})"


class HostUse(_Record, noun="host"):
    """By class, the share of a host's capacity that is taken before and after a plan."""

    name: str = field(fields.name, kw_only=False)
    before: Mapping[str, float] = field(_numbers, default=NOTHING, kw_only=False)
    after: Mapping[str, float] = field(_numbers, default=NOTHING, kw_only=False)


class Plan(_Record):
    """Moves in waves. `status` is `complete`, `impossible` (proved), `gave-up` or `unknown`.

    `unknown` means that the answer depends on something that the source could not see.
    `becomes_fatal` has each loss that the cluster survives now and will not afterwards.
    `emptied` names the hosts that it empties. `imbalance` has `before` and `after`.
    """

    status: str = field(
        fields.choice("complete", "impossible", "gave-up", "unknown"), kw_only=False
    )
    moves: Parsed[tuple[Move, ...], Iterable[Move]] = field(
        partial(fields.each, one_of(Move)), default=(), kw_only=False
    )
    stranded: Parsed[tuple[Stranded, ...], Iterable[Stranded]] = field(
        partial(fields.each, one_of(Stranded)), default=(), kw_only=False
    )
    imbalance: Mapping[str, float] = field(_before_and_after, default=NOTHING)
    emptied: NamesField = field(fields.names, default=())
    hosts: Parsed[tuple[HostUse, ...], Iterable[HostUse]] = field(
        partial(fields.each, one_of(HostUse)), default=()
    )
    memory_to_copy: int = field(fields.integer(0, 2**80), default=0)
    restarts: int = field(fields.integer(0), default=0)
    cut_short: bool = field(fields.boolean, default=False)
    notes: NamesField = field(partial(fields.each, fields.text), default=())
    disk_to_copy: int = field(fields.integer(0, 2**80), default=0)
    becomes_fatal: Parsed[tuple[FatalLoss, ...], Iterable[FatalLoss]] = field(
        partial(fields.each, one_of(FatalLoss)), default=()
    )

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

    def __post_init__(self) -> None:
        last: dict[str, Move] = {}
        for index, move in sorted(enumerate(self.moves), key=lambda item: item[1].wave):
            earlier, last[move.resource] = last.get(move.resource), move
            if earlier and earlier.wave == move.wave:
                cause = f"{move.resource!r} moves twice in wave {move.wave}"
                raise FieldError(cause, ("moves", index))
            if earlier and earlier.target != move.source:
                cause = f"wave {earlier.wave} leaves {move.resource!r} on {earlier.target!r}"
                raise FieldError(cause, ("moves", index, "source"))


def carry_out(state: ClusterState, moves: Iterable[Move]) -> None:
    """Put the resources of a copy of the cluster where these moves would leave them."""
    for move in moves:
        resource = state.resources[move.resource]
        arrived = transitions.arrive(state, resource, move.target, assignment=move.assignment)
        state.put("resource", resource.id, arrived)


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
