"""Refusals, outages and races."""

import contextlib
import logging
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.openstack.nova.cloud import AVX, OURS, new_id
from tests.openstack.nova.pair import Pair, add_hosts, hosts_in

# isort: split
from keystoneauth1.exceptions import ConnectFailure
from nova import exception, objects


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        (
            {"memory": 300000},
            "h0: Placement has no candidate on it (needs 300,000 MEMORY_MB, had 262,144",
        ),
        ({"extra": {f"trait:{AVX}": "required"}}, f"lacks {AVX}"),
        ({"extra": {"tier": "tin"}}, "asks for tier=tin, and its aggregates have tier=gold"),
        ({"image": {"hw_architecture": "s390x"}}, "hw_architecture=s390x, and it runs x86_64/kvm"),
        ({"extra": {"capabilities:cpu_info:x": "1"}}, "ComputeCapabilitiesFilter refused 3"),
        ({"group": ("affinity", ["gone"], [])}, "the group is on gone"),
        ({"hints": {"same_host": [new_id()]}}, "none of the instances in the hint same_host"),
        ({"memory": 200000, "extra": {"hw:numa_nodes": "1"}}, "cells of 2 CPUs with 200,000 MB"),
        ({"extra": {"trait:CUSTOM_NO": "required"}}, "Placement rejected the query"),
        ({"ignore_hosts": ["h0", "h1", "h2"]}, "h0: the request bars it"),
        ({"count": 4, "group": ("anti-affinity", [], [])}, "this was instance 4"),
        ({"count": 4, "memory": 200000}, "refused the claim on every host that passed: h0, h1"),
    ],
)
def test_the_log_explains_a_refusal_and_the_tenant_learns_no_name(cloud, caplog, asked, told):
    cloud.add_aggregate(add_hosts(cloud, 3), tier="gold")
    pair = Pair(cloud)
    caplog.set_level(logging.INFO, "placement_sched")
    refusal = pair.ask(pair.ours, **asked)
    assert told in caplog.text
    assert str(refusal) == str(pair.ask(pair.stock, **asked))
    assert not re.search(r"h\d", f"{refusal} {refusal.kwargs}")


@pytest.mark.parametrize(
    ("host", "asked", "cause"),
    [
        ("h1", {"memory": 262000}, "h1: Placement has no candidate on it (needs 262,000 MEMORY_MB"),
        ("h1", {"extra": {f"trait:{AVX}": "required"}}, f"(lacks {AVX})"),
        ("h1", {"image": {"hw_architecture": "s390x"}}, "h1: ImagePropertiesFilter"),
        ("off", {}, "off: ComputeFilter: its service is disabled (fan)"),
    ],
)
def test_a_refused_move_to_a_named_host_blames_no_other(cloud, caplog, host, asked, cause):
    add_hosts(cloud, 4)
    cloud.add_host("off", service={"disabled": True, "disabled_reason": "fan"})
    pair = Pair(cloud).warm()
    caplog.set_level(logging.INFO, "placement_sched")
    pair.ask(pair.ours, requested_destination=objects.Destination(host=host), **asked)
    (story,) = (m for m in caplog.messages if m.startswith("no valid host"))
    assert cause in story
    assert not re.search(r"\bh[023]\b|refused \d", story)
    assert ("Placement" in story) == ("Placement" in cause or "lacks" in cause)


def test_hosts_beyond_the_limit_or_in_a_silent_cell_are_not_called_full(cloud, caplog, configure):
    add_hosts(cloud, 3)
    cloud.add_host("far", cell=1)
    configure("scheduler", max_placement_results=1)
    pair = Pair(cloud).warm()
    caplog.set_level(logging.INFO, "placement_sched")
    with database_down(cloud, "cell2"):
        pair.ask(pair.ours, image={"hw_architecture": "s390x"})
    assert "not among the first max_placement_results" in caplog.text
    assert "has no candidate" not in caplog.text


def test_a_repeated_refusal_costs_one_query_and_names_its_terms(cloud, caplog):
    add_hosts(cloud, 3)
    pair, asked = Pair(cloud).warm(), {"extra": {f"trait:{AVX}": "required"}}
    caplog.set_level(logging.INFO, "placement_sched")
    pair.ask(pair.ours, **asked)
    before = len(cloud.placement.requests())
    cloud.select(pair.ours, cloud.spec(**asked))
    assert len(cloud.placement.requests()) == before + 1
    assert re.search(f"Placement again has no candidate for .*required={AVX}", caplog.text)


@contextlib.contextmanager
def database_down(cloud, name):
    path = cloud.folder / f"{name}.db"
    data = path.read_bytes()
    path.write_bytes(b"not a database" * 100)
    try:
        yield
    finally:
        path.write_bytes(data)


