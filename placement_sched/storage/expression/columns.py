"""Evaluate an expression for many pools at once. It must agree with `scalar`.

Both sides of a choice are computed. A failure is a NaN in its own row, so it counts only
where that side is taken.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from placement_sched.storage.expression.parser import Node, as_operand
from placement_sched.support.specs import NUMERIC

FAILED, TEXT = math.nan, math.inf

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_UNARY = {"abs": np.abs, "plus": np.positive, "minus": np.negative}
_EXTREMES = {"min": np.minimum, "max": np.maximum}


class Values(NamedTuple):
    """A value for each pool. Each field is an array, or one item that stands for all pools.

    `numbers` is finite, `FAILED`, or `TEXT` where the value is in `texts` (None if it never is).
    `truths` marks the numbers that are really true or false.
    """

    numbers: Any
    texts: Any = None
    truths: Any = False


def cell(value: object) -> tuple[float, str]:
    """Return the number and the text that stand for a value in `Values`."""
    operand = as_operand(value)
    if isinstance(operand, str):
        return TEXT, operand
    return FAILED if operand is None else float(operand), ""


def constant(value: object) -> Values:
    number, text = cell(value)
    return Values(np.float64(number), np.array(text, object) if number == TEXT else None)


def picked(choices: Sequence[object], indexes: Any) -> Values:
    """Return `choices[index]` for each index, as `Values`."""
    numbers, texts = zip(*map(cell, choices), strict=True)
    words = np.array(texts, object)[indexes] if TEXT in numbers else None
    return Values(np.array(numbers)[indexes], words)


def truthy(values: Values) -> Any:
    """Mark the rows whose value counts as true. Failed rows are marked too."""
    holds = values.numbers != 0
    if values.texts is None:
        return holds
    return holds & ((values.numbers != TEXT) | (values.texts != ""))


def run(
    tree: Node, literals: Sequence[Values], variable: Callable[[tuple[str, ...]], Values]
) -> Values:
    def value(node: Node) -> Values:
        match node:
            case ("literal", index):
                return literals[int(index)]
            case ("variable", path):
                return variable(path)
            case ("chain", operators, *operands):
                return _chain(operators, list(map(value, operands)))
            case ("compare", operators, *operands):
                return _comparisons(operators, list(map(value, operands)))
            case ("choice", *operands):
                return _choose(*map(value, operands))
            case ("not", operand):
                inner = value(operand)
                return _truths(~truthy(inner), np.isnan(inner.numbers))
            case ("and", *operands):
                return functools.reduce(lambda a, b: _choose(a, b, a), list(map(value, operands)))
            case ("or", *operands):
                return functools.reduce(lambda a, b: _choose(a, a, b), list(map(value, operands)))
        arguments = list(map(_numbers, map(value, node[1:])))
        if node[0] in _UNARY:
            return Values(_UNARY[node[0]](arguments[0]))
        return Values(functools.reduce(_EXTREMES[node[0]], arguments))

    with np.errstate(all="ignore"):
        return value(tree)


def _numbers(values: Values) -> Any:
    return values.numbers if values.texts is None else _finite(values.numbers)


def _finite(numbers: Any) -> Any:
    endless = np.isinf(numbers)
    return np.where(endless, FAILED, numbers) if endless.any() else numbers


def _truths(holds: Any, failed: Any) -> Values:
    numbers = np.where(failed, FAILED, holds) if failed.any() else np.asarray(holds, np.float64)
    return Values(numbers, None, True)


def _chain(operators: Sequence[str], operands: list[Values]) -> Values:
    total = _numbers(operands[0])
    for sign, operand in zip(operators, operands[1:], strict=True):
        right = _numbers(operand)
        result = _ARITHMETIC[sign](total, right)
        if sign == "^":  # NaN ^ 0 and 1 ^ NaN are 1, which would hide a failure
            result = np.where(np.isnan(total) | np.isnan(right), FAILED, result)
        total = _finite(result)
    return Values(total)


def _comparisons(operators: Sequence[str], operands: list[Values]) -> Values:
    steps = map(_compare, operators, operands, operands[1:])
    return functools.reduce(lambda a, b: _choose(a, b, a), steps)


def _compare(sign: str, left: Values, right: Values) -> Values:
    holds: Any = NUMERIC[sign](left.numbers, right.numbers)
    failed = np.isnan(left.numbers) | np.isnan(right.numbers)
    if left.texts is not None or right.texts is not None:
        left_text, right_text = left.numbers == TEXT, right.numbers == TEXT
        if left.texts is not None and right.texts is not None:
            holds = np.where(left_text & right_text, NUMERIC[sign](left.texts, right.texts), holds)
        if sign not in ("==", "!="):
            failed = failed | (left_text != right_text)
    return _truths(holds, failed)


def _choose(condition: Values, then: Values, otherwise: Values) -> Values:
    holds, failed = truthy(condition), np.isnan(condition.numbers)
    if not np.ndim(holds):  # the same for every pool, as `volume.size < 10` is
        return Values(np.float64(FAILED)) if failed else then if holds else otherwise
    numbers = np.where(holds, then.numbers, otherwise.numbers)
    numbers[failed] = FAILED
    texts = None
    if then.texts is not None or otherwise.texts is not None:
        sides = (
            constant("").texts if side.texts is None else side.texts for side in (then, otherwise)
        )
        texts = np.where(holds, *sides)
    same = then.truths is otherwise.truths
    return Values(
        numbers, texts, then.truths if same else np.where(holds, then.truths, otherwise.truths)
    )
