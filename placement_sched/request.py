"""What plugins see of the question."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from placement_sched.grid import Floats, Mask
from placement_sched.holds import Holds
from placement_sched.host_table import HostTable
from placement_sched.model import HostAffinity, Resource, Rule
from placement_sched.model.fields import NOTHING, Amounts
from placement_sched.rules.columns import places
from placement_sched.rules.ties import NO_TIES, Ties
from placement_sched.state import ClusterState

# Actions that take an existing resource elsewhere, for which even a stopped partner is in the way.
MOVES = ("move", "plan")


def destination(resource: Resource) -> str | None:
    """Where the resource will be once any move under way is over."""
    return resource.target or resource.host


class Arrival(NamedTuple):
    """What a host would gain if it were chosen."""

    demand: Amounts
    # By class, the largest single demand, which must not exceed the physical capacity.
    largest: Amounts
    resources: int


class Request:
    """One question about one resource.

    `action` is `select`, `place`, `start`, `resize`, `move` or `plan`. `source` is the host that
    the resource is on, if any. `mates` are the other placed members of its group, and
    `companions` those that would follow it to the chosen host, unless they are there already.
    """

    __slots__ = (
        "_arrivals",
        "_state",
        "action",
        "companions",
        "exclude",
        "hints",
        "hosts",
        "mates",
        "mode",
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
    ) -> None:
        self._state = state
        self.hosts: HostTable = state.hosts
        self.resource, self.source, self.action = resource, resource.host, action
        self.hints, self.exclude, self.mode = hints, exclude, mode
        self.ties: Ties = state.index.ties_for(resource) if state.index.rules else NO_TIES
        self.mates: tuple[Resource, ...] = ()
        self.companions: tuple[Resource, ...] = ()
        self._arrivals: tuple[Arrival, Mapping[int, Arrival]] | None = None

    def _for_companion(self, index: int) -> "Request":
        resource, others = self.companions[index], self.companions
        request = Request(self._state, resource, self.action, self.hints, self.exclude, self.mode)
        request.ties, request.mates = self.ties, self.mates
        request.companions = (self.resource, *others[:index], *others[index + 1 :])
        return request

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
            held = {name for mover in movers for name in places(mover, stopped=True)}
            special = {self.hosts.row(name): self._arrival(movers, name) for name in held}
            return self._arrival(movers, None), special
        if self.source is None and not self.companions:
            demand = self.resource.demand
            return Arrival(demand, demand, 1), {}
        if self._arrivals is None:
            self._arrivals = self.arrivals((self.resource, *self.companions))
        return self._arrivals

    def _arrival(self, movers: Iterable[Resource], host: str | None) -> Arrival:
        ledger = self._state.ledger
        total: Counter[str] = Counter()
        largest: dict[str, int] = {}
        count = 0
        for mover in movers:
            there = host is not None and destination(mover) == host
            if there and mover is not self.resource:
                continue
            recorded = self._state.resources.get(mover.id)
            charged = recorded is not None and host is not None and ledger.occupies(recorded, host)
            # Neither a plan nor a resize starts a stopped resource, so it needs no room.
            resting = self.action in ("plan", "resize") and mover.state == "stopped"
            takes_room = charged or ledger.count_stopped or not resting
            count += takes_room and not charged
            before = recorded.demand.exact if recorded and (charged or (there and resting)) else {}
            for cls, amount in mover.demand.exact.items():
                if amount > before.get(cls, 0):
                    largest[cls] = max(largest.get(cls, 0), amount)
                    total[cls] += amount - before.get(cls, 0) if takes_room else 0
        return Arrival(Amounts(total), Amounts(largest), count)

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
        """The resources behind `crowding` for one host, by id."""
        state, across = self._state, getattr(rule, "across", None)

        def domain(name: str) -> str | None:
            return name if across is None else state.host(name).labels.get(across)

        stopped = self._stopped_count()
        found = [
            partner
            for partner in state.rule_columns.partners(rule, self.ties.group)
            if domain(host) in map(domain, places(partner, stopped=stopped))
        ]
        return sorted(found, key=lambda partner: partner.id)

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
