"""Measured use, averaged over time, and the hosts that stay far from the cluster's mean."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from placement_sched.acting.controller.policy import ControlPolicy
from placement_sched.framework.table import Floats
from placement_sched.model import Host, Resource

# The recent average follows the readings this many times faster than the long one.
_RECENT = 5
# However far apart the rounds are, a host must be seen past the margin this often.
_SIGHTINGS = 3
# Time past the margin counts in full only if the host is past it by this many times the noise.
# Closer to the margin it counts for less, but never for less than `_SLOWEST`.
_CLEAR, _SLOWEST = 2, 0.25


class Outlier(NamedTuple):
    """A host whose use of a class is far above (`side` 1) or below (-1) the cluster's mean."""

    host: str
    cls: str
    side: int


@dataclass
class HostLoads:
    """Use and capacity by class and host, over the hosts that are balanced."""

    classes: Sequence[str]
    rows: Mapping[str, int]
    used: Floats
    capacity: Floats

    def even(self) -> Floats:
        """Return what each host would carry if all were equally busy."""
        totals = np.maximum(self.capacity.sum(axis=1, keepdims=True), 1e-9)
        used = (self.used * (self.capacity > 0)).sum(axis=1, keepdims=True)
        return np.asarray(self.capacity * used / totals)

    def offsets(self) -> Floats:
        """Return how far each host lies above the mean, as a share of its capacity."""
        offsets = np.zeros_like(self.used)
        np.divide(self.used - self.even(), self.capacity, offsets, where=self.capacity > 0)
        return offsets

    def cell(self, outlier: Outlier) -> tuple[int, int]:
        return self.classes.index(outlier.cls), self.rows[outlier.host]

    def distance(self, outlier: Outlier) -> float:
        """Return how far the outlier lies from the mean, on its own side."""
        return outlier.side * self.offsets().item(self.cell(outlier))


@dataclass
class _Average:
    """Exponential averages by key. A key that has no reading is forgotten."""

    # The mean, and the weight behind it. Until that has built up, it is a plain mean.
    entries: dict[str, tuple[float, float]] = field(default_factory=dict)

    def add(self, readings: Mapping[str, float], elapsed: float, span: float) -> None:
        kept, old, new = math.exp(-elapsed / span) if span else 0.0, self.entries, {}
        for key, reading in readings.items():
            mean, weight = old.get(key, (0.0, 0.0))
            weight = weight * kept + 1
            new[key] = mean + (reading - mean) / weight, weight
        self.entries = new

    def __getitem__(self, key: str) -> float:
        return self.entries.get(key, (0.0,))[0]


@dataclass
class _ClassUse:
    """The averages of one class."""

    # By id. An average follows its resource, so a move shows in the hosts' loads at once.
    resources: _Average = field(default_factory=_Average)
    # By host: what it uses beyond its resources, and its whole use of late.
    overhead: _Average = field(default_factory=_Average)
    recent: _Average = field(default_factory=_Average)
    # Under the class's name: how far a typical host's recent use strays from its average.
    noise: _Average = field(default_factory=_Average)


