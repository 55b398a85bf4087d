"""What the reader cannot see is a gap, as narrow as is true."""

import pytest

from placement_sched import HostManager, load_cluster, save_cluster
from placement_sched.drivers import load_driver
from tests.platforms.proxmox.rows import NODES, guest_row, storage_row

SECTION = "placement_sched_proxmox"
FORBIDDEN, MISSING = (403, "Permission check failed", b""), (404, "Not Found", b"")
UNDER_HA = {("rules", "vm:100 vm:101")}


def gaps(cluster):
    return {(gap.about, " ".join(gap.hosts or gap.resources) or "all") for gap in cluster.gaps}


def hide(vmid):
    return lambda server: server.model.acls.update({f"/vms/{vmid}": {"VM.Migrate": 1}})


LIVE = {
    "nothing": (lambda s: None, set()),
    "every guest": (
        lambda s: s.model.privileges.remove("VM.Audit"),
        {("room", "all"), ("room", "a b")},
    ),
    "a guest under HA": (hide(100), {("room", "a"), ("rules", "vm:101")}),
    "NoAccess": (
        lambda s: s.model.acls.update({"/vms/100": {}}),
        {("room", "a"), ("rules", "vm:101")},
    ),
    "a guest outside HA": (hide(102), {("room", "all")}),
    "rules are forbidden": (lambda s: s.fail("/ha/rules", FORBIDDEN), UNDER_HA),
    "a gateway has no rules": (lambda s: s.fail("/ha/rules", MISSING), UNDER_HA),
    "version 9 has no rules": (lambda s: s.fail("/ha/rules", (501, "no", b"")), UNDER_HA),
    "nor a version": (lambda s: s.fail("/ha/rules|/version", MISSING), UNDER_HA),
    "version 8 needs none": (
        lambda s: (vars(s.model).update(version=8), s.fail("/ha/rules", MISSING)),
        set(),
    ),
    "HA's resources": (lambda s: s.fail("/ha/resources", MISSING), UNDER_HA),
    "HA's state": (lambda s: s.fail("manager_status", MISSING), UNDER_HA),
    "one configuration": (
        lambda s: s.fail("102/config", FORBIDDEN),
        {("rules", "vm:102"), ("data", "vm:102")},
    ),
    "one node's bridges": (lambda s: s.fail("/c/network", MISSING), {("room", "c")}),
    "all bridges": (
        lambda s: s.model.privileges.remove("SDN.Audit"),
        {("rules", "vm:100 vm:101 vm:102")},
    ),
    "a node is off": (lambda s: s.model.power_off("c"), set()),
    "a node is silent": (
        lambda s: s.fail("/nodes/c/", "hang"),
        {("room", "c"), ("rules", "vm:102"), ("data", "vm:102")},
    ),
}


@pytest.mark.parametrize(("change", "expected"), LIVE.values(), ids=LIVE)
def test_over_the_api(proxmox, pve, configured, request, change, expected):
    for number, node in enumerate("abc", 100):
        pve.add_guest(f"vm:{number}", node, ha=node != "c")
    pve.add_rule("apart", "resource-affinity", resources="vm:100,vm:101", affinity="negative")
    change(proxmox)
    conf = configured(SECTION, timeout=1 if "silent" in request.node.name else 30)
    assert gaps(load_cluster(proxmox.url, conf)) == expected


def test_hidden_guests_let_nothing_be_promised(proxmox, pve, cli):
    pve.add_guest("vm:100", "a", memory=60)
    pve.privileges.remove("VM.Audit")
    for command, *flags in (("place", "--memory", "48G"), ("resilience",), ("check",)):
        done = cli(command, proxmox.url, *flags)
        assert (command, done.code, "VM.Audit" in done.out) == (command, 1, True)


