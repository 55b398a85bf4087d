"""`exclude`, `restarts` and `survive`, which every planner takes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import clusters
from benchmarks.plans_replay import Replay
from placement_sched import planning
from placement_sched.exceptions import InvalidInput
from placement_sched.planning.search import safe_ending
from tests.planning import brute_force
from tests.planning.brute_force import small_clusters
from tests.planning.kit import apart, checked, cluster, host, keep, routes, scheduler, stranded, vm

JOBS = {"evacuate": [["A"]], "repair": [], "rebalance": []}


def survives(replay, lose=1, by=None):
    """Whether the replay's end does, with the emptied hosts out of service."""
    document = replay.document()
    closed = {"state": "maintenance"}
    hosts = [h | closed if h["name"] in replay.emptied else h for h in document["hosts"]]
    return planning.resilience(scheduler(document | {"hosts": hosts}), lose, by).status == "safe"


@pytest.mark.parametrize("job", JOBS)
def test_an_excluded_host_takes_nothing(job):
    document = cluster("A", host("big", 64), host("C", 24), vm("x", "A", 10), vm("y", "A", 10))
    plan, _ = checked(job, document, *JOBS[job], exclude=["big"])
    assert {move.target for move in plan.moves} == {"C"}


def test_an_excluded_host_is_left_out_of_the_balance_but_is_still_repaired():
    guests = [vm("a", "A", 4), vm("b", "B", 4), vm("x", "X"), vm("y", "X", 0), apart("x", "y")]
    plan, _ = checked("rebalance", cluster(*"ABX", *guests), exclude="X")
    assert [move.resource for move in plan.moves] == ["y"]
    assert dict(plan.imbalance) == {"before": 0, "after": 0}


def test_with_every_host_excluded_the_reason_says_so():
    plan, _ = checked("evacuate", cluster("A", "B", vm("x", "A")), ["A"], exclude=["B"])
    assert (plan.status, "excluded" in plan.stranded[0].reason) == ("impossible", True)


def test_without_restarts_only_what_is_running_and_cannot_move_live_stays():
    cold = {"live_migration": False}
    guests = [vm("ct", "A", **cold), vm("off", "A", state="stopped", **cold), vm("vm", "A")]
    plan, _ = checked("evacuate", cluster("A", "B", *guests), ["A"], restarts=False)
    assert (plan.status, stranded(plan), plan.restarts) == ("impossible", ["ct"], 0)
    assert "restarts are not allowed" in plan.stranded[0].reason


def test_without_restarts_a_live_bystander_is_chosen_and_the_dead_are_recovered():
    guests = [vm("ct", "A", 6, live_migration=False), vm("p", "A", 12, mobility="pinned")]
    guests += [vm("dead", "D", live_migration=False)]
    document = cluster("A", "B", host("D", state="offline"), *guests)
    plan, _ = checked("repair", document, restarts=False)
    assert (plan.status, routes(plan)) == ("impossible", ["dead>B"])


N_PLUS_ONE = cluster(
    *(host(name, 32) for name in "ABC"), vm("db", "A", 20), *(vm(f"w{n}", "B", 5) for n in range(6))
)


@pytest.mark.parametrize("survive", [None, 1])
def test_balancing_goes_as_far_as_is_safe(survive):
    assert not survives(checked("rebalance", N_PLUS_ONE, survive=0)[1])
    plan, replay = checked("rebalance", N_PLUS_ONE, survive=survive)
    assert (plan.status, len(plan.moves), survives(replay)) == ("complete", 2, True)


def test_a_single_move_is_the_best_that_survives():
    hosts = [host("A", 32), host("B", 32), host("C", 32)]
    guests = [vm("db", "A", 20), vm("big", "B", 13), vm("mid", "B", 10), vm("s", "B", 8)]
    assert routes(checked("rebalance", cluster(*hosts, *guests), 0, 1, survive=0)[0]) == ["big>C"]
    plan, replay = checked("rebalance", cluster(*hosts, *guests), 0, 1, survive=1)
    assert (routes(plan), survives(replay)) == (["mid>C"], True)


@pytest.mark.parametrize("by_trying_all", [True, False])
def test_an_evacuation_keeps_a_refuge_free(by_trying_all, monkeypatch):
    if not by_trying_all:
        monkeypatch.setattr(safe_ending, "_FEW_STATES", 0)
    guests = [vm("x", "A", 5), vm("y", "A", 5), vm("db", "B", 12)]
    document = cluster(*"ABCD", *guests)
    assert not survives(checked("evacuate", document, ["A"], survive=0)[1])
    plan, replay = checked("evacuate", document, ["A"], survive=1)
    assert (plan.status, len(plan.moves), survives(replay)) == ("complete", 2, True)


