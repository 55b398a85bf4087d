"""Whole `select_destinations` calls: Nova's own scheduler beside ours, on one cloud, in one run.

Run it in the environment that .ci/nova makes. Both managers read one nova.conf, one cell database
and one real Placement on loopback. Times are CPU, Placement's included. HOSTS in the environment
sets the size of the cloud.
"""

import json
import logging
import os
import random
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

# This import must choose Nova's concurrency mode before anything else of Nova's is loaded.
from tests.openstack.nova.cloud import AVX, CONF, FILTERS, OURS, STOCK, Cloud, record_weights

# isort: split
from harness import Run
from nova.scheduler import filters

from tests.services.placement import Placement


class NoCanaryFilter(filters.BaseHostFilter):
    """A site's own filter, which runs through the bridge."""

    def host_passes(self, host_state, spec_obj):
        return not any(each.metadata.get("canary") for each in host_state.aggregates)


def build(cloud: Cloud, size: int, rng: random.Random) -> None:
    for n in range(size):
        count = rng.randrange(1, 30)
        cloud.add_host(
            f"h{n:05}",
            used=(count * rng.choice((2, 4)), count * rng.randrange(2048, 8192, 256), count * 20),
            traits=[AVX] * bool(n % 3),
            stats=json.dumps({"num_instances": str(count)}),
        )
    names = list(cloud.nodes)
    cloud.add_aggregate(names[::2], tier="gold,silver")
    cloud.add_aggregate(names[::10], filter_tenant_id="other")
    cloud.add_aggregate(names[1::7], canary="1")
    cloud.add_aggregate(names[2::5], ram_weight_multiplier="0.5")
    available = ["nova.scheduler.filters.all_filters", "__main__.NoCanaryFilter"]
    CONF.set_override("available_filters", available, "filter_scheduler")
    CONF.set_override("enabled_filters", [*FILTERS, "NoCanaryFilter"], "filter_scheduler")
    CONF.set_override("ram_weight_multiplier", 2.0, "filter_scheduler")
    CONF.set_override("num_instances_weight_multiplier", -0.5, "filter_scheduler")


def measure(run: Run, cloud: Cloud, size: int) -> None:
    def timed(call, *arguments):
        def cpu() -> float:
            stats = Path(f"/proc/{cloud.placement.process.pid}/schedstat").read_text()
            return time.process_time() + int(stats.split()[0]) / 1e9

        began = cpu()
        return call(*arguments), (cpu() - began) * 1e3

    def first_request(manager) -> None:
        cloud.select(manager, spec := cloud.spec())
        cloud.release(spec.instance_uuid)

    stock, ours = cloud.start(STOCK), cloud.start(OURS)
    weights, booted, spent, right = record_weights(stock), [], [], True
    _, loading = timed(first_request, ours)
    cases = {
        "plain": dict,
        "larger": lambda: {"cpu": 8, "memory": 16384, "disk": 80},
        "aggregate": lambda: {"extra": {"aggregate_instance_extra_specs:tier": "silver"}},
        "forbidden trait": lambda: {"extra": {f"trait:{AVX}": "forbidden"}},
        "two NUMA cells": lambda: {"cpu": 4, "extra": {"hw:numa_nodes": "2"}},
        "anti-affinity": lambda: {"group": ("anti-affinity", *zip(*booted, strict=True))},
    }
    print(f"| {size:,} hosts | Nova, ms | Ours, ms | Ratio |\n|---|--:|--:|--:|")
    for label, asked in cases.items():
        _, theirs = timed(cloud.select, stock, spec := cloud.spec(**asked()))
        cloud.release(spec.instance_uuid)
        (chosen,), mine = timed(cloud.select, ours, spec := cloud.spec(**asked()))
        best = sorted(weights[-1].values(), reverse=True)[: len(chosen)]
        got = [weights[-1].get(each.service_host, -1e9) for each in chosen]
        right &= len(got) == 3 and all(a >= b - 1e-9 for a, b in zip(got, best, strict=True))
        booted.append((chosen[0].service_host, cloud.boot(chosen[0].service_host, spec)))
        spent.append((theirs, mine))
        print(f"| {label} | {theirs:,.0f} | {mine:,.0f} | {theirs / mine:.0f}x |", flush=True)

    run.check("the host and its alternates are the best by Nova's weights", right)
    theirs, mine = map(sum, zip(*spent, strict=True))
    run.figure("whole requests, beside Nova", theirs / mine, "x", at_least=10)
    run.figure("first request, which loads every host", loading, "ms")
    cache = ours._parts[1]
    _, cells = timed(cache.read_cells, cloud.context, cloud.cells, True)
    _, providers = timed(cache.read_providers, cloud.context)
    run.figure("periodic refresh", cells + providers, "ms")
    tracemalloc.start()
    ours.reset()
    first_request(ours)
    run.figure("memory kept between requests", tracemalloc.get_traced_memory()[0] / 2**20, "MiB")


if __name__ == "__main__":
    run = Run(description=__doc__)
    size = 200 if run.quick else int(os.environ.get("HOSTS", "1000"))
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, Placement() as placement:
        cloud = Cloud(folder, placement)
        build(cloud, size, random.Random(1))
        measure(run, cloud, size)
    run.finish()
