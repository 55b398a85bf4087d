"""Proxmox's small notations: lists, guest ids, node priorities and property strings."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import Amounts, Null
from placement_sched.support import units
from placement_sched.support.wording import quoted

T = TypeVar("T")

_SEPARATORS = re.compile(r"[,;\s]+")
_GUEST_ID = re.compile(r"(vm|ct):([0-9]{1,9})", re.IGNORECASE)
_bytes = fields.integer(0, units.MAX_EXACT)
_priority = fields.integer(0, 10**9)


def optional(row: Mapping[str, Any], key: str, parse: Callable[[Any], T]) -> T | None:
    """A parsed field; None if it is missing, null or empty."""
    value = row.get(key)
    if value is None or value == "" or type(value) is Null:
        return None
    try:
        return parse(value)
    except InvalidInput as error:
        raise fields.located(error, key) from None


def unwrapped(answer: Any) -> tuple[Any, tuple[str, ...]]:
    """An answer without HTTP's `{"data": ...}` around it, and the keys that lead to it."""
    if isinstance(answer, dict) and "data" in answer:
        return answer["data"], ("data",)
    return answer, ()


def rows(answer: Any) -> tuple[Mapping[str, Any], ...]:
    """The mappings of an answer that is a list."""
    return fields.each(fields.mapping, answer or ())


def word(value: object) -> str:
    """A state or a type, in any letter case."""
    return _lowered(value) if type(value) is str else node_name(value).lower()


def flag(value: object) -> bool:
    """0 or 1, which a data frame may have turned into 0.0 or 1.0."""
    return bool(value) if value in (0, 1) else fields.boolean(value)


def cores(value: object) -> int:
    """A number of cores, in thousandths."""
    return units.to_exact("cpu", value)


def size(value: object) -> int:
    """A size in bytes. Proxmox's bare numbers are bytes, however small."""
    if type(value) is int and 0 <= value <= units.MAX_EXACT:
        return value
    if isinstance(value, str) and value.strip()[-1:].isalpha():
        return units.to_exact("memory", value)
    return _bytes(value)


def amounts(cpu: int | None, memory: int | None) -> Amounts:
    """Thousandths of a core and bytes as amounts, without those that are unknown."""
    return Amounts({k: v for k, v in (("cpu", cpu), ("memory", memory)) if v is not None})


def trait(kind: str, name: str) -> str:
    """`storage:ceph` for a storage; `pci:gpu`, `usb:key` or `dir:share` for a mapping."""
    return f"{kind}:{name}"[: fields.MAX_NAME]


def node_name(value: object) -> str:
    return _trimmed(value) if type(value) is str else fields.name(value).strip()


@functools.lru_cache(maxsize=4096)
def _trimmed(text: str) -> str:
    """Every row repeats the same few words, so they are checked and stored once."""
    return fields.name(text).strip()


@functools.lru_cache(maxsize=256)
def _lowered(text: str) -> str:
    return _trimmed(text).lower()


def items(value: object) -> tuple[str, ...]:
    """The distinct items of a list, which is usually one string."""
    if isinstance(value, str):
        return _split(value)
    given = [value] if isinstance(value, int | float) else value
    return tuple(dict.fromkeys(filter(None, fields.each(fields.text, given))))


@functools.lru_cache(maxsize=1024)
def _split(text: str) -> tuple[str, ...]:
    return items(_SEPARATORS.split(text))


def guest_id(value: object) -> str:
    found = _GUEST_ID.fullmatch(fields.text(value).strip())
    if not found:
        raise InvalidInput(f"{quoted(value)} is not an id such as vm:100 or ct:101")
    return f"{found[1].lower()}:{int(found[2])}"


def guest_ids(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(guest_id, items(value))))


def priorities(value: object) -> dict[str, int]:
    """`pve1:2,pve2` as `{"pve1": 2, "pve2": 0}`."""
    nodes = {}
    for item in items(value):
        name, colon, priority = item.partition(":")
        nodes[node_name(name)] = _priority(priority) if colon else 0
    return nodes


def properties(value: object, default_key: str) -> dict[str, str]:
    """`local:vm-1-disk-0,size=8G` as a mapping; a bare value goes under `default_key`."""
    if isinstance(value, Mapping):
        return {str(key): str(item) for key, item in value.items()}
    result: dict[str, str] = {}
    for part in filter(None, map(str.strip, str(value).split(","))):
        key, equals, item = part.partition("=")
        result.setdefault(*((key.strip().lower(), item.strip()) if equals else (default_key, part)))
    return result
