"""Faults that users of other schedulers met, each starting from Proxmox's own data."""

import pytest

from placement_sched import HostManager, Scheduler, load_cluster
from placement_sched.exceptions import NoValidHost
from placement_sched.model import Resource
from placement_sched.planning import evacuate, rebalance, resilience
from tests.platforms.proxmox.rows import GIB, NODES, guest_row, node_row, storage_row, without


def scheduler(cluster, conf=None):
    return Scheduler(HostManager(cluster, conf))


def moved(plan):
    return {move.resource: move.mode for move in plan.moves}


def test_file_system_cache_is_no_reason_to_move(read):
    nodes = [node_row("a", memory=128, mem=116 * GIB), node_row("b", memory=128, mem=30 * GIB)]
    guests = [guest_row(f"vm:{100 + n}", "ab"[n % 2]) for n in range(8)]
    for basis in ("demand", "usage"):
        assert rebalance(scheduler(read([*nodes, *guests])), basis=basis).moves == ()


@pytest.mark.parametrize("failback", [1, 0])
def test_balancing_does_not_fight_failback(read, failback):
    cluster = read(
        [*NODES[:2], guest_row("vm:100", "a"), guest_row("vm:101", "a", tags="plb_ignore")],
        rules_cfg="node-affinity: home\n\tresources vm:100\n\tnodes a:2,b:1",
        resources_cfg=f"vm: 100\n\tfailback {failback}",
    )
    assert moved(rebalance(scheduler(cluster))) == ({} if failback else {"vm:100": "migrate"})


def test_a_manual_move_is_checked(folder, cli):
    path = folder(
        [*NODES, guest_row("vm:100", "a"), guest_row("vm:101", "b")],
        rules_cfg="resource-affinity: spread\n\taffinity negative\n\tresources vm:100,vm:101",
    )
    done = cli("migrate", path, "vm:100", "b", "--format", "json")
    assert done.code == 1
    assert [each["resource"] for each in done.json["blocking"]] == ["vm:101"]
    assert "spread" in done.json["reasons"][0]


def test_the_two_meanings_of_ignore(read):
    cluster = read(
        [*NODES, guest_row("vm:100", "a"), guest_row("vm:101", "a", tags="plb_ignore")],
        resources_cfg="vm: 100\n\tauto-rebalance 0",
    )
    assert rebalance(scheduler(cluster)).moves == ()
    plan = evacuate(scheduler(cluster), ["a"])
    assert (list(moved(plan)), [each.resource for each in plan.stranded]) == (
        ["vm:100"],
        ["vm:101"],
    )


def test_used_is_not_taken_for_allocated(read, configured):
    rows = [node_row(n, memory=16, mem=GIB) for n in "ab"]
    cluster = read(
        [*rows, guest_row("vm:100", "a", memory=12), guest_row("vm:101", "b", memory=12)]
    )
    assert not scheduler(cluster).check_move("vm:100", "b").allowed
    assert scheduler(cluster, configured(overcommit="memory:1.5")).check_move("vm:100", "b").allowed


@pytest.mark.parametrize("count_stopped", [False, True])
def test_a_template_takes_no_memory(read, configured, count_stopped):
    template = guest_row("vm:900", "a", memory=64, template=1, status="stopped")
    cluster = read([node_row("a", memory=16, mem=0), node_row("b", memory=8), template])
    planner = scheduler(cluster, configured(count_stopped=count_stopped))
    assert planner.select(Resource("vm:100", {"memory": "16G"})).host == "a"
    assert evacuate(planner, ["a"]).status == "complete"


@pytest.mark.parametrize("shared", [0, 1])
def test_a_guest_on_storage_that_only_its_node_has_is_stranded(proxmox, pve, shared):
    pve.storages.append(storage_row("tank", "a", shared=shared))
    pve.add_guest("vm:100", "a", config={"scsi0": "tank:vm-100-disk-0"})
    pve.add_guest("vm:101", "a")
    plan = evacuate(scheduler(load_cluster(proxmox.url)), ["a"])
    [stranded] = plan.stranded
    assert (stranded.resource, list(moved(plan))) == ("vm:100", ["vm:101"])
    assert "tank" in stranded.reason


def test_a_vm_moves_before_a_container_restarts(read):
    cluster = read([*NODES[:2], guest_row("ct:100", "a"), guest_row("vm:101", "a")])
    assert moved(rebalance(scheduler(cluster))) == {"vm:101": "migrate"}
    assert moved(evacuate(scheduler(cluster), ["a"])) == {"ct:100": "relocate", "vm:101": "migrate"}


def test_a_host_without_figures_is_no_target(read, caplog):
    bare = {"type": "node", "node": "z", "status": "online"}
    planner = scheduler(read([*NODES, bare, guest_row("vm:100", "a")]))
    assert "no figures for z" in caplog.text
    assert "permissions" in caplog.text
    with pytest.raises(NoValidHost):
        planner.select(Resource("vm:200"), exclude=["a", "b", "c"])
    assert resilience(planner).status != "safe"


@pytest.mark.parametrize("lacking", [["maxmem"], ["maxcpu"], ["maxmem", "maxcpu", "status"]])
def test_a_guest_without_a_size_gives_no_comfort(read, caplog, lacking):
    planner = scheduler(read([*NODES, without(guest_row("vm:100", "a"), *lacking)]))
    assert "no size for vm:100" in caplog.text
    assert "permissions" in caplog.text
    assert not planner.check_move("vm:100", "b").allowed
    assert resilience(planner).status == "unknown"


@pytest.mark.parametrize(("tag", "host"), [("plb_anti_affinity_db", "c"), ("plb_affinity_db", "b")])
def test_a_new_guest_is_bound_by_its_tag(folder, cli, tag, host):
    rows = [node_row("a", memory=256), *NODES[1:], guest_row("vm:102", "c", memory=32)]
    homes = "ab" if "anti" in tag else "b"
    rows += [guest_row(f"vm:{100 + n}", node, tags=tag.upper()) for n, node in enumerate(homes)]
    flags = ["--memory", "4G", "--label", f"tag.{tag}=true", "--format", "json"]
    assert cli("place", folder(rows), *flags).json["placements"][0]["host"] == host


def test_a_node_that_measures_full_is_not_filled(folder, cli):
    rows = [node_row("a", memory=256, mem=250 * GIB), node_row("b", memory=128)]
    done = cli("place", folder(rows), "--memory", "64G", "--format", "json")
    assert done.json["placements"][0]["host"] == "b"


def test_place_weighs_sizes_though_crs_counts_guests(folder, cli):
    small = [guest_row(f"vm:{100 + n}", node, memory=2) for n, node in enumerate("bbcc")]
    path = folder([*NODES, guest_row("vm:200", "a", memory=40), *small], datacenter_cfg="")
    done = cli("place", path, "--cpu", "2", "--memory", "8G", "--format", "json")
    assert done.json["placements"][0]["host"] == "b"