class LoadTracker:
    """Takes a reading in each round. Its memory is in proportion to the cluster, not to time."""

    def __init__(self) -> None:
        self._at: float | None = None
        self._use: dict[str, _ClassUse] = {}
        # For how many seconds each has been past the margin.
        self._held: dict[Outlier, float] = {}
        # When each came due. It stays so for one more hold time, while past half the margin.
        self._came_due: dict[Outlier, float] = {}
        self.loads = HostLoads((), {}, np.zeros((0, 0)), np.zeros((0, 0)))

    def usage(self, resource_id: str) -> dict[str, float]:
        """Return a resource's averaged use, by class."""
        return {cls: use.resources[resource_id] for cls, use in self._use.items()}

    def overhead(self, host: str) -> dict[str, float]:
        """Return what a host uses beyond its resources, averaged, by class."""
        return {cls: max(use.overhead[host], 0) for cls, use in self._use.items()}

    def add(
        self, at: float, hosts: Sequence[Host], resources: Iterable[Resource], policy: ControlPolicy
    ) -> None:
        """Take the reading of this moment. `hosts` are those that are balanced."""
        elapsed, self._at = 0.0 if self._at is None else max(at - self._at, 0), at
        running: dict[str | None, list[Resource]] = {host.name: [] for host in hosts}
        for resource in resources:
            if resource.state != "stopped" and resource.host in running:
                running[resource.host].append(resource)
        figures = [host.usage for host in hosts]
        figures += (resource.usage for residents in running.values() for resource in residents)
        measured = [cls for cls in policy.classes if any(cls in usage for usage in figures)]
        self._use = {cls: self._use.get(cls) or _ClassUse() for cls in measured}
        used = np.zeros((len(measured), len(hosts)))
        capacity = np.zeros_like(used)
        for row, (cls, use) in enumerate(self._use.items()):
            readings: dict[str, float] = {}
            overheads, totals = {}, {}
            for host in hosts:
                own = _readings(host, running[host.name], cls)
                readings |= own
                theirs = sum(own.values())
                overheads[host.name] = host.usage.get(cls, theirs) - theirs
                # A host may measure less than its resources do, as when they share memory pages.
                totals[host.name] = theirs + max(overheads[host.name], 0)
            use.resources.add(readings, elapsed, policy.average_time)
            use.overhead.add(overheads, elapsed, policy.average_time)
            use.recent.add(totals, elapsed, policy.average_time / _RECENT)
            capacity[row] = [host.capacity[cls] for host in hosts]
            used[row] = [
                max(use.overhead[host.name], 0)
                + sum(use.resources[r.id] for r in running[host.name])
                for host in hosts
            ]
        self.loads = HostLoads(measured, {h.name: n for n, h in enumerate(hosts)}, used, capacity)
        self._measure_noise(elapsed, policy)
        self._came_due = {o: t for o, t in self._came_due.items() if at - t <= policy.hold_time}
        self._hold(min(elapsed, policy.hold_time / _SIGHTINGS), policy)

    def _recent_loads(self) -> HostLoads:
        rows = self.loads.rows
        used = [[use.recent[host] for host in rows] for use in self._use.values()]
        return replace(self.loads, used=np.reshape(used, self.loads.used.shape))

    def _measure_noise(self, elapsed: float, policy: ControlPolicy) -> None:
        strays = abs(self._recent_loads().used - self.loads.used)
        for row, (cls, use) in enumerate(self._use.items()):
            capacity = self.loads.capacity[row]
            shares = strays[row, capacity > 0] / capacity[capacity > 0]
            # The lower median, so that a real shift on one of two hosts is not taken for noise.
            typical = statistics.median_low(shares.tolist() or [0.0])
            use.noise.add({cls: typical}, elapsed, policy.average_time)

    def _hold(self, elapsed: float, policy: ControlPolicy) -> None:
        offsets, names, held = self.loads.offsets(), list(self.loads.rows), {}
        for row, column in np.argwhere(abs(offsets) > policy.margin / 2).tolist():
            offset = offsets.item(row, column)
            outlier = Outlier(names[column], self.loads.classes[row], 1 if offset > 0 else -1)
            before = self._held.get(outlier)
            if outlier in self._came_due:
                held[outlier] = policy.hold_time
            elif abs(offset) > policy.margin:
                doubt = _CLEAR * self._use[outlier.cls].noise[outlier.cls]
                pace = min(max((abs(offset) - policy.margin) / doubt, _SLOWEST), 1) if doubt else 1
                counted = 0.0 if before is None else before + elapsed * pace
                held[outlier] = min(counted, policy.hold_time)
            elif before is not None and before > elapsed:
                # A short dip only sets the count back, or noise could put off relief for hours.
                held[outlier] = before - elapsed
        self._held = held

    def watched(self) -> list[Outlier]:
        """Return the outliers, whether or not their hold time is over."""
        return list(self._held)

    def due(self, policy: ControlPolicy) -> list[Outlier]:
        """Return the outliers whose hold time is over."""
        due = [outlier for outlier, held in self._held.items() if held >= policy.hold_time]
        if not due:
            return due
        # The long average lingers after a burst has ended.
        recent = self._recent_loads()
        due = [outlier for outlier in due if recent.distance(outlier) > policy.margin / 2]
        # Averages lag behind a shift, so the first moves may turn out to be too few.
        self._came_due = dict.fromkeys(due, self._at or 0.0) | self._came_due
        return due


def _readings(host: Host, running: Sequence[Resource], cls: str) -> dict[str, float]:
    """Return each resource's use. The unmeasured share what their host measures beyond the rest."""
    readings = {each.id: each.usage[cls] for each in running if cls in each.usage}
    if len(readings) < len(running):
        demands = {each.id: each.demand[cls] for each in running if each.id not in readings}
        asked = sum(demands.values())
        left = host.usage.get(cls, math.inf) - sum(readings.values())
        share = min(max(left / asked, 0), 1) if asked else 0
        readings |= {key: demand * share for key, demand in demands.items()}
    return readings
