"""Providers in the calls of the scheduler and the manager."""

import dataclasses
import pickle
import random

import pytest

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler
from placement_sched.audit import audit
from placement_sched.exceptions import InvalidInput, NoValidHost, PluginError
from placement_sched.filters import BaseFilter
from placement_sched.model import Provider
from placement_sched.weighers import BaseWeigher
from tests.cluster.providers.kit import gpu_host, job, scheduler_for

CELLS = [
    Provider("numa0", {"cpu": 8}),
    Provider("numa1", {"cpu": 4}),
    Provider("gpu0", {"gpu": 1}, parent="numa1", traits=["A100"]),
    Provider("gpu1", {"gpu": 1}, parent="numa1"),
]
CEPH = Provider("ceph", {"disk": "100G"}, hosts=["g1", "g2"])


def need(count=1, requires=(), within=None, **demand):
    return {"demand": demand, "count": count, "requires": requires, "within": within}


def pair(*resources, **more):
    return scheduler_for(Cluster([gpu_host("g1"), gpu_host("g2")], resources, **more))


def cards(scheduler, key):
    return scheduler.manager.resource(key).assignment["card"]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"demand": {"gpu": 0.5}}, "0.8 gpu free, but at most 0.4 on one device"),
        (
            {"needs": {"c": need(gpu=0.5)}},
            "(need 'c'): 0.8 gpu free, but at most 0.4 on one device",
        ),
        ({"needs": {"c": need(gpu=0.1, count=3)}}, "each of 3 devices (need 'c'): only 2 can"),
        ({"needs": {"c": need(gpu=0.1, requires=["H100"])}}, "no device has the traits H100"),
        ({"needs": {"c": need(cpu=10)}}, "12 cpu free, but at most 8 on one provider"),
        ({"needs": {"c": need(cpu=1, gpu=0.1)}}, "no provider offers that"),
        (
            {"needs": {"cell": need(cpu=6), "card": need(gpu=0.1, within="cell")}},
            "no provider with room for need 'cell' has room within it for need 'card'",
        ),
        (
            {"needs": {"a": need(cpu=6), "b": need(cpu=5)}},
            "room for each of need 'a', need 'b', but not for all together",
        ),
        ({"demand": {"disk": "11G"}}, "needs 11 GiB disk on one storage: 10 GiB disk free"),
    ],
)
def test_a_refusal_says_what_is_wrong_below_the_host(fields, reason):
    held = [job("a", 0.6, on="h gpu0"), job("b", 0.6, on="h gpu1")]
    nfs = Provider("nfs", {"disk": "10G"}, hosts=["h"])
    scheduler = scheduler_for(Cluster([Host("h", providers=CELLS)], held, providers=[nfs]))
    with pytest.raises(NoValidHost) as refusal:
        scheduler.place(Resource("new", **fields))
    scheduler.manager.release("a")  # the reason is that of the moment of refusal
    assert reason in str(refusal.value)


def test_without_providers_a_need_is_refused_and_a_plain_demand_is_as_ever():
    scheduler = scheduler_for(Cluster([Host("h", {"gpu": 2})]))
    with pytest.raises(NoValidHost, match="no device offers that"):
        scheduler.place(job("a"))
    assert scheduler.place(Resource("b", {"gpu": 2})).to_dict() == {
        "resource": "b",
        "host": "h",
        "comigrated": [],
    }


def test_devices_are_filled_up_and_cells_are_shared_out():
    scheduler = scheduler_for(Cluster([Host("h", providers=CELLS)]))
    needs = {"cell": {"demand": {"cpu": 3}}}
    found = [scheduler.place(Resource(key, {"gpu": 0.4}, needs=needs)).assignment for key in "abc"]
    assert [each["gpu"] + each["cell"] for each in found] == [
        ("gpu0", "numa0"),
        ("gpu0", "numa0"),
        ("gpu1", "numa1"),
    ]


