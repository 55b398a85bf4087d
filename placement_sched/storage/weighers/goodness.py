"""Prefer the pool whose own `goodness_function` rates the volume highest."""

from typing import Any

import numpy as np

from placement_sched.framework.table import Floats
from placement_sched.storage import functions
from placement_sched.storage.expression.columns import Values
from placement_sched.storage.weighers import PoolTable, PoolWeigher, VolumeRequest


class GoodnessWeigher(PoolWeigher):
    """Weighs each pool's rating from 0 to 100. True is 100, and anything else is 0."""

    def weigh_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Floats:
        ratings = np.zeros(len(hosts))
        for batch in functions.batches(hosts, "goodness_function"):
            ratings[batch.rows] = functions.outcome(hosts, batch, request, _rating)
        return ratings


def _rating(results: Values) -> Any:
    numbers = results.numbers
    rating = np.where((numbers >= 0) & (numbers <= 100), numbers, 0.0)
    return rating if results.truths is False else np.where(results.truths, 100 * rating, rating)
