"""Volume placement while reports keep arriving, beside the real Cinder if it is installed.

Cinder gets no reports after the first round; only our side pays for them.
"""

import random
from datetime import UTC, datetime
from typing import Any

import storage_peer
from harness import Run, isolated, peak_mib, timed

from placement_sched.storage import StorageScheduler

POOLS_PER_BACKEND = 10
DECISIONS_PER_REPORT = 20
FILTERS = ["AvailabilityZoneFilter", "CapacityFilter", "CapabilitiesFilter"]
WEIGHERS = ["CapacityWeigher"]
# Pools, driver functions, decisions asked of Cinder, and how many times faster we must be.
# With functions Cinder takes many seconds a decision, so it is asked only about the smallest case.
CASES = [
    (1000, False, 30, 150),
    (10_000, False, 6, 700),
    (100, True, 3, 150),
    (1000, True, 0, 0),
    (10_000, True, 0, 0),
]
QUICK_CASES = [(100, False, 0, 0), (100, True, 0, 0)]


def chain(functions: bool) -> tuple[list[str], list[str]]:
    if functions:
        return [*FILTERS, "DriverFilter"], [*WEIGHERS, "GoodnessWeigher"]
    return FILTERS, WEIGHERS


def pool(rng: random.Random, number: int) -> dict[str, Any]:
    used, thin = rng.randrange(500_000) / 100, rng.random() < 0.5
    return {
        "pool_name": f"p{number}",
        "total_capacity_gb": 10_000,
        "free_capacity_gb": 10_000 - used,
        "allocated_capacity_gb": used,
        "provisioned_capacity_gb": used,
        "thin_provisioning_support": thin,
        "thick_provisioning_support": not thin,
        "max_over_subscription_ratio": "2.0",
        "reserved_percentage": 5,
        "tier": "gold",
        "iops": rng.randint(900, 9000),
    }


def report(rng: random.Random, functions: bool) -> dict[str, Any]:
    """With `functions`, each backend has thresholds of its own."""
    pools = [pool(rng, number) for number in range(POOLS_PER_BACKEND)]
    capabilities = {"volume_backend_name": "lvm", "storage_protocol": "iSCSI", "pools": pools}
    if not functions:
        return capabilities
    return capabilities | {
        "filter_function": f"volume.size < {rng.randint(100, 900)} && capabilities.tier == 'gold'",
        "goodness_function": f"volume.size < {rng.randint(10, 90)} ? capabilities.iops / 100 : 25",
    }


def workload(
    size: int, functions: bool, decisions: int
) -> tuple[dict[str, dict[str, Any]], list[tuple[int, dict[str, str]]]]:
    rng = random.Random(size)
    reports = {f"h{n:04}@lvm": report(rng, functions) for n in range(size // POOLS_PER_BACKEND)}
    requests = [
        (rng.randint(1, 200), {"tier": "gold", "iops": f">= {rng.choice((500, 1000, 2000))}"})
        for _ in range(decisions)
    ]
    return reports, requests


def ours(size: int, functions: bool, decisions: int, quiet: int) -> tuple[list[str], float, float]:
    """Pools, seconds each, and peak MiB. The first `quiet` decisions see what Cinder sees."""
    reports, requests = workload(size, functions, decisions)
    filters, weighers = chain(functions)
    scheduler = StorageScheduler(filters=filters, weighers=weighers)
    for backend, capabilities in reports.items():
        first_round = datetime(2025, 1, 1, tzinfo=UTC)
        scheduler.report(backend, capabilities, timestamp=first_round, zone="az1")
    rng, backends = random.Random(0), list(reports)
    later = {}
    for n in range(quiet, decisions, DECISIONS_PER_REPORT):
        backend = rng.choice(backends)
        later[n] = backend, reports[backend] | {"pools": report(rng, False)["pools"]}

    def decide(n: int) -> str:
        if n in later:
            scheduler.report(*later[n], zone="az1")
        return scheduler.place(requests[n][0], zone="az1", extra_specs=requests[n][1]).pool

    return *timed(decide, decisions), peak_mib()


def theirs(size: int, functions: bool, decisions: int) -> tuple[list[str], float]:
    reports, requests = workload(size, functions, decisions)
    return timed(storage_peer.decider(reports, requests, *chain(functions)), decisions)


def main() -> None:
    run = Run(__doc__)
    with_peer = not run.quick and storage_peer.installed()
    if not run.quick and not with_peer:
        print("Cinder is not installed, so there is nothing to compare with.")
    for size, functions, asked, target in QUICK_CASES if run.quick else CASES:
        label = f"{size:,} pools{' with driver functions' if functions else ''}"
        decisions = 100 if run.quick else 2000
        chosen, seconds, peak = isolated(ours, size, functions, decisions, asked)
        run.figure(f"{label}, a decision", seconds * 1e3, "ms")
        run.figure(f"{label}, peak memory", peak, "MiB", at_most=200)
        run.check(f"{label}, volumes are spread", len(set(chosen)) > 1)
        if with_peer and asked:
            expected, peer_seconds = isolated(theirs, size, functions, asked)
            run.figure(f"{label}, Cinder's decision", peer_seconds * 1e3, "ms")
            run.figure(f"{label}, speed-up", peer_seconds / seconds, "x", at_least=target)
            run.check(f"{label}, the same pools as Cinder", chosen[:asked] == expected)
    run.finish()


if __name__ == "__main__":
    main()
