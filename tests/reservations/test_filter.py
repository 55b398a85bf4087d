import pytest

from placement_sched import Affinity, Cluster, HostManager, Resource, Scheduler
from placement_sched.exceptions import MoveBlocked, NoValidHost
from placement_sched.planning import evacuate
from tests.reservations.support import Cloud, at, slots, whole


def refusal(call, *args, **kwargs):
    with pytest.raises((NoValidHost, MoveBlocked)) as caught:
        call(*args, **kwargs)
    return str(caught.value)


def test_an_outsider_keeps_off_a_host_until_its_last_lease_ends():
    cloud = Cloud("a")
    cloud.book(5, 6, whole())
    for hour in (0, 5, 5.9):
        cloud.now = at(hour)
        assert "a: is held by lease 'run' from 2030-01-01 05:00" in refusal(cloud.place, "vm")
    cloud.now = at(6)
    assert cloud.scheduler.select(Resource("vm")).host == "a"
    cloud.now = at(4)  # clocks get set back
    refusal(cloud.place, "vm")


def test_an_outsider_leaves_room_for_the_busiest_time_to_come():
    cloud = Cloud("a")
    for start, end, cpu in ((1, 3, 2), (2, 4, 3), (4, 6, 4)):
        cloud.book(start, end, slots(1, cpu))
    assert "needs 3.001 cpu, 3 free beside the slots of lease" in refusal(cloud.place, "x", 3.001)
    cloud.place("x", 3, memory="64G")
    refusal(cloud.scheduler.resize, "x", {"cpu": 4})
    assert cloud.scheduler.select("x").host == "a"
    cloud.now = at(3)
    cloud.scheduler.resize("x", {"cpu": 4})
    refusal(cloud.place, "y", 0.001)


def test_a_resource_in_a_slot_is_charged_once():
    cloud = Cloud("a")
    lease = cloud.book(0, 2, slots(2, 2))
    cloud.place("in", 2, inside=lease)
    assert cloud.calendar.free_slots(at(1), at(2), {"cpu": 1}) == {"a": 4}
    assert cloud.calendar.free_hosts(at(2), at(3)) == ["a"]
    cloud.place("out", 4)
    refusal(cloud.place, "more", 1)
    cloud.place("in2", 2, inside=lease)


def test_each_resource_takes_one_slot_that_it_fits():
    cloud = Cloud()
    lease = cloud.book(0, 2, slots(2, 2, affinity=False))
    assert "needs 3 cpu, 2 in a slot of" in refusal(cloud.place, "big", 3, inside=lease)
    assert {cloud.place(name, 1, inside=lease) for name in "xy"} == {"a", "b"}
    words = refusal(cloud.place, "z", 1, inside=lease)
    assert "has 1 slot there, 0 free" in words and "c: is not in reservation" in words
    cloud.scheduler.resize("x", {"cpu": 2})
    refusal(cloud.scheduler.resize, "x", {"cpu": 3})
    cloud.manager.update_resource("x", state="stopped")
    cloud.place("z", 1, inside=lease)
    refusal(cloud.scheduler.start, "x")
    cloud.manager.release("y")
    assert cloud.scheduler.start("x").host == "b"


def test_a_class_that_the_slot_does_not_name_is_taken_as_an_outsider_would():
    cloud = Cloud("a")
    lease = cloud.book(0, 2, slots(2, 1))
    cloud.book(0, 2, {"type": "instances", "amount": 1, "demand": {"memory": "60G"}})
    assert "4 GiB free beside" in refusal(cloud.place, "vm", inside=lease, memory="5G")
    cloud.place("vm", inside=lease, memory="4G")


def test_a_whole_host_takes_all_that_fits():
    cloud = Cloud()
    lease = cloud.book(0, 2, whole(1, where="b"))
    assert [cloud.place(name, 4, inside=lease) for name in "xy"] == ["b", "b"]
    assert "b: needs 1 cpu, 0 free" in refusal(cloud.place, "z", inside=lease)


