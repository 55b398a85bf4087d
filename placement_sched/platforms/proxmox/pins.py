"""Work out what ties a guest to its node, or to some nodes: its disks, devices and scripts."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from placement_sched.model import fields
from placement_sched.platforms.proxmox.inventory import Guest, StorageKind
from placement_sched.platforms.proxmox.mappings import DeviceMapping
from placement_sched.platforms.proxmox.values import cores, items, optional, properties, trait
from placement_sched.platforms.proxmox.volumes import (
    VOLUME_KEY,
    Volume,
    checked_volumes,
    configured_volumes,
    copy_obstacle,
)

_DEVICE_KEY = re.compile(r"(hostpci|usb|serial|parallel|virtiofs|dev)\d+|ivshmem")
_NETWORK_KEY = re.compile(r"net\d+")
_OTHER_KEYS = ("hookscript", "cicustom", "lxc", "cpu", "cpulimit", "cores", "parent")
_ENCRYPTION = ("amd-sev", "intel-tdx")
COPY_ADVICE = "copy_local_disks or replication would let it move"
_MADE_ANEW = ("socket", "spice")
_ON_EVERY_NODE = ("/dev/net", "/dev/fuse", "/dev/null", "/bin/", "/usr/bin/", "/usr/share/lxc/")
_RAW_PATH_KEYS = ("lxc.mount.", "lxc.hook.", "lxc.include", "lxc.seccomp.profile")
_RAW_DEVICE = re.compile(r"[cb] +(?!10:200\b|10:229\b)")  # but for tun and fuse


@dataclass(frozen=True)
class PinContext:
    """The facts and options, beyond a guest's own configuration, that decide what pins it."""

    storages: Mapping[str, StorageKind]
    mappings: Mapping[str, DeviceMapping]
    # By guest that has a replication job, whether one of its copies is fit to move to.
    replicated: Mapping[str, bool]
    copy_local_disks: bool
    on_every_node: tuple[str, ...]


