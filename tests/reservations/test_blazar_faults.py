"""Things that Blazar 18 gets wrong. Its faults in searching are cases in `test_booking`."""

import pytest

from placement_sched.exceptions import InvalidInput
from placement_sched.reservations import InstanceReservation, NotEnoughHosts
from tests.reservations.support import Cloud, at, slots, whole


@pytest.mark.parametrize(("affinity", "healed"), [(True, "bb"), (False, "bc"), (None, "bb")])
def test_an_instance_reservation_heals(affinity, healed):
    cloud = Cloud()
    lease = cloud.book(0, 4, slots(2, affinity=affinity))
    cloud.manager.set_host_state("a", "offline")
    cloud.calendar.heal()
    assert cloud.held(lease) == [healed]


def test_a_host_that_returns_refills_a_degraded_lease():
    cloud = Cloud("ab")
    lease = cloud.book(0, 4, whole(1, 2))
    for state, held, degraded in (("offline", "b", True), ("online", "ab", False)):
        cloud.manager.set_host_state("a", state)
        cloud.tick(1)
        assert (cloud.held(lease), cloud.calendar.lease(lease.id).degraded) == ([held], degraded)


def test_an_extension_leaves_the_cleaning_time():
    cloud = Cloud("a", cleaning_time=60)
    lease = cloud.book(0, 2, whole())
    cloud.book(5, 6, whole())
    with pytest.raises(NotEnoughHosts):
        cloud.calendar.update_lease(lease.id, end=at(4.5))
    assert cloud.calendar.update_lease(lease.id, end=at(4)).lease.end == at(4)


def test_moving_and_growing_at_once_takes_no_host_twice():
    cloud = Cloud("ab")
    lease = cloud.book(1, 2, whole(1))
    grown = {lease.reservations[0].id: {"max": 3}}
    cloud.calendar.update_lease(lease.id, start=at(5), end=at(6), reservations=grown)
    assert cloud.held(lease) == ["ab"]


def test_a_refused_update_of_several_reservations_changes_none():
    cloud = Cloud()
    lease = cloud.book(1, 2, whole(1), slots(1))
    first, second = (reservation.id for reservation in lease.reservations)
    changes = {first: {"min": 2, "max": 2}, second: {"amount": 9}}
    with pytest.raises(NotEnoughHosts):
        cloud.calendar.update_lease(lease.id, reservations=changes)
    assert cloud.calendar.lease(lease.id) == lease


def test_slots_shrink_on_a_full_cloud():
    cloud = Cloud("ab")
    lease = cloud.book(1, 2, slots(4, 4))
    cloud.change(lease, amount=3)
    assert cloud.held(lease) == ["aab"]


def test_two_slots_leave_one_host():
    cloud = Cloud("a")
    lease = cloud.book(1, 2, slots(4))
    change = cloud.change(lease, amount=2)
    assert (*change.removed.values(), change.lease.status) == (("a", "a"), "pending")


def test_a_mistaken_or_idle_update_does_the_lease_no_harm():
    cloud = Cloud()
    lease = cloud.book(1, 9, slots(2, 4))
    with pytest.raises(InvalidInput, match="unknown property 'colour'"):
        cloud.change(lease, properties=["=", "$colour", "red"])
    (start,) = cloud.tick(1)
    assert cloud.change(lease, amount=2, demand={"cpu": "4"}).lease == start.lease
    assert start.lease.status == "active"


@pytest.mark.parametrize("demand", [{}, {"cpu": 0, "memory": 0}, {"cpu": 1, "memory": "-1G"}])
def test_a_slot_has_a_size(demand):
    with pytest.raises(InvalidInput, match="demand"):
        InstanceReservation(1, demand)
    cloud = Cloud()
    with pytest.raises(InvalidInput, match="demand"):
        cloud.change(cloud.book(1, 2, slots(1)), demand=demand)


@pytest.mark.parametrize("dates", [{"end": at(1)}, {"start": at(2)}], ids=["end", "start"])
def test_an_update_cannot_leave_a_lease_no_length(dates):
    cloud = Cloud()
    with pytest.raises(InvalidInput, match="is not after the start"):
        cloud.calendar.update_lease(cloud.book(1, 2, whole()).id, **dates)
