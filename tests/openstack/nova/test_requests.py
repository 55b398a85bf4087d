"""Every kind of request that the conductor makes, put to Nova's own manager and to ours."""

import collections
import json
import logging
import random

import pytest

from tests.openstack.nova.cloud import AVX, FILTERS, OURS, new_id
from tests.openstack.nova.pair import Pair, add_hosts, hosts_in

# isort: split
from nova import exception, objects

REBUILD = {"hints": {"_nova_check_type": ["rebuild"]}, "force_hosts": ["h3"], "force_nodes": ["h3"]}


def destination(**fields):
    return {"requested_destination": objects.Destination(**fields)}


@pytest.mark.parametrize(
    ("count", "asked", "expected"),
    [
        pytest.param(1, {}, ["h0"], id="plain"),
        pytest.param(1, {"memory": 1 << 20}, [], id="fits nowhere"),
        pytest.param(1, {"cpu": 65}, [], id="more cores than a host has"),
        pytest.param(1, {"extra": {"tier": "tin"}}, [], id="every host filtered out"),
        pytest.param(1, {"extra": {"hw:numa_nodes": "2"}}, ["h0"], id="NUMA limits"),
        pytest.param(1, {"extra": {"trait:CUSTOM_NO": "forbidden"}}, [], id="unknown trait"),
        pytest.param(1, {"extra": {"resources1:VCPU": "1"}}, ["h0"], id="numbered group"),
        pytest.param(1, {"extra": {"hw:cpu_policy": "dedicated"}}, [], id="pinning, no such CPUs"),
        pytest.param(1, {"ignore_hosts": ["H0", "h1"]}, ["h2"], id="ignored hosts"),
        pytest.param(1, destination(host="h4"), ["h4"], id="requested host"),
        pytest.param(1, destination(node="h4"), ["h4"], id="requested node"),
        pytest.param(1, destination(host="h7"), [], id="requested host is filtered"),
        pytest.param(1, destination(host="nowhere"), [], id="requested host is unknown"),
        pytest.param(1, {"force_hosts": ["h7"]}, ["h7"], id="forced host is not filtered"),
        pytest.param(1, {"force_nodes": ["h7"]}, ["h7"], id="forced node is not filtered"),
        pytest.param(1, {"force_hosts": ["h7"], "disk": 3999}, [], id="forced host is full"),
        pytest.param(1, REBUILD | {"memory": 1 << 20}, ["h3"], id="rebuild needs no room"),
        pytest.param(
            1, REBUILD | {"image": {"hw_architecture": "s390x"}}, [], id="rebuild, bad image"
        ),
        pytest.param(4, {"memory": 2500}, ["h0", "h1", "h2", "h3"], id="several"),
        pytest.param(3, {"group": ("affinity", [], [])}, ["h0"] * 3, id="several together"),
        pytest.param(
            7, {"group": ("anti-affinity", [], [])}, [f"h{n}" for n in range(7)], id="apart"
        ),
        pytest.param(8, {"group": ("anti-affinity", [], [])}, [], id="too many to keep apart"),
        pytest.param(8, {"memory": 200000}, [], id="too many to fit"),
        pytest.param(
            3, {"memory": 100000, "group": ("affinity", [], [])}, [], id="too large together"
        ),
        pytest.param(
            3,
            {"memory": 100000, "extra": {"hw:numa_nodes": "1"}},
            ["h0", "h1", "h2"],
            id="several with NUMA",
        ),
    ],
)
def test_same_answer_as_nova(cloud, count, asked, expected):
    add_hosts(cloud, 7)
    cloud.add_host("h7", used=(9, 9999, 99), service={"disabled": True})
    assert Pair(cloud).warm().agree(count, **asked) == expected


@pytest.mark.parametrize(
    ("few", "asked", "reads"),
    [
        (0, {}, ["/resource_providers"]),
        (0, {"memory": 260000}, ["/resource_providers"] * 2),  # the second looks for shared disks
        (8, {}, ["/allocation_candidates"]),
        (0, {"extra": {"resources1:VCPU": "1"}}, ["/allocation_candidates"]),
    ],
)
def test_what_a_request_asks_of_placement(cloud, monkeypatch, few, asked, reads):
    monkeypatch.setattr("placement_sched.openstack.nova.offers.FEW_HOSTS", few)
    add_hosts(cloud)
    ours = Pair(cloud).warm().ours
    before = len(cloud.placement.requests())
    cloud.select(ours, spec := cloud.spec(**asked))
    assert [each.partition("?")[0] for each in cloud.placement.requests()[before:]] == [
        *(f"GET {path}" for path in reads),
        f"PUT /allocations/{spec.instance_uuid}",
    ]