def test_a_decision_is_a_plain_value():
    decision = pair().select(job("a", count=2))
    assert decision.to_dict()["assignment"] == {"card": ["gpu0", "gpu1"]}
    assert {pickle.loads(pickle.dumps(decision))} == {decision}


def test_a_stopped_resource_frees_its_device_and_keeps_its_disk():
    scheduler = pair(providers=[CEPH])
    scheduler.place(job("a", demand={"disk": "60G"}), among=["g1"])
    scheduler.manager.update_resource("a", state="stopped")
    assert scheduler.place(job("b"), among=["g1"]).assignment == {"card": ("gpu0",)}
    with pytest.raises(NoValidHost, match="40 GiB disk free"):
        scheduler.place(Resource("c", {"disk": "60G"}))
    started = scheduler.start("a")
    assert (started.host, started.assignment) == ("g1", {"card": ("gpu1",), "disk": ("ceph",)})


def test_a_move_holds_devices_at_both_ends_and_shared_storage_once():
    scheduler = pair(job("a", count=2, demand={"disk": "100G"}, on="g1"), providers=[CEPH])
    assert scheduler.move("a").assignment["disk"] == ("ceph",)
    assert (scheduler.rank(job("b", 0.1)), audit(scheduler.manager)) == ([], [])
    scheduler.manager.finish_move("a")
    assert [candidate.host for candidate in scheduler.rank(job("b", 0.1))] == ["g1"]


def test_a_resize_keeps_its_device_if_it_can():
    scheduler = pair(job("a", 0.3, on="g1 gpu1"), job("b", 0.5, on="g1 gpu1"))
    for share, card in ((0.5, "gpu1"), (0.9, "gpu0"), (0.1, "gpu0")):
        assert scheduler.resize("a", {}, needs={"card": need(gpu=share)}).assignment["card"] == (
            card,
        )
    before = scheduler.manager.snapshot()
    with pytest.raises(NoValidHost, match=r"cannot grow on g1.*only 1 can"):
        scheduler.resize("a", {}, needs={"card": need(gpu=0.6, count=2)})
    with pytest.raises(InvalidInput, match=r"its needs add up to 0\.1 gpu, not 0\.05"):
        scheduler.resize("a", {"gpu": 0.05})
    assert scheduler.manager.snapshot() == before


def test_a_disk_does_not_jump_to_another_storage_to_grow():
    local = [Provider("small", {"disk": "20G"}), Provider("large", {"disk": "90G"})]
    vm = Resource("vm", {"disk": "10G"}, host="h", assignment={"disk": ["small"]})
    with pytest.raises(NoValidHost, match="it stays on small"):
        scheduler_for(Cluster([Host("h", providers=local)], [vm])).resize("vm", {"disk": "30G"})


def test_what_a_document_leaves_unassigned_is_assigned_so_that_all_fits():
    shares = {"a": 0.5, "b": 0.4, "c": 0.3, "d": 0.3, "e": 0.3, "f": 0.2}
    manager = pair(*(job(name, share, on="g1") for name, share in shares.items())).manager
    assert all(resource.assignment for resource in manager.snapshot().resources)
    assert audit(manager) == []


def test_the_audit_finds_overbooked_providers_and_unmet_needs():
    resources = [job(n, 0.6, on="g1", demand={"disk": "40G"}) for n in "abc"]
    resources.append(job("d", 0.1, count=3, on="g2"))
    idle = Provider("idle", {"disk": "1T"})
    assert [f.message for f in audit(pair(*resources, providers=[CEPH, idle]).manager)] == [
        "ceph is overloaded: 120 GiB disk allocated, and its limit is 100 GiB",
        "gpu0 of g1 is overloaded: 1.2 gpu allocated, and its limit is 1",
        "d is on g2, where no provider can meet its need 'card'",
        "provider 'idle' lists no hosts to share it",
    ]


