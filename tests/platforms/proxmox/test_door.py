"""What the driver tells of the cluster and its nodes, and how it reaches them."""

import json
import shlex
import sys

import pytest

from placement_sched import Resource, load_cluster
from placement_sched.drivers import load_driver
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.testing import check_driver
from tests.services.proxmox_routes import answer

SECTION = "placement_sched_proxmox"


@pytest.fixture
def driver(proxmox, pve):
    return load_driver("proxmox", cluster=proxmox.url)


@pytest.mark.parametrize("ha", [False, True], ids=["plain", "HA"])
def test_the_driver_keeps_the_contract(proxmox, pve, configured, ha):
    pve.add_guest("vm:100", "a", ha=ha)
    conf = configured(SECTION, node_shell=proxmox.shell)
    check_driver(load_driver("proxmox", conf, cluster=proxmox.url))
    assert ("arrived", "vm:100") in pve.history
    assert (pve.where("vm:100"), pve.maintenance) == ("a", set())


def test_maintenance_mode_needs_a_shell(proxmox, pve, driver, configured):
    assert driver.close_host is None
    conf = configured(SECTION, node_shell=proxmox.shell)
    closer = load_driver("proxmox", conf, cluster=proxmox.url)
    for call, state in ((closer.close_host, "maintenance"), (closer.reopen_host, "online")):
        call("b")
        assert closer.observe().hosts[1].state == state
    with pytest.raises(InvalidInput, match="not a plain name"):
        closer.close_host("b; reboot")
    failing = f"{shlex.quote(sys.executable)} -c 'exit(\"no route\")'"
    with pytest.raises(ServiceError, match="node_shell exited with 1: no route"):
        load_driver("proxmox", configured(SECTION, node_shell=failing)).close_host("b")


def test_the_identity_is_that_of_the_cluster(proxmox, pve, driver):
    with proxmox.on_node("b").running() as other:
        assert load_driver("proxmox", cluster=other.url).identity() == driver.identity()
    first, pve.ca_fingerprint = driver.identity(), "77:" * 31 + "02"
    assert first.startswith("lab-")
    assert driver.identity() != first  # another cluster of the same name


@pytest.mark.parametrize("whole", [False, True], ids=["hosts", "whole URLs"])
def test_the_next_address_is_tried(proxmox, pve, whole):
    pve.add_guest("vm:100", "b")
    with proxmox.on_node("a").running() as first, proxmox.on_node("b").running() as second:
        url = f"{first.url},{second.url if whole else second.url.partition('://')[2]}"
        driver = load_driver("proxmox", cluster=url)
        assert (len(driver.observe().hosts), second.requests) == (3, [])
        pve.power_off("a")
        driver.move(Resource("vm:100"), "b", "c", "migrate")
        assert (pve.where("vm:100"), first.posts, len(second.posts)) == ("c", [], 1)
        pve.power_off("b")
        with pytest.raises(ServiceError, match=f"{first.server_port}.*{second.server_port}"):
            load_cluster(url)


def test_a_node_without_quorum_is_passed_over(proxmox, pve):
    with proxmox.on_node("a").running() as alone:
        body = b'{"data": {"manager_status": {}, "quorum": {"quorate": ""}}}'
        alone.fail("manager_status", (200, "OK", body))
        assert not load_cluster(alone.url).quorum.quorate
        assert load_cluster(f"{alone.url},{proxmox.url}").quorum.quorate


def test_a_node_is_online_before_it_answers(pve, driver):
    pve.add_guest("vm:100", "a", status="stopped")
    pve.power_off("a")
    pve.power_on("a", looks=12)
    assert (driver.observe().hosts[0].state, driver.host_answers("a")) == ("online", False)
    driver.start(Resource("vm:100"))
    assert (pve.is_running("vm:100"), driver.host_answers("a")) == (True, True)


def test_a_drain_that_ha_keeps_failing_at_is_noticed(pve, driver):
    pve.mappings["pci"] = [{"id": "gpu", "map": [f"node={node}" for node in "abc"]}]
    pve.add_guest("vm:100", "a", ha=True, config={"hostpci0": "mapping=gpu"})
    pve.add_guest("vm:101", "a", ha=True)
    pve.set_maintenance("a")
    [cause] = [driver.drain_failures("a") for _ in range(8)][-1]
    assert "to move vm:100: can't live migrate running VM with the mapped device gpu" in cause


def flagged(code):
    body = '{"data": {"health": {"status": "HEALTH_WARN", "checks": {"%s": {}}}}}' % code  # noqa: UP031
    return lambda server: server.fail("ceph/status", (200, "OK", body.encode()))


