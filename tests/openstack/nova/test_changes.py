"""The cloud changes between two requests, and the cache must not show."""

import datetime
import json
import logging

import pytest

from tests.openstack.nova.cloud import AVX, numa_topology
from tests.openstack.nova.pair import Pair, add_hosts, hosts_in

# isort: split
from nova import objects
from nova.db.main import models
from oslo_utils import timeutils

WANTS_AVX = {"extra": {f"trait:{AVX}": "required"}}
CLASSES = ["VCPU", "MEMORY_MB", "DISK_GB"]
BASE = ["COMPUTE_NODE", "OWNER_NOVA"]


def saved(thing, **changes):
    for name, value in changes.items():
        setattr(thing, name, value)
    thing.save()


def rewrite(cloud, host, **columns):
    """Change a node's record within the second of its last change, as MySQL would show it."""
    table = models.ComputeNode.__table__
    with cloud.engine(cloud.cell_of[host]).begin() as db:
        statement = table.update().where(table.c.host == host)
        db.execute(statement.values(updated_at=table.c.updated_at, **columns))


def provider(cloud, host, part, value):
    cloud.placement.set(cloud.nodes[host], part, value)


def limit_cores(cloud, **units):
    path = f"/resource_providers/{cloud.nodes['h0']}/inventories"
    inventories = cloud.placement.call("GET", path)["inventories"]
    provider(cloud, "h0", "inventories", inventories | {"VCPU": {"total": 64, **units}})


def long_ago():
    return timeutils.utcnow() - datetime.timedelta(days=9)


CHANGES = {
    "disabled": (lambda c: saved(c.service("h0"), disabled=True), {}, "h1"),
    "forced down": (lambda c: saved(c.service("h0"), forced_down=True), {}, "h1"),
    "silent": (lambda c: saved(c.service("h0"), last_seen_up=long_ago()), {}, "h1"),
    "service deleted": (lambda c: c.service("h0").destroy(), {}, "h1"),
    "node deleted": (lambda c: c.node("h0").destroy(), {}, "h1"),
    "node renamed": (lambda c: saved(c.node("h0"), hypervisor_hostname="h0.new"), {}, "h0"),
    "builds fail": (lambda c: saved(c.node("h0"), stats={"failed_builds": "1"}), {}, "h1"),
    "instance boots": (lambda c: c.boot("h0", c.spec(memory=65536)), {}, "h1"),
    "new host": (lambda c: c.add_host("new", memory=524288), {}, "new"),
    "new aggregate": (lambda c: c.add_aggregate(["h0"], filter_tenant_id="theirs"), {}, "h1"),
    "new multiplier": (lambda c: c.add_aggregate(["h3"], ram_weight_multiplier="2"), {}, "h3"),
    "use, unstamped": (lambda c: rewrite(c, "h0", free_ram_mb=9), {}, "h1"),
    "NUMA, unstamped": (
        lambda c: rewrite(c, "h0", numa_topology=numa_topology(64, 262144, used=262144)),
        {"extra": {"hw:numa_nodes": "1"}},
        "h1",
    ),
    "rival fills it": (
        lambda c: c.placement.claim({c.nodes["h0"]: {"MEMORY_MB": 262144}}),
        {},
        "h1",
    ),
    "rival fills an alternate": (
        lambda c: c.placement.claim({c.nodes["h1"]: {"DISK_GB": 3980}}),
        {},
        "h0",
    ),
    "trait lost": (lambda c: provider(c, "h0", "traits", BASE), WANTS_AVX, "h1"),
    "disabled in Placement": (
        lambda c: provider(c, "h0", "traits", [*BASE, "COMPUTE_STATUS_DISABLED"]),
        {},
        "h1",
    ),
    "only one gains a trait": (
        lambda c: provider(c, "h5", "traits", [*BASE, "HW_CPU_X86_SSE"]),
        {"extra": {"trait:HW_CPU_X86_SSE": "required"}},
        "h5",
    ),
    "only one gains a device": (
        lambda c: c.placement.provider("gpu", parent=c.nodes["h5"], VGPU=1),
        {"extra": {"resources:VGPU": "1"}},
        "h5",
    ),
    "gains disk in Placement alone": (
        lambda c: provider(c, "h5", "inventories", {key: {"total": 900000} for key in CLASSES}),
        {"disk": 5000},
        "h5",
    ),
    "max_unit falls": (lambda c: limit_cores(c, max_unit=1), {}, "h1"),
    "step_size grows": (lambda c: limit_cores(c, step_size=4), {}, "h1"),
    "provider deleted": (
        lambda c: c.placement.call("DELETE", f"/resource_providers/{c.nodes['h0']}"),
        {},
        "h1",
    ),
}


@pytest.mark.parametrize(("change", "asked", "expected"), CHANGES.values(), ids=CHANGES)
def test_the_next_answer_is_novas(cloud, change, asked, expected):
    add_hosts(cloud, 6, traits=[AVX])
    pair = Pair(cloud).warm()
    change(cloud)
    assert pair.agree(**asked) == [expected]


