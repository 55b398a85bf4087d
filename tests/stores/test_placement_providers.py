"""Nested and sharing providers, against a real Placement."""

import itertools
import uuid
from urllib.parse import urlencode

import pytest

from placement_sched import HostManager, Resource, Scheduler, load_cluster
from placement_sched.exceptions import InvalidInput
from placement_sched.planning import evacuate

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Support for InfluxDB"),
    pytest.mark.xdist_group("placement"),
]

READ, WRITE = "placement://test", "placement://test?write=true"
EAST, WEST = (f"{letter * 8}-0000-4000-8000-000000000000" for letter in "ab")
SHARES, FAST = "MISC_SHARES_VIA_AGGREGATE", "HW_GPU_API_VULKAN"
OURS = {"VCPU": ("cpu", 1), "MEMORY_MB": ("memory", 1 << 20), "DISK_GB": ("disk", 1 << 30)}


@pytest.fixture
def cloud(placement):
    """By name, the providers of two hosts with cells, a flat one, and two storages."""
    made = {}

    def add(name, parent=None, **fields):
        made[name] = placement.provider(name, parent=made.get(parent), **fields)

    add("a", aggregates=[EAST], DISK_GB=30)
    add("b")
    add("flat", aggregates=[EAST], VCPU=8, MEMORY_MB=4096)
    for host, (cell, cores) in itertools.product("ab", enumerate((4, 6))):
        joins = [WEST] if (host, cell) == ("b", 1) else []
        add(f"{host}{cell}", host, aggregates=joins, VCPU=cores, MEMORY_MB=2048)
    add("a0-gpu", "a0", traits=[FAST], VGPU=2)
    add("a1-gpu", "a1", VGPU={"total": 3, "reserved": 2})
    add("b1-gpu", "b1", traits=[FAST], VGPU=2)
    add("b1-gpu2", "b1", VGPU=2)
    add("ceph", traits=[SHARES], aggregates=[EAST], DISK_GB=100)
    add("nfs", traits=[SHARES], aggregates=[WEST], DISK_GB=50)
    return made


def ours(amounts):
    return {OURS.get(c, (c,))[0]: n * OURS.get(c, (c, 1))[1] for c, n in amounts.items()}


def theirs(amounts):
    return ",".join(f"{cls}:{n}" for cls, n in amounts.items())


def questions():
    """Each as a resource's fields, and as a query for allocation candidates."""
    for cores, gpus, disk in itertools.product((3, 5, 7), (0, 2), (0, 25, 45, 70)):
        amounts = {c: n for c, n in (("VCPU", cores), ("VGPU", gpus), ("DISK_GB", disk)) if n}
        yield {"demand": ours(amounts)}, {"resources": theirs(amounts)}
    for cores, memory, gpus in itertools.product((2, 5), (512, 2048), (1, 2)):
        size, card = {"VCPU": cores, "MEMORY_MB": memory}, {"VGPU": gpus}
        cell, both = {"demand": ours(size)}, {"resources_A": theirs(size), "group_policy": "none"}
        yield {"needs": {"cell": cell}}, both
        yield {"needs": {"a": cell, "b": cell}}, both | {"resources_B": theirs(size)}
        apart = both | {"resources_B": theirs(size), "group_policy": "isolate"}
        yield {"needs": {"cells": cell | {"count": 2}}}, apart
        within = both | {"resources_B": theirs(card), "same_subtree": "_A,_B"}
        yield {"needs": {"cell": cell, "card": {"demand": card, "within": "cell"}}}, within
        picky = {"demand": card, "within": "cell", "requires": [FAST]}
        yield {"needs": {"cell": cell, "card": picky}}, within | {"required_B": FAST}