def test_consume_and_update_take_an_assignment_or_make_one():
    scheduler = pair()
    manager = scheduler.manager
    manager.consume(job("a"), "g1", assignment={"card": ["gpu1"]})
    manager.consume(job("b"), "g1")
    manager.update_resource("a", labels={"app": "x"})
    assert (cards(scheduler, "a"), cards(scheduler, "b")) == (("gpu1",), ("gpu0",))
    manager.update_resource("a", host="g2")
    assert cards(scheduler, "a") == ("gpu0",)
    manager.update_resource("a", needs={})
    assert manager.resource("a") == Resource("a", host="g2", labels={"app": "x"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.consume(job("b"), "g1", assignment={"card": ["gpu9"]}), "no provider 'gpu9'"),
        (lambda m: m.update_resource("a", assignment={"card": ["ceph"]}), "ceph offers no gpu"),
        (lambda m: m.update_host("g1", providers=[]), "resource 'a'.*g1 has no provider 'gpu1'"),
        (lambda m: m.update_host("g2", providers=[{"name": "ceph"}]), "'ceph' is repeated"),
        (lambda m: m.remove_provider("ceph"), "g1 has no provider 'ceph'"),
        (lambda m: m.update_provider("ceph", hosts=["g2"]), "g1 has no provider 'ceph'"),
        (lambda m: m.update_provider("cef", hosts=[]), "unknown provider 'cef'"),
        (lambda m: m.add_provider(CEPH), "already exists"),
        (lambda m: m.add_provider(Provider("nfs", hosts=["g3"])), "host 'g3' is not listed"),
    ],
)
def test_a_change_that_breaks_an_assignment_changes_nothing(change, message):
    scheduler = pair(job("a", on="g1 gpu1", demand={"disk": "60G"}), providers=[CEPH])
    before = scheduler.manager.snapshot()
    with pytest.raises(InvalidInput, match=message):
        change(scheduler.manager)
    assert scheduler.manager.snapshot() == before
    assert [candidate.host for candidate in scheduler.rank(job("b", count=2))] == ["g2"]


def test_providers_come_change_and_go():
    scheduler = pair(Resource("vm", {"disk": "10G"}, host="g1"))
    manager, large = scheduler.manager, Resource("large", {"disk": "50G"})
    assert scheduler.rank(large) == []
    manager.add_provider(CEPH)
    assert manager.resource("vm").assignment == {"disk": ("ceph",)}
    assert len(scheduler.rank(large)) == 2
    manager.update_provider("ceph", reserved={"disk": "45G"})
    assert scheduler.rank(large) == []
    manager.update_host("g2", providers=[Provider("ssd", {"disk": "50G"})])
    assert scheduler.select(large).assignment == {"disk": ("ssd",)}
    manager.report_host("g2", capacity={"cpu": 8})
    assert manager.host("g2").to_dict()["capacity"] == {"cpu": 8}
    manager.remove_host("g2")
    assert manager.snapshot().providers[0].hosts == ("g1",)


def test_sync_keeps_the_devices_that_its_source_does_not_name():
    scheduler = pair(job("a", on="g1 gpu1"))
    hosts = [gpu_host("g1"), gpu_host("g2")]
    scheduler.manager.sync(Cluster(hosts, [job("b", on="g1"), job("a", on="g1")]))
    assert (cards(scheduler, "a"), cards(scheduler, "b")) == (("gpu1",), ("gpu0",))
    scheduler.manager.sync(Cluster([gpu_host("g1", 1)], [job("a", on="g1")]))
    assert cards(scheduler, "a") == ("gpu0",)


def test_a_provider_has_its_own_ratio_or_its_hosts_or_the_configured_one():
    cells = [Provider("own", {"cpu": 4}, reserved={"cpu": 2}, overcommit={"cpu": 3})]
    cells.append(Provider("other", {"cpu": 4}))
    hosts = [Host("a", providers=cells), Host("b", providers=cells, overcommit={"cpu": 2})]
    seen = {}

    class Looks(BaseFilter):
        def host_passes(self, host, request):
            seen[host.name] = [each.limit["cpu"] for each in (host, *host.providers)]
            return True

    Scheduler(HostManager(Cluster(hosts)), filters=[Looks]).explain(Resource("vm"))
    assert seen == {"a": [22, 6, 16], "b": [14, 6, 8]}


