"""Evaluate an expression once, with errors in words. `columns` does the same for many pools."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.storage.capabilities import MISSING, look_up
from placement_sched.storage.expression.parser import EXACT, Node, Scalar, as_operand, parse
from placement_sched.support.specs import NUMERIC
from placement_sched.support.wording import quoted

_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": math.pow,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "plus": operator.pos,
    "minus": operator.neg,
}


def evaluate(expression: str, variables: Mapping[str, Any] | None = None) -> Scalar:
    """The value of a driver function. `a.b` in it reads `variables["a"]["b"]`.

    Any failure, in its syntax or its arithmetic, is `InvalidInput`.
    """
    if not isinstance(expression, str):
        raise InvalidInput(f"expression: expected text, got {quoted(expression)}")
    known = {} if variables is None else fields.argument("variables", fields.mapping, variables)
    try:
        program = parse(expression)
        return _Run(program.literals, known).value(program.tree)
    except InvalidInput as error:
        raise InvalidInput(f"{quoted(expression)}: {error}") from None


class _Run:
    def __init__(self, literals: tuple[Scalar, ...], variables: Mapping[str, Any]) -> None:
        self._literals, self._variables = literals, variables

    def value(self, node: Node) -> Scalar:
        match node:
            case ("literal", index):
                return self._literals[int(index)]
            case ("variable", path):
                return self._variable(path)
            case ("chain", operators, first, *rest):
                total = _number(self.value(first))
                for sign, operand in zip(operators, rest, strict=True):
                    total = _apply(sign, total, _number(self.value(operand)))
                return total
            case ("compare", operators, first, *rest):
                left = self.value(first)
                for sign, operand in zip(operators, rest, strict=True):
                    right = self.value(operand)
                    if not _compare(sign, left, right):
                        return False
                    left = right
                return True
            case ("choice", condition, then, otherwise):
                return self.value(then if self.value(condition) else otherwise)
            case ("not", operand):
                return not self.value(operand)
            case ("and" | "or" as word, *operands, last):
                for operand in operands:
                    if bool(value := self.value(operand)) == (word == "or"):
                        return value
                return self.value(last)
        return _FUNCTIONS[node[0]](*map(_number, map(self.value, node[1:])))

    def _variable(self, path: tuple[str, ...]) -> Scalar:
        found = look_up(self._variables, path)
        value = as_operand(found)
        if value is None:
            what = "missing" if found is MISSING else f"{quoted(found)}, not a number or text"
            raise InvalidInput(f"{'.'.join(path)} is {what}")
        return value


def _number(value: Scalar) -> float:
    if isinstance(value, str):
        raise InvalidInput(f"cannot do arithmetic on the text {quoted(value)}")
    return int(value) if isinstance(value, bool) else value


def _apply(sign: str, left: float, right: float) -> float:
    """Apply an operator to floats, which cost the same at any size, unlike integers."""
    try:
        result = _ARITHMETIC[sign](float(left), float(right))
    except ZeroDivisionError:
        raise InvalidInput("division by zero") from None
    except ValueError:
        raise InvalidInput(f"{left:g} to the power of {right:g} is not a real number") from None
    except OverflowError:
        result = math.inf
    if math.isinf(result):
        raise InvalidInput(f"{left:g} {sign} {right:g} is too large")
    whole = sign != "/" and isinstance(left, int) and isinstance(right, int)
    return int(result) if whole and result.is_integer() and abs(result) <= EXACT else result


def _compare(sign: str, left: Scalar, right: Scalar) -> bool:
    if isinstance(left, str) != isinstance(right, str) and sign not in ("==", "!="):
        raise InvalidInput(f"cannot tell whether {quoted(left)} {sign} {quoted(right)}")
    return NUMERIC[sign](left, right)
