"""The base of all immutable values."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, ClassVar, Self, TypeVar, cast, dataclass_transform

from placement_sched.model import fields
from placement_sched.model.fields import Amounts, AmountsLike, FieldError, Totals
from placement_sched.model.schema import Parsed, Schema, field

V = TypeVar("V", bound="Value")
_SCALARS = (str, int, float, type(None))

# The annotations of the commonest fields whose arguments are looser than what is kept.
AmountsField = Parsed[Amounts, AmountsLike | None]
NamesField = Parsed[tuple[str, ...], Iterable[str]]
LabelsField = Parsed[Mapping[str, str], Mapping[str, object]]


# Type checkers are not told that it is frozen: mypy would then mistype inherited `Parsed` fields.
@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
class Value:
    """A frozen dataclass that parses its fields and stores only those not at their defaults.

    That keeps a million resources small, and copying one cheap. A subclass declares each field
    with `field`, and gives the `noun` and `key` that errors call it by as class arguments.
    """

    schema: ClassVar[Schema]
    # Run-time facts that stores keep, and that documents and comparisons leave out. Any value
    # may also have `_sighting`: see `cluster/sighting.py`.
    _UNLISTED: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, noun: str | None = None, key: str | None = None) -> None:
        if not any(isinstance(item, dataclasses.Field) for item in vars(cls).values()):
            return
        dataclasses.dataclass(frozen=True, init=False, repr=False)(cls)
        if inherited := getattr(cls, "schema", None):
            noun, key = noun or inherited.noun, key or inherited.key
        cls.schema = Schema(cls, noun or "", key or "name")
        cls.__init__ = cls.schema.constructor()  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        """Raise if the fields, each valid alone, do not go together."""

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Build one from its form in a cluster document."""
        value = object.__new__(cls)
        cls.schema.fill(value, fields.mapping(data))
        return value

    @classmethod
    def _from_typed(cls, data: Mapping[str, Any], kinds: Mapping[str, Any]) -> Self:
        """As `from_dict`, for values whose `type` key names their class."""
        rest = dict(fields.mapping(data))
        given = rest.pop("type", getattr(cls, "type", None))
        if given is None:
            cause = f"'type' is missing: one of {', '.join(kinds)}"
            raise FieldError(cause, owner=cls.schema.noun)
        value: Self = object.__new__(kinds[fields.argument("type", fields.choice(*kinds), given)])
        value.schema.fill(value, rest)
        return value

    def to_dict(self) -> dict[str, Any]:
        """Its form in a cluster document, without the fields that are at their defaults."""
        own = self.__dict__
        return {
            key: plain(item)
            for key in self.schema.parsers
            if key in own and (type(item := own[key]) is not Totals or item.stated)
        }

    @property
    def key(self) -> str:
        """The name or id that the value is kept under."""
        key: str = self.__dict__[self.schema.key]
        return key

    def replaced(self, /, **changes: Any) -> Self:
        """A copy with new fields that are known to be valid. None restores a default."""
        copy = object.__new__(type(self))
        own = copy.__dict__
        own.update(self.__dict__)
        for key, item in changes.items():
            if item is None:
                own.pop(key, None)
            else:
                own[key] = item
        return copy

    def edited(self, changes: Mapping[str, Any]) -> Self:
        """A copy with new fields that a user gave, which are checked."""
        schema = self.schema
        if schema.key in changes:
            raise FieldError("cannot be changed", (schema.key,))
        unsummed = {k: v.stated or None for k, v in vars(self).items() if type(v) is Totals}
        copy = self.replaced(**unsummed)
        schema.fill(copy, changes)
        return copy

    def __repr__(self) -> str:
        own = self.__dict__
        shown = ", ".join(f"{key}={own[key]!r}" for key in self.schema.parsers if key in own)
        return f"{type(self).__name__}({shown})"

    def _sum_up(self, key: str, sums: Mapping[str, int]) -> None:
        """Complete a field of amounts with sums, for the classes that it leaves out."""
        own = self.__dict__
        if sums:
            own[key] = Totals(sums, fields.stated(getattr(self, key)))
        elif type(own.get(key)) is Totals:  # borrowed from a value that has parts
            own[key] = Amounts(own[key].exact)

    def dump(self) -> dict[str, Any]:
        """Its form in a store."""
        own, unlisted = self.__dict__, (*self._UNLISTED, "_sighting")
        return self.to_dict() | {key: own[key] for key in unlisted if key in own}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        unlisted = (*cls._UNLISTED, "_sighting")
        value = cls.from_dict({k: v for k, v in data.items() if k not in unlisted})
        value.__dict__.update({key: data[key] for key in unlisted if key in data})
        return value


class Result:
    """The base of the dataclasses that hold an answer."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """Its fields as JSON's own types."""
        names = [each.name for each in dataclasses.fields(cast(Any, self))]
        return {name: plain(getattr(self, name)) for name in names if not name.startswith("_")}


def one_of(kind: type[V]) -> Callable[[Any], V]:
    """A parser that takes a value of this class, or its form in a document."""
    return lambda given: given if isinstance(given, kind) else kind.from_dict(given)


def plain(item: Any) -> Any:
    """A field as JSON's own types."""
    if isinstance(item, _SCALARS):
        return item
    if isinstance(item, Exception):
        return str(item)
    if hasattr(item, "to_dict"):
        return item.to_dict()
    if isinstance(item, (dict, Mapping)):  # dict comes first because it is far quicker to test
        return {key: plain(inner) for key, inner in item.items()}
    if isinstance(item, datetime):
        return item.isoformat().replace("+00:00", "Z")
    return [plain(inner) for inner in item]
