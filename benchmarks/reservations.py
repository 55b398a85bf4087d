"""Booking on a calendar with five leases a host, beside the real Blazar if it is installed.

Blazar only searches; our side searches, books, and deletes the lease again.
"""

import random
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import reservations_peer
from harness import Run, isolated, peak_mib, timed

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler
from placement_sched.reservations import Calendar, HostReservation, InstanceReservation, Lease

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LEASES_PER_HOST = 5
WANTED = 5
SLOT = {"cpu": 4, "memory": "16G"}
BOOK_HOSTS, BOOK_SLOTS = f"book {WANTED} hosts", "book 40 slots"

Window = tuple[datetime, datetime]


def workload(size: int) -> tuple[list[str], list[tuple[datetime, datetime, str]], list[Window]]:
    """Host names, one-host bookings over a month, and the windows to ask about."""
    rng = random.Random(size)

    def window(day: int) -> Window:
        start = NOW + timedelta(days=day, minutes=1 + rng.randrange(4000))
        return start, start + timedelta(hours=rng.randint(1, 48))

    hosts = [f"h{n:05}" for n in range(size)]
    bookings = [(*window(6 * turn), host) for host in hosts for turn in range(LEASES_PER_HOST)]
    return hosts, bookings, [window(rng.randrange(25)) for _ in range(200)]


def theirs(size: int) -> tuple[list[int], float]:
    hosts, bookings, windows = workload(size)
    with tempfile.TemporaryDirectory() as folder:
        search = reservations_peer.searcher(folder, hosts, bookings)
        return timed(lambda n: search(*windows[n], WANTED), 3)


def ours(size: int, shared: bool, count: int) -> tuple[dict[str, tuple[list[Any], float]], float]:
    """Answers and seconds for each kind of call, and peak memory. `shared` bookings are slots."""
    hosts, bookings, windows = workload(size)
    kind = {"type": "instances", "amount": 6, "demand": SLOT} if shared else {"type": "hosts"}
    leases = [
        Lease(
            f"l{n}", start, end, [{**kind, "id": f"r{n}", "hosts": [host] * (6 if shared else 1)}]
        )
        for n, (start, end, host) in enumerate(bookings)
    ]
    machines = [Host(name, {"cpu": 64, "memory": "256G"}) for name in hosts]
    manager = HostManager(Cluster(machines, leases=leases))
    calendar, scheduler = Calendar(manager, clock=lambda: NOW), Scheduler(manager)

    def book(asked: HostReservation | InstanceReservation) -> Callable[[int], int]:
        def call(n: int) -> int:
            lease = calendar.create_lease("new", *windows[n], [asked])
            calendar.delete_lease(lease.id)
            return len(lease.reservations[0].hosts)

        return call

    everything = InstanceReservation(size * 16, SLOT) if shared else HostReservation(size)
    results = {
        BOOK_HOSTS: timed(book(HostReservation(WANTED)), count),
        BOOK_SLOTS: timed(book(InstanceReservation(40, SLOT)), count),
        "find when everything is free": timed(
            lambda _: calendar.next_free(timedelta(days=3), [everything]), 2
        ),
        "tick with nothing due": timed(lambda _: calendar.tick(), count),
    }
    if shared:
        began = time.process_time()
        scheduler.select(Resource("first", SLOT))
        results["first placement"] = [], time.process_time() - began
        results["place beside the slots"] = timed(
            lambda n: scheduler.place(Resource(f"vm{n}", SLOT)), count
        )
    last_end = max(end for _, end, _ in bookings)
    if results["find when everything is free"][0][0].start != last_end:
        raise AssertionError("the cluster is empty only once its last lease has ended")
    return results, peak_mib()


def main() -> None:
    run = Run(__doc__)
    for size in (100,) if run.quick else (1000, 10_000):
        for shared in (False, True):
            title = (
                f"{size:,} hosts, {size * LEASES_PER_HOST:,} {'slot' if shared else 'host'} leases"
            )
            results, peak = isolated(ours, size, shared, 20 if run.quick else 200)
            for label, (_, seconds) in results.items():
                run.figure(f"{title}: {label}", seconds * 1e3, "ms")
            run.figure(f"{title}: peak memory", peak, "MiB", at_most=500)
            booked = set(results[BOOK_HOSTS][0]), set(results[BOOK_SLOTS][0])
            run.check(f"{title}: every lease was whole", booked == ({WANTED}, {40}))
            if size == 1000 and not shared:
                compare(run, title, size, *results[BOOK_HOSTS])
    run.finish()


def compare(run: Run, title: str, size: int, answers: list[int], seconds: float) -> None:
    if not reservations_peer.installed():
        print(f"{title}: Blazar is not installed, so there is no comparison")
        return
    found, peer_seconds = isolated(theirs, size)
    run.figure(f"{title}: Blazar finds {WANTED} hosts", peer_seconds * 1e3, "ms")
    run.figure(f"{title}: against Blazar", peer_seconds / seconds, "x", at_least=5000)
    run.check(f"{title}: Blazar finds as many", found == answers[: len(found)])


if __name__ == "__main__":
    main()