@contextlib.contextmanager
def placement_down(cloud, after_claims=0):
    """Cut the client off from Placement, once it has made so many claims."""
    proxy, claims = cloud.client._client, []
    send = proxy.request

    def request(url, method, *args, **kwargs):
        if len(claims) >= after_claims:
            raise ConnectFailure()
        claims.extend([url] * (method == "PUT"))
        return send(url, method, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(proxy, "request", request)
        yield


@pytest.mark.parametrize("warm", [True, False])
def test_a_cell_is_down(cloud, warm):
    for n in range(6):
        cloud.add_host(f"h{n}", used=(n, 1024 * n, n), cell=int(n < 3))
    pair = Pair(cloud)
    if warm:
        pair.agree()
    with database_down(cloud, "cell2"):
        assert pair.agree() == ["h3"]
        with database_down(cloud, "cell1"):
            assert pair.agree() == []
    assert pair.agree() == ["h0"]


def test_the_api_database_is_down(cloud):
    add_hosts(cloud)
    pair, errors = Pair(cloud), []
    with database_down(cloud, "api"):
        for manager in cloud.managers:
            with pytest.raises(Exception, match="not a database") as caught:
                cloud.select(manager, cloud.spec(availability_zone="east"))
            errors.append(caught.type)
    assert errors[0] is errors[1]
    assert pair.agree() == ["h0"]


@pytest.mark.parametrize("warm", [True, False])
def test_placement_is_down(cloud, caplog, warm):
    add_hosts(cloud)
    pair = Pair(cloud)
    caplog.set_level(logging.INFO, "placement_sched")
    if warm:
        pair.agree()
    with placement_down(cloud):
        assert pair.agree() == []
    assert "Placement did not answer" in caplog.text
    assert pair.agree() == ["h0"]


def test_claims_stranded_by_an_outage_are_given_back_after_it(cloud):
    add_hosts(cloud)
    ours, uuids = cloud.start(OURS), [new_id() for _ in range(3)]
    with placement_down(cloud, after_claims=2):
        assert hosts_in(cloud.select(ours, cloud.spec(), uuids)) == []
    assert [bool(cloud.placement.allocations(uuid)) for uuid in uuids] == [True, True, False]
    ours.periodic_tasks(cloud.context, raise_on_error=True)
    assert not any(map(cloud.placement.allocations, uuids))


def test_an_error_half_way_leaves_no_claim(cloud, monkeypatch):
    add_hosts(cloud)
    ours, uuids = cloud.start(OURS), [new_id() for _ in range(3)]
    claim = cloud.client.claim_resources

    def conflicting(context, uuid, *args, **kwargs):
        if uuid == uuids[2]:
            raise exception.AllocationUpdateFailed(consumer_uuid=uuid, error="conflict")
        return claim(context, uuid, *args, **kwargs)

    # Before pytest 9.2, undoing a `setattr` would leave a bound method on the client.
    monkeypatch.setitem(vars(cloud.client), "claim_resources", conflicting)
    with pytest.raises(exception.AllocationUpdateFailed):
        cloud.select(ours, cloud.spec(), uuids)
    assert not any(map(cloud.placement.allocations, uuids))


def test_a_host_lost_between_the_look_and_the_claim(cloud, monkeypatch):
    add_hosts(cloud)
    pair, claim = Pair(cloud), cloud.client.claim_resources

    def beaten(*args, **kwargs):
        if not cloud.placement.usage(cloud.nodes["h0"])["DISK_GB"]:
            cloud.placement.claim({cloud.nodes["h0"]: {"DISK_GB": 4000}})
        return claim(*args, **kwargs)

    monkeypatch.setitem(vars(cloud.client), "claim_resources", beaten)
    assert [one.service_host for one in pair.ask(pair.ours)[0]] == ["h1", "h2", "h3"]


def test_two_racing_schedulers_fill_the_cloud_and_overbook_nothing(cloud):
    hosts = [cloud.add_host(f"h{n}", memory=12288) for n in range(5)]
    managers, specs = [cloud.start(OURS), cloud.start(OURS)], [cloud.spec() for _ in range(22)]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(cloud.select, managers * 11, specs))
    assert sorted(host for answer in answers for host in hosts_in(answer)) == sorted(hosts * 3)
    for spec, answer in zip(specs, answers, strict=True):
        claimed = list(cloud.placement.allocations(spec.instance_uuid))
        assert claimed == [cloud.nodes[host] for host in hosts_in(answer)]
    assert {cloud.placement.usage(cloud.nodes[host])["MEMORY_MB"] for host in hosts} == {12288}
