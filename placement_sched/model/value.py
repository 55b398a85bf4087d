"""The base of all immutable values."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, Self, TypeVar

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import FieldError, Null, Parser
from placement_sched.support.wording import quoted, suggestion

V = TypeVar("V", bound="Value")

_MISSING = object()


class Value:
    """Checks its fields when made, and stores only those that differ from the class's defaults.

    That keeps a million resources small, and copying one cheap. Subclasses are frozen
    dataclasses whose `__init__` hands `locals()` to `_init`.
    """

    _NOUN: ClassVar[str]
    _KEY: ClassVar[str] = "name"
    _REQUIRED: ClassVar[tuple[str, ...]] = ("name",)
    _PARSERS: ClassVar[Mapping[str, Parser]]
    # Run-time facts that stores keep, and that documents and comparisons leave out.
    _UNLISTED: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Build one from its form in a cluster document."""
        value = object.__new__(cls)
        value._fill(fields.mapping(data))
        return value

    @classmethod
    def _from_typed(cls, data: Mapping[str, Any], kinds: Mapping[str, Any]) -> Self:
        """As `from_dict`, for values whose `type` key names their class."""
        rest = dict(fields.mapping(data))
        given = rest.pop("type", getattr(cls, "type", None))
        if given is None:
            raise FieldError(f"'type' is missing: one of {', '.join(kinds)}", owner=cls._NOUN)
        value: Self = object.__new__(kinds[fields.argument("type", fields.choice(*kinds), given)])
        value._fill(rest)
        return value

    def to_dict(self) -> dict[str, Any]:
        """Its form in a cluster document, without the fields that are at their defaults."""
        own = self.__dict__
        data = {key: plain(own[key]) for key in self._PARSERS if key in own}
        for key in ("capacity", "demand"):
            if data.get(key) == {}:  # all of it is the sum of providers or needs
                del data[key]
        return data

    def __repr__(self) -> str:
        own = self.__dict__
        shown = ", ".join(f"{key}={own[key]!r}" for key in self._PARSERS if key in own)
        return f"{type(self).__name__}({shown})"

    def _init(self, arguments: dict[str, Any]) -> None:
        cls = type(self)
        del arguments["self"]
        self._fill({k: v for k, v in arguments.items() if v is not getattr(cls, k, _MISSING)})

    def _fill(self, data: Mapping[str, Any]) -> None:
        cls, own = type(self), self.__dict__
        key: object = None
        try:
            for key, given in data.items():
                parse = cls._PARSERS.get(key)
                if parse is None:
                    raise InvalidInput(f"unknown key{suggestion(key, cls._PARSERS)}")
                absent = given is None or (type(given) is Null and key != cls._KEY)
                if absent or (parsed := parse(given)) == getattr(cls, key, _MISSING):
                    own.pop(key, None)
                else:
                    own[key] = parsed
            key = None
            for required in cls._REQUIRED:
                if required not in own:
                    raise InvalidInput(f"{required!r} is missing")
            self._check()
        except InvalidInput as error:
            known = data.get(cls._KEY, own.get(cls._KEY))
            owner = f"{cls._NOUN} {quoted(known)}" if isinstance(known, str | int) else cls._NOUN
            steps = () if key is None else (str(key)[: fields.MAX_NAME],)
            raise fields.located(error, *steps, owner=owner) from None

    def _check(self) -> None:
        """Raise if the fields, each valid alone, do not go together."""

    def _sum_up(self, key: str, sums: Mapping[str, int]) -> None:
        """Complete a field of amounts with sums, for the classes that it leaves out."""
        own = self.__dict__
        if sums:
            own[key] = fields.Totals(sums, fields.stated(getattr(self, key)))
        elif type(own.get(key)) is fields.Totals:  # borrowed from a value that has parts
            own[key] = fields.Amounts(own[key].exact)

    def _dump(self) -> dict[str, Any]:
        """Its form in a store."""
        own = self.__dict__
        return self.to_dict() | {key: own[key] for key in self._UNLISTED if key in own}

    @classmethod
    def _load(cls, data: Mapping[str, Any]) -> Self:
        value = cls.from_dict({k: v for k, v in data.items() if k not in cls._UNLISTED})
        value.__dict__.update({key: data[key] for key in cls._UNLISTED if key in data})
        return value


# These are functions, not methods, because a method of a public class would be public for good.


def key_of(value: Value) -> str:
    """The name or id that the value is kept under."""
    key: str = value.__dict__[type(value)._KEY]
    return key


def replaced(value: V, /, **changes: Any) -> V:
    """A copy with new fields that are known to be valid. None restores a default."""
    copy = object.__new__(type(value))
    own = copy.__dict__
    own.update(value.__dict__)
    for key, item in changes.items():
        if item is None:
            own.pop(key, None)
        else:
            own[key] = item
    return copy


def edited(value: V, changes: Mapping[str, Any]) -> V:
    """A copy with new fields that a user gave, which are checked."""
    kind = type(value)
    if type(value)._KEY in changes:
        raise FieldError("cannot be changed", (type(value)._KEY,))
    sums = {k: v.stated or None for k, v in vars(value).items() if type(v) is fields.Totals}
    copy = replaced(value, **sums)
    kind._fill(copy, changes)
    return copy


def plain(item: Any) -> Any:
    """A field as JSON's own types."""
    if isinstance(item, str | int | float | None):
        return item
    if isinstance(item, fields.Amounts | Value):
        return item.to_dict()
    if isinstance(item, Mapping):
        return {key: plain(inner) for key, inner in item.items()}
    if isinstance(item, datetime):
        return item.isoformat().replace("+00:00", "Z")
    return [plain(inner) for inner in item]