NO_CEPH_HERE = (500, "binary not installed: /usr/bin/ceph-mon", b"")
CEPH = {
    "one node": ("a", lambda s: None, None),
    "two at once": ("ab", lambda s: None, "ceph_nodes_at_once is 1"),
    "beside one without Ceph": ("ad", lambda s: None, None),
    "it still recovers": ("a", lambda s: s.model.ceph_behind.add("b"), "has not recovered"),
    "which spares other nodes": ("d", lambda s: s.model.ceph_behind.add("b"), None),
    "noout": ("a", flagged("OSDMAP_FLAGS"), None),
    "a monitor is down": ("a", flagged("MON_DOWN"), "MON_DOWN"),
    "no copy to spare": ("a", lambda s: s.model.ceph_pool.update(size=2), "min_size"),
    "two monitors": ("a", lambda s: s.model.ceph_nodes.pop(), "no majority"),
    "no Ceph": ("ab", lambda s: s.model.ceph_nodes.clear(), None),
    "none on our node": ("ab", lambda s: s.fail("cluster/ceph/status", NO_CEPH_HERE), "at_once"),
    "it cannot be read": ("a", lambda s: s.fail("/ceph/", (500, "timeout", b"")), "cannot be read"),
}


@pytest.mark.parametrize(("names", "change", "words"), CEPH.values(), ids=CEPH)
def test_whether_ceph_can_spare_nodes(proxmox, pve, driver, names, change, words):
    pve.add_nodes("d")
    pve.ceph_nodes = list("abc")
    change(proxmox)
    found = "; ".join(driver.obstacles_to_downtime(list(names)))
    assert words in found if words else found == ""


def test_where_ceph_runs_is_a_fact_of_the_platform(pve, driver):
    pve.add_nodes("d", "e")
    pve.ceph_nodes = list("abcd")
    facts = {key: text for key, text in driver.observe().platform.facts.items() if "ceph" in key}
    assert facts == {f"ceph.{n}": "osd,mon" for n in "abc"} | {"ceph.d": "osd", "ceph.spare": "1"}


POOLS = {
    "the default": ({}, "unsafe"),
    "a rule for a class of disks": ({"crush_rule_name": "ssd"}, "unsafe"),
    "four copies": ({"size": 4}, "safe"),
    "a rule that spreads them over rooms": ({"crush_rule_name": "stretched"}, "safe"),
}


@pytest.mark.parametrize(("pool", "status"), POOLS.values(), ids=POOLS)
def test_a_pool_must_outlast_two_nodes_in_a_folder_too(proxmox, pve, cli, folder, pool, status):
    pve.add_nodes("d", "e")
    pve.ceph_nodes = list("abcde")
    pve.ceph_pool |= pool
    path = folder([*pve.nodes.values(), *pve.storages])
    (path / "ceph").mkdir()
    for part, place in (("metadata", "cluster"), ("pool", "nodes/a"), ("crush", "nodes/a")):
        saved = json.dumps(answer(pve, "GET", f"/{place}/ceph/{part}", {}))
        (path / "ceph" / f"{part}.json").write_text(saved)
    for source in (proxmox.url, path):
        assert cli("failover", source, "d", "e", "--format", "json").json["status"] == status


def test_ceph_is_found_through_a_node_that_does_not_run_it(proxmox, pve, cli):
    pve.add_nodes("d", "e")
    pve.ceph_nodes = list("cde")
    proxmox.fail("cluster/ceph/status", NO_CEPH_HERE)
    done = cli("resilience", proxmox.url, "--lose", 2)
    assert "below min_size without d, e" in done.out
    assert "the storage itself needs more copies" in done.out


def test_its_words(proxmox, pve, cli, tmp_path):
    placed = cli("place", proxmox.url, "--cpu", "1", "--label", "tag.plb_pin_b=true")
    assert (placed.out + placed.err).count("binds only guests that exist") == 1
    pve.add_guest("vm:100", "a")
    (plan := tmp_path / "plan.json").write_text(
        cli("evacuate", proxmox.url, "a", "--format", "json").out
    )
    done = cli("apply", proxmox.url, plan, "--execute")
    assert "ha-manager crm-command node-maintenance enable a" in done.out + done.err


@pytest.mark.parametrize("site", [None, "hosts: [{name: spare, state: offline}]"])
@pytest.mark.parametrize("looks", [0, 40], ids=["just now", "long ago"])
def test_a_node_that_is_off_spoils_no_other(proxmox, pve, cli, tmp_path, site, looks):
    pve.add_nodes("spare")
    pve.votes["spare"] = 0
    pve.add_guest("vm:900", "spare", status="stopped")
    pve.add_guest("vm:100", "a")
    pve.power_off("spare")
    for _ in range(looks):
        pve.step()
    (path := tmp_path / "site.yaml").write_text(site or "{}")
    flags = ["--site", path, "--format", "json"]
    assert cli("show", proxmox.url, *flags).json["hosts"][3]["state"] == (
        "offline" if site else "unknown"
    )
    assert cli("headroom", proxmox.url, "--memory", "8G", *flags).json["count"] > 10
    assert cli("maintain", proxmox.url, "a", *flags).json["status"] == "complete"


def test_the_site_file_cannot_switch_off_a_node_that_is_up(
    proxmox, pve, configured, tmp_path, caplog
):
    (site := tmp_path / "site.yaml").write_text("hosts: [{name: a, state: offline}]")
    assert load_cluster(proxmox.url, configured(site_file=site)).hosts[0].state == "online"
    assert "line 1: hosts[0].state: a is up" in caplog.text
