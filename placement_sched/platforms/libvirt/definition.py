"""What a guest's XML says about its size, and about where it can run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from placement_sched.platforms.libvirt.storage import Storage, digest

KIB = 1024  # libvirt writes every size in KiB, whatever unit it was given

# What ties a guest to its host, whether it runs or not.
_TIES = {
    "devices/hostdev": "a host device",
    "devices/interface[@type='hostdev']": "a host network card",
    "devices/interface[@type='vdpa']": "a host network card",
    "devices/interface[@type='vhostuser']": "a vhost-user socket",
    "devices/filesystem": "a folder of the host",
    "devices/shmem": "memory shared with the host",
    "devices/memory/source/path": "a memory device of the host",
    "devices/tpm/backend[@type='passthrough']": "the host's TPM",
    "devices/serial[@type='dev']": "a serial port of the host",
    "devices/parallel[@type='dev']": "a parallel port of the host",
    "devices/input[@type='passthrough']": "an input device of the host",
    "devices/input[@type='evdev']": "an input device of the host",
    "devices/video/model/acceleration[@accel3d='yes']": "the host's GPU",
    "launchSecurity": "encrypted memory",
    "cputune/vcpupin": "cores of the host",
    "vcpu[@cpuset]": "cores of the host",
    "numatune/*[@nodeset]": "NUMA cells of the host",
}
_BOOT_FILES = ("os/kernel", "os/initrd", "os/dtb")


class Cpu(NamedTuple):
    """The CPU that a guest sees, as `compareHypervisorCPU` is asked about it."""

    trait: str
    arch: str | None
    machine: str | None
    hypervisor: str | None
    xml: str


@dataclass
class Needs:
    """`ties` keep a guest on its host, and `ties_at_rest` do so while it is stopped."""

    traits: set[str] = field(default_factory=set)
    ties: list[str] = field(default_factory=list)
    ties_at_rest: list[str] = field(default_factory=list)
    local_data: bool = False
    cpus: set[Cpu] = field(default_factory=set)


def hugepage_class(kib: int) -> str:
    return f"hugepages_{kib}k"


def demand_of(domain: Element, default_page: int) -> dict[str, float]:
    """Its cores, and the memory that its balloon may grow to. Huge pages are a class apart."""
    vcpu, kib = domain.find("vcpu"), int(domain.findtext("memory", "0"))
    cores = 1 if vcpu is None else int(vcpu.get("current") or vcpu.text or 1)
    if (backing := domain.find("memoryBacking/hugepages")) is None:
        return {"cpu": cores, "memory": kib * KIB}
    sizes = {int(page.get("size", 0)) for page in backing} or {default_page}
    return {"cpu": cores} | {hugepage_class(size): -(-kib // size) for size in sizes}


def needs_of(domains: Sequence[Element], storage: Storage, host_cpu: str | None) -> Needs:
    """Read a guest as it runs, and as it will next start: a move takes both along.

    `host_cpu` is the trait of its host's own CPU, or None if the guest is stopped.
    """
    needs = Needs()
    for domain in domains:
        needs.ties += [f"it uses {what}" for path, what in _TIES.items() if _has(domain, path)]
        needs.traits.update(_platform(domain), _networks(domain))
        _add_files(needs, domain, storage)
        _add_cpu(needs, domain, host_cpu)
    needs.ties, needs.ties_at_rest = (
        list(dict.fromkeys(ties)) for ties in (needs.ties, needs.ties_at_rest)
    )
    return needs


def hears_shutdown(domain: Element) -> bool:
    """Whether a request to shut down can reach it. On x86 that takes ACPI or the guest agent."""
    agent = "devices/channel/target[@name='org.qemu.guest_agent.0']"
    is_x86 = any(_has(domain, f"os/type[@arch='{arch}']") for arch in ("x86_64", "i686"))
    return not is_x86 or _has(domain, "features/acpi") or _has(domain, agent)


def _has(domain: Element, path: str) -> bool:
    return domain.find(path) is not None


def _platform(domain: Element) -> Iterator[str]:
    for system in domain.iterfind("os/type[@machine]"):
        yield f"{domain.get('type')}:{system.get('arch')}"
        yield f"machine:{system.get('machine')}"


def _networks(domain: Element) -> Iterator[str]:
    for source in domain.iterfind("devices/interface/source"):
        if network := source.get("network"):
            yield f"network:{network}"
        elif device := source.get("bridge") or source.get("dev"):
            yield f"interface:{device}"


def _add_files(needs: Needs, domain: Element, storage: Storage) -> None:
    def add(traits: set[str] | None, ties: list[str], what: str) -> None:
        needs.traits.update(traits or ())
        if traits is None:
            ties.append(f"its {what} is on the host, and in no shared pool or shared_paths")

    for disk in domain.iterfind("devices/disk"):
        # The sources of its backing files too. An empty drive's source names nothing.
        for source in (*disk.iterfind("source"), *disk.iterfind(".//backingStore/source")):
            keys = ("file", "dev", "dir", "volume", "name", "path", "type", "protocol")
            if name := next(filter(None, map(source.get, keys)), None):
                traits = storage.needs(source)
                add(traits, needs.ties, f"{disk.get('device', 'disk')} {name}")
                needs.local_data |= traits is None
    for path in filter(None, map(domain.findtext, _BOOT_FILES)):
        add(storage.needs_for_path(path), needs.ties, f"boot file {path}")
    # A live migration carries these two along. Moving a definition would leave them behind.
    for nvram in domain.iterfind("os/nvram"):
        file = nvram.find("source")
        traits = storage.needs_for_path(nvram.text) if file is None else storage.needs(file)
        add(traits, needs.ties_at_rest, "UEFI variable store")
    if _has(domain, "devices/tpm/backend[@type='emulator']"):
        needs.ties_at_rest.append("its TPM's state is on the host")


def _add_cpu(needs: Needs, domain: Element, host_cpu: str | None) -> None:
    cpu, system = domain.find("cpu"), domain.find("os/type")
    if cpu is None or system is None:
        return
    features = [each for each in cpu.iterfind("feature") if each.get("policy") != "disable"]
    steady = _has(domain, "clock/timer[@name='tsc'][@frequency]")
    exact = cpu.get("migratable") == "off" and cpu.get("mode") != "custom"
    if host_cpu and not steady and (exact or any(f.get("name") == "invtsc" for f in features)):
        needs.ties.append("its CPU has features that cannot be migrated, such as invtsc")
    if cpu.get("mode") in ("host-passthrough", "maximum"):
        needs.traits.update([host_cpu] if host_cpu else [])
    elif cpu.get("mode", "custom") == "custom" and (model := cpu.findtext("model")):
        # A running host-model guest has become a custom one. A stopped one takes any CPU.
        wanted = Element("cpu", {"mode": "custom", "match": "exact"})
        wanted.extend(part for part in cpu if part.tag in ("model", "vendor", "feature"))
        xml = " ".join(tostring(wanted, encoding="unicode").split())
        where = (system.get("arch"), system.get("machine"), domain.get("type"))
        trait = f"cpu:{model}-{digest(xml, where)}"
        needs.traits.add(trait)
        needs.cpus.add(Cpu(trait, *where, xml))
