"""What a store promises, in SQLite, PostgreSQL and MariaDB."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from placement_sched import (
    Affinity,
    AntiAffinity,
    Cluster,
    Host,
    HostManager,
    Resource,
    Scheduler,
    load_cluster,
    save_cluster,
)
from placement_sched.exceptions import (
    InvalidInput,
    NoValidHost,
    PlacementError,
    RuleConflict,
    StoreConflict,
)
from placement_sched.filters import BaseFilter
from placement_sched.framework.session import ATTEMPTS
from placement_sched.framework.store import TryAgain
from placement_sched.groups import ActionRefused, ScalingGroup, load_policy
from placement_sched.reservations import (
    Calendar,
    HostReservation,
    InstanceReservation,
    NotEnoughHosts,
)
from placement_sched.storage import StorageScheduler
from placement_sched.stores.sql import SqlStore
from tests.stores.helpers import agreed, hosts, ids, sql, vm

EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster.yaml"
NOW = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


@pytest.fixture
def opened(store_url):
    """Open managers on one store, each as separate as another process's."""
    with contextlib.ExitStack() as stack:
        yield lambda conf=None: stack.enter_context(HostManager.open(store_url, conf))


@pytest.fixture
def two(store_url, opened):
    save_cluster(hosts(), store_url)
    return opened(), opened()


@pytest.fixture
def pulled(monkeypatch):
    """The size of each pull that brought anything, and whether it was the whole state."""
    seen, pull = [], SqlStore.pull

    def counting(self, cursor):
        news = pull(self, cursor)
        seen.extend([(len(news.changes), news.whole)] if news.changes else [])
        return news

    monkeypatch.setattr(SqlStore, "pull", counting)
    return seen


class Interloper(BaseFilter):
    """Lets a rival write in the middle of the first decision."""

    def __init__(self, rival):
        super().__init__(None)
        self.rivals = [rival]

    def filter_hosts(self, hosts, request):
        while self.rivals:
            self.rivals.pop()()


class Driver:
    def create(self, resource, host):
        return "192.0.2.1"

    def delete(self, resource):
        pass


def test_a_cluster_comes_back_as_it_went_in(store_url):
    example = load_cluster(EXAMPLE)
    names = ["z", "Z", "z ", "'); DROP TABLE x; --", ":name %s %(x)s ?", "ü\\😀" * 85, "010"]
    odd = [Resource(name, {"cpu": 0.001, "disk": "1B"}, labels={name: name}) for name in names]
    moving = vm("moving", host="node1", target="node2")
    cluster = Cluster(
        example.hosts[::-1], [*example.resources, *odd, moving], example.rules, weigher="dynamic"
    )
    save_cluster(cluster, store_url)
    assert load_cluster(store_url) == cluster


def test_an_empty_cluster_makes_a_store(store_url):
    save_cluster(Cluster(), store_url)
    assert load_cluster(store_url) == Cluster()
    save_cluster(hosts(), store_url)


def test_the_first_write_makes_a_store_and_reading_does_not(store_url, opened, tmp_path):
    first, second = opened(), opened()
    assert first.snapshot() == Cluster()
    with pytest.raises(NoValidHost):
        Scheduler(first).place(vm("a"))
    with pytest.raises(InvalidInput, match="there is no store here"):
        load_cluster(store_url)
    assert list(tmp_path.iterdir()) == []
    first.add_host(Host("h0"))
    second.add_host(Host("h1"))
    assert len(agreed(first, store_url).hosts) == 2


def test_several_may_make_it_at_once(store_url, opened):
    managers = [opened() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda m, n: m.add_host(Host(f"h{n}")), managers, range(4)))
    assert len(load_cluster(store_url).hosts) == 4


def test_data_is_replaced_only_on_request(store_url, two):
    Scheduler(two[0]).place(vm("a"))
    other = Cluster([Host("new"), *hosts().hosts[:0:-1]])
    with pytest.raises(InvalidInput, match=r"already holds.*--replace"):
        save_cluster(other, store_url)
    assert ids(two[1].snapshot()) == ["a"]
    save_cluster(other, store_url, replace=True)
    assert load_cluster(store_url) == other
    for manager in two:
        assert set(manager.snapshot().hosts) == set(other.hosts)
        assert manager.snapshot().resources == ()


def test_conflicting_rules_never_get_in(store_url, two):
    rules = [Affinity("with", ["a", "b"]), AntiAffinity("apart", ["a", "b"])]
    with pytest.raises(RuleConflict):
        save_cluster(Cluster(rules=rules), store_url, replace=True)
    two[0].add_rule(rules[0])
    with pytest.raises(RuleConflict):
        two[1].add_rule(rules[1])
    assert agreed(two[1], store_url).rules == (rules[0],)


def test_records_keep_their_order(store_url, two):
    for name in "cab":
        two[0].consume(vm(name), "h0")
    two[1].update_resource("c", state="stopped")
    two[1].release("a")
    two[0].consume(vm("a"), "h1")
    assert ids(load_cluster(store_url)) == ["c", "b", "a"]


