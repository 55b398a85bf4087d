"""The scheduler beside Nova, and at scale. The comparison needs `pip install nova`."""

import random
import time
from collections.abc import Callable
from typing import Any

import nova_peer
from harness import Run, isolated, peak_mib, timed

from placement_sched import (
    Affinity,
    AntiAffinity,
    Cluster,
    Host,
    HostAffinity,
    HostManager,
    Resource,
    Scheduler,
)
from placement_sched.filters import BaseFilter, HostView, Request
from placement_sched.model import Rule

GIB = 1 << 30
LIKE_NOVA = ["free_memory", "free_cpu", "count"]


def cluster_of(size: int, rules: list[Rule] | None = None) -> Cluster:
    """Hosts of mixed sizes in racks of 20, with five resources each."""
    rng = random.Random(size)
    hosts = [
        Host(
            f"h{n:06}",
            {"cpu": rng.choice((128, 192, 256)), "memory": rng.randrange(2048, 4096) * GIB},
            usage={"cpu": rng.randrange(20), "memory": rng.randrange(1, 200) * GIB},
            overhead={"memory": 0},  # Nova would not count it
            labels={"rack": f"r{n // 20}"},
        )
        for n in range(size)
    ]
    resources = [
        Resource(
            f"old:{n}",
            {"cpu": rng.randint(1, 8), "memory": rng.randint(1, 32) * GIB},
            host=rng.choice(hosts).name,
        )
        for n in range(5 * size)
    ]
    return Cluster(hosts, resources, rules or ())


def newcomers(count: int, **fields: Any) -> list[Resource]:
    rng = random.Random(1)
    sizes = [
        {"cpu": rng.randint(1, 4), "memory": rng.randint(512, 16384) << 20} for _ in range(count)
    ]
    return [Resource(f"new:{n}", size, **fields) for n, size in enumerate(sizes)]


def placing(scheduler: Scheduler, resources: list[Resource]) -> tuple[list[str], float]:
    return timed(lambda n: scheduler.place(resources[n]).host, len(resources))


def beside_nova(run: Run) -> None:
    for size, count, target, static_target in (
        (32, 300, 15, 6),
        (1000, 30, 400, 150),
        (10000, 8, 3000, 600),
    ):
        cluster, resources = cluster_of(size), newcomers(2000)
        chosen, theirs = timed(nova_peer.placer(cluster, resources[:count]), count)
        run.figure(f"{size} hosts, Nova", theirs * 1e3, "ms")
        for name, weighers, goal in (
            ("as Nova", LIKE_NOVA, target),
            ("static", None, static_target),
        ):
            hosts, ours = placing(Scheduler(HostManager(cluster), weighers=weighers), resources)
            run.figure(f"{size} hosts, {name}", ours * 1e3, "ms")
            run.figure(f"{size} hosts, {name}, speed-up", theirs / ours, "x", at_least=goal)
            if weighers:
                run.check(f"{size} hosts, the same choices", hosts[:count] == chosen)


