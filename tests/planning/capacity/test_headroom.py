"""`headroom`, the commonest sizes, and how many hosts to add."""

import pytest

from placement_sched import Resource, load_config
from placement_sched.exceptions import InvalidInput
from placement_sched.filters import BaseFilter
from placement_sched.planning import headroom, resilience
from placement_sched.planning.planners.headroom import commonest_sizes, hosts_to_add
from placement_sched.planning.planners.place_surviving import place_surviving
from tests.planning.capacity.kit import AtMostThree, OnlyCool, leased, with_ceph, with_gpus
from tests.planning.kit import GIB, cluster, host, keep, scheduler, vm

THREE = cluster("a", "b", "c")
RACKS = cluster(*(host(name, labels={"rack": name[0]}) for name in ("a1", "a2", "b1", "b2")))


def size(gib=4, cpu=1, **fields):
    return Resource("new", {"cpu": cpu, "memory": gib * GIB}, **fields)


def rule(kind, **fields):
    return {"name": "tier", "type": kind, "match": {"tier": "db"}, **fields}


DB = size(labels={"tier": "db"})
CARD = size(1, needs={"card": {"demand": {"gpu": 0.6}}})
# The document, the size, the arguments; then the count and what limits it.
CASES = {
    "all free room": (THREE, size(), {"survive": 0}, 12, "memory"),
    "one host is kept spare": (THREE, size(), {}, 8, "memory"),
    "two are": (THREE, size(), {"survive": 2}, 4, "memory"),
    "a rack is": (RACKS, size(), {"by": "rack"}, 8, "memory"),
    "cpu runs out first": (THREE, size(1, cpu=16), {}, 8, "cpu"),
    "residents need room too": (cluster("a", "b", "c", vm("x", "a", 7)), size(), {}, 6, "memory"),
    "a stopped one does not": (
        cluster("a", "b", vm("x", "a", 7, state="stopped")),
        size(),
        {},
        4,
        "memory",
    ),
    "expendable copies": (THREE, size(expendable=True), {}, 12, "memory"),
    "an excluded host still takes a failover": (THREE, size(), {"exclude": ["a"]}, 8, "memory"),
    "but no copy": (THREE, size(), {"exclude": ["a", "b"]}, 4, "memory"),
    "the only refuge is kept free": (
        cluster(
            host("a", traits=["X"]),
            host("b", traits=["X"]),
            "c",
            host("d", 64),
            vm("x", "a", 16, requires=["X"]),
        ),
        size(),
        {},
        8,
        "memory",
    ),
    "apart": (cluster("a", "b", "c", rule("anti-affinity")), DB, {}, 2, "anti_affinity"),
    "apart by rack": (
        RACKS | {"rules": [rule("anti-affinity", across="rack")]},
        DB,
        {"survive": 0},
        2,
        "anti_affinity",
    ),
    "together": (cluster("a", host("b", 24), rule("affinity")), DB, {"survive": 0}, 6, "memory"),
    "a trait that no host has": (THREE, size(requires=["X"]), {}, 0, "traits"),
    "a class that no host has": (THREE, Resource("new", {"gpu": 1}), {}, 0, "gpu"),
    "larger than any host": (THREE, size(17), {}, 0, "memory"),
    "data that dies with its host": (THREE, size(local_data=True), {}, 0, "survive"),
    "one host": (cluster("a"), size(), {}, 0, "survive"),
    "a share fits on one card": (with_gpus(THREE), CARD, {"survive": 0}, 6, "providers"),
    "and needs a spare card": (with_gpus(THREE), CARD, {}, 4, "providers"),
    "shared storage counts once": (
        with_ceph(THREE, 100),
        Resource("new", {"memory": GIB, "disk": 30 * GIB}),
        {},
        3,
        "providers",
    ),
    "a leased host": (leased(THREE, "a"), size(), {}, 4, "memory"),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_count_and_limit(case):
    document, resource, arguments, count, limit = case
    planner = scheduler(document)
    before = planner.manager.snapshot()

    answer = headroom(planner, resource, **arguments)

    assert planner.manager.snapshot() == before
    assert (answer.count, answer.limited_by) == (count, limit)
    assert answer.at_most >= count
    assert not answer.cut_short
    for name, copies in answer.hosts.items():
        for n in range(copies):
            planner.place(
                Resource.from_dict(resource.to_dict() | {"id": f"{name}{n}"}), among=[name]
            )
    if count and (lose := arguments.get("survive", 1)):
        assert resilience(planner, lose, arguments.get("by")).status == "safe"


@pytest.mark.parametrize(
    ("plugin", "count"), [(AtMostThree, 6), (OnlyCool, 16)], ids=["by host", "by facts"]
)
def test_third_party_filters_bind(plugin, count):
    document = cluster("a", "b", host("c", labels={"hot": "yes"}))
    answer = headroom(scheduler(document, filters=[plugin]), size(1))
    assert answer.count == count <= answer.at_most


def test_a_filter_that_looks_at_other_hosts_is_asked_again():
    class Even(BaseFilter):
        def host_passes(self, host, request):
            return request.hosts.count[host.row] == request.hosts.count.min()

    document = cluster("a", host("b", 8))
    answer = headroom(scheduler(document, filters=[Even]), size(), survive=0)
    assert answer.hosts == {"a": 3, "b": 2}


def test_a_tiny_size_is_counted_without_placing_each():
    answer = headroom(
        scheduler(THREE), Resource("new", {"memory": "1KiB"}), time_limit=float("inf")
    )
    assert answer.count == answer.at_most == 32 << 20


def test_a_known_resource_is_a_size():
    document = cluster("a", "b", vm("x", "a", 4, state="stopped"))
    assert headroom(scheduler(document), "x").count == 4


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (cluster("a", "b", vm("x", "a", 12), vm("y", "b", 12)), "is fatal"),
        (cluster("a", "b") | {"quorum": {"extra_votes": 0}}, "quorum"),
    ],
    ids=["full", "no quorum"],
)
def test_a_cluster_that_is_unsafe_already_has_no_headroom(document, words):
    answer = headroom(scheduler(document), size(1))
    assert (answer.count, answer.at_most, answer.limited_by) == (0, 0, "survive")
    assert "does not survive" in answer.notes[0]
    assert words in answer.notes[0]


