"""Storage replication: which nodes hold a copy of a guest's local disks."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from placement_sched.model import HostAffinity, Rule, fields
from placement_sched.platforms.proxmox.inventory import Guest, Inventory
from placement_sched.platforms.proxmox.sections import Schema, Section
from placement_sched.platforms.proxmox.values import node_name

JOBS: Schema = {
    "local": {
        "target": node_name,
        "source": node_name,
        "disable": fields.boolean,
        **dict.fromkeys(("remove_job", "schedule", "rate", "comment"), str),
    }
}


@dataclass(frozen=True)
class Replication:
    """A guest's jobs. A live migration may go only to `targets`; `copies` have its data."""

    targets: tuple[str, ...] = ()
    copies: tuple[str, ...] = ()


def parse_jobs(
    jobs: Iterable[Section], inventory: Inventory, never_synced: Collection[str] = ()
) -> dict[str, Replication]:
    """By guest id, the replication of each guest that has a job."""
    found: dict[str, Replication] = {}
    for job in jobs:
        if (guest := guest_of(job, inventory)) is None:
            continue
        given, old = job.values, found.setdefault(guest.id, Replication())
        # After HA has recovered a guest on its target, the job runs the other way.
        node = given.get("source") if given.get("target") == guest.node else given.get("target")
        if node in inventory.nodes and node != guest.node and "remove_job" not in given:
            current = not given.get("disable") and job.name not in never_synced
            found[guest.id] = Replication(
                (*old.targets, node), (*old.copies, node) if current else old.copies
            )
    return found


def guest_of(job: Section, inventory: Inventory) -> Guest | None:
    """The guest of a job, whose id is such as `100-0`."""
    vmid = job.name.partition("-")[0]
    return inventory.guests.get(f"vm:{vmid}") or inventory.guests.get(f"ct:{vmid}")


def replication_rules(inventory: Inventory, jobs: Mapping[str, Replication]) -> list[Rule]:
    """Rules that keep each running, replicated VM on the nodes to which Proxmox migrates it."""
    guests = (inventory.guests[guest_id] for guest_id in sorted(jobs))
    return [
        HostAffinity(f"replication-{vm.id}", [vm.id], sorted({vm.node, *jobs[vm.id].targets}))
        for vm in guests
        if vm.is_running_vm
    ]
