"""A guest's volumes, and whether Proxmox can copy a local one to another node."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from placement_sched.model import fields
from placement_sched.platforms.proxmox.inventory import Guest, StorageKind
from placement_sched.platforms.proxmox.values import flag, optional, properties, rows, size

VOLUME_KEY = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|unused|mp)\d+|rootfs|vmstate")
# A linked clone is named for its base, then for itself: `base-100-disk-0/vm-101-disk-0`.
_LINKED_CLONE = re.compile(r"(.*\bbase(?:vol)?-\d+-[^/]+)/.")
_OWNER = re.compile(r"\b(?:vm|subvol)-(\d+)-[^/]*$")
# By type of storage, the formats in which it sends and takes a volume that is copied offline.
STREAMS = {
    "dir": ("raw", "qcow2", "subvol"),
    "btrfs": ("raw", "subvol"),
    "zfspool": ("zfs",),
    "lvmthin": ("raw",),
    "lvm": ("raw",),
}


@dataclass(frozen=True)
class Volume:
    """A disk, a CD image or a mount point. Its `id` is `STORAGE:NAME`, or a path on the node."""

    id: str
    size: int = 0
    cdrom: bool = False
    # Whether the guest needs it to start, which an unused disk or a snapshot's is not.
    attached: bool = True
    marked_shared: bool = False
    replicable: bool = True
    in_snapshot: bool = False
    # The memory that a snapshot saved, which Proxmox can always copy.
    is_memory: bool = False
    is_tpm: bool = False

    def set_aside(self, *, in_snapshot: bool) -> "Volume":
        return replace(self, attached=False, in_snapshot=in_snapshot)

    def stream(self, guest: Guest, plugin: str | None) -> str | None:
        """The format in which it is copied, or None if QEMU mirrors it, which converts any."""
        if guest.is_running_vm and self.attached and not (self.is_tpm or self.is_cloud_init):
            return None
        if plugin == "zfspool":
            return "zfs"
        if self.id.endswith((".qcow2", ".vmdk")):
            return "qcow2"
        return "subvol" if "subvol" in self.id else "raw"

    @property
    def storage(self) -> str | None:
        name, colon, _ = self.id.partition(":")
        return name if colon and not name.startswith("/") else None

    @property
    def is_cloud_init(self) -> bool:
        return bool(re.search(r"vm-\d+-cloudinit", self.id))

    @property
    def base(self) -> str | None:
        """The id of the template's volume that this one is a linked clone of."""
        return found[1] if (found := _LINKED_CLONE.match(self.id)) else None


def configured_volumes(config: Mapping[str, Any], *, snapshots: bool) -> Iterator[Volume]:
    for key in sorted(filter(VOLUME_KEY.fullmatch, config)):
        given, attached = properties(config[key], "file"), not key.startswith("unused")
        if (name := given.get("file") or given.get("volume", "none")) != "none":
            yield Volume(
                name,
                optional(given, "size", size) or 0,
                cdrom=given.get("media") == "cdrom",
                attached=attached,
                marked_shared=bool(optional(given, "shared", flag)),
                replicable=optional(given, "replicate", flag) is not False,
                in_snapshot=snapshots and attached,
                is_memory=key == "vmstate",
                is_tpm=key.startswith("tpmstate"),
            )


def checked_volumes(check: Mapping[str, Any], configured: Mapping[str, Volume]) -> Iterator[Volume]:
    """The volumes that Proxmox's migration check calls local, with what it adds about them."""
    for row in rows(check.get("local_disks")):
        name = fields.text(row.get("volid"))
        attached = optional(row, "is_attached", flag) is not False and not row.get("is_unused")
        volume = configured.get(name) or Volume(name, 0, bool(row.get("cdrom")), attached)
        # Only an answer that has `is_attached` is sure to list the snapshots too.
        presumed = volume.in_snapshot and "is_attached" not in row
        yield replace(
            volume,
            size=volume.size or optional(row, "size", size) or 0,
            in_snapshot=presumed or bool(row.get("referenced_in_snapshot")),
            is_memory=bool(row.get("is_vmstate")),
        )


def copy_obstacle(
    volume: Volume, guest: Guest, storage: StorageKind | None, *, replicated: bool
) -> str | None:
    """Why Proxmox would refuse to copy this local volume, or None."""
    plugin = storage.plugin if storage else None
    if volume.base:
        return "is a linked clone"
    if (owner := _OWNER.search(volume.id)) and int(owner[1]) != guest.vmid:
        return f"belongs to guest {owner[1]}"
    if plugin is not None and plugin not in STREAMS:
        return f"is on a storage of type {plugin}, which Proxmox cannot copy"
    if plugin is not None and (stream := volume.stream(guest, plugin)) not in (
        None,
        *STREAMS[plugin],
    ):
        return f"is a {stream} volume on {plugin}, which Proxmox cannot copy offline"
    if not volume.in_snapshot or volume.is_memory:
        return None
    if guest.is_running_vm and not (replicated and volume.replicable):
        return "has a snapshot and is not replicated"
    qcow2 = volume.id.endswith(".qcow2") and plugin in ("dir", "btrfs")
    return (
        None if qcow2 or plugin in ("zfspool", "btrfs") else "has a snapshot that cannot be copied"
    )
