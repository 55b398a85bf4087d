"""Parsers for the fields of values. Each takes what a file or a caller gave, or raises."""

import functools
import math
import numbers
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NoReturn, TypeVar

from placement_sched.exceptions import InvalidInput
from placement_sched.support import units
from placement_sched.support.specs import as_number, as_truth
from placement_sched.support.wording import quoted, suggestion

# Those that a plugin's kind of rule may use.
__all__ = ["amounts", "boolean", "choice", "integer", "name", "names", "number", "text"]

T = TypeVar("T")
Parser = Callable[[Any], Any]
AmountsLike = Mapping[str, object]

MAX_NAME = 255
MAX_TEXT = 4096
_CRAMPED = re.compile(r"([<>]=?|[=!]=)(-?[\d.]+)$")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class FieldError(InvalidInput):
    """Bad input, with the keys and indexes that lead to it."""

    def __init__(self, cause: str, path: tuple[str | int, ...] = (), owner: str = "") -> None:
        super().__init__(cause, path, owner)
        self.cause, self.path, self.owner = cause, path, owner

    def __str__(self) -> str:
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in self.path).lstrip(".")
        if self.owner:
            place = f"{place} ({self.owner})" if place else self.owner
        return f"{place}: {self.cause}" if place else self.cause


def located(error: InvalidInput, *steps: str | int, owner: str = "") -> FieldError:
    """The error, seen from further out."""
    if isinstance(error, FieldError):
        return FieldError(error.cause, (*steps, *error.path), error.owner or owner)
    return FieldError(str(error), steps, owner)


class Null(str):
    """YAML's `null`, `~` or nothing: absent as a field, but still text as a name or label."""

    __slots__ = ()


class FrozenMap(dict[str, T]):
    """A `dict` that cannot change, so values can be shared, hashed and handed to plugins."""

    __slots__ = ("_hash",)
    _hash: int

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this mapping is read-only")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class Amounts(FrozenMap[float]):
    """Cores and bytes by class; a missing class is 0. `exact` has the same as integers."""

    __slots__ = ("exact",)

    def __init__(self, exact: Mapping[str, int] | Iterator[tuple[str, float]]) -> None:
        if isinstance(exact, Iterator):  # `dataclasses.asdict` rebuilds a dict from its items
            exact = {cls: round(amount * units.scale_of(cls)) for cls, amount in exact}
        super().__init__({cls: units.from_exact(cls, n) for cls, n in exact.items()})
        self.exact: Mapping[str, int] = FrozenMap(exact)

    def __reduce__(self) -> tuple[Any, ...]:
        return Amounts, (dict(self.exact),)

    def __missing__(self, cls: str) -> float:
        return 0

    def merged(self, other: "Amounts") -> "Amounts":
        return Amounts({**self.exact, **other.exact})

    def to_dict(self) -> dict[str, float | str]:
        # A small bare size would be refused when read back.
        return {
            cls: f"{n}B" if cls in units.BYTE_CLASSES and 0 < n < units.MIB else n
            for cls, n in self.items()
        }


