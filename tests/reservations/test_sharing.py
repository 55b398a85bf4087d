"""Leases between threads, between managers on one store, and in documents."""

import contextlib
import multiprocessing
import sys
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import chain

import pytest

from placement_sched import (
    Cluster,
    HostManager,
    Resource,
    Scheduler,
    load_cluster,
    save_cluster,
)
from placement_sched.exceptions import InvalidInput, NoValidHost, Refused
from placement_sched.reservations import Calendar, HostReservation, NotEnoughHosts
from tests.reservations.support import Cloud, at, configuration, slots, whole


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def test_threads_cannot_book_one_host_twice(eager_switching):
    names = [f"h{n:02}" for n in range(40)]
    cloud, gate = Cloud(names), threading.Barrier(6)

    def grab(worker):
        gate.wait()
        taken = []
        with contextlib.suppress(Refused):
            while True:
                if worker:
                    taken += (
                        cloud.book(1, 2, whole() if worker % 2 else slots(1, 8))
                        .reservations[0]
                        .hosts
                    )
                else:
                    taken.append(cloud.place(f"vm{len(taken)}", 8))
        return taken

    with ThreadPoolExecutor(6) as pool:
        assert sorted(name for taken in pool.map(grab, range(6)) for name in taken) == names
        cloud.now = at(2)
        ticks = pool.map(lambda _: cloud.calendar.tick(), range(6))
        fired = Counter((event.lease.id, event.kind) for events in ticks for event in events)
    assert list(fired.values()) == [1] * 3 * len(cloud.calendar.leases())


def compete(url, gate, worker):
    """Take hosts whole, by slots or as an outsider until none is left; then tick."""
    taken = []
    with HostManager.open(url, configuration()) as manager:
        now = at(0)
        calendar = Calendar(manager, clock=lambda: now)
        gate.wait(60)
        with contextlib.suppress(NotEnoughHosts, NoValidHost):
            while True:
                if worker:
                    asked = whole() if worker == 1 else slots(1, 8)
                    lease = calendar.create_lease("run", at(1), at(3), [asked])
                    taken += lease.reservations[0].hosts
                else:
                    vm = Resource(f"vm{len(taken)}", {"cpu": 8})
                    taken.append(Scheduler(manager).place(vm).host)
        gate.wait(60)
        now = at(3)
        return taken, [(event.lease.id, event.kind) for event in calendar.tick()]


def test_processes_cannot_book_one_host_twice(store_url):
    names = [f"h{n:02}" for n in range(24)]
    cloud = Cloud(names)
    cloud.book(1, 3, whole(where=names[:1]))
    save_cluster(cloud.manager.snapshot(), store_url)
    context = multiprocessing.get_context("fork")
    with context.Manager() as shared, ProcessPoolExecutor(3, context) as pool:
        work = partial(compete, store_url, shared.Barrier(3))
        taken, fired = zip(*pool.map(work, range(3)), strict=True)
    assert sorted(chain(*taken)) == names[1:]
    leases = load_cluster(store_url).leases
    assert len(leases) == len(names) - len(taken[0])
    kinds = "start", "before_end", "end"
    assert sorted(chain(*fired)) == sorted((each.id, kind) for each in leases for kind in kinds)


@pytest.fixture
def connect(tmp_path):
    """Open one more calendar on a store of two hosts, as another process would."""
    url = f"sqlite:///{tmp_path}/state.db"
    save_cluster(Cloud("ab").manager.snapshot(), url)
    with contextlib.ExitStack() as stack:
        yield lambda clock, **more: Calendar(
            stack.enter_context(HostManager.open(url)), clock=clock, **more
        )


def test_leases_hold_between_managers_and_events_fire_once(connect):
    heard = []
    one, other = (connect(lambda: at(1), hooks=[heard.append]) for _ in range(2))
    lease = one.create_lease("run", at(1), at(5), [whole(2)])
    with pytest.raises(NotEnoughHosts):
        other.create_lease("late", at(2), at(3), [slots(1)])
    with pytest.raises(NoValidHost):
        Scheduler(other.manager).place(Resource("vm"))
    Scheduler(other.manager).place(Resource("vm", reservation=lease.reservations[0].id))
    assert [len(each.tick()) for each in (other, one, connect(lambda: at(2)))] == [1, 0, 0]
    assert [event.kind for event in heard] == ["start"]
    assert connect(lambda: at(5)).tick()[-1].resources == ("vm",)
    assert one.lease("run").status == "terminated" and not one.manager.host("a").labels


