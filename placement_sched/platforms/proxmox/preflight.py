"""The last check before a move, on the guest's configuration as it is at that moment."""

from collections.abc import Iterator, Mapping

from placement_sched.cluster.rules.index import RuleIndex
from placement_sched.model import Affinity, Cluster, Host, HostAffinity, Resource
from placement_sched.platforms.proxmox.values import trait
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


def taken_along(cluster: Cluster, guest_id: str, target: str) -> list[Resource]:
    """The partners that HA would move too, which are neither on the target nor on their way."""
    managed = {each.id: each for each in cluster.resources if each.ha}
    index = RuleIndex({})
    for rule in cluster.rules:
        if isinstance(rule, Affinity) and rule.enabled:
            index.put_rule(rule.name, rule)
    group = index.ties(guest_id).group if guest_id in managed else ()
    partners = (managed[key] for key in group if key in managed and key != guest_id)
    return [each for each in partners if each.host != target and not each.target]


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
    if host.state != "online":
        yield f"the state of {target} is {host.state}"
    if guest.mobility == "pinned":
        yield f"it is pinned ({guest.pin_reason})"
    if guest.lock:
        yield f"it is locked ({guest.lock})"
    is_vm = guest.id.startswith("vm:")
    if mode == "migrate" and is_vm and guest.state != "stopped" and not guest.live_migration:
        yield "it can no longer move live"
    if mode == "migrate" and guest.state != "stopped" and (label := guest.live_within):
        own = next(each for each in cluster.hosts if each.name == guest.host).labels.get(label)
        if own is None or own != host.labels.get(label):
            yield f"its CPU type needs the same {label}, which {target} is not known to have"
    for gap in cluster.gaps:
        if gap.about != "data" and gap.concerns({target if gap.about == "room" else guest_id}):
            yield gap.text
    if changes and guest.ha:
        yield "HA cannot move its disks to another storage"
    if lacking := _lacking(guest, host, changes):
        yield f"{target} lacks {listed(lacking)}"
    else:
        yield from _shortages(cluster, guest, host, changes)
    if guest.strict_failback:
        yield from _failback(cluster, guest, target)
    for partner in taken_along(cluster, guest_id, target):
        # Any other pin only makes the partner's migration fail, which leaves it running.
        if partner.mobility == "pinned" and not partner.recoverable:
            yield f"HA would take {partner.id} along, which is pinned ({partner.pin_reason})"
        elif lacking := _lacking(partner, host, {}):
            yield f"HA would take {partner.id} along, and {target} lacks {listed(lacking)}"


def _lacking(guest: Resource, host: Host, changes: Mapping[str, str]) -> list[str]:
    """The storages and mappings that the guest uses and the host does not have."""
    renamed = {trait("storage", old): trait("storage", new) for old, new in changes.items()}
    wanted = {*guest.requires, *(name for name in guest.needs if name.startswith("storage:"))}
    return sorted({renamed.get(name, name) for name in wanted} - set(host.traits))


def _shortages(
    cluster: Cluster, guest: Resource, host: Host, changes: Mapping[str, str]
) -> Iterator[str]:
    """The host's storages and mappings that have too little free for the guest."""
    providers = {provider.name: provider for provider in host.providers}
    others = [each for each in cluster.resources if each.host == host.name]
    for name, need in guest.needs.items():
        [own], [(cls, wanted)] = guest.assignment[name], need.demand.items()
        provider = providers.get(changes.get(own, own))
        takes_room = host.name not in guest.replicas if cls == "disk" else guest.state != "stopped"
        if provider is None and cls != "disk":
            yield f"{host.name} is not known to have a free {own}"
        elif provider and (lacking := set(need.requires) - set(provider.traits)) and own in changes:
            yield f"Proxmox cannot copy its disks to {provider.name}, which lacks {listed(lacking)}"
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
                    f"put {listed(best)} into maintenance mode, or turn failback off"
                )
