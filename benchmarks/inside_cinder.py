"""Whole `create_volume` requests in a real Cinder scheduler: its own driver beside ours.

    python benchmarks/inside_cinder.py [--backends 20] [--pools 250] [--requests 10]

Needs Cinder; `.ci/cinder` makes an environment that has it. Both drivers get the same reports and
requests, over one SQLite database. Times are the median CPU time of a request, from the manager's
entry point to the saved volume. Exits 1 if the drivers choose different pools.
"""

import argparse
import logging
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.openstack.cinder.release import api, models

# isort: split
from cinder import context, objects, rpc, service  # noqa: F401 - registers options
from cinder.common import config  # noqa: F401 - registers options
from cinder.scheduler import manager
from cinder.volume.rpcapi import VolumeAPI
from oslo_config import cfg

STOCK = "cinder.scheduler.filter_scheduler.FilterScheduler"
OURS = "placement_sched.openstack.cinder.Scheduler"
TIERS = ("gold", "bulk")
CINDER_CONF = """[DEFAULT]
transport_url = fake:/
my_ip = 127.0.0.1
service_down_time = 100000
state_path = {folder}
scheduler_default_filters = AvailabilityZoneFilter,CapacityFilter,CapabilitiesFilter,\
DifferentBackendFilter,SameBackendFilter
scheduler_default_weighers = CapacityWeigher,AllocatedCapacityWeigher
capacity_weight_multiplier = 2.0
[database]
connection = sqlite:///{folder}/cinder.db
sqlite_synchronous = false
[oslo_messaging_notifications]
driver = noop
"""


class Cloud:
    """A database with volume services and volume types."""

    def __init__(self, folder, backends, pools):
        Path(folder, "cinder.conf").write_text(CINDER_CONF.format(folder=folder))
        cfg.CONF([], default_config_files=[f"{folder}/cinder.conf"], default_config_dirs=[])
        rpc.init(cfg.CONF)
        logging.disable(logging.CRITICAL)
        models.BASE.metadata.create_all(api.get_engine())
        self.context = context.RequestContext("u", "p", is_admin=True)
        self.backends, self.pools = [f"h{n}@be" for n in range(backends)], pools
        for n, host in enumerate(self.backends):
            objects.Service(
                self.context,
                host=host,
                binary="cinder-volume",
                topic="cinder-volume",
                availability_zone=f"az{n % 2}",
                report_count=1,
                rpc_current_version=VolumeAPI.RPC_API_VERSION,
                object_current_version=objects.base.OBJ_VERSIONS.get_current(),
            ).create()
        self.types = {}
        for tier in TIERS:
            self.types[tier] = objects.VolumeType(
                self.context,
                name=tier,
                extra_specs={"tier": tier},
                is_public=True,
                projects=[],
                description="",
            )
            self.types[tier].create()

    def report(self, scheduler, rng):
        """Send a report from every backend, and return the CPU seconds that the scheduler took."""
        took = 0.0
        for backend in self.backends:
            pools = [
                {
                    "pool_name": f"p{n}",
                    "total_capacity_gb": 10000,
                    "free_capacity_gb": 10000 - used,
                    "allocated_capacity_gb": used,
                    "reserved_percentage": 5,
                    "tier": rng.choice(TIERS),
                }
                for n, used in enumerate(rng.uniform(1000, 9000) for _ in range(self.pools))
            ]
            report = {"volume_backend_name": "be", "storage_protocol": "iSCSI", "pools": pools}
            began = time.process_time()
            scheduler.update_service_capabilities(self.context, "volume", backend, report)
            took += time.process_time() - began
        return took

    def create(self, scheduler, rng, hints):
        """A new volume as the scheduler left it, and the CPU seconds that took."""
        kind = self.types[rng.choice(TIERS)]
        known = {"size": rng.randint(1, 300), "availability_zone": f"az{rng.randrange(2)}"}
        known |= {"project_id": "p", "user_id": "u"}
        volume = objects.Volume(
            self.context, status="creating", attach_status="detached", volume_type_id=kind.id
        )
        volume.update(known)
        volume.create()
        spec = objects.RequestSpec(
            volume_id=volume.id,
            volume=volume,
            volume_type=kind,
            snapshot_id=None,
            image_id=None,
            availability_zones=[known["availability_zone"]],
            volume_properties=objects.VolumeProperties(qos_specs=None, metadata={}, **known),
        )
        properties = {"scheduler_hints": hints}
        began = time.process_time()
        scheduler.create_volume(
            self.context, volume, request_spec=spec, filter_properties=properties
        )
        return volume, time.process_time() - began


def run(cloud, driver, requests):
    """The time of a round of reports, and for each case the pools chosen and the median time."""
    rng, scheduler = random.Random(1), manager.SchedulerManager(scheduler_driver=driver)
    scheduler._startup_delay, scheduler.driver.volume_rpcapi = False, mock.Mock()
    cloud.report(scheduler, rng)
    first, _ = cloud.create(scheduler, rng, {})

    rounds = []

    def after_reports():
        rounds.append(cloud.report(scheduler, rng))
        return cloud.create(scheduler, rng, {})

    cases = {
        "Between reports": [cloud.create(scheduler, rng, {}) for _ in range(requests)],
        "After a new report from every backend": [after_reports() for _ in range(3)],
        "With a `different_host` hint": [
            cloud.create(scheduler, rng, {"different_host": [first.id]})
        ],
    }
    return statistics.median(rounds), {
        case: ([volume.host for volume, _ in done], statistics.median(took for _, took in done))
        for case, done in cases.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backends", type=int, default=20)
    parser.add_argument("--pools", type=int, default=250, help="of each backend")
    parser.add_argument("--requests", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cloud = Cloud(folder, args.backends, args.pools)
        stock_round, stock = run(cloud, STOCK, args.requests)
        our_round, ours = run(cloud, OURS, args.requests)
    print(f"| One request, {args.backends * args.pools:,} pools | Cinder | Ours | Ratio | Pools |")
    print("|---|---|---|---|---|")
    same = {case: all(pools) and pools == ours[case][0] for case, (pools, _) in stock.items()}
    for case, (_, theirs) in stock.items():
        times = f"{theirs * 1e3:,.0f} ms | {ours[case][1] * 1e3:,.0f} ms"
        verdict = "the same" if same[case] else "DIFFERENT"
        print(f"| {case} | {times} | {theirs / ours[case][1]:.1f}x | {verdict} |")
    times = f"Cinder {stock_round * 1e3:,.0f} ms, ours {our_round * 1e3:,.0f} ms"
    print(f"\nTaking a report from every backend, outside any request: {times}")
    return 0 if all(same.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
