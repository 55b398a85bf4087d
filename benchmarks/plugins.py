"""What a plugin author or an embedder pays, as a multiple of the same work without them."""

import contextlib
import random
from datetime import UTC, datetime, timedelta

from harness import Run, timed

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler
from placement_sched.exceptions import InvalidInput
from placement_sched.filters import BaseFilter
from placement_sched.planning import resilience
from placement_sched.reservations import Calendar, InstanceReservation


class Cool(BaseFilter):
    depends_on = "facts"

    def host_passes(self, host, request):
        return host.labels["hot"] != "yes"


class FastCool(Cool):
    depends_on = "facts"

    def filter_hosts(self, hosts, request):
        return hosts.label("hot") != "yes"


def manager_of(size, rng):
    hosts = [
        Host(
            f"h{n:05}",
            {"cpu": 128, "memory": f"{rng.randrange(512, 1024)}GiB"},
            labels={"hot": "yes" if rng.random() < 0.1 else "no"},
        )
        for n in range(size)
    ]
    size_of = {"cpu": 2, "memory": "8GiB"}
    guests = [Resource(f"r{n}", size_of, host=hosts[n % size].name) for n in range(size * 20)]
    return HostManager(Cluster(hosts, guests))


def decisions(run, rng):
    size, count = (200, 5) if run.quick else (10_000, 500)
    manager, vm = manager_of(size, rng), Resource("new", {"cpu": 2, "memory": "4GiB"})
    plain, easy = Scheduler(manager), Scheduler(manager, filters=[Cool])
    some = [f"h{n:05}" for n in rng.sample(range(size), 100)]

    def unknown_id():
        with contextlib.suppress(InvalidInput):
            manager.resource("never-was")

    fast = Scheduler(manager, filters=[FastCool])
    run.check("the easy and the fast form agree", easy.select(vm) == fast.select(vm))
    base = timed(lambda _: plain.select(vm), count)[1]
    run.figure(f"a plain decision on {size:,} hosts", base * 1e3, "ms")
    for label, call, most in (
        ("with an easy filter", lambda: easy.select(vm), 2),
        ("among 100 hosts", lambda: plain.select(vm, among=some), 2),
        ("the best three", lambda: plain.rank(vm, limit=3), 2),
        ("an unknown id", unknown_id, 1),
    ):
        run.figure(
            label, timed(lambda _, call=call: call(), count)[1] / base, "times", at_most=most
        )


def proofs(run, rng):
    manager = manager_of(20 if run.quick else 200, rng)

    def seconds(label, scheduler):
        answers, each = timed(lambda _: resilience(scheduler, lose=2), 4)
        run.check(f"N+2 is proved {label}", answers[0].status == "safe")
        return each

    base = seconds("plainly", Scheduler(manager))
    run.figure("the plain proof", base, "s")
    filtered = seconds("with a declared filter", Scheduler(manager, filters=[FastCool]))
    run.figure("with a declared filter", filtered / base, "times", at_most=5)
    start = datetime.now(UTC) + timedelta(hours=1)
    slot = InstanceReservation(1, {"cpu": 1})
    Calendar(manager).create_lease("one core", start, start + timedelta(hours=1), [slot])
    run.figure(
        "with a lease", seconds("with a lease", Scheduler(manager)) / base, "times", at_most=5
    )


if __name__ == "__main__":
    run, rng = Run(__doc__), random.Random(1)
    decisions(run, rng)
    proofs(run, rng)
    run.finish()
