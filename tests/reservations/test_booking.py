from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from placement_sched import Host, HostManager, Resource
from placement_sched.exceptions import InvalidInput, Refused
from placement_sched.reservations import (
    Calendar,
    HostReservation,
    InstanceReservation,
    NotEnoughHosts,
)
from tests.reservations.support import Cloud, at, slots, whole

# Earlier bookings, then the request for hours 2 to 4, then what each reservation gets.
BOOKINGS = {
    "as many as are free, up to max": ([], [whole(1, 2)], ["ab"]),
    "fewer than max": ([(3, 5, whole(1))], [whole(1, 3)], ["bc"]),
    "too few": ([(3, 5, whole(2))], [whole(2)], None),
    "hosts back to back": ([(1, 2, whole(3)), (4, 5, whole(3))], [whole(3)], ["abc"]),
    "slots back to back": ([(1, 2, slots(24)), (4, 5, whole(3))], [slots(3, 8)], ["abc"]),
    "unbooked hosts first": ([(8, 9, whole(1))], [whole(2)], ["bc"]),
    "booked hosts first if needed anyway": ([(8, 9, whole(2, where="bc"))], [whole(2)], ["bc"]),
    "booked hosts count towards max": ([(8, 9, whole(1))], [whole(1, 3)], ["abc"]),
    "slots fill one host after another": ([], [slots(3, 4)], ["aab"]),
    "slots join other slots": ([(1, 3, slots(1, where="c"))], [slots(2)], ["cc"]),
    "slots keep off a whole host": ([(1, 3, whole(1))], [slots(1)], ["b"]),
    "a slot spoils a whole host": ([(3, 9, slots(1))], [whole(1, 3)], ["bc"]),
    "every slot on a host counts": ([(1, 9, slots(2, 4))], [slots(1, where="a")], None),
    "a handover counts once": (
        [(1, 3, slots(1, 4)), (3, 5, slots(1, 4, where="a"))],
        [slots(1, 4, where="a")],
        ["a"],
    ),
    "together": ([(1, 9, slots(1, 4))], [slots(3, 2, affinity=True)], ["bbb"]),
    "no host takes them together": ([], [slots(3, 3, affinity=True)], None),
    "apart": ([], [slots(3, affinity=False)], ["abc"]),
    "too few hosts to keep them apart": ([], [slots(4, affinity=False)], None),
    "hosts and slots": ([], [whole(2), slots(2, 4)], ["ab", "cc"]),
    "two sizes share a host": ([], [slots(1, 6), slots(1, 2), slots(1, 1)], ["a", "a", "b"]),
    "each minimum before any maximum": ([], [whole(1, 3), whole(2)], ["c", "ab"]),
    "the choosy one is not crowded out": ([], [whole(2), whole(1, where="a")], ["bc", "a"]),
    "a chain of choices": (
        [],
        [whole(1, where="ab"), whole(1, where="ac"), whole(1, where="ac")],
        ["b", "a", "c"],
    ),
    "one fails, so none is made": ([], [whole(2), slots(9)], None),
}


@pytest.mark.parametrize(("earlier", "asked", "expected"), BOOKINGS.values(), ids=BOOKINGS)
def test_booking(earlier, asked, expected):
    cloud = Cloud()
    for booking in earlier:
        cloud.book(*booking)
    before = cloud.manager.snapshot()
    if expected is None:
        with pytest.raises(NotEnoughHosts) as caught:
            cloud.book(2, 4, *asked)
        assert isinstance(caught.value, Refused)
        assert cloud.manager.snapshot() == before
    else:
        assert cloud.held(cloud.book(2, 4, *asked)) == expected


@pytest.mark.parametrize("asked", [whole(1), slots(8)], ids=["hosts", "slots"])
def test_exactly_the_cleaning_time_suffices_on_either_side(asked):
    cloud = Cloud("a", cleaning_time=30)
    cloud.book(4, 6, asked)
    for start, end in ((2, 3.6), (6.4, 8)):
        with pytest.raises(NotEnoughHosts):
            cloud.book(start, end, asked)
    for start, end in ((2, 3.5), (6.5, 8)):
        assert cloud.book(start, end, asked).reservations[0].hosts


def test_a_lease_that_has_ended_is_still_cleaned_up_after():
    cloud = Cloud("a", cleaning_time=30)
    cloud.book(0, 1, whole())
    cloud.tick(1)
    assert cloud.calendar.free_hosts(at(1), at(2)) == []
    assert cloud.calendar.free_hosts(at(1.5), at(2)) == ["a"]


