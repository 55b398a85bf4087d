"""Turn each guest into a resource."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from placement_sched.model import HostAffinity, Resource, Rule, fields
from placement_sched.model.fields import FrozenMap
from placement_sched.platforms.proxmox.facts import ProxmoxFacts
from placement_sched.platforms.proxmox.ha import IN_ERROR, MOVING, Managed
from placement_sched.platforms.proxmox.hardware import live_within
from placement_sched.platforms.proxmox.inventory import Guest
from placement_sched.platforms.proxmox.pins import COPY_ADVICE, GuestDetail
from placement_sched.platforms.proxmox.replication import Replication
from placement_sched.platforms.proxmox.room import INTERCHANGEABLE, ProviderBuilder
from placement_sched.platforms.proxmox.tags import ignore_tag, tag_labels
from placement_sched.platforms.proxmox.values import amounts, trait

_STARTING = ("started", "request_start", "request_start_balance")
_HA_HOLDS = {
    "fence": "HA is fencing its node",
    "recovery": "HA is recovering it",
}
_UNMANAGED, _UNASKED, _UNREPLICATED = Managed(), GuestDetail(), Replication()


class ResourceBuilder:
    """Builds the resources of one read, and tells `providers` what they need."""

    def __init__(
        self, facts: ProxmoxFacts, providers: ProviderBuilder, rules: Iterable[Rule]
    ) -> None:
        self._facts, self._providers = facts, providers
        self._nothing_shared = not facts.is_live and facts.inventory.shares_no_disks()
        self._with_preference = {
            member
            for rule in rules
            if isinstance(rule, HostAffinity) and rule.enabled
            if not rule.strict or len(set(rule.hosts.values())) > 1
            for member in rule.resources
        }
        self._bridges, self._cpu_levels = facts.bridges(), facts.scarce_cpu_levels()
        # By node, the templates' volumes that have linked clones there.
        self._bases = {
            (facts.inventory.guests[key].node, disk.base)
            for key, detail in facts.details.items()
            for disk in detail.local_disks
        }

    def build(self, guest: Guest) -> Resource:
        facts, figures = self._facts, guest.figures
        managed = facts.ha.managed.get(guest.id, _UNMANAGED)
        service, detail = facts.ha.status.service(guest), facts.details.get(guest.id, _UNASKED)
        asked, cpu = facts.ha.state_of(guest), self._cpu(guest, detail)
        ha = asked is not None
        state = _state(guest, service.state if ha else None, asked)
        # A template never runs, so it takes nothing even where stopped guests count.
        sized = not guest.template
        unknown = sized and (cpu is None or figures.memory is None)
        target = service.target or facts.targets.get(guest.id)
        if target == guest.node or target not in facts.inventory.nodes:
            target = None

        requires = self._requires(detail)
        error = IN_ERROR if service.state == "error" else None
        anchors = [*filter(None, [error]), *detail.anchors.values()]
        if unknown:
            anchors.append("its size is unknown")
        holds = [*self._holds(guest, service.state), *detail.pins.values()]
        holds += (f"no node is known to have {name}" for name in sorted(detail.requires - requires))
        jobs = facts.replication.get(guest.id, _UNREPLICATED)
        if (
            detail is _UNASKED
            and self._nothing_shared
            and not (facts.copy_local_disks or jobs.warm)
        ):
            holds += ["local disks, since the cluster has no shared storage", COPY_ADVICE]
        # Only HA can restart a running VM on another node.
        restarts = ha and bool(detail.restarts)
        pins = [*anchors, *holds, *(() if restarts else detail.restarts.values())]
        balanced = managed.auto_rebalance and not restarts
        local_data, replicas = self._local_data(guest, detail)
        shape = _shape(
            (cpu or None, figures.memory) if sized else (None, None),
            state=state,
            cpu_unlimited=sized and cpu == 0,
            demand_unknown=unknown,
            ha=ha,
            mobility="pinned" if pins else "free" if balanced else "evacuate-only",
            pin_reason="; ".join(pins)[: fields.MAX_TEXT] or None,
            lock=_lock(guest, service.state, target),
            recoverable=bool(pins) and not anchors,
            error=error,
            live_migration=not guest.is_container and not restarts,
            live_within=live_within(detail.cpu_type, facts.cpu_of(guest.node)),
            failback=managed.failback,
            strict_failback=(ha and managed.failback and guest.id in self._with_preference),
            maintenance_host=service.maintenance_node,
            requires=tuple(sorted(requires)),
            local_data=local_data or None,
            replicas=replicas,
            stale_replicas=tuple(jobs.stale),
        )
        usage = amounts(figures.used_cpu, figures.used_memory) if state == "running" else None
        # These were checked when the row was read.
        resource = shape.replaced(
            id=guest.id,
            host=guest.node,
            target=target,
            usage=usage or None,
            labels=_labels(guest) or None,
        )
        if detail.devices or detail.mediated or detail.local_disks:
            return self._with_needs(resource, guest, detail)
        return resource

    def _requires(self, detail: GuestDetail) -> set[str]:
        """What no node is known to have is a gap, and no reason to refuse every node."""
        mappings = self._facts.mappings
        known = {n for n in detail.requires if n in mappings or n.startswith("storage:")}
        if detail.cpu_type in self._cpu_levels:
            known.add(trait("cpu", detail.cpu_type))
        return known | {trait("bridge", name) for name in detail.bridges & self._bridges}

    def _cpu(self, guest: Guest, detail: GuestDetail) -> int | None:
        if detail.cpu is not None:
            return detail.cpu
        # A container without a limit reports all the cores of its node.
        node, cpu = self._facts.inventory.nodes.get(guest.node), guest.figures.cpu
        cores = node.figures.cpu if node else None
        return 0 if guest.is_container and cpu and cores and cpu >= cores else cpu

    def _holds(self, guest: Guest, ha_state: str | None) -> Iterator[str]:
        """Why the guest cannot be moved now, though it could restart after a failure."""
        if guest.lock == "suspended":
            yield "hibernated (lock suspended)"
        if ha_state and self._facts.ha.status.disarmed == "freeze":
            yield "HA is disarmed, and has frozen it"
        elif ha_state in _HA_HOLDS:
            yield _HA_HOLDS[ha_state]
        if tag := ignore_tag(guest):
            yield f"tagged {tag}"
        for disk in self._facts.details.get(guest.id, _UNASKED).local_disks:
            if (guest.node, disk.id) in self._bases:
                yield f"local disk {disk.id} has linked clones"

    def _local_data(self, guest: Guest, detail: GuestDetail) -> tuple[bool, tuple[str, ...]]:
        """Whether it needs data on its node to start, and which other nodes have all of that."""
        jobs = self._facts.replication.get(guest.id)
        disks = [disk for disk in detail.local_disks if disk.attached]
        # Where the disks are unknown, a replication job shows that some are local.
        local = jobs is not None or self._nothing_shared if detail is _UNASKED else bool(disks)
        whole = local and all(disk.replicable for disk in disks)
        return local, tuple(jobs.copies) if jobs and whole else ()

    def _with_needs(self, resource: Resource, guest: Guest, detail: GuestDetail) -> Resource:
        disks: Counter[str] = Counter()
        # A running VM goes only to its replicas, which have its disks already.
        if self._facts.copy_local_disks and not (guest.is_running_vm and resource.replicas):
            for disk in detail.local_disks:
                disks[disk.storage or ""] += disk.size
        # HA drops the options of a move, and snapshots and replicas depend on their storage.
        any_storage = not (
            resource.ha
            or guest.id in self._facts.replication
            or any(disk.in_snapshot for disk in detail.local_disks)
        )
        nodes = (guest.node, resource.target) if resource.target else (guest.node,)
        changes = self._providers.needs(guest, nodes, disks, detail, any_storage=any_storage)
        needs = changes.get("needs", {})
        freed = {name for name, need in needs.items() if INTERCHANGEABLE in need.requires}
        return resource.edited(changes | {"requires": sorted(set(resource.requires) - freed)})


@functools.lru_cache(maxsize=1024)
def _shape(size: tuple[int | None, int | None], **rest: Any) -> Resource:
    """A resource to copy for every guest with these fields, so that they are checked only once."""
    return Resource("shape", amounts(*size), **rest)


def _lock(guest: Guest, ha_state: str | None, target: str | None) -> str | None:
    """What holds the guest for a while. A move whose target is known needs no lock to say so."""
    if guest.lock not in (None, "migrate", "suspended"):
        return guest.lock
    if target is None and (guest.lock == "migrate" or ha_state in MOVING):
        return "migrate"
    return "freeze" if ha_state == "freeze" else None


def _state(guest: Guest, ha_state: str | None, asked: str | None) -> str:
    """`asked` is the state in which HA is to keep the guest."""
    if guest.template:
        return "stopped"
    if guest.status == "stopped":
        # HA stops a guest to relocate it, and starts it again on the target.
        is_between_nodes = asked == "started" and ha_state in (*MOVING, *_HA_HOLDS)
        return "starting" if ha_state in _STARTING or is_between_nodes else "stopped"
    if guest.status == "unknown" and ha_state in ("stopped", "disabled"):
        return "stopped"
    return "running"  # a paused guest keeps its memory, and an unknown one may be running


def _labels(guest: Guest) -> FrozenMap[str]:
    named = {"name": guest.name, "pool": guest.pool, "template": "true" if guest.template else None}
    labels = {key: value for key, value in named.items() if value is not None}
    return FrozenMap(labels | tag_labels(guest) if guest.tags else labels)
