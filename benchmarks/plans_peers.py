"""Balance memory alone beside ProxLB and Meta's Rebalancer.

It needs Python 3.12 and `pip install proxlb rebalancer`; a peer that is missing is skipped. All get
the same cluster without rules or cpu demand, and one checker measures where they end. ProxLB runs
its default balancer on assigned memory, without its optional solver. We then balance to each
peer's variation, or until no move is worth its cost.
"""

import importlib.util
import logging
import time
from collections.abc import Callable
from typing import Any

import clusters
from harness import Run
from plans_replay import Document, Replay

from placement_sched import Cluster, HostManager, Scheduler, planning

# Rebalancer takes its balance formulas only by number. Of 1, 2, 4 and 6, none does better here.
BEST_FORMULA = 1

# Solves, and gives each resource's host.
Solve = Callable[[], dict[str, str]]


def ours(document: Document, threshold: float) -> Solve:
    scheduler = Scheduler(HostManager(Cluster.from_dict(document)))

    def solve() -> dict[str, str]:
        plan = planning.rebalance(scheduler, threshold, classes=["memory"], time_limit=60)
        return {move.resource: move.target for move in plan.moves}

    return solve


def rebalancer(document: Document) -> Solve:
    solver = importlib.import_module("rebalancer").ProblemSolver(
        service_name="b", service_scope="b"
    )
    hosts, resources = document["hosts"], document["resources"]
    solver.set_object_name("vm").set_container_name("host")
    solver.set_assignment(
        {h["name"]: [r["id"] for r in resources if r["host"] == h["name"]] for h in hosts}
    )
    sizes = {r["id"]: r["demand"]["memory"] / clusters.GIB for r in resources}
    solver.add_object_dimension("memory", sizes)
    capacities = {h["name"]: h["capacity"]["memory"] / clusters.GIB for h in hosts}
    solver.add_container_dimension("memory", capacities)
    memory = {"scope": "host", "dimension": "memory"}
    solver.add_constraint({"capacitySpec": {"name": "fit", **memory}})
    solver.add_goal({"balanceSpec": {"name": "even", "formula": BEST_FORMULA, **memory}})
    search = {"moveTypeList": [{"singleMoveTypeSpec": {}}], "stopAfterMoves": len(resources) // 10}
    solver.add_solver({"localSearchSolverSpec": search})
    return lambda: dict(solver.solve()["assignment"])


def proxlb(document: Document) -> Solve:
    data = importlib.import_module("proxlb.utils.proxlb_data").ProxLbData
    steps = importlib.import_module("proxlb.models.calculations").Calculations
    groups = importlib.import_module("proxlb.models.groups").Groups
    logging.disable(logging.CRITICAL)

    def metric(kind: Any, total: float, used: float) -> Any:
        figures = {"total": total, "used": used, "free": total - used}
        figures |= {"used_percent": 100 * used / total, "free_percent": 100 - 100 * used / total}
        return kind(**dict.fromkeys(kind.model_fields, 0) | figures)

    used = Replay(document).used
    nodes = {
        h["name"]: data.Node(
            name=h["name"],
            pve_version="9.0",
            pressure_hot=False,
            maintenance=False,
            memory=metric(data.Node.Metric, h["capacity"]["memory"], used[h["name"], "memory"]),
            **{cls: metric(data.Node.Metric, 10**6, 0) for cls in ("cpu", "disk")},
        )
        for h in document["hosts"]
    }
    guests = {
        r["id"]: data.Guest(
            name=r["id"],
            id=n,
            type="vm",
            node_current=r["host"],
            node_target=r["host"],
            memory=metric(data.Guest.Metric, r["demand"]["memory"], r["demand"]["memory"]),
            **{cls: metric(data.Guest.Metric, 1, 0) for cls in ("cpu", "disk")},
            **dict.fromkeys(
                ("processed", "pressure_hot", "ignore", "node_relationships_strict"), False
            ),
            **{key: [] for key in ("tags", "pools", "ha_rules", "node_relationships")},
            **{key: [] for key in ("affinity_groups", "anti_affinity_groups")},
        )
        for n, r in enumerate(document["resources"])
    }
    meta = data.Meta(
        proxmox_api={"hosts": [], "user": ""},
        cluster_non_pve9=False,
        balancing={"enable": True, "mode": "assigned", "balance_types": ["vm"], "balanciness": 5},
    )

    def solve() -> dict[str, str]:
        found = groups.get_groups(guests, nodes)
        state = data(meta=meta, nodes=nodes, guests=guests, pools={}, ha_rules={}, groups=found)
        steps.set_node_assignments(state)
        steps.get_most_free_node(state)
        steps.validate_affinity_map(state)
        steps.get_balanciness(state)
        steps.relocate_guests(state)
        return {name: guest.node_target for name, guest in state.guests.items()}

    return solve


def outcome(document: Document, solve: Solve) -> tuple[int, float, float]:
    """Resources moved, the variation reached, and CPU seconds."""
    start = time.process_time()
    ends = solve()
    seconds, replay = time.process_time() - start, Replay(document)
    moved = {key: host for key, host in ends.items() if host != replay.where[key]}
    replay.shift(moved)
    return len(moved), replay.imbalance(["memory"]), seconds


def memory_only(hosts: int, resources: int) -> Document:
    document = clusters.skewed(hosts, resources, 1, rules=0)
    for resource in document["resources"]:
        del resource["demand"]["cpu"]
    return document


def main() -> None:
    run = Run(__doc__)

    def report(name: str, document: Document, solve: Solve, most: int | None = None) -> float:
        moves, variation, seconds = outcome(document, solve)
        label = f"{len(document['hosts'])}/{len(document['resources'])} {name}"
        run.figure(f"{label}, moves", moves, at_most=most)
        run.figure(f"{label}, variation", 100 * variation, "%")
        run.figure(f"{label}, CPU", seconds, "s")
        return variation

    large = memory_only(*((12, 200) if run.quick else (200, 5_000)))
    report("placement_sched to the end", large, ours(large, 0), 500)
    for peer, document in (
        () if run.quick else ((rebalancer, large), (proxlb, memory_only(32, 1_000)))
    ):
        if importlib.util.find_spec(peer.__name__) is None:
            print(f"{peer.__name__} is not installed: skipped")
            continue
        variation = report(peer.__name__, document, peer(document))
        report(f"placement_sched to match {peer.__name__}", document, ours(document, variation))
    run.finish()


if __name__ == "__main__":
    main()
