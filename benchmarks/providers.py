"""What a decision costs with providers, and how densely GPUs are packed on a generated workload."""

import random
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import Run, isolated, peak_mib

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler, load_config
from placement_sched.exceptions import NoValidHost
from placement_sched.model import Provider

GIB = 1 << 30
PROVIDERS = [
    *(Provider(f"numa{n}", {"cpu": 64, "memory": 512 * GIB}) for n in range(2)),
    *(Provider(f"gpu{n}", {"gpu": 1}, parent=f"numa{n // 4}", traits=["A100"]) for n in range(8)),
]
SHARES = (0.1, 0.2, 0.25, 0.32, 0.47, 0.5, 0.65, 0.8)


def size(rng: random.Random) -> dict[str, int]:
    return {"cpu": rng.randint(1, 8), "memory": rng.randint(512, 32768) << 20}


def card_in_cell(rng: random.Random) -> dict[str, Any]:
    card = {"demand": {"gpu": rng.choice(SHARES)}, "requires": ["A100"], "within": "cell"}
    return {"needs": {"cell": {"demand": size(rng)}, "card": card}}


REQUESTS: dict[str, Callable[[random.Random], dict[str, Any]]] = {
    "a share of a card": lambda rng: {
        "demand": size(rng),
        "needs": {"card": {"demand": {"gpu": rng.choice(SHARES)}}},
    },
    "a cell, and a card within it": card_in_cell,
    "two cells and four cards": lambda rng: {
        "needs": {
            "cells": {"demand": size(rng), "count": 2},
            "cards": {"demand": {"gpu": 1}, "count": 4},
        }
    },
}


def decisions(hosts: int, count: int) -> dict[str, float]:
    """Seconds for each kind of request, in the quickest of some rounds that take turns."""
    rng = random.Random(1)
    names = [f"h{n:05}" for n in range(hosts)]
    capacity = {"cpu": 128, "memory": 1024 * GIB}
    old = [Resource(f"old{n}", size(rng), host=rng.choice(names)) for n in range(2 * hosts)]
    nested = [
        Resource(f"gpu{n}", host=rng.choice(names), **card_in_cell(rng)) for n in range(2 * hosts)
    ]
    plain = Scheduler(HostManager(Cluster([Host(name, capacity) for name in names], old)))
    built = [Host(name, capacity, providers=PROVIDERS) for name in names]
    below = Scheduler(HostManager(Cluster(built, nested)))
    kinds = {"plain": (plain, lambda rng: {"demand": size(rng)})}
    kinds |= {kind: (below, make) for kind, make in REQUESTS.items()}
    best: dict[str, float] = {}
    for turn in range(5):
        for kind, (scheduler, make) in kinds.items():
            resources = [Resource(f"{kind} {turn} {n}", **make(rng)) for n in range(count)]
            start = time.process_time()
            for resource in resources:
                scheduler.place(resource)
            best[kind] = min(best.get(kind, 1.0), (time.process_time() - start) / count)
    return best


def packing(hosts: int, profile: str) -> tuple[float, float, bool, float]:
    """Ask for 130% of the GPUs. Gives the percent taken, seconds each, soundness, and MiB."""
    rng = random.Random(2)
    builds = [(96, 384, 8), (104, 512, 2), (96, 768, 8), (64, 256, 2), (32, 128, 4), (96, 512, 0)]
    cluster = Cluster(
        Host(
            f"h{n:04}",
            {"cpu": cpu, "memory": gib * GIB},
            overcommit={"cpu": 1},
            providers=[Provider(f"gpu{g}", {"gpu": 1}) for g in range(gpus)],
        )
        for n, (cpu, gib, gpus) in enumerate(rng.choices(builds, k=hosts))
    )
    # A hundred shapes, some far commoner than others: cores, GiB, cards, and the share of each.
    shapes = [
        (cpu, cpu * rng.choice((2, 4, 4, 6)), cards, rng.choice(SHARES) if part else 1)
        for cards, part in rng.choices(
            [(0, 0), (1, 1), (1, 0), (2, 0), (8, 0)], (12, 50, 32, 4, 2), k=100
        )
        for cpu in [rng.randint(2, 8 if part else 14) * max(cards, 1)]
    ]
    weights = [1 / rank for rank in range(1, len(shapes) + 1)]
    scheduler = Scheduler(HostManager(cluster, load_config(profile)))
    total = sum(host.capacity["gpu"] for host in cluster.hosts)
    asked, count, used, start = 0.0, 0, Counter[tuple[str, str]](), time.process_time()
    while asked < 1.3 * total:
        cpu, gib, cards, share = rng.choices(shapes, weights)[0]
        needs = {"card": {"demand": {"gpu": share}, "count": cards}} if cards else {}
        asked, count = asked + cards * share, count + 1
        try:
            made = scheduler.place(
                Resource(f"t{count}", {"cpu": cpu, "memory": gib * GIB}, needs=needs)
            )
        except NoValidHost:
            continue
        used.update(
            {(made.host, card): round(share * 100) for card in made.assignment.get("card", ())}
        )
    seconds = (time.process_time() - start) / count
    return used.total() / total, seconds, max(used.values()) <= 100, peak_mib()


def main() -> None:
    run = Run(__doc__)
    hosts = 100 if run.quick else 10_000
    seconds = isolated(decisions, hosts, 10 if run.quick else 200)
    plain = seconds.pop("plain")
    run.figure(f"{hosts:,} hosts without providers, one decision", plain * 1e6, "us")
    for kind, each in seconds.items():
        title = f"with 2 cells and 8 cards on each, {kind}"
        run.figure(title, each / plain, "times that", at_most=5)
    hosts, taken = 30 if run.quick else 1200, {}
    etc = Path(__file__).parents[1] / "etc"
    for name in ("spread", "pack", "devices"):
        taken[name], each, sound, mib = isolated(packing, hosts, str(etc / f"{name}.conf"))
        run.figure(f"{hosts:,} hosts, etc/{name}.conf, GPUs in use", taken[name], "%")
        run.check("no card is overbooked", sound)
    run.figure(
        "etc/devices.conf, ahead of the others by",
        taken.pop("devices") - max(taken.values()),
        "points",
        at_least=0,
    )
    run.figure("etc/devices.conf, one decision", each * 1e3, "ms", at_most=1)
    run.figure("etc/devices.conf, peak memory", mib, "MiB", at_most=200)
    run.finish()


if __name__ == "__main__":
    main()