def test_the_calendar_sees_outsiders_and_host_states():
    cloud = Cloud("abcd")
    cloud.manager.consume(Resource("busy", {"cpu": 3}), "b")
    cloud.manager.consume(Resource("asleep", {"cpu": 8}, state="stopped"), "a")
    cloud.manager.set_host_state("c", "maintenance")
    assert cloud.calendar.free_hosts(at(1), at(2)) == ["a", "d"]
    assert cloud.calendar.free_slots(at(1), at(2), {"cpu": 2}) == {"a": 4, "b": 2, "d": 4}
    assert cloud.held(cloud.book(1, 2, slots(1))) == ["b"]


def test_slots_follow_the_limit_but_never_exceed_the_machine():
    cloud = Cloud([Host("a", {"cpu": 4.3}, reserved={"cpu": 4}, overcommit={"cpu": 30})])
    assert cloud.calendar.free_slots(at(1), at(2), {"cpu": 0.1, "disk": 0}) == {"a": 90}
    assert cloud.calendar.free_slots(at(1), at(2), {"cpu": 4.4}) == {}
    assert cloud.calendar.free_slots(at(1), at(2), {"cpu": 1, "gpu": 1}) == {}


def test_holds_follow_their_hosts_as_others_come_and_go():
    cloud = Cloud("abc")
    cloud.book(1, 2, whole(1, where="c"), slots(5, where="b"))
    cloud.manager.remove_host("a")
    cloud.manager.add_host(Host("d", {"cpu": 8}))
    assert cloud.calendar.free_slots(at(1), at(2), {"cpu": 1}) == {"b": 3, "d": 8}
    with pytest.raises(InvalidInput, match="host 'c' is held by lease 'run'"):
        cloud.manager.remove_host("c")
    cloud.tick(2)
    cloud.manager.remove_host("c")
    assert cloud.calendar.free_hosts(at(1), at(3)) == ["d"]


def test_an_empty_cluster_refuses():
    cloud = Cloud("")
    for asked in (whole(), slots(1, affinity=True)):
        with pytest.raises(NotEnoughHosts, match="can get 0"):
            cloud.book(1, 2, asked)


FLEET = [
    Host("a", {"cpu": 8, "memory": "16G", "disk": "100G"}, labels={"gpus": 16, "kind": "big iron"}),
    Host("b", {"cpu": 16, "memory": "32G"}, labels={"gpus": 8, "kind": "small"}),
    Host("c", {"cpu": 32, "memory": "64G"}),
]
PROPERTIES = {
    "nothing": ([], "abc"),
    "blank text": (" ", "abc"),
    "cores": ([">=", "$vcpus", "16"], "bc"),
    "mebibytes": (["=", "$memory_mb", 32768], "b"),
    "gibibytes": (["==", "$local_gb", "100"], "a"),
    "names": ([">", "$hypervisor_hostname", "a"], "bc"),
    "numbers compare as numbers": (["<", "$gpus", "10"], "b"),
    "text compares as text": (["<", "$kind", "c"], "a"),
    "a missing label fails even !=": (["!=", "$kind", "small"], "a"),
    "not takes in hosts without the label": (["not", ["=", "$kind", "small"]], "ac"),
    "or": (["or", ["=", "$gpus", "8"], [">", "$vcpus", "16"]], "bc"),
    "an inner and keeps every term": (
        ["and", [">", "$vcpus", "0"], ["and", [">", "$gpus", "0"], ["<", "$gpus", "9"]]],
        "b",
    ),
    "JSON text": ('["==", "$kind", "big iron"]', "a"),
}


@pytest.mark.parametrize(("properties", "expected"), PROPERTIES.values(), ids=PROPERTIES)
def test_properties(properties, expected):
    assert Cloud(FLEET).calendar.free_hosts(at(1), at(2), properties) == list(expected)


TIMES = {
    "Blazar's": "2030-03-04 10:00",
    "ISO": "2030-03-04T10:00:00Z",
    "lower case": "2030-03-04t10:00z",
    "an offset": "2030-03-04T12:00:00+02:00",
    "an offset after a space": " 2030-03-04 05:00 -0500 ",
    "UTC spelled out": "2030-03-04 10:00:00 UTC",
    "basic ISO": "20300304T100000Z",
    "naive": datetime(2030, 3, 4, 10),  # noqa: DTZ001
    "aware": datetime(2030, 3, 4, 11, tzinfo=timezone(timedelta(hours=1))),
}


@pytest.mark.parametrize("start", TIMES.values(), ids=TIMES)
def test_spellings_of_a_time(start):
    lease = Cloud().calendar.create_lease("run", start, date(2030, 3, 5), [whole()])
    assert lease.start == datetime(2030, 3, 4, 10, tzinfo=UTC)
    assert (lease.start.tzinfo, lease.end) == (UTC, datetime(2030, 3, 5, tzinfo=UTC))


