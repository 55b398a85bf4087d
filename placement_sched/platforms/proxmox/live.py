"""Read a cluster over the API, version 8 or 9."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from placement_sched.cluster.site_overlay import overlay_of
from placement_sched.model import Cluster, fields
from placement_sched.platforms.proxmox import ceph, ha, mappings, replication, votes
from placement_sched.platforms.proxmox.api import FORBIDDEN, WITHHELD, Api, ApiError
from placement_sched.platforms.proxmox.build import build_cluster
from placement_sched.platforms.proxmox.details import DetailCache
from placement_sched.platforms.proxmox.facts import ProxmoxFacts
from placement_sched.platforms.proxmox.inventory import RESOURCES, Inventory, parse_inventory
from placement_sched.platforms.proxmox.node_reader import REFRESH_READS, NodeReader
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.platforms.proxmox.sections import Schema, Section, sections_of
from placement_sched.platforms.proxmox.tasks import running_migration
from placement_sched.platforms.proxmox.values import flag, optional, rows
from placement_sched.support.wording import listed

T = TypeVar("T")
_Granted = Mapping[str, Mapping[str, Any]]

_OPTIONS = ("cluster", "options")
_REPLICATION = ("cluster", "replication")
_NEEDS_AUDIT = "check the permissions (Sys.Audit on /)"
# Without these, Proxmox leaves things out of its answers and says nothing.
_FILTERING = {
    "Pool.Audit": ("/pool", "guests may lack the label pool, which rules can then not match"),
    "Datastore.Audit": ("/storage", "some storages may be hidden"),
    "SDN.Audit": ("/sdn", "some bridges may be hidden"),
    "Mapping.Audit": ("/mapping", "some mapped devices may be hidden"),
}


class LiveReader:
    """Reads one cluster again and again."""

    def __init__(self, api: Api, notes: Notes) -> None:
        self._api, self._notes = api, notes
        self._details = DetailCache(api, notes)
        self._nodes = NodeReader(api)
        self._lock = threading.Lock()
        self._reads = 0
        self._ceph: dict[str, str] = {}
        self._ha_version: str | None = None

    def read(self, movers: Collection[str] = (), target: str | None = None) -> Cluster:
        """Read the cluster. The guests `movers` and the node `target` are asked about afresh."""
        with self._lock:
            # A node that is cut off from the others still answers, with what it last knew.
            for _ in self._api.addresses:
                self._notes.begin_read()
                cluster = build_cluster(self._facts(movers, target), self._notes)
                self._notes.end_read()
                if cluster.quorum is None or cluster.quorum.quorate:
                    break
                self._api.use_next_address()
            return cluster

    def _facts(self, movers: Collection[str], target: str | None) -> ProxmoxFacts:
        api, nodes = self._api, self._nodes
        if not api.option("verify_tls"):
            self._notes.warn(f"verify_tls is off, so anyone on the way can pose as {api.url}")
        inventory = api.read(parse_inventory, *RESOURCES)
        nodes.begin(inventory)
        granted = api.read_if_served(_parse_permissions, "access", "permissions")
        hardware = nodes.read_hardware(target) if api.option("read_pins") else {}
        facts = ProxmoxFacts(
            inventory,
            self._ha_setup(inventory),
            self._replication(inventory),
            self._votes(inventory),
            self._mappings(),
            hardware=hardware,
            targets=self._targets(inventory),
            is_live=True,
        )
        facts.take_options(api.option)
        self._add_slow_facts(facts)
        if granted is not None:
            self._check_privileges(granted, facts)
        if api.option("read_pins"):
            facts.details = self._details.read(inventory, nodes.up, facts.pin_context(), movers)
            used = {name for detail in facts.details.values() for name, _ in detail.mediated}
            split = [name for name, each in facts.mappings.items() if each.mediated or name in used]
            facts.mediated = nodes.read_mediated(facts.mappings, split)
        else:
            message = "read_pins is off, so local disks and passthrough are unknown"
            self._notes.gap(message, "data", inventory.guests)
        if silent := sorted(inventory.reachable() - nodes.up):
            message = f"{listed(silent)} is listed as online, but does not answer"
            self._notes.gap(message, "room", silent)
        return facts

    def _check_privileges(self, granted: _Granted, facts: ProxmoxFacts) -> None:
        for privilege, (path, effect) in _FILTERING.items():
            if lacking := _paths_without(privilege, path, granted):
                self._notes.warn(
                    f"{effect}; check the permissions ({privilege} on {listed(lacking)})"
                )
        if _paths_without("Pool.Audit", "/pool", granted) and self._site_goes_by_pools():
            self._notes.gap(
                "the site file goes by pools, which are hidden; check the permissions (Pool.Audit)",
                "rules",
                (guest.id for guest in facts.inventory.guests.values() if guest.pool is None),
            )
        listed_guests = {f"/vms/{guest.vmid}" for guest in facts.inventory.guests.values()}
        lacking = [p for p in _paths_without("VM.Audit", "/vms", granted) if p not in listed_guests]
        facts.sees_every_guest = not lacking
        # HA still says where its own guests are. Any other may be on any node.
        homes = {f"/vms/{key[3:]}": s.node for key, s in facts.ha.status.services.items()}
        nodes = [homes.get(path) for path in lacking]
        self._notes.gap(
            "some guests may be hidden, and their nodes look emptier than they are; "
            f"check the permissions (VM.Audit on {listed(lacking)})",
            "room",
            filter(None, nodes) if all(nodes) else None,
        )

    def _site_goes_by_pools(self) -> bool:
        if (site := overlay_of(self._api.conf)) is None:
            return False
        matches = [each.match for each in site.file.rules] + [e.match for e in site.file.resources]
        return any("pool" in match for match in matches)

    def _ha_setup(self, inventory: Inventory) -> ha.HaSetup:
        version = self._api.read_if_served(_parse_major_version, "version")
        unread: list[str] = []

        def sections(name: str, id_key: str, schema: Schema, absent: int = 0) -> list[Section]:
            path = ("cluster", "ha", name)
            try:
                return self._api.read(self._section_parser(path, id_key, schema), *path)
            except ApiError as error:
                if error.status != absent:
                    unread.append(_remedy(error))
                return []

        # Rules came with version 9, which answers 500 once it has turned the groups into rules.
        # Where the version is withheld, Proxmox's own 501 shows that it has no rules.
        old = version is not None and version < 9
        rules = [] if old else sections("rules", "rule", ha.RULES, 0 if version else 501)
        resources, groups = sections("resources", "sid", ha.RESOURCES), []
        if any("group" in section.values for section in resources):
            groups = sections(
                "groups", "group", ha.GROUPS, 500 if rules or (version or 0) > 8 else 0
            )
        with self._api.parsing("cluster", "ha"):
            setup = ha.parse_setup(rules, resources, groups, self._notes)
        try:
            setup.status = self._api.read(ha.parse_status, *ha.STATUS)
        except ApiError as error:
            message = f"the targets of HA's moves are unknown; {_remedy(error)}"
            guests = inventory.guests.values()
            self._notes.gap(message, "rules", (guest.id for guest in guests if guest.ha_state))
            if any(guest.ha_state in ha.MOVING for guest in guests):
                self._notes.gap(message, "room")
        setup.rules_unknown = next(iter(unread), None)
        # Without Sys.Audit the options come without `crs`, which would pass for its default.
        if _NEEDS_AUDIT not in unread:
            setup.crs = self._api.read_if_served(self._parse_options, *_OPTIONS) or setup.crs
        if setup.crs.mode is None:
            why = setup.rules_unknown or "/cluster/options is withheld"
            self._notes.warn(f"the crs mode is unknown; {why}")
        return setup

    def _add_slow_facts(self, facts: ProxmoxFacts) -> None:
        """These seldom change and take long to tell. A known one outlasts a failure to read it."""
        due, up, master = self._reads % REFRESH_READS == 0, self._nodes.up, facts.ha.status.master
        self._reads += 1
        if up and facts.ha.managed and (due or not self._ha_version):
            node = master if master and master in up else min(up)
            version = self._nodes.ask(_parse_ha_version, node, "apt", "versions")
            self._ha_version = version or self._ha_version
        if due:
            self._ceph = ceph.read_layout(self._api, facts.inventory) or self._ceph
        facts.ha.version, facts.ceph = self._ha_version, self._ceph

    def _parse_options(self, answer: Any) -> ha.Crs:
        return ha.parse_crs(fields.mapping(answer).get("crs"), "/cluster/options", self._notes)

    def _section_parser(
        self, path: tuple[str, ...], id_key: str, schema: Schema
    ) -> Callable[[Any], list[Section]]:
        return lambda answer: sections_of(answer, f"/{'/'.join(path)}", id_key, schema, self._notes)

    def _replication(self, inventory: Inventory) -> dict[str, replication.Replication]:
        parse = self._section_parser(_REPLICATION, "id", replication.JOBS)
        jobs = self._api.read_if_served(parse, *_REPLICATION) or []
        guests = list(filter(None, (replication.guest_of(job, inventory) for job in jobs)))
        statuses: dict[str, replication.JobStatus] = {}
        parse_status = functools.partial(replication.parse_status, now=time.time())
        for node in sorted({guest.node for guest in guests} & inventory.reachable()):
            if (told := self._nodes.ask(parse_status, node, "replication")) is None:
                message = f"{node} does not tell whether its replication works"
                self._notes.gap(message, "data", (g.id for g in guests if g.node == node))
            statuses |= told or {}
        return replication.parse_jobs(jobs, inventory, statuses)

    def _votes(self, inventory: Inventory) -> votes.CorosyncVotes:
        nodes = self._api.read_if_served(votes.parse_node_votes, "cluster", "config", "nodes")
        found = votes.CorosyncVotes(nodes or {})
        # This fails while the QDevice's daemon restarts. Its votes are then unknown.
        with contextlib.suppress(ApiError):
            status = self._api.read(fields.mapping, "cluster", "config", "qdevice")
            found = votes.with_qdevice(found, status, len(inventory.nodes), self._notes)
        return found

    def _mappings(self) -> dict[str, mappings.DeviceMapping]:
        found: dict[str, mappings.DeviceMapping] = {}
        for kind in mappings.KINDS:
            parse = functools.partial(mappings.parse_mappings, kind)
            found |= self._api.read_if_served(parse, "cluster", "mapping", kind) or {}
        return found

    def _targets(self, inventory: Inventory) -> Mapping[str, str]:
        targets, up = {}, self._nodes.up
        for guest in inventory.guests.values():
            if guest.lock == "migrate" and guest.node in up:
                with contextlib.suppress(ApiError):  # then it counts where it is, and is pinned
                    task = running_migration(self._api, guest)
                    if task and (node := task.destination()):
                        targets[guest.id] = node
        return targets


def _remedy(error: ApiError) -> str:
    """What to say of a path that was withheld. Any other failure is raised."""
    if error.status not in WITHHELD:
        raise error
    return _NEEDS_AUDIT if error.status == FORBIDDEN else str(error)


def _parse_permissions(answer: Any) -> _Granted:
    return fields.keyed(lambda _, privileges: fields.mapping(privileges), answer or {})


def _parse_major_version(answer: Any) -> int:
    return fields.integer(1)(fields.text(fields.mapping(answer).get("version")).partition(".")[0])


def _parse_ha_version(answer: Any) -> str | None:
    """`OldVersion` is the installed one, and `Version` the one that an upgrade would bring."""
    found = (row for row in rows(answer) if row.get("Package") == "pve-ha-manager")
    return optional(next(found, {}), "OldVersion", fields.name)


def _paths_without(privilege: str, top: str, granted: _Granted) -> list[str]:
    """Return `top` if the privilege is not handed down from there, or else the paths that lack it.

    `granted` has, by path, each privilege and whether it propagates. A role on a deeper path, such
    as `/vms/100`, takes the place of the inherited ones.
    """
    # Proxmox lists these two whenever anything is granted there, so absence means no access.
    inherited = {} if top in ("/vms", "/storage") else granted.get("/", {})
    if not optional(granted.get(top, inherited), privilege, flag):
        return [top]
    below = (path for path in granted if path.startswith(f"{top}/"))
    return sorted(path for path in below if privilege not in granted[path])
