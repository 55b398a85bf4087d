"""Place and release a workload's requests in order of time, and keep the figures."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from placement_sched.cluster.clock import Clock
from placement_sched.cluster.host_table import HostTable
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.model import Resource, fields
from placement_sched.model.fields import Amounts
from placement_sched.model.value import Result
from placement_sched.replay.workload import Workload
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support import progress
from placement_sched.support.units import in_order
from placement_sched.support.wording import quoted, suggestion

SAMPLES = 200


@dataclass(frozen=True)
class Sample(Result):
    """The cluster at one time, and how many requests had been refused by then."""

    time: float
    hosts: int
    evenness: float
    refused: int


@dataclass(frozen=True)
class RefusedSize(Result):
    """How many requests of one size were made, and how many of those were refused."""

    demand: Amounts
    asked: int
    refused: int


@dataclass(frozen=True)
class Replay(Result):
    """What became of a workload under one configuration.

    A host is in use while anything occupies it. `evenness` runs from near 0, with all the load on
    one host, to 1, with the same share on each. It and `mean_hosts` are means over time.
    """

    name: str
    placed: int
    refused: int
    peak_hosts: int
    mean_hosts: float
    evenness: float
    refused_by_cause: Mapping[str, int]
    refused_by_size: tuple[RefusedSize, ...]
    timeline: tuple[Sample, ...]


def replay(scheduler: Scheduler, workload: Workload, *, name: str = "default") -> Replay:
    """Run the workload on a fork of the scheduler. A refused request is not tried again."""
    fields.expect(workload, Workload)
    return _Run(fields.expect(scheduler, Scheduler).fork(), workload).run(name)


class _Run:
    def __init__(self, scheduler: Scheduler, workload: Workload) -> None:
        self._scheduler, self._workload = scheduler, workload
        self._state = state = scheduler.manager.session.state
        self._asked = Counter(resource.demand for resource in workload.resources)
        self._classes = in_order(cls for size in self._asked for cls in size if size[cls])
        _check(workload, state, self._classes)
        self._placed = bytearray(len(workload))
        self._causes, self._sizes = Counter[str](), Counter[Amounts]()
        # Leases and plugins see the workload's time. Plain seconds count from the present.
        self._time = min(workload.starts)
        shift = 0.0 if workload.has_dates else state.clock.seconds() - self._time
        clock = Clock(lambda: datetime.fromtimestamp(self._time + shift, UTC))
        clock.seconds = clock.elapsed = lambda: self._time + shift
        state.clock = state.ledger.clock = clock

    def run(self, name: str) -> Replay:
        times, events = _events(self._workload)
        first, last = times.item(0), times.item(-1)
        moments = np.unique(np.linspace(first, last, SAMPLES))
        cuts = np.searchsorted(times, moments, side="right").tolist()
        hosts, size = self._state.hosts, len(self._workload)
        in_use = peak = int(np.count_nonzero(hosts.count))
        timeline, host_seconds = [], 0.0
        for moment, begin, end in zip(moments.tolist(), [0, *cuts], cuts, strict=False):
            batch = zip(times[begin:end].tolist(), events[begin:end].tolist(), strict=True)
            for done, (time, event) in enumerate(batch, begin):
                host_seconds += in_use * (time - self._time)
                self._time = time
                if event < size:
                    self._start(event)
                elif self._placed[event - size]:
                    self._scheduler.manager.release(self._workload.ids[event - size])
                in_use = int(np.count_nonzero(hosts.count))
                peak = max(peak, in_use)
                if not done % 1000:
                    progress.report(f"Replaying {name}", done, len(events))
            evenness = _evenness(hosts, self._classes)
            timeline.append(Sample(moment, in_use, evenness, self._sizes.total()))
        return Replay(
            name,
            size - self._sizes.total(),
            self._sizes.total(),
            peak,
            round(host_seconds / (last - first), 2) if last > first else in_use,
            round(sum(sample.evenness for sample in timeline) / len(timeline), 4),
            dict(self._causes.most_common()),
            tuple(RefusedSize(d, self._asked[d], n) for d, n in self._sizes.most_common()),
            tuple(timeline),
        )

    def _start(self, index: int) -> None:
        resource = self._workload.resources[index].replaced(id=self._workload.ids[index])
        try:
            self._scheduler.place(resource)
        except NoValidHost:
            self._causes[self._cause(resource)] += 1
            self._sizes[resource.demand] += 1
        else:
            self._placed[index] = True

    def _cause(self, resource: Resource) -> str:
        """The filter that left no host, and for lack of room, the classes that no host had."""
        selector, hosts = self._scheduler.selector, self._state.hosts
        request, left = selector.request(self._state, resource, "place"), np.ones(len(hosts), bool)
        for objection in selector.chains["place"].objections(hosts, request):
            if not (left & ~objection.rows).any():
                if objection.filter != "capacity":
                    return objection.filter
                demand = resource.demand
                short = {cls: hosts.room(cls)[left] < demand[cls] for cls in in_order(demand)}
                if everywhere := [cls for cls, rows in short.items() if rows.all()]:
                    return f"capacity: {' and '.join(everywhere)}"
                return f"capacity: {' or '.join(c for c, rows in short.items() if rows.any())}"
            left &= ~objection.rows
        return "a filter that now answers otherwise"


def _check(workload: Workload, state: ClusterState, classes: list[str]) -> None:
    offered = {*state.ledger.classes, *state.providers.shared_classes}
    for cls in classes:
        if cls not in offered:
            first = next(n for n, each in enumerate(workload.resources) if each.demand[cls])
            hint = suggestion(cls, offered) or f"; if it is no amount, name it label.{cls}"
            raise InvalidInput(f"{workload.place_of(first)}: no host has any {quoted(cls)}{hint}")
    for index, key in enumerate(workload.ids):
        if key in state.resources:
            raise InvalidInput(f"{workload.place_of(index)}: the cluster has {quoted(key)} already")


def _events(workload: Workload) -> tuple[np.ndarray, np.ndarray]:
    """The times in order, and for each a request's index, plus their number for its end.

    At one time, what ends makes way first. A request that lasts no time still starts first.
    """
    starts, ends = np.array(workload.starts), np.array(workload.ends)
    times = np.concatenate([starts, ends])
    turns = np.concatenate([np.ones(len(starts)), np.where(ends == starts, 2, 0)])
    order = np.lexsort((turns, times))[: np.count_nonzero(np.isfinite(times))]
    return times[order], order


def _evenness(hosts: HostTable, classes: list[str]) -> float:
    """Jain's fairness index of the online hosts' shares, in the class where it is lowest."""
    lowest = 1.0
    for cls in classes:
        offers = hosts.online & (hosts.limit(cls) > 0)
        shares = hosts.used(cls)[offers] / hosts.limit(cls)[offers]
        if shares.any():
            lowest = min(lowest, shares.sum() ** 2 / (len(shares) * (shares * shares).sum()))
    return round(float(lowest), 4)
