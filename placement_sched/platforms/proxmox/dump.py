"""Read a saved `/cluster/resources` answer, alone or in a folder with Proxmox's files."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from oslo_config import cfg

from placement_sched.conf import option, prepared
from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import DataFile, read_data
from placement_sched.model import Cluster, fields
from placement_sched.platforms.proxmox import ceph, ha, hardware, mappings, replication, votes
from placement_sched.platforms.proxmox.build import build_cluster
from placement_sched.platforms.proxmox.facts import ProxmoxFacts
from placement_sched.platforms.proxmox.guest_file import parse_guest_file
from placement_sched.platforms.proxmox.inventory import FULL_DUMP, Inventory, parse_inventory
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.platforms.proxmox.opts import GROUP
from placement_sched.platforms.proxmox.pins import guest_detail
from placement_sched.platforms.proxmox.sections import Schema, Section, parse_sections
from placement_sched.platforms.proxmox.values import trait, unwrapped
from placement_sched.support.textfile import read_text
from placement_sched.support.wording import listed

T = TypeVar("T")

# Proxmox's own file system stops at 1 MiB a file.
MAX_CONFIG_BYTES = 256 << 20
# By the name that we read, a file's name that seems meant for it.
_NAMES = {
    "resources.json": None,
    "rules.cfg": "rules",
    "resources.cfg": r"\bha.?resources|resources.*\.(cfg|conf)",
    "groups.cfg": "groups",
    "manager_status": "manager.?status",
    "datacenter.cfg": "datacenter",
    "replication.cfg": "replication",
    "corosync.conf": "corosync",
    "pveversion": None,
    "qdevice.json": None,
    **dict.fromkeys(mappings.KINDS.values()),
}
_GUEST_FILE = re.compile(r"(\d{1,9})\.conf(\.txt)?", re.IGNORECASE)


def read_saved(saved: Path | DataFile, conf: cfg.ConfigOpts | None) -> Cluster | None:
    """Read a folder or a parsed dump; None if it is not Proxmox's."""
    notes = Notes()
    if isinstance(saved, Path):
        if not (files := _files(saved)):
            return None
        facts = _read_folder(saved, files, notes)
    elif isinstance(saved.data, list) or (isinstance(saved.data, dict) and "data" in saved.data):
        files, facts = {}, ProxmoxFacts(_inventory(saved))
    else:
        return None
    options = prepared(conf)
    facts.take_options(lambda name: option(options, name, GROUP))
    if isinstance(saved, Path):
        _read_guests(saved, facts, notes)
    if files.keys().isdisjoint(("rules.cfg", "resources.cfg")):
        facts.ha.rules_unknown = (
            "save the dump as resources.json in a folder with the files from /etc/pve/ha"
        )
    _note_unknown_disks(facts, notes)
    return build_cluster(facts, notes)


def _read_folder(folder: Path, files: Mapping[str, Path], notes: Notes) -> ProxmoxFacts:
    if "resources.json" not in files:
        raise InvalidInput(
            f"{folder}: this folder has no resources.json; save one with: "
            f"{FULL_DUMP} > resources.json"
        )
    inventory = _inventory(read_data(files["resources.json"]))
    facts = ProxmoxFacts(
        inventory, _read_ha(files, notes), votes=_read_votes(files, inventory, notes)
    )
    found: dict[str, mappings.DeviceMapping] = {}
    for kind, name in mappings.KINDS.items():
        if name in files:
            found |= mappings.parse_mapping_file(kind, _text(files[name]), str(files[name]))
    nodes = [path for path in folder.glob("nodes/*") if path.name in inventory.nodes]
    statuses: dict[str, replication.JobStatus] = {}
    for node in nodes:
        statuses |= _answer(node / "replication.json", replication.parse_status) or {}
    jobs = _sections(files, "replication.cfg", replication.JOBS, notes)
    facts.mappings, facts.replication = found, replication.parse_jobs(jobs, inventory, statuses)
    untold = (replication.guest_of(job, inventory) for job in jobs if job.name not in statuses)
    notes.gap(
        "it is unknown whether replication works; save nodes/NODE/replication.json too",
        "data",
        (
            guest.id
            for guest in filter(None, untold)
            if guest.node in inventory.reachable() and facts.replication[guest.id].copies
        ),
    )
    facts.hardware = {
        node.name: hardware.Hardware(
            _answer(node / "status.json", hardware.parse_cpu),
            _answer(node / "network.json", hardware.parse_bridges),
        )
        for node in nodes
    }
    facts.mediated = {
        (node.name, trait("pci", path.stem)): _answer(path, hardware.parse_mediated) or {}
        for node in nodes
        for path in node.glob("mdev/*.json")
    }
    if daemons := _answer(folder / "ceph/metadata.json", ceph.parse_daemons):
        pools = _answer(folder / "ceph/pool.json", ceph.parse_pools)
        by_node = _answer(folder / "ceph/crush.json", ceph.parse_crush)
        facts.ceph = ceph.layout(inventory, daemons, pools or (), by_node)
        notes.gap(
            "Ceph runs on the nodes, and how many copies it can spare is unknown; "
            "save ceph/pool.json too",
            "data",
            inventory.guests if pools is None else (),
        )
    return facts


