"""What a quota and an eviction cost beside a plain placement, with 16 resources on each host."""

import random

from harness import Run, timed

from placement_sched import Cluster, Host, HostManager, Quota, Resource, Scheduler


def tenants(size: int, memory: str) -> Scheduler:
    rng = random.Random(1)
    hosts = [Host(f"h{n:05}", {"cpu": 128, "memory": memory}) for n in range(size)]
    resources = [
        Resource(
            f"r{n}",
            {"cpu": 2, "memory": "8G"},
            host=hosts[n % size].name,
            labels={"tenant": f"t{rng.randrange(20)}"},
            priority=rng.randrange(5),
        )
        for n in range(size * 16)
    ]
    return Scheduler(HostManager(Cluster(hosts, resources)))


def measure(run: Run, size: int) -> None:
    roomy, full, small = tenants(size, "512G"), tenants(size, "128G"), {"cpu": 1, "memory": "1G"}
    count = min(size, 500)
    plain = timed(lambda n: roomy.place(Resource(f"p{n}", small)), count)[1]
    roomy.manager.add_rule(Quota("t1", match={"tenant": "t1"}, limit={"cpu": 10**6}))
    labels, large = {"tenant": "t1"}, {"cpu": 2, "memory": "24G"}
    bound = timed(lambda n: roomy.place(Resource(f"q{n}", small, labels=labels)), count)[1]
    decisions, evicting = timed(
        lambda n: full.place(Resource(f"u{n}", large, priority=9), preempt=True), count
    )
    run.figure(f"{size:,} hosts: a plain placement", plain * 1e3, "ms")
    run.figure(f"{size:,} hosts: under a quota", bound / plain, "times that", at_most=2)
    run.figure(f"{size:,} hosts: with an eviction", evicting / plain, "times that", at_most=50)
    run.check("each evicted three", all(len(each.evicted) == 3 for each in decisions))


if __name__ == "__main__":
    run = Run(__doc__)
    for size in (20,) if run.quick else (1000, 10_000):
        measure(run, size)
    run.finish()
