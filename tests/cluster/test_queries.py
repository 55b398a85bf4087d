"""What an embedder asks a manager, and how it hears of writes."""

import contextlib
import threading
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler, save_cluster
from placement_sched.exceptions import InvalidInput, NoValidHost, PlacementError
from tests.framework.test_interrupts import cut_off

CLUSTER = Cluster(
    [Host(name, {"cpu": 4, "memory": "8G"}) for name in "ba"],
    [
        Resource("web2", {"cpu": 2}, host="a", target="b", labels={"app": "web", "tenant": "x"}),
        Resource("web1", {"cpu": 1}, host="a", state="stopped", labels={"app": "web"}),
        Resource("db", {"cpu": 0.5}, host="b", labels={"app": "db", "tenant": "x"}),
        Resource("queued", {"cpu": 8}, labels={"app": "web", "tenant": "x"}),
    ],
)


@pytest.mark.parametrize(
    ("query", "ids", "cpu"),
    [
        ({}, ["db", "queued", "web1", "web2"], 3.5),
        ({"match": {"app": "web"}}, ["queued", "web1", "web2"], 3),
        ({"match": {"app": "web", "tenant": "x"}}, ["queued", "web2"], 2),
        ({"match": {"app": "<or> db <or> mail"}}, ["db"], 0.5),
        ({"match": {"app": "mail"}}, [], 0),
        ({"host": "b"}, ["db", "web2"], None),
        ({"host": "a", "match": {"tenant": "x"}}, ["web2"], None),
    ],
    ids=str,
)
def test_resources_and_totals(query, ids, cpu):
    manager = HostManager(CLUSTER)
    assert [each.id for each in manager.resources(**query)] == ids
    assert cpu is None or manager.total(**query)["cpu"] == cpu


def test_hosts_come_by_name_and_an_unknown_one_is_an_error():
    manager = HostManager(CLUSTER)
    assert [host.name for host in manager.hosts()] == ["a", "b"]
    with pytest.raises(InvalidInput, match="unknown host 'c'"):
        manager.resources(host="c")


KEYS, TENANTS = st.sampled_from("pqr"), st.sampled_from("xy")
CALLS = {
    "place": lambda s, key, tenant: s.place(
        Resource(key, {"memory": "5G"}, labels={"tenant": tenant}, priority=ord(key)), preempt=True
    ),
    "release": lambda s, key, tenant: s.manager.release(key),
    "relabel": lambda s, key, tenant: s.manager.update_resource(key, labels={"tenant": tenant}),
    "resize": lambda s, key, tenant: s.resize(key, {"cpu": 0.1, "memory": "2G"}),
    "move": lambda s, key, tenant: s.move(key),
    "finish": lambda s, key, tenant: s.manager.finish_move(key),
}
STEPS = st.tuples(
    st.sampled_from([*CALLS, "place"]), KEYS, TENANTS, st.none() | st.integers(0, 400)
)


@given(st.lists(STEPS, min_size=4, max_size=12))
def test_totals_equal_a_recount_after_any_history(steps):
    s = Scheduler(HostManager(CLUSTER))
    for name, key, tenant, line in steps:
        if line is None:
            with contextlib.suppress(PlacementError):
                CALLS[name](s, key, tenant)
        else:
            cut_off(lambda: CALLS[name](s, key, tenant), line)  # noqa: B023
        for each in "xy":
            recount = Counter()
            for resource in s.manager.snapshot().resources:
                if resource.host and resource.labels.get("tenant") == each:
                    recount.update(resource.demand.exact)
            assert s.manager.total(match={"tenant": each}).exact == recount


def told(manager):
    heard = []
    stop = manager.subscribe(lambda updates: heard.append([update.key for update in updates]))
    return heard, stop


@pytest.fixture(params=["memory", "store"])
def manager(request, tmp_path):
    if request.param == "memory":
        yield HostManager(CLUSTER)
        return
    save_cluster(CLUSTER, f"sqlite:///{tmp_path}/state.db")
    with HostManager.open(f"sqlite:///{tmp_path}/state.db") as opened:
        yield opened


def test_each_committed_write_is_told_once(manager):
    s, (heard, stop) = Scheduler(manager), told(manager)
    s.place_all([Resource("p", {"memory": "8G"}), Resource("q", {"memory": "8G"})])
    urgent = Resource("urgent", {"memory": "8G"}, priority=1)
    s.select(urgent, preempt=True)
    s.fork().place(urgent, preempt=True)
    with pytest.raises(NoValidHost):
        s.place_all([Resource("fits", {"cpu": 1}), urgent])
    manager.release("q")
    stop()
    manager.release("p")
    assert heard == [["p", "q"], ["q"]]


def test_a_subscriber_that_raises_or_waits_harms_no_write(manager, caplog):
    def slow(updates):
        if updates[0].key == "db":
            other = threading.Thread(target=manager.release, args=["web1"])
            other.start()
            other.join(30)
            raise RuntimeError("oops")

    manager.subscribe(slow)
    heard, _ = told(manager)
    assert manager.release("db").id == "db"
    assert (heard, "web1" in manager, "oops" in caplog.text) == ([["web1"], ["db"]], False, True)


def test_a_subscriber_s_own_write_is_told_after_the_one_that_woke_it(manager):
    manager.subscribe(lambda updates: updates[0].key == "db" and manager.release("web1"))
    heard, _ = told(manager)
    manager.release("db")
    assert heard == [["db"], ["web1"]]


def test_another_process_s_write_is_told_at_the_next_use(tmp_path):
    save_cluster(CLUSTER, url := f"sqlite:///{tmp_path}/state.db")
    with HostManager.open(url) as manager, HostManager.open(url) as other:
        heard = []
        manager.subscribe(heard.extend)
        gone = other.release("db")
        manager.hosts()
        assert heard == [("resource", "db", gone, None)]


def test_an_async_subscriber_is_refused():
    async def callback(updates): ...

    with pytest.raises(InvalidInput, match="not async"):
        HostManager(CLUSTER).subscribe(callback)
