import pytest

from placement_sched import Resource
from placement_sched.exceptions import InvalidInput
from placement_sched.reservations import NotEnoughHosts, UpdateRefused
from tests.reservations.support import Cloud, at, on, slots, whole

# A reservation for hours 2 to 4, a later rival, the update, and the outcome before and after start.
UPDATES = {
    "more hosts": (whole(1), None, {"min": 2, "max": 2}, "ab", "ab"),
    "fewer hosts": (whole(1, 3), None, {"max": 2}, "ab", UpdateRefused),
    "more hosts than there are": (whole(1), None, {"min": 4, "max": 4}, *[NotEnoughHosts] * 2),
    "min above max": (whole(1), None, {"min": 2}, InvalidInput, InvalidInput),
    "properties that its host has": (whole(1), None, {"properties": on("a", "b")}, "a", "a"),
    "properties that it has not": (whole(1), None, {"properties": on("c")}, "c", UpdateRefused),
    "no properties": (whole(1, 2, where="c"), None, {"properties": None}, "ac", "ac"),
    "a free extension": (whole(1), (6, 8, whole(3)), {"end": 6}, "a", "a"),
    "a clash": (whole(2), (5, 8, whole(where="a")), {"end": 6}, "bc", NotEnoughHosts),
    "a clash above min": (whole(2, 3), (5, 8, whole(where="a")), {"end": 6}, "bc", NotEnoughHosts),
    "a shorter window": (whole(1, 2), None, {"end": 3.5}, "ab", "ab"),
    "another start": (whole(1), None, {"start": 3.5}, "a", UpdateRefused),
    "more slots": (slots(1, 4), None, {"amount": 3}, "aab", "aab"),
    "fewer slots": (slots(3, 4), None, {"amount": 2}, "aa", UpdateRefused),
    "larger slots": (slots(2, 4), None, {"demand": {"cpu": 5}}, "ab", UpdateRefused),
    "slots apart": (slots(2), None, {"affinity": False}, "ab", UpdateRefused),
    "slots together": (slots(2, affinity=False), None, {"affinity": True}, "aa", UpdateRefused),
    "slots anywhere": (slots(2, affinity=False), None, {"affinity": None}, "ab", UpdateRefused),
    "more slots apart": (slots(2, affinity=False), None, {"amount": 3}, "abc", "abc"),
    "more together": (slots(2, 2, True), (3, 8, slots(1, 4)), {"amount": 3}, "bbb", NotEnoughHosts),
    "slots clash in part": (slots(2, 4), (5, 8, slots(1, 4)), {"end": 6}, "ab", NotEnoughHosts),
    "a field of the other kind": (whole(1), None, {"amount": 2}, InvalidInput, InvalidInput),
    "its hosts": (whole(1), None, {"hosts": ["b"]}, InvalidInput, InvalidInput),
}


@pytest.mark.parametrize("started", [False, True], ids=["pending", "active"])
@pytest.mark.parametrize("case", UPDATES.values(), ids=UPDATES)
def test_update(case, started):
    asked, rival, changes, *outcomes = case
    cloud, expected = Cloud(), outcomes[started]
    lease = cloud.book(2, 4, asked)
    if rival:
        cloud.book(*rival, name="rival")
    cloud.tick(3 if started else 1)
    before = cloud.manager.snapshot()

    def update():
        dates = {key: at(changes[key]) for key in changes.keys() & {"start", "end"}}
        if dates:
            return cloud.calendar.update_lease(lease.id, **dates)
        return cloud.change(lease, **changes)

    if isinstance(expected, str):
        assert update().lease == cloud.calendar.lease(lease.id)
        assert cloud.held(lease) == [expected]
    else:
        with pytest.raises(expected):
            update()
        assert cloud.manager.snapshot() == before


def test_an_update_says_what_was_added_and_removed():
    cloud = Cloud()
    lease = cloud.book(2, 4, slots(2, 4))
    change = cloud.change(lease, amount=3, affinity=False).to_dict()
    key = lease.reservations[0].id
    assert (change["added"], change["removed"]) == ({key: ["b", "c"]}, {key: ["a"]})


def test_an_extension_tops_up_and_a_narrowing_does_not():
    cloud = Cloud()
    other, lease = cloud.book(2, 4, whole(2)), cloud.book(2, 4, whole(1, 3))
    cloud.calendar.delete_lease(other.id)
    assert cloud.calendar.update_lease(lease.id, end=at(3)).added == {}
    cloud.calendar.update_lease(lease.id, end=at(5))
    assert cloud.held(lease) == ["abc"]


def test_its_own_resources_do_not_stand_in_the_way_of_an_extension():
    cloud = Cloud("ab")
    leases = [cloud.book(0, 2, whole(1)), cloud.book(0, 2, slots(2, 4))]
    for n, lease in enumerate(leases):
        cloud.place(f"vm{n}", 4, inside=lease)
        assert cloud.calendar.update_lease(lease.id, end=at(9)).lease.end == at(9)


def test_a_pending_reservation_gives_up_a_host_that_its_sibling_needs():
    cloud = Cloud("ab")
    lease = cloud.book(2, 4, whole(1), whole(1))
    cloud.change(lease, 1, properties=on("a"))
    assert cloud.held(lease) == ["b", "a"]


