"""The openstack:// platform on the real services. Run it in the environment of .ci/openstack.

python -m benchmarks.openstack_cloud random --clouds 30    # does Nova refuse a planned move?
python -m benchmarks.openstack_cloud read --hosts 200 --servers 5000    # what a read costs
"""

import argparse
import contextlib
import os
import random
import sqlite3
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

from placement_sched import HostManager, Scheduler, load_config
from placement_sched.drivers import load_driver
from placement_sched.planning import apply, evacuate, rebalance
from tests.platforms.openstack.cloud import Cloud, running
from tests.services.placement import ambient

URL = "openstack://test"


def fill(cloud, chance):
    """Zones, a trait, groups, stopped servers, hosts that are out, and little room."""
    hosts = sorted(cloud.providers)
    east = ["cmp1", *chance.sample(hosts[1:], chance.randint(1, 3))]
    cloud.aggregate("east", east, availability_zone="east")
    fast = {"cmp1", *chance.sample(hosts, 2)}
    for host in hosts:
        cloud.set_trait(host, "CUSTOM_FAST", on=host in fast)
    cloud.flavor("plain", ram=chance.choice([2048, 16000]), disk=chance.choice([0, 300]))
    cloud.flavor("large", vcpus=8, ram=chance.choice([24000, 36000]))
    cloud.flavor("fast", specs={"trait:CUSTOM_FAST": "required"})
    groups = [
        cloud.group("apart", "anti-affinity"),
        cloud.group("pairs", "anti-affinity", max_server_per_host=2),
        cloud.group("together", "affinity"),
        None,
    ]
    for number in range(7):
        host = "cmp1" if number < 3 else chance.choice(east[1:] + hosts[1:])
        cloud.boot(
            f"vm{number}",
            chance.choice(["plain", "large", *["fast"] * (host in fast)]),
            host,
            zone=chance.choice([None, "east" if host in east else None]),
            group=chance.choices(groups, [4, 4, 1, 2])[0],
            stopped=chance.random() < 0.25,
        )
    cloud.set_service(chance.choice(hosts[1:]), status="disabled")
    if empty := sorted({*hosts[1:]} - {host for host, _ in cloud.places().values()}):
        cloud.set_service(chance.choice(empty), forced_down=chance.random() < 0.5)


def random_clouds(cloud, args):
    refused = 0
    for seed in range(args.first, args.first + args.clouds):
        cloud.clear()
        fill(cloud, random.Random(seed))
        driver = load_driver("openstack", load_config(), cluster=URL)
        scheduler = Scheduler(HostManager(driver.observe()))
        plan = evacuate(scheduler, ["cmp1"]) if seed % 5 else rebalance(scheduler)
        result = apply(plan, scheduler, driver)
        outcomes = Counter(outcome.status for outcome in result.moves)
        refused += len(plan.moves) - outcomes["moved"]
        cloud.assert_books_are_exact()
        print(
            f"cloud {seed}: {dict(outcomes)}, {len(plan.stranded)} stranded {result.reason}",
            flush=True,
        )
    print(f"{refused} planned moves were not made")
    return refused


def clone(database, table, where, changes):
    """Copy the rows that meet a condition, once for each mapping of old to new values."""
    cursor = database.execute(f"SELECT * FROM {table} WHERE {where}")
    columns = [column[0] for column in cursor.description]
    for row in cursor.fetchall():
        for change in changes:
            new = {k: change.get(k, change.get(v, v)) for k, v in zip(columns, row, strict=True)}
            new = {k: v for k, v in new.items() if k != "id" or "id" in change}
            names = ", ".join(f'"{name}"' for name in new)
            marks = ", ".join("?" * len(new))
            database.execute(f"INSERT INTO {table} ({names}) VALUES ({marks})", [*new.values()])


def grow(cloud, host_count, server_count):
    """Copy one real host and server in the databases. Booting them all would take hours."""
    cloud.flavor("small", vcpus=1, ram=1024, disk=10)
    server, node = cloud.boot("vm", "small", "cmp1"), cloud.providers["cmp1"]
    hosts = [{"cmp1": f"host{n}", node: str(uuid.uuid4())} for n in range(1, host_count)]
    servers = [
        {server: str(uuid.uuid4()), "cmp1": hosts[n % len(hosts)]["cmp1"]}
        for n in range(server_count - 1)
    ]
    cell, api, books = (
        sqlite3.connect(cloud.folder / f"{n}.db") for n in ("cell1", "api", "placement")
    )

    def with_uuid(changes):
        return [change | {"uuid": str(uuid.uuid4())} for change in changes]

    with cell, api, books:
        clone(cell, "services", "host = 'cmp1'", with_uuid(hosts))
        clone(cell, "compute_nodes", "1", hosts)
        clone(api, "host_mappings", "1", hosts)
        for table in (
            "instances",
            "instance_extra",
            "instance_info_caches",
            "instance_system_metadata",
        ):
            clone(cell, table, "1", servers)
        clone(cell, "block_device_mapping", "1", with_uuid(servers))
        clone(api, "instance_mappings", "1", servers)
        clone(api, "request_specs", "1", servers)
        api.execute("UPDATE request_specs SET spec = replace(spec, ?, instance_uuid)", [server])
        cell.execute("UPDATE instances SET updated_at = '2020-01-01 00:00:00.000000' WHERE id > 1")
        numbers = range(2, host_count + 1)
        rows = [h | {"id": n, "root_provider_id": n} for h, n in zip(hosts, numbers, strict=True)]
        clone(books, "resource_providers", "1", rows)
        for table in ("inventories", "resource_provider_traits"):
            clone(books, table, "1", [{"resource_provider_id": n} for n in numbers])
        clone(books, "consumers", "1", servers)
        on = [s | {"resource_provider_id": numbers[n % len(hosts)]} for n, s in enumerate(servers)]
        clone(books, "allocations", "1", on)


def read(cloud, args):
    grow(cloud, args.hosts, args.servers)
    driver, requests = load_driver("openstack", load_config(), cluster=URL), Counter()
    hooks = driver._connect().nova.login.session.session.hooks["response"]
    hooks.append(lambda answer, **_: requests.update(["resource_providers" in answer.url]))
    for title in ("first read", "next read"):
        requests.clear()
        began, cpu = time.monotonic(), time.process_time()
        cluster = driver.observe()
        print(
            f"{title}: {cluster}, {requests[False]} requests to Nova and Glance and "
            f"{requests[True]} to Placement, {time.monotonic() - began:.1f} s, "
            f"with {time.process_time() - cpu:.1f} s of our CPU"
        )
    return sum(each.mobility == "pinned" for each in cluster.resources) + len(cluster.gaps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["random", "read"])
    parser.add_argument("--folder", type=Path, help="of a cloud that is running already")
    for name, default in (("clouds", 30), ("first", 0), ("hosts", 200), ("servers", 5000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        computes = "6" if args.what == "random" else "1"
        if args.folder:
            cloud = Cloud(args.folder)
        else:
            cloud = stack.enter_context(running(folder / "cloud", "--computes", computes))
        for name in ambient():
            del os.environ[name]
        os.environ.update(cloud.environment(folder))
        return (random_clouds if args.what == "random" else read)(cloud, args)


if __name__ == "__main__":
    sys.exit(bool(main()))
