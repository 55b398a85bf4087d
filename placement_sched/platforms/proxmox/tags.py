"""Turn guests' tags into labels, and ProxLB's tags into rules."""

import functools
from collections.abc import Iterable

from placement_sched.model import Affinity, AntiAffinity, HostAffinity, Rule, fields
from placement_sched.platforms.proxmox.inventory import Guest, Inventory
from placement_sched.platforms.proxmox.notes import Notes

_TOGETHER = "plb_affinity_"
_APART = ("plb_anti_affinity_", "plb_exclude_")
_PIN = "plb_pin_"


def ignore_tag(guest: Guest) -> str | None:
    """The tag that forbids moving the guest, if it has one."""
    return next((tag for tag in _proxlb(guest.tags) if tag.startswith("plb_ignore")), None)


def tag_labels(guest: Guest) -> dict[str, str]:
    """A label for each tag, such that `matching` rules have the members that `tag_rules` list."""
    ruling = [tag for tag in _proxlb(guest.tags) if tag.startswith((_TOGETHER, *_APART))]
    if guest.template:
        return {_label(tag): "true" for tag in guest.tags if tag.lower() not in ruling}
    return {_label(tag): "true" for tag in (*guest.tags, *ruling)}


def matching(rule: Rule) -> Rule:
    """A tag's rule in the form that also binds a new guest with that tag."""
    if isinstance(rule, HostAffinity):
        return rule  # a guest's pins add up, where several host rules would intersect
    return rule.edited({"resources": (), "match": {_label(rule.name): "true"}})


def _label(tag: str) -> str:
    return f"tag.{tag}"[: fields.MAX_NAME]


@functools.lru_cache(maxsize=1024)
def _proxlb(tags: tuple[str, ...]) -> tuple[str, ...]:
    """ProxLB's tags among a guest's. Like Proxmox, this ignores letter case."""
    lowered = dict.fromkeys(tag.lower()[: fields.MAX_NAME] for tag in tags)
    return tuple(tag for tag in lowered if tag.startswith("plb_"))


def tag_rules(inventory: Inventory, notes: Notes) -> list[Rule]:
    """Strict rules, named for their tags, that list the guests which have the tag now."""
    nodes = {name.lower(): name for name in inventory.nodes}
    sharing: dict[str, list[str]] = {}
    pins: list[Rule] = []
    for guest in inventory.guests.values():
        if guest.template:
            continue  # its tags are meant for its clones
        homes = []
        for tag in _proxlb(guest.tags):
            if tag.startswith((_TOGETHER, *_APART)):
                sharing.setdefault(tag, []).append(guest.id)
            elif tag.startswith(_PIN) and tag.removeprefix(_PIN) in nodes:
                homes.append(nodes[tag.removeprefix(_PIN)])
            elif tag.startswith(_PIN):
                notes.warn(f"skipping the tag {tag}: the cluster has no such node")
        if homes:
            pins.append(HostAffinity(f"{_PIN}{guest.id}", [guest.id], homes))
    return [
        *(
            (Affinity if tag.startswith(_TOGETHER) else AntiAffinity)(tag, sorted(ids))
            for tag, ids in sorted(sharing.items())
        ),
        *sorted(pins, key=lambda rule: rule.name),
    ]


def pin_labels(labels: Iterable[str]) -> list[str]:
    return [label for label in labels if label.startswith(_label(_PIN))]
