"""One thing that an audit found."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Finding:
    """One thing that an audit found. `severity` is `error` or `warning`.

    `kind` is `conflict`, `never-holds`, `no-effect`, `unknown-name`, `violation`, `overload`,
    `missing-data` or `outage`.
    """

    severity: str
    kind: str
    message: str
    rules: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {key: list(v) if isinstance(v, tuple) else v for key, v in vars(self).items()}
