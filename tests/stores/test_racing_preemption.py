"""Processes that race on one store keep to a quota, and never count on the same victim."""

import contextlib
import multiprocessing

from placement_sched import Cluster, Host, HostManager, Quota, Resource, Scheduler, save_cluster
from placement_sched.exceptions import NoValidHost, StoreConflict

SIZE = {"memory": "4G"}


def rival(url, number, start, results):
    evicted = []
    with HostManager.open(url) as manager:
        scheduler = Scheduler(manager)
        start.wait()
        for n in range(12):
            asked = Resource(f"new{number}-{n}", SIZE, labels={"tenant": "ab"[n % 2]}, priority=1)
            with contextlib.suppress(NoValidHost, StoreConflict):
                evicted += scheduler.place(asked, preempt=True).evicted
    results.put(evicted)


def test_rivals_share_out_the_victims_and_the_quota(store_url):
    hosts = [Host(f"h{n}", {"memory": "16G"}) for n in range(6)]
    spot = [Resource(f"spot{n}", SIZE, host=f"h{n % 6}") for n in range(24)]
    quota = Quota("a", match={"tenant": "a"}, limit={"memory": "20G"})
    save_cluster(Cluster(hosts, spot, [quota]), store_url)
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(4), context.Queue()
    rivals = [context.Process(target=rival, args=(store_url, n, start, results)) for n in range(4)]
    for each in rivals:
        each.start()
    evicted = [key for _ in rivals for key in results.get(timeout=120)]
    for each in rivals:
        each.join()
    with HostManager.open(store_url) as manager:
        assert sorted(evicted) == sorted(each.id for each in spot)
        assert manager.total(match={"tenant": "a"})["memory"] <= 20 * 2**30
        assert {len(manager.resources(host=host.name)) for host in hosts} == {4}
