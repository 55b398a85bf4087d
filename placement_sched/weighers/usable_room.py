"""How much of a scarce class the likely requests could still use, and what a placement costs.

A host's worth to one shape of request is the free amount that one such request could draw on,
plus the amount that would be taken if the host were filled with them. Its worth is the mean over
the shapes. A placement costs the worth that its host loses.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from placement_sched.framework.table import Mask, Rows
from placement_sched.model.fields import NOTHING
from placement_sched.weighers import HostTable
from placement_sched.weighers.workload import Shape

# How many costs are kept, over all shapes, providers and hosts: 32 MB of them.
_MAX_KEPT = 8_000_000
_BATCH = 512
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
        self.unit = float(capacity.max(initial=0) or hosts.capacity(cls).max(initial=0) or 1)
        self.is_on_providers = bool(capacity.any())
        # How much of the class each host has, in those units.
        self.size = hosts.capacity(cls) / self.unit
        self._weights = _singles([weight for _, weight in mix])
        self._shares = _singles([shape.share / self.unit for shape in shapes])
        self._counts = _singles([shape.providers for shape in shapes])
        self._per_unit, self._totals = _SLACK / self._shares, self._counts * self._shares
        # The other classes that the shapes ask for, and how often one unit holds each shape.
        asked = {c for shape in shapes for c, amount in shape.demand.items() if amount}
        self._others = sorted(asked - {cls} - hosts.providers.shared_classes)
        self._others_per_unit = [
            _SLACK / _singles([shape.demand[c] or _TINY / 1e6 for shape in shapes])
            for c in self._others
        ]
        self._allowed = (
            np.array([_hosts_for(hosts, s) for s in shapes])
            .reshape(len(shapes), len(hosts))
            .T.astype(np.bool_, order="C")
        )
        self._suitable = None
        if any(shape.provider_traits for shape in shapes):
            self._suitable = np.stack([_providers_for(hosts, shape) for shape in shapes], axis=2)
        self._lines = len(capacity) + 1
        self._every_line = np.arange(self._lines)[:, None]
        # What was free when last seen, on each line and then of the other classes; and when.
        self._free = np.full((self._lines + len(self._others), len(hosts)), -1.0)
        self._changed, self._time = np.zeros(len(hosts), np.intp), 0
        self._sums = np.zeros((3, len(hosts), len(shapes)), np.float32)
        self._worth = np.zeros(len(hosts), np.float32)
        self._kept: dict[Shape, tuple[int, Singles]] = {}

    def losses(self, hosts: HostTable, shape: Shape) -> Singles:
        """By line and host, the worth lost if a request of this shape went there."""
        self._catch_up(hosts)
        shape = shape._replace(host_traits=(), host_labels=NOTHING)
        seen, losses = self._kept.pop(shape, (0, None))
        if losses is None:
            losses = np.empty((self._lines if shape.providers == 1 else 1, len(hosts)), np.float32)
            while len(self._kept) * self._lines * len(hosts) > _MAX_KEPT:
                del self._kept[next(iter(self._kept))]
        stale = (self._changed > seen).nonzero()[0]
        for start in range(0, len(stale), _BATCH):
            self._work_out(hosts, shape, stale[start : start + _BATCH], losses)
        self._kept[shape] = self._time, losses
        return losses

    def _catch_up(self, hosts: HostTable) -> None:
        free = np.empty_like(self._free)
        free[: self._lines - 1] = hosts.providers.free(self.cls)
        np.multiply(hosts.free(self.cls), self._pooled, out=free[self._lines - 1])
        for line, cls in enumerate(self._others, self._lines):
            free[line] = hosts.free(cls)
        changed = np.logical_or.reduce(free != self._free, axis=0).nonzero()[0]
        if not len(changed):
            return
        self._time += 1
        for start in range(0, len(changed), _BATCH):
            rows = changed[start : start + _BATCH]
            there = _singles(free[:, rows])
            devices = there[: self._lines] / self.unit
            sums = np.add.reduce(self._offers(devices, self._every_line, rows), axis=1)
            self._sums[:, rows] = sums
            self._worth[rows] = self._worth_of(sums, there[self._lines :], rows)
        self._changed[changed] = self._time
        self._free = free

    def _offers(self, devices: Singles, lines: Rows, rows: Rows) -> Singles:
        """What each device, by line and row, offers each shape.

        That is whether it can take a share, what is free on it if so, and how many shares it holds.
        """
        offers = np.empty((3, *devices.shape, len(self._shares)), np.float32)
        able, drawn, shares = offers
        np.floor(np.multiply(devices[:, :, None], self._per_unit, out=shares), out=shares)
        if self._suitable is not None:
            shares *= self._suitable[lines, rows]
        np.multiply(np.minimum(shares, 1, out=able), devices[:, :, None], out=drawn)
        return offers

    def _worth_of(self, offers: Singles, others: Singles, rows: Rows) -> Singles:
        able, drawn, shares = offers
        times = shares / self._counts
        for free, per_unit in zip(others + _TINY, self._others_per_unit, strict=True):
            np.minimum(times, free[:, None] * per_unit, out=times)
        fits = (times >= 1) & (able >= self._counts) & self._allowed[rows]
        worth: Singles = ((drawn + np.floor(times) * self._totals) * fits) @ self._weights
        return worth

    def _work_out(self, hosts: HostTable, shape: Shape, rows: Rows, losses: Singles) -> None:
        losses[:, rows] = _NO_FIT
        asked = np.array([shape.demand[cls] for cls in self._others]).reshape(-1, 1)
        rows = rows[np.logical_and.reduce(self._free[self._lines :, rows] >= asked, axis=0)]
        lines, rows = self._choices(hosts, shape, rows)
        if not len(rows):
            return
        offers = self._sums[:, rows]
        for chosen in lines:
            devices = self._free[chosen, rows] - np.array([[0], [shape.share]])
            change = self._offers(_singles(devices / self.unit), chosen, rows)
            offers += change[:, 1] - change[:, 0]
        left = self._worth_of(offers, _singles(self._free[self._lines :, rows] - asked), rows)
        losses[lines[0] if shape.providers == 1 else 0, rows] = self._worth[rows] - left

    def _choices(self, hosts: HostTable, shape: Shape, rows: Rows) -> tuple[Rows, Rows]:
        """The ways to meet a shape that are worth comparing: their lines, and their rows."""
        if not shape.providers:
            return np.empty((0, len(rows)), np.intp), rows
        free = self._free[: self._lines, rows]
        able = free >= shape.share
        if shape.provider_traits:
            able &= _providers_for(hosts, shape)[:, rows]
        free[~able] = np.inf
        order = free.argsort(axis=0, kind="stable")
        if shape.providers > 1:  # the tightest ones
            enough = able.sum(axis=0) >= shape.providers
            return order[: shape.providers, enough], rows[enough]
        free.sort(axis=0)
        distinct = np.isfinite(free)
        if self._suitable is None:  # equally full devices cost the same
            distinct[1:] &= free[1:] != free[:-1]
        places, columns = distinct.nonzero()
        return order[places, columns][None], rows[columns]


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
