"""Applying a plan: a wave takes as long as its slowest move, and apply itself adds little."""

import time

from harness import Run

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler
from placement_sched.planning import Move, Plan, apply


class Sleeper:
    """A driver whose moves take a set time."""

    def __init__(self, seconds: dict[str, float]) -> None:
        self._seconds = seconds

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        time.sleep(self._seconds.get(resource.id, 0))


def shuffle(hosts: int, per_host: int, moves: int, waves: int) -> tuple[Scheduler, Plan]:
    """A cluster, and a plan that sends resources to the next host."""
    cluster = Cluster(
        [Host(f"h{n}", {"cpu": 64, "memory": "512G"}) for n in range(hosts)],
        [
            Resource(f"vm{n}", {"cpu": 2, "memory": "4G"}, host=f"h{n % hosts}")
            for n in range(hosts * per_host)
        ],
    )
    steps = [
        Move(f"vm{n}", f"h{n % hosts}", f"h{(n + 1) % hosts}", n % waves + 1) for n in range(moves)
    ]
    return Scheduler(HostManager(cluster)), Plan("complete", steps)


def main() -> None:
    run = Run(__doc__)
    longest, width = (0.1, 8) if run.quick else (2.0, 32)
    seconds = {f"vm{n}": longest * (n + 1) / width for n in range(width)}
    scheduler, plan = shuffle(40, 4, width, 1)
    began = time.perf_counter()
    result = apply(plan, scheduler, Sleeper(seconds), max_parallel=width)
    took = time.perf_counter() - began
    run.check("the wave is complete", result.status == "complete")
    run.figure(f"a wave of {width} moves, over its slowest move", took / longest, "x", at_most=1.1)
    run.figure("the same moves one by one, over the wave", sum(seconds.values()) / took, "x")

    hosts, moves = (20, 50) if run.quick else (1000, 2000)
    for label, dry_run in (("dry run", True), ("run", False)):
        scheduler, plan = shuffle(hosts, 30, moves, 10)
        began = time.process_time()
        result = apply(plan, scheduler, Sleeper({}), dry_run)
        cost = (time.process_time() - began) / moves * 1000
        run.check(f"the {label} is complete", result.status == "complete")
        run.figure(f"{label} on {hosts:,} hosts, CPU per move", cost, "ms", at_most=2)
    run.finish()


if __name__ == "__main__":
    main()