def test_a_reservation_takes_resources_only_while_it_runs():
    cloud = Cloud()
    lease = cloud.book(1, 2, whole())
    assert "starts at 2030-01-01 01:00" in refusal(cloud.place, "vm", inside=lease)
    cloud.now = at(2)
    assert "ended at 2030-01-01 02:00" in refusal(cloud.place, "vm", inside=lease)
    cloud.calendar.delete_lease(lease.id)
    assert "does not exist" in refusal(cloud.place, "vm", inside=lease)


def test_a_move_holds_a_slot_at_both_ends():
    cloud = Cloud()
    lease = cloud.book(0, 2, slots(2, 2, affinity=False))
    cloud.place("vm", inside=lease)
    assert "is not in reservation" in refusal(cloud.scheduler.move, "vm", "c")
    assert cloud.scheduler.move("vm").host == "b"
    refusal(cloud.place, "other", inside=lease)
    cloud.manager.finish_move("vm")
    assert cloud.place("other", inside=lease) == "a"


def test_a_group_of_outsiders_needs_room_as_a_whole():
    cloud = Cloud(rules=[Affinity("pair", ["x", "y"])])
    cloud.book(5, 6, slots(1, 5, where="b"), whole(where="c"))
    assert [cloud.place(name, 2) for name in "xy"] == ["a", "a"]
    checks = cloud.scheduler.motion_info("x")
    assert "needs 4 cpu, 3 free beside" in checks["b"].reasons[0]
    assert "is held by lease" in checks["c"].reasons[0]


def test_a_group_may_mix_outsiders_and_members():
    cloud = Cloud(rules=[Affinity("trio", ["x", "y", "out"])])
    lease = cloud.book(0, 2, slots(5, 3))
    assert cloud.held(lease) == ["aabbc"]
    key = lease.reservations[0].id
    group = [Resource(name, {"cpu": 3}, reservation=key) for name in "xy"]
    refusal(cloud.scheduler.place_all, [*group, Resource("out", {"cpu": 3})])
    cloud.scheduler.place_all([*group, Resource("out", {"cpu": 2})])
    for mover in ("x", "out"):
        checks = cloud.scheduler.motion_info(mover)
        assert {name: check.allowed for name, check in checks.items()} == {"b": True, "c": False}


def test_leases_bind_without_a_calendar():
    def lease(name, host, start, end):
        reservation = {"id": name, "type": "hosts", "hosts": [host]}
        return {"id": name, "start": start, "end": end, "reservations": [reservation]}

    leases = [
        lease("past", "a", "2001-01-01", "2002-01-01"),
        lease("current", "b", "2001-01-01", "2999-01-01"),
        lease("future", "c", "2998-01-01", "2999-01-01"),
    ]
    cluster = Cluster.from_dict({"hosts": [{"name": name} for name in "abc"], "leases": leases})
    scheduler = Scheduler(HostManager(cluster))
    assert scheduler.explain(Resource("vm")).refused == {"reservation": 2}
    assert scheduler.place(Resource("vm")).host == "a"
    assert scheduler.place(Resource("in", reservation="current")).host == "b"


def test_a_refusal_is_explained_by_the_leases_of_its_time():
    cloud = Cloud("a")
    lease = cloud.book(1, 2, whole())
    with pytest.raises(NoValidHost) as caught:
        cloud.place("vm")
    cloud.calendar.delete_lease(lease.id)
    assert "is held by lease 'run'" in str(caught.value)


def test_leases_bind_plans():
    cloud = Cloud("abcd")
    for name in "xyz":
        cloud.manager.consume(Resource(name, {"cpu": 2}), "a")
    lease = cloud.book(0, 9, slots(2, 2, affinity=False, where="ad"))
    cloud.book(5, 6, whole(where="b"), slots(1, 6, where="c"), slots(1, 4, where="d"))
    cloud.manager.consume(Resource("in", {"cpu": 2}, reservation=lease.reservations[0].id), "a")
    plan = evacuate(cloud.scheduler, ["a"]).to_dict()
    targets = {move["resource"]: move["target"] for move in plan["moves"]}
    assert targets.pop("in") == "d"
    assert (sorted(targets.values()), len(plan["stranded"])) == (["c", "d"], 1)
