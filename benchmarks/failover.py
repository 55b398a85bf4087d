"""Time the replay of Proxmox's HA manager, and count the clusters that remedies make safe."""

import time
from collections import Counter
from typing import Any

import clusters
from harness import Run

from placement_sched import Cluster, HostManager, Scheduler, planning


def managed(nodes: int, guests: int, seed: int, fill: float, crs: str) -> Scheduler:
    """A Proxmox cluster of unknown version, so that both kinds of manager are replayed."""
    document: dict[str, Any] = clusters.skewed(nodes, guests, seed, fill)
    ruled = {key for rule in document["rules"] for key in rule["resources"]}
    for number, guest in enumerate(document["resources"]):
        guest["ha"] = guest["id"] in ruled or number % 5 > 0
    platform = {"name": "proxmox", "facts": {"crs": crs}, "rules": document["rules"]}
    return Scheduler(HostManager(Cluster.from_dict(document | {"platform": platform})))


def main() -> None:
    run = Run(__doc__)
    for nodes, guests, seconds in [(6, 60, 2)] if run.quick else [(32, 3000, 2), (200, 5000, 60)]:
        for crs in ("basic", "static"):
            for fill in (0.5, 0.8):
                scheduler, start = managed(nodes, guests, 1, fill, crs), time.process_time()
                result = planning.resilience(scheduler)
                label = f"every loss of {nodes}/{guests}, {crs}, fill={fill}"
                run.figure(f"{label}, CPU", time.process_time() - start, "s", at_most=seconds)
                judged = result.decided + len(result.doubtful)
                run.check(f"{label}, all replayed ({result.status})", judged == nodes)

    mended, start = Counter[str](), time.process_time()
    for seed in range(2 if run.quick else 40):
        crs = ("basic", "static")[seed % 2]
        result = planning.resilience(managed(5 + seed % 8, 60 + 3 * seed, seed, 0.65, crs))
        if result.failures:
            steps = result.remedies
            is_bought = any(step.kind == "hosts" for step in steps)
            mended[
                "not" if not steps or steps[-1].left else "hardware" if is_bought else "free"
            ] += 1
    run.figure("unsafe clusters", mended.total())
    run.figure("made safe without new hardware", mended["free"])
    run.figure("made safe with it", mended["hardware"])
    run.figure("not made safe", mended["not"], at_most=0)
    run.figure("CPU for each", (time.process_time() - start) / max(mended.total(), 1), "s")
    run.finish()


if __name__ == "__main__":
    main()
