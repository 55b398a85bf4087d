"""`resilience` answers for the failover that would really happen."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler, planning
from placement_sched.planning import resilience
from tests.planning import brute_force
from tests.planning.brute_force import small_clusters
from tests.planning.kit import apart, checked, cluster, host, routes, scheduler, together, vm

PINNED = {"mobility": "pinned", "pin_reason": "locked"}


def check(*items, lose=1, by=None, **fields):
    return planning.resilience(scheduler(cluster(*items) | fields), lose, by)


QUORUMS = {
    "a majority is left": ("ABC", {}, 1, "safe"),
    "one of four is left": ("ABCD", {}, 3, "unsafe"),
    "half is left, and a QDevice cannot be seen": ("ABCD", {}, 2, "unknown"),
    "half is left, and there is no QDevice": ("ABCD", {"extra_votes": 0}, 2, "unsafe"),
    "half is left, with a QDevice": ("ABCD", {"extra_votes": 1}, 2, "safe"),
    "there is none now": ("ABC", {"quorate": False}, 1, "unsafe"),
    "a host is down already": (["A", "B", host("C", state="offline")], {}, 1, "unsafe"),
    "a host in maintenance votes": (["A", "B", host("C", state="maintenance")], {}, 1, "safe"),
    "votes are expected and absent": ("ABC", {"extra_votes": 0, "absent_votes": 2}, 1, "unsafe"),
    "few are absent": ("ABCD", {"extra_votes": 0, "absent_votes": 1}, 1, "safe"),
    "one host has most votes": (["A", "B", host("C", votes=3)], {}, 1, "unsafe"),
}


@pytest.mark.parametrize(("hosts", "quorum", "lose", "status"), QUORUMS.values(), ids=QUORUMS)
def test_quorum(hosts, quorum, lose, status):
    result = check(*hosts, vm("x", "A"), lose=lose, quorum=quorum)
    assert result.status == status
    assert [cause.kind for cause in result.causes] == ["quorum"] * (status == "unsafe")
    assert any("extra_votes" in note for note in result.notes) == (status == "unknown")


TIES = {
    "the first decides": ("AB", "A"),
    "or the next, if that is down": ([host("A", state="offline", votes=0), "B", "C"], "B"),
}


@pytest.mark.parametrize(("hosts", "fatal"), TIES.values(), ids=TIES)
def test_the_half_with_the_tie_breaker_carries_on(hosts, fatal):
    result = check(*hosts, quorum={"extra_votes": 0, "tie_breakers": ["A", "B", "C"]})
    assert [failure.lost for failure in result.failures] == [(fatal,)]


def test_a_cluster_without_a_quorum_setting_needs_none():
    assert check(*"ABCD", vm("x", "A"), lose=3).status == "safe"


def test_a_rack_with_most_votes_is_found_among_many():
    hosts = [host(f"h{n}", labels={"rack": min(n, 5)}) for n in range(12)]
    (failure,) = check(*hosts, by="rack", quorum={"extra_votes": 0}).failures
    assert failure.reason.startswith("5 of 12 votes would be left")


CAUSES = {
    "a pin": ([vm("x", "A", **PINNED)], "pinned"),
    "a pin that hinders only moves": ([vm("x", "A", recoverable=True, **PINNED)], None),
    "local data": ([vm("x", "A", local_data=True)], "data"),
    "a replica": ([vm("x", "A", local_data=True, replicas=["C"])], None),
    "a replica on a full host": (
        [vm("x", "A", 4, local_data=True, replicas=["C"]), vm("y", "C", 14)],
        "capacity",
    ),
    "a stopped resource": ([vm("x", "A", local_data=True, state="stopped")], None),
    "an expendable resource": ([vm("x", "A", expendable=True, **PINNED)], None),
    "an expendable mate": (
        [vm("x", "A"), vm("y", "A", expendable=True, **PINNED), together("x", "y")],
        None,
    ),
    "a trait": ([vm("x", "A", requires=["SSD"])], "unsuitable"),
    "a rule": ([vm("x", "A"), vm("y", "B"), vm("z", "C"), apart("x", "y", "z")], "rule"),
}


@pytest.mark.parametrize(("items", "kind"), CAUSES.values(), ids=CAUSES)
def test_causes(items, kind):
    result = check(*"ABC", *items)
    assert result.status == ("unsafe" if kind else "safe")
    assert [cause.kind for cause in result.causes] == [kind] * bool(kind)
    assert all("x" in cause.resources for cause in result.causes)


def test_losing_a_resource_and_its_replica_is_fatal():
    result = check(*"ABC", vm("x", "A", local_data=True, replicas=["B"]), lose=2)
    assert [failure.lost for failure in result.failures] == [("A", "B")]


def test_failures_are_grouped_and_the_remedy_mends_them():
    guests = [vm("a", "A", 10), vm("b", "B", 12), vm("c", "C", 9), vm("d", "C", local_data=True)]
    capacity, data = check(*"ABC", *guests).causes
    assert (capacity.losses, capacity.resources, data.resources) == (3, ("a", "b", "c"), ("d",))
    assert (capacity.remedy, data.remedy[:18]) == ("add 1 host like A", "move the data of d")
    assert [cause.kind for cause in check(*"ABC", "new", *guests).causes] == ["data"]


def test_what_nothing_restarts_is_listed_and_still_needs_room():
    others = [vm("ha", "A"), vm("off", "A", ha=False, state="stopped")]
    failed, named = vm("e", "B", error="gave up"), vm("x", "A", ha=False, labels={"name": "db"})
    result = check("A", "B", named, failed, vm("lab", "B", ha=False, expendable=True), *others)
    assert (result.status, result.to_dict()["manual"]) == ("safe", ["e", "x"])
    assert "x (db)" in result.notes[0]
    result = check("A", host("B", 4), vm("x", "A", 8, ha=False))
    assert (result.status, result.manual) == ("unsafe", ())


RECOVERIES = {
    "a recoverable pin": ({"recoverable": True, **PINNED}, ["x>B"]),
    "a pin": (PINNED, []),
    "a replica": ({"local_data": True, "replicas": ["C"]}, ["x>C"]),
    "lost data": ({"local_data": True}, []),
}


@pytest.mark.parametrize(("fields", "expected"), RECOVERIES.values(), ids=RECOVERIES)
def test_repair_recovers_what_resilience_says_can_be(fields, expected):
    document = cluster(host("A", state="offline"), "B", host("C", 4), vm("x", "A", **fields))
    plan = planning.repair(scheduler(document))
    assert (plan.status, routes(plan)) == ("complete" if expected else "impossible", expected)


def test_local_data_does_not_hinder_a_live_move():
    plan, _ = checked("evacuate", cluster("A", "B", vm("x", "A", local_data=True)), ["A"])
    assert routes(plan) == ["x>B"]


FACTS = [{}, {"expendable": True}, {"local_data": True}, {"recoverable": True, **PINNED}, PINNED]
FACTS += [{"local_data": True, "replicas": ["h1"]}]


@settings(max_examples=settings().max_examples // 2)
@given(small_clusters(hosts=(3, 4), resources=(2, 5), calm=True), st.data())
def test_failover_facts_agree_with_brute_force(document, data):
    """For the brute force, each fact is spelled in what its replay knows."""
    rules = [rule for rule in document["rules"] if rule["type"] != "affinity"]
    resources = [r | data.draw(st.sampled_from(FACTS)) for r in document["resources"]]
    document = document | {"resources": resources, "rules": rules}

    def spelled(resource, lost):
        if resource["host"] != lost:
            return resource
        if resource.get("expendable"):
            return resource | {"state": "stopped"}
        if resource.get("local_data"):
            return resource | {
                "requires": [*resource.get("requires", ()), *resource.get("replicas", ["none"])]
            }
        return resource | {"mobility": "free"} if resource.get("recoverable") else resource

    hosts = [each | {"traits": [*each["traits"], each["name"]]} for each in document["hosts"]]
    fatal = {}
    for name in (each["name"] for each in hosts):
        plain = document | {"hosts": hosts, "resources": [spelled(r, name) for r in resources]}
        if count := brute_force.fewest_lost(plain, [name]):
            fatal[name,] = count
    result = planning.resilience(scheduler(document))
    assert {failure.lost: len(failure.stranded) for failure in result.failures} == fatal


POOLS = [
    {"name": "near", "capacity": {"disk": "1T"}, "hosts": ["A", "B"]},
    {"name": "all", "capacity": {"disk": "1T"}, "hosts": ["A", "B", "C"]},
]
DISKS = {
    "its host's own": ("own", {}, "unsafe"),
    "its own, and it matters": ("own", {"local_data": True}, "unsafe"),
    "its own, for scratch": ("own", {"local_data": False}, "safe"),
    "shared by all": ("all", {}, "safe"),
    "shared by some": ("near", {}, "safe"),
}


@pytest.mark.parametrize("case", DISKS)
def test_a_disk_on_its_own_host_is_lost_unless_it_is_scratch(case):
    provider, fields, status = DISKS[case]
    own = [{"name": "own", "capacity": {"disk": "1T"}}]
    needs = {"root": {"demand": {"disk": "10G"}}}
    guest = Resource("x", host="A", needs=needs, assignment={"root": [provider]}, **fields)
    hosts = [Host(name, {"cpu": 4}, providers=own) for name in "ABC"]
    assert (
        resilience(Scheduler(HostManager(Cluster(hosts, [guest], providers=POOLS)))).status
        == status
    )
