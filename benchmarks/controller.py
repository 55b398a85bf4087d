"""The controller on simulated load at a round a minute, beside a plain `rebalance` each round."""

import gc
import statistics
import sys
import time
from collections.abc import Callable

from harness import Run
from simulation import Simulation

from placement_sched import HostManager, Scheduler
from placement_sched.control import Controller
from placement_sched.planning import apply, rebalance, resilience

DAY = 1440
WEEK = 7 * DAY


def controlled(world: Simulation) -> Callable[[], object]:
    scheduler = Scheduler(HostManager(world.observe(), clock=world.now))
    return Controller(scheduler, world, execute=True).step


def from_a_timer(world: Simulation) -> Callable[[], object]:
    def step() -> None:
        scheduler = Scheduler(HostManager(world.observe()))
        apply(rebalance(scheduler, basis="usage"), scheduler, world)

    return step


def live(world: Simulation, step: Callable[[], object], rounds: int) -> int:
    """Run rounds, and return after how many of them the cluster would not survive a loss."""
    unsafe, safe = 0, True
    for _ in range(rounds):
        world.tick()
        made = len(world.made)
        step()
        if len(world.made) > made:
            safe = resilience(Scheduler(HostManager(world.observe()))).status == "safe"
        unsafe += not safe
    return unsafe


def objects() -> int:
    gc.collect()
    return sys.getallocatedblocks()


def noise(run: Run) -> None:
    rounds, peer_rounds, seeds = (120, 3, [0]) if run.quick else (WEEK, 60, [21, 22, 23])
    print("12 hosts and 120 guests, heavy noise around even load")
    rates, growths, gentle = [], [], True
    for seed in seeds:
        world = Simulation(seed=seed)
        step = controlled(world)
        unsafe = live(world, step, 80)
        before = objects()
        unsafe += live(world, step, rounds - 80)
        growths.append(objects() / before - 1)
        rates.append(len(world.made) * DAY / rounds)
        gentle &= not unsafe and is_gentle(world)
    label = f"controller, the worst of {len(seeds)} runs of {rounds:,} rounds"
    run.figure(label, max(rates), "moves a day", at_most=2)
    run.figure("  their mean", statistics.mean(rates), "moves a day")
    run.figure("  growth of live objects in a run", 100 * max(growths), "%", at_most=1)
    run.check("  no bounce, no restart, N+1 throughout", gentle)
    world = Simulation()
    live(world, from_a_timer(world), peer_rounds)
    label = f"rebalance each round, {peer_rounds} rounds"
    run.figure(label, len(world.made) * DAY / peer_rounds, "moves a day")
    run.figure("  bounces in those rounds", world.bounces())


def is_gentle(world: Simulation) -> bool:
    return not world.bounces() and all(move.mode == "migrate" for move in world.made)


def shifts(run: Run) -> None:
    days, before, hot, after = (1, 30, 60, 0) if run.quick else (14, 360, 360, 720)
    print(f"12 hosts, 85% of memory allocated, for {days} days. Each day, the guests of one host")
    print("bring it from about 40% to 85% cpu, and calm down six hours later")
    world = Simulation(fill=0.85, seed=31)
    step, usual, firsts, minutes, unsafe = controlled(world), world.level.copy(), [], [], 0
    for day in range(days):
        unsafe += live(world, step, before)
        world.heat(host := day % len(world.hosts))
        began = world.minute
        while world.shares()[host] > world.shares().mean() + 0.15 and world.minute < began + hot:
            unsafe += live(world, step, 1)
        minutes.append(world.minute - began)
        off = (m.minute for m in world.made if m.minute > began and m.source == f"h{host:03}")
        firsts.append(next(off, world.minute) - began)
        unsafe += live(world, step, hot - minutes[-1])
        world.level = usual.copy()
        unsafe += live(world, step, after)
    run.figure("longest time to the first move off that host", max(firsts), "min", at_most=60)
    run.figure("median time to within 15 points of the mean", statistics.median(minutes), "min")
    run.figure("longest time to within 15 points of the mean", max(minutes), "min", at_most=60)
    run.figure("moves for each shift and its end", len(world.made) / days)
    run.check("no bounce, no restart, N+1 throughout", not unsafe and is_gentle(world))


def large(run: Run) -> None:
    hosts = 8 if run.quick else 200
    world = Simulation(hosts, 25)
    sights = []
    for _ in range(7):
        world.tick()
        sights.append(world.observe())
    world.observe = sights.pop  # making up the cluster is the simulation's work
    step, times = controlled(world), []
    for _ in range(6):
        world.minute += 1
        start = time.process_time()
        assert step().status == "idle"
        times.append(time.process_time() - start)
    size = f"{hosts} hosts and {hosts * 25:,} resources"
    run.figure(f"a quiet round on {size}", sorted(times[1:])[2], "s", at_most=0.5)
    run.figure("  one that also searches for repairs", times[0], "s", at_most=0.5)


if __name__ == "__main__":
    run = Run(__doc__)
    # The shifts come before the noise, so that late imports are not taken for growth.
    for part in (large, shifts, noise):
        part(run)
    run.finish()
