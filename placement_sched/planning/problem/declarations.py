"""What the filters of a chain have told the planners, sorted by how it is used."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from placement_sched.cluster.state import ClusterState
from placement_sched.filters.base import dependence_of, is_easy, is_inherited_blindly, statements_of
from placement_sched.filters.constraints import (
    Allowance,
    Circle,
    DomainLimit,
    Pace,
    Question,
    RoomLimit,
    Statement,
)
from placement_sched.model import Resource
from placement_sched.scheduling.gangs import gangs_of
from placement_sched.scheduling.selector import HostSelector
from placement_sched.support.loader import failure

# An easy filter is asked about every pair of resource and host only if there are this few.
_MAX_EASY_CALLS = 2_000_000


class Declarations:
    """A filter is *stated* if it gave constraints, *fixed* if it depends on facts alone, and
    otherwise *opaque*: it is asked about each planned move, and proofs assume nothing of it.

    Each statement comes with whether it binds. One that a subclass inherited, although it changed
    the answer, does not: it still says what `repair` should mend, and nothing more.
    """

    def __init__(
        self, selector: HostSelector, state: ClusterState, newcomers: Collection[str]
    ) -> None:
        self.allowances: list[tuple[str, Allowance, bool]] = []
        self.rooms: list[tuple[RoomLimit, bool]] = []
        self.domain_limits: list[tuple[str, DomainLimit, bool]] = []
        self.fixed: list[str] = []
        self.dependence: dict[str, str] = {}
        # Each opaque filter, with a test for the resources that it concerns; None for all.
        self.questions: list[tuple[str, Callable[[Resource], bool] | None]] = []
        # By id, the filters that `ask_among` a set which it is in, with that set.
        self.circles: dict[str, list[tuple[str, frozenset[str]]]] = {}
        self.paces: list[tuple[str, Pace]] = []
        stopped = {key for key in newcomers if state.resources[key].state == "stopped"}
        self._resting = set() if state.ledger.count_stopped else stopped
        actions = ("plan", "place") if newcomers else ("plan",)
        chains = [selector.chains[action].filters for action in actions]
        small = len(state.hosts) * len(state.resources) <= _MAX_EASY_CALLS
        plugin: Any
        for name, plugin in selector.chain.filters.items():
            self.dependence[name] = dependence_of(plugin)
            concerned = [name in chain for chain in chains]
            if not any(concerned):
                continue
            statements = statements_of(name, plugin, state)
            binds = statements is not None and not is_inherited_blindly(plugin, "constraints")
            only_asks = binds and all(
                isinstance(s, Question | Circle | Pace) for s in statements or ()
            )
            if not all(concerned) and not only_asks:
                # What it states could not tell newcomers from resources that move.
                self.questions.append((name, None))
                continue
            for statement in statements or ():
                self._add(name, statement, binds=binds)
            if binds:
                continue
            if self.dependence[name] == "facts" and (small or not is_easy(plugin)):
                self.fixed.append(name)
            else:
                self.questions.append((name, None))

        self.gangs = [
            pair for pair in gangs_of(selector.chains["plan"].filters, state) if pair[1].strict
        ]
        self.gang_filters = tuple(dict(self.gangs))
        for name in self.gang_filters:
            self.ask(name, {key for by, gang in self.gangs if by == name for key in gang.members})

    def _add(self, name: str, statement: Statement, *, binds: bool) -> None:
        if isinstance(statement, Allowance):
            if binds or statement.fault:
                self.allowances.append((name, statement, binds))
        elif isinstance(statement, RoomLimit):
            takes = statement.takes and _blaming(name, statement.takes)
            if binds or statement.mend:
                self.rooms.append((statement._replace(takes=takes), binds))
            if binds and self._resting and not statement.stopped:
                # A stopped newcomer holds no room, but placing it may need some all the same.
                self.ask(name, self._resting)
        elif isinstance(statement, DomainLimit):
            if binds or statement.mend:
                self.domain_limits.append((name, statement, binds))
        elif isinstance(statement, Pace):
            self.paces.append((name, statement))
        elif isinstance(statement, Circle):
            for key in statement.members if binds else ():
                self.circles.setdefault(key, []).append((name, statement.members))
        elif binds:
            self.questions.append((name, statement.about))
            if statement.by_host:
                self.dependence[name] = "host"

    def ask(self, name: str, ids: Collection[str]) -> None:
        """Have a filter asked about these resources, whatever it has stated."""
        self.questions.append((name, lambda resource: resource.id in ids))

    def asked_about(self, resource: Resource) -> list[str]:
        """The opaque filters that concern a resource, apart from those of its `circles`."""
        found = []
        for name, about in self.questions:
            try:
                if about is None or about(resource):
                    found.append(name)
            except Exception as error:
                raise failure(f"filter {name!r}", error) from error
        return found


def _blaming(name: str, takes: Callable[[Resource], float]) -> Callable[[Resource], float]:
    """`takes`, with errors that name its filter."""

    def checked(resource: Resource) -> float:
        try:
            amount = takes(resource)
            if not 0 <= amount < np.inf:
                raise ValueError(f"{resource.id} takes {amount!r}, not a number from 0 up")
        except Exception as error:
            raise failure(f"filter {name!r}", error) from error
        return amount

    return checked
