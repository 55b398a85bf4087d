"""How a filter tells the planners what it enforces, so that they can search and prove with it."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from placement_sched.cluster.host_table import HostView
from placement_sched.cluster.request import Request
from placement_sched.cluster.state import ClusterState
from placement_sched.filters.cluster_view import ClusterView
from placement_sched.framework.table import Floats
from placement_sched.model import Host, Resource


class Allowance(NamedTuple):
    """What `Constraints.allow` stated."""

    where: Callable[[Request], ArrayLike | None] | None
    alike: Callable[[Resource], Hashable]
    fault: Callable[[HostView, Request], str | None] | None


class RoomLimit(NamedTuple):
    """What `Constraints.room` stated. Without `takes`, a resource takes its demand of `cls`."""

    name: str
    limit: Floats
    used: Floats
    takes: Callable[[Resource], float] | None
    cls: str | None
    stopped: bool
    mend: bool


class DomainLimit(NamedTuple):
    """What `Constraints.spread` stated."""

    name: str
    members: frozenset[str]
    most: int
    across: str | None
    mend: bool


class Question(NamedTuple):
    """What `Constraints.ask` stated."""

    about: Callable[[Resource], bool] | None
    by_host: bool


class Circle(NamedTuple):
    """What `Constraints.ask_among` stated."""

    members: frozenset[str]


@dataclass(frozen=True, eq=False)
class Pace:
    """What `Constraints.pace` stated."""

    members: frozenset[str]
    most: int
    counts: Callable[[Resource, Host, Host], bool]


Statement = Allowance | RoomLimit | DomainLimit | Question | Circle | Pace


class Constraints(ClusterView):
    """The cluster before a plan, and the calls by which a filter states what it enforces.

    Together the statements must refuse exactly what the filter refuses. If the filter refuses
    more, it also calls `ask`. It must never state more than it refuses: proofs rest on this.
    """

    def __init__(self, state: ClusterState, statements: list[Statement]) -> None:
        super().__init__(state)
        self._statements = statements

    def allow(
        self,
        where: Callable[[Request], ArrayLike | None] | None = None,
        *,
        alike: Callable[[Resource], Hashable],
        fault: Callable[[HostView, Request], str | None] | None = None,
    ) -> None:
        """A resource may go only to some hosts, wherever the other resources are.

        `where` gives them as `filter_hosts` would; by default the filter's own answer does. It is
        called once for all resources that have the same host rules and mode, and for which `alike`
        returns the same. With `fault`, `repair` moves a resource that is on some other host,
        unless `fault` returns None in place of a reason.
        """
        self._statements.append(Allowance(where, alike, fault))

    def room(
        self,
        name: str,
        limit: ArrayLike,
        takes: Callable[[Resource], float] | None = None,
        *,
        cls: str | None = None,
        used: ArrayLike | None = None,
        stopped: bool = False,
        mend: bool = False,
    ) -> None:
        """A host takes a resource only if what all its resources take stays within `limit`.

        `limit` is one number or a column, with infinity for no limit. Amounts are in the unit of
        the class `cls`, or else plain numbers, exact to a thousandth. `takes` defaults to the
        demand of `cls`, or to 1, and `used` to its sum on each host. A stopped resource takes
        room only with `stopped`, or where the manager counts stopped resources. With `mend`,
        `repair` unloads a host that is over the limit.
        """
        if takes is None and cls is None:
            takes = _one
        if used is None:
            used = self._used(takes or (lambda resource: resource.demand[cls or ""]), stopped)
        limits, taken = (self._column(each) for each in (limit, used))
        self._statements.append(RoomLimit(name, limits, taken, takes, cls, stopped, mend))

    def spread(
        self,
        name: str,
        members: Iterable[str],
        most: int = 1,
        *,
        across: str | None = None,
        mend: bool = False,
    ) -> None:
        """At most `most` of these resources share a host, or a value of the host label `across`.

        Stopped ones count, and so does a member wherever any resource of its group is. With
        `mend`, `repair` thins out a domain that has too many.
        """
        if most < 1:
            raise ValueError(f"spread() needs a most of at least 1, not {most}")
        self._statements.append(DomainLimit(name, frozenset(members), most, across, mend))

    def ask(
        self, about: Callable[[Resource], bool] | None = None, *, by_host: bool = False
    ) -> None:
        """The filter refuses more than it has stated, for all resources or for some.

        Planners then ask it about each of their moves, in the planned state. `by_host` says that
        in this cluster it depends on the host alone, whatever its `depends_on` says.
        """
        self._statements.append(Question(about, by_host))

    def ask_among(self, members: Iterable[str]) -> None:
        """As `ask`, for resources whose answers depend on no other resource but one another.

        So a refusal proves something for as long as the others cannot move.
        """
        self._statements.append(Circle(frozenset(members)))

    def pace(
        self, members: Iterable[str], most: int, counts: Callable[[Resource, Host, Host], bool]
    ) -> None:
        """A wave has at most `most` moves of these for which `counts(resource, source, target)`.

        Those moves keep their order. This refuses nothing: what must move as one still does.
        """
        if most < 1:
            raise ValueError(f"pace() needs a most of at least 1, not {most}")
        self._statements.append(Pace(frozenset(members), most, counts))

    def _column(self, given: ArrayLike) -> Floats:
        column = np.broadcast_to(np.asarray(given, np.float64), len(self.hosts))
        if np.isnan(column).any():
            raise ValueError("room() was given NaN; use infinity for a host without a limit")
        return column.copy()

    def _used(self, takes: Callable[[Resource], float], stopped: bool) -> Floats:
        ledger, used = self._state.ledger, np.zeros(len(self.hosts))
        for resource in self.resources:
            for host in filter(None, (resource.host, resource.target)):
                if stopped or ledger.occupies(resource, host):
                    used[self.hosts.row(host)] += takes(resource)
        return used


def _one(resource: Resource) -> float:
    return 1
