import sys
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks import clusters
from placement_sched import planning
from placement_sched.exceptions import InvalidInput
from placement_sched.filters import BaseFilter
from placement_sched.planning.search import solver_search, strategy
from placement_sched.reservations import Calendar, HostReservation
from tests.planning.kit import (
    GIB,
    apart,
    checked,
    cluster,
    host,
    keep,
    routes,
    scheduler,
    together,
    vm,
)

SWAP = [vm("a", "A", 12), vm("b", "B", 12), keep("a", ["B"]), keep("b", ["A", "C"])]
REPAIRS = {
    "a chain": (["A", "B", "C", *SWAP], ["b>C", "a>B"]),
    "overload": (["A", "B", vm("s", "A", 2), vm("m", "A", 6), vm("l", "A", 12)], ["m>B"]),
    "recovery": ([host("A", state="offline"), "B", vm("x", "A")], ["x>B"]),
    "an unknown host": ([host("A", state="unknown"), "B", vm("x", "A")], []),
    "a split group": (
        ["A", "B", vm("x", "A"), vm("y", "B"), vm("z", "B"), together("x", "y", "z")],
        ["x>B"],
    ),
    "failback": (["A", "B", vm("x", "A"), keep("x", {"A": 1, "B": 2})], ["x>B"]),
    "no failback": (["A", "B", vm("x", "A", failback=False), keep("x", {"A": 1, "B": 2})], []),
    "back from maintenance": (["A", "B", vm("x", "A", maintenance_host="B")], ["x>B"]),
    "a full home": (["A", "B", vm("x", "A", maintenance_host="B"), vm("y", "B", 16)], []),
    "a move under way": (["A", "B", vm("x", "A"), vm("y", "A", target="B"), apart("x", "y")], []),
}


@pytest.mark.parametrize(("items", "expected"), REPAIRS.values(), ids=REPAIRS)
def test_repair(items, expected):
    plan, _ = checked("repair", cluster(*items))
    assert (plan.status, routes(plan)) == ("complete", expected)


@pytest.mark.parametrize("solver_first", [False, True])
def test_a_resource_parks_so_that_two_can_swap(solver_first, monkeypatch):
    if solver_first:
        monkeypatch.setattr(strategy, "_FEW_STATES", 0.5)
        monkeypatch.setattr(strategy, "_FEW_UNITS", 0)
    guests = [vm("x", "D", 6), vm("big", "A", 12), vm("small", "B", 10)]
    rules = [keep("x", ["A"]), keep("big", ["A", "B"]), keep("small", ["A", "B", "C"])]
    # Only small's leaving lets big go; then it has to leave C again for y.
    more = [vm("y", "D", 16), keep("y", ["C"])]
    plan, _ = checked("evacuate", cluster(*"ABC", host("D", 32), *guests, *rules, *more), ["D"])
    assert (plan.status, len(plan.moves)) == ("complete", 5)
    assert [route for route in routes(plan) if "small" in route] == ["small>C", "small>A"]
    assert "waits on C" in plan.moves[0].reason


def test_a_deadlock_is_proved_in_a_large_cluster():
    document = clusters.skewed(30, 600, 1)
    for key, items in cluster("A", "B", *SWAP).items():
        document[key] += items
    plan, _ = checked("repair", document)
    assert (plan.status, [entry.resource for entry in plan.stranded]) == ("impossible", ["a", "b"])


@pytest.mark.parametrize("windows_only", [False, True])
def test_bystanders_make_room(windows_only, monkeypatch):
    if windows_only:
        monkeypatch.setattr(solver_search, "_MAX_CHOICES", 0)
        monkeypatch.setattr(strategy.Greedy, "make_room", lambda self: [])
    guests = [vm(f"g{n}-{k}", f"h{n}", 5) for n in range(25) for k in range(2)]
    document = cluster("A", *(f"h{n}" for n in range(25)), vm("x", "A", 10), *guests)
    plan, _ = checked("evacuate", document, ["A"], 600)
    assert (plan.status, len(plan.moves)) == ("complete", 2)
    assert plan.moves[0].reason == f"makes room on {plan.moves[1].target} for x"


@pytest.mark.parametrize("seed", range(3))
def test_a_perfect_packing_is_found_every_time(seed):
    first, second = (checked("evacuate", clusters.tight(8, seed), ["full"], 600)[0] for _ in "12")
    assert first.status == "complete"
    assert first == second


