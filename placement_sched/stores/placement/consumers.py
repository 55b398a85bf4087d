"""A consumer's allocations as a resource's needs and assignment."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import Resource
from placement_sched.model.fields import Amounts
from placement_sched.support.units import describe, scale_of

# A consumer's amounts, by provider and then by Placement's class.
Allocations = dict[str, Mapping[str, int]]

# Placement's class: ours, and the cores or bytes in one of its units. Other classes keep theirs.
_OURS = {"VCPU": ("cpu", 1), "MEMORY_MB": ("memory", 1 << 20), "DISK_GB": ("disk", 1 << 30)}
_THEIRS = {name: (cls, unit) for cls, (name, unit) in _OURS.items()}


def our_class(cls: str) -> str:
    return _OURS.get(cls, (cls,))[0]


def ours(amounts: Mapping[str, int]) -> dict[str, int]:
    """Placement's amounts in our classes and units."""
    return {our_class(cls): n * _OURS.get(cls, (cls, 1))[1] for cls, n in amounts.items()}


def theirs(resource_id: str, amounts: Amounts) -> Counter[str]:
    """Our amounts in Placement's classes and units, without those that are 0."""
    found = Counter[str]()
    for name, exact in amounts.exact.items():
        cls, unit = _THEIRS.get(name, (name, 1))
        found[cls], rest = divmod(exact, unit * scale_of(name))
        if rest:
            raise InvalidInput(
                f"resource {resource_id!r}: Placement counts whole {cls}, "
                f"not {describe(name, amounts[name])}"
            )
    return +found


def total(allocations: Allocations) -> Counter[str]:
    amounts = Counter[str]()
    for part in allocations.values():
        amounts.update(part)
    return amounts


def needs_in(
    allocations: Allocations, root: str, root_only: Collection[str]
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The needs and the assignment that allocations by provider name stand for.

    Placement does not keep the request. So what one child gives stays together, and providers
    that give the same stay apart. A class that one provider gives by itself is a plain demand.
    """
    givers = Counter(cls for amounts in allocations.values() for cls in amounts)
    assignment: dict[str, list[str]] = {}
    groups = defaultdict(list)
    for name, amounts in sorted(allocations.items()):
        grouped = {}
        for cls, amount in sorted(amounts.items()):
            if givers[cls] > 1 or (name != root and len(amounts) > 1):
                grouped[cls] = amount
            elif cls not in root_only:
                assignment[our_class(cls)] = [name]
        if grouped:
            groups[tuple(grouped.items())].append(name)
    needs = {}
    for number, (size, names) in enumerate(groups.items(), 1):
        count = {"count": len(names)} if len(names) > 1 else {}
        needs[f"group{number}"] = {"demand": ours(dict(size)), **count}
        assignment[f"group{number}"] = names
    return needs, assignment


def assignment_in(
    resource: Resource, allocations: Allocations, unassigned: Collection[str]
) -> tuple[dict[str, list[str]], Mapping[str, Mapping[str, int]]]:
    """The providers that meet a resource's needs in these allocations, and what is left over."""
    left = {name: Counter(amounts) for name, amounts in sorted(allocations.items())}
    assignment = {}
    for name, need in resource.all_needs.items():
        size = theirs(resource.id, need.demand)
        able = [provider for provider in left if size <= left[provider]]
        able.sort(key=lambda provider: left[provider].total())
        if len(able) >= need.count and (name in resource.needs or name not in unassigned):
            assignment[name] = sorted(able[: need.count])
            for provider in assignment[name]:
                left[provider] -= size
    return assignment, left
