"""Memory that a host uses beyond its resources is not free."""

import pytest

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler, planning

GIB = 2**30


def host(name="a", used="50G", **fields):
    return Host(name, {"memory": "64G"}, usage={"memory": used}, **fields)


def guest(size="8G", used=None, **fields):
    usage = {"memory": used} if used else {}
    return Resource("vm", {"memory": size}, **{"host": "a", "usage": usage, **fields})


def free(manager, name="a"):
    hosts = manager.session.state.hosts
    return hosts.free("memory")[hosts.row(name)] / GIB


@pytest.mark.parametrize(
    ("a", "guests", "left"),
    [
        pytest.param(host(), [], 14, id="all of it is its own"),
        pytest.param(host(), [guest(used="2G")], 8, id="a guest may still grow"),
        pytest.param(host(), [guest()], 14, id="a guest without figures may use all it has"),
        pytest.param(host(), [guest(state="stopped")], 14, id="a stopped guest uses nothing"),
        pytest.param(host(), [guest(state="starting")], 6, id="a start is not measured yet"),
        pytest.param(host(used="4G"), [guest(used="6G")], 56, id="guests share pages"),
        pytest.param(host(reserved={"memory": "20G"}), [], 14, id="the reserve is part of it"),
        pytest.param(host(reserved={"memory": "60G"}), [], 4, id="a larger reserve holds"),
        pytest.param(host(untracked={"memory": "30G"}), [], 14, id="untracked counts once"),
        pytest.param(host(overcommit={"memory": 2}), [], 28, id="only the rest is overcommitted"),
        pytest.param(host(overhead={"memory": 0}), [], 64, id="a stated overhead wins"),
    ],
)
def test_what_is_free(a, guests, left):
    cluster = Cluster([a], guests)
    manager = HostManager(cluster)
    assert free(manager) == left
    assert manager.snapshot() == cluster


def test_a_large_guest_goes_to_the_idle_host():
    scheduler = Scheduler(HostManager(Cluster([host(), host("b", "1G")])))
    assert scheduler.place(Resource("big", {"memory": "48G"})).host == "b"
    assert planning.resilience(scheduler).status == "unsafe"


def test_a_guest_that_left_is_no_overhead_even_in_a_saved_copy():
    manager = HostManager(Cluster([host(used="42G"), host("b", "1G")], [guest("40G", "40G")]))
    Scheduler(manager).move("vm", "b")
    manager.finish_move("vm")
    for each in (manager, HostManager(Cluster.from_dict(manager.snapshot().to_dict()))):
        assert (free(each), free(each, "b")) == (62, 23)


def test_it_follows_each_new_measurement():
    manager = HostManager(Cluster([host()], [guest(used="8G")]))
    manager.report_host("a", usage={"memory": "10G"})
    assert free(manager) == 54
    manager.report_host("a", usage={"cpu": 1})
    assert free(manager) == 54
    manager.update_host("a", usage={})
    assert free(manager) == 56
    manager.add_host(host("b"))
    assert free(manager, "b") == 14
