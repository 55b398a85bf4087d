"""Read a saved `/cluster/resources` answer, alone or in a folder with the HA files."""

import re
from pathlib import Path

from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import DataFile, read_data
from placement_sched.model import Cluster
from placement_sched.platforms.proxmox import ha, replication
from placement_sched.platforms.proxmox.build import build_cluster
from placement_sched.platforms.proxmox.facts import ProxmoxFacts
from placement_sched.platforms.proxmox.inventory import FULL_DUMP, Inventory, parse_inventory
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.platforms.proxmox.sections import Schema, Section, parse_sections
from placement_sched.platforms.proxmox.votes import parse_corosync
from placement_sched.support.textfile import StrPath, read_text
from placement_sched.support.wording import listed

# Proxmox's own file system stops at 1 MiB a file.
MAX_CONFIG_BYTES = 256 << 20
_NAMES = (
    "resources.json",
    "rules.cfg",
    "resources.cfg",
    "groups.cfg",
    "manager_status",
    "datacenter.cfg",
    "replication.cfg",
    "corosync.conf",
    "pveversion",
)
_PINS_UNKNOWN = "a saved dump does not show what pins a guest, such as a local disk"


def read_saved(saved: Path | DataFile) -> Cluster | None:
    """Read a folder or a parsed dump; None if it is not Proxmox's."""
    if isinstance(saved, Path):
        return read_folder(saved) if _files(saved) else None
    is_answer = isinstance(saved.data, dict) and "data" in saved.data
    return read_dump(saved) if is_answer or isinstance(saved.data, list) else None


def read_dump(file: DataFile) -> Cluster:
    return _finish(ProxmoxFacts(_inventory(file)), Notes(), has_rules=False)


def read_folder(path: StrPath) -> Cluster:
    files, notes = _files(Path(path)), Notes()
    if "resources.json" not in files:
        raise InvalidInput(
            f"{path}: this folder has no resources.json; save one with: "
            f"{FULL_DUMP} > resources.json"
        )
    inventory = _inventory(read_data(files["resources.json"]))

    def sections(name: str, schema: Schema) -> list[Section]:
        if name not in files:
            return []
        return parse_sections(_text(files[name]), str(files[name]), schema, notes)

    groups = sections("groups.cfg", ha.GROUPS)
    if groups and "resources.cfg" not in files:
        notes.warn(f"{files['groups.cfg']} binds nothing without resources.cfg, which is missing")
    setup = ha.parse_setup(
        sections("rules.cfg", ha.RULES), sections("resources.cfg", ha.RESOURCES), groups, notes
    )
    if "manager_status" in files and _text(files["manager_status"]).strip():
        file = read_data(files["manager_status"])
        with file.blamed():
            setup.status = ha.parse_status(file.data)
    if "datacenter.cfg" in files:
        setup.crs = _crs(files["datacenter.cfg"], notes)
    if "pveversion" in files:
        setup.version = _ha_version(files["pveversion"])
    jobs = replication.parse_jobs(sections("replication.cfg", replication.JOBS), inventory)
    facts = ProxmoxFacts(inventory, setup, jobs)
    if corosync := files.get("corosync.conf"):
        facts.votes = parse_corosync(_text(corosync), str(corosync))
        if strangers := sorted(facts.votes.nodes.keys() ^ inventory.nodes.keys()):
            raise InvalidInput(
                f"{corosync}: it and resources.json do not both have {listed(strangers)}; "
                "save them from the same cluster, at the same time"
            )
    has_rules = not files.keys().isdisjoint(("rules.cfg", "resources.cfg"))
    return _finish(facts, notes, has_rules=has_rules)


def _files(folder: Path) -> dict[str, Path]:
    """Find the files by Proxmox's names for them, also in `ha/`, in capitals or with a suffix."""
    found: dict[str, Path] = {}
    try:
        paths = [*folder.iterdir(), *folder.glob("ha/*")]
    except OSError as error:
        raise InvalidInput(f"{folder}: cannot read: {error.strerror or error}") from None
    for path in sorted(paths):
        name = path.name.lower().removesuffix(".txt").replace("_status.json", "_status")
        if name in _NAMES and found.setdefault(name, path) != path:
            raise InvalidInput(f"{folder}: both {found[name]} and {path} could be {name}; keep one")
    return found


def _text(path: Path) -> str:
    return read_text(path, limit=MAX_CONFIG_BYTES)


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


def _finish(facts: ProxmoxFacts, notes: Notes, *, has_rules: bool) -> Cluster:
    """Build the cluster, with a gap for what the saved files do not show."""
    if facts.inventory.guests:
        notes.warn(_PINS_UNKNOWN)
    if not has_rules:
        facts.ha.rules_unknown = (
            "save the dump as resources.json in a folder with the files from /etc/pve/ha"
        )
    return build_cluster(facts, notes)
