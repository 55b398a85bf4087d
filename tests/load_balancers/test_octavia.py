"""The load_balance policy against Octavia's real API and worker."""

import json
import socket
import threading

import pytest

from placement_sched import HostManager, Resource, Scheduler, load_cluster, save_cluster
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.groups import ActionFailed, ScalingGroup, load_policy
from placement_sched.load_balancers.octavia_api import OctaviaApi
from tests.groups.support import assert_whole, make_group, make_scheduler, move
from tests.services.haproxy import wait_for
from tests.services.octavia import PROJECT
from tests.services.octavia_server import NETWORK, PRIVATE, PUBLIC

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("octavia")]

SENLIN_FILE = """\
# As Senlin's users have it.
type: senlin.policy.loadbalance
version: 1.3
description: The shop's front door.
properties:
  pool:
    protocol: HTTP
    protocol_port: 8080
    subnet: private-subnet
    lb_method: LEAST_CONNECTIONS
    session_persistence:
      type: APP_COOKIE
      cookie_name: basket
  vip:
    network: public
    subnet: public-subnet
    address: 198.51.100.7
    connection_limit: 500
    protocol: HTTP
    protocol_port: 81
  health_monitor:
    type: 'HTTPS'
    delay: 5000
    timeout: 2500
    max_retries: 4
    http_method: 'PUT'
    url_path: '/ready'
    expected_codes: '200, 202'
    admin_state_up: False
  lb_status_timeout: 60
  availability_zone: east
  flavor_id: small
"""


def policy(octavia, own=None, **properties):
    base = {
        "octavia": octavia.access | {"drain_period": 0} | (own or {}),
        "pool": {"subnet": "private-subnet"},
        "vip": {"subnet": "public-subnet"},
        "lb_status_timeout": 60,
    }
    return load_policy({"type": "load_balance", "properties": base | properties})


def assert_pool(octavia, group, members):
    assert_whole(group, members)
    assert octavia.members() == {member: group.member(member).address for member in members}
    assert octavia.sql("SELECT 1 FROM member WHERE weight = 0") == []


def subset(found, **wanted):
    return {key: found[key] for key in wanted} == wanted


def offer(octavia, kind, profile_key, name):
    """Define a flavor or a zone."""
    path = f"/v2/lbaas/{kind.replace('_', '')}"
    body = {"name": "any", "provider_name": "amphora", f"{kind}_data": "{}"}
    profile = octavia.request("POST", f"{path}profiles", {profile_key: body})[profile_key]
    octavia.request("POST", f"{path}s", {kind: {"name": name, f"{kind}_profile_id": profile["id"]}})


def test_a_senlin_file_from_attach_to_detach(octavia, no_ambient_cloud, configured, tmp_path):
    """With faults 3 (milliseconds), 4 (an HTTPS monitor's path) and 16 (max_retries)."""
    offer(octavia, "flavor", "flavorprofile", "small")
    offer(octavia, "availability_zone", "availability_zone_profile", "east")
    cloud = {
        "auth_type": "admin_token",
        "auth": {"endpoint": octavia.url, "token": "s3cret-token"},
        "load_balancer_endpoint_override": octavia.url,
        "network_endpoint_override": octavia.access["network_endpoint"],
    }
    no_ambient_cloud.write_text(json.dumps({"clouds": {"test": cloud}}))
    conf = configured("placement_sched_octavia", cloud="test", project_id=PROJECT)
    (tmp_path / "lb.yaml").write_text(SENLIN_FILE)
    group = make_group(1, scheduler=make_scheduler(conf=conf))
    group.attach(load_policy(tmp_path / "lb.yaml"))

    [balancer], [listener] = octavia.list("loadbalancers"), octavia.list("listeners")
    [pool], [monitor] = octavia.list("pools"), octavia.list("healthmonitors")
    assert group.vip_address == balancer["vip_address"] == "198.51.100.7"
    assert subset(balancer, vip_subnet_id=PUBLIC, vip_network_id=NETWORK, availability_zone="east")
    assert balancer["flavor_id"] == octavia.list("flavors")[0]["id"]
    assert subset(listener, protocol_port=81, connection_limit=500, default_pool_id=pool["id"])
    assert pool["lb_algorithm"] == "LEAST_CONNECTIONS"
    assert subset(pool["session_persistence"], type="APP_COOKIE", cookie_name="basket")
    assert subset(monitor, delay=5, timeout=3, max_retries_down=4, max_retries=2)
    assert subset(monitor, url_path="/ready", http_method="PUT", expected_codes="200, 202")
    [member] = octavia.list(f"pools/{pool['id']}/members")
    assert subset(member, address="192.0.2.1", protocol_port=8080, subnet_id=PRIVATE)

    save_cluster(group.scheduler.manager.snapshot(), tmp_path / "saved.yaml")
    assert "s3cret" not in (tmp_path / "saved.yaml").read_text()
    manager = HostManager(load_cluster(tmp_path / "saved.yaml"), conf)
    group = ScalingGroup("web", Scheduler(manager), driver=group.driver)
    assert group.reconcile().outcomes == ()
    group.scale_out()
    assert_pool(octavia, group, ["web-1", "web-2"])
    group.detach("load_balance")
    assert (octavia.leftovers(), group.vip_address) == ([], None)


