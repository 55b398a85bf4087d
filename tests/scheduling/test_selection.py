"""Filters, the steps between filtering and weighing, and weighers."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from placement_sched import (
    Affinity,
    AntiAffinity,
    Cluster,
    Host,
    HostAffinity,
    HostManager,
    Resource,
    Scheduler,
)
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.testing import make_host as host
from placement_sched.testing import make_resource as guest
from placement_sched.testing import make_scheduler
from placement_sched.weighers.free import FreeMemoryWeigher

RACKS = [host(name, labels={"rack": rack}) for name, rack in zip("abc", "xxy", strict=True)]

# hosts, resources, rules, the newcomer "x" -> each refused host's reason
REFUSALS = {
    "maintenance": ([host("a", state="maintenance"), "b"], [], [], {}, {"a": "is in maintenance"}),
    "exactly full fits": (["a"], [guest("y", "a", memory="56G")], [], {"memory": "8G"}, {}),
    "memory": (
        ["a"],
        [guest("y", "a", memory="58.5G")],
        [],
        {"memory": "8G"},
        {"a": "needs 8 GiB memory, 5.5 GiB free"},
    ),
    "one byte short shows": (
        [host("a", memory=(1 << 30) - 1)],
        [],
        [],
        {},
        {"a": "needs 1 GiB memory, 1024 MiB free (1 B short)"},
    ),
    "reserve": (
        [host("a", reserved={"memory": "60G"})],
        [],
        [],
        {"memory": "5G"},
        {"a": "needs 5 GiB memory, 4 GiB free"},
    ),
    "overcommit never exceeds the cores": (
        ["a"],
        [],
        [],
        {"cpu": 17},
        {"a": "needs 17 cpu, 16 installed"},
    ),
    "a missing class is 0": (
        ["a", host("b", capacity={"gpu": 1})],
        [],
        [],
        {"demand": {"gpu": 1}},
        {"a": "needs 1 gpu, 0 free"},
    ),
    "a class not asked for may be overloaded": (
        ["a"],
        [guest("y", "a", memory="99G")],
        [],
        {"memory": 0},
        {},
    ),
    "stopped takes nothing": (["a"], [guest("y", "a", memory="64G", state="stopped")], [], {}, {}),
    "not HA counts all the same": (
        ["a"],
        [guest("y", "a", memory="64G", ha=False)],
        [],
        {},
        {"a": "needs 1 GiB memory, 0 B free"},
    ),
    "traits": (
        ["a", host("b", traits=["SSD", "GPU"]), host("c", traits=["SSD"])],
        [],
        [],
        {"requires": ["SSD", "!GPU"]},
        {"a": "lacks the trait SSD", "b": "has the forbidden trait GPU"},
    ),
    "numeric label": (
        ["a", host("b", labels={"gen": 1}), host("c", labels={"gen": 10})],
        [],
        [],
        {"host_labels": {"gen": ">= 2"}},
        {"a": "needs label gen '>= 2', has none", "b": "needs label gen '>= 2', has '1'"},
    ),
    "label choice": (
        RACKS,
        [],
        [],
        {"host_labels": {"rack": "<or> x <or> z"}},
        {"c": "needs label rack '<or> x <or> z', has 'y'"},
    ),
    "host rules intersect": (
        "abc",
        [],
        [HostAffinity("p", ["x"], ["a", "b"]), HostAffinity("q", ["x"], ["a"], avoid=True)],
        {},
        {"a": "rule 'q' keeps x off a", "c": "rule 'p' keeps x on a, b"},
    ),
    "apart across racks": (
        RACKS,
        [guest("y", "a")],
        [AntiAffinity("r", ["x", "y"], across="rack")],
        {},
        dict.fromkeys("ab", "rule 'r' keeps x apart from y, in rack x"),
    ),
    "hosts without the label are one domain": (
        "ab",
        [guest("y", "a")],
        [AntiAffinity("r", ["x", "y"], across="rack")],
        {},
        dict.fromkeys("ab", "rule 'r' keeps x apart from y, in rack (none)"),
    ),
    "two per host": (
        "ab",
        [guest(n, h, labels={"app": "w"}) for n, h in ("pa", "qa", "rb")],
        [AntiAffinity("r", match={"app": "w"}, max_per_domain=2)],
        {"labels": {"app": "w"}},
        {"a": "rule 'r' allows 2 per host, and this one has p, q"},
    ),
    "match takes specs": (
        "ab",
        [guest("y", "a", labels={"tier": 3})],
        [AntiAffinity("r", match={"tier": ">= 2"})],
        {"labels": {"tier": 2}},
        {"a": "rule 'r' keeps x apart from y"},
    ),
    "a missing member still links": (
        "ab",
        [guest("y", "a")],
        [Affinity("t", ["x", "ghost"]), AntiAffinity("r", ["ghost", "y"])],
        {},
        {"a": "rule 'r' keeps ghost apart from y"},
    ),
    "place joins its group": (
        "ab",
        [guest("y", "b")],
        [Affinity("t", ["x", "y"])],
        {},
        {"a": "rule 't' keeps x with y on b"},
    ),
    "disabled rule": (
        "a",
        [guest("y", "a")],
        [AntiAffinity("r", ["x", "y"], enabled=False)],
        {},
        {},
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(case):
    hosts, resources, rules, fields, expected = REFUSALS[case]
    explanation = make_scheduler(hosts, resources, rules).explain(guest("x", **fields))
    assert {v.host: "; ".join(v.reasons) for v in explanation.hosts if v.filters} == expected


HOME = HostAffinity("home", ["x"], {"a": 2, "b": 1}, strict=False)
TOGETHER = Affinity("t", ["x", "y", "z"])

# resources, rules, select's arguments -> host, comigrated
CHOICES = {
    "priority": ([guest("x", "c")], [HOME], {}, "a", ()),
    "a preference never strands": ([guest("x", "c")], [HOME], {"exclude": ["a", "b"]}, "c", ()),
    "failback": ([guest("x", "b")], [HOME], {"prefer": "stay"}, "a", ()),
    "no failback": ([guest("x", "b", failback=False)], [HOME], {"prefer": "stay"}, "b", ()),
    "back from maintenance": (
        [guest("x", "a", maintenance_host="c")],
        [],
        {"prefer": "stay"},
        "c",
        (),
    ),
    "votes": (
        [guest("x", "a"), guest("y", "c"), guest("z", "a", target="c")],
        [TOGETHER],
        {},
        "c",
        (),
    ),
    "the group follows": (
        [guest("x", "a"), guest("y", "a"), guest("z", "a", state="stopped")],
        [TOGETHER],
        {"exclude": "a"},
        "b",
        ("y", "z"),
    ),
    "pinned": ([guest("x", "c", mobility="pinned")], [HOME], {}, "c", ()),
    "its own host always fits": ([guest("x", "a", memory="99G")], [], {}, "a", ()),
    "soft affinity beats balance": (
        [guest("x"), guest("y", "c", memory="30G")],
        [Affinity("s", ["x", "y"], strict=False)],
        {},
        "c",
        (),
    ),
    "soft anti-affinity beats balance": (
        [guest("x"), guest("y", "a"), guest("p", "b", memory="9G"), guest("q", "c", memory="30G")],
        [AntiAffinity("s", ["x", "y"], strict=False)],
        {},
        "b",
        (),
    ),
}


@pytest.mark.parametrize("case", CHOICES)
def test_choices(case):
    resources, rules, arguments, *expected = CHOICES[case]
    scheduler = make_scheduler("abc", resources, rules)
    before = scheduler.manager.snapshot()
    decision = scheduler.select("x", **arguments)
    assert [decision.host, decision.comigrated] == expected
    assert scheduler.manager.snapshot() == before


def test_ties_go_to_the_first_name_in_string_order():
    scheduler = make_scheduler(["node2", "node10", "node9"])
    assert [scheduler.place(guest(f"r{n}")).host for n in range(3)] == ["node10", "node2", "node9"]


@pytest.mark.parametrize(
    ("weigher", "multiplier", "winner"),
    [
        ("free_memory", 1, "roomy"),
        ("free_memory", -1, "busy"),
        ("RAMWeigher", 1, "roomy"),
        ("nova.scheduler.weights.cpu.CPUWeigher", 1, "cores"),
        ("free_disk", 1, "busy"),
        ("count", 1, "cores"),
        ("count", -1, "busy"),
        ("in_flight", -1, "roomy"),
        ("metric", 1, "busy"),
        ("metric", -1, "roomy"),
    ],
)
def test_weighers(configured, weigher, multiplier, winner):
    hosts = [
        host("busy", capacity={"disk": "1T"}, labels={"metric": 9}),
        host("cores", cpu=64),
        host("roomy", memory="256G", labels={"metric": -1}),
    ]
    resources = [guest("p", "busy"), guest("q", "busy"), guest("s", "roomy", state="starting")]
    conf = configured(enabled_weighers=weigher, weight_multipliers=f"{weigher}:{multiplier}")
    assert make_scheduler(hosts, resources, conf=conf).select(guest("x")).host == winner


def test_scores_are_scaled_over_the_hosts_left():
    hosts = [host("a", memory="16G"), host("b"), host("huge", memory="1T", state="offline")]
    scheduler = make_scheduler(
        hosts, [guest("p", "a", memory=0)], weighers=["free_memory", "count"]
    )
    scores = {verdict.host: verdict.scores for verdict in scheduler.explain(guest("x")).hosts}
    assert scores["a"] == {"free_memory": 0.25, "count": 0}
    assert scores["b"] == {"free_memory": 1, "count": 1}


def test_chance_is_even_and_repeats_with_a_seed(configured):
    def draw(seed):
        scheduler = make_scheduler(
            "abc", conf=configured(enabled_weighers="chance", chance_seed=seed)
        )
        return [scheduler.select(guest("x")).host for _ in range(300)]

    assert draw(1) == draw(1) != draw(2)
    assert min(Counter(draw(1))[name] for name in "abc") > 70


def test_dynamic_counts_a_placement_until_a_later_report():
    idle = {"cpu": 0, "memory": "1G"}
    hosts = [host("a", usage=idle), host("b", usage={"cpu": 1, "memory": "4G"})]
    scheduler = make_scheduler(hosts, weighers=["dynamic"])
    before = datetime.now(UTC) - timedelta(seconds=1)
    assert scheduler.place(guest("big", cpu=8, memory="16G")).host == "a"
    assert scheduler.select(guest("x")).host == "b"
    scheduler.manager.report_host("a", timestamp=before, usage=idle)
    assert scheduler.select(guest("x")).host == "b"
    scheduler.manager.report_host("a", usage=idle)
    assert scheduler.select(guest("x")).host == "a"


def test_hosts_without_cpu_or_memory_are_left_out_of_the_balance(caplog):
    metal = [Host(name, {"CUSTOM_METAL": 2}) for name in ("a1", "a2")]
    hosts = [*metal, host("big", memory="256G"), host("small", memory="16G")]
    scheduler = make_scheduler(hosts, [guest("old", "big")])
    assert scheduler.place(guest("vm", memory="8G")).host == "big"
    assert [scheduler.place(Resource(n, {"CUSTOM_METAL": 1})).host for n in "xy"] == ["a1", "a2"]
    assert not caplog.records


def test_missing_measurements_fall_back_to_count_with_one_warning(caplog):
    scheduler = make_scheduler("ab", weighers=["dynamic"])
    assert [scheduler.place(guest(f"r{n}", cpu=0, memory=0)).host for n in range(4)] == list("abab")
    assert len(caplog.records) == 1
    assert "by count" in caplog.text


def test_a_clusters_own_weigher_yields_to_the_ini(configured):
    cluster = Cluster([host("a"), host("b")], weigher="count")
    for conf, expected in ((None, "count"), (configured(enabled_weighers="static"), "static")):
        explanation = Scheduler(HostManager(cluster, conf)).explain(guest("x"))
        assert list(explanation.hosts[0].scores) == [expected]


def test_max_resources_counts_the_whole_group(configured):
    conf = configured(enabled_filters="NumInstancesFilter", max_resources_per_host=2)
    resources = [guest("x", "a"), guest("y", "a"), guest("p", "b")]
    info = make_scheduler("abc", resources, [TOGETHER], conf=conf).motion_info("x")
    assert info["b"].reasons == ("has 1 resource, and max_resources_per_host is 2",)
    assert info["c"].allowed


def test_a_silent_host_takes_no_work(configured):
    scheduler = make_scheduler("a", conf=configured(max_report_age=60))
    scheduler.manager.report_host("a", timestamp=time.time() - 61)
    with pytest.raises(NoValidHost, match="has not reported for 6"):
        scheduler.select(guest("x"))
    scheduler.manager.report_host("a")
    assert scheduler.select(guest("x")).host == "a"


def test_count_stopped(configured):
    resources = [guest("y", "a", memory="64G", state="stopped")]
    scheduler = make_scheduler("a", resources, conf=configured(count_stopped="True"))
    with pytest.raises(NoValidHost):
        scheduler.place(guest("x"))
    assert scheduler.start("y").host == "a"


@pytest.mark.parametrize("call", ["select", "explain"])
@pytest.mark.parametrize(
    ("resource", "arguments", "message"),
    [
        ("vm:11", {}, "unknown resource 'vm:11'; did you mean 'vm:1'"),
        ("vm:1", {"prefer": "near"}, "prefer: 'near' is not one of best, stay"),
        ("vm:1", {"hints": 3}, "hints: expected a mapping"),
        ("vm:1", {"exclude": 3}, "exclude: expected a list"),
        (None, {}, "expected a Resource or an id, got None"),
    ],
)
def test_bad_arguments(call, resource, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        getattr(make_scheduler("a", [guest("vm:1", "a")]), call)(resource, **arguments)


@pytest.mark.parametrize("clock", [lambda: time.time() + 30, lambda: 100], ids=["ahead", "logical"])
def test_dynamic_does_not_need_the_hosts_clocks_to_agree_with_ours(clock):
    scheduler, idle = make_scheduler("abc", weighers=["dynamic"]), {"cpu": 0, "memory": "1G"}
    for name in "abc":
        scheduler.manager.report_host(name, timestamp=clock(), usage=idle)
    assert "".join(scheduler.place(guest(f"r{n}", cpu=0)).host for n in range(3)) == "abc"
    scheduler.manager.report_host("b", timestamp=clock() + 1, usage={"cpu": 0})
    scheduler.manager.report_host("c", timestamp=clock() + 1, usage=idle)
    assert scheduler.select(guest("x", cpu=0)).host == "c"


def test_a_multiplier_follows_its_weigher(configured):
    conf = configured(weight_multipliers="static:-1,free_memory:-1")
    manager = HostManager(Cluster([host("a"), host("b")], [guest("y", "b")], weigher="count"), conf)
    assert Scheduler(manager).select(guest("x")).host == "b"
    assert Scheduler(manager, weighers=[FreeMemoryWeigher]).select(guest("x")).host == "b"
