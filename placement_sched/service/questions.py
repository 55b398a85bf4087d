"""The plans and capacity answers that a client may ask for, and their arguments."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from placement_sched import planning
from placement_sched.exceptions import InvalidInput
from placement_sched.model import Resource, fields
from placement_sched.support.wording import quoted, suggestion

PLANNERS: Mapping[str, Callable[..., Any]] = {
    "consolidate": planning.consolidate,
    "evacuate": planning.evacuate,
    "failover": planning.failover,
    "headroom": planning.headroom,
    "make_room": planning.make_room,
    "pack": planning.pack,
    "rebalance": planning.rebalance,
    "repair": planning.repair,
    "resilience": planning.resilience,
}


def parameters_of(kind: str) -> dict[str, inspect.Parameter]:
    """Return what a request may give: the planner's own arguments, after the scheduler."""
    _, *parameters = inspect.signature(PLANNERS[kind]).parameters.values()
    return {each.name: each for each in parameters if each.name != "cancel"}


def arguments_for(kind: str, body: Any, max_time_limit: float) -> dict[str, Any]:
    """Return a request's body as keyword arguments. The planner checks their values."""
    given, known = dict(fields.mapping(body)), parameters_of(kind)
    for key in given:
        if key not in known:
            raise InvalidInput(f"{kind} takes no {quoted(key)}{suggestion(key, known)}")
    for key, parameter in known.items():
        if parameter.default is parameter.empty and key not in given:
            raise InvalidInput(f"{kind} needs {key!r}")
    limit = given.setdefault("time_limit", min(known["time_limit"].default, max_time_limit))
    if fields.argument("time_limit", fields.number, limit) > max_time_limit:
        raise InvalidInput(f"time_limit: {limit} is over max_time_limit, {max_time_limit:g}")
    if "resource" in given:
        given["resource"] = fields.argument("resource", _resource, given["resource"])
    if "resources" in given:
        given["resources"] = fields.argument("resources", _resources, given["resources"])
    return given


def _resource(given: Any) -> Resource | str:
    if isinstance(given, str):
        return given
    return Resource.from_dict({"id": "new", **fields.mapping(given)})


def _resources(given: Any) -> tuple[Resource | str, ...]:
    return fields.each(lambda one: one if isinstance(one, str) else Resource.from_dict(one), given)
