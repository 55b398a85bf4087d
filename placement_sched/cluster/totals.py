"""Find resources by their labels, and total their demand, without looking at each."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource
from placement_sched.model.fields import Amounts
from placement_sched.support import specs

Values = tuple[str | None, ...]


class _Bucket:
    """The resources that agree on some labels, and the exact demand of those that are placed."""

    __slots__ = ("demand", "ids")

    def __init__(self) -> None:
        self.ids: dict[str, None] = {}
        self.demand: Counter[str] = Counter()


class LabelIndex:
    """A watcher of a state. A set of label keys is indexed when it is first asked about."""

    def __init__(self, state: ClusterState) -> None:
        self._resources = state.resources
        self._by_keys: dict[tuple[str, ...], dict[Values, _Bucket]] = {}

    def __call__(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind == "resource":
            for keys, buckets in self._by_keys.items():
                if old is not None:
                    _leave(buckets, keys, old)
                if new is not None:
                    _enter(buckets, keys, new)

    def resources(self, match: Mapping[str, str]) -> list[Resource]:
        """The resources whose labels meet `match`, placed or not."""
        return [self._resources[key] for bucket in self._matching(match) for key in bucket.ids]

    def total(self, match: Mapping[str, str]) -> Amounts:
        """The demand of the placed ones, stopped or not. One that is moving counts once."""
        return Amounts(self.exact_total(match))

    def exact_total(self, match: Mapping[str, str]) -> Counter[str]:
        total: Counter[str] = Counter()
        for bucket in self._matching(match):
            total += bucket.demand
        return total

    def _matching(self, match: Mapping[str, str]) -> Iterator[_Bucket]:
        keys, wanted = tuple(match), tuple(match.values())
        if (buckets := self._by_keys.get(keys)) is None:
            buckets = {}
            for resource in self._resources.values():
                _enter(buckets, keys, resource)
            self._by_keys[keys] = buckets
        if any(map(specs.operator_of, wanted)):
            for values, bucket in buckets.items():
                if all(map(specs.match_spec, values, wanted)):
                    yield bucket
        elif wanted in buckets:
            yield buckets[wanted]


def _enter(buckets: dict[Values, _Bucket], keys: tuple[str, ...], resource: Resource) -> None:
    values = tuple(map(resource.labels.get, keys))
    if (bucket := buckets.get(values)) is None:
        bucket = buckets[values] = _Bucket()
    bucket.ids[resource.id] = None
    if resource.host is not None:
        for cls, amount in resource.demand.exact.items():
            bucket.demand[cls] += amount


def _leave(buckets: dict[Values, _Bucket], keys: tuple[str, ...], resource: Resource) -> None:
    values = tuple(map(resource.labels.get, keys))
    bucket = buckets[values]
    del bucket.ids[resource.id]
    if resource.host is not None:
        bucket.demand.subtract(resource.demand.exact)
    if not bucket.ids:
        del buckets[values]
