"""`pack`."""

import random

import pytest

from placement_sched import Resource
from placement_sched.exceptions import InvalidInput
from placement_sched.planning import pack
from tests.planning.capacity.kit import AtMostThree, card, leased, with_ceph, with_gpus
from tests.planning.kit import GIB, apart, cluster, host, keep, scheduler, together, vm

FOUR = cluster("a", "b", "c", "d")


def batch(*sizes, **fields):
    return [Resource(f"n{n}", {"memory": gib * GIB}, **fields) for n, gib in enumerate(sizes)]


def cards(*shares):
    return [Resource(f"n{n}", needs=card(share)) for n, share in enumerate(shares)]


def ids(count):
    return [f"n{n}" for n in range(count)]


DISKS = [Resource(key, {"memory": GIB, "disk": 30 * GIB}) for key in ids(20)]
# The document, the batch, the filters; then how many are placed, on how many hosts.
CASES = {
    "nothing": (FOUR, [], None, 0, 0),
    "no hosts": (cluster(), batch(1), None, 0, 0),
    "no size": (FOUR, batch(0, 0), None, 2, 1),
    "largest first would take three": (FOUR, batch(7, 6, 5, 5, 5, 4), None, 6, 2),
    "one large host": (cluster("a", "b", host("c", 32)), batch(10, 10, 10), None, 3, 1),
    "the most that fit": (cluster("a"), batch(15, 8, 8), None, 2, 1),
    "apart": (FOUR | {"rules": [apart(*ids(3))]}, batch(*[1] * 20), None, 20, 3),
    "together": (FOUR | {"rules": [together("n0", "n1")]}, batch(6, 6, 10, 10), None, 4, 3),
    "a group goes whole or not": (cluster("a", together("n0", "n1")), batch(9, 9), None, 0, 0),
    "joins a placed mate": (
        cluster("a", "b", vm("x", "b", 14), together("x", "n0")),
        batch(2, 2),
        None,
        2,
        2,
    ),
    "host rules": (
        cluster("a", "b", keep("n0", ["a"]), keep("n1", ["b"])),
        batch(1, 1),
        None,
        2,
        2,
    ),
    "third-party filter": (FOUR, batch(*[1] * 14), [AtMostThree], 12, 4),
    "it sees each member of a group arrive": (
        FOUR | {"rules": [together(*ids(4))]},
        batch(1, 1, 1, 1),
        [AtMostThree],
        0,
        0,
    ),
    "shares of cards": (with_gpus(FOUR), cards(*[0.6] * 5), None, 5, 3),
    "many shares": (with_gpus(FOUR), cards(*[0.6] * 9, *[0.4] * 8), None, 16, 4),
    "shared storage": (with_ceph(FOUR, 100), DISKS, None, 3, 1),
    "a leased host": (leased(cluster("a", "b"), "a"), batch(10, 10), None, 1, 1),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_packing(case):
    document, resources, filters, placed, hosts = case
    planner = scheduler(document, filters=filters)
    before = planner.manager.snapshot()

    packing = pack(planner, resources)

    assert planner.manager.snapshot() == before
    assert (len(packing.placements), len(set(packing.placements.values()))) == (placed, hosts)
    assert packing.at_least <= hosts
    assert len(packing.unplaced) == len(resources) - placed
    assert all(packing.reasons[key] for key in packing.unplaced)
    by_id = {resource.id: resource for resource in resources}
    for key, name in packing.placements.items():
        decision = planner.place(by_id[key], among=[name])
        assert decision.assignment.keys() == packing.assignments.get(key, {}).keys()


def test_it_finds_a_perfect_packing_that_greedy_passes_miss():
    chance, sizes = random.Random(1), []
    for _ in range(8):
        cuts = [sorted(chance.sample(range(200, 800, 10), 2)) for _ in "xy"]
        sizes += zip(*([low, high - low, 1000 - high] for low, high in cuts), strict=True)
    hosts = [{"name": f"h{n}", "capacity": {"x": 1000, "y": 1000}} for n in range(24)]
    resources = [Resource(f"n{n}", {"x": x, "y": y}) for n, (x, y) in enumerate(sizes)]

    packing = pack(scheduler({"hosts": hosts}), resources, float("inf"))

    assert len(set(packing.placements.values())) == packing.at_least == 8


def test_of_like_hosts_a_busy_one_is_taken_and_an_excluded_one_never():
    planner = scheduler(cluster("a", "b", "c", vm("x", "b"), vm("y", "c"), vm("w", None)))
    assert pack(planner, ["w"], exclude=["b"]).placements == {"w": "c"}


def test_like_resources_that_fill_the_cluster_leave_no_doubt():
    packing = pack(scheduler(FOUR), batch(*[5] * 30))
    assert (len(packing.placements), packing.at_least, packing.notes) == (12, 4, ())


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        (["x"], "already placed"),
        (["z"], "unknown resource"),
        (batch(1) * 2, "repeated"),
        ("x", "list"),
    ],
)
def test_bad_batches(resources, message):
    with pytest.raises(InvalidInput, match=message):
        pack(scheduler(cluster("a", vm("x", "a"))), resources)


def test_resources_of_one_size_are_each_refused_for_their_own_lack():
    batch = [Resource(trait, {"cpu": 1}, requires=[trait]) for trait in ("SSD", "GPU")]
    reasons = pack(scheduler(cluster("A")), batch).reasons
    assert reasons == {key: f"no host takes it (A: lacks the trait {key})" for key in reasons}
    assert len(reasons) == 2
