"""Model storages and mapped devices as providers, and guests' use of them as needs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

from placement_sched.model import Need, Provider
from placement_sched.model.fields import Amounts
from placement_sched.model.provider import MAX_NEEDS, MAX_PROVIDERS
from placement_sched.platforms.proxmox.inventory import Inventory, Space
from placement_sched.platforms.proxmox.mappings import DeviceMapping
from placement_sched.platforms.proxmox.values import trait

# The trait of the storages that the option `interchangeable_storages` names.
INTERCHANGEABLE = "interchangeable-storage"


class ProviderBuilder:
    """Takes every guest's needs first, since a storage's free space has to allow for them."""

    def __init__(
        self,
        inventory: Inventory,
        mappings: Mapping[str, DeviceMapping],
        interchangeable: Collection[str],
    ) -> None:
        self._inventory, self._mappings = inventory, mappings
        self._interchangeable = interchangeable
        # By node and storage, the bytes that guests' needs account for.
        self._assigned: Counter[tuple[str, str]] = Counter()

    def needs(
        self,
        nodes: tuple[str, ...],
        disks: Mapping[str, int],
        devices: Mapping[str, int],
        *,
        any_storage: bool,
    ) -> dict[str, Any]:
        """The `Resource` fields for a guest's bytes by storage, and its devices by mapping.

        `nodes` are its node and any target. What one of them does not show is left out. With
        `any_storage`, a disk on an interchangeable storage may go to another.
        """
        found: dict[str, tuple[Need, str]] = {}
        for name, count in devices.items():
            if all(self._devices(node, name) >= count for node in nodes):
                found[name] = Need({name: count}), name
        for name, size in islice(disks.items(), MAX_NEEDS - len(found)):
            if size and all(self._local_space(node, name) for node in nodes):
                own = trait("storage", name)
                wanted = INTERCHANGEABLE if any_storage and name in self._interchangeable else own
                found[own] = Need(Amounts({"disk": size}), requires=[wanted]), name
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
                more = [INTERCHANGEABLE] if name in self._interchangeable else []
                yield _storage(name, space, self._assigned[node, name], more)
        for name in sorted(self._mappings):
            if count := self._devices(node, name):
                yield Provider(name, {name: count})

    def _local_space(self, node: str, name: str) -> Space | None:
        space = self._inventory.mounted.get(node, {}).get(name)
        usable = space and self._has_figures(node) and not self._inventory.storages[name].shared
        return space if usable else None

    def _devices(self, node: str, name: str) -> int:
        mapping = self._mappings[name]
        return mapping.devices.get(node, 0) if mapping.exclusive and self._has_figures(node) else 0

    def _has_figures(self, node: str) -> bool:
        """A node whose size is unknown gets no providers, which would give it a capacity."""
        return node in self._inventory.nodes and self._inventory.nodes[node].has_figures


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
        traits=[trait("storage", name), *traits],
        hosts=list(hosts),
    )
