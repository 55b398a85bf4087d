"""What a reader found out about a cluster, in Proxmox's own terms."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from placement_sched.platforms.proxmox.ha import HaSetup
from placement_sched.platforms.proxmox.inventory import Inventory
from placement_sched.platforms.proxmox.mappings import DeviceMapping
from placement_sched.platforms.proxmox.pins import GuestDetail
from placement_sched.platforms.proxmox.replication import Replication
from placement_sched.platforms.proxmox.votes import CorosyncVotes


@dataclass
class ProxmoxFacts:
    """All that was read about a cluster. Only the live API gives the fields after `votes`."""

    inventory: Inventory
    ha: HaSetup = field(default_factory=HaSetup)
    replication: Mapping[str, Replication] = field(default_factory=dict)
    votes: CorosyncVotes = field(default_factory=CorosyncVotes)
    mappings: Mapping[str, DeviceMapping] = field(default_factory=dict)
    details: Mapping[str, GuestDetail] = field(default_factory=dict)
    # By guest, where a migration that HA does not manage is taking it.
    targets: Mapping[str, str] = field(default_factory=dict)
    copy_local_disks: bool = False
    interchangeable_storages: Collection[str] = ()
    is_live: bool = False
    # Whether Proxmox has said that it hides no guest from us.
    sees_every_guest: bool = False
