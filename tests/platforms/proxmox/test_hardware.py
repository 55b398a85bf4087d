"""Moves that Proxmox would accept, and that would then fail: CPUs, bridges, vGPUs and formats."""

import pytest

from placement_sched import HostManager, Resource, Scheduler, load_cluster
from placement_sched.drivers import MoveFailed, load_driver
from placement_sched.exceptions import NoValidHost
from placement_sched.planning import apply, evacuate, resilience
from tests.platforms.proxmox.rows import GIB, by_key, storage_row, targets


def planner(proxmox, conf=None):
    return Scheduler(HostManager(load_cluster(proxmox.url, conf)))


def drain(proxmox, node, conf=None):
    """Plan and carry out a drain, and return where each guest was sent."""
    scheduler = planner(proxmox, conf)
    plan = evacuate(scheduler, [node])
    if moves := {move.resource: move.target for move in plan.moves}:
        result = apply(plan, scheduler, load_driver("proxmox", conf, cluster=proxmox.url))
        assert {outcome.status for outcome in result.moves} == {"moved"}, result.reason
    return moves


CPUS = {
    "host": ("host", "running", "c"),
    "with flags": ("flags=+aes,cputype=host", "running", "c"),
    "a model of one vendor": ("Skylake-Server", "running", "c"),
    "stopped": ("host", "stopped", "bc"),
    "a model that any node has": ("x86-64-v2-AES", "running", "bc"),
}


@pytest.mark.parametrize(("cpu", "status", "allowed"), CPUS.values(), ids=CPUS)
def test_a_live_move_keeps_to_the_cpu_model(proxmox, pve, cpu, status, allowed):
    pve.cpus["b"] = "AMD EPYC 7282"
    pve.add_guest("vm:100", "a", status=status, config={"cpu": cpu})
    pve.add_guest("vm:101", "c", memory=30)
    assert targets(load_cluster(proxmox.url), "vm:100") == allowed
    assert drain(proxmox, "a") == {"vm:100": allowed[0]}


def test_a_cpu_level_needs_its_flags_also_after_a_failure(proxmox, pve, cli):
    pve.cpus["b"] = "Intel(R) Celeron(R) N5105"
    pve.add_guest("vm:100", "a", ha=True, config={"cpu": "x86-64-v3"})
    pve.add_guest("vm:101", "a", config={"cpu": "x86-64-v2-AES"})
    cluster = load_cluster(proxmox.url)
    assert [targets(cluster, sid) for sid in pve.guests] == ["c", "bc"]
    done = cli("resilience", proxmox.url)
    assert (done.code, "--resources vm:100 --nodes a,c --strict 1" in done.out) == (1, True)
    assert drain(proxmox, "a")["vm:100"] == "c"


def test_a_restart_may_change_the_cpu_model(proxmox, pve):
    pve.cpus["a"] = "AMD EPYC 7282"
    pve.add_guest("vm:100", "a", ha=True, config={"cpu": "host"})
    scheduler = planner(proxmox)
    assert "cpu-model" in evacuate(scheduler, ["a"]).stranded[0].reason
    assert scheduler.check_move("vm:100", "b", mode="relocate").allowed
    assert resilience(scheduler).status == "safe"
    with pytest.raises(MoveFailed, match="CPU"):
        load_driver("proxmox", cluster=proxmox.url).move(Resource("vm:100"), "a", "b", "migrate")
    assert proxmox.posts == []


def test_a_guest_needs_its_bridge_at_the_moment_of_the_move(proxmox, pve):
    pve.bridges |= {"a": ["dmz"], "c": ["dmz"]}
    pve.add_guest("ct:100", "a", config={"net0": "name=eth0,bridge=dmz"})
    driver = load_driver("proxmox", cluster=proxmox.url)
    assert targets(driver.observe(), "ct:100") == "c"
    del pve.bridges["c"]
    with pytest.raises(MoveFailed, match="c lacks bridge:dmz"):
        driver.move(Resource("ct:100"), "a", "c", "relocate")


def with_cards(pve, cards, **guests):
    paths = [f"node={node},path=0000:0{n}:00.0" for n, node in enumerate(cards)]
    pve.mappings["pci"] = [{"id": "p4", "mdev": 1, "live-migration-capable": 1, "map": paths}]
    pve.mdev_types["p4"] = {"big": 2, "small": 8}
    kinds = [(node, kind) for node, kinds in guests.items() for kind in kinds.split()]
    for number, (node, kind) in enumerate(kinds, 100):
        pve.add_guest(f"vm:{number}", node, config={"hostpci0": f"mapping=p4,mdev={kind}"})


CARDS = {
    "full cards": ("ab", {"a": "big big", "b": "big big"}, 0, "unsafe"),
    "half full": ("ab", {"a": "big", "b": "big"}, 2, "safe"),
    "two cards in a node": ("aabb", {"a": "big big big", "b": "big"}, 4, "safe"),
    "a card serves one type": ("ab", {"a": "big", "b": "small"}, 8, "unsafe"),
    "an empty card counts once": ("abc", {"a": "big big", "b": "small"}, 9, "unsafe"),
}


@pytest.mark.parametrize(("cards", "guests", "free", "verdict"), CARDS.values(), ids=CARDS)
def test_mediated_devices_are_counted(proxmox, pve, cards, guests, free, verdict):
    with_cards(pve, cards, **guests)
    scheduler = planner(proxmox)
    assert resilience(scheduler).status == verdict
    for number in range(free):
        scheduler.place(Resource(f"new-{number}", {"pci:p4": 1}))
    with pytest.raises(NoValidHost):
        scheduler.place(Resource("one more", {"pci:p4": 1}))


