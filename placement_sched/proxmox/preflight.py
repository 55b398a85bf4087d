"""The last check before a move, on the guest's configuration as it is at that moment."""

from collections.abc import Iterator, Mapping

from placement_sched.model import Cluster, Host, HostAffinity, Resource
from placement_sched.proxmox.values import trait
from placement_sched.support.units import format_amount
from placement_sched.support.wording import listed


def storage_changes(resource: Resource) -> dict[str, str]:
    """By storage, the other storage that a move's assignment gives its disks at the target."""
    pairs = (
        (resource.assignment.get(name), resource.target_assignment.get(name))
        for name, need in resource.needs.items()
        if need.demand.get("disk")
    )
    return {old[0]: new[0] for old, new in pairs if old and new and old != new}


def objections(
    cluster: Cluster, guest_id: str, target: str, mode: str, changes: Mapping[str, str]
) -> Iterator[str]:
    """Why the move must not be asked for. `cluster` was read just now.

    Proxmox itself would accept several of these moves, and the guest would then fail to start.
    """
    if cluster.quorum and not cluster.quorum.quorate:
        yield "the cluster has no quorum"
    guest = next((each for each in cluster.resources if each.id == guest_id), None)
    host = next((each for each in cluster.hosts if each.name == target), None)
    if guest is None or host is None:
        yield f"Proxmox does not list {target if guest else guest_id}"
        return
    if guest.mobility == "pinned":
        yield f"it is pinned ({guest.pin_reason})"
    is_vm = guest.id.startswith("vm:")
    if mode == "migrate" and is_vm and guest.state != "stopped" and not guest.live_migration:
        yield "it can no longer move live"
    if changes and guest.ha:
        yield "HA cannot move its disks to another storage"
    renamed = {trait("storage", old): trait("storage", new) for old, new in changes.items()}
    wanted = {*guest.requires, *(name for name in guest.needs if name.startswith("storage:"))}
    if lacking := sorted({renamed.get(name, name) for name in wanted} - set(host.traits)):
        yield f"{target} lacks {listed(lacking)}"
    else:
        yield from _shortages(cluster, guest, host, changes)
    if guest.strict_failback:
        yield from _failback(cluster, guest, target)


def _shortages(
    cluster: Cluster, guest: Resource, host: Host, changes: Mapping[str, str]
) -> Iterator[str]:
    providers = {provider.name: provider for provider in host.providers}
    others = [each for each in cluster.resources if each.host == host.name]
    for name, need in guest.needs.items():
        [own], [(cls, wanted)] = guest.assignment[name], need.demand.items()
        provider = providers.get(changes.get(own, own))
        takes_room = host.name not in guest.replicas if cls == "disk" else guest.state != "stopped"
        if provider is None or not takes_room:
            continue
        limit = provider.capacity[cls] - provider.reserved.get(cls, 0)
        free = limit * provider.overcommit.get(cls, 1) - sum(
            other.needs[key].demand[cls]
            for other in others
            for key, assigned in other.assignment.items()
            if provider.name in assigned and (cls == "disk" or other.state != "stopped")
        )
        if wanted > free:
            yield (
                f"it needs {format_amount(cls, wanted)} of {provider.name}, "
                f"and {host.name} has {format_amount(cls, max(int(free), 0))} free"
            )


def _failback(cluster: Cluster, guest: Resource, target: str) -> Iterator[str]:
    """Newer HA managers refuse such a move, and older ones make it and then undo it."""
    online = [host.name for host in cluster.hosts if host.state == "online"]
    for rule in cluster.rules:
        if isinstance(rule, HostAffinity) and rule.enabled and guest.id in rule.resources:
            ranks = {
                name: rule.hosts.get(name, 0)
                for name in online
                if (name in rule.hosts) != rule.avoid
            }
            best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
            if best and target not in best:
                yield (
                    f"HA keeps it on {listed(best)} under rule {rule.name!r} while failback is on; "
                    f"put {listed(best)} into maintenance mode, or set failback 0"
                )
