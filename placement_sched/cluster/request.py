"""What plugins see of the question."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from placement_sched.cluster.arrival import Arrival, arrivals
from placement_sched.cluster.holds.index import Holds
from placement_sched.cluster.providers.fit import ProviderFit
from placement_sched.cluster.providers.host_fit import Applicant
from placement_sched.cluster.rule_view import MOVES, RuleView
from placement_sched.cluster.rules.ties import NO_TIES
from placement_sched.cluster.state import ClusterState
from placement_sched.cluster.totals import LabelIndex
from placement_sched.cluster.transitions import effective_mode
from placement_sched.model import Gap, Resource
from placement_sched.model.fields import NOTHING, Amounts, wanted_labels

ACTIONS = ("select", "place", "start", "resize", "move", "plan")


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


class Request(RuleView):
    """One question about one resource.

    `action` is `select`, `place`, `start`, `resize`, `move` or `plan`. `source` is the host that
    the resource is on, if any. `mates` are the other placed members of its group, and
    `companions` those that would follow it to the chosen host, unless they are there already.
    `mode` is how it would really move, and `now` is the time of asking in seconds since 1970.
    """

    __slots__ = (
        "_arrivals",
        "among",
        "asked_mode",
        "companions",
        "exclude",
        "hints",
        "mode",
        "now",
        "source",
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
        self.hosts = state.hosts
        self.resource, self.source, self.action = resource, resource.host, action
        self.hints, self.exclude, self.among, self.asked_mode = hints, exclude, among, mode
        self.mode = effective_mode(state, resource, mode) if action in MOVES else None
        self.now = state.clock.seconds() if now is None else now
        self.ties = state.index.ties_for(resource) if state.index.rules else NO_TIES
        self.mates = ()
        self.companions: Sequence[Resource] = ()
        self._partners = None
        self._arrivals: tuple[Arrival, Mapping[int, Arrival]] | None = None

    @property
    def holds(self) -> Holds:
        """What leases hold, for the `reservation` filter."""
        return self._state.holds

    def total(self, match: Mapping[str, object] = NOTHING) -> Amounts:
        """The demand of the placed resources whose labels fit `match`, from an index."""
        return self._state.watcher(LabelIndex).total(wanted_labels(match))

    def gaps(self, about: str, among: Iterable[str] | None = None) -> list[Gap]:
        """What the source could not see; with `among`, of these hosts or resources."""
        return self._state.gaps(about, among)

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

    def for_companion(self, index: int) -> "Request":
        """The same question, as one of the request's companions would ask it."""
        state, mode, resource = self._state, self.asked_mode, self.companions[index]
        own = Request(
            state,
            resource,
            self.action,
            self.hints,
            self.exclude,
            mode,
            self.among,
            self.now,
        )
        own.ties, own.mates = self.ties, self.mates
        own.companions = _Swapped(self.companions, index, self.resource)
        return own

    def provider_fit(self) -> ProviderFit | None:
        """How the resource and its companions fit the providers; None if none concerns them."""
        state = self._state
        concerns, companions = state.providers.concerns, self.companions
        others = [each for each in companions if concerns(each)] if companions else ()
        if not others and not concerns(self.resource):
            return None
        rests = self.action in ("plan", "resize") and not state.ledger.count_stopped
        movers = [Applicant(m, rests and m.state == "stopped") for m in (self.resource, *others)]
        return ProviderFit(state, movers, self.now)
