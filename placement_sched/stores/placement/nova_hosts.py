"""Placement alone cannot vouch for anything on a host that Nova runs."""

from placement_sched.model import Gap
from placement_sched.model.cluster import Setting
from placement_sched.stores.placement.cloud import Record, Records

# Nova gives these traits to the provider of each of its compute nodes.
_NOVAS = {"COMPUTE_NODE", "OWNER_NOVA"}


def is_novas(host: Record) -> bool:
    return not _NOVAS.isdisjoint(host.get("traits", ()))


def leave_to_nova(records: Records, cloud: str) -> Records:
    """Return a copy in which Nova's hosts promise no room, and their consumers do not move."""
    hosts = {name for (kind, name), host in records.items() if kind == "host" and is_novas(host)}
    records = records.copy()
    if not hosts:
        return records
    instead = f"use openstack://{cloud}"
    pin = {"mobility": "pinned", "pin_reason": f"only Nova knows where it may go: {instead}"}
    for (kind, key), record in records.items():
        if kind == "resource" and record["host"] in hosts:
            records[kind, key] = record | pin
    text = f"Placement does not show whether Nova's hosts are up, or what they accept: {instead}"
    records["setting", "gaps"] = Setting((Gap(text, hosts=sorted(hosts)),)).dump()
    records.pop(("setting", "caveats"), None)
    return records
