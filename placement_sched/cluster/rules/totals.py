"""Sums over a rule's members that are kept up to date, so that no decision has to visit them."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from placement_sched.cluster.rules.ties import Ties, binds_together
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Host, HostAffinity, Resource, Rule

R = TypeVar("R", bound=Rule)


class Member:
    """A member of a rule. `host` is where it is or is going, and `leaving` where it comes from."""

    __slots__ = ("_state", "_ties", "host", "leaving", "resource")

    def __init__(self, state: ClusterState, resource: Resource, ties: Ties | None = None) -> None:
        self._state, self._ties, self.resource = state, ties, resource
        now = None if resource.host is None else state.host(resource.host)
        self.host: Host | None = now if resource.target is None else state.host(resource.target)
        self.leaving: Host | None = None if resource.target is None else now

    @property
    def ties(self) -> Ties:
        return self._ties or self._state.index.ties(self.resource.id)

    def domain(self, across: str | None) -> str | None:
        """Its host's value of a label, or its host's name for None. None if there is none."""
        return None if self.host is None else domain_of(self.host, across)


def domain_of(host: Host, across: str | None) -> str | None:
    return host.name if across is None else host.labels.get(across)


# What one member adds, as pairs of a key and a whole number. It may read the member, its host
# rules, and the labels and state of its hosts. Use one lasting function: sums are kept for each.
Measure = Callable[[R, Member], Iterable[tuple[Hashable, int]]]


class _Sums:
    def __init__(self, rule: Rule, measure: Measure[Any]) -> None:
        self._rule, self._measure = rule, measure
        self.sums: dict[Hashable, int] = {}
        self.shares: dict[str, tuple[tuple[Hashable, int], ...]] = {}

    def enter(self, key: str, member: Member | None) -> None:
        """Replace what one resource adds."""
        _add(self.sums, self.shares.pop(key, ()), -1)
        if member is not None:
            self.shares[key] = tuple(self._measure(self._rule, member))
            _add(self.sums, self.shares[key], 1)


def _add(sums: dict[Hashable, int], share: Iterable[tuple[Hashable, int]], sign: int) -> None:
    for key, amount in share:
        if total := sums.get(key, 0) + sign * amount:
            sums[key] = total
        else:
            sums.pop(key, None)


class RuleTotals:
    """A watcher of the state. It notes which members changed, and measures them when next asked."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._sums: dict[str, dict[Measure[Any], _Sums]] = {}
        # By id, the names of the rules in whose sums it is.
        self._counted_in: dict[str, set[str]] = {}
        # By rule, the ids whose share may be out of date.
        self._stale: dict[str, set[str]] = {}

    def __call__(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind == "resource":
            self._changed(key)
        elif kind == "host" and old and new and (old.state, old.labels) != (new.state, new.labels):
            for resident in self._state.ledger.accounts[key].residents:
                self._changed(resident)
        elif kind == "rule":
            rules = filter(None, (old, new))
            changes_ties = any(isinstance(r, HostAffinity) or binds_together(r) for r in rules)
            for name in list(self._sums) if changes_ties else [key]:
                self._sums.pop(name, None)
                self._stale.pop(name, None)

    def _changed(self, key: str) -> None:
        now = (rule.name for rule in self._state.index.of.get(key, ()))
        for name in (*self._counted_in.pop(key, ()), *now):
            if name in self._stale:
                self._stale[name].add(key)
                if key not in self._state.index.members[name]:
                    # Or the ids of members that come and go would pile up.
                    self._enter(name, key, self._sums[name].values())
                    self._stale[name].discard(key)

    def without(self, rule: R, measure: Measure[R], ids: Iterable[str] = ()) -> dict[Hashable, int]:
        """A new dict of the sums that are not 0, leaving these resources out."""
        name = rule.name
        by_measure, stale = self._sums.setdefault(name, {}), self._stale.setdefault(name, set())
        for key in stale:
            self._enter(name, key, by_measure.values())
        stale.clear()
        if (found := by_measure.get(measure)) is None:
            found = _Sums(rule, measure)
            for key in self._state.index.members[name]:
                self._enter(name, key, [found])
            by_measure[measure] = found
        sums = found.sums.copy()
        for key in ids:
            _add(sums, found.shares.get(key, ()), -1)
        return sums

    def _enter(self, name: str, key: str, all_sums: Iterable[_Sums]) -> None:
        state, member = self._state, None
        if key in state.index.members[name] and key in state.resources:
            member = Member(state, state.resources[key])
            self._counted_in.setdefault(key, set()).add(name)
        for sums in all_sums:
            sums.enter(key, member)
