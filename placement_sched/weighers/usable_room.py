"""How much of a scarce class the likely requests could still use, and what a placement costs.

A host's worth to one shape of request is the free amount that one such request could draw on,
plus the amount that would be taken if the host were filled with them. Its worth is the mean over
the shapes. A placement costs the worth that its host loses.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.model.fields import NOTHING
from placement_sched.weighers import HostTable
from placement_sched.weighers.workload import Shape

# How many costs are kept, over all shapes, providers and hosts: 32 MB of them.
_MAX_KEPT = 8_000_000
_BATCH = 4096
# Makes up for rounding, so that three shares of 0.1 fit in 0.3.
_SLACK = np.float32(1 + 1e-5)
# With this, a shape that asks for none of a class fits a host that has none a million times.
_TINY = 1e-9
# The cost where a request does not fit. It is finite, since weighers may not return infinity.
_NO_FIT = 1e3

Singles = NDArray[np.float32]


class UsableRoom:
    """For one class and one mix of shapes. Costs are worked out again only for changed hosts.

    Arrays have a line for each provider, and a last one for a host that has the class but no
    provider of it. Worth is counted in providers of the largest size.
    """

    def __init__(self, hosts: HostTable, cls: str, mix: Sequence[tuple[Shape, float]]) -> None:
        self.cls, shapes = cls, [shape for shape, _ in mix]
        capacity = hosts.providers.capacity(cls)
        self._pooled = ~capacity.any(axis=0)
        self._unit = float(capacity.max(initial=0) or hosts.capacity(cls).max(initial=0) or 1)
        self._weights = _singles([weight for _, weight in mix])
        self._shares = _singles([shape.share / self._unit for shape in shapes])
        self._counts = _singles([shape.count for shape in shapes])
        # The other classes that the shapes ask for, and what each shape asks of each.
        asked = {c for shape in shapes for c, amount in shape.demand.items() if amount}
        self._others = sorted(asked - {cls} - hosts.providers.shared_classes)
        self._sizes = [_singles([s.demand[c] or _TINY / 1e6 for s in shapes]) for c in self._others]
        self._allowed = np.array([_hosts_for(hosts, s) for s in shapes]).reshape(-1, len(hosts)).T
        self._suitable = None
        if any(shape.provider_traits for shape in shapes):
            self._suitable = np.stack([_providers_for(hosts, shape) for shape in shapes], axis=2)
        self._lines = len(capacity) + 1
        # What was free when last seen, on each line and then of the other classes; and when.
        self._free = np.full((self._lines + len(self._others), len(hosts)), -1.0)
        self._changed, self._time = np.zeros(len(hosts), np.intp), 0
        self._sums = np.zeros((3, len(hosts), len(shapes)), np.float32)
        self._worth = np.zeros(len(hosts), np.float32)
        self._kept: dict[Shape, tuple[int, Singles]] = {}

    def suits(self, hosts: HostTable) -> bool:
        """Whether the table still has as many hosts and providers as it had."""
        return hosts.providers.shared.shape == (self._lines - 1, len(self._pooled))

    def losses(self, hosts: HostTable, shape: Shape) -> Singles:
        """By line and host, the worth lost if a request of this shape went there."""
        self._catch_up(hosts)
        shape = shape._replace(host_traits=(), host_labels=NOTHING)
        seen, losses = self._kept.pop(shape, (0, None))
        if losses is None:
            losses = np.empty((self._lines if shape.count == 1 else 1, len(hosts)), np.float32)
            while len(self._kept) * self._lines * len(hosts) > _MAX_KEPT:
                del self._kept[next(iter(self._kept))]
        stale = np.flatnonzero(self._changed > seen)
        for start in range(0, len(stale), _BATCH):
            self._work_out(hosts, shape, stale[start : start + _BATCH], losses)
        self._kept[shape] = self._time, losses
        return losses

    def _catch_up(self, hosts: HostTable) -> None:
        own = hosts.providers.free(self.cls)
        free = np.vstack([own, hosts.free(self.cls) * self._pooled, *map(hosts.free, self._others)])
        changed = np.flatnonzero((free != self._free).any(axis=0))
        if not len(changed):
            return
        self._time += 1
        for start in range(0, len(changed), _BATCH):
            rows = changed[start : start + _BATCH]
            lines = np.arange(self._lines)[None, :]
            devices = _singles(free[: self._lines, rows].T / self._unit)
            sums = self._sums[:, rows] = self._offers(devices, lines, rows)
            self._worth[rows] = self._worth_of(sums, free[self._lines :, rows], rows)
        self._changed[changed] = self._time
        self._free = free

    def _offers(self, devices: Singles, lines: Rows, rows: Rows) -> Singles:
        """For each row and shape, what some devices offer it together.

        That is how many can take a share, what is free on those, and how many shares they hold.
        """
        shares = np.floor((devices * _SLACK)[:, :, None] / self._shares)
        if self._suitable is not None:
            shares *= self._suitable[lines, rows[:, None]]
        able = np.minimum(shares, 1)
        offers = np.empty((3, len(rows), len(self._shares)), np.float32)
        able.sum(axis=1, out=offers[0])
        (able * devices[:, :, None]).sum(axis=1, out=offers[1])
        shares.sum(axis=1, out=offers[2])
        return offers

    def _worth_of(self, offers: Singles, others: Floats, rows: Rows) -> Singles:
        able, drawn, shares = offers
        times = shares / self._counts
        for free, sizes in zip(_singles(others) * _SLACK + _TINY, self._sizes, strict=True):
            np.minimum(times, free[:, None] / sizes, out=times)
        np.floor(times, out=times)
        fits = (times >= 1) & (able >= self._counts) & self._allowed[rows]
        worth: Singles = ((drawn + times * (self._counts * self._shares)) * fits) @ self._weights
        return worth

    def _work_out(self, hosts: HostTable, shape: Shape, rows: Rows, losses: Singles) -> None:
        losses[:, rows] = _NO_FIT
        asked = np.array([shape.demand[cls] for cls in self._others]).reshape(-1, 1)
        rows = rows[(self._free[self._lines :, rows] >= asked).all(axis=0)]
        lines, rows = self._choices(hosts, shape, rows)
        before = _singles(self._free[lines, rows[:, None]] / self._unit)
        after = np.maximum(before - np.float32(shape.share / self._unit), 0)
        offers = self._sums[:, rows]
        if shape.count:
            offers += self._offers(after, lines, rows) - self._offers(before, lines, rows)
        left = self._worth_of(offers, self._free[self._lines :, rows] - asked, rows)
        losses[lines[:, 0] if shape.count == 1 else 0, rows] = self._worth[rows] - left

    def _choices(self, hosts: HostTable, shape: Shape, rows: Rows) -> tuple[Rows, Rows]:
        """The ways to meet a shape that are worth comparing: the lines of each, and its row."""
        if not shape.count:
            return np.empty((len(rows), 0), np.intp), rows
        free = self._free[: self._lines, rows]
        able = free >= shape.share
        if shape.provider_traits:
            able &= _providers_for(hosts, shape)[:, rows]
        free[~able] = np.inf
        order = free.argsort(axis=0, kind="stable")
        if shape.count > 1:  # the tightest ones
            enough = able.sum(axis=0) >= shape.count
            if not enough.any():
                return np.empty((0, shape.count), np.intp), rows[:0]
            return order[: shape.count, enough].T, rows[enough]
        free = np.take_along_axis(free, order, axis=0)
        distinct = np.isfinite(free)
        if self._suitable is None:  # equally full devices cost the same
            distinct[1:] &= free[1:] != free[:-1]
        places, columns = distinct.nonzero()
        return order[places, columns][:, None], rows[columns]


def _singles(amounts: ArrayLike) -> Singles:
    return np.asarray(amounts, np.float32)


def _hosts_for(hosts: HostTable, shape: Shape) -> Mask:
    allowed = np.ones(len(hosts), np.bool_)
    for trait in shape.host_traits:
        allowed &= hosts.has_trait(trait.removeprefix("!")) != trait.startswith("!")
    for key, spec in shape.host_labels.items():
        allowed &= hosts.label_matches(key, spec)
    return allowed


def _providers_for(hosts: HostTable, shape: Shape) -> Mask:
    suitable = np.ones((len(hosts.providers.shared) + 1, len(hosts)), np.bool_)
    suitable[-1] = not shape.provider_traits
    for trait in shape.provider_traits:
        suitable[:-1] &= hosts.providers.has_trait(trait)
    return suitable
