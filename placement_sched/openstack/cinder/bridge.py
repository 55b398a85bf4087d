"""Run any filter or weigher class of Cinder's on our chain, unchanged."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from cinder.scheduler import base_filter, base_weight, weights

from placement_sched.framework.plugin import Filter, Weigher
from placement_sched.framework.table import Floats, Mask
from placement_sched.openstack.cinder.request import CinderRequest
from placement_sched.storage.table import PoolTable, PoolView


class BridgedPoolFilter(Filter[PoolTable, PoolView, CinderRequest]):
    """Calls the class as Cinder does: a new instance, once, with the pools that are left.

    A twin subclasses this, and overrides `passes` to get the same answer from columns.
    """

    def __init__(self, original: Any, conf: Any) -> None:
        super().__init__(conf)
        self.original = original

    @property
    def compares_pools(self) -> bool:
        """Whether its answer for one pool may depend on which others it is shown."""
        return self.original.filter_all is not base_filter.BaseFilter.filter_all

    def fetch(self, request: CinderRequest) -> Any:
        """Ask the database or another service, before the lock is taken. See `request.fetched`."""

    def filter_hosts(self, hosts: PoolTable, request: CinderRequest) -> Mask | None:
        # Explaining a refusal runs the chain again, which a site's class must not notice.
        if self not in request.answers:
            answer = request.answers[self] = self.passes(request) if request.passing.any() else None
            if answer is not None:
                request.passing = request.passing & answer
        return request.answers[self]

    def passes(self, request: CinderRequest) -> Mask | None:
        """The pools that pass, or None for all. Only those in `request.passing` need be judged."""
        instance, mirror = self.original(), request.mirror
        if not instance.run_filter_for_index(0):
            return None
        pools = mirror.originals_at(mirror.in_cinders_order(request.passing).tolist())
        kept = instance.filter_all(pools, request.properties) or ()
        return ~request.passing | request.pools.among(pool.backend_id for pool in kept)

    def reason(self, host: PoolView, request: CinderRequest) -> str:
        return f"refused by {self.original.__name__}"


class BridgedPoolWeigher(Weigher[PoolTable, PoolView, CinderRequest]):
    """Calls the class as Cinder does, and scales and multiplies its weights as Cinder does."""

    scale = "none"

    def __init__(self, original: Any, conf: Any) -> None:
        super().__init__(conf)
        self.original = original

    def fetch(self, request: CinderRequest) -> Any:
        """As for a filter."""

    def weigh_hosts(self, hosts: PoolTable, request: CinderRequest) -> Floats:
        instance, rows = self.original(), request.mirror.in_cinders_order(request.passing)
        pools = [weights.WeighedHost(p, 0.0) for p in request.mirror.originals_at(rows.tolist())]
        found = instance.weigh_objects(pools, request.properties)
        if request.normalised:
            found = base_weight.normalize(found, instance.minval, instance.maxval)
        values = np.zeros(len(hosts))
        values[rows] = instance.weight_multiplier() * np.array(list(found), np.float64)
        return values


def ask_once_per_kind(
    request: CinderRequest, columns: Iterable[Any], ask: Callable[[Any], float]
) -> Floats:
    """`ask(pool)` for the pools that are left, called once for all that agree in `columns`."""
    rows = np.flatnonzero(request.passing)
    kinds, first = np.zeros(len(rows), np.intp), np.zeros(1, np.intp)
    for column in columns:
        mixed = kinds * len(column.values) + column.codes[rows]
        _, first, kinds = np.unique(mixed, return_index=True, return_inverse=True)
    answers = [ask(pool) for pool in request.mirror.originals_at(rows[first].tolist())]
    values = np.zeros(len(request.passing))
    values[rows] = np.array(answers, np.float64)[kinds]
    return values
