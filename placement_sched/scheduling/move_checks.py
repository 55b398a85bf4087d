"""Move checks: what would come along, and what is in the way."""

from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from placement_sched.cluster.request import Request
from placement_sched.cluster.state import ClusterState
from placement_sched.cluster.transitions import destination, restarts
from placement_sched.framework.chain import Objection
from placement_sched.framework.table import Mask
from placement_sched.model import Resource
from placement_sched.scheduling.selector import HostSelector
from placement_sched.support.loader import blamed


class Blocker(NamedTuple):
    """An apart-partner that is in the way, and the rule that makes it one."""

    resource: str
    cause: str
    rule: str


def following(request: Request, host: str) -> list[Resource]:
    """The placed companions that would have to move to `host`, by id."""
    return [c for c in request.companions if c.host is not None and destination(c) != host]


class MoveScreening:
    """One run of the filters for a move. Refusals are put into words only when they are read."""

    def __init__(
        self,
        selector: HostSelector,
        lock: AbstractContextManager[Any],
        state: ClusterState,
        request: Request,
        hosts: Mask,
        mode: str,
    ) -> None:
        self._selector, self._chain = selector, selector.chains["move"]
        self._lock, self.request, self._moment = lock, request, state.moment()
        self._objections = self._chain.objections(
            state.hosts, request, selector.followers(request), ask_about=hosts
        )
        self.mode = mode
        movers = (request.resource, *request.companions)
        self.restarting = {mover.id for mover in movers if restarts(state, mover, mode)}
        self.allowed = np.ones(len(state.hosts), np.bool_)
        for objection in self._objections:
            self.allowed &= ~objection.rows

    def obstacles(self, host: str, row: int) -> tuple[tuple[str, ...], tuple[Blocker, ...]]:
        """The reasons and blockers for the host that was in `row`."""
        with self._lock:
            state = self._moment.open()
            request = self.request
            if state.hosts is not request.hosts:
                request = self._selector.again(request, state)
            found = [self._on(request, o) for o in self._objections if o.rows[row]]
            chain, row = self._chain, state.hosts.row(host)
            reasons = tuple(chain.reason(state.hosts, objection, row) for objection in found)
            (view,), blocking = state.hosts.views([row]), set()
            for objection in found:
                plugin: Any = chain.filters[objection.filter]
                with blamed(f"filter {objection.filter!r}"):
                    for partner, rule in plugin.blockers(view, objection.request):
                        blocking.add(Blocker(partner, "resource-affinity", rule))
            return reasons, tuple(sorted(blocking))

    def _on(self, request: Request, objection: Objection) -> Objection:
        """The same objection, about a request on the rewound state."""
        if request is self.request:
            return objection
        own = {follower.name: follower.request for follower in self._selector.followers(request)}
        return objection._replace(request=own.get(objection.follower or "", request))


class MoveCheck:
    """Whether a resource may move to a host, as things stood when it was asked."""

    __slots__ = ("_obstacles", "_row", "_screening", "allowed", "host")

    def __init__(self, screening: MoveScreening, host: str, row: int, allowed: bool) -> None:
        self._screening, self._row = screening, row
        self.host, self.allowed = host, allowed

    @property
    def resource(self) -> str:
        return self._screening.request.resource.id

    @property
    def mode(self) -> str:
        """`migrate`, or `relocate` if that was asked or the resource cannot move live."""
        return "relocate" if self.resource in self.restarts else self._screening.mode

    @property
    def comigrated(self) -> tuple[str, ...]:
        """The placed group members, stopped ones too, that would move along."""
        return tuple(companion.id for companion in following(self._screening.request, self.host))

    @property
    def restarts(self) -> tuple[str, ...]:
        """Those of the movers that are running and would be restarted."""
        request = self._screening.request
        movers = (request.resource, *following(request, self.host))
        return tuple(mover.id for mover in movers if mover.id in self._screening.restarting)

    @property
    def blocking(self) -> tuple[Blocker, ...]:
        """The apart-partners that are in the way."""
        return self._worded()[1]

    @property
    def reasons(self) -> tuple[str, ...]:
        """Every refusal, in words."""
        return self._worded()[0]

    def _worded(self) -> tuple[tuple[str, ...], tuple[Blocker, ...]]:
        if self.allowed:
            return (), ()
        if not hasattr(self, "_obstacles"):
            self._obstacles = self._screening.obstacles(self.host, self._row)
        return self._obstacles

    def to_dict(self) -> dict[str, Any]:
        return {
            "resource": self.resource,
            "host": self.host,
            "comigrated": list(self.comigrated),
            "blocking": [blocker._asdict() for blocker in self.blocking],
            "allowed": self.allowed,
            "reasons": list(self.reasons),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy leaves the manager behind, so that a check can cross to another process."""
        asked = self._screening.request
        request = SimpleNamespace(resource=asked.resource, companions=asked.companions)
        screening = SimpleNamespace(
            request=request, mode=self._screening.mode, restarting=self._screening.restarting
        )
        arguments = (screening, self.host, self._row, self.allowed)
        return MoveCheck, arguments, (None, {"_obstacles": self._worded()})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MoveCheck):
            return NotImplemented
        return (self.to_dict(), self.mode) == (other.to_dict(), other.mode)

    def __hash__(self) -> int:
        return hash((self.resource, self.host, self.allowed))

    def __repr__(self) -> str:
        verdict = "allowed" if self.allowed else "blocked"
        return f"<MoveCheck {self.resource} to {self.host}: {verdict}>"
