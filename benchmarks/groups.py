"""A change to a group costs what it touches: the same changes at 10 and at 1,000 members."""

import statistics
import time
from collections.abc import Callable

from harness import Run

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler
from placement_sched.groups import ActionResult, ScalingGroup, load_policy


class InstantDriver:
    def create(self, resource: Resource, host: str) -> None:
        pass

    def delete(self, resource: Resource) -> None:
        pass


def group_of(size: int) -> ScalingGroup:
    hosts = [Host(f"node{n}", {"cpu": 64, "memory": "256GiB"}) for n in range(100)]
    scheduler = Scheduler(HostManager(Cluster(hosts)))
    demand = {"cpu": 1, "memory": "1GiB"}
    group = ScalingGroup("web", scheduler, demand=demand, driver=InstantDriver())
    group.attach(load_policy({"type": "deletion", "properties": {"criteria": "OLDEST_FIRST"}}))
    group.scale_out(size)
    return group


def costs(group: ScalingGroup, rounds: int) -> dict[str, float]:
    """The median CPU milliseconds of each change. A round leaves the size as it was."""
    taken: dict[str, list[float]] = {}

    def measure(label: str, change: Callable[..., ActionResult], argument: object) -> str:
        start = time.process_time()
        result = change(argument)
        taken.setdefault(label, []).append((time.process_time() - start) * 1000)
        return result.succeeded[0]

    for _ in range(rounds):
        new = measure("scale out by 1", group.scale_out, 1)
        new = measure("replace 1", group.replace, new)
        measure("delete 1 by name", lambda member: group.remove(member, destroy=True), new)
        measure("scale out by 100", group.scale_out, 100)
        measure("scale in by 100", group.scale_in, 100)
        group.scale_out()
        measure("scale in by 1", group.scale_in, 1)
    return {label: statistics.median(times) for label, times in taken.items()}


def main() -> None:
    run = Run(__doc__)
    size, rounds = (100, 3) if run.quick else (1000, 25)
    group = group_of(size)
    small, large = costs(group_of(10), rounds), costs(group, rounds)
    for label, cost in large.items():
        run.figure(f"{label}, {size:,} members", cost, "ms")
        run.figure("  against 10 members", cost / small[label], "times", at_most=2)
    run.check("the group kept its size", group.size == size)
    run.finish()


if __name__ == "__main__":
    main()