def test_a_start_read_from_the_real_clock_is_not_past():
    cloud = Cloud()
    cloud.now = at(1) + timedelta(seconds=40)
    assert cloud.book(1, 2, whole()).start == at(1)
    assert cloud.calendar.create_lease("run", "now", at(2), [whole()]).start == cloud.now


@pytest.mark.parametrize("start", ["2030-01-02 9:00", "2030-1-2 09:00"])
def test_blazars_dates_need_no_leading_zeros(start):
    assert Cloud().calendar.create_lease("run", start, at(40), [whole()]).start == at(33)


def nested(depth):
    return ["not", nested(depth - 1)] if depth else ["=", "$vcpus", "1"]


def asking(**fields):
    return lambda cloud: cloud.book(1, 2, HostReservation(**fields))


def dated(start, end="2031-01-01"):
    return lambda cloud: cloud.calendar.create_lease("run", start, end, [whole()])


MISTAKES = {
    "end before start": (dated(at(2), at(1)), "end: 2030-01-01 01:00 is not after the start"),
    "no length": (dated(at(1), at(1)), "is not after the start"),
    "past start": (dated(at(-1), at(1)), "start: 2029-12-31 23:00 is in the past"),
    "day or month first": (dated("03/04/2030"), "'03/04/2030' is ambiguous"),
    "no such day": (dated("2030-02-30 10:00"), "is not a date"),
    "an offset without a time": (dated("2030-02-03+02:00"), "is not a date"),
    "a number for a date": (dated(5), "expected a date and time"),
    "the end of time": (dated(at(1), "9999-12-31T23:59-05:00"), "the year must be"),
    "too long": (dated(at(1), at(26)), "1,500 minutes is over max_lease_duration, 1,440"),
    "min above max": (asking(min=3, max=2), "3 is above max, which is 2"),
    "no hosts": (asking(min=0), "min .*from 1 to"),
    "no slots": (lambda _: slots(0), "amount .*from 1 to"),
    "zero demand": (lambda _: InstanceReservation(1, {"cpu": 0}), "demand .*must be above zero"),
    "negative demand": (lambda _: slots(1, -1), "demand.cpu .*-1 is negative"),
    "zero demand in a search": (lambda c: c.calendar.free_slots(at(1), at(2), {}), "above zero"),
    "unknown property": (
        asking(properties=["=", "$gpu", "1"]),
        r"reservations\[0\].properties: unknown property 'gpu'.*did you mean 'gpus'",
    ),
    "unknown property in a search": (
        lambda c: c.calendar.free_hosts(at(1), at(2), ["not", ["=", "$Kind", "x"]]),
        "unknown property 'Kind'",
    ),
    "a key without $": (asking(properties=["=", "gpus", "1"]), r"a key is a \$"),
    "unknown operator": (asking(properties=["=>", "$gpus", "1"]), "'=>' is not one of"),
    "no value": (asking(properties=["=", "$gpus"]), "takes a key and a value"),
    "empty and": (asking(properties=["and"]), "'and' takes one term or more"),
    "words for cores": (asking(properties=["=", "$vcpus", "many"]), "is a number"),
    "not JSON": (asking(properties="gpus > 1"), "expected a term"),
    "too deep": (asking(properties=nested(40)), "over the limit of 16 levels"),
    "no reservations": (lambda c: c.book(1, 2), "takes from 1 to"),
    "not a reservation": (lambda c: c.book(1, 2, "a"), "expected a reservation"),
    "a repeated id": (
        lambda c: c.book(1, 2, HostReservation(id="r"), HostReservation(id="r")),
        "reservation 'r' already exists",
    ),
    "before_end at the end": (lambda c: c.book(1, 2, whole(), before_end=at(2)), "strictly inside"),
    "unknown lease": (lambda c: c.calendar.delete_lease("nope"), "unknown lease 'nope'"),
    "a time for a clock": (lambda _: Calendar(HostManager(), clock=at(0)), "expected a function"),
    "minutes for a duration": (lambda c: c.calendar.next_free(5, [whole()]), "a timedelta"),
}


@pytest.mark.parametrize(("call", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(call, message):
    cloud = Cloud(FLEET, max_lease_duration=24 * 60)
    with pytest.raises(InvalidInput, match=message):
        call(cloud)
    assert cloud.calendar.leases() == []


def test_a_lease_goes_by_its_id_or_by_a_name_of_its_own():
    cloud = Cloud()
    first = cloud.book(3, 4, whole(), id="mine")
    assert cloud.calendar.lease("run") == cloud.calendar.lease("mine") == first
    with pytest.raises(InvalidInput, match="lease 'mine' already exists"):
        cloud.book(1, 2, whole(), id="mine")
    second = cloud.book(1, 2, {"type": "hosts", "min": 2})
    assert cloud.calendar.leases() == [second, first]
    with pytest.raises(InvalidInput, match="several leases are named 'run'"):
        cloud.calendar.lease("run")
