"""What a reader found out about a cluster, in Proxmox's own terms."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from placement_sched.platforms.proxmox.ha import HaSetup
from placement_sched.platforms.proxmox.hardware import Cpu, Hardware, Mediated
from placement_sched.platforms.proxmox.inventory import Inventory
from placement_sched.platforms.proxmox.mappings import DeviceMapping
from placement_sched.platforms.proxmox.pins import GuestDetail, PinContext
from placement_sched.platforms.proxmox.replication import Replication
from placement_sched.platforms.proxmox.votes import CorosyncVotes


@dataclass
class ProxmoxFacts:
    """All that was read about a cluster."""

    inventory: Inventory
    ha: HaSetup = field(default_factory=HaSetup)
    replication: Mapping[str, Replication] = field(default_factory=dict)
    votes: CorosyncVotes = field(default_factory=CorosyncVotes)
    mappings: Mapping[str, DeviceMapping] = field(default_factory=dict)
    details: Mapping[str, GuestDetail] = field(default_factory=dict)
    hardware: Mapping[str, Hardware] = field(default_factory=dict)
    mediated: Mediated = field(default_factory=dict)
    ceph: Mapping[str, str] = field(default_factory=dict)
    # By guest, where a migration that HA does not manage is taking it.
    targets: Mapping[str, str] = field(default_factory=dict)
    copy_local_disks: bool = False
    interchangeable_storages: Collection[str] = ()
    on_every_node: tuple[str, ...] = ()
    is_live: bool = False
    # Whether the permissions hide no guest. The role NoAccess does not show in them.
    sees_every_guest: bool = False

    def take_options(self, option: Callable[[str], Any]) -> None:
        self.copy_local_disks = option("copy_local_disks")
        self.interchangeable_storages = option("interchangeable_storages")
        self.on_every_node = tuple(filter(None, option("on_every_node")))

    def pin_context(self) -> PinContext:
        return PinContext(
            self.inventory.storages,
            self.mappings,
            {key: bool(nodes.warm) for key, nodes in self.replication.items()},
            self.copy_local_disks,
            self.on_every_node,
        )

    def cpu_of(self, node: str) -> Cpu | None:
        return self.hardware.get(node, Hardware()).cpu

    def scarce_cpu_levels(self) -> set[str]:
        """The CPU types that some node is known not to start."""
        return {level for node in self.hardware.values() if node.cpu for level in node.cpu.lacks}

    def bridges(self) -> set[str]:
        """Those that any node is known to have."""
        return {name for node in self.hardware.values() for name in node.bridges or ()}