def overtaken(connect, rival, **more):
    """A calendar whose first write loses to `rival`: its clock is read just before it commits."""
    rivals = [rival]

    def clock():
        while rivals:
            rivals.pop()()
        return at(1)

    return connect(clock, **more)


def test_a_booking_that_is_overtaken_finds_another_host(connect):
    other = connect(lambda: at(1))
    one = overtaken(connect, lambda: other.create_lease("first", at(1), at(5), [whole()]))
    assert one.create_lease("second", at(1), at(5), [whole()]).reservations[0].hosts == ("b",)


def test_a_tick_that_is_overtaken_calls_no_hook(connect):
    other, heard = connect(lambda: at(1)), []
    other.create_lease("run", at(1), at(5), [whole()])
    assert overtaken(connect, other.tick, hooks=[heard.append]).tick() == heard == []


def test_a_reservation_id_may_pass_from_one_lease_to_another(connect):
    one, other = connect(lambda: at(1)), connect(lambda: at(1))
    one.create_lease("old", at(1), at(5), [HostReservation(id="r")])
    other.leases()
    one.delete_lease("old")
    one.create_lease("new", at(1), at(5), [HostReservation(2, id="r")])
    assert Scheduler(other.manager).place(Resource("vm", reservation="r"), exclude="a").host == "b"


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster.json"])
def test_a_document_keeps_leases_and_how_far_they_have_come(tmp_path, name):
    cloud = Cloud()
    cloud.book(0, 1, whole(where="b"), name="no")
    cloud.book(0, 3, whole(1, where="ab"), slots(2, 0.5, affinity=True), name="010")
    cloud.tick(0.5)
    cloud.now = at(2)
    cloud.manager.set_host_state("a", "offline")
    cloud.calendar.heal()  # it takes over b from a lease that no tick has ended yet
    save_cluster(cloud.manager.snapshot(), tmp_path / name)
    cluster = load_cluster(tmp_path / name)
    assert cluster == cloud.manager.snapshot()
    assert Calendar(HostManager(cluster), clock=lambda: at(3)).tick() == cloud.tick(3)


def lease(key="l", start=1, end=3, **reservation):
    held = {"id": f"r-{key}", "type": "hosts", "hosts": ["a"]} | reservation
    return {"id": key, "start": at(start), "end": at(end), "reservations": [held]}


SLOTS = {"type": "instances", "amount": 2, "demand": {"cpu": 1}, "hosts": ["a", "b"]}
BAD_DOCUMENTS = {
    "unknown host": ([lease(hosts=["x"])], r"leases\[0\].reservations\[0\].hosts.*not listed"),
    "unknown key": ([lease(mni=1)], "unknown key; did you mean 'min'"),
    "no type": ([lease(type=None)], "'type' is missing"),
    "no id": ([lease(id=None)], "'id' is missing"),
    "repeated id": ([lease(), lease("m", 5, 6, id="r-l")], "'r-l' is repeated"),
    "backwards": ([lease(end=0)], "is not after the start"),
    "too few hosts": ([lease(min=2)], "1 listed and 0 missing, not 2"),
    "a host twice": ([lease(min=2, hosts=["a", "a"])], "'a' is repeated"),
    "a split group": ([lease(**SLOTS, affinity=True)], "every slot is on one host"),
    "held twice": ([lease(), lease("m", 2, 4)], "lease 'l' holds host 'a' at 2030-01-01 02:00"),
    "slots on a whole host": ([lease(end=9), lease("m", 2, 4, **SLOTS)], "'l' holds host 'a'"),
    "a whole host with slots": ([lease(**SLOTS), lease("m", 2, 4)], "'l' holds host 'a'"),
}


@pytest.mark.parametrize(("leases", "message"), BAD_DOCUMENTS.values(), ids=BAD_DOCUMENTS)
def test_bad_documents(leases, message):
    with pytest.raises(InvalidInput, match=message):
        Cluster.from_dict({"hosts": [{"name": "a"}, {"name": "b"}], "leases": leases})


def test_a_lease_marked_terminated_holds_nothing():
    document = {"hosts": [{"name": "a"}], "leases": [lease() | {"status": "terminated"}]}
    manager = HostManager(Cluster.from_dict(document))
    assert Calendar(manager, clock=lambda: at(0)).free_hosts(at(1), at(2)) == ["a"]
    assert Scheduler(manager).place(Resource("vm")).host == "a"
