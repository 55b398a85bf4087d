"""Rolling maintenance of guests that HA and their devices hold, from the command line."""

import pytest

from placement_sched.acting.maintenance import cluster_access
from tests.platforms.proxmox.rows import storage_row


def test_a_node_with_held_guests_is_patched_and_ends_as_it_began(
    proxmox, pve, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(cluster_access, "_POLL", 0.01)
    pve.add_guest("vm:100", "a", ha=True)
    pve.add_rule("home", "node-affinity", resources="vm:100", nodes="a:2,b:1")
    pve.add_guest("vm:101", "a", config={"hostpci0": "0000:01:00"})
    pve.add_guest("vm:102", "a")
    flags = {"--close": "maintenance-on", "--run": "reboot", "--reopen": "maintenance-off"}
    hooks = [word for flag, action in flags.items() for word in (flag, proxmox.command(action))]
    more = ["--health", "true", "--stop-stranded", "--journal", tmp_path / "journal", "--execute"]
    done = cli("maintain", proxmox.url, "a", *hooks, *more)
    assert done.code == 0, done.out + done.err
    assert {(row["node"], row["status"]) for row in pve.guests.values()} == {("a", "running")}
    assert [event for event, sid in pve.history if sid == "vm:101"] == ["stopped", "started"]
    assert "crashed" not in dict(pve.history)


def crowded(pve):
    """HA counts guests, so it would send the large one to b, where the other large one is."""
    for sid, node, gib in (("vm:100", "a", 32), ("vm:101", "b", 40), ("vm:102", "c", 2)):
        pve.add_guest(sid, node, ha=True, memory=gib)
    pve.add_guest("vm:103", "c", memory=2)


def with_a_gpu(pve):
    pve.mappings["pci"] = [{"id": "gpu", "map": ["node=a,path=1", "node=c,path=1"]}]
    pve.add_guest("vm:100", "a", ha=True, config={"hostpci0": "mapping=gpu"})


def replicated(pve):
    pve.storages += [storage_row("zfs", name, 0, 900, plugintype="zfspool") for name in "abc"]
    pve.add_guest("ct:100", "a", ha=True, config={"rootfs": "zfs:subvol-100-disk-0,size=8G"})
    pve.replicate("ct:100", "c")


def comes_home_by_failback(pve):
    replicated(pve)
    pve.add_rule("home", "node-affinity", resources="ct:100", nodes="a:2,c:1", strict=1)


MISPLACED = [
    (crowded, set()),
    (with_a_gpu, {"vm:100"}),
    (replicated, {"ct:100"}),
    (comes_home_by_failback, {"ct:100"}),
]


@pytest.mark.parametrize(("set_up", "restarted"), MISPLACED)
def test_maintenance_mode_is_left_nothing_to_misplace(
    proxmox, pve, cli, tmp_path, monkeypatch, set_up, restarted
):
    monkeypatch.setattr(cluster_access, "_POLL", 0.01)
    monkeypatch.setenv("OS_PLACEMENT_SCHED_PROXMOX__NODE_SHELL", proxmox.shell)
    set_up(pve)
    before = {sid: (row["node"], row["status"]) for sid, row in pve.guests.items()}
    hooks = ["--run", proxmox.command("reboot"), "--health", "true"]
    done = cli("maintain", proxmox.url, "a", *hooks, "--journal", tmp_path / "j", "--execute")
    assert done.code == 0, done.out + done.err
    assert (pve.overloaded, pve.were_down) == (set(), restarted)
    assert [task for task in pve.tasks.values() if task.get("exitstatus") != "OK"] == []
    assert {sid: (row["node"], row["status"]) for sid, row in pve.guests.items()} == before


def test_a_guest_that_failback_holds_and_ha_would_misplace_blocks_the_run(proxmox, pve, cli):
    crowded(pve)
    pve.add_rule("home", "node-affinity", resources="vm:100", nodes="a")
    done = cli("maintain", proxmox.url, "a", "--close", "true", "--reopen", "true")
    assert (done.code, "HA would send it to b" in done.out) == (1, True)
    assert "with failback off" in done.out


def test_one_ceph_node_goes_down_at_a_time(proxmox, pve, cli):
    pve.add_nodes(*"defg")
    pve.ceph_nodes = list("abcde")
    schedule = cli("maintain", proxmox.url, "--all", "--batch", 3, "--format", "json").json
    assert [len(set(each["hosts"]) - {"f", "g"}) for each in schedule["batches"]] == [1] * 5


AMD = ("pve09", "pve10", "pve11", "pve12")
GPUS = ("pve01", "pve02", "pve09")


def twelve_nodes(pve):
    """Ceph on five nodes, two CPU models, GPUs on three nodes, and ZFS with replicas."""
    pve.add_nodes(*(names := [f"pve{number:02}" for number in range(1, 13)]))
    pve.ceph_nodes, pve.cpus = names[:5], dict.fromkeys(AMD, "AMD EPYC 7282")
    pve.storages += [storage_row("zfs", name, 0, 900, 100, plugintype="zfspool") for name in names]
    pve.mappings["pci"] = [{"id": "gpu", "map": [f"node={name},path=01:00" for name in GPUS]}]
    for number, name in enumerate(names):
        # HA counts guests, so it would send each large one to the node with the other large one.
        pve.add_guest(f"vm:{100 + number}", name, ha=True, memory=40 if number % 4 == 2 else 12)
        if number % 4 != 2:
            pve.add_guest(f"vm:{200 + number}", name, ha=number % 2, config={"cpu": "host"})
    pve.add_guest("vm:300", "pve01", ha=True, config={"hostpci0": "mapping=gpu"})
    pve.add_guest("vm:301", "pve09", ha=True, config={"hostpci0": "mapping=gpu"})
    for sid, key, node, replica in (
        ("vm:400", "scsi0", "pve04", "pve12"),
        ("ct:401", "rootfs", "pve06", "pve08"),
    ):
        pve.add_guest(sid, node, ha=True, config={key: f"zfs:vm-{sid[3:]}-disk-0,size=8G"})
        pve.replicate(sid, replica)
    pve.add_guest("ct:500", "pve05")
    pve.add_guest("vm:501", "pve10", config={"usb0": "host=1-2"})
    pve.add_rule("apart", "resource-affinity", resources="vm:100,vm:101", affinity="negative")


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 3])
def test_twelve_mixed_nodes_are_patched_whole(proxmox, cli, tmp_path, monkeypatch, batch):
    monkeypatch.setattr(cluster_access, "_POLL", 0.01)
    monkeypatch.setenv("OS_PLACEMENT_SCHED_PROXMOX__NODE_SHELL", proxmox.shell)
    twelve_nodes(pve := proxmox.model)
    proxmox.node, rebooted, reboot = "pve03", [], pve.reboot
    monkeypatch.setattr(pve, "reboot", lambda node: (rebooted.append(node), reboot(node)))
    before = {sid: (row["node"], row["status"]) for sid, row in pve.guests.items()}
    command = ["maintain", proxmox.url, "--all", "--stop-stranded", "--batch", batch]
    schedule = cli(*command, "--format", "json").json
    assert schedule["status"] == "complete", schedule["reason"]
    named = {sid for each in schedule["batches"] for sid in each["restarted"] + each["stopped"]}
    assert named == {"vm:300", "vm:301", "ct:401", "ct:500", "vm:501"}

    hooks = ["--run", proxmox.command("reboot"), "--health", "true"]
    done = cli(*command, *hooks, "--journal", tmp_path / "journal", "--execute")
    assert done.code == 0, done.out + done.err
    assert sorted(rebooted) == list(pve.nodes)
    assert (pve.overloaded, pve.were_down - named, pve.ceph_stalled) == (set(), set(), False)
    assert "crashed" not in dict(pve.history)
    assert {sid: (row["node"], row["status"]) for sid, row in pve.guests.items()} == before
    assert pve.maintenance == set()
