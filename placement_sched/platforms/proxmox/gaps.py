"""Say what is missing from a read, as narrowly as is true, and what would show it."""

from collections.abc import Mapping, Set

from placement_sched.model import Host, HostAffinity, Resource
from placement_sched.platforms.proxmox.facts import ProxmoxFacts
from placement_sched.platforms.proxmox.hardware import Hardware
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.support.wording import listed

# The installer makes this bridge on every node.
_INSTALLERS_BRIDGE = "vmbr0"
# The CPU types beyond Proxmox's default, each with those that it includes.
_NEWER_CPU_TYPES = {"x86-64-v3": {"x86-64-v3"}, "x86-64-v4": {"x86-64-v3", "x86-64-v4"}}


def note_gaps(
    facts: ProxmoxFacts, hosts: list[Host], resources: list[Resource], notes: Notes
) -> None:
    _note_cluster(facts, hosts, resources, notes)
    _note_hidden_guests(facts, notes)
    _note_storages(facts, notes)
    _note_devices(facts, notes)
    _note_bridges(facts, notes)
    _note_cpu_types(facts, notes)


def _note_cluster(
    facts: ProxmoxFacts, hosts: list[Host], resources: list[Resource], notes: Notes
) -> None:
    inventory, status, up = facts.inventory, facts.ha.status, facts.inventory.reachable()
    if bare := sorted(name for name in up if not inventory.nodes[name].has_figures):
        notes.gap(
            f"no figures for {listed(bare)}, so nothing is placed there; "
            "check the permissions: reading a node needs Sys.Audit",
            "room",
            bare,
        )
    if unsure := [h.name for h in hosts if h.state == "unknown" and h.name not in bare]:
        notes.warn(
            f"the state of {listed(unsure)} is unknown (down, cut off, or pvestatd has stopped), "
            "so nothing moves to or from there"
        )
    if sizeless := [resource for resource in resources if resource.demand_unknown]:
        message = (
            f"no size for {listed(r.id for r in sizeless)}, so their nodes may be fuller than they "
            "look; they are new, or their node sends no figures, or permissions (VM.Audit) are "
            "missing"
        )
        notes.gap(message, "room", up & {resource.host for resource in sizeless})
        notes.warn(message)
    if facts.ha.rules_unknown:
        message = f"HA's rules are unknown, so a move may break one; {facts.ha.rules_unknown}"
        notes.gap(message, "rules", [resource.id for resource in resources if resource.ha])
    if status.disarmed:
        moves = "they move directly" if status.disarmed == "ignore" else "they cannot move"
        notes.warn(f"HA is disarmed: it recovers none of its guests, and {moves}")
    if not status.quorate:
        notes.warn("this node has no quorum: its view may be old; nothing can move")


def _note_hidden_guests(facts: ProxmoxFacts, notes: Notes) -> None:
    """Without VM.Audit a guest is left out in silence, but HA's files still name it."""
    guests, services = facts.inventory.guests, facts.ha.status.services
    unseen = sorted((facts.ha.managed.keys() | services) - guests.keys())
    if not unseen:
        if not guests and not facts.sees_every_guest:
            notes.warn("no guests are listed; if there are some, check the permissions (VM.Audit)")
        return
    message = (
        f"HA manages {listed(unseen)}, which the list of guests lacks; "
        "check the permissions: a guest is hidden without VM.Audit"
    )
    notes.warn(message)
    # A guest that was deleted may stay in HA's files, but it was stopped first.
    at_rest = ("stopped", "disabled", "error")
    hidden = {key for key in services.keys() - guests.keys() if services[key].state not in at_rest}
    places = (node for key in hidden for node in (services[key].node, services[key].target))
    notes.gap(message, "room", filter(None, places))
    binding = (r for r in facts.ha.rules if r.enabled and not isinstance(r, HostAffinity))
    partners = {key for r in binding if not hidden.isdisjoint(r.resources) for key in r.resources}
    notes.gap(message, "rules", partners & guests.keys())


def _how(facts: ProxmoxFacts, privilege: str, file: str) -> str:
    return f"check the permissions ({privilege})" if facts.is_live else f"save {file} too"


