"""Turn what Proxmox said, from whichever source, into a cluster."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from placement_sched.model import Cluster, Host, Resource, fields
from placement_sched.model.fields import Amounts, FrozenMap
from placement_sched.model.value import edited, replaced
from placement_sched.proxmox.ha import MOVING, HaService, HaSetup, Managed
from placement_sched.proxmox.inventory import Guest, Inventory, Node
from placement_sched.proxmox.notes import Notes
from placement_sched.proxmox.rulebook import usable_rules
from placement_sched.proxmox.tags import ignore_tag, tag_rules
from placement_sched.support.wording import listed

_STARTING = ("started", "request_start", "request_start_balance")
_HA_HOLDS = {
    "error": "HA has it in the error state",
    "freeze": "HA has frozen it",
    "fence": "HA is fencing its node",
    "recovery": "HA is recovering it",
}
_UNMANAGED, _NO_SERVICE = Managed(), HaService()


@dataclass
class Detail:
    """What only the live API tells about a guest."""

    pins: list[str] = field(default_factory=list)
    requires: set[str] = field(default_factory=set)
    # Thousandths of a core; 0 for a container without a limit.
    cpu: int | None = None
    # Where a migration that HA does not manage is taking it.
    target: str | None = None


def trait(kind: str, name: str) -> str:
    """`storage:ceph` for a storage; `pci:gpu`, `usb:key` or `dir:share` for a mapping."""
    return f"{kind}:{name}"[: fields.MAX_NAME]


def build_cluster(
    inventory: Inventory,
    setup: HaSetup,
    notes: Notes,
    details: Mapping[str, Detail] = fields.NOTHING,
    traits: Mapping[str, Iterable[str]] = fields.NOTHING,
) -> Cluster:
    """`details` go by guest id, and further `traits` by node."""
    nodes = sorted(inventory.nodes.values(), key=lambda node: node.name)
    if any(node.arch for node in nodes):
        # Before nodes named their architecture, there was only one.
        nodes = [n._replace(arch=n.arch or "x86_64") if _has_figures(n) else n for n in nodes]
    hosts = {node.name: _host(node, inventory, setup, traits.get(node.name, ())) for node in nodes}
    mixed = len({node.arch for node in nodes} - {None}) > 1
    resources, unasked = [], Detail()
    for guest in sorted(inventory.guests.values(), key=lambda g: (g.vmid, g.id)):
        if guest.node not in hosts:
            hosts[guest.node] = Host(guest.node, state="unknown")
        resource = _resource(guest, inventory, setup, details.get(guest.id, unasked))
        if mixed and "arch" in (labels := hosts[guest.node].labels):
            resource = edited(resource, {"host_labels": {"arch": labels["arch"]}})
        resources.append(resource)
    for gap in _gaps(inventory, setup, hosts, resources):
        notes.warn(gap)
    rules = usable_rules(setup, tag_rules(inventory, notes), hosts.values(), notes)
    return Cluster(hosts.values(), resources, rules, weigher=setup.weigher)


def _amounts(cpu: int | None, memory: int | None) -> Amounts:
    return Amounts({k: v for k, v in (("cpu", cpu), ("memory", memory)) if v is not None})


def _has_figures(node: Node) -> bool:
    return bool(node.figures.cpu and node.figures.memory)


def _host(node: Node, inventory: Inventory, setup: HaSetup, traits: Iterable[str]) -> Host:
    seen_by_ha = {node.ha_state, setup.status.nodes.get(node.name)}
    # Never `offline`: that would claim the node is fenced, and its guests safe to start elsewhere.
    if node.status != "online" or seen_by_ha & {"unknown", "fence", "gone"}:
        state = "unknown"
    elif "maintenance" in seen_by_ha:
        state = "maintenance"
    else:
        state = "online" if _has_figures(node) else "unknown"
    storages = (trait("storage", name) for name in inventory.storages.get(node.name, ()))
    return Host(
        node.name,
        _amounts(node.figures.cpu, node.figures.memory),
        state=state,
        usage=_amounts(node.figures.used_cpu, node.figures.used_memory),
        traits=sorted({*storages, *traits}),
        labels={"arch": node.arch} if node.arch else {},
    )


def _resource(guest: Guest, inventory: Inventory, setup: HaSetup, detail: Detail) -> Resource:
    managed = setup.managed.get(guest.id, _UNMANAGED)
    service = setup.status.services.get(guest.id, _NO_SERVICE)
    ha_state = service.state or guest.ha_state
    ha = (guest.id in setup.managed or ha_state is not None) and not (
        managed.ignored or ha_state == "ignored"
    )
    state = _state(guest, ha_state if ha else None)
    figures, cpu = guest.figures, _cpu(guest, inventory, detail)
    # A template never runs, so it takes nothing even where stopped guests count.
    sized = not guest.template
    unknown = sized and (cpu is None or figures.memory is None)
    target = service.target or detail.target
    if target == guest.node or target not in inventory.nodes:
        target = None
    pins = [*_holds(guest, ha_state, target), *detail.pins]
    if unknown:
        pins.append("its size is unknown")
    usage = _amounts(figures.used_cpu, figures.used_memory) if state == "running" else None
    shape = _shape(
        (cpu or None, figures.memory) if sized else (None, None),
        state=state,
        cpu_unlimited=sized and cpu == 0,
        demand_unknown=unknown,
        ha=ha,
        mobility="pinned" if pins else "free" if managed.auto_rebalance else "evacuate-only",
        pin_reason="; ".join(pins)[: fields.MAX_TEXT] or None,
        live_migration=not guest.is_container,
        failback=managed.failback,
        maintenance_host=service.maintenance_node,
        requires=tuple(sorted(detail.requires)),
    )
    # These were checked when the row was read.
    return replaced(
        shape,
        id=guest.id,
        host=guest.node,
        target=target,
        usage=usage or None,
        labels=_labels(guest) or None,
    )


@functools.lru_cache(maxsize=1024)
def _shape(size: tuple[int | None, int | None], **rest: Any) -> Resource:
    """Guests come in a few shapes. Checking each shape once is far quicker than each guest."""
    return Resource("shape", _amounts(*size), **rest)


def _state(guest: Guest, ha_state: str | None) -> str:
    if guest.template:
        return "stopped"
    if guest.status == "stopped":
        return "starting" if ha_state in _STARTING else "stopped"
    if guest.status == "unknown" and ha_state in ("stopped", "disabled"):
        return "stopped"
    return "running"  # a paused guest keeps its memory, and an unknown one may be running


def _cpu(guest: Guest, inventory: Inventory, detail: Detail) -> int | None:
    if detail.cpu is not None:
        return detail.cpu
    # A container without a limit reports all the cores of its node.
    node, cpu = inventory.nodes.get(guest.node), guest.figures.cpu
    cores = node.figures.cpu if node else None
    return 0 if guest.is_container and cpu and cores and cpu >= cores else cpu


def _holds(guest: Guest, ha_state: str | None, target: str | None) -> Iterator[str]:
    """Why the guest cannot be moved now, whatever its disks and devices."""
    if target is None and (guest.lock == "migrate" or ha_state in MOVING):
        yield "a migration is under way"
    if guest.lock not in (None, "migrate"):
        yield f"locked for {guest.lock}"
    if ha_state in _HA_HOLDS:
        yield _HA_HOLDS[ha_state]
    if tag := ignore_tag(guest):
        yield f"tagged {tag}"


def _labels(guest: Guest) -> FrozenMap[str]:
    labels = {
        "name": guest.name,
        "pool": guest.pool,
        "template": "true" if guest.template else None,
    }
    for tag in guest.tags:
        labels[f"tag.{tag}"[: fields.MAX_NAME]] = "true"
    return FrozenMap({key: value for key, value in labels.items() if value is not None})


def _gaps(
    inventory: Inventory, setup: HaSetup, hosts: Mapping[str, Host], resources: list[Resource]
) -> Iterator[str]:
    """What is missing from the picture, and the likely cause."""
    up = [node for node in inventory.nodes.values() if node.status == "online"]
    if bare := sorted(node.name for node in up if not _has_figures(node)):
        yield (
            f"no figures for {listed(bare)}, so nothing is placed there; "
            "check the permissions: reading a node needs Sys.Audit"
        )
    if unsure := [n for n, host in hosts.items() if host.state == "unknown" and n not in bare]:
        yield (
            f"the state of {listed(unsure)} is unknown (down, cut off, or pvestatd has stopped), "
            "so nothing moves to or from there"
        )
    if sizeless := [resource.id for resource in resources if resource.demand_unknown]:
        yield (
            f"no size for {listed(sizeless)}, so their nodes may be fuller than they look; "
            "they are new, or their node sends no figures, or permissions (VM.Audit) are missing"
        )
    if unseen := sorted((setup.managed.keys() | setup.status.services) - inventory.guests.keys()):
        yield (
            f"HA manages {listed(unseen)}, which the list of guests lacks; "
            "check the permissions: a guest is hidden without VM.Audit"
        )
    elif not resources:
        yield "no guests are listed; if there are some, check the permissions (VM.Audit)"
    if setup.status.disarmed:
        yield "HA is disarmed: it recovers nothing, and may not carry out moves of its guests"
