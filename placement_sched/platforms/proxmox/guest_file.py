"""Parse a guest's configuration file, as /etc/pve/nodes/NODE/qemu-server/ID.conf holds it."""

import re
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.platforms.proxmox.pins import GuestAnswers, is_of_use
from placement_sched.platforms.proxmox.values import cores
from placement_sched.platforms.proxmox.volumes import Volume, configured_volumes

_SECTION = re.compile(r"\[([\w:-]+)\]")
_ENTRY = re.compile(r"([a-z][\w.-]*)\s*([:=])\s*(.*)", re.IGNORECASE)


def parse_guest_file(text: str, source: str) -> GuestAnswers:
    """Keep only what ties the guest to a node. The rest may be secret, so no line is quoted."""
    config: dict[str, Any] = {}
    # The volumes that only a snapshot or a pending change names.
    others: list[Volume] = []
    section, keys, has_snapshots = "", set[str](), False
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        if header := _SECTION.fullmatch(line):
            section = header[1].lower()
            has_snapshots |= section != "pending" and ":" not in section
            continue
        place, entry = f"{source}: line {number}", _ENTRY.fullmatch(line)
        if entry is None or (entry[2] == "=" and not entry[1].startswith("lxc.")):
            raise InvalidInput(f"{place}: expected 'key: value' or '[snapshot]'")
        key, value = entry[1].lower(), entry[3]
        key = "ide2" if key == "cdrom" else key
        if not section:
            if key in keys and is_of_use(key):
                raise InvalidInput(f"{place}: {key} is repeated")
            keys.add(key)
        try:
            volumes = list(configured_volumes({key: value}, snapshots=False))
            if key in ("cores", "cpulimit"):
                cores(value)
        except InvalidInput as error:
            raise InvalidInput(f"{place}: {key}: {error}") from None
        if section:
            if not section.startswith("special:"):
                in_snapshot = not section.endswith("pending")
                others += (volume.set_aside(in_snapshot=in_snapshot) for volume in volumes)
        elif key.startswith("lxc."):
            config.setdefault("lxc", []).append((key, value))
        elif is_of_use(key):
            config[key] = value
    if not keys:
        raise InvalidInput(f"{source}: it has no settings; copy it again from /etc/pve/nodes")
    return GuestAnswers(config, {}, has_snapshots, tuple(others))
