"""Which hosts meet a property expression."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from placement_sched.cluster.host_table import HostTable
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Mask
from placement_sched.model.lease_fields import CAPACITY_KEYS, CONNECTIVES, Expression
from placement_sched.support.specs import as_number
from placement_sched.support.wording import quoted, suggestion

NAME_KEY = "hypervisor_hostname"
# The label that the hosts of an active host reservation carry, with its id as the value.
LABEL = "reservation"

_BUILT_IN = (NAME_KEY, *CAPACITY_KEYS, LABEL)
_COMPARE: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def matching(hosts: HostTable, expression: Expression | None) -> Mask:
    """A new mask of the hosts that meet the expression."""
    if expression is None:
        return np.ones(len(hosts), np.bool_)
    head, *operands = expression
    if head not in CONNECTIVES:
        return _compared(hosts, _COMPARE[head], operands[0][1:], operands[1])
    mask = matching(hosts, operands[0])
    for term in operands[1:]:
        mask = mask & matching(hosts, term) if head == "and" else mask | matching(hosts, term)
    return ~mask if head == "not" else mask


def _compared(hosts: HostTable, compare: Callable[[Any, Any], Any], key: str, value: str) -> Mask:
    if key == NAME_KEY and compare is operator.eq:
        return hosts.among([value])
    if key == NAME_KEY:
        return np.asarray(compare(hosts.names, value))
    bound = as_number(value)
    if key in CAPACITY_KEYS:
        cls, unit = CAPACITY_KEYS[key]
        return np.asarray(compare(hosts.capacity(cls) / unit, bound))

    def meets(label: str | None) -> bool:
        if label is None:
            return False
        number = None if bound is None else as_number(label)
        return bool(compare(label, value) if number is None else compare(number, bound))

    # Each distinct value is judged once.
    _, firsts, domains = np.unique(hosts.domains(key), return_index=True, return_inverse=True)
    return np.fromiter(map(meets, hosts.label(key)[firsts]), np.bool_, len(firsts))[domains]


def check_known(hosts: HostTable, expression: Expression | None) -> None:
    """Refuse a key that no host has: it is a typo far more often than a wish for no hosts."""
    for key in _keys(expression) if expression else ():
        if key not in _BUILT_IN and not hosts.domains(key).any():
            labels = (label for host in hosts.views(range(len(hosts))) for label in host.labels)
            hint = suggestion(key, dict.fromkeys((*_BUILT_IN, *labels)))
            raise InvalidInput(f"unknown property {quoted(key)}: no host has that label{hint}")


def _keys(expression: Expression) -> Iterator[str]:
    if expression[0] in CONNECTIVES:
        for term in expression[1:]:
            yield from _keys(term)
    else:
        yield expression[1][1:]
