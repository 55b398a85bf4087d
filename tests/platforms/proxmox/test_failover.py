"""What the readers tell `resilience` and `check`: votes, local data, replicas and pins."""

import pytest

from placement_sched import HostManager, Scheduler, load_cluster
from placement_sched.exceptions import InvalidInput
from placement_sched.model import Quorum
from placement_sched.planning import failover, resilience
from tests.platforms.proxmox.rows import NODES, by_key, guest_row, node_row, storage_row, targets

CONNECTED = {"Algorithm": "Fifty-Fifty split", "State": "Connected"}
LOCAL = {"scsi0": "tank:vm-100-disk-0,size=8G"}
GPU = {"hostpci0": "mapping=gpu"}


def verdict(source, conf=None):
    return resilience(Scheduler(HostManager(load_cluster(source, conf)))).status


QDEVICES = {
    "none": ({}, Quorum(0), "unsafe"),
    "breaks ties": (CONNECTED, Quorum(1), "safe"),
    "unreachable": (CONNECTED | {"State": "Connect failed"}, Quorum(0, absent_votes=1), "unsafe"),
}


@pytest.mark.parametrize(("qdevice", "quorum", "status"), QDEVICES.values(), ids=QDEVICES)
def test_two_nodes_need_a_qdevice(proxmox, qdevice, quorum, status):
    proxmox.model.add_nodes("a", "b")
    proxmox.model.add_guest("vm:100", "a", ha=True)
    proxmox.model.qdevice = qdevice
    assert load_cluster(proxmox.url).quorum == quorum
    assert verdict(proxmox.url) == status


def test_a_qdevice_that_is_not_connected_costs_three_nodes_their_margin(proxmox, pve, cli):
    assert verdict(proxmox.url) == "safe"
    pve.qdevice = {"Algorithm": "LMS", "State": "Connect failed"}
    done = cli("resilience", proxmox.url)
    assert done.code == 1
    assert "2 of 5 votes would be left" in done.out
    assert "reconnect what is set up as a QDevice" in done.out


@pytest.mark.parametrize("crs", ["basic", "static"])
@pytest.mark.parametrize("version", [8, 9])
def test_the_failover_is_the_one_that_the_stand_in_then_makes(proxmox, crs, version):
    pve = proxmox.model
    pve.version, pve.options = version, {"crs": {"ha": crs}}
    pve.populate(nodes=4, guests=9)
    for number in range(4):
        pve.add_guest(f"vm:{900 + number}", "pve02", memory=1)
    foreseen = failover(Scheduler(HostManager(load_cluster(proxmox.url))), "pve03").placements
    pve.power_off("pve03")
    for _ in range(12):
        pve.step()
    assert len(foreseen) == 5
    assert foreseen == {sid: pve.where(sid) for event, sid in pve.history if event == "recovered"}


def test_votes_from_the_api(proxmox, pve):
    pve.votes, pve.qdevice = {"a": 2, "c": 0}, CONNECTED | {"Algorithm": "LMS"}
    cluster = load_cluster(proxmox.url)
    assert ([host.votes for host in cluster.hosts], cluster.quorum) == ([2, 1, 0], Quorum(2))


def test_withheld_votes_are_unknown(proxmox, pve):
    proxmox.fail("cluster/config", (501, "not implemented", b""))
    assert load_cluster(proxmox.url).quorum == Quorum(None)


def test_a_dump_cannot_show_a_qdevice_and_a_lone_node_needs_none(read):
    assert (read(NODES).quorum, read(NODES[:1]).quorum) == (Quorum(None), None)


@pytest.mark.parametrize(
    ("given", "quorate"), [("", False), (None, False), (0, False), ("1", True)]
)
def test_quorate_in_each_of_its_spellings(read, given, quorate):
    answer = {"manager_status": {}, "quorum": {"quorate": given}}
    assert read(NODES, manager_status=answer).quorum.quorate is quorate


