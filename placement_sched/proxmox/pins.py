"""What ties a guest to its node, or to some nodes: its disks and devices."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from placement_sched.model import fields
from placement_sched.proxmox.build import Detail, trait
from placement_sched.proxmox.inventory import Guest
from placement_sched.proxmox.values import cores, items, optional, properties

_VOLUME_KEY = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|unused|mp)\d+|rootfs")
_DEVICE_KEY = re.compile(r"(hostpci|usb|serial|parallel|virtiofs|dev)\d+|ivshmem")
_ENCRYPTION = ("amd-sev", "intel-tdx")
# The target makes its own.
_ON_EVERY_NODE = ("socket", "spice", "/dev/net/tun", "/dev/fuse")


@dataclass(frozen=True)
class PinFacts:
    """The facts about the cluster that decide what pins."""

    # By storage, whether it is shared.
    shared: Mapping[str, bool]
    copy_local_disks: bool
    # Whether the device of a mapping's trait can move while its VM runs.
    moves_live: Callable[[str], bool]


class Pins:
    """Collects what a guest's configuration, and Proxmox's own check, hold against a move."""

    def __init__(self, guest: Guest, site: PinFacts) -> None:
        self._guest, self._site = guest, site
        self._running = guest.status != "stopped"
        # By volume or key, so that two sources name one obstacle once.
        self._reasons: dict[str, str] = {}
        self._requires: set[str] = set()
        self._cpu: int | None = None
        self._mapped: set[str] = set()
        # By volume, its storage, if nothing tells whether that is shared.
        self.unlisted: dict[str, str] = {}
        # By node, the unlisted storages that Proxmox's own check finds there.
        self.traits: dict[str, set[str]] = {}

    def detail(self) -> Detail:
        unsure = (f"{volume} is on a storage that is not listed" for volume in self.unlisted)
        return Detail([*self._reasons.values(), *unsure], self._requires, self._cpu)

    def read_config(self, config: Mapping[str, Any]) -> None:
        for key, value in sorted(config.items()):
            if _VOLUME_KEY.fullmatch(key):
                given = properties(value, "file")
                if not optional(given, "shared", fields.boolean):
                    volume = given.get("file") or given.get("volume", "none")
                    self._volume(volume, cdrom=given.get("media") == "cdrom")
            elif _DEVICE_KEY.fullmatch(key):
                self._device(key, properties(value, "host"))
            elif key in _ENCRYPTION and self._running:
                self._reasons[key] = f"encrypted memory ({key})"
        if self._guest.is_container:
            # As the HA scheduler counts it. The list of guests prefers `cores`.
            sizes = (optional(config, key, cores) for key in ("cpulimit", "cores"))
            self._cpu = next(filter(None, sizes), 0)

    def read_preconditions(self, answer: Mapping[str, Any]) -> None:
        """This also knows the volumes of snapshots, and obstacles newer than this code."""
        for disk in fields.each(fields.mapping, answer.get("local_disks") or ()):
            self._volume(fields.text(disk.get("volid")), cdrom=bool(disk.get("cdrom")), local=True)
        for key, mapped in fields.mapping(answer.get("mapped-resource-info") or {}).items():
            if name := optional(fields.mapping(mapped), "name", fields.name):
                self._device(key, {"mapping": name, "dirid": name})
        for key in items(answer.get("local_resources") or ()):
            # The list has mapped devices even for a stopped VM, which they do not hold.
            if self._running or key not in self._mapped:
                self._reasons.setdefault(key, f"local resource {key}")
        self._read_nodes(answer)

    def _read_nodes(self, answer: Mapping[str, Any]) -> None:
        lacking = {
            node: _storages(items(fields.mapping(obstacles).get("unavailable_storages") or ()))
            for node, obstacles in fields.mapping(answer.get("not_allowed_nodes") or {}).items()
        }
        self._requires.update(*lacking.values())
        # Some releases of version 8 judge the nodes only for a stopped VM.
        if answer.get("allowed_nodes") is None:
            return
        self.unlisted.clear()  # what the check does not call local is shared
        needed = {name for name in self._requires if name.startswith("storage:")}
        needed -= _storages(self._site.shared)
        for node in (self._guest.node, *items(answer["allowed_nodes"]), *lacking):
            self.traits[node] = needed - lacking.get(node, set())

    def _volume(self, volume: str, *, cdrom: bool, local: bool = False) -> None:
        if volume == "none":
            return
        storage, colon, name = volume.partition(":")
        if volume.startswith("/") or not colon:
            kind = "bind mount" if self._guest.is_container else "host device"
            self._reasons[volume] = f"{kind} {volume}"
            return
        self._requires.add(trait("storage", storage))
        shared = self._site.shared.get(storage, False if local else None)
        if shared is None:
            self.unlisted[volume] = storage
        elif shared or re.search(r"vm-\d+-cloudinit", name):
            pass  # a cloud-init image is made again on the target
        elif cdrom:
            self._reasons[volume] = f"local CD image {volume}"
        elif not self._site.copy_local_disks:
            self._reasons[volume] = f"local disk {volume}"

    def _device(self, key: str, given: Mapping[str, str]) -> None:
        kind = {"hostpci": "pci", "virtiofs": "dir"}.get(stem := key.rstrip("0123456789"), stem)
        device = given.get("dirid") or given.get("path") or given.get("host", "")
        mapping = device if kind == "dir" else given.get("mapping")
        if mapping:
            self._mapped.add(key)
            self._requires.add(needed := trait(kind, mapping))
            if self._running and not self._site.moves_live(needed):
                self._reasons[key] = f"{key} ({mapping}) cannot move while it runs"
        elif device.lower() not in _ON_EVERY_NODE:
            self._reasons[key] = f"passthrough device {key}"


def _storages(names: Iterable[str]) -> set[str]:
    return {trait("storage", name) for name in names}
