"""The kinds of request that a cluster holds, as a guess at those to come."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from placement_sched.model import Resource
from placement_sched.weighers import HostTable

_MAX_SHAPES = 64
# A sample of this many hosts says enough about a larger cluster.
_MAX_SAMPLED = 2000


class Shape(NamedTuple):
    """What a resource asks for, seen from one class: some `providers` that each give `share`."""

    need: str | None
    share: float
    providers: int
    provider_traits: tuple[str, ...]
    demand: Mapping[str, float]
    host_traits: tuple[str, ...]
    host_labels: Mapping[str, str]


def shape_of(resource: Resource, cls: str) -> Shape:
    """Of several needs for the class, the largest stands for all."""
    rest = resource.demand, resource.requires, resource.host_labels
    if not resource.demand[cls]:
        return Shape(None, 0, 0, (), *rest)
    name, need = max(resource.all_needs.items(), key=lambda item: item[1].demand[cls])
    return Shape(name, need.demand[cls], need.count, need.requires, *rest)


class Workload:
    """The resources on the hosts at one time, and the request that was being weighed then."""

    def __init__(self, hosts: HostTable, asked: Resource) -> None:
        rows = np.flatnonzero(hosts.count)
        sample = hosts.views(rows[:: len(rows) // _MAX_SAMPLED + 1].tolist())
        held = (each for host in sample for each in host.resources if each.state != "stopped")
        self._resources = [asked, *held]
        self._count, self._changes = hosts.count.copy(), 0.0
        self._layout = hosts.providers.shared.shape
        self._size = float(self._count.sum())
        demanded = {cls for each in self._resources for cls, n in each.demand.items() if n}
        self.classes = sorted(cls for cls in demanded if hosts.capacity(cls).any())

    def is_outdated(self, hosts: HostTable) -> bool:
        """Whether hosts or providers have come or gone, or half as many resources as there were."""
        if hosts.providers.shared.shape != self._layout:
            return True
        count = hosts.count
        self._changes += np.add.reduce(np.abs(count - self._count))
        self._count = count.copy()
        return bool(self._changes > self._size / 2)

    def commonest(self, cls: str) -> list[tuple[Shape, float]]:
        """The commonest shapes that ask for a class, each with its share among them."""
        shapes = Counter(shape_of(each, cls) for each in self._resources if each.demand[cls])
        found = shapes.most_common(_MAX_SHAPES)
        return [(shape, times / sum(n for _, n in found)) for shape, times in found]
