"""The calls that a program needs to keep a scheduler inside itself."""

import pickle
import threading
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given

from placement_sched import (
    Affinity,
    AntiAffinity,
    Cluster,
    HostAffinity,
    HostManager,
    Resource,
    Scheduler,
    save_cluster,
)
from placement_sched.exceptions import InvalidInput, NoValidHost, RuleConflict
from placement_sched.framework import session
from placement_sched.framework.store import TryAgain
from placement_sched.testing import make_host as host
from placement_sched.testing import make_resource as guest
from placement_sched.testing import make_scheduler
from tests.strategies import clusters

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
CALLS = {
    "select": lambda s, among: s.select(guest("x"), among=among).host,
    "place": lambda s, among: s.place(guest("x"), among=among).host,
    "place_all": lambda s, among: s.place_all([guest("x")], among=among)[0].host,
    "move": lambda s, among: s.move("old", among=among).host,
    "explain": lambda s, among: s.explain(guest("x"), among=among).host,
    "rank": lambda s, among: s.rank(guest("x"), among=among)[0].host,
}


@pytest.mark.parametrize("call", CALLS)
def test_among_limits_the_choice(call):
    scheduler = make_scheduler("abcd", [guest("old", "a")])
    with pytest.raises(InvalidInput, match="unknown host 'dd'; did you mean 'd'"):
        CALLS[call](scheduler, ["c", "dd"])
    assert CALLS[call](scheduler, iter(["d", "c"])) == "c"


def test_among_nothing_is_a_refusal_that_says_so():
    scheduler = make_scheduler("a")
    assert scheduler.rank(guest("x"), among=[]) == []
    with pytest.raises(NoValidHost, match="a: is not among the hosts asked for"):
        scheduler.select(guest("x"), among=[])


def test_rank_puts_hosts_of_lower_priority_last():
    rule = HostAffinity("home", ["x"], hosts={"c": 1}, strict=False)
    scheduler = make_scheduler("abc", [guest("big", "c", cpu=8), guest("small", "a")], [rule])
    assert [each.host for each in scheduler.rank(guest("x"))] == ["c", "b", "a"]
    with pytest.raises(InvalidInput, match="limit"):
        scheduler.rank(guest("x"), limit=0)


def test_in_and_update_host():
    scheduler = make_scheduler([host("a", memory="4G")], [guest("old", "a", memory="3G")])
    manager = scheduler.manager
    assert [each in manager for each in ("old", guest("old"), "a", 7)] == [True, True, False, False]
    assert not scheduler.rank(guest("x", memory="2G"))
    manager.update_host("a", overcommit={"memory": 1.5})
    assert scheduler.place(guest("x", memory="2G")).host == "a"
    with pytest.raises(InvalidInput, match="did you mean 'labels'"):
        manager.update_host("a", state="offline", lables={})
    assert manager.host("a").state == "online"


def test_untracked_use_takes_room_until_it_is_reported_gone():
    scheduler = make_scheduler([host("a", memory="8G")])
    scheduler.manager.report_host("a", untracked={"memory": "6G"})
    with pytest.raises(NoValidHost, match="2 GiB free"):
        scheduler.place(guest("x", memory="4G"))
    scheduler.manager.report_host("a", untracked={"memory": 0})
    assert scheduler.place(guest("x", memory="8G")).host == "a"


@given(clusters(), clusters())
def test_a_synced_manager_is_as_good_as_a_new_one(before, after):
    synced, fresh = Scheduler(HostManager(before)), Scheduler(HostManager(after))
    synced.manager.sync(after)
    for part in ("hosts", "resources", "rules"):
        assert set(getattr(synced.manager.snapshot(), part)) == set(getattr(after, part))
    for resource in ("r0", Resource("new", {"memory": "2G"})):
        ours, theirs = ({c.host: c.total for c in s.rank(resource)} for s in (synced, fresh))
        assert ours == pytest.approx(theirs)


def test_sync_writes_only_the_differences_and_all_or_nothing():
    hosts = [host("a"), host("b")]
    manager, written = HostManager(Cluster(hosts, [guest("x", "a"), guest("y", "a")])), []
    manager.session.state.watcher(lambda state: lambda kind, key, *_: written.append(key))
    now = Cluster([host("a"), host("b")], [guest("x", "a"), guest("y", "b")])
    manager.sync(now)
    assert written == ["y"]
    rules = [Affinity("near", ["x", "y"]), AntiAffinity("far", ["x", "y"])]
    with pytest.raises(RuleConflict):
        manager.sync(Cluster(hosts, [guest("x", "b")], rules))
    assert manager.snapshot() == now


