"""Balancing that an operator would sign, and the warnings on a plan."""

import pytest

from placement_sched import planning
from placement_sched.weighers import BaseWeigher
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

BIG = [host(name, 256, 64) for name in "AB"]


def busy(name, on, cores, gib=8):
    return vm(name, on, gib, 8, usage={"cpu": cores})


@pytest.mark.parametrize(("cores", "moves"), [(0.05, 0), (0.5, 0), (6, 2)])
def test_the_same_imbalance_is_worth_moves_only_under_load(cores, moves):
    document = cluster(*BIG, *(busy(f"g{n}", "A", cores) for n in range(4)))
    plan, _ = checked("rebalance", document, classes=["cpu"], basis="usage")
    assert (plan.status, plan.imbalance["before"], len(plan.moves)) == ("complete", 1, moves)


def test_a_little_load_is_not_worth_copying_a_lot():
    def moves(gib):
        guests = [busy("x", "A", 1, gib), busy("fixed", "A", 4) | {"mobility": "pinned"}]
        return checked("rebalance", cluster(*BIG, *guests), classes=["cpu"], basis="usage")[0].moves

    assert (len(moves(2)), len(moves(200))) == (1, 0)


def test_small_guests_go_before_a_huge_database():
    guests = [vm("db", "A", 96), *(vm(f"g{n}", "A", 8) for n in range(12))]
    plan, _ = checked("rebalance", cluster(*BIG, *guests), classes=["memory"])
    assert "db>B" not in routes(plan)
    assert plan.imbalance["after"] <= 0.1


def test_a_huge_database_moves_alone_where_the_small_are_not_enough():
    guests = [vm("db", "A", 96), vm("fixed", "A", 88, mobility="pinned")]
    guests += [vm(f"g{n}", "A", 4) for n in range(3)]
    plan, _ = checked("rebalance", cluster(*BIG, *guests), classes=["memory"])
    assert routes(plan) == ["db>B"]


@pytest.mark.parametrize(("live", "restarts"), [(3, 0), (0, 1)])
def test_a_restart_is_the_last_resort(live, restarts):
    guests = [vm(f"vm{n}", "A", 2, mobility="free" if n < live else "pinned") for n in range(3)]
    document = cluster("A", "B", vm("ct", "A", 6, live_migration=False), *guests)
    plan, _ = checked("rebalance", document)
    assert (plan.restarts, plan.imbalance["after"]) == (restarts, 0)
    assert checked("rebalance", document, restarts=False)[0].restarts == 0


def test_a_swap_is_made_where_no_single_move_helps():
    guests = [vm("a1", "A", 10), vm("a2", "A", 10), vm("b1", "B", 6), vm("b2", "B", 6)]
    document = cluster(host("A", 32), host("B", 32), *guests)
    plan, _ = checked("rebalance", document)
    assert (len(plan.moves), plan.imbalance["after"]) == (2, 0)
    assert checked("rebalance", document, max_moves=1)[0].moves == ()


def test_a_swap_goes_in_the_order_that_has_room():
    guests = [vm("a1", "A", 10), vm("a2", "A", 10), vm("b1", "B", 6), vm("b2", "B", 6)]
    plan, _ = checked("rebalance", cluster(host("A", 22), host("B", 22), *guests))
    assert [(move.wave, move.target) for move in plan.moves] == [(1, "B"), (2, "A")]


SOFT = {
    "apart": (apart("x", "y", strict=False), lambda where: where["x"] != where["y"]),
    "together": (together("x", "z", strict=False), lambda where: where["x"] == where["z"]),
}


@pytest.mark.parametrize(("rule", "holds"), SOFT.values(), ids=SOFT)
def test_rebalance_mends_a_soft_rule_that_repair_only_names(rule, holds):
    document = cluster("A", "B", vm("x", "A", 2), vm("y", "A", 2), vm("z", "B", 4), rule)
    plan, replay = checked("rebalance", document)
    assert holds(replay.where)
    assert f"soft rule {rule['name']!r}" in plan.moves[0].reason
    plan, _ = checked("repair", document)
    assert plan.moves == ()
    assert plan.notes[0].startswith(f"a soft rule stays broken: rule {rule['name']!r}")


