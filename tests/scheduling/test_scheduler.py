"""Calls that change the state, and the refusals they raise."""

import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from placement_sched import Affinity, AntiAffinity, HostAffinity
from placement_sched.exceptions import InvalidInput, NoValidHost, RuleConflict
from placement_sched.filters import BaseFilter
from placement_sched.testing import make_host as host
from placement_sched.testing import make_resource as guest
from placement_sched.testing import make_scheduler


def test_a_refusal_counts_by_filter_and_names_the_nearest_misses():
    hosts = [host(f"node{n}", memory=f"{n}.5G") for n in range(1, 6)] + [
        host("off", state="offline")
    ]
    with pytest.raises(NoValidHost) as caught:
        make_scheduler(hosts).place(guest("x", memory="8G"))
    assert str(caught.value).split("\n") == [
        "no valid host for x: of 6 hosts, online refused 1, capacity refused 5",
        "  node5: needs 8 GiB memory, 5.5 GiB free",
        "  node4: needs 8 GiB memory, 4.5 GiB free",
        "  node3: needs 8 GiB memory, 3.5 GiB free",
    ]
    explanation = caught.value.explanation
    assert explanation.refused == {"online": 1, "capacity": 5}
    assert len(json.loads(json.dumps(explanation.to_dict()))["hosts"]) == 6
    assert pickle.loads(pickle.dumps(caught.value)).explanation == explanation


def test_an_empty_cluster_says_so():
    with pytest.raises(NoValidHost, match="there are no hosts"):
        make_scheduler([]).place(guest("x"))


def test_explaining_costs_nothing_until_asked_and_then_tells_of_the_past():
    asked = []

    class Full(BaseFilter):
        def host_passes(self, host, request):
            return not host.used["cpu"]

        def reason(self, host, request):
            asked.append(host.name)
            return f"{host.used['cpu']} cpu in use"

    scheduler = make_scheduler("a", [guest("y", "a", cpu=3)], filters=[Full()])
    with pytest.raises(NoValidHost) as caught:
        scheduler.place(guest("x"))
    scheduler.manager.release("y")
    scheduler.manager.remove_host("a")
    assert not asked
    assert "a: 3 cpu in use" in str(caught.value)


def test_place_all_is_all_or_nothing():
    scheduler = make_scheduler("ab", rules=[AntiAffinity("r", match={"app": "w"})])
    before = scheduler.manager.snapshot()
    batch = [guest(f"w{n}", labels={"app": "w"}) for n in range(3)]
    with pytest.raises(NoValidHost, match="keeps w2 apart from w0"):
        scheduler.place_all(batch)
    with pytest.raises(InvalidInput, match="'w0' is repeated"):
        scheduler.place_all([batch[0], batch[0]])
    assert scheduler.manager.snapshot() == before
    assert [decision.host for decision in scheduler.place_all(iter(batch[:2]))] == ["a", "b"]


def test_place_all_puts_a_group_where_all_of_it_fits():
    hosts = [host("a", memory="1T"), host("b", traits=["SSD"])]
    scheduler = make_scheduler(hosts, rules=[Affinity("t", match={"pod": "1"})])
    pod = [guest("x", labels={"pod": 1}), guest("y", labels={"pod": 1}, requires=["SSD"])]
    assert [decision.host for decision in scheduler.place_all(pod)] == ["b", "b"]


def test_place_takes_the_id_of_a_waiting_resource_but_only_once():
    scheduler = make_scheduler("a", [guest("x")])
    assert scheduler.place("x").to_dict() == {"resource": "x", "host": "a", "comigrated": []}
    with pytest.raises(InvalidInput, match="'x' is already placed, on a"):
        scheduler.place(guest("x"))


def test_place_never_moves_the_group_to_make_room():
    scheduler = make_scheduler("ab", [guest("y", "a", memory="64G")], [Affinity("t", ["x", "y"])])
    with pytest.raises(NoValidHost, match="keeps x with y on a"):
        scheduler.place(guest("x"))


def test_labels_that_set_rules_against_each_other_are_refused():
    rules = [Affinity("t", match={"pod": "1"}), AntiAffinity("r", match={"app": "w"})]
    both = {"pod": 1, "app": "w"}
    scheduler = make_scheduler("ab", [guest("y", "a", labels=both)], rules)
    with pytest.raises(RuleConflict, match="'r' keeps x, y apart, but 't' keeps them together"):
        scheduler.place(guest("x", labels=both))


@pytest.mark.parametrize(
    ("neighbour", "rules", "expected"),
    [
        ("60G", [], "a"),
        ("60G", [HostAffinity("home", ["x"], ["b"], strict=False)], "a"),
        ("64G", [], "b"),
        ("1G", [AntiAffinity("r", ["x", "y"])], "b"),
    ],
    ids=["busy", "lower priority", "full", "partner there"],
)
def test_start_keeps_its_host_while_that_serves(neighbour, rules, expected):
    resources = [guest("x", "a", state="stopped"), guest("y", "a", memory=neighbour)]
    scheduler = make_scheduler("ab", resources, rules)
    assert scheduler.start("x").host == expected
    assert scheduler.manager.resource("x") == guest("x", expected)
    with pytest.raises(InvalidInput, match="is running, not stopped"):
        scheduler.start("x")


def test_resize_keeps_other_classes_and_is_checked_at_both_ends():
    resources = [guest("x", "a", cpu=2, memory="8G", target="b"), guest("y", "b", memory="48G")]
    scheduler = make_scheduler("ab", resources)
    scheduler.resize("x", {"memory": "16G"})
    assert scheduler.manager.resource("x").demand == {"cpu": 2, "memory": 16 << 30}
    with pytest.raises(NoValidHost, match="x cannot grow on b: needs 1 GiB memory, 0 B free"):
        scheduler.resize("x", {"memory": "17G"})


def test_shrinking_works_even_on_an_overloaded_host_in_maintenance():
    scheduler = make_scheduler([host("a", state="maintenance")], [guest("x", "a", memory="99G")])
    scheduler.resize("x", {"memory": "98G"})
    assert scheduler.manager.resource("x").demand["memory"] == 98 << 30


def test_threads_fill_a_cluster_exactly():
    rule = AntiAffinity("r", match={"app": "w"}, max_per_domain=20)
    scheduler = make_scheduler("abcd", rules=[rule])

    def place(n):
        try:
            return scheduler.place(guest(f"r{n}", labels={"app": "w"})).host
        except NoValidHost as refusal:
            return str(refusal)[:13]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            outcomes = list(pool.map(place, range(120)))
    finally:
        sys.setswitchinterval(interval)
    assert [outcomes.count(each) for each in (*"abcd", "no valid host")] == [20, 20, 20, 20, 40]
