"""Model storages and mapped devices as providers, and guests' use of them as needs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

from placement_sched.model import Need, Provider, fields
from placement_sched.model.fields import Amounts
from placement_sched.model.provider import MAX_NEEDS, MAX_PROVIDERS
from placement_sched.platforms.proxmox.facts import ProxmoxFacts
from placement_sched.platforms.proxmox.inventory import Guest, Space
from placement_sched.platforms.proxmox.pins import GuestDetail
from placement_sched.platforms.proxmox.values import trait
from placement_sched.platforms.proxmox.volumes import STREAMS

# The trait of the storages that the option `interchangeable_storages` names.
INTERCHANGEABLE = "interchangeable-storage"


class ProviderBuilder:
    """Takes every guest's needs first, since a storage's free space has to allow for them."""

    def __init__(self, facts: ProxmoxFacts) -> None:
        self._inventory, self._mappings = facts.inventory, facts.mappings
        self._interchangeable, self._mediated = facts.interchangeable_storages, facts.mediated
        # By node and storage, the bytes that guests' needs account for.
        self._assigned: Counter[tuple[str, str]] = Counter()
        # By mapping, the mediated types that guests ask for; and by node, those that exist there.
        self._types: dict[str, Counter[str]] = defaultdict(Counter)
        self._made: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def needs(
        self,
        guest: Guest,
        nodes: tuple[str, ...],
        disks: Mapping[str, int],
        detail: GuestDetail,
        *,
        any_storage: bool,
    ) -> dict[str, Any]:
        """The `Resource` fields for a guest's devices, and for its bytes by storage.

        `nodes` are its node and any target. What one of them does not show is left out. With
        `any_storage`, a disk on an interchangeable storage may go to another.
        """
        found: dict[str, tuple[Need, str]] = {}
        for name, count in detail.devices.items():
            if all(self._devices(node, name) >= count for node in nodes):
                found[name] = Need({name: count}), name
        for (name, kind), count in detail.mediated.items():
            self._types[name][kind] += count
            if all((node, name) in self._mediated and self._has_figures(node) for node in nodes):
                own = _mediated_name(name, kind)
                found[own] = Need({name: count}, requires=[trait("mdev", kind)]), own
                # A live migration makes the device on its target first.
                for node in nodes[: 1 + (guest.lock == "migrate")] if guest.is_running_vm else ():
                    self._made[node, name][kind] += count
        for name, size in islice(disks.items(), max(MAX_NEEDS - len(found), 0)):
            if size and all(self._local_space(node, name) for node in nodes):
                own = trait("storage", name)
                wanted = self._for_a_copy(guest, detail, name)
                if not (any_storage and wanted <= self._storage_traits(name)):
                    wanted = {own}
                found[own] = Need(Amounts({"disk": size}), requires=sorted(wanted)), name
                self._assigned.update({(node, name): size for node in nodes})
        if not found:
            return {}
        assignment = {key: [provider] for key, (_, provider) in found.items()}
        needs = {"needs": {key: need for key, (need, _) in found.items()}, "assignment": assignment}
        return needs | ({"target_assignment": assignment} if len(nodes) > 1 else {})

    def of_node(self, node: str) -> list[Provider]:
        return list(islice(self._of_node(node), MAX_PROVIDERS))

    def shared(self) -> list[Provider]:
        seen: dict[str, dict[str, Space]] = defaultdict(dict)
        for node in sorted(self._inventory.nodes):
            for name, space in self._inventory.mounted.get(node, {}).items():
                if space and self._inventory.storages[name].shared:
                    seen[name][node] = space
        # Nodes report at different moments; the fullest view is the safe one.
        return [
            _storage(name, min(spaces.values(), key=lambda space: space.free), hosts=spaces.keys())
            for name, spaces in sorted(seen.items())
        ]

    def _of_node(self, node: str) -> Iterator[Provider]:
        for name in sorted(self._inventory.mounted.get(node, ())):
            if space := self._local_space(node, name):
                more = sorted(self._storage_traits(name))
                yield _storage(name, space, self._assigned[node, name], more)
        for name in sorted(self._mappings):
            if count := self._devices(node, name):
                yield Provider(name, {name: count})
            elif (node, name) in self._mediated and self._has_figures(node):
                yield from self._mediated_providers(node, name)

    def _mediated_providers(self, node: str, name: str) -> Iterator[Provider]:
        """One for each type. The types share a card, so only one of them gets what is free."""
        free, made, asked = self._mediated[node, name], self._made[node, name], self._types[name]
        offered = [kind for kind in sorted(asked or free) if free.get(kind)]
        best = max(offered, key=lambda kind: (made[kind], asked[kind], -free[kind]), default=None)
        for kind in sorted({*asked, *filter(None, [best])}):
            count = made[kind] + (free[kind] if kind == best else 0)
            yield Provider(_mediated_name(name, kind), {name: count}, traits=[trait("mdev", kind)])

    def _storage_traits(self, name: str) -> set[str]:
        """Those by which an interchangeable storage says what it takes."""
        if name not in self._interchangeable:
            return set()
        kind = self._inventory.storages[name]
        formats = (trait("format", stream) for stream in STREAMS.get(kind.plugin or "", ()))
        return {INTERCHANGEABLE, *formats, *(trait("content", each) for each in kind.content)}

    def _for_a_copy(self, guest: Guest, detail: GuestDetail, name: str) -> set[str]:
        """The traits of a storage that can take all that a guest has on the storage `name`."""
        plugin = self._inventory.storages[name].plugin
        volumes = (v for v in (*detail.local_disks, *detail.local_cloud_init) if v.storage == name)
        streams = filter(None, (volume.stream(guest, plugin) for volume in volumes))
        content = trait("content", "rootdir" if guest.is_container else "images")
        return {INTERCHANGEABLE, content, *(trait("format", stream) for stream in streams)}

    def _local_space(self, node: str, name: str) -> Space | None:
        space = self._inventory.mounted.get(node, {}).get(name)
        usable = space and self._has_figures(node) and not self._inventory.storages[name].shared
        return space if usable else None

    def _devices(self, node: str, name: str) -> int:
        mapping = self._mappings[name]
        whole = mapping.exclusive and (node, name) not in self._mediated and self._has_figures(node)
        return len(mapping.devices.get(node, ())) if whole else 0

    def _has_figures(self, node: str) -> bool:
        """A node whose size is unknown gets no providers, which would give it a capacity."""
        return node in self._inventory.nodes and self._inventory.nodes[node].has_figures


def _mediated_name(mapping: str, kind: str) -> str:
    return f"{mapping}/{kind}"[: fields.MAX_NAME]


def _storage(
    name: str,
    space: Space,
    assigned: int = 0,
    traits: Collection[str] = (),
    hosts: Collection[str] = (),
) -> Provider:
    """A provider that has exactly the storage's free space left beside what is `assigned`."""
    limit = space.free + assigned
    return Provider(
        name,
        Amounts({"disk": space.size}),
        reserved=Amounts({"disk": space.size - limit} if limit < space.size else {}),
        # Thin disks take less than their size. The half byte makes up for rounding.
        overcommit={"disk": (limit + 0.5) / space.size} if limit > space.size else {},
        usage=Amounts({"disk": space.size - space.free}),
        traits=[trait("storage", name), *traits],
        hosts=list(hosts),
    )
