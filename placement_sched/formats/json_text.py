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


class _Repeated(Exception):
    pass


def _float(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else _Spelled(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise _Repeated(key)
            seen.add(key)
    return result


_DECODER = json.JSONDecoder(parse_float=_float, object_pairs_hook=_object)


def parse(text: str) -> Any:
    try:
        data = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place, hint = f"line {error.lineno}, column {error.colno}", _hint(text, error.pos)
        raise NotJson(f"{place}: not valid JSON: {error.msg}{hint}") from None
    except _Repeated as error:
        raise _where_repeated(text, error.args[0]) from None
    except RecursionError:
        raise InvalidInput(f"nested more than {MAX_DEPTH} levels deep") from None
    except ValueError:
        raise InvalidInput("holds a number with thousands of digits") from None
    if text.count("{") + text.count("[") > MAX_DEPTH:
        _check_depth(data)
    return data


def _hint(text: str, at: int) -> str:
    rest = text[at : at + 3]
    if rest.startswith(("]", "}")) and text[max(at - 200, 0) : at].rstrip().endswith(","):
        return " (remove the comma before it)"
    if rest.startswith(("//", "/*", "#")):
        return " (JSON has no comments; YAML does)"
    return paste_hint(rest) if rest else " (the file ends early)"


def paste_hint(line: str) -> str:
    """Name what copying from a web page leaves in a line, which is hard to see."""
    if line.startswith("```"):
        return " (remove the ``` lines)"
    return " (there is a no-break space; use a plain one)" if "\xa0" in line else ""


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


def _where_repeated(text: str, key: str) -> InvalidInput:
    """Locate a repeated key with the YAML reader, which reads JSON too and knows lines."""
    from placement_sched.formats import yaml_text

    try:
        yaml_text.parse(text.replace("\t", " "))
    except InvalidInput as error:
        if "is repeated" in str(error):
            return error
    return InvalidInput(f"key {quoted(key)} is repeated")
