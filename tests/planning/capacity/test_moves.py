"""`consolidate`, `make_room` and placing with `survive`."""

import pytest

from benchmarks import clusters
from benchmarks.plans_replay import Replay
from placement_sched import Resource
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.planning import consolidate, headroom, make_room, pack, resilience
from placement_sched.planning.planners import plan_builder
from placement_sched.planning.planners.place_surviving import place_surviving
from tests.planning.capacity.kit import AtMostThree, card, leased, with_ceph, with_gpus
from tests.planning.kit import GIB, apart, cluster, host, routes, scheduler, together, vm


def spread(*extra, gib=2, **fields):
    """Four hosts with one resource each; the first has these fields."""
    rest = [vm(f"{name}1", name, gib) for name in "bcd"]
    return cluster(*"abcd", vm("a1", "a", gib, **fields), *rest, *extra)


def carry_out(planner, plan):
    for wave in plan.waves:
        for move in wave:
            if planner.manager.resource(move.resource).target is None:
                planner.move(move.resource, move.target, mode=move.mode)
        for move in wave:
            planner.manager.finish_move(move.resource)


ANY = {"survive": 0}
ON_CARDS = with_gpus(cluster(*"abcd", *(vm(f"{n}1", n, needs=card(0.6)) for n in "abcd")))
ON_CEPH = with_ceph(
    cluster(*"abc", *({"id": n + "1", "host": n, "demand": {"disk": GIB}} for n in "abc")), 3
)
# The document and the arguments; then how many hosts go, one that stays, and words of a note.
CONSOLIDATIONS = {
    "onto one": (spread(), ANY, 3, None, ""),
    "onto two, to survive": (spread(), {}, 2, None, "after a loss"),
    "onto three": (spread(), {"survive": 2}, 1, None, ""),
    "empty hosts need no move": (cluster("a", "b", "c", vm("x", "c")), ANY, 2, "c", ""),
    "pinned": (spread(mobility="pinned"), ANY, 3, "a", "pinned"),
    "evacuate-only": (spread(mobility="evacuate-only"), ANY, 3, "a", "evacuate-only"),
    "no restarts": (spread(live_migration=False), ANY | {"restarts": False}, 3, "a", "restart"),
    "excluded": (spread(), ANY | {"exclude": ["a", "b", "d"]}, 3, "c", ""),
    "apart": (spread(apart("a1", "b1", "c1")), ANY, 1, None, "apart"),
    "together": (spread(vm("a2", "a", 2), together("a1", "a2")), ANY, 3, "a", ""),
    "a lease": (leased(spread(), "d"), ANY, 2, "d", "lease 'later'"),
    "a move under way": (spread(target="b"), ANY, 2, "b", "is moving"),
    "quorum": (spread() | {"quorum": {"extra_votes": 0}}, ANY, 1, None, "quorum"),
    "quorum after a loss": (spread() | {"quorum": {"extra_votes": 0}}, {}, 0, None, "quorum"),
    "untracked use": (
        cluster(host("a", untracked={"memory": GIB}), "b", vm("x", "b")),
        ANY,
        1,
        "a",
        "not tracked",
    ),
    "shares of cards": (ON_CARDS, ANY, 2, None, ""),
    "and a spare host for them": (ON_CARDS, {}, 1, None, ""),
    "full shared storage is no obstacle": (ON_CEPH, ANY, 2, None, ""),
}


@pytest.mark.parametrize("case", CONSOLIDATIONS.values(), ids=CONSOLIDATIONS)
def test_consolidate(case):
    document, arguments, emptied, kept, words = case
    planner = scheduler(document)
    before = planner.manager.snapshot()

    plan = consolidate(planner, **arguments)

    assert planner.manager.snapshot() == before
    assert (plan.status, len(plan.emptied)) == ("complete", emptied)
    assert kept not in plan.emptied
    assert words in " ".join(plan.notes)
    carry_out(planner, plan)
    assert not {each.host for each in planner.manager.snapshot().resources} & set(plan.emptied)
    for name in plan.emptied:
        planner.manager.set_host_state(name, "offline")
    if lose := arguments.get("survive", 1):
        assert resilience(planner, lose).status == "safe"


def test_consolidate_obeys_a_third_party_filter():
    assert len(consolidate(scheduler(spread(), filters=[AtMostThree]), 0).emptied) == 2


def test_consolidate_keeps_two_racks():
    hosts = [host(name, labels={"rack": name[0]}) for name in ("a1", "a2", "b1")]
    plan = consolidate(scheduler(cluster(*hosts, vm("x", "a1"), vm("y", "a2"))), by="rack")
    assert plan.emptied in [("a1",), ("a2",)]


def test_consolidate_reaches_the_bound_on_a_larger_cluster():
    document = clusters.skewed(12, 200, 3)
    demand = sum(each["demand"]["memory"] for each in document["resources"])

    plan = consolidate(scheduler(document), survive=0, time_limit=float("inf"))

    replay = Replay(document, plan.emptied)
    assert (replay.run(plan.to_dict()["moves"]), replay.left_behind()) == ([], [])
    largest = sorted((each["capacity"]["memory"] for each in document["hosts"]), reverse=True)
    assert sum(largest[: 12 - len(plan.emptied) - 1]) < demand


def new(gib, **fields):
    return Resource("new", {"memory": gib * GIB}, **fields)


