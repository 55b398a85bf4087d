"""Storages and mapped devices as providers, and what may be copied."""

import pytest

from placement_sched import HostManager, Resource, Scheduler, load_cluster
from placement_sched.audit import audit
from placement_sched.drivers import load_driver
from placement_sched.exceptions import NoValidHost
from placement_sched.planning import apply, evacuate
from placement_sched.platforms.proxmox.volumes import configured_volumes
from tests.platforms.proxmox.rows import GIB, NODES, by_key, storage_row, targets


def tanks(pve, plugin="zfspool", size=1000, **used):
    for node in "abc":
        row = storage_row("tank", node, 0, size, used.get(node, 0), plugintype=plugin)
        pve.storages.append(row)


def fits(cluster, gib, host):
    others = [each.name for each in cluster.hosts if each.name != host]
    disk = Resource("new", {"disk": gib * GIB})
    try:
        return bool(Scheduler(HostManager(cluster)).select(disk, exclude=others))
    except NoValidHost:
        return False


def test_a_new_disk_needs_one_storage_with_room(read):
    cluster = read(
        [
            *NODES,
            storage_row("ceph", "a", 1, 1000, 700),
            storage_row("ceph", "b", 1, 1000, 701),
            storage_row("tank", "a", 0, 500, 100),
            storage_row("tank", "c", 0, 500, 450),
            storage_row("backups", "c", 0, 9000, content="backup,iso"),
            storage_row("gone", "c", 0, 9000, status="unknown"),
        ]
    )
    for host, most in (("a", 400), ("b", 299), ("c", 50)):
        assert (fits(cluster, most, host), fits(cluster, most + 1, host)) == (True, False)


def test_shared_space_is_spent_once(folder, cli):
    path = folder([*NODES, *(storage_row("ceph", node, 1, 1000, 750) for node in "abc")])
    codes = [cli("place", path, "--disk", "100G", "--count", count).code for count in "23"]
    assert codes == [0, 1]


@pytest.mark.parametrize("status", ["running", "stopped"])
@pytest.mark.parametrize("used", [100, 900], ids=["thin", "thick"])
def test_a_storage_has_its_real_free_space_left(proxmox, pve, copying, status, used):
    tanks(pve, a=used)
    for vmid in range(100, 103 if used == 100 else 101):
        config = {"scsi0": f"tank:vm-{vmid}-disk-0,size=700G"}
        pve.add_guest(f"vm:{vmid}", "a", status=status, config=config)
    cluster = load_cluster(proxmox.url, copying())
    assert (fits(cluster, 1000 - used, "a"), fits(cluster, 1001 - used, "a")) == (True, False)
    assert [each.message for each in audit(cluster) if each.severity == "error"] == []


@pytest.mark.parametrize("status", ["running", "stopped"])
def test_a_copied_disk_needs_room_and_counts_in_the_plan(proxmox, pve, copying, status):
    tanks(pve, a=300, b=750, c=600)
    disks = {"scsi0": "tank:vm-100-disk-0,size=200G", "scsi1": "tank:vm-100-disk-1,size=100G"}
    pve.add_guest("vm:100", "a", status=status, config=disks)
    pve.add_guest("vm:101", "a")
    conf = copying()
    scheduler = Scheduler(HostManager(load_cluster(proxmox.url, conf), conf))
    plan = evacuate(scheduler, ["a"])
    assert plan.disk_to_copy == 300 * GIB
    driver = load_driver("proxmox", conf, cluster=proxmox.url)
    assert apply(plan, scheduler, driver).status == "complete"
    assert (pve.where("vm:100"), pve.storage("tank", "c")["disk"]) == ("c", 900 * GIB)


def test_two_disks_are_not_promised_the_same_room(proxmox, pve, copying):
    tanks(pve, a=600, b=500, c=900)
    for vmid in (100, 101):
        pve.add_guest(f"vm:{vmid}", "a", config={"scsi0": f"tank:vm-{vmid}-disk-0,size=300G"})
    plan = evacuate(Scheduler(HostManager(load_cluster(proxmox.url, copying()))), ["a"])
    assert ([move.target for move in plan.moves], len(plan.stranded)) == (["b"], 1)