def test_a_live_scheduler_follows_the_clusters_weigher(tmp_path):
    url = f"sqlite:///{tmp_path}/state.db"
    save_cluster(Cluster([host("a")]), url)
    with HostManager.open(url) as manager:
        scheduler = Scheduler(manager)
        assert "static" in scheduler.explain(guest("x")).hosts[0].scores
        save_cluster(Cluster([host("a")], weigher="count"), url, replace=True)
        assert list(scheduler.explain(guest("x")).hosts[0].scores) == ["count"]


def test_the_clock_ages_reports_and_a_refusal_keeps_its_moment(configured):
    now = [NOON]
    manager = HostManager(Cluster([host("a")]), configured(max_report_age=60), clock=lambda: now[0])
    scheduler = Scheduler(manager)
    with pytest.raises(NoValidHost) as refusal:
        scheduler.select(guest("x", cpu=99))
    now[0] += timedelta(seconds=90)
    assert refusal.value.explanation.refused == {"capacity": 1}
    with pytest.raises(NoValidHost, match="has not reported for 90 s"):
        scheduler.select(guest("x"))
    manager.report_host("a")
    assert scheduler.select(guest("x")).host == "a"


def test_events_keep_their_order_while_the_clock_stands():
    manager = HostManager(Cluster([host("a", usage={"cpu": 0})]), clock=lambda: NOON)
    manager.report_host("a", usage={"cpu": 1})
    manager.consume(guest("x", cpu=4), "a")
    assert manager.session.state.hosts.measured("cpu")[0] == 5
    manager.report_host("a", usage={"cpu": 2})
    assert manager.session.state.hosts.measured("cpu")[0] == 2


def test_a_class_that_nothing_uses_any_more_costs_nothing():
    manager = HostManager(Cluster([host("a")]))
    hosts = manager.session.state.hosts
    columns = set(hosts.grid.data)
    for n in range(20):
        manager.consume(guest("x", demand={f"once{n}": 1}), "a")
        manager.add_host(host("b", capacity={f"other{n}": 1}))
        assert hosts.used(f"once{n}").tolist() == [1, 0]
        manager.release("x")
        manager.remove_host("b")
    assert set(hosts.grid.data) == columns


def test_the_spelling_hint_waits_until_the_message_is_read(monkeypatch):
    manager = HostManager(Cluster([host("a")], [guest("web1", "a")]))
    with monkeypatch.context() as patched, pytest.raises(InvalidInput) as caught:
        patched.delattr("difflib.get_close_matches")
        manager.release("wbe1")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert str(copy) == str(caught.value) == "unknown resource 'wbe1'; did you mean 'web1'?"


def test_a_reader_goes_on_while_a_writer_waits_to_retry(tmp_path, monkeypatch):
    url, read = f"sqlite:///{tmp_path}/state.db", []
    save_cluster(Cluster([host("a")]), url)
    with HostManager.open(url) as manager:
        store = manager.session.store
        push, losses = store.push, [TryAgain("lost")] * 2

        def losing(*args):
            if losses:
                raise losses.pop()
            return push(*args)

        def pause(_):
            reader = threading.Thread(target=lambda: read.append("x" in manager))
            reader.start()
            reader.join(20)
            assert read

        monkeypatch.setattr(store, "push", losing)
        monkeypatch.setattr(session.time, "sleep", pause)
        manager.consume(guest("x"), "a")
        assert (set(read), "x" in manager) == ({False}, True)


def test_sync_gives_up_a_guessed_device_that_the_cluster_gives_to_another():
    cards = [{"name": name, "capacity": {"gpu": 1}} for name in ("g0", "g1")]
    hosts, needs = [host("a", providers=cards)], {"card": {"demand": {"gpu": 0.6}}}
    manager = HostManager(Cluster(hosts, [first := guest("x", "a", needs=needs)]))
    guessed = manager.resource("x").assignment
    manager.sync(Cluster(hosts, [first, guest("y", "a", needs=needs, assignment=guessed)]))
    assert manager.resource("x").assignment != manager.resource("y").assignment == guessed


def test_a_misspelt_class_gets_a_hint():
    with pytest.raises(NoValidHost, match=r"no host has any cpus; did you mean 'cpu'"):
        make_scheduler("a").select(Resource("x", {"cpus": 2}))
