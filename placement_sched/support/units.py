"""Amounts: cores and bytes outside, exact integers inside."""

import math
import numbers
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction

from placement_sched.exceptions import InvalidInput
from placement_sched.support.wording import quoted

BYTE_CLASSES = frozenset({"memory", "disk"})
MIB = 1 << 20
# Columns are float64, which holds every integer up to here.
MAX_EXACT = 1 << 53

_USUAL = ("cpu", "memory", "disk")
_PREFIXES = "KMGTP"
_AMOUNT = re.compile(
    r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[+-]?\d{1,3})?)\s*([KMGTP]i?B?|B)?",
    re.IGNORECASE | re.ASCII,
)


def in_order(classes: Iterable[str]) -> list[str]:
    """As people expect them in a table: cpu, memory, disk, and then the rest by name."""
    known = set(classes)
    return [cls for cls in _USUAL if cls in known] + sorted(known.difference(_USUAL))


def scale_of(cls: str) -> int:
    """Exact steps in one core, byte or item."""
    return 1 if cls in BYTE_CLASSES else 1000


def to_exact(cls: str, value: object) -> int:
    """Read `2`, `0.5` or `"4 GiB"` as bytes or thousandths."""
    number, unit = _split(cls, value)
    if number < 0:
        raise InvalidInput(f"{quoted(value)} is negative")
    if unit and cls == "cpu":
        raise InvalidInput(f"{quoted(value)} has a unit, but cpu is counted in cores")
    if unit:
        number *= 1024 ** (_PREFIXES.find(unit[0].upper()) + 1)
    elif cls in BYTE_CLASSES and 0 < number < MIB:
        raise InvalidInput(f"{value} would be bytes; add a unit, such as {value}GiB or {value}MiB")
    number *= scale_of(cls)
    if number > MAX_EXACT:
        most = format_amount("memory" if unit else cls, largest(cls))
        raise InvalidInput(f"{quoted(value)} is over the limit of {most} {cls}")
    return max(round(number), 1) if number else 0


def _split(cls: str, value: object) -> tuple[int | Fraction, str | None]:
    if type(value) is int:
        return value, None
    if isinstance(value, str):
        # Word processors and spreadsheets put a no-break space before the unit.
        if found := _AMOUNT.fullmatch(value.replace("\xa0", " ").strip()):
            return Fraction(found[1]), found[2]
    elif isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value), None
    elif isinstance(value, float | Decimal | numbers.Real) and type(value) is not bool:
        number = float(value)
        if math.isfinite(number):
            return Fraction(repr(number)), None
    example = "a size such as 4GiB or 1.5T" if cls in BYTE_CLASSES else "a number such as 2 or 0.5"
    raise InvalidInput(f"{quoted(value)} is not {example}")


def largest(cls: str) -> float:
    return from_exact(cls, MAX_EXACT)


def from_exact(cls: str, exact: int) -> float:
    """Cores or bytes; a whole amount stays an `int`."""
    if cls in BYTE_CLASSES:
        return exact
    return exact / 1000 if exact % 1000 else exact // 1000


def format_amount(cls: str, amount: float, digits: int = 2) -> str:
    """`5.5 GiB` or `2.5`. In a class of the user's own, a whole number of MiB is a size."""
    if cls not in BYTE_CLASSES and (not amount or amount % MIB):
        return f"{amount:.3f}".rstrip("0").rstrip(".")
    power = min((int(abs(amount)).bit_length() - 1) // 10, len(_PREFIXES))
    if power <= 0:
        return f"{amount:.0f} B"
    number = f"{amount / 1024**power:.{digits}f}".rstrip("0").rstrip(".")
    return f"{number} {_PREFIXES[power - 1]}iB"


def describe(cls: str, amount: float) -> str:
    """`8 GiB memory` or `2 cpu`."""
    return f"{format_amount(cls, amount)} {cls}"


def describe_all(amounts: Mapping[str, float]) -> str:
    """`2 cpu, 8 GiB memory`."""
    return ", ".join(describe(cls, amounts[cls]) for cls in in_order(amounts) if amounts[cls])


def describe_lack(cls: str, needed: float, there: float, state: str = "free") -> str:
    """`needs 8 GiB memory, 5.5 GiB free`, with the gap too where rounding would hide it."""
    text = f"needs {describe(cls, needed)}, {format_amount(cls, there)} {state}"
    return f"{text} ({format_amount(cls, needed - there)} short)" if there > 0.99 * needed else text
