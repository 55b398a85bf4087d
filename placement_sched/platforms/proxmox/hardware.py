"""What only a node itself can tell: its CPU, its bridges, and its free mediated devices."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from placement_sched.model import fields
from placement_sched.platforms.proxmox.values import optional, rows

# The host label that holds the model.
CPU_MODEL = "cpu-model"


class Hardware(NamedTuple):
    """None is unknown."""

    cpu_model: str | None = None
    bridges: frozenset[str] | None = None


# By node and mapping, how many more devices of each mediated type can be made.
Mediated = Mapping[tuple[str, str], Mapping[str, int]]


def parse_cpu_model(answer: Any) -> str | None:
    """Parse the answer of `/nodes/NODE/status`."""
    cpu = optional(fields.mapping(answer), "cpuinfo", fields.mapping) or {}
    return " ".join((optional(cpu, "model", fields.text) or "").split()) or None


def parse_bridges(answer: Any) -> frozenset[str]:
    """Parse the answer of `/nodes/NODE/network`. SDN's virtual networks are bridges too."""
    kinds = ("bridge", "OVSBridge", "vnet", None)
    return frozenset(fields.name(r.get("iface")) for r in rows(answer) if r.get("type") in kinds)


def parse_mediated(answer: Any) -> dict[str, int]:
    """Parse the answer of `/nodes/NODE/hardware/pci/DEVICE/mdev`."""
    count = fields.integer(0, 10**6)
    return {fields.name(r.get("type")): optional(r, "available", count) or 0 for r in rows(answer)}
