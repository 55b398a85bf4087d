"""Score each host by how balanced the whole cluster would be with the resource on it.

Four criteria describe that cluster: the root mean square and the maximum of the hosts' cpu
shares, and the same for memory. TOPSIS ranks the outcomes by closeness to the best of each.
Only one host differs between outcomes, so cluster-wide sums give them all in linear time.
"""

import logging

import numpy as np

from placement_sched.grid import Floats
from placement_sched.model import Resource
from placement_sched.weighers import BaseWeigher, HostTable, Request

LOG = logging.getLogger(__name__)

CLASSES = ("cpu", "memory")
# Root mean square of cpu and of memory, then maximum of cpu and of memory.
WEIGHTS = (1.0, 5.0, 2.0, 10.0)


class StaticWeigher(BaseWeigher):
    """Balances configured cpu and memory, as Proxmox's static mode does."""

    scale = "none"
    _needs = "cpu and memory capacity"
    _warned = False

    def load(self, hosts: HostTable, cls: str) -> Floats:
        return hosts.load(cls)

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats:
        online = hosts.online
        count = int(np.count_nonzero(online))
        rows = slice(None) if count == len(hosts) else np.flatnonzero(online)
        work = hosts.scratch(StaticWeigher, 8)[:, :count]
        for line, cls in enumerate(CLASSES):
            load, capacity = self.load(hosts, cls)[rows], hosts.capacity(cls)[rows]
            if not count or not capacity[capacity.argmin()] or np.isnan(load[load.argmax()]):
                return self._by_count(hosts)
            _outcomes(load, capacity, _size(request.resource, cls), work[line::2])
        closeness = _closeness(work[:4], work[4:])
        if count == len(hosts):
            return closeness
        scores = np.zeros(len(hosts))
        scores[rows] = closeness
        return scores

    def _by_count(self, hosts: HostTable) -> Floats:
        if not self._warned:
            self._warned = True
            LOG.warning("Not every online host has %s: weighing by count instead", self._needs)
        count = hosts.count
        return (float(count.max()) - count) / max(float(np.ptp(count)), 1.0)


class DynamicWeigher(StaticWeigher):
    """Balances measured cpu and memory, as Proxmox's dynamic mode does."""

    _needs = "cpu and memory capacity and usage"

    def load(self, hosts: HostTable, cls: str) -> Floats:
        return hosts.measured(cls)


def _size(resource: Resource, cls: str) -> float | None:
    """None stands for the whole host."""
    return None if cls == "cpu" and resource.cpu_unlimited else resource.demand[cls]


def _outcomes(load: Floats, capacity: Floats, size: float | None, out: Floats) -> None:
    """Fill `out[0]` and `out[1]` with the root mean square and the maximum of the shares."""
    rms, peak, share, after = out
    np.divide(load, capacity, share)
    if size is None:
        np.add(share, 1.0, after)
    else:
        np.divide(np.add(load, size, after), capacity, after)
    np.maximum(after, share.item(share.argmax()), out=peak)
    np.multiply(share, share, share)
    np.multiply(after, after, rms)
    rms -= share
    rms += np.add.reduce(share)
    rms *= 1 / len(share)
    np.sqrt(rms, rms)


def _closeness(criteria: Floats, spare: Floats) -> Floats:
    """From 0 for the worst outcome to 1 for the best; 0 where all are the same."""
    to_best, to_worst, term, _ = spare
    to_best.fill(0)
    to_worst.fill(0)
    for values, weight in zip(criteria, WEIGHTS, strict=True):
        best, worst = values.item(values.argmin()), values.item(values.argmax())
        # What is left of a difference this small is rounding.
        if worst - best <= 1e-15 * worst:
            continue
        # Each criterion is 1 + its value, which matters only to its length.
        np.add(values, 1.0, term)
        factor = weight / float(np.einsum("i,i", term, term)) ** 0.5
        values -= best
        values *= factor
        to_best += np.multiply(values, values, term)
        values -= (worst - best) * factor
        to_worst += np.multiply(values, values, term)
    np.sqrt(to_best, to_best)
    np.sqrt(to_worst, to_worst)
    to_best += to_worst
    closeness: Floats = np.divide(to_worst, to_best, to_worst) if to_best[0] else to_worst
    return closeness
