"""Resource mappings: PCI devices, USB devices and folders that have one name on several nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.platforms.proxmox.values import flag, optional, properties, rows, trait

# By kind, its file in /etc/pve/mapping.
KINDS = {"pci": "pci.cfg", "usb": "usb.cfg", "dir": "directory.cfg"}


@dataclass(frozen=True)
class DeviceMapping:
    # By node, the paths of its devices.
    devices: Mapping[str, Sequence[str]]
    moves_live: bool
    # Whether each device is split among guests, in a number that depends on their type.
    mediated: bool
    # Whether each device serves one guest. A folder serves any number.
    exclusive: bool


def parse_mappings(kind: str, answer: Any) -> dict[str, DeviceMapping]:
    """Parse the answer of `/cluster/mapping/KIND`. The keys are traits, such as `pci:gpu`."""
    mappings = {}
    for row in rows(answer):
        devices: dict[str, list[str]] = {}
        for entry in fields.each(fields.text, row.get("map") or ()):
            given = properties(entry, "path")
            devices.setdefault(given.get("node", ""), []).append(given.get("path", ""))
        mediated = bool(optional(row, "mdev", flag))
        mappings[trait(kind, fields.name(row.get("id")))] = DeviceMapping(
            devices,
            moves_live=bool(optional(row, "live-migration-capable", flag)),
            mediated=mediated,
            exclusive=kind != "dir" and not mediated,
        )
    return mappings


def parse_mapping_file(kind: str, text: str, source: str) -> dict[str, DeviceMapping]:
    """Parse one of the files, in which a line with only a name begins a mapping."""
    found: dict[str, DeviceMapping] = {}
    row: dict[str, Any] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (words := line.split(None, 1)) or words[0].startswith("#"):
            continue
        key, value = words[0].lower(), words[1].strip() if words[1:] else "1"
        try:
            if not words[1:] and not line[0].isspace():
                row = {"id": words[0], "map": []}
            elif not row:
                raise InvalidInput("expected the name of a mapping, alone on its line")
            elif key == "map":
                row[key].append(value)
            elif key != "id":
                row[key] = value
            found |= parse_mappings(kind, [row])
        except InvalidInput as error:
            raise InvalidInput(f"{source}: line {number}: {error}") from None
    return found
