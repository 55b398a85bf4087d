"""Plans with providers, replayed and compared with trying every move."""

import contextlib
import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from placement_sched import Cluster, Host, Resource
from placement_sched.audit import audit
from placement_sched.exceptions import NoValidHost
from placement_sched.model import Provider
from placement_sched.planning import Plan, evacuate, rebalance, repair, resilience
from tests.cluster.providers import brute_force
from tests.cluster.providers.brute_force import GIB
from tests.cluster.providers.kit import gpu_host, job, scheduler_for

FEW = settings(max_examples=settings().max_examples // 3)


@st.composite
def filled(draw, most=4):
    """A scheduler on a small cluster, with what fitted of a few resources."""
    scheduler = scheduler_for(draw(brute_force.clusters(most_providers=3)))
    hosts = [host.name for host in scheduler.manager.snapshot().hosts]
    for number in range(most + 2):
        resource = Resource.from_dict(draw(brute_force.resources(f"r{number}", most_needs=1)))
        with contextlib.suppress(NoValidHost):
            if len(scheduler.manager.snapshot().resources) < most:
                scheduler.place(resource, among=draw(st.sampled_from([None, hosts[:1]])))
    assume(any(r.host == "h0" for r in scheduler.manager.snapshot().resources))
    return scheduler


def arrived(resource):
    if "target" not in resource:
        return resource
    there = {"host": resource["target"], "assignment": resource["target_assignment"]}
    return {key: resource[key] for key in ("id", "demand", "needs") if key in resource} | there


def replayed(cluster, plan):
    """The resources after the plan, each of whose waves must fit with both ends held."""
    resources = {r["id"]: r for r in cluster["resources"]}
    for wave in Plan.from_dict(json.loads(json.dumps(plan.to_dict()))).waves:
        for move in wave:
            mover = resources[move.resource]
            valid = brute_force.assignments(cluster, mover, move.target)
            assert mover["host"] == move.source
            assert {n: set(p) for n, p in move.assignment.items()} in [
                {n: set(p) for n, p in each.items()} for each in valid
            ]
            resources[move.resource] = mover | {
                "target": move.target,
                "target_assignment": dict(move.assignment),
            }
        assert not brute_force.overbooked(cluster, resources.values())
        resources = {key: arrived(resource) for key, resource in resources.items()}
    return list(resources.values())


def reaches_disks(cluster, resource, target):
    """Whether each of its disks is on a shared provider that both hosts reach."""
    needs = Resource.from_dict(resource).all_needs
    disks = {
        p
        for n, some in resource.get("assignment", {}).items()
        if needs[n].demand["disk"]
        for p in some
    }
    ends = {resource["host"], target}
    return disks <= {
        p["name"] for p in cluster.get("providers", ()) if ends <= set(p.get("hosts", ()))
    }


def can_empty(cluster, host, *, bystanders, dead=False):
    """Whether some moves, one at a time and with any assignments, leave nothing on the host."""
    targets = [each["name"] for each in cluster["hosts"] if each["name"] != host]
    seen, stack = set(), [cluster["resources"]]
    while stack:
        resources = stack.pop()
        if all(r["host"] != host for r in resources):
            return True
        for mover in (r for r in resources if bystanders or r["host"] == host):
            for target in set(targets) - {mover["host"]}:
                if dead and not reaches_disks(cluster, mover, target):
                    continue
                for found in brute_force.arrangements(cluster, resources, [mover], target):
                    after = sorted(map(arrived, found), key=lambda r: r["id"])
                    if (key := json.dumps(after, sort_keys=True)) not in seen:
                        seen.add(key)
                        stack.append(after)
    return False


@FEW
@given(scheduler=filled())
def test_an_evacuation_fits_and_is_impossible_only_if_it_is(scheduler):
    cluster = scheduler.manager.snapshot().to_dict()
    plan = evacuate(scheduler, ["h0"], time_limit=5)
    after = replayed(cluster, plan)
    if plan.status == "complete":
        assert all(resource["host"] != "h0" for resource in after)
    elif plan.status == "impossible":
        assert not can_empty(cluster, "h0", bystanders=True)
    else:
        assert not can_empty(cluster, "h0", bystanders=False)


@FEW
@given(scheduler=filled())
def test_balancing_overbooks_no_provider(scheduler):
    cluster = scheduler.manager.snapshot().to_dict()
    classes = sorted({cls for host in scheduler.manager.snapshot().hosts for cls in host.capacity})
    replayed(cluster, rebalance(scheduler, threshold=0, classes=classes, time_limit=5))


@FEW
@given(scheduler=filled(most=3))
def test_resilience_gives_no_wrong_verdict(scheduler):
    cluster = scheduler.manager.snapshot().to_dict()
    safe = all(
        can_empty(cluster, host["name"], bystanders=False, dead=True) for host in cluster["hosts"]
    )
    assert resilience(scheduler, time_limit=5).status == ("safe" if safe else "unsafe")


def test_a_host_with_enough_in_all_but_on_no_one_device_is_no_target():
    resources = [job("a", 0.8, on="g1"), job("b", 0.6, on="g2 gpu0"), job("c", 0.6, on="g2 gpu1")]
    scheduler = scheduler_for(Cluster([gpu_host("g1"), gpu_host("g2")], resources))
    plan = evacuate(scheduler, ["g1"])
    assert (plan.status, plan.moves) == ("impossible", ())
    assert resilience(scheduler).status == "unsafe"


def test_a_plan_finds_the_assignment_that_leaves_room_for_the_rest():
    shares = {"a": 0.5, "b": 0.4, "c": 0.3, "d": 0.3, "e": 0.3, "f": 0.2}
    resources = [job(name, share, on="g1") for name, share in shares.items()]
    scheduler = scheduler_for(Cluster([gpu_host("g1"), gpu_host("g2")], resources))
    assert evacuate(scheduler, ["g1"]).status == "complete"
    assert resilience(scheduler).status == "safe"


@pytest.mark.parametrize(
    ("reach", "state", "copied", "storage"),
    [
        (["a", "b"], "running", 0, "ceph"),
        (["a"], "running", 30 * GIB, "local"),
        (["a"], "stopped", 30 * GIB, "local"),
    ],
)
def test_a_disk_is_copied_only_if_the_target_does_not_share_it(reach, state, copied, storage):
    hosts = [Host(n, {"cpu": 4}, providers=[Provider("local", {"disk": "40G"})]) for n in "ab"]
    vm = Resource("vm", {"disk": "30G"}, host="a", state=state, assignment={"disk": ["ceph"]})
    ceph = Provider("ceph", {"disk": "30G"}, hosts=reach)
    plan = evacuate(scheduler_for(Cluster(hosts, [vm], providers=[ceph])), ["a"])
    assert (plan.disk_to_copy, plan.moves[0].assignment) == (copied, {"disk": (storage,)})


def test_stopped_guests_disks_need_room_together():
    hosts = [
        Host(name, {"cpu": 4}, providers=[Provider("local", {"disk": size})])
        for name, size in (("a", "100G"), ("b", "40G"))
    ]
    guests = [Resource(name, {"disk": "30G"}, host="a", state="stopped") for name in "xy"]
    plan = evacuate(scheduler_for(Cluster(hosts, guests)), ["a"])
    assert plan.status != "complete" and len(plan.moves) == 1


def test_repair_relieves_an_overbooked_device():
    resources = [
        job("a", 0.7, on="g1 gpu0"),
        job("b", 0.7, on="g1 gpu0"),
        job("c", 0.1, on="g1 gpu1"),
    ]
    scheduler = scheduler_for(Cluster([gpu_host("g1"), gpu_host("g2")], resources))
    plan = repair(scheduler)
    assert plan.status == "complete" and [m.resource for m in plan.moves] in (["a"], ["b"])
    scheduler.move(plan.moves[0].resource, "g2")
    scheduler.manager.finish_move(plan.moves[0].resource)
    assert audit(scheduler.manager) == []


def test_repair_moves_what_no_provider_of_its_host_can_serve():
    cluster = Cluster([gpu_host("g1", 1), gpu_host("g2")], [job("a", 0.5, count=2, on="g1")])
    (move,) = repair(scheduler_for(cluster)).moves
    assert (move.target, move.assignment) == ("g2", {"card": ("gpu0", "gpu1")})
