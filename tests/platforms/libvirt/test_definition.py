"""What a guest's XML, and the options, come to. These need no libvirt."""

import ast
import importlib
from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest

from placement_sched.exceptions import InvalidInput
from placement_sched.platforms import libvirt
from placement_sched.platforms.libvirt.definition import demand_of, needs_of
from placement_sched.platforms.libvirt.driver import _uris
from placement_sched.platforms.libvirt.storage import Storage

NFS = """<pool type='netfs'><name>nfs</name><source><host name='{}'/><dir path='/vm'/></source>
<target><path>/mnt/nfs</path></target></pool>"""
ISCSI = """<pool type='iscsi'><name>san</name><source><host name='san'/><device path='iqn.a'/>
</source><target><path>/dev/disk/by-path</path></target></pool>"""
FOLDER = "<pool type='dir'><name>{0}</name><target><path>/{0}</path></target></pool>"
POOLS = (NFS.format("filer"), ISCSI, FOLDER.format("local"), FOLDER.format("gfs"))
STORAGE = Storage([fromstring(pool) for pool in POOLS], ["/gfs"])


def domain(devices="", more="", system=""):
    return fromstring(
        f"<domain type='kvm'><memory>4194304</memory><vcpu current='2'>8</vcpu>{more}"
        f"<os><type arch='x86_64' machine='pc-q35-7.2'/>{system}</os>"
        f"<devices>{devices}</devices></domain>"
    )


def needs(*domains, running=True):
    return needs_of(domains, STORAGE, "host-cpu:ours" if running else None)


DISKS = {
    "in an NFS pool": ("<source file='/mnt/nfs/a.img'/>", "pool:nfs"),
    "a volume of that pool": ("<source pool='nfs' volume='a.img'/>", "pool:nfs"),
    "a LUN": ("<source dev='/dev/disk/by-path/ip-san:3260-iscsi-iqn.a-lun-1'/>", "pool:san"),
    "on Ceph": ("<source protocol='rbd' name='vms/a'/>", ""),
    "under shared_paths": ("<source file='/gfs/a.img'/>", ""),
    "a volume under shared_paths": ("<source pool='gfs' volume='a.img'/>", ""),
    "an empty drive": ("<source index='3'/>", ""),
    "a local file": ("<source file='/local/a.img'/>", None),
    "a name that only starts alike": ("<source file='/gfs2/a.img'/>", None),
    "a path that climbs out": ("<source file='/gfs/../a.img'/>", None),
    "a local disk beside the LUNs": ("<source dev='/dev/disk/by-path/pci-0-ata-1'/>", None),
    "an NVMe drive": ("<source type='pci' namespace='1'/>", None),
    "a socket": ("<source protocol='nbd'><host transport='unix'/></source>", None),
    "a local backing file": (
        "<source file='/gfs/a.img'/><backingStore><source file='/base.img'/></backingStore>",
        None,
    ),
}


@pytest.mark.parametrize(("source", "pool"), DISKS.values(), ids=DISKS)
def test_disks(source, pool):
    found = needs(domain(f"<disk device='disk'>{source}</disk>"))
    assert bool(found.ties) == found.local_data == (pool is None)
    pools = [trait.partition("-")[0] for trait in found.traits if trait.startswith("pool:")]
    assert pools == ([pool] if pool else [])


def test_pools_with_one_name_and_two_servers_are_two():
    one, same, other = (Storage([fromstring(NFS.format(n))], []).traits for n in "aab")
    assert one == same != other


INVTSC = "<cpu><model>EPYC</model><feature policy='require' name='invtsc'/></cpu>"
TIES = {
    "nothing": (domain(), False, False),
    "a PCI device": (domain("<hostdev type='pci'/>"), True, False),
    "virtiofs": (domain("<filesystem/>"), True, False),
    "a local kernel": (domain(system="<kernel>/boot/k</kernel>"), True, False),
    "invtsc": (domain(more=INVTSC), True, False),
    "invtsc at a set rate": (
        domain(more=f"{INVTSC}<clock><timer name='tsc' frequency='1'/></clock>"),
        False,
        False,
    ),
    "local UEFI variables": (domain(system="<nvram>/local/a.fd</nvram>"), False, True),
    "shared UEFI variables": (domain(system="<nvram>/gfs/a.fd</nvram>"), False, False),
    "an emulated TPM": (domain("<tpm><backend type='emulator'/></tpm>"), False, True),
}


@pytest.mark.parametrize(("xml", "always", "at_rest"), TIES.values(), ids=TIES)
def test_ties(xml, always, at_rest):
    found = needs(xml)
    assert (bool(found.ties), bool(found.ties_at_rest)) == (always, at_rest)


def test_traits_come_from_the_running_guest_and_from_its_next_start():
    cpu = "<cpu mode='host-passthrough'/>"
    now = domain("<interface><source network='lan' bridge='virbr0'/></interface>", cpu)
    then = domain("<interface><source bridge='br7'/></interface>", cpu)
    always = {"kvm:x86_64", "machine:pc-q35-7.2", "interface:br7"}
    assert needs(now, then).traits == always | {"network:lan", "host-cpu:ours"}
    assert needs(then, running=False).traits == always


@pytest.mark.parametrize(
    ("pages", "memory"),
    [
        ("", {"memory": 4 * 2**30}),
        ("<hugepages/>", {"hugepages_2048k": 2048}),
        ("<hugepages><page size='1048576'/></hugepages>", {"hugepages_1048576k": 4}),
    ],
)
def test_sizes(pages, memory):
    xml = domain(more=f"<memoryBacking>{pages}</memoryBacking>")
    assert demand_of(xml, 2048) == {"cpu": 2} | memory


@pytest.mark.parametrize(
    ("uris", "message"),
    [
        ([], "list the hosts"),
        (["kvm1"], "'kvm1' is not a URI"),
        (["qemu+ssh://a/system\nqemu+ssh://a/system"], "listed twice"),
        (["qemu+ssh://root:s3cret@a/system"], "^entry 1 has a password; use a key[^3]*$"),
    ],
)
def test_bad_uris(uris, message):
    with pytest.raises(InvalidInput, match=message):
        _uris(uris)


def test_it_imports_only_documented_names():
    imported = {
        (node.module, alias.name)
        for path in Path(libvirt.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("placement_sched")
        for alias in node.names
        if not node.module.startswith(libvirt.__name__)
    }
    assert imported
    for module, name in imported:
        assert name in importlib.import_module(module).__all__, (module, name)
