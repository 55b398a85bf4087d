"""What the rules say about each host, for the group of one request."""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from placement_sched.cluster.host_table import HostTable
from placement_sched.cluster.rules.columns import places
from placement_sched.cluster.rules.ties import Ties
from placement_sched.cluster.rules.totals import Measure, Member, R, RuleTotals
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import HostAffinity, Resource, Rule

# Actions that take an existing resource elsewhere, for which even a stopped partner is in the way.
MOVES = ("move", "plan")


class RuleView:
    """The half of a `Request` that the filters and weighers of rules use."""

    __slots__ = ("_partners", "_state", "action", "hosts", "mates", "resource", "ties")
    _partners: dict[str, dict[str | None, list[Resource]]] | None
    _state: ClusterState
    action: str
    hosts: HostTable
    mates: tuple[Resource, ...]
    resource: Resource
    ties: Ties

    @property
    def state(self) -> ClusterState:
        """The state that is asked about, for plugins that keep a watcher of their own."""
        return self._state

    def votes(self) -> Counter[str]:
        """Each mate's vote: its online target, else the online host that it occupies."""
        state, votes = self._state, Counter[str]()
        for mate in self.mates:
            occupied = reversed([*places(mate, stopped=state.ledger.count_stopped)])
            votes.update([name for name in occupied if state.host(name).state == "online"][:1])
        return votes

    def host_state(self, name: str) -> str:
        return self._state.host(name).state

    def own_members(self, rule: Rule) -> list[Member]:
        """The rule's members in the request's group: its resource, and any that exist."""
        state, own = self._state, self.resource
        found = (
            own if k == own.id else state.resources.get(k) for k in self.ties.members[rule.name]
        )
        return [Member(state, each, self.ties) for each in found if each is not None]

    def totals(self, rule: R, measure: Measure[R]) -> dict[Hashable, int]:
        """What `measure` counts, summed over the rule's members outside the request's group.

        The sums are kept up to date, so this takes no longer for a rule with many members.
        """
        return self._state.watcher(RuleTotals).without(rule, measure, self.ties.group)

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
