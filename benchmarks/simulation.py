"""A simulated cluster with noisy load and its own clock. It is also the driver that moves in it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import NormalDist

import numpy as np

from placement_sched import AntiAffinity, Cluster, Host, Resource
from placement_sched.model.fields import Amounts

GIB = 1 << 30
CORES, MEMORY = 32, 256 * GIB
_QUANTILES = np.array([NormalDist().inv_cdf((n + 0.5) / 200) for n in range(200)])


@dataclass(frozen=True)
class Made:
    minute: int
    resource: str
    source: str
    target: str
    mode: str


class Simulation:
    """Hosts of 32 cores and 256 GiB, evenly loaded to 40% of their cpu and `fill` of their memory.

    Each minute, every guest's cpu use is its own level times noise. The noise has a standard
    deviation of `noise`, and half of its variance lingers for about `linger` minutes. About once
    a day a guest also runs flat out for 5 to 20 minutes. One guest in five is a container, which
    restarts if it moves, and pairs of the first two hosts' guests must stay apart.
    """

    def __init__(
        self,
        hosts: int = 12,
        each: int = 10,
        *,
        noise: float = 0.8,
        linger: float = 10,
        fill: float = 0.7,
        seed: int = 0,
    ) -> None:
        self.minute, self.made = 0, []
        self._random, self._noise = np.random.default_rng(seed), noise
        self._kept = np.exp(-1 / linger)
        count = hosts * each
        self.hosts = [Host(f"h{n:03}", {"cpu": CORES, "memory": MEMORY}) for n in range(hosts)]
        self.where = np.arange(count) // each
        sizes = np.resize(np.linspace(0.5, 1.5, each), count)
        self.level = 0.4 * CORES / each * self._random.permuted(sizes.reshape(hosts, -1), axis=1)
        self.level = self.level.ravel()
        self._cores = 8 if each <= 10 else 3
        self._memory = (fill * MEMORY / each * sizes // GIB * GIB).astype(int)
        self.guests = [
            Resource(
                f"vm:{n}", {"cpu": self._cores, "memory": int(size)}, live_migration=n % 5 != 4
            )
            for n, size in enumerate(self._memory)
        ]
        self.rules = [AntiAffinity(f"apart{n}", [f"vm:{n}", f"vm:{each + n}"]) for n in range(3)]
        self._slow, self._burst = self._random.normal(size=count), np.zeros(count)
        self._measure()

    def now(self) -> datetime:
        return datetime(2030, 1, 7, tzinfo=UTC) + timedelta(minutes=self.minute)

    def tick(self) -> None:
        self.minute += 1
        self._measure()

    def _measure(self) -> None:
        random, count = self._random, len(self.guests)
        self._slow = self._kept * self._slow + (1 - self._kept**2) ** 0.5 * random.normal(
            size=count
        )
        normal = (self._slow + random.normal(size=count)) / 2**0.5
        starts = random.random(count) < (1 / 1440 if self._noise else 0)
        self._burst = np.where(
            starts, random.integers(5, 21, count), np.maximum(self._burst - 1, 0)
        )
        self._cpu = np.where(self._burst > 0, self._cores, self._noisy(normal))
        self._used = (self._memory * (0.8 + 0.05 * np.tanh(self._slow))).astype(int)

    def heat(self, host: int, share: float = 0.85) -> None:
        """Raise the level of a host's guests for good, until it uses this share of its cpu."""
        for _ in range(20):
            self.level[self.where == host] *= share / self.shares()[host]

    def shares(self) -> np.ndarray:
        """Each host's share of cpu in use, as the mean over all that the noise may do."""
        means = self._noisy(_QUANTILES[:, None]).mean(axis=0)
        return np.bincount(self.where, means, len(self.hosts)) / CORES

    def _noisy(self, normal: np.ndarray) -> np.ndarray:
        spread = np.log(1 + self._noise**2) ** 0.5
        return np.minimum(self.level * np.exp(spread * normal - spread**2 / 2), self._cores)

    def bounces(self) -> int:
        """How many moves took a guest to a host that it had left within a day before."""
        left, count = {}, 0
        for move in self.made:
            count += move.minute - left.get((move.resource, move.target), -1e9) <= 1440
            left[move.resource, move.source] = move.minute
        return count

    def observe(self) -> Cluster:
        millis, size = (self._cpu * 1000).astype(int), len(self.hosts)
        totals = zip(*(np.bincount(self.where, v, size) for v in (millis, self._used)), strict=True)
        hosts = [
            host.replaced(usage=Amounts({"cpu": int(cpu), "memory": int(memory) + 4 * GIB}))
            for host, (cpu, memory) in zip(self.hosts, totals, strict=True)
        ]
        figures = zip(self.where.tolist(), millis.tolist(), self._used.tolist(), strict=True)
        guests = [
            guest.replaced(host=hosts[row].name, usage=Amounts({"cpu": cpu, "memory": memory}))
            for guest, (row, cpu, memory) in zip(self.guests, figures, strict=True)
        ]
        return Cluster(hosts, guests, self.rules)

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        self.where[int(resource.id.removeprefix("vm:"))] = int(target.removeprefix("h"))
        self.made.append(Made(self.minute, resource.id, source, target, mode))