def test_a_provider_and_its_algorithm_reach_octavia(octavia):
    group = make_group(1)
    pool = {"subnet": "private-subnet", "protocol": "UDP", "lb_method": "SOURCE_IP_PORT"}
    vip = {"subnet": "public-subnet", "protocol": "UDP"}
    with pytest.raises(InvalidInput, match="no provider 'ovm', only amphora"):
        group.attach(policy(octavia, provider="ovm", pool=pool, vip=vip))
    group.attach(policy(octavia, provider="amphorav2", pool=pool, vip=vip))
    [balancer], [built] = octavia.list("loadbalancers"), octavia.list("pools")
    assert balancer["provider"] == "amphorav2"
    assert subset(built, lb_algorithm="SOURCE_IP_PORT", protocol="UDP")
    adopted = {"subnet": "private-subnet", "id": built["id"]}
    with pytest.raises(InvalidInput, match="has the provider 'amphorav2'"):
        group.validate(policy(octavia, provider="amphora", pool=adopted))


def test_members_come_and_go_and_each_failure_leaves_the_pool_true(octavia):
    """One balancer serves all of these, as each takes seconds to build."""
    group = make_group(2)
    manager = group.scheduler.manager
    group.attach(policy(octavia, {"drain_period": "10ms"}))

    # Faults 8 and 17: a member whose reply is lost, or that ends in ERROR, is found and removed.
    for fault, why in ((500, "HTTP 500"), ("lose", "HTTP 504"), ("break", "failed to provision")):
        with octavia.failing("POST .*/members", fault), pytest.raises(ActionFailed, match=why):
            group.scale_out()
        assert_pool(octavia, group, ["web-1", "web-2"])

    # Faults 14 and 17: the healthy one joins, though another is outside the subnet.
    group.driver.addresses["web-6"] = "203.0.113.6"
    result = group.scale_out(2)
    assert result.failed == {"web-6": "203.0.113.6 is outside the pool's subnet, 192.0.2.0/24"}
    assert_pool(octavia, group, ["web-1", "web-2", "web-7"])

    # Fault 9: when a removal fails, those that are out already go back in.
    for on, fault, skip in (
        ("PUT .*/members", 500, 1),
        ("DELETE .*/members", 500, 1),
        ("DELETE .*/members", "break", 0),
    ):
        with octavia.failing(on, fault, skip=skip), pytest.raises(ServiceError):
            group.scale_in(2)
        assert_pool(octavia, group, ["web-1", "web-2", "web-7"])

    # Fault 10: if the old member cannot be removed, the new one does not stay beside it.
    with octavia.failing("DELETE .*/members", 500), pytest.raises(ServiceError, match="HTTP 500"):
        group.recover("web-7")
    assert_pool(octavia, group, ["web-1", "web-2", "web-7"])

    # Fault 15, with a look-up that fails now and then.
    octavia.sql("UPDATE member SET operating_status = 'ERROR' WHERE name LIKE '%web-7'")
    with octavia.failing("GET .*/loadbalancers/", 503, times=2):
        assert group.recover().ok
    move(group, "web-1")
    assert_pool(octavia, group, ["web-1", "web-2", "web-9"])

    group.driver.running["old"] = group.scheduler.place(Resource("old")).host
    assert group.add({"old": "192.0.2.200"}).ok
    assert_pool(octavia, group, ["web-1", "web-2", "web-9", "old"])
    assert group.reconcile().outcomes == ()  # four members take two pages
    assert group.remove("old").ok
    assert "old" not in octavia.members() and manager.resource("old").labels == {}

    # A detach that fails keeps the policy, so that it can be repeated.
    for fault in (500, "break"):
        with octavia.failing("DELETE .*/loadbalancers", fault), pytest.raises(ServiceError):
            group.detach("load_balance")
        assert group.policies == {"load_balance": True}
    group.detach("load_balance")
    assert octavia.leftovers() == []


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        ("loadbalancers", 403),
        ("loadbalancers", "lose"),
        ("loadbalancers", "break"),
        ("pools", 400),
        ("listeners", "lose"),
        ("listeners", "break"),
        ("healthmonitors", 400),
        ("members", 409),
    ],
)
def test_faults_1_2_and_7_a_failed_build_leaks_nothing(octavia, step, fault):
    group = make_group(1)
    before = group.scheduler.manager.snapshot()
    # An hour: a balancer in ERROR must not be waited for.
    spec = policy(octavia, health_monitor={"type": "TCP", "url_path": "/"}, lb_status_timeout=3600)
    expected = "ERROR" if fault == "break" else "injected"
    with octavia.failing(f"POST .*/{step}$", fault), pytest.raises(ServiceError, match=expected):
        group.attach(spec)
    assert (octavia.leftovers(), group.scheduler.manager.snapshot()) == ([], before)