def test_placing_again_returns_the_first_decision(two):
    assert Scheduler(two[0]).place(vm("a")) == Scheduler(two[1]).place(vm("a"))
    with pytest.raises(InvalidInput, match="already placed"):
        Scheduler(two[1]).place(vm("a", cpu=2))


def test_a_batch_that_fails_writes_nothing(store_url, two):
    with pytest.raises(NoValidHost):
        Scheduler(two[0]).place_all([vm(name, 3) for name in "abc"])
    assert agreed(two[0], store_url) == hosts()


def test_reports_and_moves_are_shared(two):
    first, second = two
    assert first.report_host("h0", timestamp=20, usage={"cpu": 1})
    assert not second.report_host("h0", timestamp=10, usage={"cpu": 2})
    first.consume(vm("a", 3), "h0")
    Scheduler(first).move("a", "h1")
    with pytest.raises(NoValidHost):
        Scheduler(second).place(vm("b", 3))
    second.finish_move("a")
    assert Scheduler(first).place(vm("b", 3)).host == "h0"


RIVALS = {
    "takes the room": lambda other: other.consume(vm("big", 4), "h0"),
    "places a partner": lambda other: other.consume(vm("b", 0, labels={"app": "x"}), "h0"),
    "removes the host": lambda other: other.remove_host("h0"),
    "begins maintenance": lambda other: other.set_host_state("h0", "maintenance"),
    "leases the host": lambda other: Calendar(other, clock=lambda: NOW).create_lease(
        "l", NOW + HOUR, NOW + 2 * HOUR, [HostReservation(min=1, max=1)]
    ),
}


@pytest.mark.parametrize("rival", RIVALS.values(), ids=RIVALS)
def test_a_decision_that_was_overtaken_is_made_again(store_url, two, rival):
    first, second = two
    Calendar(first, clock=lambda: NOW)
    first.add_rule(AntiAffinity("apart", match={"app": "x"}))
    wanted = vm("a", labels={"app": "x"})
    assert Scheduler(first).select(wanted).host == "h0"
    scheduler = Scheduler(first, filters=[Interloper(lambda: rival(second))])
    assert scheduler.place(wanted).host == "h1"
    assert "a" in ids(agreed(first, store_url))


def test_retries_are_bounded(store_url, two, monkeypatch):
    attempts = []

    def lose(self, changes, cursor):
        attempts.append(changes)
        raise TryAgain("another process wrote first")

    monkeypatch.setattr(SqlStore, "push", lose)
    monkeypatch.setattr("placement_sched.framework.session._PAUSE", 0)
    with pytest.raises(StoreConflict, match="another process wrote first"):
        two[0].consume(vm("a"), "h0")
    assert len(attempts) == ATTEMPTS
    assert agreed(two[0], store_url) == hosts()


def test_waiting_for_a_turn_is_bounded_and_readers_do_not_wait(store_url, two, opened, configured):
    hasty = opened(configured("placement_sched_store", timeout=0.5))
    with two[0].session.store.turn():
        assert hasty.snapshot() == hosts()
        with pytest.raises(StoreConflict, match=r"kept it locked for 0\.5 s"):
            hasty.consume(vm("a"), "h0")
    two[1].consume(vm("b"), "h0")
    assert ids(agreed(hasty, store_url)) == ["b"]


@pytest.mark.parametrize(("step", "kept"), [("_put", []), ("push", ["a", "b"])])
def test_an_interrupt_leaves_memory_and_store_agreeing(store_url, two, step, kept):
    real = getattr(SqlStore, step)

    def interrupted(*args):
        real(*args)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SqlStore, step, interrupted)
        Scheduler(two[0]).place_all([vm("a"), vm("b")])
    two[1].consume(vm("c"), "h0")
    assert ids(agreed(two[0], store_url)) == [*kept, "c"]


def test_catching_up_takes_only_the_changes(store_url, opened, pulled):
    save_cluster(hosts(50), store_url)
    first, second = opened(), opened()
    pulled.clear()
    for state in ("stopped", "running") * 3:
        first.consume(vm("brief"), "h0")
        first.release("brief")
        first.set_host_state("h1", "offline" if state == "stopped" else "unknown")
    second.snapshot()
    assert pulled == [(2, False)]


def test_the_log_is_pruned_and_a_straggler_still_gets_it_right(
    store_url, opened, configured, pulled
):
    save_cluster(Cluster(hosts().hosts, [vm("old", host="h0")]), store_url)
    busy = opened(configured("placement_sched_store", log_length=4))
    straggler, close_behind = opened(), opened()
    pulled.clear()
    busy.release("old")
    for number in range(20):
        busy.consume(vm(f"brief{number}"), "h0")
        busy.release(f"brief{number}")
        assert close_behind.snapshot() == hosts()
    assert not any(whole for _, whole in pulled)
    assert sql(store_url, "SELECT count(*) FROM placement_sched_log")[0][0] <= 8
    assert sql(store_url, "SELECT count(*) FROM placement_sched_records")[0][0] <= 2 + 4
    Scheduler(straggler).place_all([vm("a", 4), vm("b", 4)])
    assert ids(agreed(straggler, store_url)) == ["a", "b"]