def _note_storages(facts: ProxmoxFacts, notes: Notes) -> None:
    storages = facts.inventory.storages
    hidden = {key: detail.unlisted.values() for key, detail in facts.details.items()}
    names = sorted({name for each in hidden.values() for name in each})
    notes.gap(
        f"guests on the storage {listed(names)} count as pinned, since it is not listed; "
        + _how(facts, "Datastore.Audit", "the dump's storage rows"),
        "data",
        (key for key, each in hidden.items() if each),
    )
    for name in facts.interchangeable_storages:
        if not facts.copy_local_disks:
            notes.warn("interchangeable_storages has no effect without copy_local_disks")
        elif name not in storages or storages[name].shared:
            notes.warn(f"interchangeable_storages: {name!r} is no local storage")
    if stale := sorted(key for key, nodes in facts.replication.items() if nodes.stale):
        notes.warn(f"replication fails for {listed(stale)}, so the copies are old")


def _note_devices(facts: ProxmoxFacts, notes: Notes) -> None:
    """Where a guest's device is not known, neither is where it can move or restart."""
    unknown: dict[str, list[str]] = {}
    up = facts.inventory.reachable()
    for key, detail in facts.details.items():
        node = facts.inventory.guests[key].node
        for name in sorted(detail.requires - facts.mappings.keys()):
            if not name.startswith("storage:"):
                how = _how(facts, "Mapping.Audit", "the folder /etc/pve/mapping")
                message = f"no node is known to have the mapping {name}; {how}"
                unknown.setdefault(message, []).append(key)
        for name, _ in detail.mediated if node in up else ():
            if name in facts.mappings and (node, name) not in facts.mediated:
                how = _how(facts, "Sys.Audit", f"nodes/NODE/mdev/{name.partition(':')[2]}.json")
                message = f"how many mediated devices of {name} are free is unknown; {how}"
                unknown.setdefault(message, []).append(key)
    for message, keys in unknown.items():
        notes.gap(message, "rules", keys)
        notes.gap(message, "data", keys)


def _note_bridges(facts: ProxmoxFacts, notes: Notes) -> None:
    how, known = _how(facts, "SDN.Audit", "nodes/NODE/network.json"), facts.bridges()
    guests = facts.inventory.guests
    wanted = {k: d.bridges for k, d in facts.details.items() if guests[k].status != "stopped"}
    unlisted = {key: names - known for key, names in wanted.items() if not names <= known}
    if unlisted:
        names = sorted(set[str]().union(*unlisted.values()))
        message = f"it is unknown which nodes have the bridge {listed(names)}; {how}"
        if not (facts.is_live or known):
            everywhere = {_INSTALLERS_BRIDGE} | _in_use_on(
                facts.inventory.reachable(), facts, wanted
            )
            unlisted = {key: names for key, names in unlisted.items() if names - everywhere}
        notes.gap(message, "rules", unlisted)
        notes.warn(message)
    if known and any(wanted.values()):
        up = facts.inventory.reachable()
        unread = sorted(n for n in up if facts.hardware.get(n, Hardware()).bridges is None)
        notes.gap(f"the bridges of {listed(unread)} are unknown; {how}", "room", unread)


def _note_cpu_types(facts: ProxmoxFacts, notes: Notes) -> None:
    """A VM of a newer CPU type does not start on an older node."""
    unread = {node for node in facts.inventory.reachable() if not facts.cpu_of(node)}
    if facts.is_live or not unread:
        return
    guests = facts.inventory.guests
    wanted = {
        key: _NEWER_CPU_TYPES[detail.cpu_type]
        for key, detail in facts.details.items()
        if detail.cpu_type in _NEWER_CPU_TYPES and guests[key].status != "stopped"
    }
    # A type that some node is known to lack is already kept off the unread ones.
    settled = _in_use_on(unread, facts, wanted) | facts.scarce_cpu_levels()
    unproved = [key for key in wanted if facts.details[key].cpu_type not in settled]
    types = sorted({facts.details[key].cpu_type for key in unproved})
    notes.gap(
        f"it is unknown which nodes can run the CPU type {listed(types)}; "
        "save nodes/NODE/status.json too",
        "rules",
        unproved,
    )


def _in_use_on(nodes: Set[str], facts: ProxmoxFacts, used: Mapping[str, Set[str]]) -> set[str]:
    """What each of these nodes must have, since a guest that runs there uses it."""
    by_name: dict[str, set[str]] = {}
    for key, names in used.items():
        for name in names:
            by_name.setdefault(name, set()).add(facts.inventory.guests[key].node)
    return {name for name, users in by_name.items() if nodes <= users}