def many_placements(size: int, count: int) -> tuple[float, float, float]:
    """Seconds each for the first and the last tenth, and peak memory."""
    scheduler = Scheduler(HostManager(cluster_of(size)), weighers=LIKE_NOVA)
    shapes, tenths = [resource.demand for resource in newcomers(1000)], []
    for tenth in range(10):
        start = time.process_time()
        for n in range(count // 10):
            scheduler.place(Resource(f"vm:{tenth}-{n}", shapes[n % 1000]))
        tenths.append((time.process_time() - start) / (count // 10))
    return tenths[0], tenths[-1], peak_mib()


def at_size(size: int) -> tuple[float, float, float, float]:
    """Seconds to load and for each decision, as Nova and static; and memory above the start."""
    idle, start = peak_mib(), time.process_time()
    manager = HostManager(cluster_of(size))
    loading, resources = time.process_time() - start, newcomers(600)
    _, like_nova = placing(Scheduler(manager, weighers=LIKE_NOVA), resources[:300])
    _, static = placing(Scheduler(manager), resources[300:])
    return loading, like_nova, static, peak_mib() - idle


def scaling(run: Run, size: int) -> None:
    count = 100 * size if not run.quick else 1000
    first, last, peak = isolated(many_placements, size, count)
    run.figure(f"{count:,} placements on {size:,} hosts, first tenth", first * 1e3, "ms")
    run.figure("  last tenth over first", last / first, "x", at_most=1.25)
    run.figure("  peak memory", peak, "MiB", at_most=1024)
    small, large = isolated(at_size, size), isolated(at_size, 10 * size)
    names = (
        ("building", "s", 1),
        ("as Nova", "ms", 1e3),
        ("static", "ms", 1e3),
        ("memory", "MiB", 1),
    )
    for (name, unit, factor), one, ten in zip(names, small, large, strict=True):
        run.figure(f"{10 * size:,} hosts, {name}", ten * factor, unit)
        run.figure(f"  over {size:,} hosts", ten / max(one, 1e-6), "x", at_most=15)


def third_in_rules(prefix: str, count: int, size: int) -> list[Rule]:
    """A rule for three in every nine: apart, apart by rack, together, or on ten hosts."""
    rules: list[Rule] = []
    for n in range(0, count - 2, 9):
        name, trio = f"{prefix}-{n}", [f"{prefix}:{n + k}" for k in range(3)]
        home = {f"h{(n + k) % size:06}": k % 3 for k in range(10)}
        kinds = (
            AntiAffinity(name, trio),
            AntiAffinity(name, trio, across="rack"),
            Affinity(name, trio),
            HostAffinity(name, trio, home),
        )
        rules.append(kinds[n // 9 % 4])
    return rules


class CoolFilter(BaseFilter):
    def host_passes(self, host: HostView, request: Request) -> bool:
        return host.labels.get("hot") != "yes"


def workloads(run: Run, size: int, count: int) -> None:
    cluster, resources = cluster_of(size), newcomers(count)

    def show(name: str, seconds: float) -> None:
        run.figure(f"{size:,} hosts, {name}", seconds * 1e3, "ms")

    def scheduler(on: Cluster = cluster, **chain: Any) -> Scheduler:
        return Scheduler(HostManager(on), **{"weighers": LIKE_NOVA, **chain})

    show("plain", placing(scheduler(), resources)[1])
    rules = third_in_rules("old", 5 * size, size) + third_in_rules("new", count, size)
    show("a third in rules", placing(scheduler(cluster_of(size, rules)), resources)[1])
    spread = cluster_of(size, [AntiAffinity("web", match={"app": "web"}, max_per_domain=2)])
    members = newcomers(min(count, size), labels={"app": "web"})
    show(f"all {len(members):,} in one rule", placing(scheduler(spread), members)[1])
    for weighers in (LIKE_NOVA, ["dynamic"]):
        step = _with_reports(scheduler(weighers=weighers), cluster, resources)
        show(f"a report before each, {weighers[0]}", timed(step, count)[1])
    show("a per-host filter", placing(scheduler(filters=[CoolFilter]), resources[:50])[1])


def _with_reports(
    scheduler: Scheduler, cluster: Cluster, resources: list[Resource]
) -> Callable[[int], object]:
    def step(n: int) -> object:
        host = cluster.hosts[n * 7 % len(cluster.hosts)]
        scheduler.manager.report_host(host.name, capacity=host.capacity, usage={"cpu": n % 50})
        return scheduler.place(resources[n])

    return step


def motion(run: Run, size: int) -> None:
    rules = [
        Affinity("t", ["old:0", "old:1"]),
        AntiAffinity("a", ["old:0", "old:2"], across="rack"),
    ]
    scheduler = Scheduler(HostManager(cluster_of(size, rules)))
    _, decision = timed(lambda _: scheduler.select("old:3").host, 200)
    _, info = timed(lambda _: sum(c.allowed for c in scheduler.motion_info("old:0").values()), 200)
    run.figure(f"motion_info over {size:,} hosts", info * 1e3, "ms")
    run.figure("  in decisions", info / decision, "x", at_most=8)


if __name__ == "__main__":
    run = Run(__doc__)
    scaling(run, 100 if run.quick else 10_000)
    for hosts in (100,) if run.quick else (1000, 10_000):
        workloads(run, hosts, 100 if run.quick else 2000)
    motion(run, 100 if run.quick else 1000)
    if not run.quick:
        beside_nova(run)
    run.finish()