@pytest.mark.parametrize("favourite", "BC")
def test_weighers_choose_among_equally_good_targets(favourite):
    class Likes(BaseWeigher):
        def weigh_host(self, host, request):
            return host.name == favourite

    planner = scheduler(cluster(*"ABC", vm("x", "A", 4), vm("y", "A", 4)), weighers=[Likes])
    assert routes(planning.rebalance(planner)) == [f"x>{favourite}"]


def test_a_resource_larger_than_its_host_is_repaired():
    document = cluster(host("A", cpu=4), host("B", cpu=32), vm("x", "A", cpu=8))
    (move,) = checked("repair", document)[0].moves
    assert move.reason == "A is too small: x needs 8 cpu, 4 installed"


def test_balancing_says_when_assigned_memory_is_the_limit():
    uses = {"A": 7, "B": 1}
    guests = [
        vm(f"{h}{n}", h, 8, usage={"memory": gib * GIB}) for h, gib in uses.items() for n in "12"
    ]
    plan, _ = checked("rebalance", cluster("A", "B", *guests), basis="usage")
    assert plan.moves == ()
    assert "assigned memory is the limit" in plan.notes[1]
    assert "overcommit" in plan.notes[1]


NOTES = {
    "roomy": (["B", vm("x", "A", 4), vm("y", "B", 4)], None),
    "nearly full": (["B", vm("x", "A", 7), vm("y", "B", 8)], "B at 94% of its memory limit"),
    "measured use": (
        [host("B", usage={"cpu": 14}), vm("x", "A", cpu=4, usage={"cpu": 3})],
        "measured use would not fit: B at 17 cpu of 16",
    ),
    "failback": (["B", vm("x", "A"), keep("x", {"A": 2, "B": 1})], "failback will refuse or undo"),
    "allocation": (["B", vm("x", "A", 4), vm("y", "B", 14)], "raise overcommit for memory"),
    "no first move": (["B", vm("x", "A", 9), vm("y", "B", 9)], "no other host can take x"),
}


@pytest.mark.parametrize(("items", "text"), NOTES.values(), ids=NOTES)
def test_notes_on_an_evacuation(items, text):
    plan, _ = checked("evacuate", cluster("A", *items), ["A"], survive=0)
    assert any(text in note for note in plan.notes) if text else plan.notes == ()


def test_memory_that_a_host_uses_itself_takes_no_evacuee():
    busy = host("B", usage={"memory": 14 * GIB})
    plan = planning.evacuate(scheduler(cluster("A", busy, vm("x", "A", 4))), ["A"])
    assert (plan.status, plan.moves) == ("impossible", ())


def test_a_resource_that_has_its_host_to_itself_stays():
    hosts = [host(f"h{n}", gib) for n, gib in enumerate((32, 32, 32, 128, 128, 128))]
    guests = [vm(f"v{n}", f"h{n}", 24, 4) for n in range(3)]
    assert checked("rebalance", cluster(*hosts, *guests))[0].moves == ()


def test_balancing_says_what_pins_the_fullest_host():
    guests = [vm(f"v{n}", "A", 4, 2, mobility="pinned", pin_reason="local disk") for n in range(3)]
    plan, _ = checked("rebalance", cluster("A", "B", *guests))
    assert "nothing can leave A" in plan.notes[0]
    assert "local disk" in plan.notes[0]


def test_an_evacuation_warns_that_switching_off_would_end_the_quorum():
    plan = planning.evacuate(scheduler(cluster(*"ABC") | {"quorum": {}}), ["A", "B"])
    assert plan.notes[0].startswith("warning: with A, B switched off, 1 of 3 votes")
