"""What the calendar's calls return."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from placement_sched.model.lease import Lease
from placement_sched.model.lease_fields import shown
from placement_sched.model.value import Result, plain

# By reservation id, host names once per slot.
HostsById = Mapping[str, tuple[str, ...]]


class Window(NamedTuple):
    """From `start` up to, but not including, `end`."""

    start: datetime
    end: datetime

    def __str__(self) -> str:
        return f"{shown(self.start)} to {shown(self.end)}"

    def to_dict(self) -> dict[str, Any]:
        return {"start": plain(self.start), "end": plain(self.end)}


@dataclass(frozen=True, slots=True)
class LeaseChange(Result):
    """A lease as it is now, and the hosts that its reservations gained and lost.

    `resources` are those left on a host that it lost. `reseated` are the other leases that moved.
    """

    lease: Lease
    added: HostsById
    removed: HostsById
    resources: tuple[str, ...] = ()
    reseated: tuple["LeaseChange", ...] = ()


@dataclass(frozen=True, slots=True)
class Event(Result):
    """`start`, `before_end`, `end` or `heal`, with the lease as it was just afterwards.

    `resources` need someone's attention: at the start, outsiders on its whole hosts; before and at
    the end, what is still in it; after healing, what is left on a host that it lost.
    `error` is what a hook raised.
    """

    kind: str
    at: datetime
    lease: Lease
    resources: tuple[str, ...] = ()
    added: HostsById = field(default_factory=dict)
    removed: HostsById = field(default_factory=dict)
    error: Exception | None = None


def gained(before: Lease, after: Lease) -> HostsById:
    """The hosts that `after` has and `before` has not."""
    return {
        new.id: tuple(more.elements())
        for old, new in zip(before.reservations, after.reservations, strict=True)
        if old.hosts != new.hosts and (more := Counter(new.hosts) - Counter(old.hosts))
    }
