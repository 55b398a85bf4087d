"""Time the capacity planners, and check their answers by means that share no code with them."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import clusters
from harness import Run, isolated, peak_mib
from plans_replay import Replay

from placement_sched import Cluster, HostManager, Resource, Scheduler, planning

GIB = 1 << 30
CPU_OVERCOMMIT = 4
TIME_LIMIT = 10

Document = dict[str, Any]


def limits(host: Document) -> dict[str, float]:
    return host["capacity"] | {"cpu": host["capacity"]["cpu"] * CPU_OVERCOMMIT}


def fewest_hosts(document: Document) -> int:
    """No fewer of the largest hosts hold the whole demand."""
    bounds = []
    for cls in ("cpu", "memory"):
        demand = sum(resource["demand"][cls] for resource in document["resources"])
        largest_first = sorted((limits(host)[cls] for host in document["hosts"]), reverse=True)
        bounds.append(1 + sum(total < demand for total in accumulate(largest_first)))
    return max(bounds)


def is_within_limits(document: Document, added: list[tuple[str, Document, int]]) -> bool:
    """Whether every host has room for what it holds, and for each (host, demand, count)."""
    used = Counter[tuple[str, str]]()
    held = [(each["host"], each["demand"], 1) for each in document["resources"] if each["host"]]
    for name, demand, count in held + added:
        used.update({(name, cls): amount * count for cls, amount in demand.items()})
    return all(used[h["name"], c] <= n for h in document["hosts"] for c, n in limits(h).items())


def headroom(scheduler: Scheduler, document: Document, survive: int) -> Iterator[Any]:
    demand = {"cpu": 2, "memory": 4 * GIB}
    answer = planning.headroom(scheduler, Resource("new", demand), survive)
    yield None
    fits = is_within_limits(document, [(name, demand, n) for name, n in answer.hosts.items()])
    yield fits and answer.count > 0, {"count": answer.count, "at most": answer.at_most}


def consolidate(scheduler: Scheduler, document: Document, survive: int) -> Iterator[Any]:
    plan = planning.consolidate(scheduler, survive)
    yield None
    replay = Replay(document, plan.emptied)
    is_safe = not replay.run(plan.to_dict()["moves"]) and not replay.left_behind()
    over = len(document["hosts"]) - len(plan.emptied) - fewest_hosts(document)
    figures = {"emptied": len(plan.emptied), "moves": len(plan.moves), "hosts over the bound": over}
    yield is_safe and plan.status == "complete", figures


def make_room(scheduler: Scheduler, document: Document, survive: int) -> Iterator[Any]:
    """For a resource that needs 8 GiB more than any host has free."""
    free = {host["name"]: host["capacity"]["memory"] for host in document["hosts"]}
    largest = max(free.values())
    for resource in document["resources"]:
        free[resource["host"]] -= resource["demand"]["memory"]
    demand = {"cpu": 1, "memory": min(max(free.values()) + 8 * GIB, largest)}
    plan = planning.make_room(scheduler, Resource("new", demand), survive=survive)
    yield None
    replay = Replay(document, ())
    is_safe = not replay.run(plan.to_dict()["moves"])
    end = replay.document()
    fits = any(is_within_limits(end, [(move.source, demand, 1)]) for move in plan.moves)
    yield is_safe and fits, {"moves": len(plan.moves)}


def pack(scheduler: Scheduler, document: Document, survive: int) -> Iterator[Any]:
    """All of the cluster's resources, with their rules, onto its empty hosts."""
    packing = planning.pack(scheduler, [resource["id"] for resource in document["resources"]])
    yield None
    placed = [each | {"host": packing.placements.get(each["id"])} for each in document["resources"]]
    is_right = (
        not packing.unplaced and not Replay(document | {"resources": placed}, ()).unrepaired()
    )
    yield is_right, {"hosts": len(set(packing.placements.values())), "at least": packing.at_least}


def measure(job: str, hosts: int, resources: int, survive: int) -> dict[str, Any]:
    """Each job yields once when the planner has answered, and then its verdict and figures."""
    document = clusters.skewed(hosts, resources, 1)
    if job == "pack":
        document["resources"] = [each | {"host": None} for each in document["resources"]]
    scheduler = Scheduler(HostManager(Cluster.from_dict(document)))
    steps, start = globals()[job](scheduler, document, survive), time.monotonic()
    next(steps)
    seconds, mib = time.monotonic() - start, peak_mib()
    right, figures = next(steps)
    return {"seconds": seconds, "mib": mib, "right": right, "figures": figures}


def hurried_consolidation(hosts: int, time_limit: float) -> tuple[float, int]:
    """The seconds taken and the hosts emptied, in a cluster that is too large for the limit."""
    document = clusters.skewed(hosts, 10 * hosts, 1, fill=0.4)
    scheduler, start = Scheduler(HostManager(Cluster.from_dict(document))), time.monotonic()
    plan = planning.consolidate(scheduler, time_limit=time_limit)
    return time.monotonic() - start, len(plan.emptied)


def hurried_headroom(hosts: int) -> tuple[int, int | None]:
    """The count and its bound, with no time for a search."""
    scheduler = Scheduler(HostManager(Cluster.from_dict(clusters.skewed(hosts, 30 * hosts, 1))))
    answer = planning.headroom(scheduler, Resource("new", {"cpu": 2, "memory": "4G"}), time_limit=0)
    return answer.count, answer.at_most


def main() -> None:
    run = Run(__doc__)
    # The job, its hosts and resources, and how many losses it must survive.
    cases = [
        ("consolidate", 32, 1_000, 0),
        ("consolidate", 200, 5_000, 0),
        ("consolidate", 200, 5_000, 1),
        ("consolidate", 1_000, 30_000, 0),
        ("consolidate", 1_000, 30_000, 1),
        ("headroom", 200, 5_000, 1),
        ("headroom", 1_000, 30_000, 1),
        ("make_room", 1_000, 30_000, 0),
        ("pack", 1_000, 30_000, 0),
    ]
    if run.quick:
        cases = [(job, 8, 80, 0) for job in ("consolidate", "headroom", "make_room", "pack")]
    for case in cases:
        job, hosts, resources, survive = case
        answer = measure(*case) if run.quick else isolated(measure, *case)
        label = f"{job} {hosts}/{resources}" + f" survive={survive}" * bool(survive)
        run.check(f"{label}, right", answer["right"])
        run.figure(f"{label}, time", answer["seconds"], "s", at_most=TIME_LIMIT)
        run.figure(f"{label}, peak memory", answer["mib"], "MiB", at_most=1024)
        for name, value in answer["figures"].items():
            is_target = name == "hosts over the bound" and not survive and hosts <= 200
            run.figure(f"{label}, {name}", value, at_most=1 if is_target else None)
    hosts = 30 if run.quick else 3_000
    seconds, emptied = hurried_consolidation(hosts, 2)
    run.figure(f"consolidate {hosts} hosts within 2 s, time", seconds, "s", at_most=2.4)
    run.figure(f"consolidate {hosts} hosts within 2 s, emptied", emptied)
    count, at_most = hurried_headroom(hosts := 30 if run.quick else 300)
    run.check(f"headroom {hosts} hosts without time, above 0", count > 0)
    run.figure(f"headroom {hosts} hosts without time, of at most {at_most}", count)
    run.finish()


if __name__ == "__main__":
    main()