def test_a_drain_fills_no_card_past_its_count(proxmox, pve):
    with_cards(pve, "abc", a="big big", b="big", c="big")
    assert sorted(drain(proxmox, "a").values()) == ["b", "c"]


COPIES = {
    "a running VM is mirrored": ("vm", "running", "zfspool", {}, True),
    "a stopped one has no common format": ("vm", "stopped", "zfspool", {}, False),
    "raw to raw": ("vm", "stopped", "dir", {}, True),
    "cloud-init": ("vm", "running", "zfspool", {"ide0": "old:vm-100-cloudinit,media=cdrom"}, False),
    "a TPM": ("vm", "running", "zfspool", {"tpmstate0": "old:vm-100-disk-1,size=4M"}, False),
    "an unused disk": ("vm", "running", "zfspool", {"unused0": "old:vm-100-disk-1"}, False),
    "a container to ZFS": ("ct", "running", "zfspool", {}, False),
    "a container to LVM": ("ct", "running", "lvm", {}, True),
}


@pytest.mark.parametrize(("kind", "status", "plugin", "more", "moves"), COPIES.values(), ids=COPIES)
def test_only_copies_that_can_work(proxmox, pve, copying, kind, status, plugin, more, moves):
    pve.storages += [
        storage_row("old", "a", 0, 500, plugintype="lvmthin"),
        storage_row("new", "b", 0, 500, plugintype=plugin),
    ]
    disk = {"scsi0" if kind == "vm" else "rootfs": "old:vm-100-disk-0,size=8G"}
    pve.add_guest(sid := f"{kind}:100", "a", status=status, config=disk | more)
    assert bool(drain(proxmox, "a", copying(interchangeable_storages="old,new"))) == moves
    if not moves:  # Proxmox would have failed
        pve.start_migration(sid, "b", renames={"old": "new"})
        assert "no matching import/export format" in str(pve.tasks)


def test_a_container_goes_to_no_storage_for_vms(proxmox, pve, copying):
    for name, node, content in (("x", "a", "rootdir"), ("y", "b", "images"), ("z", "c", "rootdir")):
        pve.storages.append(storage_row(name, node, 0, 500, plugintype="lvm", content=content))
    pve.add_guest("ct:100", "a", config={"rootfs": "x:vm-100-disk-0,size=8G"})
    cluster = load_cluster(proxmox.url, copying(interchangeable_storages="x,y,z"))
    assert targets(cluster, "ct:100") == "c"


@pytest.fixture
def zfs(pve):
    pve.storages += [storage_row("zfs", node, 0, 100, 10, plugintype="zfspool") for node in "abc"]
    return pve


@pytest.mark.parametrize("ha", [False, True], ids=["plain", "HA"])
def test_a_replicated_guest_goes_to_its_replica_and_back(proxmox, zfs, ha):
    for sid, key, target in (("vm:100", "scsi0", "b"), ("ct:101", "rootfs", "c")):
        zfs.add_guest(sid, "a", ha=ha, config={key: f"zfs:vm-{sid[3:]}-disk-0,size=8G"})
        zfs.replicate(sid, target)
    assert drain(proxmox, "a") == {"vm:100": "b", "ct:101": "c"}
    assert drain(proxmox, "b") == {"vm:100": "a"}


REPLICAS = {
    "current": ({}, ("b",), "b", 0),
    "its target has just rebooted": ({"fail_count": 1}, (), "b", 1),
    "it fails for good": ({"fail_count": 900}, (), "", 1),
    "nothing runs the job": ({"next_sync": 1}, (), "b", 1),
}


@pytest.mark.parametrize(("job", "cover", "allowed", "code"), REPLICAS.values(), ids=REPLICAS)
def test_a_stale_replica_is_no_cover(proxmox, zfs, cli, job, cover, allowed, code):
    zfs.add_guest("vm:100", "a", config={"scsi0": "zfs:vm-100-disk-0,size=8G"})
    zfs.replicate("vm:100", "b", **job)
    cluster = load_cluster(proxmox.url)
    assert (cluster.resources[0].replicas, targets(cluster, "vm:100")) == (cover, allowed)
    assert ("copying to b fails" in cli("show", proxmox.url, "--resources").out) == bool(code)
    assert cli("check", proxmox.url).code == code


def test_a_full_storage_is_shown_and_found(proxmox, zfs, cli):
    zfs.storage("zfs", "b")["disk"] = 99 * GIB
    assert "99%  99 GiB / 100 GiB" in cli("show", proxmox.url).out
    done = cli("check", proxmox.url)
    assert (done.code, "zfs of b is 99% full" in done.out) == (1, True)


def test_a_new_disk_goes_where_it_outlives_its_node(proxmox, zfs):
    for node in "abc":
        zfs.storage("ceph", node).update(maxdisk=50 * GIB, disk=10 * GIB)
    scheduler = planner(proxmox)
    for name in ("first", "second"):
        scheduler.place(Resource(name, {"disk": "30G"}))
    placed = by_key(scheduler.manager.snapshot().resources)
    assert [placed[name].assignment["disk"] for name in ("first", "second")] == [
        ("ceph",),
        ("zfs",),
    ]


def test_a_replica_on_every_node_is_no_finding(proxmox, zfs, cli):
    zfs.add_guest("vm:100", "a", ha=True, config={"scsi0": "zfs:vm-100-disk-0,size=8G"})
    for target in "bc":
        zfs.replicate("vm:100", target)
    assert "Every rule holds" in cli("check", proxmox.url).out
