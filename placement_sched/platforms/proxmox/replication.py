"""Storage replication: which nodes hold a copy of a guest's local disks."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from placement_sched.model import HostAffinity, Rule, fields
from placement_sched.platforms.proxmox.inventory import Guest, Inventory
from placement_sched.platforms.proxmox.sections import Schema, Section
from placement_sched.platforms.proxmox.values import node_name, optional, rows

JOBS: Schema = {
    "local": {
        "target": node_name,
        "source": node_name,
        "disable": fields.boolean,
        **dict.fromkeys(("remove_job", "schedule", "rate", "comment"), str),
    }
}


# A job fails a few times whenever its target reboots, and a migration runs it anew.
_PASSING_FAILURES = 5
_SECONDS_OVERDUE = 3600


class JobStatus(NamedTuple):
    has_run: bool = True
    # In a row.
    failures: int = 0


@dataclass
class Replication:
    """The nodes of a guest's jobs."""

    # Those to which Proxmox can migrate it live.
    targets: list[str] = field(default_factory=list)
    # Those among them that need only be sent its latest changes.
    warm: list[str] = field(default_factory=list)
    # Those whose copy is current, and those whose job fails.
    copies: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)


def parse_status(answer: Any, now: float = 0) -> dict[str, JobStatus]:
    """Parse the answer of `/nodes/NODE/replication`. A job that is long overdue has failed."""
    found = {}
    for row in rows(answer):
        last, due, failures = (
            optional(row, key, fields.number) or 0
            for key in ("last_sync", "next_sync", "fail_count")
        )
        overdue = bool(last) and 0 < due < now - _SECONDS_OVERDUE and not row.get("pid")
        found[str(row.get("id"))] = JobStatus(bool(last), int(failures or overdue))
    return found


def parse_jobs(
    jobs: Iterable[Section], inventory: Inventory, statuses: Mapping[str, JobStatus]
) -> dict[str, Replication]:
    """By guest id, the replication of each guest that has a job."""
    found: dict[str, Replication] = {}
    for job in jobs:
        if (guest := guest_of(job, inventory)) is None:
            continue
        given, nodes = job.values, found.setdefault(guest.id, Replication())
        # After HA has recovered a guest on its target, the job runs the other way.
        node = given.get("source") if given.get("target") == guest.node else given.get("target")
        if node not in inventory.nodes or node == guest.node or "remove_job" in given:
            continue
        status, enabled = statuses.get(job.name, JobStatus()), not given.get("disable")
        works = status.failures <= _PASSING_FAILURES
        for names, belongs in (
            (nodes.targets, works),
            (nodes.warm, works and enabled and status.has_run),
            (nodes.copies, enabled and status.has_run and not status.failures),
            (nodes.stale, enabled and status.failures),
        ):
            if belongs and node not in names:
                names.append(node)
    return found


def guest_of(job: Section, inventory: Inventory) -> Guest | None:
    """The guest of a job, whose id is such as `100-0`."""
    vmid = job.name.partition("-")[0]
    return inventory.guests.get(f"vm:{vmid}") or inventory.guests.get(f"ct:{vmid}")


def replication_rules(
    inventory: Inventory, jobs: Mapping[str, Replication], *, copy_local_disks: bool
) -> Iterator[Rule]:
    """Rules that keep each replicated guest on the nodes to which it may be migrated."""
    for guest_id, nodes in sorted(jobs.items()):
        guest = inventory.guests[guest_id]
        if guest.is_running_vm or not copy_local_disks:
            allowed = nodes.targets if copy_local_disks else nodes.warm
            yield HostAffinity(
                f"replication-{guest_id}", [guest_id], sorted({guest.node, *allowed})
            )
