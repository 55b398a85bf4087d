"""Describe a policy's properties. A parser takes text, a list or a mapping, and may raise."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import FrozenMap, Parser, boolean, choice, integer, names, text
from placement_sched.support.callbacks import finished
from placement_sched.support.wording import quoted, suggestion

__all__ = ["Key", "boolean", "choice", "integer", "names", "seconds", "section", "text"]

_DURATION = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(ms|s|m|h|)\s*")
_UNIT_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600}
_DAY = 86_400


@dataclass(frozen=True)
class Key:
    """One property. Its default is written as a user would, and parsed; None leaves it None."""

    parse: Parser
    default: Any = None
    _: KW_ONLY
    required: bool = False


def section(keys: Mapping[str, Key]) -> Parser:
    """A parser for a mapping with these keys and no others. Its result has them all."""

    def parse_key(name: str, given: object) -> Any:
        if name not in keys:
            raise InvalidInput(f"unknown key{suggestion(name, keys)}")
        if given is None:
            if keys[name].required:
                raise InvalidInput("this key is required")
            return None
        try:
            return finished(keys[name].parse(given), f"the parser of {name!r}")
        except InvalidInput:
            raise
        except (TypeError, ValueError) as error:
            raise InvalidInput(str(error)) from None

    def parse(value: object) -> FrozenMap[Any]:
        # What was given comes first, so a misspelt key is named before the one it leaves missing.
        given = dict(fields.mapping(value))
        given |= {name: key.default for name, key in keys.items() if name not in given}
        return fields.keyed(parse_key, given)

    return parse


def seconds(value: object) -> float:
    """A number of seconds, or a time with a unit: `250ms`, `30s`, `5m`, `1h`."""
    found = _DURATION.fullmatch(fields.text(value))
    if not found or (result := float(found[1]) * _UNIT_SECONDS[found[2]]) > _DAY:
        raise InvalidInput(f"expected a time up to 24h, such as 30 or 250ms, got {quoted(value)}")
    return result
