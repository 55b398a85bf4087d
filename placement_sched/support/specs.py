"""Match a value against a spec such as `>= 2`: the operators of OpenStack's extra specs."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

Matcher = Callable[[object], bool]

NUMERIC: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_TEXT: dict[str, Callable[[Any, Any], bool]] = {
    "s==": operator.eq,
    "s!=": operator.ne,
    "s<": operator.lt,
    "s<=": operator.le,
    "s>": operator.gt,
    "s>=": operator.ge,
    "<in>": operator.contains,
}
_OTHERS = ("<is>", "<or>", "<all-in>")
_TRUTH = dict.fromkeys(("1", "t", "true", "on", "y", "yes"), True) | dict.fromkeys(
    ("0", "f", "false", "off", "n", "no"), False
)


def as_number(value: object) -> float | None:
    """The value as a number, if it is or spells one."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(number) else number


def as_truth(value: object) -> bool | None:
    """The value as a boolean, if it is or spells one."""
    return _TRUTH.get(str(value).strip().lower())


def operator_of(spec: object) -> str | None:
    """The spec's operator, or None if it is a plain value."""
    words = spec.split(None, 1) if isinstance(spec, str) else []
    if words and (words[0] in NUMERIC or words[0] in _TEXT or words[0] in _OTHERS):
        return words[0]
    return None


def numeric_bound(spec: object) -> tuple[str, float] | None:
    """The operator and number of a spec such as `>= 2`, or None for any other spec."""
    name = operator_of(spec)
    if name is None or name not in NUMERIC:
        return None
    bound = as_number(str(spec).strip()[len(name) :])
    return None if bound is None else (name, bound)


def match_spec(value: object, spec: object) -> bool:
    """Whether `value` meets `spec`. A spec without an operator must equal the value."""
    return matcher(spec)(value) if isinstance(spec, str) else value == spec


@functools.lru_cache(maxsize=4096)
def matcher(spec: str) -> Matcher:
    """Compile a spec. A missing value or operand fails every operator."""
    name = operator_of(spec)
    if name is None:
        return lambda value: value == spec
    operand = spec.strip()[len(name) :].strip()
    if name == "<or>":
        choices = {choice.strip() for choice in operand.split("<or>")} - {""}
        return lambda value: isinstance(value, str) and value in choices
    if name == "<all-in>":
        words = operand.split()
        return lambda value: (
            bool(words) and isinstance(value, str) and all(w in value for w in words)
        )
    if name == "<is>":
        truth = as_truth(operand)
        return lambda value: truth is not None and as_truth(value) is truth
    if name in _TEXT:
        compare = _TEXT[name]
        if name in ("s==", "s!="):
            return lambda value: bool(operand) and value is not None and compare(value, operand)
        return lambda value: bool(operand) and isinstance(value, str) and compare(value, operand)
    bound = as_number(operand)

    def numeric(value: object) -> bool:
        number = as_number(value)
        return bound is not None and number is not None and NUMERIC[name](number, bound)

    return numeric
