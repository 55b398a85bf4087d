"""What the source last said of a value, so that its facts can be told from the record's own.

A sighting travels inside the value. Stores keep it; documents and comparisons leave it out.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from placement_sched.model import Cluster
from placement_sched.model.value import V, Value

# The fields that are a collection of separate facts, one for each key or name.
COLLECTIONS = frozenset(
    {"capacity", "reserved", "overcommit", "usage", "untracked", "demand", "needs"}
    | {"labels", "host_labels", "traits", "requires", "taints", "soft_taints", "tolerates"}
)


class Sighting(NamedTuple):
    # The names of the facts that the source reported; None if it never showed the value.
    facts: Sequence[str] | None = None
    # Where it showed a resource, and where it showed it going.
    host: str | None = None
    target: str | None = None
    # When a read first lacked the value.
    missed_at: float | None = None
    # When a resource arrived on its target, while the source still shows it on its old host.
    lags_since: float | None = None
    # Whether a host that is down is to be in maintenance again once it is back.
    closed: bool = False


_NEVER = Sighting()


def sighting_of(value: Value) -> Sighting:
    found = vars(value).get("_sighting")
    if found is None or type(found) is Sighting:
        return found or _NEVER
    facts, *rest = found  # a store gives lists
    return Sighting(None if facts is None else tuple(facts), *rest)


def with_sighting(value: V, sighting: Sighting) -> V:
    return value if sighting_of(value) == sighting else value.replaced(_sighting=sighting)


def fresh_sighting(value: Value) -> Sighting:
    """Return the sighting of a value that comes straight from the source."""
    own = vars(value)
    return Sighting(_shared(tuple(_fact_names(own))), own.get("host"), own.get("target"))


def as_reported(cluster: Cluster) -> Cluster:
    """Return a cluster that comes straight from the source, with all of its facts marked so."""
    return cluster.replaced(
        **{
            section: tuple(with_sighting(value, fresh_sighting(value)) for value in values)
            for section in ("hosts", "resources", "rules", "providers")
            if (values := getattr(cluster, section))
        }
    )


def pin_name(own: Mapping[str, Any]) -> str:
    """Name a pin with its reason, since the source and a person may each have set one."""
    return f"{own.get('mobility')}: {own.get('pin_reason')}"


def _fact_names(own: Mapping[str, Any]) -> Iterator[str]:
    for key, item in own.items():
        if key in COLLECTIONS:
            yield from (f"{key}.{name}" for name in item)
        elif key == "mobility":
            yield pin_name(own)
        elif key == "state":
            yield item
        elif key[0] != "_" and key not in ("id", "name", "host", "target", "pin_reason"):
            yield key


@functools.lru_cache(maxsize=4096)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """Most values report the same facts, so they share one tuple."""
    return tuple(sorted(names))
