"""Changes as rows of the records table, and back.

The stored format files shared providers, and every setting but the weigher, under the kind
`setting`, with a prefix before the name and the data under `record`. Users' databases hold them so.
"""

import json
from typing import Any

from placement_sched.framework.journal import Change

_PREFIX = "for a newer release: "

_encode = json.JSONEncoder(separators=(",", ":")).encode


def row_of(change: Change) -> dict[str, Any]:
    kind, key, data = change
    if kind == "provider" or (kind == "setting" and key != "weigher"):
        kind, key, data = "setting", f"{_PREFIX}{kind} {key}", data and {"record": data}
    return {"kind": kind, "name": key, "data": None if data is None else _encode(data)}


def change_of(kind: str, name: str, text: str | None) -> Change:
    """The reverse of `row_of`. It raises `ValueError` for a damaged row."""
    data = None if text is None else json.loads(text)
    if kind == "setting" and name.startswith(_PREFIX):
        kind, name = name.removeprefix(_PREFIX).split(" ", 1)
        data = data.get("record", data) if isinstance(data, dict) else data
    return kind, name, data
