import pytest

from placement_sched import Resource
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.reservations import UpdateRefused
from tests.reservations.support import Cloud, at, slots, whole


def told(events):
    return [f"{event.lease.name} {event.kind}" for event in events]


def test_each_event_fires_once_and_hooks_hear_it():
    heard = []
    cloud = Cloud(hooks=[heard.append])
    cloud.book(1, 4, whole())
    ticks = [cloud.tick(hour) for hour in (0, 1, 1, 2.9, 3, 3, 4, 4, 9)]
    kinds = [" ".join(event.kind for event in events) for events in ticks]
    assert kinds == ["", "start", "", "", "before_end", "", "end", "", ""]
    assert heard == [event for events in ticks for event in events]
    assert [event.lease.status for event in heard] == ["active", "active", "terminated"]


def test_a_late_tick_keeps_the_order_and_ends_before_it_starts():
    cloud = Cloud("a")
    cloud.book(3, 3.5, whole(), name="short")
    cloud.book(1, 3, whole(), name="first")
    events = cloud.tick(9)
    assert told(events) == [
        f"{name} {kind}" for name in ("first", "short") for kind in ("start", "before_end", "end")
    ]
    assert [event.at for event in events] == [at(hour) for hour in (1, 2, 3, 3, 3, 3.5)]


def test_before_end_can_be_turned_off():
    cloud = Cloud(minutes_before_end_lease=0)
    cloud.calendar.update_lease(cloud.book(1, 4, whole()).id, end=at(5))
    assert told(cloud.tick(9)) == ["run start", "run end"]


def test_an_extension_keeps_the_notice_and_arms_it_again():
    cloud = Cloud()
    lease = cloud.book(0, 4, whole(), before_end=at(2))
    assert told(cloud.tick(2)) == ["run start", "run before_end"]
    cloud.calendar.update_lease(lease.id, name="same", end=at(4))
    assert cloud.tick(3) == []
    cloud.calendar.update_lease(lease.id, end=at(8))
    assert (cloud.tick(5), told(cloud.tick(6))) == ([], ["same before_end"])


def test_active_hosts_carry_a_label():
    cloud = Cloud()
    cloud.manager.report_host("a", labels={"rack": "r1"})
    first, second = cloud.book(1, 2, whole(1), slots(1)), cloud.book(2, 3, whole(1, where="a"))

    def labels():
        return [dict(cloud.manager.host(name).labels) for name in "ab"]

    assert labels() == [{"rack": "r1"}, {}]
    for hour, lease in ((1, first), (2, second)):
        cloud.tick(hour)
        assert labels() == [{"rack": "r1", "reservation": lease.reservations[0].id}, {}]
    cloud.calendar.delete_lease(second.id)
    assert labels() == [{"rack": "r1"}, {}]


def test_expiry_reports_what_is_left_and_deletes_nothing():
    cloud = Cloud("a")
    lease = cloud.book(0, 2, whole())
    cloud.book(2, 9, whole(), name="next")
    cloud.tick(0)
    cloud.place("vm", inside=lease)
    events = cloud.tick(2)
    assert told(events) == ["run before_end", "run end", "next start"]
    assert [event.to_dict()["resources"] for event in events] == [["vm"]] * 3
    assert cloud.manager.resource("vm").host == "a"
    assert cloud.calendar.free_hosts(at(9), at(10)) == []


def test_deleting_ends_a_running_lease_but_not_a_pending_one():
    heard = []
    cloud = Cloud(hooks=[heard.append])
    running, pending = cloud.book(0, 4, whole()), cloud.book(5, 9, whole(), name="later")
    cloud.tick(0)
    cloud.place("vm", inside=running)
    assert [cloud.calendar.delete_lease(each.id) for each in (running, pending)] == [("vm",), ()]
    assert (told(heard), cloud.tick(10)) == (["run start", "run end"], [])


@pytest.mark.parametrize(
    ("hour", "expected"),
    [(2, [("start", 1), ("end", 2)]), (9, [("start", 1), ("before_end", 3), ("end", 4)])],
    ids=["running", "over"],
)
def test_deleting_fires_the_events_that_no_tick_has(hour, expected):
    heard = []
    cloud = Cloud(hooks=[heard.append])
    lease = cloud.book(1, 4, whole())
    cloud.now = at(1)
    cloud.place("vm", inside=lease)
    cloud.now = at(hour)
    cloud.calendar.delete_lease(lease.id)
    assert [(event.kind, event.at) for event in heard] == [(kind, at(n)) for kind, n in expected]
    assert heard[-1].resources == ("vm",) and not cloud.manager.host("a").labels


def test_a_host_whose_lease_only_awaits_a_tick_says_so():
    cloud = Cloud()
    cloud.book(1, 4, whole())
    cloud.now = at(4)
    with pytest.raises(InvalidInput, match="tick the calendar"):
        cloud.manager.remove_host("a")
    cloud.tick(4)
    cloud.manager.remove_host("a")


