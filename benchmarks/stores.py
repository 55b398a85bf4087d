"""Durable placements per second, beside a bare SQLAlchemy claim and Placement's API.

It starts its own PostgreSQL and Placement where they are installed. Databases go in the temporary
folder, so point TMPDIR at the disk that you want to measure.
"""

import contextlib
import importlib
import itertools
import multiprocessing
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from harness import Run

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler, save_cluster

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # for the tests' servers

HOSTS = 100
DEMAND = {"cpu": 1, "memory": 1 << 30}

Claim = Callable[[], object]
# Given a URL and the number of its process, opens a way to make one claim after another.
Claimant = Callable[[str, int], AbstractContextManager[Claim]]

BARE = sa.MetaData()
HOST = sa.Table(
    "hosts",
    BARE,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("used", sa.Integer),
    sa.Column("generation", sa.Integer),
)
CLAIM = sa.Table(
    "claims", BARE, sa.Column("id", sa.Text, primary_key=True), sa.Column("host", sa.Integer)
)
LOG = sa.Table(
    "log", BARE, sa.Column("id", sa.Integer, primary_key=True), sa.Column("claim", sa.Text)
)


@contextlib.contextmanager
def ours(url: str, _: int) -> Iterator[Claim]:
    with HostManager.open(url) as manager:
        scheduler = Scheduler(manager)
        yield lambda: scheduler.place(Resource(uuid.uuid4().hex, DEMAND))


@contextlib.contextmanager
def bare_engine(url: str) -> Iterator[sa.Engine]:
    """As durable as the store, and no more."""
    if url.startswith("sqlite"):
        engine = sa.create_engine(url, connect_args={"timeout": 60})
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("PRAGMA synchronous = FULL")
    else:
        engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    yield engine
    engine.dispose()


@contextlib.contextmanager
def bare(url: str, process: int) -> Iterator[Claim]:
    """It decides nothing, and has hosts to itself, so its compare-and-swap never fails."""
    swap = (
        HOST.update()
        .where(HOST.c.id == sa.bindparam("host"), HOST.c.generation == sa.bindparam("seen"))
        .values(used=HOST.c.used + 1, generation=HOST.c.generation + 1)
    )
    insert, log, hosts = CLAIM.insert(), LOG.insert(), itertools.cycle(range(process, HOSTS, 4))
    with bare_engine(url) as engine:
        with engine.connect() as connection:
            seen = {row.id: row.generation for row in connection.execute(HOST.select())}

        def claim() -> None:
            host, name = next(hosts), uuid.uuid4().hex
            with engine.begin() as connection:
                assert connection.execute(swap, {"host": host, "seen": seen[host]}).rowcount == 1
                connection.execute(insert, {"id": name, "host": host})
                connection.execute(log, {"claim": name})
            seen[host] += 1

        yield claim


def repeat(claim: Claim, seconds: float) -> int:
    count, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        claim()
        count += 1
    return count


def rate(claimant: Claimant, url: str, processes: int, seconds: float) -> float:
    context = multiprocessing.get_context("fork")
    start, counts = context.Barrier(processes), context.SimpleQueue()

    def work(number: int) -> None:
        with claimant(url, number) as claim:
            for _ in range(10):  # the driver prepares a statement once it has been repeated
                claim()
            start.wait(600)
            counts.put(repeat(claim, seconds))

    workers = [context.Process(target=work, args=(number,)) for number in range(processes)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        sys.exit("a process failed")
    return float(sum(counts.get() for _ in workers) / seconds)


def stocked(url: str, resources: int) -> str:
    hosts = [Host(f"h{n}", {"cpu": 10_000, "memory": "100TiB"}) for n in range(HOSTS)]
    stock = [Resource(uuid.uuid4().hex, DEMAND, host=f"h{n % HOSTS}") for n in range(resources)]
    save_cluster(Cluster(hosts, stock), url)
    return url


def measure(run: Run, title: str, new_url: Callable[[], str], api: float | None) -> None:
    rounds, seconds, most = (1, 0.2, 2000) if run.quick else (3, 3.0, 100_000)
    small, large, plain = stocked(new_url(), 1000), stocked(new_url(), most), new_url()
    with bare_engine(plain) as engine, engine.begin() as connection:
        BARE.create_all(connection)
        rows = [{"id": n, "used": 0, "generation": 0} for n in range(HOSTS)]
        connection.execute(HOST.insert(), rows)

    # The two sides of a ratio take turns, so that a busy moment of the machine's hits both.
    with ours(small, 0) as on_small, ours(large, 0) as on_large:
        pairs = [(repeat(on_small, seconds / 9), repeat(on_large, seconds / 9)) for _ in range(9)]
    held = statistics.median(big / little for little, big in pairs)
    run.figure(f"{title}, with {most:,} stored against 1,000", held, "x", at_least=0.7)

    for processes in (1, 4):
        label = f"{title}, {processes} {'process' if processes == 1 else 'processes'}"
        rates = [
            (rate(ours, small, processes, seconds), rate(bare, plain, processes, seconds))
            for _ in range(rounds)
        ]
        placed, claimed = map(statistics.median, zip(*rates, strict=True))
        run.figure(f"{label}: placements", placed, "/s")
        run.figure(f"{label}: bare claims", claimed, "/s")
        run.figure(f"{label}: against bare claims", placed / claimed, "x", at_least=0.5)
        if api is not None:
            run.figure(f"{label}: against Placement's API", placed / api, "x", at_least=10)


def api_rate(server: Any) -> float:
    """Bare `PUT /allocations`, from one client."""
    with server:
        made = [server.provider(f"h{n}", VCPU=10_000, MEMORY_MB=10**7) for n in range(10)]
        providers, amounts = itertools.cycle(made), {"VCPU": 1, "MEMORY_MB": 1024}
        return repeat(lambda: server.claim({next(providers): amounts}), 3) / 3


def main() -> None:
    run, api = Run(__doc__), None
    if not run.quick:
        placement = importlib.import_module("tests.services.placement")
        run.check("Placement is installed", placement.installed())
        if placement.installed():
            api = api_rate(placement.Placement())
            run.figure("Placement's API: claims", api, "/s")
    with tempfile.TemporaryDirectory() as folder:
        names = (f"sqlite:///{folder}/{n}.db" for n in itertools.count())
        measure(run, "SQLite", lambda: next(names), api)
    if not run.quick:
        postgres = importlib.import_module("tests.services.postgres")
        run.check("PostgreSQL is installed", postgres.find_programs() is not None)
        if postgres.find_programs():
            with postgres.Postgres() as server:
                measure(run, "PostgreSQL", server.new_url, api)
    run.finish()


if __name__ == "__main__":
    main()