@pytest.mark.parametrize(("sid", "key"), [("vm:100", "scsi0"), ("ct:100", "rootfs")])
def test_the_driver_copies_to_the_storage_that_the_plan_assigned(proxmox, pve, copying, sid, key):
    pve.storages += [storage_row("old", "a", 0, 100, 50), storage_row("new", "b", 0, 100)]
    pve.add_guest(sid, "a", config={key: "old:vm-100-disk-0,size=50G"})
    pve.add_guest("vm:101", "a", ha=True, config={"scsi0": "old:vm-101-disk-0,size=1G"})
    conf = copying(interchangeable_storages="old,new")
    scheduler = Scheduler(HostManager(load_cluster(proxmox.url, conf), conf))
    driver = load_driver("proxmox", conf, cluster=proxmox.url)
    assert apply(evacuate(scheduler, ["a"]), scheduler, driver).stranded == ("vm:101",)
    assert (pve.where(sid), pve.configs[sid][key]) == ("b", "new:vm-100-disk-0,size=50G")


def test_a_storage_that_cannot_be_interchanged_is_warned_of(proxmox, pve, copying, caplog):
    load_cluster(proxmox.url, copying(interchangeable_storages="local,ceph"))
    assert "'ceph' is no local storage" in caplog.text


RAW, QCOW2 = "tank:vm-100-disk-0", "tank:100/vm-100-disk-0.qcow2"
COPIES = {
    "plain": ("vm running lvmthin", RAW, "", "bc", None),
    "snapshot, live": ("vm running zfspool", RAW, "snapshot", "", "is not replicated"),
    "snapshot, replicated": ("vm running zfspool", RAW, "snapshot replica", "c", None),
    "snapshot, offline on ZFS": ("vm stopped zfspool", RAW, "snapshot", "bc", None),
    "snapshot, offline in qcow2": ("vm stopped dir", QCOW2, "snapshot", "bc", None),
    "snapshot, offline on LVM": ("vm stopped lvmthin", RAW, "snapshot", "", "cannot be copied"),
    "container's snapshot on ZFS": ("ct running zfspool", RAW, "snapshot", "bc", None),
    "container's snapshot on LVM": ("ct running lvmthin", RAW, "snapshot", "", "cannot be copied"),
    "clone": ("vm stopped zfspool", "tank:base-9-disk-0/vm-100-disk-0", "", "", "linked clone"),
    "clone in a file": (
        "vm running dir",
        "tank:9/base-9-d.raw/100/vm-100-d.qcow2",
        "",
        "",
        "clone",
    ),
    "container's clone": ("ct running zfspool", "tank:basevol-9-d/subvol-100-d", "", "", "clone"),
    "another's disk": ("vm running lvm", "tank:vm-7-disk-0", "", "", "belongs to guest 7"),
    "odd storage": ("vm running drbd", RAW, "", "", "type drbd"),
    "replicated, live": ("vm running zfspool", RAW, "replica", "c", None),
    "replicated, offline": ("vm stopped zfspool", RAW, "replica", "bc", None),
    "replicated container": ("ct running zfspool", RAW, "replica", "bc", None),
}


@pytest.mark.parametrize(("guest", "volume", "has", "allowed", "why"), COPIES.values(), ids=COPIES)
def test_what_proxmox_can_copy(proxmox, pve, copying, guest, volume, has, allowed, why):
    kind, status, plugin = guest.split()
    tanks(pve, plugin)
    config = {"scsi0" if kind == "vm" else "rootfs": f"{volume},size=8G"}
    pve.add_guest(sid := f"{kind}:100", "a", status=status, config=config)
    pve.snapshots[sid] = ["before"] * ("snapshot" in has)
    if "replica" in has:
        pve.replicate(sid, "c")
    cluster = load_cluster(proxmox.url, copying())
    assert targets(cluster, sid) == allowed
    reason = cluster.resources[0].pin_reason
    assert why in reason if why else reason is None


