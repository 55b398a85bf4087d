"""Changes as rows of the records table, and back.

The first release skips kinds that it does not know, and takes any setting. It would work on half
a cluster, and could remove a host that a shared provider lists. So those records are filed as
settings that it cannot read, and it stops with an error for as long as there is one.
"""

import json
from typing import Any

from placement_sched.framework.journal import Change

_NEWER = "for a newer release: "

_encode = json.JSONEncoder(separators=(",", ":")).encode


def row_of(change: Change) -> dict[str, Any]:
    kind, key, data = change
    if kind == "provider" or (kind == "setting" and key != "weigher"):
        kind, key, data = "setting", f"{_NEWER}{kind} {key}", data and {"record": data}
    return {"kind": kind, "name": key, "data": None if data is None else _encode(data)}


def change_of(kind: str, name: str, text: str | None) -> Change:
    """The reverse of `row_of`. It raises `ValueError` for a damaged row."""
    data = None if text is None else json.loads(text)
    if kind == "setting" and name.startswith(_NEWER):
        kind, name = name.removeprefix(_NEWER).split(" ", 1)
        data = data.get("record", data) if isinstance(data, dict) else data
    return kind, name, data
