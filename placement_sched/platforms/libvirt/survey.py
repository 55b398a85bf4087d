"""Read one host: its capacity, its use, what it can run, and its guests."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from xml.etree.ElementTree import Element, fromstring

import libvirt

from placement_sched import Host
from placement_sched.platforms.libvirt.definition import KIB, Cpu, hugepage_class
from placement_sched.platforms.libvirt.guests import Guest, is_gone, read_guest
from placement_sched.platforms.libvirt.storage import Storage, digest

_STATS = libvirt.VIR_DOMAIN_STATS_CPU_TOTAL | libvirt.VIR_DOMAIN_STATS_BALLOON
_NANO = 1e-9


@dataclass
class Survey:
    """One reading of a host. `host` has the label `uuid`, and `guests` go by UUID.

    CPU use is the difference between two readings of `cpu_seconds`, taken `at` two times.
    """

    host: Host
    guests: dict[str, Guest]
    memory_used: dict[str, int]
    cpu_seconds: float
    at: float


class Surveyor:
    def __init__(self, connection: libvirt.virConnect, shared_paths: Sequence[str]) -> None:
        self._connection, self._shared_paths = connection, shared_paths
        self._capabilities = fromstring(connection.getCapabilities())
        self._name: str = connection.getHostname()

    def survey(self) -> Survey:
        connection = self._connection
        guests = {}
        for domain in connection.listAllDomains():
            if guest := self.guest(domain):
                guests[domain.UUIDString()] = guest
        memory_used = {}
        flags = libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT
        for domain, stats in connection.getAllDomainStats(_STATS, flags):
            if (guest := guests.get(uuid := domain.UUIDString())) and guest.phase != "stopped":
                guest.cpu_seconds = stats["cpu.time"] * _NANO if "cpu.time" in stats else None
                if "balloon.rss" in stats:
                    memory_used[uuid] = stats["balloon.rss"] * KIB
        times = connection.getCPUStats(libvirt.VIR_NODE_CPU_STATS_ALL_CPUS)
        busy = (times["user"] + times["kernel"]) * _NANO
        return Survey(self._host(guests), guests, memory_used, busy, time.monotonic())

    def guest(self, domain: libvirt.virDomain) -> Guest | None:
        """Return None for one that has left meanwhile."""
        page = min(self._huge_pages, default=2048)
        try:
            return read_guest(domain, self._name, self._storage, self._cpu_trait, page)
        except libvirt.libvirtError as error:
            if is_gone(error):
                return None
            raise

    def _host(self, guests: dict[str, Guest]) -> Host:
        memory = self._connection.getMemoryStats(libvirt.VIR_NODE_MEMORY_STATS_ALL_CELLS)
        pages = {size: count for size, count in self._huge_pages.items() if count}
        total = memory["total"] - sum(size * count for size, count in pages.items())
        spare = memory["free"] + memory.get("buffers", 0) + memory.get("cached", 0)
        capacity = {"cpu": self._connection.getInfo()[2], "memory": total * KIB}
        # Whatever a guest is running with, its host evidently has.
        proven = (guest.needs.traits for guest in guests.values() if guest.phase == "running")
        traits = {self._cpu_trait, *self._platforms(), *self._networks(), *self._storage.traits}
        return Host(
            self._name,
            capacity | {hugepage_class(size): count for size, count in pages.items()},
            usage={"memory": f"{max(total - spare, 0)}K"},
            traits=sorted(traits.union(*proven)),
            labels={"uuid": self._capabilities.findtext("host/uuid", self._name)},
        )

    @cached_property
    def _storage(self) -> Storage:
        pools = []
        with _if_supported():
            active = libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE
            pools = [fromstring(p.XMLDesc()) for p in self._connection.listAllStoragePools(active)]
        return Storage(pools, self._shared_paths)

    @cached_property
    def _huge_pages(self) -> dict[int, int]:
        """The number of pages by their size in KiB. The smallest size is ordinary memory."""
        counts: dict[int, int] = {}
        for pages in self._capabilities.iterfind("host/topology/cells/cell/pages"):
            size = int(pages.get("size", 0))
            counts[size] = counts.get(size, 0) + int(pages.text or 0)
        return dict(sorted(counts.items())[1:])

    @cached_property
    def _cpu_trait(self) -> str:
        """Only hosts with the same one can pass a host-passthrough guest between them."""
        cpu = self._capabilities.find("host/cpu")
        cpu = Element("cpu") if cpu is None else cpu
        features = sorted(feature.get("name", "") for feature in cpu.iterfind("feature"))
        chip = [(each.get("family"), each.get("model")) for each in cpu.iterfind("signature")]
        model = cpu.findtext("model", "unknown")
        return f"host-cpu:{model}-{digest(cpu.findtext('vendor'), chip, features)}"

    def _platforms(self) -> Iterator[str]:
        for arch in self._capabilities.iterfind("guest/arch"):
            yield from (f"{each.get('type')}:{arch.get('name')}" for each in arch.iter("domain"))
            yield from (f"machine:{machine.text}" for machine in arch.iter("machine"))

    def _networks(self) -> Iterator[str]:
        with _if_supported():
            yield from (f"network:{name}" for name in self._connection.listNetworks())
        with _if_supported():
            yield from (f"interface:{name}" for name in self._connection.listInterfaces())


def can_run(connection: libvirt.virConnect, cpu: Cpu) -> bool:
    """Whether this host's hypervisor can give a guest that CPU."""
    try:
        verdict = connection.compareHypervisorCPU(
            None, cpu.arch, cpu.machine, cpu.hypervisor, cpu.xml
        )
    except libvirt.libvirtError:
        connection.getLibVersion()  # a lost connection is no verdict
        return False  # it does not know the model, the machine or the architecture
    return verdict in (libvirt.VIR_CPU_COMPARE_IDENTICAL, libvirt.VIR_CPU_COMPARE_SUPERSET)


@contextlib.contextmanager
def _if_supported() -> Iterator[None]:
    """Pools, networks and interfaces each have a driver, which a host need not have installed.

    A host that cannot list them gets none of their traits, and so no guest that needs one.
    """
    with contextlib.suppress(libvirt.libvirtError):
        yield
