"""Every remedy has been tried, and the cheapest comes first."""

import pickle
import threading

import pytest

from placement_sched import Cluster, planning, save_cluster
from placement_sched.audit import audit
from tests.planning.failover import plain_ha
from tests.planning.failover.plain_ha import nodes_rule, proxmox
from tests.planning.kit import apart, cluster, host, routes, scheduler, together, vm

FIXED = {"mobility": "pinned", "recoverable": True}


def remedies(document, **options):
    return planning.resilience(scheduler(document), **options).remedies


@pytest.mark.parametrize("crs", ["basic", "static"])
def test_following_the_remedies_ends_all_harm_in_the_plain_model(crs):
    kinds = set()
    for seed in range(20, 26):
        document = plain_ha.random_cluster(seed, crs)
        for remedy in remedies(document):
            plain_ha.follow(document, remedy)
            kinds.add(remedy.kind)
        assert planning.resilience(scheduler(document)).status == "safe", seed
        assert not any(any(plain_ha.harm(document, [h["name"]])) for h in document["hosts"])
    assert kinds >= {"rule", "moves"}


def copied(key, on, to, gib=1, **fields):
    return vm(key, on, gib, local_data=True, replicas=[to], **fields)


STUCK = [*"ABC", vm("vm:1", "A"), vm("vm:2", "B"), apart("vm:1", "vm:2")]
STUCK += [nodes_rule("near", ["vm:1", "vm:2"], ["A", "B"])]
CHEAPEST = {
    "a setting": (
        proxmox(*"ABC", vm("vm:1", "A", 8), vm("vm:2", "B", 10), vm("vm:3", "C"), vm("vm:4", "C")),
        ["set ha=static"],
    ),
    "a rule for a replica": (proxmox(*"ABC", copied("vm:1", "A", "C")), ["keep vm:1 on A, C"]),
    "a wider rule": (proxmox(*STUCK), ["widen HA's rule 'near' to A, B, C"]),
    "room on the replica": (
        cluster(
            *"ABC", copied("x", "A", "B", 8, **FIXED), vm("y", "B", 5), vm("z", "B", 5, **FIXED)
        ),
        ["plans it, so that free room no longer runs out on B"],
    ),
    "a larger replica": (
        cluster(*"ABC", copied("x", "A", "B", 8, **FIXED), vm("y", "B", 10, **FIXED)),
        ["add 2 GiB memory to B"],
    ),
    "a host": (proxmox("A", "B", vm("vm:1", "A", 9), vm("vm:2", "B", 9)), ["add 1 host like A"]),
    "a host for a rule": (
        cluster("A", "B", vm("x", "A"), vm("y", "B"), apart("x", "y")),
        ["add 1 host like A"],
    ),
    "a rule that no host can satisfy": (
        cluster(
            *(host(n, labels={"rack": n}) for n in "AB"),
            vm("x", "A"),
            vm("y", "B"),
            apart("x", "y", across="rack"),
        ),
        ["disable rule 'apart'"],
    ),
    "a strict host rule": (
        cluster("A", "B", vm("x", "A"), nodes_rule("only", ["x"], ["A"], True)),
        ["make rule 'only' a preference"],
    ),
    "data, and a pin": (
        cluster("A", "B", vm("x", "A", local_data=True, mobility="pinned", pin_reason="a dongle")),
        ["move the data of x", "remove what pins x: a dongle"],
    ),
    "a vote": (proxmox("A", "B", quorum={"extra_votes": 0}), ["add a QDevice"]),
    "a host that is off has a vote": (
        proxmox(*"ABC", host("D", state="offline"), quorum={"extra_votes": 0}),
        ["switch D on again"],
    ),
    "a vote, on no platform": (cluster("A", "B") | {"quorum": {"extra_votes": 0}}, ["an arbiter"]),
    "absent votes": (
        proxmox(*"ABC", quorum={"extra_votes": 0, "absent_votes": 2}),
        ["reconnect what is set up as a QDevice"],
    ),
}


@pytest.mark.parametrize(("document", "texts"), CHEAPEST.values(), ids=CHEAPEST)
def test_the_cheapest_remedy_is_given(document, texts):
    steps = remedies(document)
    assert [words in step.text for words, step in zip(texts, steps, strict=True)] == [True] * len(
        texts
    )
    assert steps[-1].left == 0


def test_each_room_gets_a_host():
    hosts = [host(name, labels={"room": name}) for name in "AB"]
    (step,) = remedies(cluster(*hosts, vm("x", "A", 9), vm("y", "B", 9)), by="room")
    assert (step.text, step.left) == ("add 1 host like A, 1 host like B", 0)