def corosync(quorum="", names="abc"):
    nodes = "".join(
        f"  node {{\n    name: {name}\n    quorum_votes: {1 + (name == 'c')}\n  }}\n"
        for name in names
    )
    totem = "totem {\n  interface {\n    linknumber: 0\n  }\n}\n"
    return f"# made up\nnodelist {{\n{nodes}}}\n\nquorum {{\n{quorum}\n}}\n{totem}"


COROSYNC = {
    "plain": ("abc", "provider: corosync_votequorum", 0),
    "ties": ("ab", "device {\nvotes: 1\nnet {\nalgorithm: ffsplit\n}\n}", 1),
    "last man standing": ("abc", "device {\nnet {\nalgorithm: lms\n}\n}", 2),
    "two_node": ("ab", "two_node: 1", 1),
}


@pytest.mark.parametrize(("names", "quorum", "extra"), COROSYNC.values(), ids=COROSYNC)
def test_votes_from_corosync_conf(read, names, quorum, extra):
    cluster = read(NODES[: len(names)], **{"corosync.conf": corosync(quorum, names)})
    assert cluster.quorum == Quorum(extra, unproved_votes=extra if "device" in quorum else 0)
    assert [host.votes for host in cluster.hosts] == [1, 1, 2][: len(names)]


BAD_COROSYNC = {
    "votes in words": (corosync().replace(": 2", ": two"), "line 13: .*quorum_votes: .*'two'"),
    "cut short": (corosync()[:-3], "ends inside the section 'totem'"),
    "one brace too many": (corosync() + "}\n", "line 25: expected 'key: value'"),
    "empty": ("\n", "expected a nodelist"),
    "of another cluster": (corosync(names="abz"), "do not both have c, z"),
}


@pytest.mark.parametrize(("text", "message"), BAD_COROSYNC.values(), ids=BAD_COROSYNC)
def test_a_bad_corosync_conf_is_named(read, text, message):
    with pytest.raises(InvalidInput, match=f"corosync.conf: .*{message}"):
        read(NODES, **{"corosync.conf": text})


@pytest.fixture
def equipped(pve):
    pve.storages += [storage_row("tank", node, 0, 100, plugintype="zfspool") for node in "abc"]
    pve.mappings["pci"] = [{"id": "gpu", "map": ["node=a,path=x", "node=b,path=x"]}]
    return pve


DISKS = {
    "only local": (LOCAL, None, "unsafe"),
    "replicated": (LOCAL, {}, "safe"),
    "job disabled": (LOCAL, {"disable": 1}, "unsafe"),
    "job never ran": (LOCAL, {"last_sync": 0}, "unsafe"),
    "job being removed": (LOCAL, {"remove_job": "full"}, "unsafe"),
    "job reversed by a recovery": (LOCAL, {"target": "a", "source": "b"}, "safe"),
    "a disk is left out": (LOCAL | {"scsi1": "tank:vm-100-disk-1,replicate=0"}, {}, "unsafe"),
    "only an unused disk is local": ({"unused0": "tank:vm-100-disk-1"}, None, "safe"),
}


@pytest.mark.parametrize("copy", [False, True], ids=["pinned", "copied"])
@pytest.mark.parametrize(("config", "job", "status"), DISKS.values(), ids=DISKS)
def test_local_disks_die_with_their_node(proxmox, equipped, copying, copy, config, job, status):
    equipped.add_guest("vm:100", "a", ha=True, config=config)
    if job is not None:
        equipped.replicate("vm:100", "b")
        equipped.replication[0] |= job
    assert verdict(proxmox.url, copying() if copy else None) == status


def test_a_failing_replication_is_no_cover(proxmox, equipped, caplog):
    equipped.add_guest("vm:100", "a", config=LOCAL)
    equipped.replicate("vm:100", "b", fail_count=3)
    assert load_cluster(proxmox.url).resources[0].replicas == ()
    assert "replication fails for vm:100" in caplog.text


def test_replication_cfg_shows_local_data_in_a_folder(read):
    rows = [*NODES, guest_row("vm:100", "a"), guest_row("ct:101", "a"), guest_row("vm:102", "a")]
    jobs = "local: 100-0\n\ttarget c\n\tsource a\n\nlocal: 101-0\n\ttarget b\n\tdisable\n"
    cluster = read(rows, replication_cfg=jobs)
    assert [(each.local_data, each.replicas) for each in cluster.resources] == [
        (True, ("c",)),
        (True, ()),
        (None, ()),
    ]
    assert (targets(cluster, "vm:100"), targets(cluster, "ct:101")) == ("c", "")


