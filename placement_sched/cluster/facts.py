"""What a manager learns about hosts and resources while it runs.

These facts travel inside the values, so stores keep them and a failed write takes them back.
Documents and comparisons leave them out. Times are in seconds since 1970.
"""

from collections.abc import Iterable, Mapping
from typing import TypeVar, cast

from placement_sched.model import Host, Resource
from placement_sched.model.fields import NOTHING

T = TypeVar("T")

_FACTS = (
    "_reported_at",
    "_clock_offset",
    "_measured_at",
    "_arrived_at",
    "_moves_at_rest",
    "_relocating",
)
# Seconds. A first report that seems older than this comes from another clock, not a slow queue.
_LONGEST_DELAY = 600


def reported_at(host: Host) -> float | None:
    """The timestamp of the host's last report, by its own clock."""
    return vars(host).get("_reported_at")


def is_measured(resource: Resource, host: Host, cls: str) -> bool:
    """Whether the host's usage was measured after the resource began to run there."""
    return bool(vars(resource).get("_arrived_at", 0) <= _measured_at(host).get(cls, 0))


def moves_at_rest(resource: Resource) -> bool:
    """Whether a plan is moving this stopped resource, so that it takes no room at its target."""
    return resource.state == "stopped" and "_moves_at_rest" in vars(resource)


def with_measurement(host: Host, classes: Iterable[str], at: float) -> Host:
    """The host, with a note that its usage of these classes was measured at this time."""
    return host.replaced(_measured_at={**_measured_at(host), **dict.fromkeys(classes, at)})


def with_report(host: Host, sent: float, received: float, measured: Iterable[str]) -> Host:
    """The host after a report, `sent` by its clock and `received` by ours."""
    # How far its clock is ahead of ours is judged by its quickest report so far.
    offset, known = sent - received, vars(host).get("_clock_offset")
    if known is not None:
        offset = max(known, offset)
    elif -_LONGEST_DELAY < offset < 0:
        offset = 0.0
    host = with_measurement(host, measured, min(sent - offset, received))
    return host.replaced(_reported_at=sent, _clock_offset=offset)


def updated(old: T | None, new: T, now: float) -> T:
    """`new`, which replaces `old` now, with those facts of `old` that still hold."""
    if isinstance(new, Host) and isinstance(old, Host):
        host = new.replaced(**_facts_of(old))
        return cast(T, host if new.usage == old.usage else with_measurement(host, new.usage, now))
    if isinstance(new, Resource) and isinstance(old, Resource):
        kept = _facts_of(old)
        if new.host != old.host or (new.state == "running" and old.state != "running"):
            kept["_arrived_at"] = now
        if new.target != old.target:
            kept["_moves_at_rest"] = kept["_relocating"] = None
        return cast(T, new.replaced(**kept))
    return new


def _facts_of(value: Host | Resource) -> dict[str, object]:
    return {key: vars(value)[key] for key in _FACTS if key in vars(value)}


def _measured_at(host: Host) -> Mapping[str, float]:
    found: Mapping[str, float] = vars(host).get("_measured_at", NOTHING)
    return found