def test_a_remedy_that_there_was_no_time_to_try_is_not_given():
    document = CHEAPEST["a setting"][0]
    stop = threading.Event()
    result = planning.resilience(scheduler(document), cancel=stop)
    stop.set()
    assert (result.status, result.remedies) == ("unsafe", ())


def test_a_result_takes_its_remedies_along_to_another_process():
    result = planning.resilience(scheduler(CHEAPEST["a setting"][0]))
    copy = pickle.loads(pickle.dumps(result))
    assert (copy, copy.to_dict()) == (result, result.to_dict())


def test_repair_finds_the_moves():
    guests = [vm("vm:1", "A", 8), vm("vm:2", "B", 10), vm("vm:3", "C"), vm("vm:4", "C")]
    document = proxmox(*"ABC", *guests)
    plan = planning.repair(scheduler(document), survive=1)
    assert (plan.status, bool(routes(plan))) == ("complete", True)
    plain_ha.follow(document, planning.Remedy("moves", "", 0, moves=plan.moves))
    assert not any(any(plain_ha.harm(document, [name])) for name in "ABC")


ADD = "ha-manager rules add node-affinity failover-1 --resources"
SET = "ha-manager rules set node-affinity"
COMMANDS = {
    "a replica": ([*"ABC", copied("vm:1", "A", "C")], {}, [f"{ADD} vm:1 --nodes A,C --strict 1"]),
    "a mapped device": (
        [*(host(n, traits=["pci:x"]) for n in "AC"), "B", vm("vm:1", "A", requires=["pci:x"])],
        {},
        [f"{ADD} vm:1 --nodes A,C --strict 1"],
    ),
    "a whole group": (
        [*"ABC", copied("vm:1", "A", "C"), vm("vm:2", "A"), together("vm:1", "vm:2")],
        {},
        [f"{ADD} vm:1,vm:2 --nodes A,C --strict 1"],
    ),
    "one member of a rule": (
        [
            *"ABC",
            copied("vm:1", "A", "C"),
            vm("vm:2", "A"),
            nodes_rule("n", ["vm:1", "vm:2"], {"A": 2, "B": 1}),
        ],
        {},
        [f"{SET} n --resources vm:2", f"{ADD} vm:1 --nodes A:2,C:1 --strict 1"],
    ),
    "version 8": (
        [*"ABC", copied("vm:1", "A", "C")],
        {"version": "4.0.7"},
        [
            "ha-manager groupadd failover-1 --nodes A,C --restricted 1",
            "ha-manager set vm:1 --group failover-1",
        ],
    ),
    "a guest that would stay down": (STUCK, {}, [f"{SET} near --nodes A,B,C --strict 0"]),
}


@pytest.mark.parametrize(("items", "settings", "commands"), COMMANDS.values(), ids=COMMANDS)
def test_check_and_resilience_print_the_node_rule(cli, tmp_path, items, settings, commands):
    save_cluster(Cluster.from_dict(proxmox(*items, **settings)), path := tmp_path / "c.json")
    for done in (cli("check", path), cli("resilience", path)):
        assert done.code == 1
        assert [line for line in commands if line not in done.out] == []
    assert cli("resilience", path, "--format", "json").json["remedies"][0]["commands"] == commands


SOUND = {
    "every node has a replica": ["A", "B", copied("vm:1", "A", "B")],
    "a rule covers it": [
        *"ABC",
        copied("vm:1", "A", "C"),
        nodes_rule("n", ["vm:1"], ["A", "C"], True),
    ],
    "it is outside HA": [*"ABC", copied("vm:1", "A", "C", ha=False)],
    "its strict rule asks for just that": [
        "A",
        "B",
        vm("vm:1", "A"),
        nodes_rule("n", ["vm:1"], ["A"], True),
    ],
}


@pytest.mark.parametrize("items", SOUND.values(), ids=SOUND)
def test_check_is_silent_where_ha_cannot_go_wrong(items):
    assert audit(Cluster.from_dict(proxmox(*items))) == []


def test_check_finds_a_wrong_node_that_ha_would_not_choose_today():
    document = proxmox(*"ABC", copied("vm:1", "A", "B"))
    result = planning.resilience(scheduler(document))
    assert (result.status, "'check'" in result.notes[0]) == ("safe", True)
    (finding,) = audit(Cluster.from_dict(document))
    assert (finding.kind, finding.resources, finding.hosts) == ("failover", ("vm:1",), ("C",))
