import contextlib
import random

import numpy as np
import pytest

from placement_sched import Affinity, Cluster, Host, HostManager, Resource, Scheduler
from placement_sched.exceptions import NoValidHost
from placement_sched.model import Provider
from placement_sched.weighers.gang_room import GangHomes
from placement_sched.weighers.usable_room import UsableRoom
from placement_sched.weighers.workload import shape_of
from tests.cluster.providers.kit import gpu_host, job, scheduler_for


def learned(hosts, *resources):
    """A scheduler whose cluster holds many requests for 0.4 of a card, on a host that is full."""
    usual = [job(f"usual{n}", 0.4, on="full", demand={"cpu": 4}) for n in range(8)]
    cluster = Cluster([gpu_host("full", 4), *hosts], [*usual, *resources])
    return scheduler_for(cluster, weighers=["fragmentation"])


def test_it_takes_the_device_that_stays_most_usable_and_not_the_tightest():
    scheduler = learned([gpu_host("g")], job("a", 0.6, on="g gpu0"), job("b", 0.3, on="g gpu1"))
    decision = scheduler.select(job("new", 0.25, demand={"cpu": 1}))
    assert (decision.host, decision.assignment) == ("g", {"card": ("gpu1",)})


def test_work_without_a_device_does_not_strand_one():
    scheduler = learned([gpu_host("cards"), gpu_host("plain", 0)])
    assert scheduler.place(Resource("batch", {"cpu": 30})).host == "plain"


def test_it_spares_the_hosts_that_picky_requests_depend_on():
    hosts = [gpu_host("a", labels={"model": "rare"}), gpu_host("b")]
    picky = [job(f"p{n}", on="old", host_labels={"model": "rare"}) for n in range(2)]
    cluster = Cluster([*hosts, gpu_host("old", labels={"model": "rare"})], picky)
    assert scheduler_for(cluster, weighers=["fragmentation"]).select(job("any")).host == "b"


def test_a_class_without_providers_counts_as_one_device(configured):
    hosts = [Host(name, {"memory": f"{size}G"}) for name, size in (("a", 8), ("b", 11), ("c", 16))]
    held = [Resource(f"r{n}", {"memory": "8G"}, host="c") for n in range(2)]
    conf = configured(enabled_weighers="fragmentation", fragmentation_classes="memory")
    scheduler = Scheduler(HostManager(Cluster(hosts, held), conf))
    assert scheduler.select(Resource("small", {"memory": "3G"})).host == "b"


def test_it_copes_with_hosts_that_come_and_go_and_with_nothing_to_learn_from():
    scheduler = scheduler_for(Cluster([gpu_host("a", 0)]), weighers=["fragmentation"])
    assert scheduler.place(Resource("empty")).host == "a"
    scheduler.manager.add_host(gpu_host("b", 3))
    assert scheduler.place(job("x", count=3)).host == "b"
    scheduler.manager.add_provider(Provider("pool", {"gpu": 1}, hosts=["a"], traits=["T"]))
    wanted = Resource("y", needs={"card": {"demand": {"gpu": 0.5}, "requires": ["T"]}})
    assert scheduler.place(wanted).assignment == {"card": ("pool",)}


@pytest.mark.parametrize("count", [1, 2])
def test_kept_costs_equal_those_worked_out_afresh(count):
    rng = random.Random(count)
    scheduler = scheduler_for(Cluster([gpu_host(f"h{n}", n % 5) for n in range(12)]))
    hosts = scheduler.manager.session.state.hosts
    jobs = [
        job(f"j{n}", rng.choice([0.2, 0.5, 1]), demand={"cpu": rng.randint(1, 9)})
        for n in range(30)
    ]
    mix = [(shape_of(each, "gpu"), 0.2) for each in jobs[:5]]
    kept, shape = UsableRoom(hosts, "gpu", mix), shape_of(job("asked", 0.3, count=count), "gpu")
    for each in jobs:
        with contextlib.suppress(NoValidHost):
            scheduler.place(each)
        afresh = UsableRoom(hosts, "gpu", mix).losses(hosts, shape)
        np.testing.assert_allclose(kept.losses(hosts, shape), afresh, atol=1e-5)


@pytest.mark.parametrize("listed", [True, False], ids=["cards as providers", "a count of cards"])
def test_whole_hosts_stay_free_while_that_costs_nothing(listed):
    cards = [Provider(f"gpu{n}", {"gpu": 1}) for n in range(8)]
    size = {"cpu": 96, "memory": "768G"} | ({} if listed else {"gpu": 8})
    hosts = [Host(f"h{n:02}", size, providers=cards if listed else ()) for n in range(20)]
    scheduler = scheduler_for(Cluster(hosts), weighers=["fragmentation"])
    sizes = [(12, "120G")] * 8 + [(8, "40G")] * 56
    jobs = [Resource(f"j{n}", {"cpu": c, "memory": m, "gpu": 1}) for n, (c, m) in enumerate(sizes)]
    assert len({scheduler.place(each).host for each in jobs}) <= 9


@pytest.mark.parametrize("cells", [False, True], ids=["plain", "in cells"])
def test_gangs_start_apart_and_others_leave_them_room_to_grow(cells):
    def host(name):
        parts = [Provider(f"cell{n}", {"memory": "16G"}) for n in range(2)]
        size = {"providers": parts} if cells else {"capacity": {"memory": "32G"}}
        return Host(name, labels={"rack": name[0]}, **size)

    def place(key, **labels):
        size = {"memory": "8G"}
        asked = {"needs": {"cell": {"demand": size}}} if cells else {"demand": size}
        return scheduler.place(Resource(key, labels=labels, **asked)).host[0]

    rules = [Affinity(name, match={"job": name}, across="rack") for name in "xy"]
    cluster = Cluster([host(rack + n) for rack in "abc" for n in "12"], [], rules)
    scheduler = scheduler_for(cluster, weighers=["fragmentation"])
    homes = {job: place(f"{job}0", job=job) for job in "xy"}
    assert {place(f"other{n}") for n in range(8)} == set("abc") - set(homes.values())
    assert {place(f"{job}{n}", job=job) for job in "xy" for n in range(1, 8)} == set(homes.values())
    scheduler.manager.remove_rule("x")
    for n in range(8):
        scheduler.manager.release(f"y{n}")
    assert scheduler.manager.session.state.watcher(GangHomes).members == {"rack": {}}
