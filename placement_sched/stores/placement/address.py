"""`placement://CLOUD?write=true`."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, unquote

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.support.wording import listed, suggestion

# No `:`, and so neither a port nor a password: those are in clouds.yaml.
_FORM = re.compile(r"placement://([^:/?@]+)/?(?:\?(.*))?", re.IGNORECASE | re.DOTALL)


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
    write: bool = False
    region: str | None = None
    # Whom new claims belong to; by default, whoever is logged in.
    project_id: str | None = None
    user_id: str | None = None
    consumer_type: str = "PLACEMENT_SCHED"
    # The aggregates that stand for Nova's zones and cells, or None if nobody has said.
    zones: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, url: str) -> Self:
        found = _FORM.fullmatch(url)
        if found is None:
            raise InvalidInput("expected placement://CLOUD, where CLOUD is a name in clouds.yaml")
        options: dict[str, Any] = {}
        for key, value in parse_qsl(found[2] or "", keep_blank_values=True):
            if key not in _OPTIONS or key in options:
                raise InvalidInput(
                    f"placement://{found[1]}: an option is unknown or repeated "
                    f"(valid: {listed(_OPTIONS)}){suggestion(key, _OPTIONS.keys() - options)}"
                )
            options[key] = fields.argument(f"placement://{found[1]}: {key}", _OPTIONS[key], value)
        return cls(unquote(found[1]), **options)

    def __str__(self) -> str:
        return f"placement://{self.cloud}"
