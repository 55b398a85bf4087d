"""What only a node itself can tell: its CPU, its bridges, and its free mediated devices."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from placement_sched.model import fields
from placement_sched.platforms.proxmox.values import optional, rows

# Host labels.
CPU_MODEL, CPU_VENDOR = "cpu-model", "cpu-vendor"
# The CPU types that both vendors offer, each with the flags that a node needs to start it.
CPU_LEVELS = {
    "x86-64-v2": {"sse4_2"},
    "x86-64-v2-aes": {"sse4_2", "aes"},
    "x86-64-v3": {"avx2", "aes"},
    "x86-64-v4": {"avx512f", "aes"},
}
_ANY_VENDOR = ("x86-64-", "kvm", "qemu", "custom-")


class Cpu(NamedTuple):
    model: str
    # The `CPU_LEVELS` that it is known to lack a flag for.
    lacks: frozenset[str]

    @property
    def labels(self) -> dict[str, str]:
        vendor = re.search("Intel|AMD", self.model)
        return {CPU_MODEL: self.model} | ({CPU_VENDOR: vendor[0]} if vendor else {})


class Hardware(NamedTuple):
    """None is unknown."""

    cpu: Cpu | None = None
    bridges: frozenset[str] | None = None


# By node and mapping, how many more devices of each mediated type can be made.
Mediated = Mapping[tuple[str, str], Mapping[str, int]]


def live_within(cpu_type: str, own: Cpu | None) -> str | None:
    """The label that two nodes must share for a VM of this CPU type to move live between them."""
    if cpu_type in ("host", "max"):
        return CPU_MODEL
    is_of_one_vendor = cpu_type and not cpu_type.startswith(_ANY_VENDOR)
    return CPU_VENDOR if is_of_one_vendor and own and CPU_VENDOR in own.labels else None


def parse_cpu(answer: Any) -> Cpu | None:
    """Parse the answer of `/nodes/NODE/status`."""
    cpu = optional(fields.mapping(answer), "cpuinfo", fields.mapping) or {}
    model = " ".join((optional(cpu, "model", fields.text) or "").split())
    flags = set(str(cpu.get("flags") or "").split())
    lacks = frozenset(level for level, needed in CPU_LEVELS.items() if flags and needed - flags)
    return Cpu(model, lacks) if model else None


def parse_bridges(answer: Any) -> frozenset[str]:
    """Parse the answer of `/nodes/NODE/network`. SDN's virtual networks are bridges too."""
    kinds = ("bridge", "OVSBridge", "vnet", None)
    return frozenset(fields.name(r.get("iface")) for r in rows(answer) if r.get("type") in kinds)


def parse_mediated(answer: Any) -> dict[str, int]:
    """Parse the answer of `/nodes/NODE/hardware/pci/DEVICE/mdev`."""
    count = fields.integer(0, 10**6)
    return {fields.name(r.get("type")): optional(r, "available", count) or 0 for r in rows(answer)}
