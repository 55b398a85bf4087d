"""The pool must meet a query such as `[">=", "$free_capacity_gb", 100]`."""

import functools
import json
from typing import Any

import numpy as np

from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Mask
from placement_sched.storage import functions
from placement_sched.storage.capabilities import frozen
from placement_sched.storage.expression.columns import Values, constant, truthy
from placement_sched.storage.expression.parser import MAX_LENGTH, Node
from placement_sched.storage.filters import PoolFilter, PoolTable, PoolView, VolumeRequest
from placement_sched.storage.request import read_hint
from placement_sched.support.wording import quoted

_SIGNS = {"=": "==", "in": "==", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_LOGIC = ("and", "or", "not")


class JsonFilter(PoolFilter):
    """Refuses pools for which the hint `query`, a list or its JSON text, is false."""

    def filter_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Mask | None:
        return read_hint(request, "query", lambda query: _holds(_read(query), request))

    def reason(self, host: PoolView, request: VolumeRequest) -> str:
        return f"the query {quoted(str(request.hints['query']))} is false"


def _read(query: object) -> Any:
    if len(str(query)) > MAX_LENGTH:
        raise InvalidInput(f"is over the limit of {MAX_LENGTH:,} characters")
    try:
        return frozen(json.loads(query) if isinstance(query, str) else query)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InvalidInput(f"is not valid JSON: {error}") from None


def _holds(query: Any, request: VolumeRequest) -> Mask:
    if query == ():
        return np.ones(len(request.pools), np.bool_)
    if not isinstance(query, tuple) or query[0] not in (*_SIGNS, *_LOGIC):
        known = ", ".join((*_SIGNS, *_LOGIC))
        raise InvalidInput(f"expected a list that starts with one of {known}, got {quoted(query)}")
    name, *operands = query
    if len(operands) < (1 if name in _LOGIC else 2):
        raise InvalidInput(f"{quoted(name)} has too few operands")
    if name in _LOGIC:
        parts = [_holds(operand, request) for operand in operands]
    else:
        parts = [_compare(_SIGNS[name], operands[0], other, request) for other in operands[1:]]
    combine = np.logical_or if name in ("or", "in") else np.logical_and
    holds: Mask = functools.reduce(combine, parts)
    return ~holds if name == "not" else holds


def _compare(sign: str, left: Any, right: Any, request: VolumeRequest) -> Mask:
    """One comparison, run as a driver function with the same variables."""
    nodes: list[Node] = []
    literals: list[Values] = []
    variables = set()
    for operand in (left, right):
        if isinstance(operand, str) and operand.startswith("$"):
            variables.add(path := _path(operand[1:]))
            nodes.append(("variable", path))
        elif isinstance(operand, str | int | float):
            nodes.append(("literal", len(literals)))
            literals.append(constant(operand))
        else:
            raise InvalidInput(f"cannot compare {quoted(operand)}")
    batch = functions.Batch(
        ("compare", (sign,), *nodes), frozenset(variables), slice(None), literals
    )
    holds = functions.outcome(request.pools, batch, request, _is_true)
    return np.broadcast_to(holds, len(request.pools))


def _path(variable: str) -> tuple[str, ...]:
    """`$capabilities.x` is as reported; a bare name is a statistic, or else a capability."""
    if variable.startswith("capabilities."):
        return tuple(variable.split("."))
    return ("stats" if variable in functions.STATS else "capabilities", *variable.split("."))


def _is_true(results: Values) -> Any:
    return truthy(results) & ~np.isnan(results.numbers)