def test_a_build_that_cannot_be_cleared_up_is_remembered(octavia):
    group = make_group()
    steps = "POST .*/pools|DELETE .*/loadbalancers"
    with octavia.failing(steps, 500, times=2), pytest.raises(ServiceError) as caught:
        group.attach(policy(octavia))
    assert "could not create the pool" in str(caught.value)
    assert "detach 'load_balance' later" in caught.value.__notes__[0]
    assert group.policies == {"load_balance": False}
    group.detach("load_balance")
    assert (octavia.leftovers(), group.policies) == ([], {})


def test_an_adopted_pool_keeps_what_is_not_ours(octavia):
    balancer = octavia.change(
        "POST", "loadbalancers", name="shared", vip_subnet_id=PUBLIC, project_id=PROJECT
    )
    pool = octavia.change(
        "POST", "pools", loadbalancer_id=balancer["id"], protocol="TCP", lb_algorithm="SOURCE_IP"
    )
    members = f"pools/{pool['id']}/members"
    # It has no name, as Octavia allows.
    octavia.change("POST", members, address="192.0.2.99", protocol_port=80)
    theirs = octavia.leftovers()
    group, own = make_group(2), {"network_endpoint": None}
    adopted = {"id": pool["id"], "subnet": PRIVATE}
    for wrong, message in (
        ({"loadbalancer": "other"}, "properties.loadbalancer: pool .* not 'other'"),
        ({"health_monitor": {"id": "x"}}, "properties.health_monitor.id: .* no monitor 'x'"),
    ):
        with pytest.raises(InvalidInput, match=message):
            group.attach(policy(octavia, own, pool=adopted, **wrong))

    # Fault 1.
    spec = policy(octavia, own, loadbalancer="shared", pool=adopted)
    with octavia.failing("POST .*/members", 500, skip=1), pytest.raises(ServiceError):
        group.attach(spec)
    assert (octavia.leftovers(), group.policies) == (theirs, {})

    # A balancer that stays busy is a time-out; one that is busy for a while is waited for.
    status = "UPDATE load_balancer SET provisioning_status = ? WHERE name = 'shared'"
    octavia.sql(status, "PENDING_UPDATE")
    api = OctaviaApi({"cloud": None} | octavia.access, 60)
    api.timeout = 0.1
    with pytest.raises(ServiceError, match=r"timed out after 0.1 s: .* is still PENDING_UPDATE"):
        api.wait_active(balancer["id"])
    threading.Timer(1, octavia.sql, [status, "ACTIVE"]).start()
    group.attach(spec)
    assert group.vip_address == octavia.list("loadbalancers")[0]["vip_address"]
    assert octavia.members().keys() == {"", "web-1", "web-2"}
    assert group.reconcile().outcomes == ()
    group.detach(spec)
    assert octavia.leftovers() == theirs


