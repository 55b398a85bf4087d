import pickle
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_sched import Resource
from placement_sched.reservations import NotEnoughHosts, offers
from tests.reservations.support import Cloud, Model, at, slots, whole

HOUR = timedelta(hours=1)
REQUESTS = st.one_of(
    st.builds(whole, st.integers(1, 4)),
    st.builds(slots, st.integers(1, 6), st.integers(1, 5), st.sampled_from([None, True, False])),
)


def refused(cloud, *booking):
    with pytest.raises(NotEnoughHosts) as caught:
        cloud.book(*booking, name="late")
    return caught.value


def test_a_refusal_says_why_and_offers_a_window_that_can_be_booked():
    cloud = Cloud("abcde", cleaning_time=30)
    cloud.manager.set_host_state("a", "offline")
    cloud.manager.consume(Resource("vm"), "b")
    cloud.book(1, 3, whole(where="c"))
    cloud.book(5, 6, whole(where="d"))
    refusal = refused(cloud, 2, 4, whole(2, where="abcd"))
    assert str(refusal).split("\n  ") == [
        "lease 'late', 2030-01-01 02:00 to 2030-01-01 04:00, needs 2 whole hosts and can get 1",
        "of 5 hosts: 1 not online, 1 without the properties, 1 occupied, 1 held by other leases",
        "the earliest window that fits is 2030-01-01 06:30 to 2030-01-01 08:30",
    ]
    assert cloud.calendar.create_lease("late", *refusal.earliest, [whole(2, where="abcd")])


def test_some_requests_never_fit():
    refusal = refused(Cloud(), 1, 2, whole(1), slots(1, 9))
    assert refusal.to_dict()["earliest"] is None
    assert str(refusal).startswith("reservation 2 of lease 'late'")


def test_the_offer_is_made_only_when_read_and_from_the_state_as_it_was(monkeypatch):
    cloud, searches, search = Cloud("a"), [], offers.earliest
    monkeypatch.setattr(offers, "earliest", lambda *args: searches.append(1) or search(*args))
    lease = cloud.book(1, 3, whole())
    refusal = refused(cloud, 2, 3, whole())
    cloud.calendar.delete_lease(lease.id)
    assert not searches
    assert refusal.earliest == pickle.loads(pickle.dumps(refusal)).earliest == (at(3), at(4))
    assert len(searches) == 1


def test_the_offer_for_an_update_disregards_the_lease_itself():
    cloud = Cloud("a")
    cloud.book(2, 3, whole())
    lease = cloud.book(4, 6, whole())
    with pytest.raises(NotEnoughHosts) as caught:
        cloud.calendar.update_lease(lease.id, start=at(1), end=at(3))
    assert caught.value.earliest == (at(3), at(5))


def test_next_free_starts_on_a_minute_that_is_still_ahead():
    cloud = Cloud()
    cloud.now += timedelta(seconds=10)
    start = at(0) + timedelta(minutes=1)
    assert cloud.calendar.next_free(HOUR, [whole()]) == (start, start + HOUR)
    assert cloud.calendar.next_free(HOUR, [whole()], after=at(-5)).start == start


def test_reservations_that_fit_alone_wait_until_they_fit_together():
    cloud = Cloud("ab")
    cloud.book(0, 3, whole())
    assert cloud.calendar.next_free(HOUR, [whole(), slots(1)]) == (at(3), at(4))


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(1, 6), REQUESTS), min_size=3, max_size=14),
    REQUESTS,
    st.integers(1, 5),
    st.sampled_from([0, 1]),
)
def test_next_free_is_the_first_hour_that_the_model_accepts(bookings, asked, hours, cleaning):
    cloud = Cloud("abcd", cleaning_time=cleaning * 60)
    for start, length, reservation in bookings:
        window = cloud.calendar.next_free(length * HOUR, [reservation], after=at(start))
        if window:
            cloud.calendar.create_lease("run", *window, [reservation])
    model = Model(cloud.manager.snapshot(), at(0), cleaning * HOUR)

    def fits(start, end):
        if asked.type == "hosts":
            return len(model.free_hosts(start, end)) >= asked.min
        room = model.free_slots(start, end, asked.demand["cpu"]).values()
        found = {None: sum(room), False: len(room), True: max(room, default=0)}
        return found[asked.affinity] >= asked.amount

    windows = ((at(hour), at(hour + hours)) for hour in range(120))
    expected = next((window for window in windows if fits(*window)), None)
    assert cloud.calendar.next_free(hours * HOUR, [asked]) == expected


def test_a_start_some_seconds_ago_is_offered_its_whole_length():
    cloud = Cloud("a")
    cloud.book(0, 5, whole())
    cloud.book(7 - 1 / 120, 9, whole())  # leaves a gap that is 30 seconds too short
    cloud.now = at(0) + timedelta(seconds=40)
    with pytest.raises(NotEnoughHosts) as caught:
        cloud.book(0, 2, whole())
    assert caught.value.earliest == (at(9), at(11))
