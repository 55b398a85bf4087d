"""A saved answer of /cluster/resources."""

import json

import pytest

from placement_sched import Host, HostManager, Resource, Scheduler, load_cluster, save_cluster
from placement_sched.exceptions import InvalidInput
from placement_sched.platforms.proxmox import inventory
from tests.platforms.proxmox.rows import (
    GIB,
    NODES,
    by_key,
    guest_row,
    node_row,
    storage_row,
    without,
)
from tests.services.proxmox import EXAMPLE


@pytest.fixture
def load(folder):
    return lambda rows: load_cluster(folder(rows) / "resources.json")


def test_rows_become_hosts_and_resources(load):
    cluster = load(
        [
            node_row("a"),
            storage_row("ceph", "a"),
            storage_row("nfs", "a", status="unknown"),
            guest_row("vm:100", "a", name="db", pool="shop", tags="prod;pg", memhost=2 * GIB),
            {"type": "pool", "id": "/pool/shop", "maxcpu": 2},
            {"type": "network", "node": "a", "status": "ok"},
        ]
    )
    assert cluster.hosts == (
        Host(
            "a",
            {"cpu": 16, "memory": "64G"},
            usage={"cpu": 2, "memory": "4G"},
            traits=["storage:ceph"],
        ),
    )
    assert cluster.resources == (
        Resource(
            "vm:100",
            {"cpu": 2, "memory": "4G"},
            host="a",
            usage={"cpu": 0.5, "memory": "2G"},
            ha=False,
            labels={"name": "db", "pool": "shop", "tag.prod": True, "tag.pg": True},
        ),
    )
    assert cluster.weigher is None


NODE_STATES = {
    "online": (node_row("a", hastate="online"), "online"),
    "maintenance still says online": (node_row("a", hastate="maintenance"), "maintenance"),
    "dead is not proved fenced": (node_row("a", status="offline"), "unknown"),
    "dead in maintenance": (node_row("a", status="offline", hastate="maintenance"), "unknown"),
    "being fenced": (node_row("a", hastate="fence"), "unknown"),
    "no status": (without(node_row("a"), "status"), "unknown"),
    "no memory figure": (without(node_row("a"), "maxmem"), "unknown"),
    "zero figures": (node_row("a", cpu=0, memory=0), "unknown"),
}


@pytest.mark.parametrize(("row", "state"), NODE_STATES.values(), ids=NODE_STATES)
def test_node_states(load, row, state):
    assert load([row]).hosts[0].state == state


GUESTS = {
    "paused keeps its memory": ("vm:100", {"status": "paused"}, {"state": "running"}),
    "stopped": ("vm:100", {"status": "stopped"}, {"state": "stopped", "usage": {}}),
    "about to be started by HA": (
        "vm:100",
        {"status": "stopped", "hastate": "request_start"},
        {"state": "starting"},
    ),
    "HA": ("vm:100", {"hastate": "started"}, {"ha": True, "mobility": "free"}),
    "ignored by HA": ("vm:100", {"hastate": "ignored"}, {"ha": False, "mobility": "free"}),
    "HA error": ("vm:100", {"hastate": "error"}, {"pin_reason": "HA has it in the error state"}),
    "locked": (
        "vm:100",
        {"lock": "backup"},
        {"mobility": "free", "lock": "backup"},
    ),
    "moving to somewhere": (
        "vm:100",
        {"hastate": "migrate"},
        {"host": "a", "target": None, "lock": "migrate"},
    ),
    "ProxLB ignores it": (
        "vm:100",
        {"tags": "plb_ignore_x"},
        {"pin_reason": "tagged plb_ignore_x"},
    ),
    "container": ("ct:100", {}, {"live_migration": False, "cpu_unlimited": False}),
    "half a core": ("ct:100", {"cpu": 0.5}, {"demand": {"cpu": 0.5, "memory": 4 * GIB}}),
    "container without a limit": (
        "ct:100",
        {"cpu": 16},
        {"cpu_unlimited": True, "demand": {"memory": 4 * GIB}},
    ),
    "VM as large as its node": ("vm:100", {"cpu": 16}, {"cpu_unlimited": False}),
    "tiny use": ("vm:100", {"mem": 4096}, {"usage": {"cpu": 0.5, "memory": 4096}}),
}


@pytest.mark.parametrize(("sid", "given", "expected"), GUESTS.values(), ids=GUESTS)
def test_guests(load, sid, given, expected):
    [resource] = load([*NODES, guest_row(sid, "a", **given)]).resources
    assert {key: getattr(resource, key) for key in expected} == expected