def test_fault_11_and_reconcile(octavia):
    group = make_group(2)
    group.attach(policy(octavia, {"wait_online": False}, health_monitor={}), enabled=False)
    assert (octavia.leftovers(), group.vip_address) == ([], None)
    group.enable("load_balance")
    whole = sorted(octavia.leftovers())
    [pool], [listener] = octavia.list("pools"), octavia.list("listeners")
    path = f"pools/{pool['id']}"
    first, second = octavia.list(f"{path}/members")
    octavia.change("DELETE", f"{path}/members/{first['id']}")
    octavia.change("PUT", f"{path}/members/{second['id']}", weight=0)
    octavia.change("PUT", path, lb_algorithm="SOURCE_IP")
    octavia.change("DELETE", f"listeners/{listener['id']}")
    assert sorted(group.reconcile().succeeded) == ["web-1", "web-2"]
    assert sorted(octavia.leftovers()) == whole
    assert octavia.list("pools")[0]["lb_algorithm"] == "ROUND_ROBIN"
    assert_pool(octavia, group, ["web-1", "web-2"])

    octavia.clear()
    with pytest.raises(ServiceError, match="DELETED"):
        group.scale_out()
    assert group.reconcile().ok
    assert sorted(octavia.leftovers()) == whole


def test_fault_17_the_old_member_stays_until_the_new_one_is_online(octavia):
    group = make_group()
    group.attach(policy(octavia, health_monitor={"type": "TCP"}))
    action = threading.Thread(target=group.scale_out)
    action.start()
    wait_for(lambda: octavia.sql("SELECT 1 FROM member WHERE provisioning_status = 'ACTIVE'"), 60)
    action.join(1)
    assert action.is_alive()
    octavia.sql("UPDATE member SET operating_status = 'ONLINE'")
    action.join()
    assert_pool(octavia, group, ["web-1"])


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"pool": {"subnet": "nope"}}, "properties.pool.subnet: there is no subnet 'nope'"),
        ({"vip": {"network": "nope"}}, "properties.vip.network: there is no network 'nope'"),
        ({"vip": {"subnet": PUBLIC, "address": "192.0.2.1"}}, "properties.vip.address: .* outside"),
        ({"flavor_id": "nope"}, "properties.flavor_id: there is no flavor 'nope'"),
        ({"availability_zone": "nope"}, "properties.availability_zone: there is no"),
        ({"pool": {"subnet": PRIVATE, "id": "nope"}}, "properties.pool.id: there is no pool"),
        ({"own": {"network_endpoint": None}}, "properties.pool.subnet: .* give the id"),
        ({"own": {"cloud": "nope", "endpoint": None}}, "cloud 'nope'"),
    ],
)
def test_a_spec_is_checked_against_the_services(octavia, properties, message):
    group = make_group()
    with pytest.raises(InvalidInput, match=message):
        group.attach(policy(octavia, **properties))
    assert (octavia.leftovers(), group.policies) == ([], {})


def spec_for(own):
    properties = {"pool": {"subnet": PRIVATE}, "vip": {"subnet": PUBLIC}, "lb_status_timeout": 0.2}
    return load_policy({"type": "load_balance", "properties": properties | {"octavia": own}})


def test_no_cloud_is_used_unless_it_is_named(no_ambient_cloud, monkeypatch):
    monkeypatch.setenv("OS_CLOUD", "test")
    with pytest.raises(InvalidInput, match=r"properties.octavia: set either cloud or endpoint"):
        make_group().attach(spec_for({}))


@pytest.mark.parametrize("listens", [True, False], ids=["silent", "closed"])
def test_an_unreachable_octavia_is_a_clear_error(no_ambient_cloud, listens):
    pytest.importorskip("openstack")
    group = make_group()
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listens:
            ours.listen()
        url = f"http://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(ServiceError, match=rf"Octavia \({url}\) could not .* after 0.2 s"):
            group.attach(spec_for({"endpoint": url}))
    assert group.policies == {}
