"""Parse the rows of `/cluster/resources`: nodes, guests and storages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.cluster import MAX_HOSTS, MAX_ITEMS
from placement_sched.model.fields import FieldError
from placement_sched.platforms.proxmox.values import (
    cores,
    flag,
    items,
    node_name,
    optional,
    size,
    unwrapped,
    word,
)
from placement_sched.support.wording import counted, quoted

FULL_DUMP = "pvesh get /cluster/resources --output-format json"
RESOURCES = ("cluster", "resources")
_PREFIXES = {"qemu": "vm", "lxc": "ct"}
_DISKS = frozenset({"images", "rootdir"})
_vmid = fields.integer(1, 999_999_999)


class Figures(NamedTuple):
    """Thousandths of a core, and bytes. A figure that the row lacks is None."""

    cpu: int | None
    memory: int | None
    used_cpu: int | None
    used_memory: int | None


class ProxmoxNode(NamedTuple):
    name: str
    status: str
    ha_state: str | None
    arch: str | None
    figures: Figures

    @property
    def has_figures(self) -> bool:
        return bool(self.figures.cpu and self.figures.memory)


class Guest(NamedTuple):
    id: str
    node: str
    status: str
    ha_state: str | None
    lock: str | None
    template: bool
    name: str | None
    pool: str | None
    tags: tuple[str, ...]
    figures: Figures

    @property
    def is_container(self) -> bool:
        return self.id.startswith("ct:")

    @property
    def is_running_vm(self) -> bool:
        """Whether a migration of it is a live one."""
        return not self.is_container and self.status != "stopped" and not self.template

    @property
    def vmid(self) -> int:
        return int(self.id[3:])

    @property
    def path(self) -> tuple[str, ...]:
        """The guest's path in the API."""
        return "nodes", self.node, "lxc" if self.is_container else "qemu", str(self.vmid)


class StorageKind(NamedTuple):
    """What a storage is, which is the same on every node."""

    shared: bool
    # Such as `zfspool`; None if the row does not say.
    plugin: str | None
    # Whose disks it takes: `images` are those of VMs, and `rootdir` those of containers.
    content: frozenset[str]


class Space(NamedTuple):
    """The bytes of a storage, as one node sees them."""

    size: int
    free: int


@dataclass
class Inventory:
    nodes: dict[str, ProxmoxNode] = field(default_factory=dict)
    guests: dict[str, Guest] = field(default_factory=dict)
    storages: dict[str, StorageKind] = field(default_factory=dict)
    # By node, the storages that it can use now. Only those for guests' disks have a `Space`.
    mounted: dict[str, dict[str, Space | None]] = field(default_factory=dict)

    def shares_no_disks(self) -> bool:
        """Whether storages are listed, and none of those that take guests' disks is shared."""
        for_disks = [storage for storage in self.storages.values() if storage.content]
        return bool(for_disks) and not any(storage.shared for storage in for_disks)

    def reachable(self) -> set[str]:
        """The nodes that are up. A request about any other would only wait for its time-out."""
        return {name for name, node in self.nodes.items() if node.status == "online"}


def parse_inventory(answer: Any) -> Inventory:
    """Read a whole answer, with or without its wrapper."""
    inventory = parse_rows(answer)
    if not inventory.nodes:
        raise InvalidInput(
            "it has no node rows, so no capacity is known; "
            f"take a full dump, without --type: {FULL_DUMP}"
        )
    return inventory


def parse_rows(answer: Any) -> Inventory:
    """Read any rows, skipping those that are not nodes, guests or storages."""
    rows, path = unwrapped(answer)
    if not isinstance(rows, list):
        raise FieldError(f"expected the list that `{FULL_DUMP}` prints, got {quoted(rows)}", path)
    if len(rows) > MAX_ITEMS:
        raise InvalidInput(f"over the limit of {counted(MAX_ITEMS, 'row')}")
    inventory = Inventory()
    for index, row in enumerate(rows):
        try:
            _add(inventory, row if type(row) is dict else fields.mapping(row))
        except InvalidInput as error:
            known = row.get("id") if isinstance(row, dict) else None
            owner = f"row {quoted(known)}" if known else ""
            raise fields.located(error, *path, index, owner=owner) from None
    return inventory