@pytest.mark.parametrize("withheld", ["/migrate|/snapshot", "/config|/snapshot"])
def test_either_the_configuration_or_the_check_shows_a_snapshot(proxmox, pve, copying, withheld):
    tanks(pve)
    pve.add_guest("vm:100", "a", config={"scsi0": RAW})
    pve.snapshots["vm:100"] = ["before"]
    proxmox.fail(withheld, (501, "not implemented", b""))
    assert "has a snapshot" in load_cluster(proxmox.url, copying()).resources[0].pin_reason


def test_a_template_stays_with_its_linked_clones(proxmox, pve, copying):
    tanks(pve)
    for vmid in (900, 901):
        config = {"scsi0": f"tank:base-{vmid}-disk-0"}
        pve.add_guest(f"vm:{vmid}", "a", template=1, status="stopped", config=config)
    pve.add_guest("vm:100", "a", config={"scsi0": "tank:base-900-disk-0/vm-100-disk-0"})
    cluster = load_cluster(proxmox.url, copying())
    assert (targets(cluster, "vm:900"), targets(cluster, "vm:901")) == ("", "bc")


@pytest.fixture
def gpus(pve):
    """Node a has two GPUs and b has one."""
    entries = ["node=a,path=0000:01:00", "node=a,path=0000:02:00", "node=b,path=0000:01:00"]
    pve.mappings["pci"] = [{"id": "gpu", "map": entries, "live-migration-capable": 1}]
    pve.add_guest("vm:100", "a", config={"hostpci0": "mapping=gpu"})
    return pve


@pytest.mark.parametrize(("status", "allowed"), [("running", ""), ("stopped", "b")])
def test_a_device_serves_one_running_guest(proxmox, gpus, status, allowed):
    gpus.add_guest("vm:101", "b", status=status, config={"hostpci3": "mapping=gpu,pcie=1"})
    assert targets(load_cluster(proxmox.url), "vm:100") == allowed


def test_a_guest_with_two_devices_needs_two(proxmox, gpus):
    gpus.configs["vm:100"]["hostpci1"] = "mapping=gpu"
    assert targets(load_cluster(proxmox.url), "vm:100") == ""


def test_a_guest_with_more_devices_than_its_node_has_can_still_be_read(proxmox, gpus):
    both = {"hostpci0": "mapping=gpu", "hostpci1": "mapping=gpu"}
    gpus.add_guest("vm:101", "b", status="stopped", config=both)
    assert "pci:gpu" in load_cluster(proxmox.url).resources[1].requires


@pytest.mark.parametrize(
    ("given", "size"), [("528K", 528 << 10), ("1.5T", 3 << 39), ("4096", 4096), ("0T", 0)]
)
def test_the_sizes_of_volumes(given, size):
    [volume] = configured_volumes({"scsi0": f"tank:d,size={given}"}, snapshots=False)
    assert volume.size == size


def test_mediated_devices_are_not_counted(proxmox, gpus):
    gpus.mappings["pci"][0]["mdev"] = 1
    gpus.add_guest("vm:101", "b", config={"hostpci0": "mapping=gpu,mdev=nvidia-1"})
    assert targets(load_cluster(proxmox.url), "vm:100") == "b"


def test_new_guests_get_the_free_devices(proxmox, gpus, cli):
    gpus.mappings["usb"] = [{"id": "key", "map": ["node=c,id=1234:5678"]}]

    def hosts(demand, count):
        done = cli("place", proxmox.url, "--demand", demand, "--count", count, "--format", "json")
        return sorted(each["host"] for each in done.json["placements"])

    assert (hosts("pci:gpu=1", "2"), hosts("pci:gpu=1", "3")) == (["a", "b"], [])
    assert hosts("usb:key=1", "1") == ["c"]


def test_a_moving_guest_holds_a_device_at_both_ends(proxmox, gpus):
    gpus.add_guest("vm:101", "a", config={"hostpci0": "mapping=gpu"})
    gpus.start_migration("vm:100", "b")
    cluster = load_cluster(proxmox.url)
    assert by_key(cluster.resources)["vm:100"].target_assignment == {"pci:gpu": ("pci:gpu",)}
    assert targets(cluster, "vm:101") == ""
