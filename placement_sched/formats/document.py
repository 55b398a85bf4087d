"""The cluster document, in JSON or YAML."""

import json
from pathlib import Path
from typing import Any

from placement_sched.formats.data_file import DataFile
from placement_sched.model import Cluster
from placement_sched.support.textfile import StrPath, write_text
from placement_sched.support.units import BYTE_CLASSES

_AMOUNT_FIELDS = ("capacity", "reserved", "usage", "untracked", "demand")
_UNITS = (("TiB", 40), ("GiB", 30), ("MiB", 20))


def parse_document(file: DataFile) -> Cluster:
    with file.blamed():
        return Cluster.from_dict(file.data)


def write_document(cluster: Cluster, path: StrPath) -> None:
    """YAML for a name that ends in `.yaml` or `.yml`, else JSON."""
    data = cluster.to_dict()
    if Path(path).suffix.lower() in (".yaml", ".yml"):
        from placement_sched.formats import yaml_text

        reservations = (each for lease in data.get("leases", ()) for each in lease["reservations"])
        for item in (*data["hosts"], *data.get("providers", ()), *data["resources"], *reservations):
            _add_units(item)
        write_text(path, yaml_text.dump(data))
    else:
        write_text(path, _json_by_line(data))


def _add_units(item: dict[str, Any]) -> None:
    """Write sizes as a person would, where that is exact."""
    for part in (*item.get("providers", ()), *item.get("needs", {}).values()):
        _add_units(part)
    for amounts in filter(None, map(item.get, _AMOUNT_FIELDS)):
        for cls in BYTE_CLASSES & amounts.keys():
            size = amounts[cls]
            for unit, bits in _UNITS:
                if isinstance(size, int) and size and size % (1 << bits) == 0:
                    amounts[cls] = f"{size >> bits}{unit}"
                    break


def _json_by_line(data: dict[str, Any]) -> str:
    """One item a line, which is compact and makes clean diffs."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    parts = [
        f'  "{key}": [\n    ' + ",\n    ".join(map(encode, value)) + "\n  ]"
        if isinstance(value, list) and value
        else f'  "{key}": {encode(value)}'
        for key, value in data.items()
    ]
    return "{\n" + ",\n".join(parts) + "\n}\n"
