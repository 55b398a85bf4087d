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
# Nova turns these settings into traits.
_IMPLIED = {
    ("hw:virtio_packed_ring", "true"): "COMPUTE_NET_VIRTIO_PACKED",
    ("hw:ephemeral_encryption", "true"): "COMPUTE_EPHEMERAL_ENCRYPTION",
    ("hw:firmware_stateless", "true"): "COMPUTE_SECURITY_STATELESS_FIRMWARE",
    ("hw:maxphysaddr_mode", "passthrough"): "COMPUTE_ADDRESS_SPACE_PASSTHROUGH",
    ("hw:maxphysaddr_mode", "emulate"): "COMPUTE_ADDRESS_SPACE_EMULATED",
    ("hw:pci_numa_affinity_policy", "socket"): "COMPUTE_SOCKET_PCI_NUMA_AFFINITY",
    ("hw:sound_model", "virtio"): "COMPUTE_SOUND_MODEL_VIRTIO",
    ("os:secure_boot", "required"): "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
}
# And these, if nova.conf says so. The trait's name ends in the setting's value.
_PERHAPS_IMPLIED = {
    "disk_format": "COMPUTE_IMAGE_TYPE",
    "hw_cdrom_bus": "COMPUTE_STORAGE_BUS",
    "hw_disk_bus": "COMPUTE_STORAGE_BUS",
    "hw_video_model": "COMPUTE_GRAPHICS_MODEL",
    "hw_vif_model": "COMPUTE_NET_VIF_MODEL",
    "hw_emulation_architecture": "COMPUTE_ARCH",
}
_NUMA = "which pinned cores, NUMA cells and huge pages are free"
_CAPABILITIES = "the host capabilities that a flavor asks for"
# Nova takes these keys for capabilities even without that word before them.
_UNSCOPED = re.compile(r"host|(hypervisor|free|vcpus|total_usable)_\w+|num_(instances|io_ops)")
# By the start of a key: what Nova then checks, and no API shows. Harmless values follow.
_HIDDEN = {
    "hw:cpu_policy": _NUMA,
    "hw:numa_nodes": _NUMA,
    "hw:mem_page_size": _NUMA,
    "hw:pmem": _NUMA,
    "resources:PCPU": _NUMA,
    "pci_passthrough:alias": "which PCI devices are free",
    "accel:device_profile": "which accelerators are free",
    "capabilities:": _CAPABILITIES,
    "hw:tpm_version": "whether the secret of a virtual TPM can follow its server",
}
_HARMLESS = ("shared", "0", "")


def specs_of(extra_specs: Specs, image: Specs) -> dict[str, str]:
    """A flavor's extra specs, and the properties of an image that mean the same."""
    alike = {
        re.sub("^(hw|os)_", r"\1:", key): str(value)
        for key, value in image.items()
        if key.startswith(("hw_", "os_")) or (key.startswith("trait:") and value == "required")
    }
    return alike | dict(extra_specs)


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
    asked = {"MEM_ENCRYPTION_CONTEXT": 1} if as_truth(specs.get("hw:mem_encryption")) else {}
    for key, value in specs.items():
        if (found := _RESOURCE.fullmatch(key)) and str(value).isdecimal():
            asked[found[2]] = asked.get(found[2], 0) + int(value)
    return ours({cls: amount for cls, amount in (amounts | asked).items() if amount})


def traits_of(specs: Specs) -> set[str]:
    """The traits that a host must have, and with `!` those that it must not."""
    traits = set()
    for key, value in specs.items():
        if implied := _IMPLIED.get((key, "true" if as_truth(value) else str(value))):
            traits.add(implied)
        if (found := _TRAIT.fullmatch(key)) and value in ("required", "forbidden"):
            traits.add(found[2] if value == "required" else f"!{found[2]}")
    return traits


def optional_traits_of(image: Specs) -> set[str]:
    """The traits that an image needs where Nova checks its format and its devices."""
    names = (f"{start}_{image[key]}" for key, start in _PERHAPS_IMPLIED.items() if key in image)
    return {name.replace("-", "_").upper() for name in names}


def hidden_by(specs: Specs) -> Iterator[str]:
    """Yield what Nova would check for these specs that we cannot see."""
    for key, value in specs.items():
        if value not in _HARMLESS:
            yield from (what for start, what in _HIDDEN.items() if key.startswith(start))
        if _UNSCOPED.fullmatch(key):
            yield _CAPABILITIES
        if (found := _TRAIT.fullmatch(key)) and found[1]:
            yield "which provider would meet each numbered request group"
