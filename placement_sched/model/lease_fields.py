"""Parsers for the fields that only leases have: dates and property expressions."""

import json
import re
from datetime import UTC, date, datetime
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.support.specs import as_number
from placement_sched.support.units import MIB
from placement_sched.support.wording import quoted

# ("and" | "or" | "not", expression, ...) or (operator, "$key", value)
Expression = tuple[Any, ...]

COMPARISONS = ("=", "==", "!=", "<", "<=", ">", ">=")
CONNECTIVES = ("and", "or", "not")
# Blazar's names for a host's capacity: the class, and the size of one unit.
CAPACITY_KEYS = {"vcpus": ("cpu", 1), "memory_mb": ("memory", MIB), "local_gb": ("disk", MIB << 10)}
MAX_DEPTH = 16
MAX_TERMS = 10_000

_ISO = re.compile(
    r"(\d{4}-?(?:\d\d-?\d\d|W\d\d-?\d))(?:(?:T| +)(\d\d[\d:.,]*) *(?:Z|UTC|([+-][\d:]+))?)?",
    re.ASCII,
)
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{2,4}\b")
_SPELLING = "write it as 2030-04-03 14:00 or 2030-04-03T14:00:00+02:00"
FIRST, LAST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


def instant(value: object) -> datetime:
    """A time in UTC, from a datetime or ISO 8601 text. Without an offset it is UTC already."""
    if isinstance(value, datetime):
        result = value
    elif isinstance(value, str | date):
        result = _spelled(str(value))
    else:
        raise InvalidInput(f"expected a date and time, got {quoted(value)}")
    if result.tzinfo is None:
        result = result.replace(tzinfo=UTC)
    if not FIRST <= result < LAST:
        raise InvalidInput(f"the year must be from {FIRST.year} to {LAST.year - 1}")
    return result.astimezone(UTC)


def _spelled(text: str) -> datetime:
    plain = text[:100].replace("\xa0", " ").strip().upper()
    if _DAY_OR_MONTH_FIRST.match(plain):
        raise InvalidInput(f"{quoted(text)} is ambiguous, day or month first; {_SPELLING}")
    found = _ISO.fullmatch(plain)
    try:
        if found:
            return datetime.fromisoformat(f"{found[1]}T{found[2] or '00'}{found[3] or 'Z'}")
        # Blazar's spelling needs no leading zeros.
        return datetime.strptime(plain, "%Y-%m-%d %H:%M").replace(tzinfo=UTC)
    except ValueError:
        raise InvalidInput(f"{quoted(text)} is not a date; {_SPELLING}") from None


def shown(time: datetime) -> str:
    """`2030-04-03 14:00`, with seconds only if it has any. `instant` reads it back."""
    precision = "auto" if time.second or time.microsecond else "minutes"
    return time.replace(tzinfo=None).isoformat(" ", precision)


def expression(value: object) -> Expression | None:
    """A property expression, as lists or as JSON text. An empty one matches every host."""
    if isinstance(value, str):
        try:
            value = json.loads(value, parse_int=str, parse_float=str) if value.strip() else None
        except (ValueError, RecursionError):
            raise _malformed(value) from None
    if value is None or (isinstance(value, list | tuple) and not value):
        return None
    terms = 0

    def parse(given: object, depth: int) -> Expression:
        nonlocal terms
        terms += 1
        if depth > MAX_DEPTH or terms > MAX_TERMS:
            raise InvalidInput(f"over the limit of {MAX_DEPTH} levels or {MAX_TERMS:,} terms")
        if not isinstance(given, list | tuple) or not given:
            raise _malformed(given)
        operator = _operator(given[0])
        if operator in COMPARISONS:
            return _comparison(operator, given[1:])
        if len(given) == 1 or (operator == "not" and len(given) > 2):
            raise InvalidInput(f"{operator!r} takes one term{' or more' * (operator != 'not')}")
        return (operator, *(parse(term, depth + 1) for term in given[1:]))

    return parse(value, 1)


_operator = fields.choice(*COMPARISONS, *CONNECTIVES)


def _comparison(operator: str, operands: list[Any] | tuple[Any, ...]) -> Expression:
    if len(operands) != 2 or None in operands:
        raise InvalidInput(f'{operator!r} takes a key and a value: ["{operator}", "$vcpus", "8"]')
    key, value = map(fields.name, operands)
    if key[0] != "$" or key == "$":
        raise InvalidInput(f"a key is a $ and a name, such as $vcpus, not {quoted(key)}")
    if key[1:] in CAPACITY_KEYS and as_number(value) is None:
        raise InvalidInput(f"{key} is a number, and {quoted(value)} is not")
    return operator, key, value


def _malformed(given: object) -> InvalidInput:
    return InvalidInput(f'expected a term such as [">=", "$vcpus", "8"], got {quoted(given)}')
