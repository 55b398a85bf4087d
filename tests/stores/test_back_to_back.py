"""A write right after our last one skips the pull. No answer may come from the stale state."""

import pytest

from placement_sched import Cluster, HostManager, Scheduler, save_cluster
from placement_sched.exceptions import NoValidHost
from placement_sched.framework import session
from placement_sched.testing import make_host, make_resource


@pytest.fixture
def pair(store_url, monkeypatch):
    """Two schedulers on a host with room for two. The first has just placed one."""
    monkeypatch.setattr(session, "_BACK_TO_BACK", 60)
    save_cluster(Cluster([make_host("a", memory="2G")]), store_url)
    with HostManager.open(store_url) as one, HostManager.open(store_url) as other:
        Scheduler(one).place(make_resource("first"))
        yield Scheduler(one), Scheduler(other)


def test_room_that_another_took_is_not_given_again(pair):
    one, other = pair
    other.place(make_resource("theirs"))
    with pytest.raises(NoValidHost):
        one.place(make_resource("ours"))


def test_room_that_another_freed_is_found(pair):
    one, other = pair
    other.manager.release("first")
    assert one.place(make_resource("ours", memory="2G")).host == "a"


def test_a_name_that_another_added_is_known(pair):
    one, other = pair
    other.place(make_resource("theirs"))
    assert one.manager.release("theirs").host == "a"


def test_a_repeated_place_is_not_answered_from_memory(pair):
    one, other = pair
    other.manager.release("first")
    one.place(make_resource("first"))
    assert other.manager.resource("first").host == "a"
