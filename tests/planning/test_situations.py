"""Situations in which users of other schedulers have reported wrong plans."""

import itertools

import pytest

from benchmarks import clusters
from placement_sched import planning
from tests.planning.kit import (
    GIB,
    apart,
    checked,
    cluster,
    host,
    keep,
    routes,
    scheduler,
    stranded,
    vm,
)


def test_hosts_that_are_nearly_level_are_left_alone():
    loads = {"A": 63, "B": 70, "C": 64}
    guests = [vm(f"{name}{n}", name) for name, load in loads.items() for n in range(load)]
    plan, _ = checked("rebalance", cluster(*(host(name, 100) for name in loads), *guests))
    assert (plan.status, plan.moves) == ("complete", ())


def test_a_move_is_judged_by_the_load_after_it():
    guests = [vm("a1", "A", 0, 4), vm("a2", "A", 0, 4), vm("b", "B", 0, 6)]
    plan, _ = checked("rebalance", cluster(host("A", cpu=8), host("B", cpu=8), *guests), 0.01)
    assert plan.moves == ()
    assert "no move would help" in plan.notes[0]


@pytest.mark.parametrize("job", ["repair", "rebalance"])
def test_a_broken_rule_is_mended_although_loads_are_equal(job):
    guests = [vm("x", "A", 0), vm("y", "A", 0), vm("a", "A", 4), vm("b", "B", 4)]
    plan, _ = checked(job, cluster("A", "B", *guests, apart("x", "y")))
    (move,) = plan.moves
    assert move.reason == "rule 'apart' allows 1 per host, and A has x, y"


def test_repair_does_not_balance():
    guests = [vm(name, "A", 2) for name in "uvwxy"]
    plan, _ = checked("repair", cluster("A", "B", "C", *guests, apart("x", "y")))
    assert len(plan.moves) == 1


@pytest.mark.parametrize("basis", ["demand", "usage"])
def test_a_hosts_cache_is_not_load(basis):
    hosts = [host(name, 128, usage={"memory": gib * GIB}) for name, gib in (("A", 116), ("B", 30))]
    guests = [vm(f"{h}{n}", h, 8, usage={"memory": 6 * GIB}) for h in "AB" for n in range(4)]
    assert checked("rebalance", cluster(*hosts, *guests), basis=basis)[0].moves == ()


@pytest.mark.parametrize("failback", [True, False])
def test_rebalance_does_not_fight_failback(failback):
    guests = [vm("x", "A", 4, failback=failback), vm("fixed", "A", 4, mobility="pinned")]
    rule = keep("x", {"A": 2, "B": 1}, strict=False)
    plan, _ = checked("rebalance", cluster("A", "B", *guests, rule))
    assert routes(plan) == ([] if failback else ["x>B"])
    assert any("'keep-x'" in note for note in plan.notes) == failback


def test_evacuate_only_moves_and_pinned_is_stranded():
    guests = [vm("x", "A", mobility="evacuate-only"), vm("y", "A", mobility="pinned")]
    plan, _ = checked("evacuate", cluster("A", "B", *guests), ["A"])
    assert (plan.status, routes(plan), stranded(plan)) == ("impossible", ["x>B"], ["y"])
    assert checked("rebalance", cluster("A", "B", *guests))[0].moves == ()


@pytest.mark.parametrize("sizes", sorted(set(itertools.permutations([4, 6, 6]))))
def test_evacuation_packs(sizes):
    guests = [vm(f"g{n}", "A", gib) for n, gib in enumerate(sizes)]
    plan, replay = checked("evacuate", cluster("A", host("B", 10), host("C", 6), *guests), "A")
    assert plan.status == "complete"
    assert [replay.used[name, "memory"] for name in "BC"] == [10 * GIB, 6 * GIB]


def test_the_plan_shows_use_before_and_after():
    document = cluster(host("A", 100), host("B", 100), vm("x", "A", 45), vm("y", "B", 50))
    plan, _ = checked("evacuate", document, ["A"])
    shares = [(use.before["memory"], use.after["memory"]) for use in plan.hosts]
    assert (shares, plan.memory_to_copy) == ([(0.45, 0), (0.5, 0.95)], 45 * GIB)


@pytest.mark.parametrize(("ratio", "status"), [(1, "impossible"), (1.5, "complete")])
def test_limits_go_by_demand_not_by_use(ratio, status):
    guests = [vm(name, name.upper(), 12, usage={"memory": GIB}) for name in "ab"]
    document = cluster("A", host("B", overcommit={"memory": ratio}), *guests)
    assert checked("evacuate", document, ["A"])[0].status == status


def test_a_stopped_template_takes_no_memory():
    document = cluster("A", "B", vm("template", "A", 64, state="stopped"), vm("x", "B", 12))
    assert checked("repair", document)[0].moves == ()
    assert routes(checked("evacuate", document, ["B"])[0]) == ["x>A"]
    assert planning.resilience(scheduler(document)).status == "safe"


@pytest.mark.parametrize(
    "tie", [{"requires": ["local-lvm"]}, {"mobility": "pinned", "pin_reason": "disk on local-lvm"}]
)
def test_local_storage_strands_only_its_own_guest(tie):
    document = cluster(host("A", traits=["local-lvm"]), "B", vm("x", "A", **tie), vm("y", "A"))
    plan, _ = checked("evacuate", document, ["A"])
    assert (plan.status, routes(plan), stranded(plan)) == ("impossible", ["y>B"], ["x"])
    assert "local-lvm" in plan.stranded[0].reason


def test_a_vm_moves_rather_than_a_container():
    document = cluster("A", "B", vm("ct", "A", 4, live_migration=False), vm("vm", "A", 4))
    assert routes(checked("rebalance", document)[0]) == ["vm>B"]
    plan, _ = checked("evacuate", document, ["A"])
    assert {move.resource: move.mode for move in plan.moves} == {"ct": "relocate", "vm": "migrate"}
    assert (plan.restarts, plan.memory_to_copy) == (1, 4 * GIB)


@pytest.mark.parametrize(
    "gap",
    [
        {"name": "C", "capacity": {}, "state": "unknown"},
        {"name": "C", "capacity": {}},
        {"id": "y", "host": "B", "demand_unknown": True},
    ],
)
def test_partial_data_is_never_safe(gap, caplog):
    document = cluster("A", "B", vm("x", "A"), gap)
    plan, _ = checked("evacuate", document, ["A"])
    assert routes(plan) == ["x>B"]
    assert plan.notes[-1].startswith(("no state or figures for C", "no size for y"))
    # A host that is merely switched off is no sign of a missing permission.
    assert ("permissions" in caplog.text) == ("state" not in gap)
    assert planning.resilience(scheduler(document)).status == "unknown"


def test_a_large_cluster_gets_a_valid_plan_that_is_final():
    plan, replay = checked("rebalance", clusters.skewed(113, 15_769, 1), time_limit=600)
    assert (plan.status, plan.cut_short) == ("complete", False)
    assert replay.imbalance() <= 0.1
    assert planning.rebalance(scheduler(replay.document()), time_limit=600).moves == ()
