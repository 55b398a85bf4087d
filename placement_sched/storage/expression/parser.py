"""Turn an expression into a tree. Nothing here, or later, hands text to Python to run."""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from placement_sched.exceptions import InvalidInput
from placement_sched.support.specs import as_number
from placement_sched.support.wording import quoted

MAX_LENGTH = 4096
MAX_DEPTH = 50
# Up to here floats hold whole numbers exactly.
EXACT = 2**53

Scalar = bool | int | float | str
# ("literal", index), ("variable", path), ("chain" | "compare", operators, *operands),
# or (operator or function, *operands).
Node = tuple[Any, ...]

_TOKEN = re.compile(
    r"""(?P<number>\d+(?:\.\d+)?|\.\d+)
      | (?P<word>[A-Za-z_][\w.]*)
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<sign><=|>=|==|!=|<>|&&|\|\||[-+*/^!<>?:(),])
      | (?P<other>\S)""",
    re.VERBOSE | re.ASCII,
)
_SYNONYMS = {
    "&&": "and",
    "AND": "and",
    "||": "or",
    "OR": "or",
    "!": "not",
    "NOT": "not",
    "<>": "!=",
}
_TRUTHS = {"true": True, "false": False}
_OR, _AND, _CHOICE, _COMPARE, _NOT, _SUM, _PRODUCT, _SIGN, _POWER = range(9)
_BINDING = {
    "or": _OR,
    "and": _AND,
    "?": _CHOICE,
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), _COMPARE),
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/", _PRODUCT),
    "^": _POWER,
}


class Program(NamedTuple):
    """A parsed function. Literals are kept apart, so that similar functions share one tree."""

    tree: Node
    literals: tuple[Scalar, ...]
    variables: frozenset[tuple[str, ...]]


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


def as_operand(value: object) -> int | float | str | None:
    """A value as expressions see it: a number if it is or spells one, else text, else None."""
    number = as_number(value)
    if number is None or math.isinf(number):
        return value if isinstance(value, str) else None
    whole = not isinstance(value, float) and number.is_integer() and abs(number) <= EXACT
    return int(number) if whole and "." not in str(value) else number


@functools.lru_cache(maxsize=1024)
def parse(expression: str) -> Program:
    if len(expression) > MAX_LENGTH:
        raise InvalidInput(f"the expression is over the limit of {MAX_LENGTH} characters")
    return _Parser(expression).program()


def _tokens(expression: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(expression):
        kind, text = found.lastgroup or "", _SYNONYMS.get(found[0], found[0])
        yield _Token("sign" if text in ("and", "or", "not") else kind, text, found.start() + 1)
    yield _Token("end", "", len(expression) + 1)


class _Parser:
    """A precedence-climbing parser. A run of equal operators becomes a single node."""

    def __init__(self, expression: str) -> None:
        self._tokens = _tokens(expression)
        self._next = next(self._tokens)
        self._literals: list[Scalar] = []
        self._variables: set[tuple[str, ...]] = set()
        self._truth_words: dict[Node, str] = {}
        self._depth = 0

    def program(self) -> Program:
        tree = self._expression(_OR)
        if self._next.kind != "end":
            raise self._unexpected("an operator")
        return Program(tree, tuple(self._literals), frozenset(self._variables))

    def _take(self) -> _Token:
        token, self._next = self._next, next(self._tokens, self._next)
        return token

    def _expect(self, text: str) -> None:
        if self._next.text != text:
            raise self._unexpected(repr(text))
        self._take()

    def _unexpected(self, wanted: str) -> InvalidInput:
        found = "the end" if self._next.kind == "end" else quoted(self._next.text)
        return InvalidInput(f"column {self._next.column}: expected {wanted}, found {found}")

    def _expression(self, loosest: int) -> Node:
        if self._depth > MAX_DEPTH:
            raise InvalidInput(f"the expression is nested more than {MAX_DEPTH} levels deep")
        self._depth += 1
        node = self._operand(loosest)
        while (binding := _BINDING.get(self._next.text, -1)) >= loosest:
            node = self._operation(node, binding)
        self._depth -= 1
        return node

    def _operation(self, first: Node, binding: int) -> Node:
        if binding == _POWER:
            self._take()
            return ("chain", ("^",), first, self._expression(_SIGN))
        if binding == _CHOICE:
            self._take()
            then = self._expression(_OR)
            self._expect(":")
            return ("choice", first, then, self._expression(_CHOICE))
        operators, operands = [], [first]
        while _BINDING.get(self._next.text) == binding:
            operators.append(self._take().text)
            operands.append(self._expression(binding + 1))
        if binding in (_OR, _AND):
            return (operators[0], *operands)
        if binding == _COMPARE:
            # Drivers often report a flag as the text "True", which `== True` matches in Cinder.
            for operand in operands:
                if operand[0] == "literal" and operand in self._truth_words:
                    self._literals[operand[1]] = self._truth_words[operand]
        return ("compare" if binding == _COMPARE else "chain", tuple(operators), *operands)

    def _operand(self, loosest: int) -> Node:
        kind, text, _ = self._next
        if text == "not" and loosest <= _NOT:
            self._take()
            return ("not", self._expression(_NOT))
        if text in ("+", "-"):
            self._take()
            return ("plus" if text == "+" else "minus", self._expression(_SIGN))
        if text == "(":
            self._take()
            inner = self._expression(_OR)
            self._expect(")")
            return inner
        if kind == "word":
            return self._word(self._take())
        if kind not in ("number", "text"):
            raise self._unexpected("a value")
        value = as_operand(text if kind == "number" else text[1:-1])
        if value is None or (kind == "number" and isinstance(value, str)):
            raise self._unexpected("a smaller number")
        self._take()
        return self._literal(value)

    def _word(self, word: _Token) -> Node:
        if self._next.text == "(":
            return self._call(word)
        if "." in word.text:
            path = tuple(word.text.split("."))
            self._variables.add(path)
            return ("variable", path)
        node = self._literal(_TRUTHS.get(word.text.lower(), word.text))
        if word.text.lower() in _TRUTHS:
            self._truth_words[node] = word.text
        return node

    def _call(self, name: _Token) -> Node:
        place = f"column {name.column}"
        if name.text not in ("abs", "min", "max"):
            raise InvalidInput(f"{place}: {quoted(name.text)} is not one of abs, min, max")
        arguments: list[Node] = []
        while not arguments or self._next.text == ",":
            self._take()
            arguments.append(self._expression(_OR))
        self._expect(")")
        if (name.text == "abs") != (len(arguments) == 1):
            takes = "one argument" if name.text == "abs" else "two or more arguments"
            raise InvalidInput(f"{place}: {name.text} takes {takes}")
        return (name.text, *arguments)

    def _literal(self, value: Scalar) -> Node:
        self._literals.append(value)
        return ("literal", len(self._literals) - 1)