def test_cells(cloud):
    for n in range(6):
        cloud.add_host(f"h{n}", used=(n, 1024 * n, n), cell=n % 2)
    pair, second = Pair(cloud), cloud.cells[1]
    assert [one.service_host for one in pair.ask(pair.ours)[0]] == ["h0", "h2", "h4"]
    assert pair.agree(2, memory=3000) == ["h0", "h1"]
    assert pair.agree(**destination(cell=second)) == ["h1"]
    assert pair.agree(**destination(cell=second, allow_cross_cell_move=True)) == ["h1"]
    cloud.cells[0].disabled = True
    cloud.cells[0].save()
    try:
        pair.stock.reset(), pair.ours.reset()
        assert pair.agree() == ["h1"]
        assert pair.agree(**destination(cell=cloud.cells[0])) == ["h0"]
    finally:
        cloud.cells[0].disabled = False
        cloud.cells[0].save()


def test_request_filters_for_zones_tenants_and_isolation(cloud, configure):
    hosts = add_hosts(cloud, traits=[AVX])
    cloud.add_aggregate(hosts[2:6], in_placement=True, availability_zone="east")
    cloud.add_aggregate(hosts[:3], in_placement=True, **{f"trait:{AVX}": "required"})
    pair = Pair(cloud)
    assert pair.agree(availability_zone="east") == ["h2"]
    configure("scheduler", enable_isolated_aggregate_filtering=True)
    assert pair.agree(availability_zone="east") == ["h3"]
    assert pair.agree(extra={f"trait:{AVX}": "required"}) == ["h0"]
    configure("scheduler", limit_tenants_to_placement_aggregate=True)
    configure("scheduler", placement_aggregate_required_for_tenants=True)
    assert pair.agree() == []


def test_nested_providers(cloud):
    add_hosts(cloud)
    for host, traits in (("h2", []), ("h4", [AVX]), ("h5", [AVX])):
        cloud.placement.provider(f"{host}-gpu", parent=cloud.nodes[host], traits=traits, VGPU=1)
    pair, gpu = Pair(cloud), {"resources:VGPU": "1"}
    assert pair.agree() == ["h0"]
    assert pair.agree(extra=gpu) == ["h2"]
    assert pair.agree(extra=gpu | {f"trait:{AVX}": "required"}) == ["h4"]
    assert pair.agree(extra={f"trait:{AVX}": "required"}) == []
    assert pair.agree(extra={"resources_card:VGPU": "1", f"trait_card:{AVX}": "required"}) == ["h4"]
    assert pair.agree(3, extra=gpu) == ["h2", "h4", "h5"]
    assert pair.agree(4, extra=gpu) == []


@pytest.mark.parametrize("known_at_start", [True, False])
def test_shared_storage(cloud, known_at_start):
    add_hosts(cloud, 4)
    pair = Pair(cloud)
    cloud.placement.claim({cloud.nodes["h2"]: {"DISK_GB": 3900}})
    if not known_at_start:
        pair.agree()
    aggregate = cloud.add_aggregate(["h2", "h3"], in_placement=True)
    shares = ["MISC_SHARES_VIA_AGGREGATE"]
    cloud.placement.provider("nfs", traits=shares, aggregates=[aggregate.uuid], DISK_GB=90000)
    assert pair.agree(disk=1000, ignore_hosts=["h0", "h1", "h3"]) == ["h2"]
    assert pair.agree(disk=5000) == ["h2"]


def test_bare_metal_nodes_of_one_host(cloud):
    cloud.add_host("h0")
    cloud.placement.call("PUT", "/resource_classes/CUSTOM_METAL")
    for n in range(3):
        name = cloud.add_host(f"node{n}", cores=0, memory=0, disk=0, numa=False, host="h0")
        cloud.placement.set(cloud.nodes[name], "inventories", {"CUSTOM_METAL": {"total": 1}})
    extra = {f"resources:{cls}": "0" for cls in ("VCPU", "MEMORY_MB", "DISK_GB")}
    pair, extra = Pair(cloud), extra | {"resources:CUSTOM_METAL": "1"}
    nodes = {each[0].nodename for each in pair.ask(pair.ours, 3, extra=extra)}
    assert nodes == {"node0", "node1", "node2"}
    assert pair.agree(4, extra=extra) == []
    assert pair.agree() == ["h0"]


def test_pci_devices(cloud):
    add_hosts(cloud, 3)
    for n in (3, 4):
        pool = {"vendor_id": "8086", "product_id": "1520", "count": n - 2, "dev_type": "type-PCI"}
        cloud.add_host(f"h{n}", used=(n, 1024 * n, n), pci_stats=json.dumps([pool]))
    device = objects.InstancePCIRequest(
        count=1, spec=[{"vendor_id": "8086"}], alias_name="nic", request_id=new_id()
    )
    pair, asked = Pair(cloud), {"pci_requests": objects.InstancePCIRequests(requests=[device])}
    assert sorted(pair.agree(3, **asked)) == ["h3", "h4", "h4"]
    assert pair.agree(4, **asked) == []


