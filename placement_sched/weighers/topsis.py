"""Score each host by how balanced the whole cluster would be with the resource on it.

Four criteria describe that cluster: the root mean square and the maximum of the hosts' cpu
shares, and the same for memory. TOPSIS ranks the outcomes by closeness to the best of each.
Only one host differs between outcomes, so cluster-wide sums give them all in linear time.
"""

import logging

import numpy as np

from placement_sched.framework.table import Floats, Rows
from placement_sched.model import Resource
from placement_sched.weighers import BaseWeigher, HostTable, Request

LOG = logging.getLogger(__name__)

CLASSES = ("cpu", "memory")
# Root mean square of cpu and of memory, then maximum of cpu and of memory.
WEIGHTS = (1.0, 5.0, 2.0, 10.0)
# Hosts without a score lie this far below 0: enough to order them, too little to outweigh others.
_LAST = 1e-3
# Past this length OpenBLAS shares a dot product among threads, whose waiting costs ten times more.
_ONE_THREAD = 10_000


class _BalanceWeigher(BaseWeigher):
    """Scores the online hosts that have cpu and memory. Any other comes last, by its count."""

    scale = "none"
    _warned = False

    def load(self, hosts: HostTable, cls: str) -> Floats:
        raise NotImplementedError

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats:
        cpu, memory = map(hosts.capacity, CLASSES)
        if (
            len(hosts)
            and hosts.all_online
            and cpu.item(cpu.argmin()) * memory.item(memory.argmin())
        ):
            scores = self._scores(hosts, request.resource, None)
            return _by_count(hosts) if scores is None else scores
        rows = np.flatnonzero(hosts.online & (cpu > 0) & (memory > 0))
        scores = self._scores(hosts, request.resource, rows) if len(rows) else None
        if scores is None:
            return _by_count(hosts)
        every = (_by_count(hosts) - 2) * _LAST
        every[rows] = scores
        return every

    def _scores(self, hosts: HostTable, resource: Resource, rows: Rows | None) -> Floats | None:
        """The scores of these rows, or None if one of them has no measured use."""
        work = hosts.scratch(id(type(self)), 8)
        if rows is not None:
            work = work[:, : len(rows)]
        criteria, spare = work[:4], work[4:]
        for line, cls in enumerate(CLASSES):
            load, capacity = self.load(hosts, cls), hosts.capacity(cls)
            if rows is not None:
                load, capacity = load[rows], capacity[rows]
            size = _size(resource, cls)
            if not _outcomes(load, capacity, size, criteria[line], criteria[line + 2], spare):
                if not self._warned:
                    self._warned = True
                    LOG.warning("Not every online host has measured use: weighing by count instead")
                return None
        return _closeness(criteria, spare)


class StaticWeigher(_BalanceWeigher):
    """Balances configured cpu and memory."""

    def load(self, hosts: HostTable, cls: str) -> Floats:
        return hosts.load(cls)


class DynamicWeigher(_BalanceWeigher):
    """Balances measured cpu and memory."""

    def load(self, hosts: HostTable, cls: str) -> Floats:
        return hosts.measured(cls)


def _by_count(hosts: HostTable) -> Floats:
    """From 0 for the host with the most resources to 1 for the one with the fewest."""
    count = hosts.count
    return (float(count.max()) - count) / max(float(np.ptp(count)), 1.0) if len(count) else count


def _size(resource: Resource, cls: str) -> float | None:
    """None stands for the whole host."""
    return None if cls == "cpu" and resource.cpu_unlimited else resource.demand[cls]


def _outcomes(
    load: Floats, capacity: Floats, size: float | None, squares: Floats, peak: Floats, spare: Floats
) -> bool:
    """Fill in each outcome's sum of squared shares and its highest share, if figures allow."""
    share, step = np.divide(load, capacity, spare[0]), spare[1]
    highest = share.item(share.argmax())
    if highest != highest:
        return False
    np.divide(capacity if size is None else size, capacity, step)
    np.add(share, step, peak)
    # after^2 - before^2, in the form that loses no digits.
    np.multiply(np.add(share, peak, squares), step, squares)
    squares += _dot(share, share)
    step.fill(highest)  # maximum is far quicker between two arrays than against a scalar
    np.maximum(peak, step, out=peak)
    return True


def _dot(first: Floats, second: Floats) -> float:
    if len(first) > _ONE_THREAD:
        return float(np.einsum("n,n", first, second))
    return float(first.dot(second))


def _closeness(criteria: Floats, spare: Floats) -> Floats:
    """From 0 for the worst outcome to 1 for the best; 0 where all are the same."""
    count, (ones, to_best, to_worst, work) = criteria.shape[1], spare
    # On a few hundred hosts, a sum or a broadcast costs several times a plain call or a `dot`.
    ones.fill(1)
    to_best.fill(0)
    to_worst.fill(0)
    differs = False
    for line, weight in enumerate(WEIGHTS):
        values, unit = criteria[line], 1.0
        if line < len(CLASSES):  # a sum of squares becomes a root mean square
            values, unit = np.sqrt(values, values), count**-0.5
        best, worst = values.item(values.argmin()), values.item(values.argmax())
        if worst - best <= 1e-15 * worst:  # a difference as small as this is only rounding
            continue
        differs = True
        # A criterion is 1 + its value, which matters only to its Euclidean length.
        total, squares = _dot(values, ones), _dot(values, values)
        factor = weight * unit / (count + 2 * unit * total + unit * unit * squares) ** 0.5
        values -= best
        values *= factor
        to_best += np.multiply(values, values, work)
        values -= (worst - best) * factor
        to_worst += np.multiply(values, values, work)
    if not differs:
        return np.zeros(count)
    np.sqrt(to_best, to_best)
    np.sqrt(to_worst, to_worst)
    closeness: Floats = np.divide(to_worst, np.add(to_best, to_worst, to_best), to_worst)
    return closeness