def test_the_hosts_on_offer_are_those_of_the_allocation_candidates(placement, cloud):
    placement.claim({cloud["b1"]: {"VCPU": 2, "MEMORY_MB": 512}, cloud["nfs"]: {"DISK_GB": 10}})
    placement.claim({cloud["a0"]: {"VCPU": 1}, cloud["a0-gpu"]: {"VGPU": 1}})
    placement.claim({cloud["ceph"]: {"DISK_GB": 40}})  # of no host at all
    scheduler, answers = Scheduler(HostManager(load_cluster(READ))), set()
    for fields, query in questions():
        found = placement.call("GET", f"/allocation_candidates?{urlencode(query)}")
        used = {key for each in found["allocation_requests"] for key in each["allocations"]}
        roots = {found["provider_summaries"][key]["root_provider_uuid"] for key in used}
        offered = {candidate.host for candidate in scheduler.rank(Resource("new", **fields))}
        assert offered == {host for host in ("a", "b", "flat") if cloud[host] in roots}, query
        answers.add(frozenset(offered))
    assert len(answers) >= 6


def test_a_claim_is_made_on_the_providers_that_were_assigned(placement, cloud):
    key = str(uuid.uuid4())
    needs = {
        "cell": {"demand": {"cpu": 3, "memory": "1G"}},
        "card": {"demand": {"VGPU": 2}, "requires": [FAST], "within": "cell"},
    }
    resource = Resource(key, {"disk": "60G"}, needs=needs)
    with HostManager.open(WRITE) as manager:
        decision = Scheduler(manager).place(resource)
        assert decision.assignment == {"cell": ("a0",), "card": ("a0-gpu",), "disk": ("ceph",)}
        assert Scheduler(manager).place(resource) == decision
        assert manager.resource(key).needs == resource.needs
    assert placement.allocations(key) == {
        cloud["a0"]: {"VCPU": 3, "MEMORY_MB": 1024},
        cloud["a0-gpu"]: {"VGPU": 2},
        cloud["ceph"]: {"DISK_GB": 60},
    }
    (elsewhere,) = load_cluster(READ).resources
    assert elsewhere.demand == resource.demand
    assert elsewhere.assignment == {"group1": ("a0",), "VGPU": ("a0-gpu",), "disk": ("ceph",)}


def test_a_move_claims_its_target_and_another_process_ends_it(placement, cloud):
    size = {"VCPU": 5, "MEMORY_MB": 512}
    key = placement.claim({cloud["a1"]: size, cloud["ceph"]: {"DISK_GB": 80}})
    with HostManager.open(WRITE) as manager, HostManager.open(WRITE) as other:
        assert Scheduler(manager).move(key).host == "flat"
        assert [placement.usage(cloud[name]) for name in ("a1", "flat", "ceph")] == [
            size,
            size,
            {"DISK_GB": 80},
        ]
        assert other.resource(key).target_assignment == {"group1": ("flat",), "disk": ("ceph",)}
        other.finish_move(key)
        assert manager.resource(key).host == "flat"
    assert placement.allocations(key) == {cloud["flat"]: size, cloud["ceph"]: {"DISK_GB": 80}}


def test_a_total_that_was_lowered_under_a_consumer_still_reads(placement, cloud):
    key = placement.claim({cloud["b1-gpu2"]: {"VGPU": 2}})
    placement.set(cloud["b1-gpu2"], "inventories", {"VGPU": {"total": 1}})
    assert [resource.id for resource in load_cluster(READ).resources] == [key]


def test_a_plan_stays_within_zones_or_says_that_it_cannot_see_them(placement):
    home = placement.provider("home", aggregates=[EAST], VCPU=4)
    placement.provider("near", aggregates=[EAST], VCPU=4)
    placement.provider("far", aggregates=[WEST], VCPU=64)
    placement.claim({home: {"VCPU": 2}})

    def planned(url):
        plan = evacuate(Scheduler(HostManager(load_cluster(url))), ["home"])
        return plan.moves[0].target, any("availability zones" in note for note in plan.notes)

    assert planned(READ)[1]
    assert planned(f"{READ}?zones={EAST},{WEST}") == ("near", False)
    assert planned(f"{READ}?zones={WEST}") == ("near", False)
    with pytest.raises(InvalidInput, match="no provider is in the aggregate"):
        load_cluster(f"{READ}?zones={uuid.UUID(int=1)}")