OBSTACLES = {
    "backup lock": ({"lock": "backup"}, "safe"),
    "ProxLB ignores it": ({"tags": "plb_ignore"}, "safe"),
    "mapped GPU": ({"config": GPU}, "safe"),
    "encrypted memory": ({"config": {"amd-sev": "type=std"}}, "safe"),
    "raw GPU": ({"config": {"hostpci0": "0000:01:00"}}, "unsafe"),
    "raw GPU and a lock": ({"config": {"hostpci0": "0000:01:00"}, "lock": "backup"}, "unsafe"),
    "local ISO": ({"config": {"ide2": "local:iso/x.iso,media=cdrom"}}, "unsafe"),
    "local hookscript": ({"config": {"hookscript": "local:snippets/x"}}, "unsafe"),
}


@pytest.mark.parametrize(("given", "status"), OBSTACLES.values(), ids=OBSTACLES)
def test_some_obstacles_hinder_only_a_move(proxmox, equipped, given, status):
    equipped.add_guest("vm:100", "a", ha=True, **given)
    assert verdict(proxmox.url) == status


def test_the_printed_node_rule_keeps_ha_to_the_nodes_with_the_device(proxmox, equipped, cli):
    equipped.add_guest("vm:100", "a", ha=True, config=GPU)
    equipped.add_guest("vm:101", "b", ha=True)
    for done in (cli("check", proxmox.url), cli("resilience", proxmox.url)):
        assert done.code == 1
        assert "node-affinity failover-1 --resources vm:100 --nodes a,b --strict 1" in done.out
    equipped.add_rule("failover-1", "node-affinity", resources="vm:100", nodes="a,b", strict=1)
    assert [cli(command, proxmox.url).code for command in ("check", "resilience")] == [0, 0]


def test_a_mapped_device_that_is_taken_is_no_way_out(proxmox, equipped):
    equipped.add_guest("vm:100", "a", ha=True, config=GPU)
    equipped.add_guest("vm:101", "b", ha=True, config=GPU)
    assert verdict(proxmox.url) == "unsafe"


@pytest.mark.parametrize(("ha", "codes"), [(True, [0, 1]), (False, [1, 1])])
def test_only_ha_can_relocate_a_vm_with_a_mapped_device(proxmox, equipped, cli, ha, codes):
    equipped.add_guest("vm:100", "a", ha=ha, config=GPU)
    assert [cli("relocate", proxmox.url, "vm:100", node).code for node in "bc"] == codes


@pytest.mark.parametrize(("mode", "mobility"), [("ignore", "free"), ("freeze", "pinned")])
def test_disarmed_ha_restarts_nothing(proxmox, pve, mode, mobility):
    pve.add_guest("vm:100", "a", ha=True)
    pve.disarm = mode
    [resource] = load_cluster(proxmox.url).resources
    assert (resource.ha, resource.mobility) == (False, mobility)


SICK = {
    "a dead node with a guest": ([node_row("z", status="offline"), guest_row("vm:100", "z")], "z"),
    "HA has given up": ([guest_row("vm:100", "a", hastate="error")], "error state"),
}


@pytest.mark.parametrize(("rows", "words"), SICK.values(), ids=SICK)
def test_check_fails_on_a_sick_cluster(folder, cli, rows, words):
    done = cli("check", folder([*NODES, *rows]))
    assert done.code == 1
    assert words in done.out


def test_check_fails_without_quorum(proxmox, pve, cli):
    pve.quorate = False
    done = cli("check", proxmox.url)
    assert done.code == 1
    assert "no quorum" in done.out


def test_a_guest_in_error_is_not_recoverable(read):
    resource = by_key(read([*NODES, guest_row("vm:100", "a", hastate="error")]).resources)["vm:100"]
    assert (resource.error, resource.recoverable) == ("HA has it in the error state", False)
