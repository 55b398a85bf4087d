"""With failback on, HA keeps a guest on the online nodes of highest priority."""

import pytest

from placement_sched import (
    Cluster,
    Host,
    HostAffinity,
    HostManager,
    Resource,
    Scheduler,
    load_cluster,
    save_cluster,
)
from placement_sched.drivers import MoveFailed, load_driver
from placement_sched.planning import evacuate, resilience
from tests.platforms.proxmox.rows import NODES, guest_row, targets

CASES = {
    "one preferred node": ({"nodes": "a:2,b:1"}, {}, "", ""),
    "a strict rule with priorities": ({"nodes": "a:2,b:1", "strict": 1}, {}, "", ""),
    "two preferred nodes": ({"nodes": "a,c"}, {}, "", "c"),
    "a node to avoid": ({"nodes": "c", "affinity": "negative"}, {}, "", "b"),
    "failback off": ({"nodes": "a:2,b:1"}, {"failback": 0}, "", "bc"),
    "the preferred node is closed": ({"nodes": "c:2,a:1,b:1"}, {}, "c", "b"),
    "all listed nodes are closed": ({"nodes": "c"}, {}, "c", "b"),
}


@pytest.mark.parametrize(("rule", "ha", "closed", "allowed"), CASES.values(), ids=CASES)
def test_we_allow_what_ha_allows(proxmox, pve, rule, ha, closed, allowed):
    pve.add_guest("vm:100", "a", ha={"state": "started"} | ha)
    pve.add_rule("home", "node-affinity", resources="vm:100", **rule)
    pve.maintenance = set(closed)
    assert "".join(node for node in "bc" if not pve.ha_blockers("vm:100", node)) == allowed
    assert targets(load_cluster(proxmox.url), "vm:100") == allowed


@pytest.fixture
def at_home(pve):
    pve.add_guest("vm:100", "a", ha=True)
    pve.add_rule("home", "node-affinity", resources="vm:100", nodes="a:2,b:1")
    return pve


def test_a_stranded_guest_names_the_remedies_and_still_fails_over(proxmox, at_home):
    scheduler = Scheduler(HostManager(load_cluster(proxmox.url)))
    [stranded] = evacuate(scheduler, ["a"]).stranded
    for words in ("'home'", "maintenance mode", "failback off"):
        assert words in stranded.reason
    assert resilience(scheduler).status == "safe"


@pytest.mark.parametrize("newer", [True, False], ids=["HA refuses", "HA moves it back"])
def test_the_driver_does_not_ask_for_such_a_move(proxmox, at_home, newer):
    at_home.checks_node_rules = newer
    with pytest.raises(MoveFailed, match=r"rule 'home'.*maintenance mode, or turn failback off"):
        load_driver("proxmox", cluster=proxmox.url).move(Resource("vm:100"), "a", "b", "migrate")
    assert proxmox.posts == []


@pytest.mark.parametrize(("failback", "refused"), [(1, True), (0, False)])
def test_on_a_folder_migrate_names_the_rule(folder, cli, failback, refused):
    path = folder(
        [*NODES, guest_row("vm:100", "a")],
        rules_cfg="node-affinity: likes-a\n\tresources vm:100\n\tnodes a:2,b:1",
        resources_cfg=f"vm: 100\n\tfailback {failback}",
    )
    done = cli("migrate", path, "vm:100", "b")
    assert (done.code, "'likes-a'" in done.out) == (refused, refused)


def test_a_document_that_does_not_forbid_the_move_gets_a_caution(cli, tmp_path):
    hosts = [Host(name, {"cpu": 8, "memory": "64G"}) for name in "ab"]
    rule = HostAffinity("likes-a", ["x"], {"a": 2, "b": 1}, strict=False)
    save_cluster(Cluster(hosts, [Resource("x", host="a")], [rule]), tmp_path / "c.json")
    done = cli("migrate", tmp_path / "c.json", "x", "b")
    assert (done.code, "rule 'likes-a' prefers a" in done.out + done.err) == (0, True)