def _add(inventory: Inventory, row: Mapping[str, Any]) -> None:
    # An id such as `qemu/100` says what a trimmed row may leave out.
    prefix, _, rest = (optional(row, "id", fields.text) or "").partition("/")
    kind = optional(row, "type", word) or (prefix.lower() if rest else None)
    if kind is None:
        raise InvalidInput(f"'type' is missing; expected a row that `{FULL_DUMP}` prints")
    if kind != prefix and prefix in ("node", *_PREFIXES):
        # Skipped as a type from the future, the row would vanish without a word.
        raise FieldError(f"{quoted(kind)} does not fit the row's id", ("type",))
    if kind == "node":
        node = _node(row, rest)
        if inventory.nodes.setdefault(node.name, node) is not node:
            raise InvalidInput(f"node {node.name!r} is repeated")
        if len(inventory.nodes) > MAX_HOSTS:
            raise InvalidInput(f"over the limit of {counted(MAX_HOSTS, 'node')}")
    elif kind in _PREFIXES:
        guest = _guest(row, _PREFIXES[kind], rest)
        if inventory.guests.setdefault(guest.id, guest) is not guest:
            raise InvalidInput(f"{guest.id} is repeated")
    elif kind == "storage":
        name, host = optional(row, "storage", fields.name), optional(row, "node", node_name)
        if name and host:
            shared, plugin = optional(row, "shared", flag), optional(row, "plugintype", word)
            content = _DISKS & set(map(str.lower, optional(row, "content", items) or _DISKS))
            inventory.storages[name] = StorageKind(bool(shared), plugin, content)
            if optional(row, "status", word) == "available":
                inventory.mounted.setdefault(host, {})[name] = _space(row) if content else None


def _space(row: Mapping[str, Any]) -> Space | None:
    total = optional(row, "maxdisk", size)
    if not total:
        return None
    return Space(total, max(0, total - (optional(row, "disk", size) or 0)))


def _node(row: Mapping[str, Any], named: str) -> ProxmoxNode:
    return ProxmoxNode(
        name=optional(row, "node", node_name) or fields.argument("node", node_name, named),
        status=optional(row, "status", word) or "unknown",
        ha_state=optional(row, "hastate", word),
        arch=optional(row, "host-arch", word),
        figures=_figures(row),
    )


def _guest(row: Mapping[str, Any], prefix: str, numbered: str) -> Guest:
    node = optional(row, "node", node_name)
    if node is None:
        raise InvalidInput("'node' is missing")
    vmid = optional(row, "vmid", _vmid) or fields.argument("vmid", _vmid, numbered)
    return Guest(
        id=f"{prefix}:{vmid}",
        node=node,
        status=optional(row, "status", word) or "unknown",
        ha_state=optional(row, "hastate", word),
        lock=optional(row, "lock", word),
        template=bool(optional(row, "template", flag)),
        name=optional(row, "name", fields.text),
        pool=optional(row, "pool", fields.text),
        tags=optional(row, "tags", items) or (),
        figures=_figures(row),
    )


def _figures(row: Mapping[str, Any]) -> Figures:
    cpu = optional(row, "maxcpu", cores) or None
    share = optional(row, "cpu", fields.number)
    return Figures(
        cpu=cpu,
        memory=optional(row, "maxmem", size) or None,
        # A sample may stray a little outside 0..1.
        used_cpu=None if cpu is None or share is None else round(cpu * min(max(share, 0), 1)),
        # With ballooning, `mem` is the guest's own view; `memhost` is what it costs the node.
        used_memory=optional(row, "memhost", size) or optional(row, "mem", size),
    )
