"""Turn what Proxmox said, from whichever source, into a cluster."""

from collections import defaultdict

from placement_sched.model import Cluster, Host, HostAffinity, Quorum, Resource
from placement_sched.model.source import Platform
from placement_sched.platforms.proxmox.facts import ProxmoxFacts
from placement_sched.platforms.proxmox.guests import ResourceBuilder
from placement_sched.platforms.proxmox.inventory import ProxmoxNode
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.platforms.proxmox.replication import replication_rules
from placement_sched.platforms.proxmox.room import ProviderBuilder
from placement_sched.platforms.proxmox.rulebook import kept_by_ha, usable_rules
from placement_sched.platforms.proxmox.tags import tag_rules
from placement_sched.platforms.proxmox.values import amounts, trait
from placement_sched.support.wording import listed


def build_cluster(facts: ProxmoxFacts, notes: Notes) -> Cluster:
    inventory = facts.inventory
    nodes = sorted(inventory.nodes.values(), key=lambda node: node.name)
    if any(node.arch for node in nodes):
        # Before nodes named their architecture, there was only one.
        nodes = [n._replace(arch=n.arch or "x86_64") if n.has_figures else n for n in nodes]
    arches = {node.name: node.arch for node in nodes if node.arch}
    implied = [*tag_rules(inventory, notes), *replication_rules(inventory, facts.replication)]
    unlisted = sorted({guest.node for guest in inventory.guests.values()} - inventory.nodes.keys())
    rules = usable_rules(facts.ha, implied, map(Host, (*inventory.nodes, *unlisted)), notes)

    providers = ProviderBuilder(inventory, facts.mappings, facts.interchangeable_storages)
    builder = ResourceBuilder(facts, providers, rules)
    guests = sorted(inventory.guests.values(), key=lambda guest: (guest.vmid, guest.id))
    resources = list(map(builder.build, guests))
    if len(set(arches.values())) > 1:
        resources = [
            each.edited({"host_labels": {"arch": arches[each.host]}})
            if each.host in arches
            else each
            for each in resources
        ]
    traits = _traits(facts)
    hosts = [_host(node, facts, traits[node.name], providers) for node in nodes]
    hosts += [Host(name, state="unknown") for name in unlisted]
    _note_gaps(facts, hosts, resources, notes)
    _note_hidden_guests(facts, notes)
    needs_majority = len(hosts) > 1 or not facts.ha.status.quorate
    return Cluster(
        hosts,
        resources,
        rules,
        weigher=facts.ha.crs.weigher,
        providers=providers.shared(),
        quorum=Quorum(facts.votes.extra, facts.ha.status.quorate) if needs_majority else None,
        auto_balance=facts.ha.crs.auto_balance,
        gaps=notes.gaps,
        platform=_platform(facts, hosts),
    )


def _platform(facts: ProxmoxFacts, hosts: list[Host]) -> Platform:
    """What the HA manager goes by. Neither tags nor the site file change it."""
    setup = facts.ha
    known = {"crs": setup.crs.mode, "ha_version": setup.version}
    known |= {f"ha.{key}": setup.state_of(guest) for key, guest in facts.inventory.guests.items()}
    return Platform(
        "proxmox",
        {key: value for key, value in sorted(known.items()) if value},
        rules=kept_by_ha(setup, hosts),
    )


def _traits(facts: ProxmoxFacts) -> dict[str, set[str]]:
    """By node, the traits of its storages and mappings."""
    traits: dict[str, set[str]] = defaultdict(set)
    for node, storages in facts.inventory.mounted.items():
        traits[node].update(trait("storage", name) for name in storages)
    for name, mapping in facts.mappings.items():
        for node in mapping.devices:
            traits[node].add(name)
    for detail in facts.details.values():
        for node, found in detail.traits.items():
            traits[node].update(found)
    return traits


def _host(
    node: ProxmoxNode, facts: ProxmoxFacts, traits: set[str], providers: ProviderBuilder
) -> Host:
    seen_by_ha = {node.ha_state, facts.ha.status.nodes.get(node.name)}
    # Never `offline`: that would claim the node is fenced, and its guests safe to start elsewhere.
    if node.status != "online" or seen_by_ha & {"unknown", "fence", "gone"}:
        state = "unknown"
    elif "maintenance" in seen_by_ha:
        state = "maintenance"
    else:
        state = "online" if node.has_figures else "unknown"
    return Host(
        node.name,
        amounts(node.figures.cpu, node.figures.memory),
        state=state,
        usage=amounts(node.figures.used_cpu, node.figures.used_memory),
        traits=sorted(traits),
        labels={"arch": node.arch} if node.arch else {},
        votes=facts.votes.nodes.get(node.name, 1),
        providers=providers.of_node(node.name),
    )


def _note_gaps(
    facts: ProxmoxFacts, hosts: list[Host], resources: list[Resource], notes: Notes
) -> None:
    """Say what is missing from the picture, and the likely cause."""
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
    if facts.sees_every_guest:
        return  # they were deleted, which leaves them in HA's files
    hidden = services.keys() - guests.keys()
    places = (node for key in hidden for node in (services[key].node, services[key].target))
    notes.gap(message, "room", filter(None, places))
    binding = (r for r in facts.ha.rules if r.enabled and not isinstance(r, HostAffinity))
    partners = {key for r in binding if not hidden.isdisjoint(r.resources) for key in r.resources}
    notes.gap(message, "rules", partners & guests.keys())
