"""Resource mappings: PCI devices, USB devices and folders that have one name on several nodes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from placement_sched.model import fields
from placement_sched.platforms.proxmox.values import flag, optional, properties, rows, trait

KINDS = ("pci", "usb", "dir")


@dataclass(frozen=True)
class DeviceMapping:
    # By node, how many devices it has.
    devices: Mapping[str, int]
    moves_live: bool
    # Whether each device serves one guest. A folder serves any number, and the number that a
    # mediated device serves is not in the answer.
    exclusive: bool


def parse_mappings(kind: str, answer: Any) -> dict[str, DeviceMapping]:
    """Parse the answer of `/cluster/mapping/KIND`. The keys are traits, such as `pci:gpu`."""
    mappings = {}
    for row in rows(answer):
        entries = fields.each(fields.text, row.get("map") or ())
        mappings[trait(kind, fields.name(row.get("id")))] = DeviceMapping(
            Counter(properties(entry, "path").get("node", "") for entry in entries),
            moves_live=bool(optional(row, "live-migration-capable", flag)),
            exclusive=kind != "dir" and not optional(row, "mdev", flag),
        )
    return mappings