class Totals(Amounts):
    """Amounts as they were `stated`, and for each class left out, the sum of some parts."""

    __slots__ = ("stated",)

    def __init__(self, sums: Mapping[str, int], stated: Amounts | None = None) -> None:
        super().__init__({**stated.exact, **sums, **stated.exact} if stated else sums)
        self.stated = stated or NO_AMOUNTS
        for cls, amount in self.exact.items():
            if amount > units.MAX_EXACT:
                limit = units.describe(cls, units.largest(cls))
                raise InvalidInput(f"together they are over the limit of {limit}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Totals, (dict(self.exact), self.stated)

    def to_dict(self) -> dict[str, float | str]:
        return self.stated.to_dict()


def stated(amounts: Amounts) -> Amounts:
    """A capacity or demand without the classes that are only sums of providers or needs."""
    return amounts.stated if isinstance(amounts, Totals) else amounts


NOTHING: FrozenMap[Any] = FrozenMap()
NO_AMOUNTS = Amounts({})


def text(value: object) -> str:
    """Text as it was written; numbers and booleans by their spelling."""
    if type(value) is not str:
        if isinstance(value, bool):
            return "true" if value else "false"
        if not isinstance(value, str | numbers.Real) or value != value:
            raise InvalidInput(f"expected text, got {quoted(value)}")
        value = "".join(str(value))
    if len(value) > MAX_TEXT:
        raise InvalidInput(f"text is over the limit of {MAX_TEXT} characters")
    if not value.isprintable() and _UNSTORABLE.search(value):
        raise InvalidInput(f"{quoted(value)} holds a character that is not text")
    return value


def name(value: object) -> str:
    result = text(value)
    if not result or result.isspace():
        raise InvalidInput("must not be empty")
    if len(result) > MAX_NAME:
        raise InvalidInput(f"{quoted(result)} is over the limit of {MAX_NAME} characters")
    return result


def boolean(value: object) -> bool:
    truth = as_truth(value) if isinstance(value, str | numbers.Integral) else None
    if truth is None:
        raise InvalidInput(f"expected true or false, got {quoted(value)}")
    return truth


def number(value: object) -> float:
    result = None if isinstance(value, bool) else as_number(value)
    if result is None or math.isinf(result):
        raise InvalidInput(f"expected a number, got {quoted(value)}")
    return result


def integer(minimum: int, maximum: int = 2**31 - 1) -> Callable[[object], int]:
    def parse(value: object) -> int:
        result = number(value)
        if not result.is_integer() or not minimum <= result <= maximum:
            raise InvalidInput(
                f"expected a whole number from {minimum} to {maximum}, got {quoted(value)}"
            )
        return int(result)

    return parse


def choice(*choices: str) -> Callable[[object], str]:
    """One of `choices`, in any letter case."""
    known = {option.lower().replace("_", "-"): option for option in choices}

    def parse(value: object) -> str:
        if isinstance(value, str) and (found := known.get(value.strip().lower().replace("_", "-"))):
            return found
        raise InvalidInput(
            f"{quoted(value)} is not one of {', '.join(choices)}{suggestion(value, choices)}"
        )

    return parse


def epoch(value: object) -> float:
    """Seconds since 1970, from that or from a datetime. A naive datetime is UTC."""
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    return number(value)


def expect(value: T, kind: type) -> T:
    if not isinstance(value, kind):
        raise InvalidInput(f"expected a {kind.__name__}, got {quoted(value)}")
    return value


def mapping(value: object) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise InvalidInput(f"expected a mapping, got {quoted(value)}")
    return value


def only_keys(value: object, known: Collection[str]) -> Mapping[Any, Any]:
    """A mapping that has no other keys than these."""
    given = mapping(value)
    for key in given:
        if key not in known:
            raise FieldError(f"unknown key{suggestion(key, known)}", (str(key)[:MAX_NAME],))
    return given


def each(parse: Callable[[Any], T], value: object) -> tuple[T, ...]:
    """Parse a list, naming the index of a bad item."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InvalidInput(f"expected a list, got {quoted(value)}")
    items: list[T] = []
    try:
        for item in sorted(value, key=str) if isinstance(value, set | frozenset) else value:
            items.append(parse(item))
    except InvalidInput as error:
        raise located(error, len(items)) from None
    return tuple(items)


def names(value: object) -> tuple[str, ...]:
    """A list of distinct names. One name alone stands for a list of one."""
    result = each(name, [value] if isinstance(value, str) else value)
    if len(set(result)) < len(result):
        seen: set[str] = set()
        for index, item in enumerate(result):
            if item in seen:
                raise FieldError(f"{item!r} is repeated", (index,))
            seen.add(item)
    return result


def keyed(
    parse: Callable[[str, Any], T], value: object, key: Callable[[Any], str] = name
) -> FrozenMap[T]:
    """Parse a mapping, naming the key of a bad item."""
    result: dict[str, T] = {}
    for given, item in mapping(value).items():
        try:
            parsed = key(given)
            if parsed in result:
                raise InvalidInput("this key is repeated")
            result[parsed] = parse(parsed, item)
        except InvalidInput as error:
            raise located(error, str(given)[:MAX_NAME]) from None
    return FrozenMap(result)


def labels(value: object) -> FrozenMap[str]:
    return keyed(lambda _, item: text(item), value)


def wanted_labels(value: object) -> FrozenMap[str]:
    """Values or specs. `>=2` would be taken as plain text, and match nothing."""

    def spec(_: str, item: object) -> str:
        if found := _CRAMPED.match(result := text(item)):
            raise InvalidInput(f"write {found[1]} {found[2]}, with a space after the operator")
        return result

    return keyed(spec, value)


def class_name(value: object) -> str:
    result = name(value).strip()
    return result.lower() if result.lower() in ("cpu", "memory", "disk") else result


def amounts(value: object) -> Amounts:
    if isinstance(value, Amounts):
        return value
    try:
        given = mapping(value)
        return _shared_amounts(*given, *given.values())
    except TypeError:  # an unhashable amount; parse it for the error
        return Amounts(keyed(units.to_exact, value, class_name))


def some_amounts(value: object) -> Amounts:
    result = amounts(value)
    if not any(result.values()):
        raise InvalidInput("must be above zero in at least one class, such as cpu or memory")
    return result if type(result) is Amounts else Amounts(result.exact)


@functools.lru_cache(maxsize=4096, typed=True)
def _shared_amounts(*flat: Any) -> Amounts:
    """Resources come in a few sizes, so they share one parsed demand."""
    half = len(flat) // 2
    given = dict(zip(flat[:half], flat[half:], strict=True))
    return Amounts(keyed(units.to_exact, given, class_name))


def ratios(value: object) -> FrozenMap[float]:
    def ratio(_: str, item: object) -> float:
        if not 0 < (result := number(item)) <= 1e6:
            raise InvalidInput(f"a ratio must be above 0 and at most 1e6, got {quoted(item)}")
        return result

    return keyed(ratio, value, class_name)


def argument(label: str, parse: Callable[[Any], T], value: object) -> T:
    """Parse a call's argument, naming it in the error."""
    try:
        return parse(value)
    except InvalidInput as error:
        raise located(error, label) from None
