"""Ask each node about itself. One that is silent costs a read one time-out, and spoils no other."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from placement_sched.platforms.proxmox import hardware
from placement_sched.platforms.proxmox.api import NODE_UNREACHABLE, Api, ApiError
from placement_sched.platforms.proxmox.hardware import Hardware, Mediated
from placement_sched.platforms.proxmox.inventory import Inventory
from placement_sched.platforms.proxmox.mappings import DeviceMapping

T = TypeVar("T")

# pveproxy has three workers, so more would only queue there.
THREADS = 6
# What seldom changes is asked for again once in this many reads.
REFRESH_READS = 60


class NodeReader:
    """Remembers the hardware of each node between reads."""

    def __init__(self, api: Api) -> None:
        self._api = api
        # The nodes that are online, less those that have failed to answer in this read.
        self.up: set[str] = set()
        self._hardware: dict[str, Hardware] = {}
        # By node, the number of reads for which its hardware will do.
        self._fresh_for: dict[str, int] = {}

    def begin(self, inventory: Inventory) -> None:
        self.up = inventory.reachable()
        # A node that was down may come back changed.
        self._fresh_for = {n: left - 1 for n, left in self._fresh_for.items() if n in self.up}

    def ask(self, parse: Callable[[Any], T], node: str, *path: str, **params: str) -> T | None:
        """Return None if the node is silent, or will not tell."""
        try:
            return (
                self._api.read(parse, "nodes", node, *path, **params) if node in self.up else None
            )
        except ApiError as error:
            if error.status in (None, 401):
                raise
            if error.status in NODE_UNREACHABLE:
                self.up.discard(node)
            return None

    def read_hardware(self, afresh: str | None) -> Mapping[str, Hardware]:
        def read(node: str) -> None:
            known = self._hardware.get(node, Hardware())
            cpu = self.ask(hardware.parse_cpu, node, "status")
            bridges = self.ask(hardware.parse_bridges, node, "network", type="any_bridge")
            self._hardware[node] = Hardware(
                cpu or known.cpu, known.bridges if bridges is None else bridges
            )
            self._fresh_for[node] = REFRESH_READS if cpu and bridges else 0

        due = [node for node in self.up if node == afresh or self._fresh_for.get(node, 0) <= 0]
        with ThreadPoolExecutor(THREADS, "proxmox") as threads:
            list(threads.map(read, due))
        return dict(self._hardware)

    def read_mediated(
        self, mappings: Mapping[str, DeviceMapping], names: Collection[str]
    ) -> Mediated:
        """Count what is free of the mappings `names`, on each node that tells."""
        pairs = [(node, name) for name in names for node in mappings[name].devices]
        with ThreadPoolExecutor(THREADS, "proxmox") as threads:
            found = threads.map(lambda at: self._free(at[0], at[1], mappings[at[1]]), pairs)
            return {at: free for at, free in zip(pairs, found, strict=True) if free is not None}

    def _free(self, node: str, name: str, mapping: DeviceMapping) -> dict[str, int] | None:
        def ask(device: str) -> dict[str, int] | None:
            return self.ask(hardware.parse_mediated, node, "hardware", "pci", device, "mdev")

        # Asked about a mapping, Proxmox reports only its first card. The virtual functions of one
        # card share its memory, so they do not add up.
        paths = mapping.devices[node]
        cards: dict[str, Counter[str]] = {}
        for path in paths if len(paths) > 1 else ():
            card = path.rpartition(":")[0]
            cards[card] = cards.get(card, Counter()) | Counter(ask(path) or {})
        return dict(sum(cards.values(), Counter[str]())) or ask(name.removeprefix("pci:"))