TWO = cluster("a", "b", vm("x", "a", 6), vm("y", "b", 4), vm("z", "b", 4))
HALVES = with_gpus(
    cluster(
        "a",
        "b",
        *(
            vm(f"{name}{n}", name, needs=card(0.5), assignment={"card": [f"gpu{n}"]})
            for name in "ab"
            for n in range(2)
        ),
    )
)
FROZEN = cluster(
    "a", "b", vm("x", "a", 6, live_migration=False), vm("y", "b", 6, mobility="pinned")
)
# The document, the resource and the arguments; then the number of moves, or None if impossible.
ROOMS = {
    "it fits already": (TWO, new(10), {}, 0),
    "a size of zero": (TWO, new(0), {}, 0),
    "one move": (TWO, new(16), {}, 1),
    "an excluded host takes nothing": (TWO, new(16), {"exclude": ["a"]}, None),
    "larger than any host": (TWO, new(17), {}, None),
    "a restart": (FROZEN, new(12), {}, 1),
    "no restarts": (FROZEN, new(12), {"restarts": False}, None),
    "a partner makes way": (
        cluster(host("a", traits=["X"]), "b", vm("x", "a"), apart("x", "new")),
        new(1, requires=["X"]),
        {},
        1,
    ),
    "a whole card": (HALVES, new(1, needs=card(1)), {}, 1),
    "a leased host takes nothing": (
        leased(TWO | {"hosts": [*TWO["hosts"], host("c")]}, "c"),
        new(16),
        {},
        1,
    ),
}


@pytest.mark.parametrize("case", ROOMS.values(), ids=ROOMS)
def test_make_room(case):
    document, resource, arguments, moves = case
    planner = scheduler(document)
    before = planner.manager.snapshot()

    plan = make_room(planner, resource, **arguments)

    assert planner.manager.snapshot() == before
    if moves is None:
        assert (plan.status, routes(plan)) == ("impossible", [])
        assert [each.resource for each in plan.stranded] == ["new"]
    else:
        assert (plan.status, len(plan.moves)) == ("complete", moves)
        carry_out(planner, plan)
        assert planner.place(resource, among=[plan.notes[0].split()[-1]])


def test_make_room_obeys_a_third_party_filter():
    document = cluster(host("a", traits=["X"]), "b", *(vm(f"x{n}", "a") for n in range(3)))
    plan = make_room(scheduler(document, filters=[AtMostThree]), new(1, requires=["X"]))
    assert [move.target for move in plan.moves] == ["b"]


FULL = cluster("a", "b", vm("x", "a", 12), vm("y", "b", 12))


@pytest.mark.parametrize(
    "ask",
    [
        lambda planner: consolidate(planner, 1),
        lambda planner: make_room(planner, new(1), survive=1),
    ],
    ids=["consolidate", "make_room"],
)
def test_a_cluster_that_is_unsafe_already_gets_no_plan(ask):
    plan = ask(scheduler(FULL))
    assert (plan.status, plan.moves, plan.emptied) == ("impossible", (), ())
    assert "does not survive" in plan.notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"), [({"exclude": ["z"]}, "unknown host"), ({"by": "rack"}, "label")]
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        consolidate(scheduler(TWO), **arguments)
    with pytest.raises(InvalidInput, match=message):
        make_room(scheduler(TWO), new(1), survive=1, **arguments)


def test_place_surviving_leaves_the_only_refuge_free():
    refuge = host("b", 16, traits=["X"])
    document = cluster(
        host("a", traits=["X"]), refuge, "c", vm("x", "a", 16, requires=["X"]), vm("y", "c", 4)
    )
    planner = scheduler(document)
    assert planner.select(new(4)).host == "b"
    assert place_surviving(planner, new(4), 1).decision.host == "c"


@pytest.mark.parametrize(
    ("document", "words"),
    [(FULL, "does not survive"), (cluster("a", "b", vm("x", "a", 14)), "would not survive")],
)
def test_place_surviving_explains_a_refusal(document, words):
    planner = scheduler(document)
    with pytest.raises(NoValidHost, match=words) as refusal:
        place_surviving(planner, new(3), 1)
    assert refusal.value.explanation.refused["survive"]
    assert "new" not in planner.manager


def test_a_consolidation_that_a_filter_cuts_off_keeps_no_unchecked_part(monkeypatch):
    document = cluster(*"ABCD", *(vm(f"{name}{n}", name) for name in "ABCD" for n in range(2)))
    whole = plan_builder.in_waves
    monkeypatch.setattr(
        plan_builder, "in_waves", lambda layout, steps, limits: whole(layout, steps[:1], limits)
    )
    plan = consolidate(scheduler(document), survive=1)
    assert (plan.status, plan.moves, plan.emptied) == ("gave-up", (), ())


def test_a_stopped_partner_keeps_out_no_newcomer_as_it_keeps_out_no_placement():
    planner = scheduler(cluster("A", vm("x", "A", state="stopped"), apart("x", "new")))
    new = Resource("new", {"memory": GIB})
    plan = make_room(planner, new)
    assert (plan.status, plan.notes[0]) == ("complete", "new fits already on A")
    assert pack(planner, [new]).placements == {"new": "A"}
    assert planner.place(new).host == "A"


def test_headroom_counts_the_place_beside_a_stopped_partner():
    db = {"labels": {"tier": "db"}}
    rule = {"name": "dbs", "type": "anti-affinity", "match": {"tier": "db"}}
    planner = scheduler(
        cluster(*"ABC", vm("x", "A", state="stopped", **db), vm("y", "B", **db), rule)
    )
    answer = headroom(planner, Resource("new", {"memory": GIB}, **db), survive=0)
    assert (answer.hosts, answer.at_most) == ({"A": 1, "C": 1}, 2)


def test_a_stopped_newcomer_needs_room_as_its_placement_does():
    planner = scheduler(cluster(host("A", 8), host("B", 8), vm("x", "A", 3), vm("y", "B", 3)))
    new = Resource("new", {"memory": 6 * GIB}, state="stopped")
    assert pack(planner, [new]).unplaced == ("new",)
    plan = make_room(planner, new)
    assert (plan.status, len(plan.moves)) == ("complete", 1)
