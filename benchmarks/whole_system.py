"""The simulation of tests/simulation on 10,000 seeds, and then with each safeguard undone."""

import gc
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import Run

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.simulation.scene import simulate
from tests.simulation.undone import UNDONE, first_to_notice


def outcome(seed):
    start = time.process_time()
    return simulate(seed).violation, time.process_time() - start


def notice(safeguard):
    scene = first_to_notice(safeguard, range(10_000))
    return scene and f"seed {scene.seed}: {scene.violation}"


def main():
    run = Run(__doc__)
    seeds = range(5 if run.quick else 10_000)
    simulate(0)  # so that the workers inherit all that is imported on demand
    gc.freeze()
    with ProcessPoolExecutor() as pool:
        violations, seconds = zip(*pool.map(outcome, seeds, chunksize=20), strict=True)
        for seed, violation in zip(seeds, violations, strict=True):
            if violation:
                print(f"python -m tests.simulation {seed}: {violation}")
        run.check(f"no violation in {len(seeds):,} seeds", not any(violations))
        run.figure("one seed", sum(seconds) / len(seeds) * 1e3, "ms of CPU")
        safeguards = [] if run.quick else list(UNDONE)
        for safeguard, found in zip(safeguards, pool.map(notice, safeguards), strict=True):
            run.check(f"noticed without '{safeguard}' ({found})", bool(found))
    run.finish()


if __name__ == "__main__":
    main()