@pytest.mark.parametrize("asked", [{"ignore_hosts": ["h0"]}, {"force_hosts": ["h1"]}])
def test_evacuation_keeps_the_claim_on_its_source(cloud, asked):
    add_hosts(cloud)
    ours, spec = cloud.start(OURS), cloud.spec(**asked)
    cloud.placement.claim({cloud.nodes["h0"]: {"VCPU": 2}}, spec.instance_uuid)
    too_large = cloud.spec(memory=1 << 20, instance_uuid=spec.instance_uuid)
    assert hosts_in(cloud.select(ours, too_large)) == []
    assert hosts_in(cloud.select(ours, spec)) == ["h1"]
    assert {*cloud.placement.allocations(spec.instance_uuid)} == {
        cloud.nodes[h] for h in ("h0", "h1")
    }


def test_max_placement_results_and_max_attempts(cloud, configure, caplog):
    for n in range(6):
        cloud.add_host(f"h{n}", used=(6 - n, 1024 * (6 - n), 0))
    configure("scheduler", max_placement_results=2, max_attempts=5)
    pair = Pair(cloud)
    assert len(pair.ask(pair.ours)[0]) == 2
    assert pair.agree() == [max(pair.weights[-1], key=pair.weights[-1].get)]
    assert "max_placement_results (2)" in caplog.text
    configure("scheduler", max_placement_results=6)
    assert len(pair.ask(pair.ours)[0]) == 5


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"h1"}),
        ({"host_subset_size": 2}, {"h1", "h2"}),
        ({"shuffle_best_same_weighed_hosts": True}, {"h1", "h2", "h3"}),
        ({"host_subset_size": 9}, {"h1", "h2", "h3", "h4"}),
    ],
)
def test_random_choices_stay_among_the_best_that_pass(cloud, configure, options, expected):
    configure(**options)
    for n in range(5):
        cloud.add_host(f"h{n}", used=(0, 1024 * (n == 4), 0), numa=n > 0)
    pair = Pair(cloud)
    random.seed(1)
    asked = {"extra": {"hw:numa_nodes": "1"}}
    chosen = collections.Counter(hosts_in(pair.ask(pair.ours, **asked))[0] for _ in range(14))
    assert set(chosen) == expected


def test_a_required_metric_that_is_missing_fails_as_in_nova(cloud, configure, falls_back):
    add_hosts(cloud)
    configure("metrics", weight_setting=["cpu.percent=1"])
    pair = Pair(cloud)
    with pytest.raises(exception.ComputeHostMetricNotFound):
        pair.ask(pair.ours)
    assert pair.agree(**destination(host="h2")) == ["h2"]


def test_a_filter_that_breaks_on_a_host_that_nova_would_not_show_it(cloud, configure, falls_back):
    add_hosts(cloud)
    configure(enabled_filters=["ComputeFilter", *FILTERS])
    cloud.add_host("off", service={"disabled": True})
    cloud.add_aggregate(["off"], level="high")
    cloud.add_aggregate(["h3", "h4"], level="7")
    assert Pair(cloud).agree(2, extra={"aggregate_instance_extra_specs:level": ">= 5"}) == [
        "h3",
        "h4",
    ]


def test_an_old_conductors_request_goes_to_novas_own_path(cloud, caplog):
    add_hosts(cloud)
    caplog.set_level(logging.INFO)
    (answer,) = cloud.start(OURS).select_destinations(cloud.context, spec_obj=cloud.spec())
    assert answer["host"] == "h0"
    assert "Nova's own scheduler takes a request" in caplog.text


@pytest.mark.parametrize("asked", [{}, {"memory": 1 << 20}, {"extra": {"tier": "tin"}}])
def test_notifications_are_novas(cloud, monkeypatch, asked):
    add_hosts(cloud)
    pair, sent = Pair(cloud), []

    def notify(self, context, event, payload, priority, **_):
        sent[-1].append((self.publisher_id, event, priority, sorted(payload)))

    monkeypatch.setattr("oslo_messaging.notify.notifier.Notifier._notify", notify)
    monkeypatch.setattr("oslo_messaging.notify.notifier._SubNotifier._notify", notify)
    monkeypatch.setattr("oslo_messaging.notify.notifier.Notifier.is_enabled", lambda _: True)
    for manager in (pair.stock, pair.ours):
        sent.append([])
        pair.ask(manager, **asked)
    assert sent[0] == sent[1]
    assert bool(sent[0]) == ("memory" not in asked)
