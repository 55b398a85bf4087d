"""How much of each class a host or a provider may give out."""

import functools
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from placement_sched.model import Host, Provider
from placement_sched.model.assignment import lineage
from placement_sched.model.fields import FrozenMap, stated

# By class, in exact steps: the capacity, the capacity less what is reserved, and the limit.
Bounds = Mapping[str, tuple[int, int, int]]
NO_BOUNDS = (0, 0, 0)


class Supplier(NamedTuple):
    """A provider with what follows from its place: its limits, and the providers above it."""

    provider: Provider
    bounds: Bounds
    traits: frozenset[str]
    # The positions, among its host's providers, of its parent, its parent's parent, and so on.
    above: tuple[int, ...]
    shared: bool


@functools.lru_cache(maxsize=256)
def _exactly(ratio: float) -> tuple[int, int]:
    return Fraction(repr(ratio)).as_integer_ratio()


def _set_aside(owner: Host | Provider, cls: str) -> int:
    """What is reserved. A host that is seen to use more for itself keeps that much."""
    used = owner.overhead.exact.get(cls, 0) if isinstance(owner, Host) else 0
    return max(owner.reserved.exact.get(cls, 0), used)


def _bounds(owner: Host | Provider, ratios: Mapping[str, float]) -> dict[str, tuple[int, int, int]]:
    bounds = {}
    for cls, capacity in owner.capacity.exact.items():
        usable = max(capacity - _set_aside(owner, cls), 0)
        above, below = _exactly(owner.overcommit.get(cls) or ratios.get(cls, 1.0))
        bounds[cls] = (capacity, usable, usable * above // below)
    return bounds


def shared_supplier(provider: Provider, ratios: Mapping[str, float]) -> Supplier:
    return Supplier(provider, _bounds(provider, ratios), frozenset(provider.traits), (), True)


def own_suppliers(host: Host, ratios: Mapping[str, float]) -> Mapping[str, Supplier]:
    """The host's own providers by name. One that sets no ratio has its host's."""
    if not host.providers:
        return {}
    return _own_suppliers(host.providers, FrozenMap({**ratios, **host.overcommit}))


@functools.lru_cache(maxsize=1024)  # hosts come in a few builds
def _own_suppliers(
    providers: tuple[Provider, ...], ratios: Mapping[str, float]
) -> Mapping[str, Supplier]:
    by_name = {provider.name: provider for provider in providers}
    lines = {name: line for line, name in enumerate(by_name)}
    return {
        name: Supplier(
            provider,
            _bounds(provider, ratios),
            frozenset(provider.traits),
            tuple(lines[other] for other in lineage(provider.parent, by_name)),
            False,
        )
        for name, provider in by_name.items()
    }


def summed_classes(host: Host) -> frozenset[str]:
    """The classes that a host has only through its own providers."""
    return frozenset(host.capacity.keys() - stated(host.capacity).keys())


def host_bounds(host: Host, own: Mapping[str, Supplier], ratios: Mapping[str, float]) -> Bounds:
    """For a summed class, the providers' bounds together, less what the host itself reserves."""
    bounds = _bounds(host, ratios)
    for cls in summed_classes(host) if own else ():
        parts = [supplier.bounds[cls] for supplier in own.values() if cls in supplier.bounds]
        capacity, usable, limit = map(sum, zip(*parts, strict=True))
        left = max(usable - _set_aside(host, cls), 0)
        bounds[cls] = (capacity, left, limit * left // usable if usable else 0)
    return bounds
