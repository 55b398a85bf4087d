"""What the benchmarks share: timing, peak memory, and figures checked against targets."""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


class Run:
    """Prints each figure, and remembers whether its target was met."""

    def __init__(self, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument(
            "--quick", action="store_true", help="small sizes, no peers, no targets: a smoke test"
        )
        self.quick: bool = parser.parse_args().quick
        self._missed: list[str] = []

    def figure(
        self,
        label: str,
        value: float,
        unit: str = "",
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        line = f"{label}: {value:,.{0 if abs(value) >= 100 else 3}f} {unit}".rstrip()
        if not self.quick and (at_least is not None or at_most is not None):
            met = value >= at_least if at_least is not None else value <= (at_most or 0)
            bound = f">= {at_least:,g}" if at_least is not None else f"<= {at_most:,g}"
            line += f" (target {bound}{'' if met else ', MISSED'})"
            self._missed += [] if met else [label]
        print(line, flush=True)

    def check(self, label: str, holds: bool) -> None:
        """A condition on the answers, which must hold at any size."""
        print(f"{label}: {'yes' if holds else 'NO'}", flush=True)
        self._missed += [] if holds else [label]

    def finish(self) -> None:
        sys.exit(f"missed: {', '.join(self._missed)}" if self._missed else 0)


def timed(call: Callable[[int], Any], count: int) -> tuple[list[Any], float]:
    """The answers of `call(0)` to `call(count - 1)`, and CPU seconds for each after the first."""
    answers = [call(0)]
    start = time.process_time()
    answers += [call(n) for n in range(1, count)]
    return answers, (time.process_time() - start) / (count - 1)


def peak_mib() -> float:
    """This process's peak resident memory."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1 << (20 if sys.platform == "darwin" else 10))


def isolated(function: Callable[..., Any], *args: Any) -> Any:
    """Call a module-level function in a new process, so that `peak_mib` there is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *args).result()
