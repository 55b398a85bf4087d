"""The load_balance policy against a real HAProxy, which retries nothing."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from placement_sched import HostManager, Resource, Scheduler, load_cluster, save_cluster
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.groups import ActionFailed, ActionRefused, ScalingGroup, load_policy
from placement_sched.load_balancers import haproxy as driver_module
from placement_sched.load_balancers.haproxy_socket import RuntimeSocket
from placement_sched.planning import apply, evacuate
from tests.groups.support import DEMAND, Driver, claims, make_group, make_scheduler, move, spy
from tests.services.haproxy import running_haproxy, wait_for

pytestmark = pytest.mark.slow

UNCHECKED = {"admin_state_up": False}


def policy(haproxy, port=80, own=None, **properties):
    own = {"socket": haproxy.socket, "backend": "web"} | (own or {})
    base = {"haproxy": own, "pool": {"protocol_port": port}, "lb_status_timeout": 20}
    return load_policy({"type": "load_balance", "properties": base | properties})


@pytest.fixture
def balanced(haproxy, web_driver):
    def make(size, own=None, **properties):
        group = make_group(size, driver=web_driver)
        group.attach(policy(haproxy, web_driver.port, own, **properties))
        return group

    return make


def assert_serving(haproxy, group):
    assert haproxy.states() == dict.fromkeys(group.members, "UP")
    assert claims(group) == sorted(group.driver.servers) == sorted(group.members)


def failures(answers):
    return {answer: count for answer, count in answers.items() if answer.startswith("failed")}


def test_the_shortest_spec_works(haproxy, web_driver):
    group = ScalingGroup("web", make_scheduler(), demand=DEMAND, driver=web_driver)
    properties = {
        "driver": "haproxy",
        "haproxy": {"socket": haproxy.socket, "backend": "web"},
        "pool": {"protocol_port": web_driver.port},
    }
    group.attach(load_policy({"type": "load_balance", "properties": properties}))
    group.scale_out(3)
    group.scale_in(1)
    group.replace(group.members[0])
    assert {haproxy.get() for _ in range(4)} == {(200, "web-2"), (200, "web-4")}
    assert_serving(haproxy, group)


def test_no_request_fails_under_load(haproxy, web_driver, balanced):
    group = balanced(1)
    web_driver.boot = 0.15
    with haproxy.load() as answers:
        group.replace("web-1")
        group.scale_out(3)
        group.scale_in(1)
        group.replace(group.members)
        with ThreadPoolExecutor(3) as wave:
            list(wave.map(lambda member: move(group, member), group.members))
        move(group, group.members[0], "migrate")
        group.resize(2)
    assert failures(answers) == {}
    assert {"web-1", "web-2", *group.members} <= answers.keys()
    assert_serving(haproxy, group)
    group.delete()
    assert (haproxy.states(), web_driver.servers, claims(group)) == ({}, {}, [])


def test_an_applied_evacuation_restarts_members_with_no_request_lost(haproxy, web_driver):
    group = make_group(driver=web_driver, live_migration=False)
    manager = group.scheduler.manager
    group.attach(policy(haproxy, web_driver.port))
    for state, count in (("maintenance", 3), ("online", 0)):  # all of them on node1
        for host in ("node2", "node3", "node4"):
            manager.set_host_state(host, state)
        group.scale_out(count)
    plan = evacuate(group.scheduler, ["node1"])
    assert [(each.wave, each.mode) for each in plan.moves] == [(1, "relocate")] * 3
    with haproxy.load() as answers:
        assert apply(plan, group.scheduler, web_driver).status == "complete"
    assert failures(answers) == {}
    assert "node1" not in {group.member(member).host for member in group.members}
    assert_serving(haproxy, group)


def test_the_load_does_notice_a_member_that_is_not_drained(haproxy, balanced):
    group = balanced(2)
    group.disable("load_balance")
    with haproxy.load() as answers:
        group.scale_in()
    assert failures(answers)
    group.enable("load_balance")
    assert_serving(haproxy, group)


def test_a_replacement_that_never_serves_is_discarded(haproxy, web_driver, balanced):
    group = balanced(1, lb_status_timeout=1.5)
    web_driver.boot = 3600
    with haproxy.load() as answers, pytest.raises(ActionFailed, match=r"web-2: timed out.*Layer7"):
        group.replace("web-1")
    assert answers.keys() == {"web-1"}
    assert_serving(haproxy, group)


def hold_a_request(haproxy, pool):
    """Returns the request, and the member that has it."""
    held = pool.submit(haproxy.get, "/hold")
    wait_for(lambda: any(row["scur"] != "0" for row in haproxy.rows().values()))
    busy = [name for name, row in haproxy.rows().items() if row["scur"] != "0"]
    return held, busy[0].rpartition(":")[2]


def test_a_drain_waits_for_the_last_request(haproxy, web_driver, balanced):
    group = balanced(2)
    with ThreadPoolExecutor(2) as pool:
        held, busy = hold_a_request(haproxy, pool)
        removal = pool.submit(group.remove, busy, destroy=True)
        wait_for(lambda: haproxy.states()[busy] == "DRAIN")
        # Meanwhile the manager is free.
        group.scheduler.place(Resource("other"))
        assert busy in web_driver.servers
        web_driver.release.set()
        assert (held.result(), removal.result().succeeded) == ((200, busy), [busy])


def test_fault_9_a_drain_that_times_out_puts_every_member_back(haproxy, web_driver, balanced):
    group = balanced(2, {"drain_timeout": "200ms"})
    with ThreadPoolExecutor(1) as pool:
        held, busy = hold_a_request(haproxy, pool)
        with pytest.raises(ServiceError, match=f"timed out after 0.2 s .* group:web:{busy} to end"):
            group.scale_in(2)
        web_driver.release.set()
        assert held.result() == (200, busy)
    assert group.size == 2
    assert_serving(haproxy, group)


def test_a_drain_that_times_out_may_close_connections(haproxy, balanced):
    group = balanced(2, {"drain_timeout": "100ms", "on_drain_timeout": "close"})
    with ThreadPoolExecutor(1) as pool:
        held, busy = hold_a_request(haproxy, pool)
        assert group.remove(busy, destroy=True).ok
        assert held.exception() or held.result()[0] != 200
    assert_serving(haproxy, group)


def test_a_later_refusal_or_a_failed_move_puts_the_member_back(haproxy, balanced, monkeypatch):
    group = balanced(2)
    group.attach(spy([], priority=900, refuse="scale_in"))
    monkeypatch.setattr(group.driver, "move", lambda *_: 1 / 0)
    with haproxy.load() as answers:
        with pytest.raises(ActionRefused):
            group.scale_in()
        with pytest.raises(ZeroDivisionError):
            move(group, "web-1")
    assert failures(answers) == {}
    assert_serving(haproxy, group)


def test_a_slow_restart_is_reported_and_joins_by_itself(haproxy, web_driver, balanced):
    group = balanced(2, lb_status_timeout=1.5)
    web_driver.boot = 3600
    with haproxy.load() as answers:
        with pytest.raises(ActionFailed, match="move of group 'web' failed: web-1: timed out"):
            move(group, "web-1")
        assert haproxy.states()["web-1"] == "DOWN"
        web_driver.servers["web-1"].ready_at = 0
        wait_for(lambda: haproxy.states()["web-1"] == "UP")
    assert failures(answers) == {}


def test_min_serving_refuses_an_outage(haproxy, balanced):
    group = balanced(1, min_serving=1)
    for act in (lambda: move(group, "web-1"), group.scale_in):
        with pytest.raises(ActionRefused, match="would have 0 members serving"):
            act()
    assert group.replace("web-1").ok
    assert_serving(haproxy, group)


@pytest.mark.parametrize("then", ["reconcile", "scale_out", "scale_in"])
def test_members_come_back_after_a_reload(haproxy, balanced, then):
    group = balanced(3)
    haproxy.reload()
    assert haproxy.states() == {}
    assert getattr(group, then)().ok
    assert_serving(haproxy, group)


@pytest.mark.parametrize("first", ["reconcile", "scale_out"])
def test_a_member_that_was_moving_during_a_reload_comes_back_later(haproxy, balanced, first):
    group = balanced(2)
    group.scheduler.move("web-1")
    haproxy.reload()
    getattr(group, first)()
    group.scheduler.manager.finish_move("web-1")
    group.scale_out()
    assert_serving(haproxy, group)


def test_a_backend_named_like_a_frontend_and_without_httpchk(web_driver):
    twins = "frontend twin\n bind {folder}/twin\nbackend twin\n balance roundrobin\n"
    with running_haproxy(twins) as haproxy:
        group = make_group(2, driver=web_driver)
        group.attach(policy(haproxy, web_driver.port, {"backend": "twin"}))
        assert group.replace("web-1").ok
        assert group.reconcile().outcomes == ()
        states = haproxy.ask("show servers state twin").splitlines()[2:]
    assert [line.split()[3] for line in states] == ["group:web:web-2", "group:web:web-3"]


def test_reconcile_repairs_drift_and_spares_others_servers(haproxy, web_driver, balanced):
    group = balanced(5)
    for command in (
        "set server web/group:web:web-1 state maint",
        f"set server web/group:web:web-2 addr {group.member('web-5').address}",
        "set server web/group:web:web-3 weight 0",
        f"add server web/group:web:web-77 127.0.0.1:{haproxy.port}",
        f"add server web/group:web2:web2-1 127.0.0.1:{haproxy.port}",
    ):
        haproxy.ask(command)
    group.scheduler.manager.update_resource("web-4", state="stopped")
    assert {o.member: o.status for o in group.reconcile().outcomes} == {
        **dict.fromkeys(["web-1", "web-2", "web-3"], "restored"),
        **dict.fromkeys(["web-4", "group:web:web-77"], "removed"),
    }
    assert {haproxy.get()[1] for _ in range(8)} == {"web-1", "web-2", "web-3", "web-5"}
    assert group.reconcile().outcomes == ()
    group.detach("load_balance")
    assert haproxy.states() == {"web2-1": "MAINT"}


def test_fault_15_recover_swaps_members_that_fail_their_check(haproxy, web_driver, balanced):
    group = balanced(3, health_monitor={"type": "HTTP", "delay": "500ms", "max_retries": 2})
    web_driver.servers["web-2"].ready_at = time.monotonic() + 3600
    group.scheduler.manager.update_resource("web-3", state="stopped")
    wait_for(lambda: haproxy.states()["web-2"] == "DOWN")
    assert group.recover().ok
    assert group.members == ["web-1", "web-4", "web-5"]
    assert_serving(haproxy, group)


def test_faults_5_6_and_13_the_pool_loses_exactly_those_that_go(haproxy, balanced):
    group = balanced(6)
    group.scale_in(3)
    group.replace("web-2")
    group.update(min_size=3)
    with pytest.raises(ActionRefused, match="min_size"):
        group.scale_in()
    assert group.members == ["web-1", "web-3", "web-7"]
    assert_serving(haproxy, group)


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster.json", "sqlite"])
def test_a_saved_group_goes_on_balancing(haproxy, web_driver, balanced, tmp_path, name):
    saved = balanced(2, vip={"address": "192.0.2.80"}).scheduler.manager.snapshot()
    place = f"sqlite:///{tmp_path}/state.db" if name == "sqlite" else tmp_path / name
    save_cluster(saved, place)
    assert load_cluster(place).groups == saved.groups
    with (
        HostManager.open(place) if name == "sqlite" else HostManager(load_cluster(place)) as manager
    ):
        group = ScalingGroup("web", Scheduler(manager), driver=web_driver)
        group.replace("web-1")
        assert (group.members, group.vip_address) == (["web-2", "web-3"], "192.0.2.80")
        assert_serving(haproxy, group)


def test_names_and_addresses_cannot_carry_a_command(haproxy):
    name = "a b;disable server mixed/static\nshow é/#"
    driver = Driver()
    driver.addresses = {
        f"{name}-1": "127.0.0.2;disable server mixed/static",
        f"{name}-2": "::1%x;disable server mixed/static",
        f"{name}-3": "127.0.0.2:80 backup",
        f"{name}-4": "127.0.0.2:81",
        f"{name}-5": "[::1]:82",
    }
    group = make_group(name=name, driver=driver)
    group.attach(policy(haproxy, own={"backend": "mixed"}, health_monitor=UNCHECKED))
    result = group.scale_out(5)
    assert [why.endswith("is not an IP address") for why in result.failed.values()] == [True] * 3
    rows = haproxy.rows("mixed")
    assert [row["addr"] for row in rows.values()][1:] == ["127.0.0.2:81", "[::1]:82"]
    assert group.reconcile().outcomes == ()
    group.delete()
    assert (haproxy.states("mixed"), driver.running) == ({"static": "no"}, {})
    with pytest.raises(InvalidInput, match="cannot be part of an HAProxy command"):
        RuntimeSocket(haproxy.socket, 1).ask("show", "info;show")


@pytest.mark.parametrize("collide", [False, True])
def test_a_large_change_over_tcp_and_with_clashing_ids(haproxy, monkeypatch, collide):
    if collide:
        monkeypatch.setattr(driver_module, "_numeric_id", lambda name: 7)
    driver = Driver()
    driver.addresses = {f"web-{n}": f"127.0.0.{n}" for n in range(1, 21)}
    group = make_group(driver=driver)
    own = {"socket": f"127.0.0.1:{haproxy.tcp_port}", "weight": 5, "maxconn": 9}
    group.attach(policy(haproxy, own=own, health_monitor=UNCHECKED))
    assert group.scale_out(20).ok and group.scale_in(2).ok
    assert [(row["weight"], row["slim"]) for row in haproxy.rows().values()] == [("5", "9")] * 18


@pytest.mark.parametrize(
    ("own", "pool", "message"),
    [
        ({"backend": "wbe"}, {}, r"properties.haproxy.backend: .* no backend 'wbe' .*web, mixed"),
        ({"backend": "fixed"}, {}, "properties.haproxy.backend: 'balance static-rr'"),
        ({"backend": "hashed"}, {}, "properties.haproxy.backend: 'balance source' .*consistent"),
        ({"socket": "operator"}, {}, "properties.haproxy.socket: .* needs level admin"),
        ({}, {"lb_method": "SOURCE_IP"}, "properties.pool.lb_method: .* 'balance roundrobin'"),
    ],
)
def test_a_spec_is_checked_against_haproxy(haproxy, monkeypatch, own, pool, message):
    monkeypatch.chdir(haproxy.folder)
    group = make_group()
    for check in (group.validate, group.attach):
        with pytest.raises(InvalidInput, match=message):
            check(policy(haproxy, own=own, pool=pool))
    assert group.policies == {}


def test_fault_1_a_failed_attach_leaves_no_server(haproxy, web_driver):
    group = make_group(2, driver=web_driver)
    web_driver.servers["web-2"].ready_at = time.monotonic() + 3600
    before = group.scheduler.manager.snapshot()
    with pytest.raises(ServiceError, match="web-2: timed out"):
        group.attach(policy(haproxy, web_driver.port, lb_status_timeout=0.5))
    assert (haproxy.states(), group.scheduler.manager.snapshot()) == ({}, before)


def test_nothing_changes_while_haproxy_is_away(haproxy, web_driver):
    group = make_group(1, driver=web_driver)
    group.attach(policy(haproxy, health_monitor=UNCHECKED, lb_status_timeout=0.5))
    before = group.scheduler.manager.snapshot()
    haproxy.stop()
    for act in (group.scale_out, group.scale_in, lambda: group.detach("load_balance")):
        with pytest.raises(ServiceError, match=r"cannot reach HAProxy at .*timed out after 0.5 s"):
            act()
    assert (group.scheduler.manager.snapshot(), list(web_driver.servers)) == (before, ["web-1"])
    group.detach("load_balance", force=True)
    assert group.policies == {}


def test_a_socket_that_never_answers_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        link = RuntimeSocket(f"127.0.0.1:{silent.getsockname()[1]}", 0.1)
        with pytest.raises(ServiceError, match=r"timed out after 0.1 s: show info"):
            link.ask("show", "info")


@pytest.mark.parametrize(
    "part",
    [
        {"pool": {"lb_method": "SOURCE_IP_PORT"}},
        {"pool": {"protocol": "UDP"}},
        {"health_monitor": {"type": "UDP-CONNECT"}},
    ],
    ids=str,
)
def test_what_only_octavia_can_do_is_refused(part):
    properties = {"haproxy": {"socket": "admin.sock", "backend": "web"}, **part}
    with pytest.raises(InvalidInput, match="is for Octavia"):
        load_policy({"type": "load_balance", "properties": properties})
