"""Specs, the life cycle of a binding, the chain, and the deletion policy."""

import json

import pytest

from placement_sched import Cluster, HostManager, Scheduler
from placement_sched.exceptions import InvalidInput, PluginError
from placement_sched.groups import (
    ActionFailed,
    ActionRefused,
    Policy,
    ScalingGroup,
    load_policy,
    steps,
)
from placement_sched.groups.balancer import server_name
from placement_sched.groups.schema import Key
from tests.groups.support import Driver, assert_whole, make_group, spy

HAPROXY = {"haproxy": {"socket": "admin.sock", "backend": "web"}}
OCTAVIA = {"pool": {"subnet": "a"}, "vip": {"subnet": "b"}}
SENLIN = "senlin.policy.loadbalance"


def balancing(properties, kind="load_balance"):
    return {"type": kind, "properties": properties}


def deletion(**properties):
    return load_policy({"type": "deletion", "properties": properties})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ([], "expected a mapping"),
        ({}, "type: this key is required"),
        ({"type": "deleteion"}, "type: unknown policy .* did you mean 'deletion'"),
        ({"type": "deletion", "version": 2}, "version: this release reads 1.0, 1.1, not '2'"),
        ({"type": "deletion", "propertys": {}}, "propertys: unknown key; did you mean"),
        ({"type": "deletion", "properties": {"criteria": "old"}}, "properties.criteria: 'old'"),
        ({"type": "deletion", "properties": {"grace_period": -1}}, "properties.grace_period"),
        ({"type": "deletion", "properties": {"hooks": {"type": "zaqar"}}}, "properties.hooks"),
        (balancing({"driver": "nginx"}), "properties.driver: unknown balancer driver"),
        (balancing({"driver": ["haproxy"]}), "properties.driver: expected text"),
        (balancing({"driver": "haproxy"}), "properties.haproxy.socket: this key is required"),
        (balancing({"haproxy": {"sockt": "s"}}), "haproxy.sockt: .* did you mean 'socket'"),
        (balancing({"haproxy": {"socket": "s", "backend": "a;b"}}), "properties.haproxy.backend"),
        (balancing(HAPROXY | {"pool": {"protocol_port": 70000}}), "pool.protocol_port"),
        (balancing(HAPROXY | {"pool": "web"}), "properties.pool: expected a mapping"),
        (balancing(HAPROXY | {"lb_status_timeout": 0}), "properties.lb_status_timeout"),
        (balancing(HAPROXY | {"health_monitor": {"delay": 5000}}), "delay: .* write 5000ms"),
        (balancing(HAPROXY | {"health_monitor": {"url_path": "x"}}), "health_monitor.url_path"),
        (balancing(HAPROXY | {"health_monitor": {"max_retries": 11}}), "max_retries"),
        (balancing({"vip": {"subnet": "b"}}), "properties.pool.subnet"),
        (balancing({"pool": {"subnet": "a"}}), "properties.vip.subnet"),
        (balancing(OCTAVIA | {"vip": {"subnet": "b", "address": "x"}}), "properties.vip.address"),
        # Fault 11: adopting without a pool.
        (balancing(OCTAVIA | {"loadbalancer": "lb"}), "properties.pool.id"),
        (
            balancing({"pool": {"session_persistence": {"type": "APP_COOKIE"}}}),
            "properties.pool.session_persistence.cookie_name",
        ),
        (balancing(OCTAVIA | {"octavia": {"password": "s3cret"}}), "octavia.password: unknown"),
        (balancing(OCTAVIA | {"octavia": {"endpoint": "http://a:s3cret@b"}}), "without a password"),
        (balancing(OCTAVIA | {"octavia": {"endpoint": "http://b", "cloud": "c"}}), "not both"),
    ],
)
def test_a_bad_spec_names_its_key(spec, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        load_policy(spec)
    assert "s3cret" not in str(caught.value)


def test_a_spec_that_contains_itself_is_refused():
    properties = {}
    properties["again"] = properties
    with pytest.raises(InvalidInput, match="over the limit of 8 levels"):
        load_policy({"type": "deletion", "properties": properties})


def test_a_bad_file_names_its_line(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text("type: senlin.policy.deletion\nversion: 1.0\nproperties:\n  critera: RANDOM\n")
    with pytest.raises(InvalidInput, match=r"policy.yaml: line 4: properties.critera: unknown key"):
        load_policy(path)


@pytest.mark.parametrize(
    ("kind", "given", "seconds"),
    [
        (SENLIN, {"delay": 10, "timeout": 5}, (10, 5)),
        (SENLIN, {"delay": 5000, "timeout": 500}, (5, 0.5)),
        (SENLIN, {"delay": 10000, "timeout": 5}, (10, 5)),
        (f"{SENLIN}-1.1", {"delay": 2000}, (2, 5)),
        ("load_balance", {"delay": "1500ms", "timeout": "1m"}, (1.5, 60)),
    ],
)
def test_fault_3_probe_times_are_read_in_the_unit_that_was_meant(kind, given, seconds):
    policy = load_policy(balancing(OCTAVIA | {"health_monitor": given}, kind))
    monitor = policy.properties["health_monitor"]
    assert (monitor["delay"], monitor["timeout"]) == seconds
    assert load_policy(json.loads(json.dumps(policy.to_dict()))).properties == policy.properties


def test_keys_that_haproxy_cannot_follow_are_warned_of(caplog):
    load_policy(balancing(HAPROXY | OCTAVIA | {"health_monitor": {"url_path": "/up"}}))
    assert "pool.subnet, vip.subnet, health_monitor.url_path" in caplog.text


def test_server_names_are_short_and_distinct():
    pairs = [("a", "b:c"), ("a:b", "c"), ("a", "b.3ac"), ("é" * 200, "x" * 254 + "1")]
    names = {server_name(*pair) for pair in [*pairs, ("é" * 200, "x" * 254 + "2")]}
    assert len(names) == 5 and max(map(len, names)) <= 255


def spied(size, *spies):
    group = make_group(size)
    log = group.driver.log
    for options in spies:
        group.attach(spy(log, **options))
    log.clear()
    return group, log


def test_policies_run_by_priority_around_each_step():
    group, log = spied(1, {"name": "B", "priority": 2}, {"name": "A", "priority": 1})
    group.scale_out()
    assert log == [
        "A before scale_out",
        "B before scale_out",
        "create web-2",
        "A after scale_out web-2",
        "B after scale_out web-2",
    ]
    group.detach("B")
    log.clear()
    group.replace("web-1")
    assert [line.removeprefix("A ") for line in log] == [
        "before replace web-1",
        "before scale_out",
        "create web-3",
        "after scale_out web-3",
        "before scale_in web-1",
        "delete web-1",
        "after scale_in web-1",
        "after replace web-3",
    ]


@pytest.mark.parametrize(
    ("trouble", "error"),
    [({"refuse": "scale_in"}, ActionRefused), ({"crash": "before scale_in"}, PluginError)],
)
def test_a_refusal_undoes_earlier_policies_in_reverse(trouble, error):
    first = {"name": "A", "priority": 1}
    second = {"name": "B", "priority": 2, "crash": "undo scale_in"} | trouble
    group, log = spied(1, first, second, {"name": "C", "priority": 3})
    with pytest.raises(error):
        group.scale_in()
    assert [line[:6] for line in log] == ["A befo", "B befo", "B undo", "A undo"]
    assert_whole(group, ["web-1"])


def test_a_refusal_half_way_through_a_replacement_takes_the_newcomer_back():
    group, log = spied(1, {"refuse": "scale_in"})
    with pytest.raises(ActionRefused):
        group.replace("web-1")
    assert log[-3:] == ["delete web-2", "Spy after discard web-2", "Spy undo replace web-1"]
    assert_whole(group, ["web-1"])


def test_an_error_afterwards_is_reported_and_stops_no_other_policy():
    group, log = spied(0, {"name": "A", "priority": 1, "crash": "after scale_out"}, {"name": "B"})
    result = group.scale_out()
    assert not result.ok and "policy 'A' failed: KeyError" in result.errors[0]
    assert log[-1] == "B after scale_out web-1"
    assert_whole(group, ["web-1"])


def test_a_newcomer_that_a_policy_rejects_is_discarded():
    group, log = spied(0, {"name": "A", "priority": 1, "reject": "web-1"}, {"name": "B"})
    assert group.scale_out(2).failed == {"web-1": "unwanted"}
    assert "B after scale_out web-2" in log
    assert_whole(group, ["web-2"])


def test_a_resource_that_a_policy_rejects_is_not_deleted():
    group, _ = spied(1)
    group.remove("web-1")
    group.attach(spy([], reject="web-1"))
    with pytest.raises(ActionFailed, match="web-1: unwanted"):
        group.add("web-1")
    assert (group.members, list(group.driver.running)) == ([], ["web-1"])


def test_the_life_cycle_of_a_binding():
    group, log = spied(0)
    policy = spy(log)
    group.attach(policy, enabled=False)
    group.scale_out()
    group.enable(policy)
    group.attach(policy)
    group.disable("Spy")
    assert group.policies == {"Spy": False}
    group.scale_in()
    group.enable("Spy")
    group.delete()
    assert [line.removeprefix("Spy ") for line in log] == [
        *("create web-1", "validate", "attach", "disable"),
        *("delete web-1", "enable", "detach"),
    ]


def test_a_group_takes_one_policy_of_a_type():
    group = make_group()
    group.attach(deletion())
    with pytest.raises(InvalidInput, match="has another deletion policy"):
        group.attach(deletion(criteria="OLDEST_FIRST"))


def test_data_passes_along_the_chain_and_on_to_the_scheduler(configured):
    class Avoid(Policy):
        priority, targets = 1, [("before", "scale_out")]
        schema = {"upto": Key(int, 1)}

        def before(self, binding, action):
            action.data["exclude"] = [f"node{n + 1}" for n in range(self.properties["upto"])]

    class Record(Policy):
        targets = [("after", "scale_out")]

        def after(self, binding, action):
            binding.save(seen=f"{action.cause} {len(action.data['exclude'])}")

    with pytest.raises(InvalidInput, match=r"properties.upto: invalid literal"):
        load_policy({"type": Avoid, "properties": {"upto": "x"}})
    group = make_group()
    group.attach(load_policy({"type": Avoid, "properties": {"upto": 3}}))
    group.attach(load_policy({"type": Record}))
    group.resize(2)
    assert set(group.driver.running.values()) == {"node4"}
    assert group.to_dict()["policies"][1]["data"] == {"seen": "resize 3"}


def test_a_policy_that_makes_no_sense_is_a_plugin_error():
    with pytest.raises(PluginError, match="has the target"):
        load_policy({"type": type("Typo", (Policy,), {"targets": [("before", "scale-in")]})})
    group = make_group(2)
    twice = type("Twice", (Policy,), {"choose": lambda _, binding, among, count: among[:1] * 2})
    group.attach(load_policy({"type": twice}))
    with pytest.raises(PluginError, match="did not choose 2 of its candidates"):
        group.scale_in(2)


def reopened(group, **record):
    document = group.scheduler.manager.snapshot().to_dict()
    document["groups"][0]["policies"] = [record]
    scheduler = Scheduler(HostManager(Cluster.from_dict(document)))
    return ScalingGroup("web", scheduler, driver=Driver())


def test_a_policy_may_be_written_into_the_document():
    properties = {"criteria": "OLDEST_FIRST"}
    group = reopened(make_group(3), type="senlin.policy.deletion", properties=properties)
    assert group.scale_in().succeeded == ["web-1"]
    assert group.scale_in().succeeded == ["web-2"]
    assert group.to_dict()["policies"][0]["set_up"]


def test_fault_12_a_binding_of_an_unknown_version_is_not_taken_for_detached():
    record = balancing(OCTAVIA) | {"version": "9.0", "set_up": True, "data": {"lb": "x"}}
    group = reopened(make_group(1), **record)
    for act in (group.scale_in, lambda: group.detach("load_balance")):
        with pytest.raises(InvalidInput, match=r"version \(policy 'load_balance' of group 'web'\)"):
            act()
    assert (group.members, group.policies) == (["web-1"], {"load_balance": True})


@pytest.mark.parametrize(
    ("criteria", "gone"),
    [
        ("OLDEST_FIRST", ["web-3", "web-1", "web-2"]),
        ("youngest-first", ["web-3", "web-11", "web-10"]),
        ("OLDEST_PROFILE_FIRST", ["web-3", "web-5", "web-1"]),
    ],
)
def test_deletion_criteria(criteria, gone):
    group = make_group(11)
    group.scheduler.manager.update_resource("web-3", state="stopped")
    group.scheduler.resize("web-5", {"cpu": 0.5})
    group.attach(deletion(criteria=criteria))
    assert group.scale_in(3).succeeded == gone


def test_deletion_at_random():
    group = make_group(40)
    group.attach(deletion())
    gone = group.scale_in(20).succeeded
    assert {int(member[4:]) > 20 for member in gone} == {True, False}


def test_deletion_may_wait_and_may_spare(monkeypatch):
    group, log = spied(2, {})
    monkeypatch.setattr(steps.time, "sleep", log.append)
    group.attach(deletion(grace_period="1m", destroy_after_deletion=False, criteria="OLDEST_FIRST"))
    assert group.scale_in().outcomes[0].status == "removed"
    assert log == ["Spy before scale_in web-1", 60, "Spy after scale_in web-1"]
    assert group.scheduler.manager.resource("web-1").labels == {}
