"""What a flavor and an image ask of a host."""

import math
import re
from collections.abc import Iterator, Mapping

from placement_sched.platforms.openstack.api import Json
from placement_sched.stores.placement.consumers import ours
from placement_sched.support.specs import as_truth

Specs = Mapping[str, str]

_TRAIT = re.compile(r"trait([\w-]*):(\w+)")
_RESOURCE = re.compile(r"resources([\w-]*):(\w+)")
# Nova's request filters turn these settings into traits.
_IMPLIED = {
    "hw:virtio_packed_ring": "COMPUTE_NET_VIRTIO_PACKED",
    "hw:ephemeral_encryption": "COMPUTE_EPHEMERAL_ENCRYPTION",
}
_NUMA = "which pinned cores, NUMA cells and huge pages are free"
# By the start of a key: what Nova then checks, and no API shows. Harmless values follow.
_HIDDEN = {
    "hw:cpu_policy": _NUMA,
    "hw:numa_nodes": _NUMA,
    "hw:mem_page_size": _NUMA,
    "hw:pmem": _NUMA,
    "resources:PCPU": _NUMA,
    "pci_passthrough:alias": "which PCI devices are free",
    "accel:device_profile": "which accelerators are free",
    "capabilities:": "the host capabilities that a flavor asks for",
    "hw:tpm_version": "whether the secret of a virtual TPM can follow its server",
}
_HARMLESS = ("shared", "0", "")


def specs_of(flavor: Json, image: Specs) -> dict[str, str]:
    """A flavor's extra specs, and the properties of an image that mean the same."""
    alike = {
        key.replace("hw_", "hw:", 1): str(value)
        for key, value in image.items()
        if key.startswith(("hw_", "trait:"))
    }
    return alike | dict(flavor["extra_specs"])


def demand_of(flavor: Json, *, on_volume: bool) -> dict[str, int]:
    """What Nova would book in Placement for it."""
    swap = math.ceil(int(flavor.get("swap") or 0) / 1024)
    ephemeral = flavor.get("ephemeral") or flavor.get("OS-FLV-EXT-DATA:ephemeral") or 0
    specs = flavor["extra_specs"]
    amounts = {
        "PCPU" if specs.get("hw:cpu_policy") == "dedicated" else "VCPU": flavor["vcpus"],
        "MEMORY_MB": flavor["ram"],
        "DISK_GB": (0 if on_volume else flavor["disk"]) + ephemeral + swap,
    }
    asked: dict[str, int] = {}
    for key, value in specs.items():
        if (found := _RESOURCE.fullmatch(key)) and str(value).isdecimal():
            asked[found[2]] = asked.get(found[2], 0) + int(value)
    return ours({cls: amount for cls, amount in (amounts | asked).items() if amount})


def traits_of(specs: Specs) -> set[str]:
    """The traits that a host must have, and with `!` those that it must not."""
    traits = {trait for key, trait in _IMPLIED.items() if as_truth(specs.get(key))}
    for key, value in specs.items():
        if (found := _TRAIT.fullmatch(key)) and value in ("required", "forbidden"):
            traits.add(found[2] if value == "required" else f"!{found[2]}")
    return traits


def hidden_by(specs: Specs) -> Iterator[str]:
    """Yield what Nova would check for these specs that we cannot see."""
    for key, value in specs.items():
        if value not in _HARMLESS:
            yield from (what for start, what in _HIDDEN.items() if key.startswith(start))
        if (found := _TRAIT.fullmatch(key)) and found[1]:
            yield "which provider would meet each numbered request group"
