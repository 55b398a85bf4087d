"""Placements per second through the real service on loopback, beside its empty route."""

import asyncio
import itertools
import json
import os
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Run

from placement_sched import Cluster, Host, Resource, save_cluster

TOKEN, CLIENTS = secrets.token_hex(16), 32
NUMBERS = itertools.count()


def request(method, path, body=None):
    data = b"" if body is None else json.dumps(body).encode()
    head = f"{method} {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


def empty():
    return request("GET", "/healthz")


def placement():
    body = {"id": f"vm{next(NUMBERS)}", "demand": {"cpu": 0.01, "memory": "16MiB"}}
    return request("POST", "/v1/placements", body)


async def client(port, make, count, status):
    """Send requests in turn on one connection, and return the seconds that each took."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    times = []
    for _ in range(count):
        start = time.perf_counter()
        writer.write(make())
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        times.append(time.perf_counter() - start)
        if head.split()[1] != status:
            sys.exit(f"unexpected answer: {body[:300]}")
    writer.close()
    return times


async def rate(port, make, each, status):
    start = time.perf_counter()
    await asyncio.gather(*(client(port, make, each, status) for _ in range(CLIENTS)))
    return CLIENTS * each / (time.perf_counter() - start)


async def measure(run, port):
    each = 3 if run.quick else 30
    # The two take short turns, so that a shared machine's changes of pace hit both alike.
    rounds = [
        (await rate(port, empty, each, b"200"), await rate(port, placement, each, b"201"))
        for _ in range(3 if run.quick else 25)
    ]
    nothing, placed = map(statistics.median, zip(*rounds, strict=True))
    run.figure("empty route", nothing, "requests a second")
    run.figure("placements, each on disk before its answer", placed, "a second")
    ratio = statistics.median(placed / nothing for nothing, placed in rounds)
    # Two thirds of the 0.5 that placements reach when no loss is checked.
    run.figure("placements beside the empty route", ratio, at_least=0.34)

    alone = await client(port, placement, 5 * each, b"201")
    question = {"lose": 40, "time_limit": 0.2 if run.quick else 5}
    asking = client(port, lambda: request("POST", "/v1/plans/resilience", question), 1, b"200")
    plan, beside = asyncio.create_task(asking), []
    while not plan.done():
        beside += await client(port, placement, 5, b"201")
    run.figure("one placement", statistics.median(alone) * 1e3, "ms")
    run.figure(
        f"one during a plan of {plan.result()[0]:.1f} s", statistics.median(beside) * 1e3, "ms"
    )
    run.figure("the slowest during that plan", max(beside) * 1e3, "ms", at_most=1000)


def main():
    run = Run(__doc__)
    hosts = [Host(f"h{n:03}", {"cpu": 128, "memory": "1TiB"}) for n in range(200)]
    guests = [
        Resource(f"r{n}", {"cpu": 2, "memory": f"{20 + n % 17}GiB"}, host=hosts[n % 200].name)
        for n in range(200 if run.quick else 5000)
    ]
    with tempfile.TemporaryDirectory() as folder:
        save_cluster(Cluster(hosts, guests), file := Path(folder, "cluster.json"))
        settings = {
            "PLACEMENT_SCHED_TOKEN": TOKEN,
            "STATE_DIRECTORY": folder,
            "OS_PLACEMENT_SCHED_SERVICE__MAX_CLAIMS": "1000000",
            "OS_PLACEMENT_SCHED_SERVICE__INTERVAL": "3600",
        }
        command = [
            sys.executable,
            "-m",
            "placement_sched",
            "serve",
            file,
            "--listen",
            "127.0.0.1:0",
        ]
        with subprocess.Popen(
            command, env=os.environ | settings, stderr=subprocess.PIPE, text=True
        ) as server:
            try:
                found = filter(
                    None, (re.search(r"listening on .*:(\d+),", s) for s in server.stderr)
                )
                port = int(next(found)[1])
                time.sleep(0 if run.quick else 3)  # its first round
                asyncio.run(measure(run, port))
            finally:
                server.terminate()
    run.finish()


if __name__ == "__main__":
    main()