@pytest.mark.parametrize("dated", [True, False])
def test_a_change_of_traits_shows_at_once_whichever_list_placement_can_give(cloud, caplog, dated):
    caplog.set_level(logging.INFO, "placement_sched")
    cloud.dates_providers = dated
    add_hosts(cloud, 5, traits=[AVX])
    cloud.add_host("best", memory=524288)
    pair = Pair(cloud).warm()
    assert pair.agree() == ["best"]
    assert pair.agree(**WANTS_AVX) == ["h0"]
    for host, traits, expected in [
        ("h0", BASE, "h1"),
        ("best", [*BASE, AVX], "best"),
        ("best", [*BASE, AVX, "COMPUTE_STATUS_DISABLED"], "h1"),
    ]:
        provider(cloud, host, "traits", traits)
        before = len(cloud.placement.requests())
        assert hosts_in(pair.ask(pair.ours, **WANTS_AVX)) == [expected]
        assert not any("candidates" in each for each in cloud.placement.requests()[before:])
    assert ("its older list is used" in caplog.text) is not dated


def test_a_host_that_frees_memory_is_ranked_at_once(cloud):
    add_hosts(cloud, 4)
    cloud.add_host("big", memory=524288)
    claim = cloud.placement.claim({cloud.nodes["big"]: {"MEMORY_MB": 524000}})
    saved(cloud.node("big"), free_ram_mb=288)
    pair = Pair(cloud)
    assert pair.agree() == ["h0"]
    cloud.release(claim)
    saved(cloud.node("big"), free_ram_mb=524288)
    assert pair.agree() == ["big"]


def test_a_host_that_comes_back_is_ranked_at_once(cloud):
    add_hosts(cloud, 5)
    saved(cloud.service("h0"), disabled=True)
    provider(cloud, "h0", "traits", [*BASE, "COMPUTE_STATUS_DISABLED"])
    pair = Pair(cloud)
    assert pair.agree() == ["h1"]
    saved(cloud.service("h0"), disabled=False)
    provider(cloud, "h0", "traits", BASE)
    assert pair.agree() == ["h0"]


def test_zones_change(cloud):
    hosts = add_hosts(cloud)
    cloud.add_aggregate(hosts[3:], in_placement=True, availability_zone="east")
    pair = Pair(cloud)
    assert pair.agree(availability_zone="east") == ["h3"]
    provider(cloud, "h3", "aggregates", [])
    assert pair.agree(availability_zone="east") == ["h4"]
    barred = cloud.add_aggregate(["h4"], filter_tenant_id="theirs")
    assert pair.agree(availability_zone="east") == ["h5"]
    for manager in cloud.managers:
        manager.delete_aggregate(cloud.context, barred)
    assert pair.agree(availability_zone="east") == ["h4"]


def test_a_second_write_within_a_second_shows_however_late_the_next_request(cloud, monkeypatch):
    add_hosts(cloud, 3)
    pair = Pair(cloud).warm()
    rewrite(cloud, "h1", supported_instances=json.dumps([["s390x", "kvm", "hvm"]]))
    monkeypatch.setattr("placement_sched.openstack.nova.cells.SETTLING_TIME", 0)
    assert pair.agree(image={"hw_architecture": "s390x"}) == ["h1"]


def test_a_request_for_one_host_and_one_for_any_leave_each_other_right(cloud):
    add_hosts(cloud, 4)
    pair, named = Pair(cloud), {"force_hosts": ["h0"]}
    assert pair.agree(**named) == ["h0"]
    cloud.node("h0").destroy()
    assert pair.agree() == ["h1"]
    saved(cloud.service("h1"), disabled=True)
    assert pair.agree(requested_destination=objects.Destination(host="h1")) == []
    saved(cloud.service("h1"), disabled=False)
    assert pair.agree() == ["h1"]


def test_an_idle_manager_reads_nothing(cloud, monkeypatch):
    add_hosts(cloud, 3)
    pair = Pair(cloud).warm()
    before = cloud.placement.requests()
    monkeypatch.setattr("nova.context.scatter_gather_cells", pytest.fail)
    pair.ours.periodic_tasks(cloud.context, raise_on_error=True)
    assert cloud.placement.requests() == before


def test_only_a_changed_node_is_rebuilt(cloud):
    add_hosts(cloud, 4)
    pair = Pair(cloud)

    def nodes():
        pair.ask(pair.ours)
        return {record.name: record.node for record in pair.ours._parts.cache._records.values()}

    before = nodes()
    cloud.boot("h2", cloud.spec())
    saved(cloud.service("h1"), report_count=5)
    assert [name for name, node in nodes().items() if node is not before[name]] == ["h2"]


def test_odd_records_cost_only_their_own_host(cloud, caplog):
    cloud.add_host("damaged", memory=524288, stats="{")
    cloud.add_host("unreported", memory=524288, free_disk_gb=None)
    cloud.add_host("overfull", free_ram_mb=-5000, cpu_allocation_ratio=None)
    cloud.add_host("h0")
    cloud.add_aggregate(["h0"], **{" ": "blank", "note": "a\0b"})
    ours = cloud.start("placement_sched.openstack.nova.SchedulerManager", reports=False)
    (answer,) = cloud.select(ours, cloud.spec())
    assert [one.service_host for one in answer] == ["h0", "overfull"]
    assert f"Compute node {cloud.nodes['damaged']} takes no instances" in caplog.text
