"""A resource's needs, in the form that the screen and the search work on."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from placement_sched.cluster.providers.accounts import STORAGE, Pair, ProviderAccounts
from placement_sched.model import Need, Resource
from placement_sched.model.fields import Amounts
from placement_sched.model.provider import with_plain_needs


class Want(NamedTuple):
    """One need, or a plain demand that some host meets from a provider. Amounts are exact."""

    name: str
    need: Need
    size: Mapping[str, int]
    # The room that it takes on its provider, and of shared classes on the host as a whole.
    takes: Mapping[str, int]
    from_host: Mapping[str, int]
    plain: bool


def wants_of(resource: Resource, resting: bool, accounts: ProviderAccounts) -> tuple[Want, ...]:
    """Each comes before those that lie within it. A `resting` resource takes only storage."""
    assigned = frozenset(accounts.assigned_classes.keys() & resource.demand.keys())
    return _wants(
        resource.needs, resource.demand, resting, assigned, accounts.shared_classes, accounts.paired
    )


@functools.lru_cache(maxsize=4096)
def _wants(
    named: Mapping[str, Need],
    demand: Amounts,
    resting: bool,
    assigned: frozenset[str],
    shared: frozenset[str],
    paired: frozenset[Pair],
) -> tuple[Want, ...]:
    wants, needs = [], dict(with_plain_needs(named, demand))
    plain = (needs.keys() - named.keys()) & (assigned - shared)
    for first, second in sorted(paired):
        if plain.issuperset((first, second)) and not (needs[first].within or needs[second].within):
            needs[second] = needs[second].replaced(within=first)
    for name, need in needs.items():
        if name in named or name in assigned:
            size = {cls: amount for cls, amount in need.demand.exact.items() if amount}
            takes = {cls: size[cls] for cls in size if cls == STORAGE or not resting}
            from_host = {cls: size[cls] for cls in size if cls in shared and not resting}
            wants.append(Want(name, need, size, takes, from_host, name not in named))

    def path(name: str | None) -> tuple[str, ...]:
        return () if name is None else (*path(needs[name].within), name)

    return tuple(sorted(wants, key=lambda want: path(want.name)))
