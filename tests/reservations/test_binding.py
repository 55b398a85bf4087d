"""Leases under the calls that build on the filter. No tick has started any of them."""

import pytest

from placement_sched import Resource
from placement_sched.exceptions import NoValidHost
from placement_sched.groups import ScalingGroup
from placement_sched.planning import rebalance, repair, resilience
from tests.reservations.support import Cloud, slots, whole


def targets(plan):
    return {move.resource: move.target for move in plan.moves}


def test_resize_stays_beside_the_slots_or_inside_one():
    cloud = Cloud("a")
    lease = cloud.book(0, 4, slots(2, 2))
    cloud.place("out")
    cloud.place("in", inside=lease)
    for name, most, cause in (("out", 4, "beside the slots"), ("in", 2, "in a slot")):
        with pytest.raises(NoValidHost, match=cause):
            cloud.scheduler.resize(name, {"cpu": most + 1})
        cloud.scheduler.resize(name, {"cpu": most})


def test_start_leaves_a_host_that_was_leased_meanwhile():
    cloud = Cloud("ab")
    cloud.manager.consume(Resource("vm", {"cpu": 1}, state="stopped"), "a")
    cloud.book(1, 2, whole(where="a"))
    assert cloud.scheduler.start("vm").host == "b"


def test_repair_follows_a_healed_lease():
    cloud = Cloud()
    lease = cloud.book(0, 4, slots(1, where="ac"))
    cloud.place("vm", inside=lease)
    cloud.manager.set_host_state("a", "offline")
    assert repair(cloud.scheduler).status == "impossible"
    cloud.calendar.heal()
    assert targets(repair(cloud.scheduler)) == {"vm": "c"}


def test_rebalance_and_resilience_do_not_count_on_leased_hosts():
    cloud = Cloud()
    for name in "wxyz":
        cloud.manager.consume(Resource(name, {"cpu": 2}), "a")
    assert resilience(cloud.scheduler).status == "safe"
    cloud.book(5, 6, whole(where="b"), slots(1, 6, where="c"))
    assert list(targets(rebalance(cloud.scheduler)).values()) == ["c"]
    (failure,) = resilience(cloud.scheduler).to_dict()["failures"]
    assert (failure["lost"], len(failure["stranded"])) == (["a"], 3)


class Driver:
    def create(self, resource, host):
        return "192.0.2.1"

    def delete(self, resource):
        pass

    def move(self, resource, source, target, mode):
        pass


def test_a_group_grows_as_far_as_its_reservation():
    cloud = Cloud()
    (held,) = cloud.book(0, 4, slots(2, 2, affinity=False)).reservations
    group = ScalingGroup(
        "web", cloud.scheduler, demand={"cpu": 2}, driver=Driver(), reservation=held.id
    )
    with pytest.raises(NoValidHost):
        group.scale_out(3)
    group.scale_out(2)
    assert sorted(each.host for each in cloud.manager.snapshot().resources) == list(held.hosts)
