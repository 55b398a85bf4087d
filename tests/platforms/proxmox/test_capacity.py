"""What `headroom`, `place` and `rebalance` answer on everyday Proxmox clusters."""

from tests.platforms.proxmox.rows import GIB, storage_row

SIZE = ("--cpu", 2, "--memory", "8G")


def test_a_guest_that_is_lost_anyway_takes_no_room_away(proxmox, pve, cli):
    pve.add_guest("vm:100", "a", memory=2, config={"usb0": "host=1-2"})
    assert "room for 14 more" in cli("headroom", proxmox.url, *SIZE).out
    assert cli("place", proxmox.url, *SIZE, "--survive", 1).code == 0


def test_disks_are_counted_on_the_storage_that_outlives_a_node(proxmox, pve, cli):
    pve.storages = [storage_row("ceph", node, 1, 1000, 350) for node in "abc"]
    pve.storages += [storage_row("lvm", node, 0, 4000, plugintype="lvmthin") for node in "abc"]
    assert "room for 6 more" in cli("headroom", proxmox.url, *SIZE, "--disk", "100G").out


def test_each_room_needs_a_host_of_its_own(proxmox, cli, tmp_path):
    proxmox.model.add_nodes("a", "b")
    proxmox.model.qdevice = {"Algorithm": "Fifty-Fifty split", "State": "Connected"}
    for number, node in enumerate("ab"):
        proxmox.model.add_guest(f"vm:{100 + number}", node, ha=True, memory=24)
    (site := tmp_path / "site.yaml").write_text(
        "hosts: [{name: a, labels: {room: east}}, {name: b, labels: {room: west}}]"
    )
    flags = ("--site", site, "--by", "room", "--want", 6, "--host-size", "a")
    done = cli("headroom", proxmox.url, *SIZE, *flags)
    assert "1 for room east, 1 for room west" in done.out


def test_rebalance_says_that_local_disks_hold_every_guest(proxmox, pve, cli):
    for vmid in range(100, 104):
        pve.add_guest(f"vm:{vmid}", "b", memory=12, config={"scsi0": f"local:{vmid}/disk.raw"})
    said = cli("rebalance", proxmox.url).out
    assert "nothing can leave b" in said
    assert "copy_local_disks or replication would let it move" in said


def test_a_nodes_only_guest_does_not_move_to_a_larger_node(proxmox, pve, cli):
    pve.add_nodes("d", "e", "f", memory=256)
    for vmid, node in enumerate("abc", 100):
        pve.add_guest(f"vm:{vmid}", node, memory=40, mem=30 * GIB)
    assert cli("rebalance", proxmox.url, "--format", "json").json["moves"] == []


def test_memory_that_a_node_uses_itself_is_not_there_for_a_failover(proxmox, pve, cli):
    pve.add_guest("vm:100", "b", ha=True, memory=48)
    assert cli("resilience", proxmox.url).code == 0
    pve.nodes["a"]["mem"] = 50 * GIB
    assert "HA sends vm:100 to a, which ends at" in cli("resilience", proxmox.url).out
