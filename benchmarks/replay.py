"""`replay` on 1,000 hosts: a million events, and a tenth of that, from reading the file on."""

import random
import tempfile
import time
from pathlib import Path

from harness import Run, isolated, peak_mib

from placement_sched import Cluster, Host, HostManager, Scheduler
from placement_sched.replay import load_workload, replay

SIZES = [(1, 2), (2, 4), (2, 8), (4, 16), (8, 32), (16, 64), (48, 192)]


def measure(hosts: int, events: int) -> tuple[float, float, int]:
    """CPU seconds, peak MiB, and refusals. Requests live long enough to keep the hosts full."""
    rng = random.Random(1)
    cluster = Cluster([Host(f"h{n:04}", {"cpu": 64, "memory": "256G"}) for n in range(hosts)])
    with tempfile.TemporaryDirectory() as folder:
        with open(path := Path(folder, "workload.csv"), "w") as file:
            file.write("id,start,end,cpu,memory,label.tenant\n")
            for n in range(events // 2):
                cpu, memory = rng.choices(SIZES, [20, 30, 20, 15, 10, 4, 1])[0]
                end = n + round(rng.expovariate(1 / (hosts * 12)))
                file.write(f"vm{n},{n},{end},{cpu},{memory}G,t{rng.randrange(50)}\n")
        began = time.process_time()
        result = replay(Scheduler(HostManager(cluster)), load_workload(path))
    return time.process_time() - began, peak_mib(), result.refused


if __name__ == "__main__":
    run = Run(__doc__)
    hosts, events = (10, 2000) if run.quick else (1000, 1_000_000)
    tenth = isolated(measure, hosts, events // 10)[0]
    seconds, memory, refused = isolated(measure, hosts, events)
    run.figure(f"{events:,} events, {refused:,} refused", seconds, "s", at_most=180)
    run.figure("peak memory", memory, "MiB", at_most=500)
    run.figure("against a tenth of the events", seconds / tenth, "times", at_most=12)
    run.finish()