def test_plugins_read_the_same_providers_in_both_forms():
    seen = []

    class Compares(BaseFilter):
        def filter_hosts(self, hosts, request):
            table = hosts.providers
            for host in hosts.views(range(len(hosts))):
                for line, each in enumerate(host.providers):
                    at = line, host.row
                    for cls in ("gpu", "disk"):
                        fast = table.capacity(cls)[at], table.limit(cls)[at], table.free(cls)[at]
                        assert fast == (each.capacity[cls], each.limit[cls], each.free[cls])
                    assert (table.shared[at], table.has_trait("A100")[at]) == (
                        each.shared,
                        "A100" in each.traits,
                    )
                    seen.append((host.name, each.name, each.parent, each.used["gpu"]))

    hosts = [Host("g1", providers=CELLS), gpu_host("g2", 1)]
    scheduler = Scheduler(HostManager(Cluster(hosts, providers=[CEPH])), filters=[Compares])
    for key in "ab":
        scheduler.place(job(key, 0.25, demand={"disk": "10G"}), among=["g1"])
    assert ("g1", "gpu0", "numa1", 0.25) in seen and ("g2", "ceph", None, 0) in seen


def test_a_weigher_chooses_among_providers():
    class Last(BaseWeigher):
        answer = (1, 2)

        def weigh_host(self, host, request):
            return 0

        def weigh_providers(self, host, need, request):
            return self.answer

    scheduler = scheduler_for(Cluster([gpu_host("g")]), weighers=[weigher := Last()])
    assert [scheduler.place(job(key)).assignment["card"] for key in "ab"] == [("gpu1",), ("gpu0",)]
    scheduler.manager.release("a")
    weigher.answer = (1, 2, 3)
    with pytest.raises(PluginError, match="must return 2 numbers"):
        scheduler.place(job("c"))


def test_more_needs_than_devices_are_refused_by_counting():
    cards_ = [Provider(f"gpu{n}", {"gpu": 1}, reserved={"gpu": n / 1000}) for n in range(31)]
    needs = {f"n{n}": need(gpu=0.51 + n / 1000) for n in range(32)}
    scheduler = scheduler_for(Cluster([Host("h", providers=cards_)]))
    with pytest.raises(NoValidHost, match="not for all together"):
        scheduler.place(Resource("a", needs=needs))


def test_a_search_that_is_too_hard_gives_up_and_says_so(monkeypatch):
    monkeypatch.setattr("placement_sched.cluster.providers.fit.MAX_WORK", 1000)
    monkeypatch.setattr("placement_sched.cluster.providers.reasons.MAX_WORK", 1000)
    rng = random.Random(1)
    sizes = [2 * rng.randint(130, 200) for _ in range(30)]  # even, and the devices' room is odd
    sizes[0] += (2 - sum(sizes)) % 20
    room = sum(sizes) // 10 + 1
    host = Host("h", providers=[Provider(f"p{n}", {"x": room}) for n in range(10)])
    needs = {f"n{n}": need(x=size) for n, size in enumerate(sizes)}
    with pytest.raises(NoValidHost, match="gave up"):
        scheduler_for(Cluster([host])).place(Resource("a", needs=needs))


def test_sums_follow_the_parts_through_copies():
    resource = dataclasses.replace(job("a", demand={"cpu": 1}), needs={"card": need(gpu=0.5)})
    assert resource.demand == {"cpu": 1, "gpu": 0.5}
    assert pickle.loads(pickle.dumps(resource)).to_dict()["demand"] == {"cpu": 1}
    assert Resource("b", resource.demand).to_dict()["demand"] == {"cpu": 1, "gpu": 0.5}