def test_survive_goes_by_racks_too():
    hosts = [host(name, labels={"rack": rack}) for name, rack in zip("ABCD", "1123", strict=True)]
    document = cluster(*hosts, vm("x", "A", 9), vm("y", "D", 9))
    assert checked("evacuate", document, ["D"], survive=1)[0].status == "complete"
    plan, _ = checked("evacuate", document, ["D"], survive=1, by="rack")
    assert (plan.status, plan.moves, stranded(plan)) == ("impossible", (), ["y"])


HOPELESS = {
    "too full": ([vm(f"g{n}", "ABC"[n % 3], 4) for n in range(9)], {}, "there is room for 32 GiB"),
    "a pin": ([vm("x", "A", mobility="pinned"), vm("y", "A")], {}, "pinned"),
    "no quorum": ([host("D", votes=5), vm("x", "A")], {"quorum": {}}, "votes"),
}


@pytest.mark.parametrize(("items", "fields", "why"), HOPELESS.values(), ids=HOPELESS)
def test_a_cluster_that_cannot_survive_gets_a_proof(items, fields, why):
    plan = planning.rebalance(scheduler(cluster(*"ABC", *items) | fields), survive=1)
    assert (plan.status, plan.moves) == ("impossible", ())
    assert plan.notes[0].startswith(
        "the cluster does not survive the loss of any one host as it is"
    )
    assert why in plan.notes[1]


def test_a_large_cluster_that_fails_already_is_not_searched():
    document = clusters.skewed(20, 400, 1)
    document["resources"][0]["local_data"] = True
    plan = planning.rebalance(scheduler(document), survive=1, time_limit=600)
    assert (plan.status, plan.moves, plan.cut_short) == ("gave-up", (), False)
    assert "has its data on" in plan.notes[0]


@settings(max_examples=settings().max_examples // 3)
@given(small_clusters(hosts=(3, 5), resources=(3, 9), wishes=True), st.sampled_from(list(JOBS)))
def test_survive_holds_after_every_plan(document, job):
    plan, replay = checked(job, document, *[["h0"]] * (job == "evacuate"), survive=1)
    assert survives(replay) or (plan.status != "complete" and not plan.moves)


@settings(max_examples=settings().max_examples // 3)
@given(small_clusters(hosts=(4, 4), resources=(2, 3), calm=True))
def test_an_evacuation_that_survives_is_found_if_there_is_one(document):
    replay = Replay(document, ["h0"])
    ends = brute_force.reachable(replay)
    exists = any(not replay.left_behind() and survives(replay) for _ in ends)
    plan, _ = checked("evacuate", document, ["h0"], survive=1)
    assert plan.status == ("complete" if exists else "impossible")


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"exclude": ["AA"]}, "unknown host 'AA'; did you mean 'A'"),
        ({"survive": -1}, "survive: expected a whole number"),
        ({"survive": 1, "by": "rak"}, "no host has the label 'rak'; did you mean 'rack'"),
        ({"by": "rack", "survive": 0}, "survive must be at least 1"),
        ({"lose": 2, "survive": 1}, "lose: leave it out"),
        ({"hold": {"nobody": "busy"}}, "hold: unknown resource 'nobody'"),
        ({"cancel": True}, "cancel: expected a threading.Event"),
        ({"restarts": "maybe"}, "restarts: "),
    ],
)
def test_bad_arguments(job, arguments, message):
    planner = scheduler(cluster(host("A", labels={"rack": "1"})))
    with pytest.raises(InvalidInput, match=message):
        getattr(planning, job)(planner, *JOBS[job], **arguments)


def test_what_leaves_an_overloaded_excluded_host_is_counted_once():
    guests = [vm("a", "X", 4), vm("b", "X"), vm("p", "X", 10, mobility="pinned"), vm("y", "B")]
    document = cluster(host("X", 10), host("B", 4), host("C", 2), *guests, keep("a", ["B"]))
    plan, _ = checked("repair", document, exclude=["X"])
    assert (plan.status, sorted(routes(plan))) == ("complete", ["a>B", "b>C", "y>C"])


def test_a_proof_that_rests_on_max_moves_says_so():
    hosts = [host(name, 8) for name in "ABC"]
    document = cluster(*hosts, vm("a", "A", 6), vm("b", "B", 3), vm("c", "C", 3))
    assert checked("rebalance", document, survive=1)[0].status == "complete"
    plan, _ = checked("rebalance", document, survive=1, max_moves=0)
    assert (plan.status, "within max_moves" in plan.notes[1]) == ("impossible", True)


def test_2_to_the_64_end_states_are_too_many_to_try():
    guests = [vm(f"r{n}", "ABCD"[n % 4]) for n in range(31)]
    document = cluster(*"ABCD", *guests, vm("big", "A", 8, local_data=True))
    plan, _ = checked("rebalance", document, survive=1, time_limit=5)
    assert (plan.status, plan.cut_short) == ("gave-up", False)
