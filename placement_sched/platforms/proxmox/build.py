"""Turn what Proxmox said, from whichever source, into a cluster."""

from collections import defaultdict

from placement_sched.model import Cluster, Host
from placement_sched.model.source import Platform
from placement_sched.platforms.proxmox.facts import ProxmoxFacts
from placement_sched.platforms.proxmox.gaps import note_gaps
from placement_sched.platforms.proxmox.guests import ResourceBuilder
from placement_sched.platforms.proxmox.inventory import ProxmoxNode
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.platforms.proxmox.replication import replication_rules
from placement_sched.platforms.proxmox.room import ProviderBuilder
from placement_sched.platforms.proxmox.rulebook import kept_by_ha, usable_rules
from placement_sched.platforms.proxmox.tags import tag_rules
from placement_sched.platforms.proxmox.values import amounts, trait


def build_cluster(facts: ProxmoxFacts, notes: Notes) -> Cluster:
    inventory = facts.inventory
    nodes = sorted(inventory.nodes.values(), key=lambda node: node.name)
    if any(node.arch for node in nodes):
        # Before nodes named their architecture, there was only one.
        nodes = [n._replace(arch=n.arch or "x86_64") if n.has_figures else n for n in nodes]
    arches = {node.name: node.arch for node in nodes if node.arch}
    implied = [
        *tag_rules(inventory, notes),
        *replication_rules(inventory, facts.replication, copy_local_disks=facts.copy_local_disks),
    ]
    unlisted = sorted({guest.node for guest in inventory.guests.values()} - inventory.nodes.keys())
    rules = usable_rules(facts.ha, implied, map(Host, (*inventory.nodes, *unlisted)), notes)

    providers = ProviderBuilder(facts)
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
    note_gaps(facts, hosts, resources, notes)
    needs_majority = len(hosts) > 1 or not facts.ha.status.quorate
    return Cluster(
        hosts,
        resources,
        rules,
        weigher=facts.ha.crs.weigher,
        providers=providers.shared(),
        quorum=facts.votes.quorum(facts.ha.status.quorate) if needs_majority else None,
        auto_balance=facts.ha.crs.auto_balance,
        gaps=notes.gaps,
        platform=_platform(facts, hosts),
    )


def _platform(facts: ProxmoxFacts, hosts: list[Host]) -> Platform:
    """What decides a failover. Neither tags nor the site file change it."""
    setup = facts.ha
    known = {"crs": setup.crs.mode, "ha_version": setup.version, **facts.ceph}
    known |= {f"ha.{key}": setup.state_of(guest) for key, guest in facts.inventory.guests.items()}
    return Platform(
        "proxmox",
        {key: value for key, value in sorted(known.items()) if value},
        rules=kept_by_ha(setup, hosts),
    )


def _traits(facts: ProxmoxFacts) -> dict[str, set[str]]:
    """By node, the traits of its storages, mappings, bridges and CPU."""
    traits: dict[str, set[str]] = defaultdict(set)
    for node, storages in facts.inventory.mounted.items():
        traits[node].update(trait("storage", name) for name in storages)
    for name, mapping in facts.mappings.items():
        for node in mapping.devices:
            traits[node].add(name)
    levels = facts.scarce_cpu_levels()
    for node, (cpu, bridges) in facts.hardware.items():
        traits[node].update(trait("bridge", name) for name in bridges or ())
        traits[node].update(trait("cpu", name) for name in (levels - cpu.lacks if cpu else ()))
    for detail in facts.details.values():
        for node, found in detail.traits.items():
            traits[node].update(found)
    return traits


def _host(
    node: ProxmoxNode, facts: ProxmoxFacts, traits: set[str], providers: ProviderBuilder
) -> Host:
    seen_by_ha = {node.ha_state, facts.ha.status.nodes.get(node.name)}
    if facts.ha.is_idle(facts.inventory.guests.values()):
        # A dump alone cannot show that the manager has finished fencing.
        seen_by_ha &= {"maintenance"} if facts.ha.status.nodes else {"maintenance", "fence"}
    labels = cpu.labels if (cpu := facts.cpu_of(node.name)) else {}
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
        labels={"arch": node.arch, **labels} if node.arch else labels,
        votes=facts.votes.nodes.get(node.name, 1),
        providers=providers.of_node(node.name),
    )