def test_a_lease_that_has_ended_can_only_be_renamed():
    cloud = Cloud()
    lease = cloud.book(1, 2, whole())
    cloud.now = at(2)
    with pytest.raises(UpdateRefused, match="has ended"):
        cloud.calendar.update_lease(lease.id, end=at(5))
    with pytest.raises(UpdateRefused, match="has ended"):
        cloud.change(lease, max=2)
    assert cloud.calendar.update_lease(lease.id, name="old").lease.name == "old"


def test_a_lease_can_end_now_but_not_in_the_past_or_too_late():
    cloud = Cloud(max_lease_duration=600)
    lease = cloud.book(0, 5, whole())
    cloud.tick(2)
    for end, message in ((1, "in the past"), (11, "over max_lease_duration")):
        with pytest.raises(InvalidInput, match=message):
            cloud.calendar.update_lease(lease.id, end=at(end))
    cloud.calendar.update_lease(lease.id, end="now")
    assert cloud.tick(2)[-1].kind == "end"


class TestMakingRoom:
    def extend(self, cloud, lease):
        return cloud.calendar.update_lease(lease.id, end=at(6), make_room=True)

    def test_only_those_in_the_way_move(self):
        cloud = Cloud()
        lease = cloud.book(0, 2, whole(1))
        near, far = cloud.book(3, 4, whole(2, where="ab")), cloud.book(6, 8, whole(3))
        cloud.change(near, properties=None)
        with pytest.raises(NotEnoughHosts, match="cannot keep a: lease 'run' holds it from"):
            cloud.calendar.update_lease(lease.id, end=at(6))
        (moved,) = self.extend(cloud, lease).reseated
        assert (moved.lease.id, *moved.removed.values()) == (near.id, ("a",))
        assert [cloud.held(each) for each in (lease, near, far)] == [["a"], ["bc"], ["abc"]]

    def test_one_that_cannot_move_stays_if_another_can_go(self):
        cloud = Cloud("ab")
        lease = cloud.book(0, 2, slots(1, 4))
        fixed, free = cloud.book(3, 5, slots(1, 4, where="a")), cloud.book(4, 5, slots(1, 4))
        self.extend(cloud, lease)
        assert [cloud.held(each) for each in (lease, fixed, free)] == [["a"], ["a"], ["b"]]

    def test_nobody_shrinks_and_a_refusal_moves_nobody(self):
        cloud = Cloud("ab")
        lease = cloud.book(0, 2, slots(1, 8))
        cloud.book(2, 3, slots(1, 8))
        cloud.book(4, 5, whole(1, 2), name="both")
        before = cloud.manager.snapshot()
        with pytest.raises(NotEnoughHosts, match="would displace lease 'both'") as caught:
            self.extend(cloud, lease)
        assert cloud.manager.snapshot() == before
        assert caught.value.earliest == (at(5), at(11))


class TestSwap:
    def test_all_that_is_on_the_host_moves(self):
        cloud = Cloud()
        lease = cloud.book(2, 4, slots(3, 2, affinity=True), slots(1, 2))
        cloud.calendar.swap_host(lease.id, "a")
        assert cloud.held(lease) == ["bbb", "b"]
        cloud.calendar.swap_host(lease.id, "b", to="c")
        assert cloud.held(lease) == ["ccc", "c"]

    def test_a_running_lease_names_what_must_follow(self):
        cloud = Cloud()
        lease = cloud.book(0, 4, whole(1))
        cloud.tick(0)
        cloud.place("vm", inside=lease)
        change = cloud.calendar.swap_host(lease.id, "a")
        assert change.resources == ("vm",) and change.lease.reservations[0].resources_changed
        assert [bool(cloud.manager.host(name).labels) for name in "ab"] == [False, True]
        assert cloud.scheduler.move("vm").host == "b"

    @pytest.mark.parametrize("asked", [whole(1), slots(2, 4)], ids=["hosts", "slots"])
    def test_back_to_the_host_that_its_resources_never_left(self, asked):
        cloud = Cloud()
        lease = cloud.book(0, 4, asked)
        before = cloud.held(lease)
        cloud.place("vm", 4, inside=lease)
        cloud.calendar.swap_host(lease.id, "a")
        cloud.calendar.swap_host(lease.id, "b", to="a")
        assert cloud.held(lease) == before
        assert cloud.calendar.free_slots(at(1), at(2), {"cpu": 1}) == {"b": 8, "c": 8}

    def test_refusals(self):
        cloud = Cloud()
        lease = cloud.book(2, 4, whole(1))
        cloud.book(3, 5, whole(1))
        cloud.manager.consume(Resource("vm", {"cpu": 1}), "c")
        with pytest.raises(NotEnoughHosts, match="can get 0 without a") as caught:
            cloud.calendar.swap_host(lease.id, "a")
        assert caught.value.earliest == (at(5), at(7))
        for host, to, message in (
            ("b", None, "not hold"),
            ("a", "a", "own"),
            ("a", "x", "unknown"),
        ):
            with pytest.raises(InvalidInput, match=message):
                cloud.calendar.swap_host(lease.id, host, to=to)
        assert cloud.held(lease) == ["a"]


def test_a_running_reservation_may_restate_its_size_with_zeros():
    cloud = Cloud()
    lease = cloud.book(0, 4, slots(1, 2))
    cloud.change(lease, amount=2, demand={"cpu": 2, "disk": 0})
    assert cloud.held(lease) == ["aa"]