@dataclass
class GuestDetail:
    """What a guest's configuration tells. Reasons go by volume or configuration key."""

    # Why it can run nowhere else.
    anchors: dict[str, str] = field(default_factory=dict)
    # Why it cannot be migrated, though it could restart wherever its data is.
    pins: dict[str, str] = field(default_factory=dict)
    # Why it can move only with a restart.
    restarts: dict[str, str] = field(default_factory=dict)
    requires: set[str] = field(default_factory=set)
    # By trait, how many devices of a mapping it takes for itself.
    devices: Counter[str] = field(default_factory=Counter)
    # By trait and type, how many mediated devices it takes.
    mediated: Counter[tuple[str, str]] = field(default_factory=Counter)
    local_disks: list[Volume] = field(default_factory=list)
    # They hold no data, but a migration copies them too.
    local_cloud_init: list[Volume] = field(default_factory=list)
    bridges: set[str] = field(default_factory=set)
    # In lower case, such as `host`. It is empty for Proxmox's default.
    cpu_type: str = ""
    # Thousandths of a core; 0 for a container without a limit.
    cpu: int | None = None
    # By volume, its storage, if nothing tells whether that is shared.
    unlisted: dict[str, str] = field(default_factory=dict)
    # By node, the unlisted storages that Proxmox's own check finds there.
    traits: dict[str, set[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class GuestAnswers:
    """What Proxmox says of one guest. Each is empty if it was not asked for or not given."""

    config: Mapping[str, Any]
    # Proxmox's own migration check.
    check: Mapping[str, Any]
    has_snapshots: bool = False
    # Those that only a snapshot or a pending change names. The check knows them too.
    other_volumes: tuple[Volume, ...] = ()


def is_of_use(key: str) -> bool:
    """Whether we keep this key of a configuration. Others may hold passwords and keys."""
    patterns = (VOLUME_KEY, _DEVICE_KEY, _NETWORK_KEY)
    return key in (*_ENCRYPTION, *_OTHER_KEYS) or any(each.fullmatch(key) for each in patterns)


def guest_detail(guest: Guest, answers: GuestAnswers, context: PinContext) -> GuestDetail:
    return _Inspection(guest, context).run(answers)


class _Inspection:
    def __init__(self, guest: Guest, context: PinContext) -> None:
        self._guest, self._context = guest, context
        self._running = guest.status != "stopped"
        self._detail = GuestDetail()
        self._mapped: set[str] = set()
        self._could_be_copied: set[str] = set()

    def run(self, answers: GuestAnswers) -> GuestDetail:
        config, check, detail = answers.config, answers.check, self._detail
        snapshots = answers.has_snapshots or "parent" in config
        configured = configured_volumes(config, snapshots=snapshots)
        volumes = {v.id: v for v in (*answers.other_volumes, *configured)}
        self._read_config(config)
        # The check also knows the volumes of snapshots, and obstacles newer than this code.
        local = {v.id: v for v in checked_volumes(check, volumes)}
        self._read_check(check)
        # Some releases of version 8 judge the nodes only for a stopped VM.
        judged = check.get("allowed_nodes") is not None
        for name, volume in (volumes | local).items():
            self._volume(volume, name in local, judged and not volume.marked_shared)
        self._read_nodes(check, judged)
        for name, storage in detail.unlisted.items():
            detail.pins[name] = f"{name} is on a storage that is not listed"
            if not detail.traits:  # nobody knows which nodes have it
                detail.requires.discard(trait("storage", storage))
        if detail.pins and detail.pins.keys() == self._could_be_copied and not detail.anchors:
            detail.pins["advice"] = COPY_ADVICE
        return detail

    def _read_config(self, config: Mapping[str, Any]) -> None:
        for key, value in sorted(config.items()):
            if _DEVICE_KEY.fullmatch(key):
                self._device(key, properties(value, "host"))
            elif _NETWORK_KEY.fullmatch(key):
                self._detail.bridges.update(
                    filter(None, [properties(value, "model").get("bridge")])
                )
            elif key == "cpu":
                self._detail.cpu_type = properties(value, "cputype").get("cputype", "").lower()
            elif key in _ENCRYPTION and self._running:
                self._detail.restarts[key] = f"encrypted memory ({key})"
            elif key in ("hookscript", "cicustom"):
                for volume in properties(value, "file").values():
                    self._snippet(key, volume)
            elif key == "lxc":
                self._raw_entries(fields.each(lambda pair: fields.each(fields.text, pair), value))
        if config and self._guest.is_container:
            # As the HA scheduler counts it. The list of guests prefers `cores`.
            sizes = (optional(config, key, cores) for key in ("cpulimit", "cores"))
            self._detail.cpu = next(filter(None, sizes), 0)

    def _read_check(self, check: Mapping[str, Any]) -> None:
        detail = self._detail
        for key, mapped in fields.mapping(check.get("mapped-resource-info") or {}).items():
            name = optional(fields.mapping(mapped), "name", fields.name)
            if name and key not in self._mapped:
                self._device(key, {"mapping": name, "dirid": name})
        # The list repeats mapped devices, and sums all virtiofs shares up in one more entry.
        known = {*self._mapped, *detail.anchors, *detail.restarts, "virtiofs"}
        for key in items(check.get("local_resources") or ()):
            if key not in known:
                only_live = key in _ENCRYPTION or key.startswith("clipboard")
                (detail.restarts if only_live else detail.anchors)[key] = f"local resource {key}"

    def _read_nodes(self, check: Mapping[str, Any], judged: bool) -> None:
        detail = self._detail
        lacking = {
            node: _storages(items(fields.mapping(obstacles).get("unavailable_storages") or ()))
            for node, obstacles in fields.mapping(check.get("not_allowed_nodes") or {}).items()
        }
        detail.requires.update(*lacking.values())
        needed = {name for name in detail.requires if name.startswith("storage:")}
        if judged and (needed := needed - _storages(self._context.storages)):
            for node in (self._guest.node, *items(check["allowed_nodes"]), *lacking):
                detail.traits[node] = needed - lacking.get(node, set())

    def _volume(self, volume: Volume, called_local: bool, cleared: bool) -> None:
        """`called_local` and `cleared` are what Proxmox's own check says of it."""
        detail, context = self._detail, self._context
        if volume.storage is None:
            if not volume.marked_shared:  # Proxmox honours `shared=1` only here, on a path
                kind = "bind mount" if self._guest.is_container else "host device"
                detail.anchors[volume.id] = f"{kind} {volume.id}"
            return
        detail.requires.add(trait("storage", volume.storage))
        storage = context.storages.get(volume.storage)
        if storage is None and not called_local:
            if not cleared:
                detail.unlisted[volume.id] = volume.storage
        elif storage and storage.shared:
            pass
        elif volume.is_cloud_init:
            detail.local_cloud_init.append(volume)
        elif volume.cdrom:
            detail.anchors[volume.id] = f"local CD image {volume.id}"
        else:
            detail.local_disks.append(volume)
            replicated = self._guest.id in context.replicated
            # Only the changes since the last run are sent to a replica.
            has_copy = context.replicated.get(self._guest.id) and volume.replicable
            if why := copy_obstacle(volume, self._guest, storage, replicated=replicated):
                detail.pins[volume.id] = f"local disk {volume.id} {why}"
            elif not (context.copy_local_disks or has_copy):
                detail.pins[volume.id] = f"local disk {volume.id}"
                self._could_be_copied.add(volume.id)

    def _device(self, key: str, given: Mapping[str, str]) -> None:
        detail = self._detail
        kind = {"hostpci": "pci", "virtiofs": "dir"}.get(stem := key.rstrip("0123456789"), stem)
        device = given.get("dirid") or given.get("path") or given.get("host", "")
        if name := device if kind == "dir" else given.get("mapping"):
            self._mapped.add(key)
            detail.requires.add(needed := trait(kind, name))
            mapping = self._context.mappings.get(needed)
            if "mdev" in given:
                detail.mediated[needed, given["mdev"]] += 1
            elif mapping and mapping.exclusive:
                detail.devices[needed] += 1
            if self._running and not (mapping and mapping.moves_live):
                detail.restarts[key] = f"{key} ({name}) cannot move while it runs"
        # Proxmox refuses a VM's device whatever the target has, and checks none of a container's.
        elif device.lower() not in _MADE_ANEW and not (kind == "dev" and self._everywhere(device)):
            detail.anchors[key] = f"passthrough device {key}"

    def _snippet(self, key: str, volume: str) -> None:
        """Proxmox migrates a guest without its snippets, and the guest then fails to start."""
        name = volume.partition(":")[0]
        storage = self._context.storages.get(name)
        if self._everywhere(volume):
            return
        self._detail.requires.add(trait("storage", name))
        if storage is None:
            self._detail.unlisted[volume] = name
        elif not storage.shared:
            self._detail.anchors[volume] = f"local {key} {volume}"

    def _raw_entries(self, entries: Iterable[tuple[str, ...]]) -> None:
        """Proxmox checks none of the `lxc.*` lines that name something on the node."""
        pairs = [(entry[0], entry[-1].strip()) for entry in entries if entry]
        mounts = [value for key, value in pairs if key == "lxc.mount.entry"]
        # A device that is both allowed and mounted is judged by its path.
        by_path = any(m.startswith("/dev/") and not m.startswith(_ON_EVERY_NODE) for m in mounts)
        for key, value in pairs:
            if key.startswith(_RAW_PATH_KEYS):
                value = value.partition(" ")[0]
                local = value.startswith("/") and not self._everywhere(value)
            elif key.endswith(".devices.allow"):
                local = not by_path and bool(_RAW_DEVICE.match(value))
            else:
                local = key.startswith("lxc.net.") and value == "phys"
            if local:
                self._detail.anchors[f"{key} {value}"] = f"raw entry {key}: {value}"

    def _everywhere(self, name: str) -> bool:
        return name.startswith((*_ON_EVERY_NODE, *self._context.on_every_node))


def _storages(names: Iterable[str]) -> set[str]:
    return {trait("storage", name) for name in names}