def test_a_guest_on_an_unlisted_node_is_kept(load, caplog):
    cluster = load([*NODES, guest_row("vm:100", "z")])
    assert by_key(cluster.hosts)["z"].state == "unknown"
    assert "the state of z is unknown" in caplog.text


def test_disk_sizes_refuse_nothing(load):
    cluster = load([*NODES, guest_row("vm:100", "a", maxdisk=900 * GIB)])
    assert Scheduler(HostManager(cluster)).check_move("vm:100", "b").allowed


@pytest.mark.parametrize("usual", ["x86_64", None])
def test_a_guest_keeps_to_its_architecture(load, usual):
    nodes = [
        node_row(n, **{"host-arch": arch})
        for n, arch in zip("abc", [usual, "aarch64", usual], strict=True)
    ]
    checks = Scheduler(HostManager(load([*nodes, guest_row("vm:100", "a")]))).motion_info("vm:100")
    assert {host: check.allowed for host, check in checks.items()} == {"b": False, "c": True}


def test_what_a_dump_cannot_know_is_said_once(load, caplog):
    load([*NODES, *(guest_row(f"vm:{n}", "a", hastate="started") for n in range(100, 110))])
    pins, rules = caplog.messages
    assert "does not show what pins a guest" in pins
    assert "HA's rules are unknown" in rules


def test_no_guests_suggests_permissions(load, caplog):
    load(NODES)
    assert "VM.Audit" in caplog.text


BAD = {
    "only guests": ([guest_row("vm:100", "a")], "no node rows.*without --type: pvesh get"),
    "nothing": ([], "no node rows"),
    "an error's body": ({"data": None}, "data: expected the list that `pvesh get"),
    "not rows": ([{"id": "node/a"}, 2], r"line 5: \[1\]: expected a mapping"),
    "other rows": ([node_row("a"), {"vmid": 100}], "'type' is missing"),
    "negative": ([node_row("a", maxmem=-1)], r"line 8: \[0\].maxmem \(row 'node/a'\)"),
    "words": ({"data": [node_row("a", maxcpu="many")]}, r"data\[0\].maxcpu.*'many'"),
    "mistyped": ([guest_row("vm:100", "a", type="qmeu")], "'qmeu' does not fit the row's id"),
    "repeated node": ([node_row("a"), node_row("a")], "node 'a' is repeated"),
    "repeated guest": ([guest_row("vm:100", n) for n in "ab"], "vm:100 is repeated"),
    "homeless guest": ([without(guest_row("vm:100", "a"), "node")], "'node' is missing"),
}


@pytest.mark.parametrize(("rows", "message"), BAD.values(), ids=BAD)
def test_bad_dumps_name_the_file_and_the_cause(load, rows, message):
    with pytest.raises(InvalidInput, match=f"resources.json: .*{message}"):
        load(rows)


@pytest.mark.parametrize("limit", ["MAX_ITEMS", "MAX_HOSTS"])
def test_limits(load, monkeypatch, limit):
    monkeypatch.setattr(inventory, limit, 2)
    with pytest.raises(InvalidInput, match="over the limit of 2"):
        load(NODES)


def test_the_example_is_sound_and_survives_a_document(tmp_path, cli):
    cluster = load_cluster(EXAMPLE)
    assert (len(cluster.hosts), len(cluster.resources)) == (8, 101)
    assert all(rule.enabled for rule in cluster.rules)
    assert cli("check", EXAMPLE).code == 0
    save_cluster(cluster, tmp_path / "saved.json")
    assert load_cluster(tmp_path / "saved.json") == cluster
    assert json.loads((tmp_path / "saved.json").read_text())["weigher"] == "static"


def test_guests_of_one_shape_equal_resources_made_one_by_one(load):
    rows = [
        guest_row("vm:100", "a", name="x", tags="t"),
        without(guest_row("vm:101", "b"), "mem", "cpu"),
    ]
    size, usage = {"cpu": 2, "memory": "4G"}, {"cpu": 0.5, "memory": "1G"}
    labels = {"name": "x", "tag.t": "true"}
    assert [resource.to_dict() for resource in load([*NODES, *rows]).resources] == [
        Resource("vm:100", size, host="a", ha=False, usage=usage, labels=labels).to_dict(),
        Resource("vm:101", size, host="b", ha=False).to_dict(),
    ]
