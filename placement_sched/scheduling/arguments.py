"""Check the arguments of the scheduler's calls, and put them in the form that it works with."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from placement_sched.cluster import transitions
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource, fields
from placement_sched.model.fields import NOTHING, Amounts, stated
from placement_sched.model.provider import is_no_larger

Hints = Mapping[str, Any] | None
Names = Iterable[str] | None
# What a caller adds to a question: its hints, `exclude` and `among`.
Limits = tuple[Mapping[str, Any], tuple[str, ...], tuple[str, ...] | None]

_NO_LIMITS: Limits = (NOTHING, (), None)


def resized(old: Resource, demand: Amounts, needs: Mapping[str, Any] | None) -> Resource:
    """The resource at its new size. Its assignments are still those of the old size."""
    changes: dict[str, Any] = {"demand": stated(old.demand).merged(demand), "demand_unknown": None}
    if needs is not None:
        changes["needs"] = {**old.needs, **fields.argument("needs", fields.mapping, needs)}
    new = old.replaced(assignment=None, target_assignment=None).edited(changes)
    return new.replaced(
        assignment=old.assignment or None, target_assignment=old.target_assignment or None
    )


def grows(old: Resource, new: Resource) -> bool:
    before = old.all_needs
    return any(
        name not in before or not is_no_larger(need, before[name])
        for name, need in new.all_needs.items()
    )


def as_recorded(state: ClusterState, given: Resource | str) -> Resource:
    """The resource as the caller describes it, at the place where it is recorded."""
    if not isinstance(given, Resource):
        return state.resource(given)
    recorded = state.resources.get(given.id)
    if recorded is None:
        return given if given.host is None else transitions.nowhere(given)
    place = ("host", "target", "assignment", "target_assignment")
    return given.replaced(**{key: getattr(recorded, key) or None for key in place})


def limits_of(hints: Hints, exclude: Iterable[str] = (), among: Names = None) -> Limits:
    if hints is None and among is None and type(exclude) is tuple and not exclude:
        return _NO_LIMITS
    fixed: Mapping[str, Any] = NOTHING
    if hints is not None:
        fixed = MappingProxyType(dict(fields.argument("hints", fields.mapping, hints)))
    return fixed, _names("exclude", exclude), None if among is None else _names("among", among)


def _names(argument: str, given: Iterable[str]) -> tuple[str, ...]:
    if type(given) in (list, tuple, set, frozenset) and set(map(type, given)) <= {str}:
        return tuple(given)  # a name that no host can have is harmless, so these need no check
    names = [given] if isinstance(given, str) else given
    return fields.argument(argument, lambda each: fields.each(fields.name, each), names)


def as_tuple(given: object) -> tuple[Any, ...]:
    return fields.each(lambda item: item, given)