def test_without_the_solver_a_hard_case_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools.sat.python.cp_model", None)
    plan, _ = checked("evacuate", clusters.tight(14, 0), ["full"], 600)
    assert plan.status == "gave-up"
    assert "placement-sched[solver]" in plan.notes[0]


def test_a_search_with_nothing_left_to_try_ends_before_its_time_limit():
    # Too large to prove: 72 guests, no two of which share any of 71 hosts.
    names = [f"h{n}" for n in range(70)]
    guests = [vm("x", "A", 10), vm("y", "A", 10), *(vm(f"on-{name}", name, 12) for name in names)]
    plan, _ = checked("evacuate", cluster("A", host("spare", 19), *names, *guests), ["A"], 120)
    assert (plan.status, len(plan.stranded), plan.cut_short) == ("gave-up", 1, False)


def test_a_search_that_is_cut_short_claims_nothing():
    document = cluster("A", "B", vm("x", "A"), vm("y", "A"))
    for job, args in (("evacuate", ["A"]), ("rebalance", [])):
        plan, _ = checked(job, document, *args, time_limit=0)
        assert (plan.status, plan.cut_short) == ("gave-up", True)
    assert planning.resilience(scheduler(document), time_limit=0).status == "unknown"


@pytest.mark.parametrize(("end", "option"), [("source", "outgoing"), ("target", "incoming")])
@pytest.mark.parametrize(("limit", "busiest"), [(1, 1), (3, 3), (0, 6)])
def test_wave_limits(configured, end, option, limit, busiest):
    limits = {"max_outgoing_per_host": 0, "max_incoming_per_host": 0}
    conf = configured("placement_sched_planning", **limits | {f"max_{option}_per_host": limit})
    document = cluster("A", "B", *(vm(f"g{n}", "A") for n in range(6)))
    plan, replay = checked("evacuate", document, ["A"], conf=conf)
    assert replay.busiest(plan.to_dict()["moves"], end) == busiest


def test_disabled_and_added_filters_bind_plans(configured):
    document = cluster("A", "B", vm("x", "A", 12), vm("y", "B", 12))
    loose = scheduler(document, configured(disabled_filters="capacity"))
    assert routes(planning.evacuate(loose, ["A"])) == ["x>B"]
    conf = configured(enabled_filters="max_resources", max_resources_per_host=1)
    plan, _ = checked("evacuate", cluster("A", "B", vm("x", "A"), vm("y", "A")), ["A"], conf=conf)
    assert (plan.status, len(plan.moves)) == ("impossible", 1)


def test_a_third_party_filter_binds_balancing():
    class NotB(BaseFilter):
        def host_passes(self, host, request):
            return host.name != "B"

    document = cluster(*"ABC", *(vm(f"g{n}", "A") for n in range(6)))
    plan, _ = checked("rebalance", document, filters=[NotB()])
    assert {move.target for move in plan.moves} == {"C"}


def test_a_host_without_figures_is_no_target_and_is_not_overloaded():
    blank = {"name": "blank", "capacity": {}}
    sizeless = {"id": "x", "host": "A", "demand_unknown": True}
    plan, _ = checked("evacuate", cluster("A", blank, sizeless), ["A"])
    assert plan.moves == ()
    assert "no other host with figures is online" in plan.stranded[0].reason
    planner = scheduler(cluster("A", blank, vm("y", "blank")))
    assert planning.repair(planner).moves == ()
    assert routes(planning.evacuate(planner, ["blank"])) == ["y>A"]


def test_a_leased_host_is_no_target():
    planner = scheduler(cluster("A", "B", vm("x", "A")))
    start = datetime.now(UTC) + timedelta(days=1)
    hosts = [HostReservation(min=1, max=1)]
    Calendar(planner.manager).create_lease("run", start, start + timedelta(days=1), hosts)
    plan = planning.evacuate(planner, ["A"])
    assert plan.status == "impossible"
    assert "lease 'run'" in plan.stranded[0].reason
    assert planning.resilience(planner).status == "unsafe"


def test_soft_rules_steer_evacuation_and_hold_back_balancing():
    guests = [vm("x", "A", 4), vm("y", "B", 4)]
    document = cluster(*"ABC", *guests, together("x", "y", strict=False))
    plan, replay = checked("evacuate", document, ["A"])
    assert routes(plan) == ["x>B"]
    assert checked("rebalance", replay.document())[0].moves == ()


def test_rebalance_by_measured_use():
    uses = {"a1": 4, "a2": 4, "b1": 0, "b2": 0}
    guests = [vm(key, key[0].upper(), 4, usage={"memory": n * GIB}) for key, n in uses.items()]
    document = cluster("A", "B", *guests)
    assert checked("rebalance", document)[0].moves == ()
    assert routes(checked("rebalance", document, classes=["memory"], basis="usage")[0]) == ["a1>B"]