def test_what_ha_goes_by_is_kept_apart_from_tags_and_the_site_file(
    proxmox, pve, configured, tmp_path
):
    pve.add_guest("vm:100", "a", ha=True, tags="plb_anti_affinity_x")
    pve.add_guest("vm:101", "b", ha={"state": "disabled"}, status="stopped")
    pve.add_guest("vm:102", "c", tags="plb_anti_affinity_x")
    pve.add_rule("home", "node-affinity", resources="vm:100", nodes="a,b")
    pve.add_rule("alone", "resource-affinity", resources="vm:101", affinity="negative")
    (site := tmp_path / "site.yaml").write_text(
        "resources: [{id: 'vm:102', ha: true}]\n"
        "rules: [{name: home, type: host-affinity, resources: ['vm:100'], hosts: [c]}]"
    )
    platform = load_cluster(proxmox.url, configured(site_file=site)).platform
    states = {"ha.vm:100": "started", "ha.vm:101": "disabled"}
    assert platform.facts == {"crs": "basic", "ha_version": "5.2.0", **states}
    assert [(rule.name, list(rule.hosts)) for rule in platform.rules] == [("home", ["a", "b"])]


def test_a_node_that_the_idle_manager_last_saw_down_is_back(proxmox, pve):
    pve.last_node_status = {"a": "online", "b": "unknown", "c": "fence"}
    assert {host.state for host in load_cluster(proxmox.url).hosts} == {"online"}


def test_a_silent_node_is_asked_again_in_the_next_read(proxmox, pve):
    pve.add_guest("vm:100", "a")
    driver = load_driver("proxmox", cluster=proxmox.url)
    proxmox.fail("/nodes/a/", (595, "Connection refused", b""), times=1)
    assert ("room", "a") in gaps(driver.observe())
    assert driver.observe().gaps == ()


SAVED = [
    *NODES,
    *(storage_row("ceph", n) for n in "abc"),
    *(guest_row(f"vm:{n}", "a") for n in (1, 2)),
]


@pytest.mark.parametrize("stored", [False, True], ids=["folder", "store"])
def test_the_site_file_can_say_where_disks_are(folder, configured, tmp_path, stored):
    source = folder(SAVED)
    assert gaps(load_cluster(source)) == {("data", "vm:1 vm:2")}
    if stored:
        save_cluster(load_cluster(source), source := f"sqlite:///{tmp_path}/cluster.db")
    for given, left in (("vm:1", {("data", "vm:2")}), ("vm:*", set())):
        site = tmp_path / f"site-{len(left)}.yaml"
        site.write_text(f"resources: [{{id: '{given}', local_data: false}}]")
        conf = configured(site_file=site)
        assert gaps(load_cluster(source, conf)) == left
        if stored:
            with HostManager.open(source, conf) as manager:
                assert gaps(manager.snapshot()) == left


def test_a_dump_without_ha_files_knows_no_rule(read):
    rows = [*SAVED, guest_row("vm:3", "b", hastate="started")]
    assert ("rules", "vm:3") in gaps(read(rows))
    assert ("rules", "vm:3") in gaps(read(rows, resources_cfg="vm: 3\n\tgroup west"))
    assert ("rules", "vm:3") not in gaps(read(rows, resources_cfg="vm: 3"))


SITES = {
    "a rule": ("rules: [{name: shop, type: anti-affinity, match: {pool: shop}}]", 1),
    "a pin": ("resources: [{match: {pool: shop}, mobility: pinned}]", 1),
    "no word of pools": ("hosts: [{name: a, labels: {rack: r1}}]", 0),
}


@pytest.mark.parametrize(("text", "code"), SITES.values(), ids=SITES)
def test_hidden_pools_stop_moves_if_the_site_file_needs_them(
    proxmox, pve, cli, tmp_path, text, code
):
    pve.add_guest("vm:100", "a", pool="shop")
    pve.add_guest("vm:101", "b", pool="shop")
    pve.privileges.remove("Pool.Audit")
    (site := tmp_path / "site.yaml").write_text(text)
    done = cli("migrate", proxmox.url, "vm:100", "b", "--site", site)
    assert (done.code, "Pool.Audit" in done.out) == (code, bool(code))
