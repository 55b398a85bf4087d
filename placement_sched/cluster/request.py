"""What plugins see of the question."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from placement_sched.cluster.arrival import Arrival, arrivals
from placement_sched.cluster.holds.index import Holds
from placement_sched.cluster.host_table import HostTable
from placement_sched.cluster.providers.fit import ProviderFit
from placement_sched.cluster.providers.host_fit import Applicant
from placement_sched.cluster.rules.columns import places
from placement_sched.cluster.rules.ties import NO_TIES, Ties
from placement_sched.cluster.state import ClusterState
from placement_sched.cluster.transitions import destination, effective_mode
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import HostAffinity, Resource, Rule
from placement_sched.model.fields import NOTHING

__all__ = ["ACTIONS", "MOVES", "Request", "destination", "provider_fit", "request_for_companion"]

ACTIONS = ("select", "place", "start", "resize", "move", "plan")
# Actions that take an existing resource elsewhere, for which even a stopped partner is in the way.
MOVES = ("move", "plan")


class _Swapped(Sequence[Resource]):
    """A sequence with one item replaced. Copying it for each companion would be quadratic."""

    def __init__(self, items: Sequence[Resource], index: int, item: Resource) -> None:
        self._items, self._index, self._item = items, index, item

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return tuple(self)[at]
        return self._item if range(len(self))[at] == self._index else self._items[at]


class Request:
    """One question about one resource.

    `action` is `select`, `place`, `start`, `resize`, `move` or `plan`. `source` is the host that
    the resource is on, if any. `mates` are the other placed members of its group, and
    `companions` those that would follow it to the chosen host, unless they are there already.
    `mode` is how it would really move, and `now` is the time of asking in seconds since 1970.
    """

    __slots__ = (
        "_arrivals",
        "_asked_mode",
        "_partners",
        "_state",
        "action",
        "among",
        "companions",
        "exclude",
        "hints",
        "hosts",
        "mates",
        "mode",
        "now",
        "resource",
        "source",
        "ties",
    )

    def __init__(
        self,
        state: ClusterState,
        resource: Resource,
        action: str,
        hints: Mapping[str, Any] = NOTHING,
        exclude: tuple[str, ...] = (),
        mode: str | None = None,
        among: tuple[str, ...] | None = None,
        now: float | None = None,
    ) -> None:
        self._state = state
        self.hosts: HostTable = state.hosts
        self.resource, self.source, self.action = resource, resource.host, action
        self.hints, self.exclude, self.among, self._asked_mode = hints, exclude, among, mode
        self.mode = effective_mode(state, resource, mode) if action in MOVES else None
        self.now = state.clock.seconds() if now is None else now
        self.ties: Ties = state.index.ties_for(resource) if state.index.rules else NO_TIES
        self.mates: tuple[Resource, ...] = ()
        self.companions: Sequence[Resource] = ()
        self._partners: dict[str, dict[str | None, list[Resource]]] | None = None
        self._arrivals: tuple[Arrival, Mapping[int, Arrival]] | None = None

    @property
    def holds(self) -> Holds:
        """What leases hold, for the `reservation` filter."""
        return self._state.holds

    def arrivals(
        self, movers: Sequence[Resource] | None = None
    ) -> tuple[Arrival, Mapping[int, Arrival]]:
        """What most hosts would gain; and by row, what those would that hold part of it now.

        `movers` narrows the question to some of the resource and its companions.
        """
        if movers is not None:
            return arrivals(self._state, movers, self.resource, self.action in ("plan", "resize"))
        if self.source is None and not self.companions:
            demand = self.resource.demand
            return Arrival(demand, demand, 1), {}
        if self._arrivals is None:
            self._arrivals = self.arrivals((self.resource, *self.companions))
        return self._arrivals

    def votes(self) -> Counter[str]:
        """Each mate's vote: its online target, else the online host that it occupies."""
        state, votes = self._state, Counter[str]()
        for mate in self.mates:
            occupied = reversed([*places(mate, stopped=state.ledger.count_stopped)])
            votes.update([name for name in occupied if state.host(name).state == "online"][:1])
        return votes

    def host_state(self, name: str) -> str:
        return self._state.host(name).state

    def crowding(self, rule: Rule) -> Floats:
        """For each host, how many members of one of the group's rules share its domain."""
        own = self.ties.group
        return self._state.rule_columns.crowding(rule, own, stopped=self._stopped_count())

    def partners(self, rule: Rule, host: str) -> list[Resource]:
        """The resources behind `crowding` for one host, by id. For wording a refusal."""
        state, across = self._state, getattr(rule, "across", None)

        def domain(name: str) -> str | None:
            return name if across is None else state.host(name).labels.get(across)

        # An explanation asks for every host, so the members are sorted into domains once.
        if self._partners is None:
            self._partners = {}
        if rule.name not in self._partners:
            by_domain = self._partners[rule.name] = {}
            everyone = state.rule_columns.partners(rule, self.ties.group)
            for partner in sorted(everyone, key=lambda partner: partner.id):
                for each in set(map(domain, places(partner, stopped=self._stopped_count()))):
                    by_domain.setdefault(each, []).append(partner)
        return list(self._partners[rule.name].get(domain(host), ()))

    def crowd(self, rule: Rule, partners: Iterable[Resource]) -> int:
        """How many of a rule's members are in the groups of these partners."""
        groups = {self._state.index.ties(partner.id) for partner in partners}
        return sum(len(ties.members[rule.name]) for ties in groups)

    def _stopped_count(self) -> bool:
        return self.action in MOVES or self._state.ledger.count_stopped

    def permitted(self, rule: HostAffinity) -> Mask:
        """A new mask of the hosts that one of the group's host rules is content with."""
        mask = np.full(len(self.hosts), rule.avoid)
        mask[self._state.rule_columns.listed(rule)[0]] = not rule.avoid
        return mask

    def priorities(self) -> Floats:
        """Each host's priority, summed over the group's host rules."""
        total = np.zeros(len(self.hosts))
        for rule in self.ties.host_rules:
            rows, ranks = self._state.rule_columns.listed(rule)
            if rule.avoid:
                total[rows] -= 1
            else:
                total -= 1
                total[rows] += ranks + 1
        return total


def _behind(request: Request) -> tuple[ClusterState, str | None]:
    """The state and the mode that was asked for. Public attributes would be public for good."""
    return request._state, request._asked_mode  # noqa: SLF001 - the one door to them


def request_for_companion(request: Request, index: int) -> Request:
    """The same question, as one of the request's companions would ask it."""
    (state, mode), resource = _behind(request), request.companions[index]
    own = Request(
        state,
        resource,
        request.action,
        request.hints,
        request.exclude,
        mode,
        request.among,
        request.now,
    )
    own.ties, own.mates = request.ties, request.mates
    own.companions = _Swapped(request.companions, index, request.resource)
    return own


def provider_fit(request: Request) -> ProviderFit | None:
    """How the resource and its companions fit the providers; None if none concerns them."""
    state = _behind(request)[0]
    concerns, companions = state.providers.concerns, request.companions
    others = [each for each in companions if concerns(each)] if companions else ()
    if not others and not concerns(request.resource):
        return None
    rests = request.action in ("plan", "resize") and not state.ledger.count_stopped
    movers = [Applicant(m, rests and m.state == "stopped") for m in (request.resource, *others)]
    return ProviderFit(state, movers, request.now)