def test_a_start_hook_that_fails_puts_only_its_lease_in_error(caplog):
    def provision(event):
        if event.lease.name == "bad":
            raise OSError("no image")

    heard = []
    cloud = Cloud(hooks=[provision, heard.append])
    bad, good = cloud.book(0, 4, whole(), name="bad"), cloud.book(1, 9, whole(), name="good")
    assert [event.to_dict()["error"] for event in cloud.tick(1)] == ["no image", None]
    assert len(heard) == 2 and "a hook failed on start of lease 'bad'" in caplog.text
    assert [cloud.calendar.lease(each.id).status for each in (bad, good)] == ["error", "active"]
    for changes in ({"end": at(5)}, {"name": "other"}):
        with pytest.raises(UpdateRefused, match="failed to start"):
            cloud.calendar.update_lease(bad.id, **changes)
    with pytest.raises(NoValidHost, match="failed to start"):
        cloud.place("vm", inside=bad)
    assert cloud.calendar.free_hosts(at(1), at(2)) == ["c"]
    assert told(cloud.tick(4)) == ["bad end"]


def test_a_hook_that_must_be_awaited_is_an_error():
    async def provision(event): ...

    with pytest.raises(InvalidInput, match="expected a function that is not async"):
        Cloud(hooks=[provision])
    cloud = Cloud(hooks=[lambda event: provision(event)])
    lease = cloud.book(0, 4, whole())
    assert "a hook returned an awaitable" in str(cloud.tick(1)[0].error)
    assert cloud.calendar.lease(lease.id).status == "error"


def test_a_hook_may_use_the_calendar():
    def renew(event):
        if event.kind == "before_end":
            cloud.calendar.update_lease(event.lease.id, end=at(8))

    cloud = Cloud(hooks=[renew])
    lease = cloud.book(0, 4, whole())
    cloud.tick(3)
    assert cloud.calendar.lease(lease.id).end == at(8)


class TestHealing:
    def test_a_running_lease_gets_another_host_and_its_resources_can_follow(self):
        cloud = Cloud()
        cloud.book(0, 1, whole(where="b"))
        lease = cloud.book(0, 9, whole(1))
        cloud.tick(0)
        cloud.place("vm", inside=lease)
        cloud.manager.set_host_state("c", "offline")
        cloud.manager.set_host_state("a", "offline")
        event, key = cloud.tick(2)[0], lease.reservations[0].id
        assert (event.kind, event.resources) == ("heal", ("vm",))
        assert (event.added, event.removed) == ({key: ("b",)}, {key: ("a",)})
        assert event.lease.reservations[0].resources_changed and not event.lease.degraded
        assert cloud.manager.host("b").labels == {"reservation": key}
        assert (cloud.scheduler.move("vm").host, cloud.tick(2)) == ("b", [])

    def test_a_later_lease_waits_for_the_host_to_return(self):
        cloud = Cloud()
        near, far = cloud.book(2, 3, whole(1)), cloud.book(5, 6, whole(where="a"))
        cloud.manager.set_host_state("a", "unknown")
        assert cloud.tick(1) == []
        (event,) = cloud.tick(1.1)
        assert not event.lease.reservations[0].resources_changed
        assert (cloud.held(near), cloud.held(far)) == (["b"], ["a"])
        cloud.calendar.heal(all_leases=True)
        assert cloud.held(far) == [""]
        cloud.manager.remove_host("a")

    def test_an_interval_of_zero_heals_every_lease(self):
        cloud = Cloud(healing_interval=0)
        lease = cloud.book(500, 600, whole(1))
        cloud.manager.set_host_state("a", "offline")
        assert (told(cloud.tick(0)), cloud.held(lease)) == (["run heal"], ["b"])

    def test_a_group_moves_whole_or_not_at_all(self):
        cloud = Cloud("ab")
        lease = cloud.book(0, 9, slots(3, 2, affinity=True))
        cloud.manager.consume(Resource("other", {"cpu": 4}), "b")
        cloud.manager.set_host_state("a", "offline")
        assert cloud.calendar.heal()[0].lease.reservations[0].missing == 3
        cloud.manager.release("other")
        cloud.calendar.heal()
        assert cloud.held(lease) == ["bbb"]

    @pytest.mark.parametrize("asked", [whole(), slots(2, 4), slots(2, 4, affinity=True)])
    def test_a_host_is_taken_back_with_the_resources_that_stayed_on_it(self, asked):
        cloud = Cloud("a")
        lease = cloud.book(0, 9, asked)
        cloud.place("vm", 4, inside=lease)
        for state in ("unknown", "online"):
            cloud.manager.set_host_state("a", state)
            (event,) = cloud.calendar.heal()
            assert event.lease.degraded == (state == "unknown")
        assert event.lease.reservations[0].hosts == lease.reservations[0].hosts

    def test_a_degraded_lease_can_be_extended(self):
        cloud = Cloud("ab")
        lease = cloud.book(0, 4, whole(2))
        cloud.manager.set_host_state("a", "offline")
        cloud.tick(1)
        assert cloud.calendar.update_lease(lease.id, end=at(5)).lease.degraded
        cloud.manager.set_host_state("a", "online")
        assert not cloud.calendar.update_lease(lease.id, end=at(6)).lease.degraded
