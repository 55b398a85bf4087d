"""What a driver says about a pool: kept read-only, looked up, and compared."""

import math
import numbers
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import FrozenMap
from placement_sched.support.specs import as_number, as_truth, match_spec, operator_of
from placement_sched.support.wording import quoted

Capabilities = FrozenMap[Any]

MAX_DEPTH = 16
MAX_PROTOCOLS = 16
PROTOCOL = "storage_protocol"
_AS_IS, _NUMBERS = frozenset({str, bool}), frozenset({int, float})
_SPELLINGS = {
    spelling: family
    for family in (
        ("iSCSI", "iscsi"),
        ("FC", "fibre_channel", "fc"),
        ("NFS", "nfs"),
        ("NVMe-oF", "NVMeOF", "nvmeof"),
    )
    for spelling in family
}


class _Missing:
    def __repr__(self) -> str:
        return "missing"


MISSING = _Missing()


def frozen(value: Any, depth: int = 0) -> Any:
    """A hashable copy that JSON can hold, with tuples for lists."""
    if depth > MAX_DEPTH:
        raise InvalidInput(f"nested more than {MAX_DEPTH} levels deep")
    if type(value) is dict or isinstance(value, Mapping):
        return _frozen_map(value, depth + 1)
    if isinstance(value, list | tuple | set | frozenset):
        return fields.each(lambda item: frozen(item, depth + 1), value)
    if value is None or isinstance(value, bool | np.bool_):
        return None if value is None else bool(value)
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, numbers.Integral):
        if int(value).bit_length() > 128:
            raise InvalidInput("the number is too large")
        return int(value)
    if isinstance(value, numbers.Real | Decimal):
        number = as_number(value)
        if number is None or math.isinf(number):
            return "infinite" if number == math.inf else str(value)
        return number
    raise InvalidInput(f"a {type(value).__name__} is not JSON data")


def _frozen_map(value: Mapping[Any, Any], depth: int) -> Capabilities:
    result = {}
    for key, item in value.items():
        kind = type(item)
        # Nearly every value is one of these, and reports are many.
        if type(key) is str and (kind in _AS_IS or (kind in _NUMBERS and -1e30 < item < 1e30)):
            result[key] = item
            continue
        try:
            result[fields.text(key)] = frozen(item, depth)
        except InvalidInput as error:
            raise fields.located(error, str(key)[: fields.MAX_NAME]) from None
    return FrozenMap(result)


def spellings(protocol: Any) -> Any:
    """Return every spelling of one or more protocols. A lone spelling is returned as it is."""
    if not isinstance(protocol, tuple):
        return _SPELLINGS.get(protocol, protocol)
    if len(protocol) > MAX_PROTOCOLS:
        raise fields.FieldError(f"lists more than {MAX_PROTOCOLS} protocols", (PROTOCOL,))
    return tuple(dict.fromkeys(s for one in protocol for s in _SPELLINGS.get(one, (one,))))


def path_of(key: str) -> tuple[str, ...] | None:
    """Return the path to the capability that a spec's key names, or None for a vendor's key."""
    scope, *rest = key.split(":")
    if not rest:
        return (key,)
    return tuple(rest) if scope == "capabilities" else None


def look_up(value: Any, path: Sequence[str]) -> Any:
    for step in path:
        if not isinstance(value, (dict, Mapping)):
            return MISSING
        value = value.get(step, MISSING)
    return value


def meets(path: tuple[str, ...], value: Any, spec: object) -> bool:
    """Whether a capability meets an extra spec. A list needs one element that does."""
    if value is MISSING:
        return False
    if not isinstance(value, tuple):
        return match_spec(value, spec)
    # A protocol's spellings are one protocol, so none of them may be the one ruled out.
    need = all if path == (PROTOCOL,) and operator_of(spec) == "s!=" else any
    return need(match_spec(item, spec) for item in value)


def equals(value: Any, wanted: Any) -> bool:
    """Whether a capability is what a pool query asks for, which often comes as text."""
    if value is MISSING or value is None:
        return wanted is None
    if isinstance(value, bool):
        return as_truth(wanted) is value
    if isinstance(value, int | float):
        return as_number(wanted) == float(value)
    if isinstance(value, tuple):
        return value == wanted or any(equals(item, wanted) for item in value)
    return bool(value == wanted or value == str(wanted))


def shown(value: Any) -> str:
    """Word a capability's value for a refusal."""
    if isinstance(value, tuple) and 0 < len(value) <= 5:
        return " or ".join(map(quoted, value))
    return quoted(value)
