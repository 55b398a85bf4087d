"""The resources that a capacity question is about, checked as `place_all` would check them."""

from collections.abc import Iterable

from placement_sched.cluster.changes import unplaced
from placement_sched.cluster.state import ClusterState
from placement_sched.cluster.transitions import nowhere
from placement_sched.exceptions import InvalidInput
from placement_sched.model import Resource, fields
from placement_sched.scheduling.arguments import as_tuple


def add_newcomers(state: ClusterState, given: Iterable[Resource | str]) -> list[str]:
    """Put new or waiting resources on a fork without a host, and return their ids."""
    batch: dict[str, Resource] = {}
    for item in fields.argument("resources", as_tuple, given):
        resource = unplaced(state, item)
        if resource.id in batch:
            raise InvalidInput(f"resource {resource.id!r} is repeated")
        batch[resource.id] = resource if resource.host is None else nowhere(resource)
    for key, resource in batch.items():
        state.put("resource", key, resource)
    state.index.check(batch)
    return list(batch)
