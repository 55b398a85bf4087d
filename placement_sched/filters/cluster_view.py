"""What a filter sees of a whole cluster, and what it can say about one."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from placement_sched.cluster.holds.index import Holds
from placement_sched.cluster.host_table import HostTable
from placement_sched.cluster.request import Request
from placement_sched.cluster.rules.totals import Member
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Mask
from placement_sched.model import Gap, Resource, Rule


class Violation(NamedTuple):
    """Something that is wrong now, and that moving some of `resources` could mend."""

    message: str
    # The ids of placed resources. Planners try the first ones first.
    resources: Sequence[str]
    # At least this many of them must move. Never overstate it: proofs rest on this.
    moves: int = 1
    # The hosts that they had best go to, as a mask. It is a hint for the search.
    towards: Mask | None = None
    # The rule that is broken, if it is one.
    rule: str | None = None
    # False makes it a warning, which `repair` leaves alone.
    strict: bool = True


class Gang(NamedTuple):
    """Resources that belong on hosts with one value of the label `across`.

    `place_all` and `pack` look for a domain that takes them all. If the gang is `strict`, `check`
    reports it when it is split, `repair` gathers it, and a plan moves it to another domain only as
    one. The filter must then refuse a host without the label, and one that would split the gang.
    It counts a member that is moving at its target, and one on an offline host nowhere.
    """

    name: str
    members: Collection[str]
    across: str
    rule: str | None = None
    strict: bool = True


class ClusterView:
    """A cluster as it is, or as a plan would leave it. It is valid during the call."""

    def __init__(self, state: ClusterState, rules: Iterable[str] | None = None) -> None:
        self._state = state
        self._rules = sorted(state.index.members if rules is None else set(rules))
        # The time of asking, in seconds since 1970.
        self.now: float = state.clock.seconds()

    @property
    def hosts(self) -> HostTable:
        """The host table, as `filter_hosts` gets it."""
        return self._state.hosts

    @property
    def classes(self) -> list[str]:
        """The classes that hosts keep accounts of, but for those that shared providers offer."""
        return sorted(self._state.ledger.classes.keys() - self._state.providers.shared_classes)

    @property
    def resources(self) -> Collection[Resource]:
        """Every resource, placed or not."""
        return self._state.resources.values()

    @property
    def rules(self) -> Iterator[tuple[Rule, Collection[str]]]:
        """Each enabled rule that the question concerns, by name, with the ids of its members."""
        index = self._state.index
        return ((index.rules[name], index.members[name].keys()) for name in self._rules)

    def members(self, rule: Rule) -> list[Member]:
        """Those of a rule's members that exist, by id."""
        state = self._state
        keys = sorted(state.index.members[rule.name].keys() & state.resources.keys())
        return [Member(state, state.resources[key]) for key in keys]

    @property
    def holds(self) -> Holds:
        """What leases hold, as in `Request.holds`."""
        return self._state.holds

    def gaps(self, about: str, among: Iterable[str] | None = None) -> list[Gap]:
        """What the source could not see; with `among`, of these hosts or resources."""
        return self._state.gaps(about, among)

    def request(self, resource: Resource) -> Request:
        """The question that a plan would put about one resource alone, as things stand."""
        action = "place" if resource.host is None else "plan"
        return Request(self._state, resource, action, now=self.now)
