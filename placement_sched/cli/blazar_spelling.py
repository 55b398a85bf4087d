"""Reservations as Blazar's client spells them: `resource_type=physical:host,min=1,max=2`."""

import re
from typing import Any

from placement_sched.cli.common import pairs
from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.lease_fields import expression
from placement_sched.support.wording import quoted, suggestion

_TYPES = {"physical:host": "hosts", "virtual:instance": "instances"}
_SIZES = {"vcpus": ("cpu", ""), "memory_mb": ("memory", "MiB"), "disk_gb": ("disk", "GiB")}
_PROPERTIES = ("hypervisor_properties", "resource_properties")
_PLAIN = ("id", "min", "max", "amount", "affinity")
# A property is JSON with commas of its own, so only a comma before `key=` starts a pair.
_NEXT_PAIR = re.compile(r",\s*(?=\w+=)")


def is_pairs(text: str) -> bool:
    """Return whether a reservation is given as `key=value` pairs, and not as JSON or an id."""
    return re.match(r"\s*\w+=", text) is not None


def reservation_fields(text: str) -> dict[str, Any]:
    """Return the fields of our reservation that the pairs stand for."""
    given, result = pairs("", _NEXT_PAIR.split(text.strip().rstrip(","))), dict[str, Any]()
    if kind := given.pop("resource_type", None):
        result["type"] = _TYPES[fields.argument("resource_type", fields.choice(*_TYPES), kind)]
    if given.pop("before_end", "") not in ("", "default"):
        raise InvalidInput("before_end: we take no action of our own; --before-end sets the event")
    for key, value in given.items():
        if key in _SIZES:
            fields.argument(key, fields.number, value)
            result.setdefault("demand", {})[_SIZES[key][0]] = value + _SIZES[key][1]
        elif key in _PLAIN:
            result[key] = None if (key, value.lower()) == ("affinity", "none") else value
        elif key not in _PROPERTIES:
            known = ["resource_type", *_PLAIN, *_SIZES, *_PROPERTIES]
            hint = suggestion(key, known) or f"; expected {', '.join(known)}"
            raise InvalidInput(f"unknown key {quoted(key)}{hint}")
    if asked := [key for key in _PROPERTIES if key in given]:
        terms = [term for key in asked if (term := fields.argument(key, expression, given[key]))]
        result["properties"] = ["and", *terms] if len(terms) > 1 else terms[0] if terms else None
    return result
