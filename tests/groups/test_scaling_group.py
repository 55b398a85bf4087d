"""A group's actions, with no balancer."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_sched import AntiAffinity, Cluster, HostManager, Resource, Scheduler, save_cluster
from placement_sched.exceptions import InvalidInput, NoValidHost, OutcomeUnknown, PlacementError
from placement_sched.groups import ActionFailed, ActionRefused, ScalingGroup
from tests.groups.support import DEMAND, Driver, assert_whole, claims, make_group, make_scheduler

APART = AntiAffinity("apart", match={"scaling_group": "web"})


def test_members_are_placed_by_the_scheduler_and_follow_the_template():
    group = make_group(scheduler=make_scheduler(rules=[APART]), labels={"tier": "front"}, ha=False)
    group.scheduler.place(Resource("web-2"))
    result = group.scale_out(4)
    assert group.members == result.succeeded == ["web-1", "web-3", "web-4", "web-5"]
    assert len(set(group.driver.running.values())) == 4
    resource = group.member("web-3").resource
    assert (resource.labels["tier"], resource.ha, resource.demand["cpu"]) == ("front", False, 1)
    assert result.to_dict()["outcomes"][1] == {
        "member": "web-3",
        "status": "created",
        "host": resource.host,
        "address": "192.0.2.3",
        "reason": None,
    }


def test_scaling_resizing_and_replacing():
    group = make_group(11)
    group.scale_in(2)
    group.resize(3)
    group.resize(4)
    group.driver.log.clear()
    group.replace("web-2")
    assert group.driver.log == ["create web-13", "delete web-2"]
    assert_whole(group, ["web-1", "web-3", "web-12", "web-13"])
    assert group.resize(4).outcomes == ()


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda g: g.scale_out(3), ActionRefused, "2 members; 3 more would pass max_size, 4"),
        (lambda g: g.scale_in(2), ActionRefused, "2 fewer would pass min_size, 1"),
        (lambda g: g.resize(0), ActionRefused, "min_size"),
        (lambda g: g.remove(g.members), ActionRefused, "min_size"),
        (lambda g: g.scale_out(2), NoValidHost, "web-4"),
        (lambda g: g.replace(g.members), NoValidHost, "web-4"),
        (lambda g: g.scale_out(-1), InvalidInput, "count: expected a whole number"),
        (lambda g: g.scale_out(10**9), InvalidInput, "from 0 to 100000"),
        (lambda g: g.replace("web-3"), InvalidInput, "'web-3' is not in group 'web'"),
        (lambda g: g.remove(["web-1", "web-1"]), InvalidInput, "repeated"),
        (lambda g: g.add("web-1"), InvalidInput, "already in group 'web'"),
        (lambda g: g.add("nobody"), InvalidInput, "unknown resource"),
        (lambda g: g.update(max_size=0), InvalidInput, "max_size.*below min_size"),
        (lambda g: g.update(max_szie=9), InvalidInput, "did you mean 'max_size'"),
        (lambda g: g.update(serial=0), InvalidInput, "serial: the group keeps this"),
        (lambda g: g.update(labels={"scaling_group": "x"}), InvalidInput, "sets this label"),
        (lambda g: g.attach({"type": "deletion"}), InvalidInput, "from load_policy"),
        (lambda g: g.detach("deletion"), InvalidInput, "has no policy 'deletion'"),
        (lambda g: ScalingGroup("wbe", g.scheduler), InvalidInput, "unknown group 'wbe'"),
        (lambda g: ScalingGroup("db", g.scheduler, demand=3), InvalidInput, "demand"),
        (lambda g: ScalingGroup("web", g.scheduler).scale_in(), InvalidInput, "needs a driver"),
    ],
)
def test_a_call_that_raises_changes_nothing(act, error, message):
    group = make_group(2, scheduler=make_scheduler(3, rules=[APART]), min_size=1, max_size=4)
    before = group.scheduler.manager.snapshot()
    with pytest.raises(error, match=message):
        act(group)
    assert group.scheduler.manager.snapshot() == before
    assert group.driver.log == ["create web-1", "create web-2"]


def test_a_partly_failed_scale_out_keeps_the_healthy(caplog):
    group = make_group()
    group.driver.fail("create web-2")
    group.driver.addresses["web-3"] = "\0"
    result = group.scale_out(4)
    assert not result.ok and "partly failed" in caplog.text
    assert result.failed["web-2"] == "the driver could not create it: RuntimeError: no luck"
    assert "bad address" in result.failed["web-3"]
    assert_whole(group, ["web-1", "web-4"])


def test_a_drivers_error_is_logged_without_passwords_or_control_characters(caplog):
    group = make_group()
    group.driver.fail("create web-2", error=OSError("\x1b[2J https://me:s3cret@cloud.example/vms"))
    for text in (group.scale_out(2).failed["web-2"], caplog.text):
        assert "cloud.example/vms" in text
        assert "s3cret" not in text and "\x1b[2J" not in text


def test_an_old_member_stays_if_its_replacement_fails():
    group = make_group(2, max_size=2)
    group.driver.fail("create web-3", "create web-5")
    assert group.replace(group.members).failed.keys() == {"web-2", "web-3"}
    with pytest.raises(ActionFailed) as caught:
        group.replace("web-2")
    assert caught.value.result.failed["web-2"] == "its replacement failed, so it stays"
    assert_whole(group, ["web-2", "web-4"])


def test_a_member_that_cannot_be_deleted_keeps_its_claim_until_it_can():
    group = make_group(2)
    group.driver.fail("delete web-1")
    assert group.replace("web-1").failed.keys() == {"web-1"}
    assert group.member("web-1").problem == "it is still marked as deleting"
    assert_whole(group, ["web-1", "web-2", "web-3"])
    group.driver.fail()
    assert group.recover().succeeded == ["web-1"]
    assert_whole(group, ["web-2", "web-3"])


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OutcomeUnknown("no reply")])
def test_a_member_that_may_exist_is_left_for_recover(error):
    group = make_group()
    group.driver.fail("create web-2", "create web-3", error=error)
    try:
        group.scale_out(3)
    except KeyboardInterrupt:
        assert claims(group) == ["web-1", "web-2"]
    assert group.member("web-2").problem == "it is still marked as creating"
    size = group.size
    group.recover()
    assert "delete web-2" in group.driver.log
    assert_whole(group, ["web-1", "web-4", "web-5"][:size])


def test_broken_members_go_first_and_moving_ones_never():
    group = make_group(4, scheduler=make_scheduler(5, rules=[APART]))
    manager = group.scheduler.manager
    manager.set_host_state(group.member("web-2").host, "offline")
    group.scheduler.move("web-4")
    assert group.scale_in(2).succeeded == ["web-2", "web-3"]
    for act in (lambda: group.scale_in(2), lambda: group.replace("web-4"), group.delete):
        with pytest.raises(ActionRefused, match="moving"):
            act()


def test_changes_made_through_the_manager_are_seen():
    group = make_group(4, scheduler=make_scheduler(5, rules=[APART]))
    manager = group.scheduler.manager
    for state in ("offline", "online"):
        manager.set_host_state(group.member("web-1").host, state)
    manager.update_resource("web-2", host=None)
    manager.update_resource("web-3", labels={})
    manager.consume(Resource("by-hand", labels={"scaling_group": "web"}), "node5")
    assert group.members == ["by-hand", "web-1", "web-2", "web-4"]
    assert group.scale_in(2).succeeded == ["web-2", "web-4"]


def test_recover_replaces_the_broken_and_fills_up_to_the_minimum():
    group = make_group(3, scheduler=make_scheduler(6, rules=[APART]), min_size=4)
    manager = group.scheduler.manager
    manager.set_host_state(group.member("web-1").host, "offline")
    manager.set_host_state(group.member("web-2").host, "unknown")  # it may well be running
    assert group.recover().ok
    assert_whole(group, ["web-2", "web-3", "web-4", "web-5"])
    assert group.recover().outcomes == ()


def test_recover_deletes_first_only_if_that_makes_room():
    group = make_group(2, scheduler=make_scheduler(2, rules=[APART]))
    group.scheduler.manager.set_host_state(group.member("web-1").host, "offline")
    group.driver.log.clear()
    result = group.recover(["web-1", "web-2"])
    assert result.failed["web-1"].startswith("there is no room for its replacement")
    assert group.driver.log == ["delete web-2", "create web-3"]


def test_resources_join_and_leave_without_the_driver():
    group = make_group(1)
    group.scheduler.place(Resource("vm:7", labels={"own": "label"}))
    before = group.scheduler.manager.resource("vm:7")
    assert group.add({"vm:7": "192.0.2.70"}).outcomes[0].status == "added"
    group.set_address("vm:7", "192.0.2.71")
    assert [m["address"] for m in group.to_dict()["members"]] == ["192.0.2.1", "192.0.2.71"]
    assert group.remove("vm:7").outcomes[0].status == "removed"
    assert group.scheduler.manager.resource("vm:7") == before
    assert group.driver.log == ["create web-1"]


def test_a_deleted_group_is_gone():
    group = make_group(2, min_size=2)
    assert group.delete().ok
    assert (group.scheduler.manager.snapshot().groups, claims(group)) == ((), [])
    with pytest.raises(InvalidInput, match="unknown group 'web'"):
        group.scale_out()


def test_parallel_calls_overlap_and_the_manager_is_free_meanwhile():
    meeting = threading.Barrier(3, timeout=20)

    class Meeting(Driver):
        def create(self, resource, host):
            group.scheduler.manager.snapshot()
            meeting.wait()
            return super().create(resource, host)

    group = make_group(driver=Meeting(), parallel=3)
    assert group.scale_out(6).ok
    assert_whole(group, [f"web-{n}" for n in range(1, 7)])


@pytest.mark.parametrize("stored", [False, True], ids=["threads", "two managers"])
def test_racing_actions_keep_to_the_limits(tmp_path, stored):
    first = make_group(max_size=5)
    schedulers = [first.scheduler] * 2
    if stored:
        save_cluster(first.scheduler.manager.snapshot(), url := f"sqlite:///{tmp_path}/s.db")
        schedulers = [Scheduler(HostManager.open(url)) for _ in range(2)]
    groups = [ScalingGroup("web", scheduler, driver=first.driver) for scheduler in schedulers]
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(groups[n % 2].scale_out) for n in range(8)]
    assert sum(isinstance(call.exception(), ActionRefused) for call in calls) == 3
    assert sorted(first.driver.log) == [f"create web-{n}" for n in range(1, 6)]
    for group in groups:
        assert_whole(group, [f"web-{n}" for n in range(1, 6)])
    for scheduler in schedulers:
        scheduler.manager.close()


def test_a_group_does_not_keep_its_manager_alive():
    manager = weakref.ref(make_group(1).scheduler.manager)
    gc.collect()
    assert manager() is None


def test_the_document_has_the_group_and_labels_its_members():
    document = make_group(1, max_size=3).scheduler.manager.snapshot().to_dict()
    demand = {"cpu": 1, "memory": 2**30}
    assert document["groups"] == [{"name": "web", "max_size": 3, "demand": demand, "serial": 1}]
    assert document["resources"][0]["labels"] == {
        "scaling_group": "web",
        "scaling_group.number": "1",
        "scaling_group.address": "192.0.2.1",
    }
    scheduler = Scheduler(HostManager(Cluster.from_dict(document)))
    again = ScalingGroup("web", scheduler, driver=Driver(), demand=DEMAND)
    assert again.scale_out().succeeded == ["web-2"]


STEP = st.tuples(
    st.sampled_from(["scale_out", "scale_in", "resize", "replace", "recover"]),
    st.integers(0, 4),
    st.sets(st.tuples(st.sampled_from(["create", "delete"]), st.integers(1, 12)), max_size=6),
)


@given(st.lists(STEP, max_size=8))
def test_whatever_fails_the_claims_match_what_runs(steps):
    group = make_group(2, scheduler=make_scheduler(3, "2GiB"), min_size=1, max_size=5)
    for action, number, faults in steps:
        group.driver.fail(*(f"{verb} web-{n}" for verb, n in faults))
        argument = group.members[:number] if action in ("replace", "recover") else number
        try:
            result = getattr(group, action)(argument)
        except PlacementError:
            pass
        else:
            for outcome in result.outcomes:
                if outcome.status != "failed":
                    assert (outcome.member in group.members) == (outcome.status == "created")
        assert_whole(group, group.members)
    group.driver.fail()
    group.recover()
    assert 1 <= group.size <= 5
    assert not any(group.member(member).problem for member in group.members)
