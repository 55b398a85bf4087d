"""Time the planners, and replay their plans with an independent checker."""

import threading
import time
from collections import Counter
from typing import Any

import clusters
from harness import Run, isolated, peak_mib
from plans_replay import Replay

from placement_sched import Cluster, HostManager, Resource, Scheduler, planning


def measure(job: str, size: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    document = clusters.skewed(*size)
    scheduler = Scheduler(HostManager(Cluster.from_dict(document)))
    if job == "evacuate":
        fullest = Counter(r["host"] for r in document["resources"]).most_common(options["hosts"])
        options = {"hosts": [name for name, _ in fullest]}
    start = time.process_time()
    answer: dict[str, Any] = getattr(planning, job)(scheduler, **options).to_dict()
    answer |= {"seconds": time.process_time() - start, "mib": peak_mib()}
    answer["right"] = answer["status"] in ("safe", "complete") and not answer["cut_short"]
    if job != "resilience":
        replay = Replay(document, answer["emptied"])
        answer["right"] &= not (replay.run(answer["moves"]) or replay.unrepaired())
        if job == "rebalance" and not options:
            again = Scheduler(HostManager(Cluster.from_dict(replay.document())))
            answer["right"] &= not planning.rebalance(again).moves
    return answer


def cancel_delays(hosts: int, resources: int) -> dict[str, float]:
    """For each planner, the longest that it takes to return once another thread cancels it."""
    document = clusters.skewed(hosts, resources, 1)
    scheduler = Scheduler(HostManager(Cluster.from_dict(document)))
    quarter = [host["name"] for host in document["hosts"][: hosts // 4]]
    largest = max(host["capacity"]["memory"] for host in document["hosts"])
    batch = [Resource(f"new{n}", r["demand"]) for n, r in enumerate(document["resources"][::2])]
    arguments: dict[str, tuple[Any, ...]] = {
        "evacuate": (quarter,),
        "repair": (),
        "rebalance": (0,),
        "consolidate": (),
        "make_room": (Resource("new", {"memory": largest}),),
        "headroom": (batch[0],),
        "pack": (batch,),
        "resilience": (3,),
        "failover": (quarter,),
    }

    def delay(job: str, after: float) -> float:
        cancel = threading.Event()
        timer, due = threading.Timer(after, cancel.set), time.monotonic() + after
        timer.start()
        getattr(planning, job)(scheduler, *arguments[job], cancel=cancel)
        timer.cancel()
        return max(time.monotonic() - due, 0)

    return {job: max(delay(job, after) for after in (0, 0.1, 0.3)) for job in arguments}


def main() -> None:
    run = Run(__doc__)
    # The job, its hosts, resources, seed and fill, its options, and the imbalance to reach.
    cases: list[tuple[str, tuple[Any, ...], dict[str, Any], float | None]] = [
        ("rebalance", (200, 5_000, 1), {"threshold": 0, "max_moves": 500}, 0.112),
        ("rebalance", (200, 5_000, 1), {"threshold": 0}, 0.04),
        ("rebalance", (200, 5_000, 1), {"threshold": 0, "classes": ["memory"]}, 0.03),
        ("rebalance", (113, 15_769, 1), {}, 0.1),
        ("rebalance", (1_000, 30_000, 1), {}, 0.1),
        ("rebalance", (200, 5_000, 1), {"survive": 1}, 0.1),
        ("evacuate", (1_000, 30_000, 1), {"hosts": 10}, None),
        ("resilience", (200, 5_000, 1), {}, None),
        ("resilience", (200, 5_000, 1, 0.96), {}, None),
        ("resilience", (200, 5_000, 1), {"lose": 2}, None),
    ]
    if run.quick:
        small = {"rebalance": {}, "evacuate": {"hosts": 1}, "resilience": {}}
        cases = [(job, (12, 200, 1), options, None) for job, options in small.items()]
    for job, size, options, target in cases:
        answer = measure(job, size, options) if run.quick else isolated(measure, job, size, options)
        label = f"{job} {size[0]}/{size[1]}" + "".join(f" {k}={v}" for k, v in options.items())
        label += f" fill={size[3]}" if size[3:] else ""
        run.check(f"{label}, right and whole", answer["right"])
        run.figure(
            f"{label}, CPU", answer["seconds"], "s", at_most=60 if job == "resilience" else 10
        )
        run.figure(f"{label}, peak memory", answer["mib"], "MiB", at_most=1024)
        if job != "resilience":
            run.figure(f"{label}, moves", len(answer["moves"]))
            run.figure(f"{label}, imbalance", answer["imbalance"]["after"], at_most=target)
    hosts, resources = (8, 40) if run.quick else (200, 5_000)
    for job, seconds in cancel_delays(hosts, resources).items():
        run.figure(f"{job} {hosts}/{resources}, delay after cancel", seconds, "s", at_most=0.2)
    run.finish()


if __name__ == "__main__":
    main()
