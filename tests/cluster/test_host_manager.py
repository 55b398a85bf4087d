from datetime import UTC, datetime

import pytest

from placement_sched import Affinity, AntiAffinity, Cluster, HostManager, Scheduler
from placement_sched.exceptions import InvalidInput, NoValidHost, RuleConflict
from placement_sched.testing import make_host as host
from placement_sched.testing import make_resource as guest


@pytest.fixture
def manager():
    resources = [guest("x", "a"), guest("y", "b", state="stopped")]
    return HostManager(Cluster([host("a"), host("b")], resources, [Affinity("pair", ["x", "y"])]))


BAD_CALLS = {
    "consume twice": (lambda m: m.consume(guest("x"), "b"), "already placed"),
    "consume nowhere": (lambda m: m.consume(guest("z"), "c"), "unknown host 'c'"),
    "release a stranger": (lambda m: m.release("z"), "unknown resource 'z'"),
    "host twice": (lambda m: m.add_host(host("a")), "already exists"),
    "not a host": (lambda m: m.add_host({"name": "c"}), "expected a Host"),
    "remove occupied": (lambda m: m.remove_host("a"), "still has x"),
    "remove with a stopped one": (lambda m: m.remove_host("b"), "still has y"),
    "rule twice": (lambda m: m.add_rule(Affinity("pair", ["p", "q"])), "already exists"),
    "conflict": (lambda m: m.add_rule(AntiAffinity("r", ["x", "y"])), "rules conflict"),
    "unknown rule": (lambda m: m.remove_rule("pairs"), "did you mean 'pair'"),
    "bad state": (lambda m: m.set_host_state("a", "down"), "'down' is not one of online"),
    "no state": (lambda m: m.set_host_state("a", None), "None is not one of online"),
    "unknown field": (lambda m: m.update_resource("x", stat="stopped"), "did you mean 'state'"),
    "new id": (lambda m: m.update_resource("x", id="z"), "id: cannot be changed"),
    "to an unknown host": (lambda m: m.update_resource("x", target="c"), "unknown host 'c'"),
    "half a report": (
        lambda m: m.report_host("a", capacity={"cpu": 1}, usage={"cpu": -1}),
        "usage.cpu: -1 is negative",
    ),
    "bad time": (lambda m: m.report_host("a", timestamp="noon"), "timestamp: expected a number"),
}


@pytest.mark.parametrize("case", BAD_CALLS)
def test_a_bad_call_changes_nothing(manager, case):
    call, message = BAD_CALLS[case]
    before = manager.snapshot()
    with pytest.raises(InvalidInput, match=message):
        call(manager)
    assert manager.snapshot() == before


def test_conflicts_are_found_through_chains_of_rules():
    rules = [Affinity("p", ["1", "4"]), Affinity("q", ["2", "3"]), Affinity("r", ["3", "4"])]
    with pytest.raises(RuleConflict, match="'s' keeps 1, 2 apart"):
        HostManager(Cluster(rules=[*rules, AntiAffinity("s", ["1", "2"])]))


def test_a_report_merges_and_an_older_one_is_ignored(manager):
    manager.set_host_state("a", "maintenance")
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    assert manager.report_host("a", timestamp=noon, capacity={"cpu": 8}, labels={"k": 1, "j": 2})
    assert not manager.report_host("a", timestamp=noon.timestamp() - 1, capacity={"cpu": 99})
    assert manager.report_host("a", timestamp=noon, labels={"j": None}, traits=["SSD"])
    assert manager.host("a") == host(
        "a", cpu=8, state="maintenance", labels={"k": 1}, traits=["SSD"]
    )
    assert manager.resource("x").host == "a"


def test_tenths_of_a_core_never_drift():
    manager = HostManager(Cluster([host("a", cpu=1, overcommit={"cpu": 0.3})]))
    scheduler = Scheduler(manager)
    for _ in range(50):
        scheduler.place_all([guest(name, cpu=0.1) for name in "pqr"])
        with pytest.raises(NoValidHost):
            scheduler.place(guest("s", cpu=0.001))
        assert [manager.release(name).id for name in "qpr"] == list("qpr")
    assert manager.session.state.hosts.used("cpu").tolist() == [0]


def test_columns_follow_hosts_as_they_come_change_and_go():
    manager = HostManager()
    scheduler, wanted = Scheduler(manager), guest("x", requires=["SSD"], host_labels={"n": "7"})
    for n in range(200):
        manager.add_host(host(f"h{n}", traits=["SSD"], labels={"n": n}))
        manager.report_host("h0", labels={"n": f"changing-{n}"})
        assert scheduler.explain(wanted).host == ("h7" if n >= 7 else None)
    manager.consume(guest("y"), "h199")
    manager.remove_host("h7")
    manager.report_host("h199", labels={"n": 7})
    assert scheduler.place(wanted).host == "h199"
    assert manager.session.state.hosts.count[7] == 2
