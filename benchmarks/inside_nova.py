"""Whole `select_destinations` calls: Nova's own scheduler beside ours, on one cloud, in one run.

Run it in an environment that .ci/nova makes. Both managers read one nova.conf, one cell database
and one real Placement on loopback. Times are CPU, Placement's included.

The ordinary cloud has Nova's default filters and Kolla-Ansible's `max_attempts = 10`. Between any
two requests, every service sends a heartbeat and a third of the nodes report new figures. The large
cloud is still, and has twelve filters. HOSTS and LARGE_HOSTS in the environment set their sizes,
and 0 leaves one out.
"""

import json
import logging
import os
import random
import statistics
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
from nova import objects
from nova.conf.scheduler import filter_scheduler_opts
from nova.db.main import models
from nova.scheduler import filters
from oslo_utils import timeutils

from tests.services.placement import Placement


class NoCanaryFilter(filters.BaseHostFilter):
    """A site's own filter, which runs through the bridge."""

    def host_passes(self, host_state, spec_obj):
        return not any(each.metadata.get("canary") for each in host_state.aggregates)


class Contest:
    """A cloud of busy hosts, with both managers started under the options that are set."""

    def __init__(self, cloud: Cloud, title: str, size: int) -> None:
        self.cloud, self.rng, self.right = cloud, random.Random(1), True
        cloud.clear()
        for n in range(size):
            count = self.rng.randrange(1, 30)
            memory = count * self.rng.randrange(2048, 8192, 256)
            cloud.add_host(
                f"h{n:05}",
                used=(count * self.rng.choice((2, 4)), memory, count * 20),
                traits=[AVX] * bool(n % 3),
                stats=json.dumps({"num_instances": str(count)}),
            )
        self.names = names = list(cloud.nodes)
        cloud.add_aggregate(names[::2], tier="gold,silver")
        cloud.add_aggregate(names[::10], filter_tenant_id="other")
        cloud.add_aggregate(names[1::7], canary="1")
        cloud.add_aggregate(names[2::5], ram_weight_multiplier="0.5")
        self.stock, self.ours = cloud.start(STOCK), cloud.start(OURS)
        self.weights = record_weights(self.stock)
        self.loading = self.ask(self.ours, {})[1]
        print(f"\n| {title}, {size:,} hosts | Nova, ms | Ours, ms | Ratio |\n|---|--:|--:|--:|")

    def _cpu(self) -> float:
        stats = Path(f"/proc/{self.cloud.placement.process.pid}/schedstat").read_text()
        return time.process_time() + int(stats.split()[0]) / 1e9

    def ask(self, manager, asked) -> tuple[list[str], float]:
        """The host with its alternates, and the milliseconds that took. The claim is given back."""
        spec, began = self.cloud.spec(**asked), self._cpu()
        answer, took = self.cloud.select(manager, spec), (self._cpu() - began) * 1e3
        if isinstance(answer, Exception):
            return [], took
        self.cloud.release(spec.instance_uuid)
        return [each.service_host for each in answer[0]], took

    def churn(self) -> None:
        nodes, now = models.ComputeNode.__table__, timeutils.utcnow()
        stamp = now.replace(microsecond=0)  # as MySQL keeps it
        with self.cloud.engine(self.cloud.cells[0]).begin() as db:
            db.execute(models.Service.__table__.update().values(last_seen_up=now))
            for name in self.rng.sample(self.names, len(self.names) // 3):
                news = {"disk_available_least": self.rng.randrange(2000, 3400), "updated_at": stamp}
                db.execute(nodes.update().where(nodes.c.host == name).values(news))

    def compare(self, label: str, asked, rounds: int, between=lambda: None) -> tuple[float, float]:
        """Nova's median time and ours."""
        times = []
        for _ in range(rounds):
            between()
            (theirs, their_time), (ours, our_time) = (
                self.ask(manager, asked) for manager in (self.stock, self.ours)
            )
            weights = self.weights[-1] if theirs else {}
            self.right &= len(ours) == len(theirs) and all(
                weights.get(mine, -1e9) >= weights[other] - 1e-9
                for mine, other in zip(ours, theirs, strict=True)
            )
            times.append((their_time, our_time))
        theirs, ours = map(statistics.median, zip(*times, strict=True))
        print(f"| {label} | {theirs:,.0f} | {ours:,.0f} | {theirs / ours:.1f}x |", flush=True)
        return theirs, ours


def ordinary(run: Run, cloud: Cloud, size: int) -> None:
    default = next(opt.default for opt in filter_scheduler_opts if opt.name == "enabled_filters")
    CONF.set_override("enabled_filters", default, "filter_scheduler")
    CONF.set_override("max_attempts", 10, "scheduler")
    contest = Contest(cloud, "Ordinary cloud", size)
    for name in contest.names[::10]:
        cloud.placement.provider(f"{name}-gpu", parent=cloud.nodes[name], VGPU=8)
    cases = {
        "boot": {"cpu": 4, "memory": 8192},
        "boot with a trait": {"extra": {f"trait:{AVX}": "required"}},
        "vGPU": {"extra": {"resources:VGPU": "1"}},
        "numbered group": {"extra": {"resources1:VGPU": "1"}},
        "named host": {"requested_destination": objects.Destination(host=contest.names[5])},
        "fits nowhere": {"memory": 1 << 20},
    }
    rounds = 1 if run.quick else 9
    times = [contest.compare(label, asked, rounds, contest.churn) for label, asked in cases.items()]
    ratios = [theirs / ours for theirs, ours in times]
    run.check("the host and its alternates are the best by Nova's weights", contest.right)
    run.figure("boots, beside Nova", statistics.geometric_mean(ratios[:2]), "x", at_least=4)
    # A refusal is the same one query for both, so its ratio is 1 but for noise.
    run.figure("the least gain of any request", min(ratios), "x", at_least=0.85)


def large(run: Run, cloud: Cloud, size: int) -> None:
    available = ["nova.scheduler.filters.all_filters", "__main__.NoCanaryFilter"]
    CONF.clear_override("max_attempts", "scheduler")
    CONF.set_override("available_filters", available, "filter_scheduler")
    CONF.set_override("enabled_filters", [*FILTERS, "NoCanaryFilter"], "filter_scheduler")
    CONF.set_override("ram_weight_multiplier", 2.0, "filter_scheduler")
    CONF.set_override("num_instances_weight_multiplier", -0.5, "filter_scheduler")
    contest = Contest(cloud, "Large, still cloud", size)
    homes = contest.ask(contest.ours, {})[0]
    members = [cloud.boot(host, cloud.spec()) for host in homes]
    cases = {
        "plain": {},
        "aggregate": {"extra": {"aggregate_instance_extra_specs:tier": "silver"}},
        "forbidden trait": {"extra": {f"trait:{AVX}": "forbidden"}},
        "two NUMA cells": {"cpu": 4, "extra": {"hw:numa_nodes": "2"}},
        "anti-affinity": {"group": ("anti-affinity", homes, members)},
    }
    times = [contest.compare(label, asked, 1 if run.quick else 3) for label, asked in cases.items()]
    theirs, ours = map(sum, zip(*times, strict=True))
    run.check("the host and its alternates are the best by Nova's weights", contest.right)
    run.figure("whole requests, beside Nova", theirs / ours, "x", at_least=10)
    run.figure("first request, which loads every host", contest.loading, "ms")
    tracemalloc.start()
    contest.ours.reset()
    contest.ask(contest.ours, {})
    run.figure("memory kept between requests", tracemalloc.get_traced_memory()[0] / 2**20, "MiB")


if __name__ == "__main__":
    run = Run(description=__doc__)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, Placement() as placement:
        cloud = Cloud(folder, placement)
        for measure, variable, usual in ((ordinary, "HOSTS", 300), (large, "LARGE_HOSTS", 1000)):
            if size := 70 if run.quick else int(os.environ.get(variable, usual)):
                measure(run, cloud, size)
    run.finish()
