"""Strict JSON: no repeated keys, no endless nesting, and numbers that keep their spelling."""

import json
from typing import Any, Self

from placement_sched.exceptions import InvalidInput
from placement_sched.support.wording import quoted

MAX_DEPTH = 64


class NotJson(InvalidInput):
    """The syntax is not JSON's."""


class _Spelled(float):
    """A number such as `1.10`, which as a name or label must not become `1.1`."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = text
        return number

    def __str__(self) -> str:
        return self._text


class RepeatedKey(InvalidInput):
    """An object has a key twice. Python's parser cannot say where."""


def _float(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else _Spelled(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise RepeatedKey(f"key {quoted(key)} is repeated")
            seen.add(key)
    return result


_DECODER = json.JSONDecoder(parse_float=_float, object_pairs_hook=_object)


def parse(text: str) -> Any:
    try:
        data = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise NotJson(f"{place}: not valid JSON: {error.msg}") from None
    except RepeatedKey:
        raise
    except RecursionError:
        raise InvalidInput(f"nested more than {MAX_DEPTH} levels deep") from None
    except ValueError:
        raise InvalidInput("holds a number with thousands of digits") from None
    if text.count("{") + text.count("[") > MAX_DEPTH:
        _check_depth(data)
    return data


def _check_depth(data: Any) -> None:
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        level = [
            inner
            for outer in level
            if type(outer) is dict or type(outer) is list
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return
    raise InvalidInput(f"nested more than {MAX_DEPTH} levels deep")
