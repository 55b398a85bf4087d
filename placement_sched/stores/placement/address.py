"""`placement://CLOUD?write=true`, and `openstack://CLOUD`."""

import re
import uuid
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, unquote

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.support.wording import listed, suggestion

# No `:`, and so neither a port nor a password: those are in clouds.yaml.
_FORM = r"://([^:/?@]+)/?(?:\?(.*))?"


def _consumer_type(value: str) -> str:
    if not re.fullmatch(r"[A-Z0-9_]{1,255}", value):
        raise InvalidInput("expected capitals, digits and underscores")
    return value


def _aggregates(value: str) -> tuple[str, ...]:
    try:
        return tuple(str(uuid.UUID(each.strip())) for each in value.split(",") if value)
    except ValueError:
        raise InvalidInput("expected the UUIDs of aggregates, with commas between") from None


_OPTIONS: Mapping[str, fields.Parser] = {
    "write": fields.boolean,
    "region": fields.name,
    "project_id": fields.name,
    "user_id": fields.name,
    "consumer_type": _consumer_type,
    "zones": _aggregates,
}


@dataclass(frozen=True)
class Address:
    cloud: str
    scheme: str = "placement"
    write: bool = False
    region: str | None = None
    # Whom new claims belong to; by default, whoever is logged in.
    project_id: str | None = None
    user_id: str | None = None
    consumer_type: str = "PLACEMENT_SCHED"
    # The aggregates that stand for Nova's zones and cells, or None if nobody has said.
    zones: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, url: str, scheme: str = "placement", valid: Set[str] = _OPTIONS.keys()) -> Self:
        found = re.fullmatch(scheme + _FORM, url, re.IGNORECASE | re.DOTALL)
        if found is None:
            raise InvalidInput(f"expected {scheme}://CLOUD, where CLOUD is a name in clouds.yaml")
        options: dict[str, Any] = {}
        for key, value in parse_qsl(found[2] or "", keep_blank_values=True):
            if key not in valid or key in options:
                raise InvalidInput(
                    f"{scheme}://{found[1]}: an option is unknown or repeated "
                    f"(valid: {listed(valid)}){suggestion(key, valid - options.keys())}"
                )
            options[key] = fields.argument(f"{scheme}://{found[1]}: {key}", _OPTIONS[key], value)
        return cls(unquote(found[1]), scheme, **options)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.cloud}"
