"""Six processes fill a cluster while three of them are killed."""

import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import time
from collections import Counter

import pytest

from placement_sched import (
    AntiAffinity,
    Cluster,
    Host,
    HostManager,
    Resource,
    Scheduler,
    load_cluster,
    save_cluster,
)
from placement_sched.exceptions import NoValidHost
from placement_sched.framework import session
from placement_sched.model import Provider
from placement_sched.stores.sql.database import Database
from tests.cluster.providers.kit import gpu_host
from tests.stores.helpers import vm

RACKS, HOSTS, CORES = 4, 12, 20
# By app, how many fit. Together they need at most 14 cores of a host, so only rules limit them.
APPS = {f"by-rack-{n}": RACKS for n in range(8)} | {f"by-host-{n}": HOSTS for n in range(6)}
FATES = ["before commit", "after commit", "whenever", None, None, None]


def cluster():
    sizes = {"capacity": {"cpu": CORES}, "overcommit": {"cpu": 1}}
    hosts = [Host(f"h{n}", **sizes, labels={"rack": n % RACKS}) for n in range(HOSTS)]
    rules = [
        AntiAffinity(app, match={"app": app}, **{"across": "rack"} if "rack" in app else {})
        for app in APPS
    ]
    return Cluster(hosts, rules=rules)


def die_at_third_commit(fate):
    change, count = Database.change, itertools.count(1)

    def fatal(database, sql, *parameters):
        commits = sql == "COMMIT" or (sql == database.WRITE_ONE and not database.in_turn)
        if commits and fate == "before commit" and next(count) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        changed = change(database, sql, *parameters)
        if commits and (changed or sql == "COMMIT") and fate == "after commit" and next(count) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return changed

    Database.change = fatal


def rival(manager, fate, receipts, start, killed):
    chance, numbers = random.Random(receipts.name), itertools.count()
    scheduler = Scheduler(manager)
    session._PAUSE = 0.005  # long pauses would leave little to fight over
    if fate in ("before commit", "after commit"):
        die_at_third_commit(fate)
    start.wait()
    with open(receipts, "a", buffering=1) as file:
        for app in [*APPS, "filler"]:
            if app == "filler" and fate is None:
                killed.wait()  # or nothing might be left to be killed over
            while True:
                resource = vm(f"{receipts.name}-{next(numbers)}", labels={"app": app})
                try:
                    decision = scheduler.place(resource)
                except NoValidHost:
                    break
                print(decision.resource, decision.host, file=file)
                time.sleep(chance.uniform(0, 0.002))
            # Refused, so in what it then knew there must have been no room.
            known = Counter(each.labels["app"] for each in manager.session.state.resources.values())
            assert known[app] == APPS[app] if app in APPS else known.total() == HOSTS * CORES
    if fate is not None:
        signal.pause()


def test_six_processes_fill_a_cluster_exactly(store_url, tmp_path, configured):
    save_cluster(cluster(), store_url)
    context = multiprocessing.get_context("fork")
    start, killed = context.Barrier(len(FATES) + 1), context.Event()
    receipts = [tmp_path / f"rival{number}" for number in range(len(FATES))]
    for path in receipts:
        path.touch()
    # They inherit an open manager, as the workers of a preforking server do. With so short a
    # log, they also prune it and fall off its end.
    with HostManager.open(store_url, configured("placement_sched_store", log_length=16)) as manager:
        rivals = [
            context.Process(target=rival, args=(manager, fate, path, start, killed))
            for fate, path in zip(FATES, receipts, strict=True)
        ]
        try:
            for process in rivals:
                process.start()
            start.wait(100)
            while receipts[2].read_text().count("\n") < 3 and rivals[2].is_alive():
                time.sleep(0.003)
            rivals[2].kill()
            for process in rivals[:3]:
                process.join(100)
            killed.set()
            for process in rivals[3:]:
                process.join(100)
            assert [process.exitcode for process in rivals] == [-signal.SIGKILL] * 3 + [0] * 3
        finally:
            for process in rivals:
                process.kill()
        placed = manager.snapshot().resources

    hosts = {resource.id: resource.host for resource in placed}
    confirmed = [dict(map(str.split, path.read_text().splitlines())) for path in receipts]
    for claims in confirmed:
        assert claims.items() <= hosts.items()
    unconfirmed = [
        sum(key.startswith(path.name) for key in hosts) - len(claims)
        for path, claims in zip(receipts, confirmed, strict=True)
    ]
    assert unconfirmed in ([0, 1, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0])
    assert Counter(hosts.values()) == {f"h{n}": CORES for n in range(HOSTS)}
    for app, domains in APPS.items():
        taken = [int(r.host[1:]) % domains for r in placed if r.labels["app"] == app]
        assert sorted(taken) == list(range(domains))


def share_out(url, name, start):
    with HostManager.open(url) as manager, contextlib.suppress(NoValidHost):
        start.wait()
        for number in itertools.count():
            needs = {"card": {"demand": {"gpu": 0.6}}, "root": {"demand": {"disk": "1G"}}}
            Scheduler(manager).place(Resource(f"{name}-{number}", needs=needs))


@pytest.mark.parametrize(("disk", "fit"), [("1T", 24), ("17G", 17)])
def test_racing_processes_never_share_out_a_device_twice(store_url, disk, fit):
    hosts = [gpu_host(f"g{n}", 8) for n in range(3)]
    ceph = Provider("ceph", {"disk": disk}, hosts=[host.name for host in hosts])
    save_cluster(Cluster(hosts, providers=[ceph]), store_url)
    context = multiprocessing.get_context("fork")
    start = context.Barrier(4)
    rivals = [context.Process(target=share_out, args=(store_url, n, start)) for n in "abcd"]
    try:
        for process in rivals:
            process.start()
        for process in rivals:
            process.join(100)
        assert [process.exitcode for process in rivals] == [0] * 4
    finally:
        for process in rivals:
            process.kill()
    taken = [(each.host, each.assignment["card"]) for each in load_cluster(store_url).resources]
    assert len(taken) == len(set(taken)) == fit