def test_without_time_nothing_is_claimed():
    answer = headroom(scheduler(cluster("a", "b", "c", vm("x", "a"))), size(), time_limit=0)
    assert answer.cut_short
    assert answer.count == 0
    assert answer.at_most >= 7


@pytest.mark.parametrize(
    ("resource", "arguments", "message"),
    [
        (size(0, cpu=0), {}, "is zero"),
        ("nobody", {}, "unknown resource"),
        (size(), {"exclude": ["z"]}, "unknown host"),
        (size(), {"by": "rak"}, "no host has the label"),
        (size(), {"survive": -1}, "survive"),
        (size(), {"time_limit": -1}, "time_limit"),
    ],
)
def test_bad_questions(resource, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        headroom(scheduler(THREE), resource, **arguments)


def test_without_the_capacity_filter_there_is_no_count():
    conf = load_config()
    conf.set_override("disabled_filters", ["capacity"], group="placement_sched")
    with pytest.raises(InvalidInput, match="no enabled filter limits"):
        headroom(scheduler(THREE, conf), size())


def test_commonest_sizes_take_the_median_disk():
    small = [
        {"id": f"s{disk}", "host": "a", "demand": {"memory": GIB, "disk": disk * GIB}}
        for disk in (1, 5, 9)
    ]
    document = cluster("a", *small, vm("big", "a", 8), vm("empty", "a", 0))
    demands = [(r.demand["memory"], r.demand["disk"]) for r in commonest_sizes(scheduler(document))]
    assert demands == [(GIB, 5 * GIB), (8 * GIB, 0)]


@pytest.mark.parametrize(
    ("gib", "want", "hosts"), [(4, 9, 1), (4, 28, 5), (4, 29, 6), (17, 1, None)]
)
def test_hosts_to_add(gib, want, hosts):
    def with_hosts(number):
        return scheduler(cluster(*(f"h{n}" for n in range(3 + number))))

    number, then = hosts_to_add(with_hosts, size(gib), want, most=20)
    assert number == hosts
    assert (then.count >= want) == (hosts is not None)


def test_one_guest_that_nothing_could_restart_does_not_end_all_growth():
    planner = scheduler(cluster("a", "b", "c", vm("usb", "a", 4, mobility="pinned")))
    size = Resource("new", {"memory": "4G"})
    answer, placed = headroom(planner, size), place_surviving(planner, size, survive=1)
    assert answer.count == 7
    assert answer.notes == placed.notes
    assert "a loss would leave usb down" in answer.notes[0]


def test_room_is_kept_just_where_host_rules_send_a_failover():
    """Filling hosts in any fixed order would take the refuges long before the rest is full."""
    hosts = [host(f"h{n}", 64 if n < 2 else 128) for n in range(8)]
    bound = [vm(f"v{n}", f"h{n + 2}", 8) for n in range(6)]
    rules = [keep(each["id"], [each["host"], f"h{n % 2}"]) for n, each in enumerate(bound)]
    planner = scheduler(cluster(*hosts, *bound, *rules))
    answer = headroom(planner, Resource("new", {"memory": "4G"}))
    assert answer.count >= answer.at_most - 2 > 170
