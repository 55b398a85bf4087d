"""The schedule of a rolling maintenance takes time in proportion to its moves."""

import random
import time

from harness import Run

from placement_sched import AntiAffinity, Cluster, Host, HostManager, Resource, Scheduler
from placement_sched.control import maintain

_PER_HOST = 30


def cluster_of(hosts: int) -> Cluster:
    """Hosts that are about 60% full. A fifth of the resources are in pairs that keep apart."""
    rng = random.Random(hosts)
    resources = [
        Resource(f"vm{n}", {"cpu": size // 2, "memory": f"{size}G"}, host=f"h{n % hosts}")
        for n, size in enumerate(rng.choices([2, 4, 8, 16, 24], k=hosts * _PER_HOST))
    ]
    return Cluster(
        [Host(f"h{n}", {"cpu": 128, "memory": "512G"}) for n in range(hosts)],
        resources,
        [AntiAffinity(f"pair{n}", [f"vm{n}", f"vm{n + 1}"]) for n in range(0, len(resources), 10)],
    )


def main() -> None:
    run, seconds = Run(__doc__), []
    for hosts in (4, 6) if run.quick else (30, 300, 1000):
        cluster = cluster_of(hosts)
        scheduler = Scheduler(HostManager(cluster))
        began = time.process_time()
        result = maintain(scheduler, None, [host.name for host in cluster.hosts])
        seconds.append(time.process_time() - began)
        moves = sum(len(batch.moves) for batch in result.batches)
        is_whole = result.status == "complete" and moves >= len(cluster.resources)
        run.check(f"each of {hosts:,} hosts can be emptied", is_whole)
        run.figure(f"schedule for {hosts:,} hosts and {moves:,} moves", seconds[-1], "s")
    run.figure("the second over the first", seconds[1] / seconds[0], "x", at_most=15)
    if not run.quick:  # the smallest is planned in full, so these two are more alike
        run.figure("the third over the second", seconds[2] / seconds[1], "x", at_most=6)
    run.finish()


if __name__ == "__main__":
    main()