def test_a_restored_backup_is_noticed_though_it_has_as_many_writes(store_url, two, opened):
    two[0].consume(vm("lost"), "h0")
    sql(
        store_url,
        *(f"DELETE FROM placement_sched_{t} WHERE revision > 1" for t in ("log", "records")),
    )
    opened().consume(vm("since"), "h0")
    assert ids(agreed(two[0], store_url)) == ["since"]


def test_random_calls_end_as_they_do_in_memory(store_url, opened, configured):
    save_cluster(hosts(3), store_url)
    conf, chance = configured("placement_sched_store", log_length=6), random.Random(8)
    plain, *shared = map(Scheduler, [HostManager(hosts(3)), *(opened(conf) for _ in range(3))])
    calls = [
        *[lambda s, r, h: s.manager.consume(vm(r, labels={"app": r[-1]}), h)] * 3,
        lambda s, r, h: s.select(vm("new", 2, labels={"app": "1"})),
        lambda s, r, h: s.move(r),
        lambda s, r, h: s.resize(r, {"cpu": 2}),
        lambda s, r, h: s.manager.finish_move(r),
        lambda s, r, h: s.manager.release(r),
        lambda s, r, h: s.manager.remove_host(h),
        lambda s, r, h: s.manager.add_host(Host(h, {"cpu": 2})),
        lambda s, r, h: s.manager.add_rule(AntiAffinity(h, match={"app": r[-1]})),
        lambda s, r, h: s.manager.remove_rule(h),
    ]

    def outcome(call, *args):
        try:
            return call(*args)
        except PlacementError as error:
            return type(error)

    for _ in range(300):
        call, resource = chance.choice(calls), chance.choice("abc") + chance.choice("12")
        args = (resource, f"h{chance.randrange(5)}")
        scheduler = chance.choices(shared, [10, 10, 1])[0]
        assert outcome(call, scheduler, *args) == outcome(call, plain, *args)
    assert load_cluster(store_url).resources == plain.manager.snapshot().resources


def test_threads_share_one_manager(store_url, two):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Scheduler(two[0]).place, map(vm, "abcdefgh")))
    assert sorted(ids(agreed(two[1], store_url))) == list("abcdefgh")


def test_a_closed_store_says_so(two):
    two[0].close()
    two[0].close()
    with pytest.raises(InvalidInput, match="has been closed"):
        two[0].snapshot()


def test_leases_hold_between_processes(store_url, two):
    now = [NOW]
    first, second = (Calendar(manager, clock=lambda: now[0]) for manager in two)
    window = (NOW + HOUR, NOW + 2 * HOUR)
    first.create_lease("whole", *window, [HostReservation(min=1, max=1)])
    slots = second.create_lease(
        "slots", *window, [InstanceReservation(amount=1, demand={"cpu": 4})]
    )
    with pytest.raises(NotEnoughHosts):
        first.create_lease("more", *window, [HostReservation(min=1, max=1)])
    with pytest.raises(NoValidHost):
        Scheduler(two[0]).place(vm("outsider"))
    now[0] = window[0]
    assert [event.kind for event in first.tick()].count("start") == 2
    assert not second.tick()
    inside = {"cpu": 4, "reservation": slots.reservations[0].id}
    Scheduler(two[0]).place(vm("guest", **inside))
    with pytest.raises(NoValidHost):
        Scheduler(two[1]).place(vm("one too many", **inside))
    assert len(agreed(two[1], store_url).leases) == 2


def test_groups_and_their_policies_hold_between_processes(store_url, two):
    first = ScalingGroup("web", Scheduler(two[0]), demand={"cpu": 1}, max_size=3, driver=Driver())
    first.attach(load_policy({"type": "deletion", "properties": {"criteria": "OLDEST_FIRST"}}))
    first.scale_out(2)
    second = ScalingGroup("web", Scheduler(two[1]), driver=Driver())
    second.scale_out(1)
    with pytest.raises(ActionRefused, match="max_size"):
        first.scale_out(1)
    second.scale_in(1)
    assert first.members == ["web-2", "web-3"]
    assert len(agreed(two[0], store_url).groups) == 1


def test_storage_claims_hold_between_processes_and_apart_from_the_cluster(store_url):
    with StorageScheduler.open(store_url) as first, StorageScheduler.open(store_url) as second:
        first.report("h1@lvm", {"total_capacity_gb": 100, "free_capacity_gb": 100})
        save_cluster(hosts(), store_url)
        second.place(60)
        save_cluster(hosts(3), store_url, replace=True)
        with pytest.raises(NoValidHost):
            first.place(60)
        assert first.place(40).pool
        assert first.get_pools() == second.get_pools()
    assert load_cluster(store_url) == hosts(3)