def test_a_large_guest_leaves_a_small_host_so_that_others_can_fill_it():
    hosts = [host(f"h{n}", 100) for n in range(20)]
    guests = [vm(f"g{n}-{k}", f"h{n}", 2) for n in range(20) for k in range(25)]
    document = cluster(host("small", 20), vm("large", "small", 18), *hosts, *guests)
    plan, replay = checked("rebalance", document, 0.05, classes=["memory"])
    assert replay.where["large"] != "small"
    assert plan.imbalance["after"] <= 0.05


def test_resilience_by_rack():
    hosts = [host(name, labels={"rack": rack}) for name, rack in zip("ABC", "112", strict=True)]
    planner = scheduler(cluster(*hosts, vm("x", "A", 10), vm("y", "B", 10)))
    assert planning.resilience(planner).status == "safe"
    (failure,) = planning.resilience(planner, by="rack").to_dict()["failures"]
    assert (failure["lost"], len(failure["stranded"])) == (["A", "B"], 1)


def test_a_loss_is_safe_only_if_repair_could_recover_it():
    """x and y fit only in each other's racks, which they hold until they have moved."""
    racks = {"A": "1", "B": "2", "C": "1", "D": "2"}
    hosts = [host(name, labels={"rack": rack}, traits=[name]) for name, rack in racks.items()]
    guests = [vm("x", "A", requires=["D"]), vm("y", "B", requires=["C"])]
    rest = [*guests, apart("x", "y", across="rack")]
    failures = planning.resilience(scheduler(cluster(*hosts, *rest)), 2).failures
    assert {failure.lost: failure.stranded for failure in failures}["A", "B"] == ("x", "y")
    down = [each | {"state": "offline"} for each in hosts[:2]]
    assert checked("repair", cluster(*down, *hosts[2:], *rest))[0].status == "impossible"


def test_a_fatal_loss_names_what_is_short():
    document = cluster("A", "B", host("C", 9), vm("x", "A", 8), vm("y", "A", 8), vm("z", "B", 9))
    failure = planning.resilience(scheduler(document)).failures[0]
    assert "needs 8 GiB memory, 7 GiB free" in failure.reason


def test_free_memory_that_adds_up_is_not_safety():
    document = cluster(*"ABC", *(vm(name.lower(), name, 10) for name in "ABC"))
    assert len(planning.resilience(scheduler(document)).failures) == 3


@pytest.mark.parametrize(("state", "status"), [("running", "unknown"), ("stopped", "safe")])
def test_room_that_a_recovery_will_need_is_not_safety(state, status):
    down = [host("A", state="offline"), vm("x", "A", 15, state=state)]
    result = planning.resilience(scheduler(cluster(*down, "B", "C", vm("y", "B", 4))))
    assert result.status == status
    assert any("repair first" in note for note in result.notes) == (status == "unknown")


def test_ample_headroom_settles_millions_of_losses_at_once():
    result = planning.resilience(scheduler(clusters.skewed(200, 2000, 1, 0.4)), 4, time_limit=20)
    assert (result.status, result.decided) == ("safe", 64_684_950)


@pytest.mark.parametrize(
    ("job", "arguments", "message"),
    [
        ("evacuate", {"hosts": ["nodd"]}, "unknown host 'nodd'; did you mean 'node'"),
        ("evacuate", {"hosts": []}, "hosts: name at least one"),
        ("repair", {"time_limit": -1}, "time_limit: -1 is negative"),
        ("rebalance", {"threshold": float("nan")}, "threshold: expected a number"),
        ("rebalance", {"max_moves": -1}, "max_moves: expected a whole number"),
        ("rebalance", {"classes": ["memroy"]}, "did you mean 'memory'"),
        ("rebalance", {"basis": "load"}, "basis: 'load' is not one of"),
        ("resilience", {"lose": 0}, "lose: expected a whole number"),
        ("resilience", {"by": "rack"}, "no host has the label 'rack'"),
    ],
)
def test_bad_arguments(job, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        getattr(planning, job)(scheduler(cluster("node")), **arguments)


@pytest.mark.parametrize("items", [[], ["A"], [host("A", state="offline")]])
def test_clusters_with_nothing_in_them(items):
    assert checked("rebalance", cluster(*items))[0].status == "complete"
    assert planning.resilience(scheduler(cluster(*items))).status == "safe"