def _read_ha(files: Mapping[str, Path], notes: Notes) -> ha.HaSetup:
    groups = _sections(files, "groups.cfg", ha.GROUPS, notes)
    setup = ha.parse_setup(
        _sections(files, "rules.cfg", ha.RULES, notes),
        _sections(files, "resources.cfg", ha.RESOURCES, notes),
        groups,
        notes,
    )
    if groups and "resources.cfg" not in files:
        notes.warn(f"{files['groups.cfg']} binds nothing without resources.cfg, which is missing")
        setup.rules_unknown = "save /etc/pve/ha/resources.cfg too"
    for name, members in () if "groups.cfg" in files else setup.unknown_groups.items():
        notes.gap(f"save /etc/pve/ha/groups.cfg too, for the HA group {name!r}", "rules", members)
    if "manager_status" in files and _text(files["manager_status"]).strip():
        file = read_data(files["manager_status"])
        with file.blamed():
            setup.status = ha.parse_status(file.data)
    if "datacenter.cfg" in files:
        setup.crs = _crs(files["datacenter.cfg"], notes)
    if "pveversion" in files:
        setup.version = _ha_version(files["pveversion"])
    return setup


def _read_votes(
    files: Mapping[str, Path], inventory: Inventory, notes: Notes
) -> votes.CorosyncVotes:
    found = votes.CorosyncVotes()
    if corosync := files.get("corosync.conf"):
        found = votes.parse_corosync(_text(corosync), str(corosync))
        if strangers := sorted(found.nodes.keys() ^ inventory.nodes.keys()):
            raise InvalidInput(
                f"{corosync}: it and resources.json do not both have {listed(strangers)}; "
                "save them from the same cluster, at the same time"
            )
    if "qdevice.json" in files:
        status = _answer(files["qdevice.json"], fields.mapping) or {}
        found = votes.with_qdevice(found, status, len(inventory.nodes), notes)
    return found


def _read_guests(folder: Path, facts: ProxmoxFacts, notes: Notes) -> None:
    guests, context = facts.inventory.guests, facts.pin_context()
    paths: dict[str, Path] = {}
    for guest_id, path in _guest_files(folder):
        if paths.setdefault(guest_id, path) != path:
            raise InvalidInput(
                f"{folder}: both {paths[guest_id]} and {path} are for {guest_id}; keep one"
            )
    facts.details = {
        key: guest_detail(guests[key], parse_guest_file(_text(path), str(path)), context)
        for key, path in paths.items()
        if key in guests
    }
    strangers = sorted(paths.keys() - guests.keys())
    notes.gap(
        f"resources.json lacks {listed(strangers)}, which nodes/ has; save them at the same time",
        "room",
        facts.inventory.nodes.keys() & {paths[key].parts[-3] for key in strangers},
    )


def _guest_files(folder: Path) -> Iterator[tuple[str, Path]]:
    for prefix, name in (("vm", "qemu-server"), ("ct", "lxc")):
        for path in sorted(folder.glob(f"nodes/*/{name}/*")):
            if found := _GUEST_FILE.fullmatch(path.name):
                yield f"{prefix}:{int(found[1])}", path


def _note_unknown_disks(facts: ProxmoxFacts, notes: Notes) -> None:
    unread = facts.inventory.guests.keys() - facts.details.keys()
    if facts.inventory.shares_no_disks():
        unread &= facts.replication.keys()  # the others have their only disks on their node
    notes.gap(
        "a saved dump does not show what pins a guest, such as a local disk; save the guests' "
        "files from /etc/pve/nodes too, read the API, or give local_data in the site file",
        "data",
        unread,
    )


def _files(folder: Path) -> dict[str, Path]:
    """Find the files by Proxmox's names for them, also in capitals or with a suffix."""
    found: dict[str, Path] = {}
    try:
        paths = sorted([*folder.iterdir(), *folder.glob("ha/*"), *folder.glob("mapping/*")])
    except OSError as error:
        raise InvalidInput(f"{folder}: cannot read: {error.strerror or error}") from None
    for path in paths:
        name = path.name.lower().removesuffix(".txt").replace("_status.json", "_status")
        if name in _NAMES and found.setdefault(name, path) != path:
            raise InvalidInput(f"{folder}: both {found[name]} and {path} could be {name}; keep one")
    others = [path for path in paths if path.is_file() and not path.name.startswith(".")]
    for name, hint in _NAMES.items() if "resources.json" in found else ():
        for path in others if hint and name not in found else ():
            if re.search(hint or "", path.name, re.IGNORECASE) and "site" not in path.name.lower():
                raise InvalidInput(
                    f"{path}: this file would not be read; copy {name} from /etc/pve under that "
                    "name, or take this one out of the folder"
                )
    return found


def _text(path: Path) -> str:
    return read_text(path, limit=MAX_CONFIG_BYTES)


def _answer(path: Path, parse: Callable[[Any], T]) -> T | None:
    """Parse what `pvesh get` printed. For a node that is down it prints nothing."""
    if not path.exists() or not _text(path).strip():
        return None
    file = read_data(path)
    with file.blamed():
        return parse(unwrapped(file.data)[0])


def _sections(files: Mapping[str, Path], name: str, schema: Schema, notes: Notes) -> list[Section]:
    path = files.get(name)
    return parse_sections(_text(path), str(path), schema, notes) if path else []


def _inventory(file: DataFile) -> Inventory:
    with file.blamed():
        return parse_inventory(file.data)


def _crs(path: Path, notes: Notes) -> ha.Crs:
    for number, line in enumerate(_text(path).split("\n"), 1):
        key, _, value = line.partition(":")
        if key.strip().lower() == "crs":
            return ha.parse_crs(value.strip().strip("\"'"), f"{path}: line {number}", notes)
    return ha.parse_crs(None, str(path), notes)


def _ha_version(path: Path) -> str:
    if found := re.search(r"^\s*pve-ha-manager: *(\d\S{0,80})", _text(path), re.MULTILINE):
        return found[1]
    raise InvalidInput(f"{path}: expected the output of 'pveversion -v', which has pve-ha-manager")
