"""Which resources are in which rules, kept up to date as either changes."""

from collections import Counter
from collections.abc import Iterable, Mapping

from placement_sched.cluster.rules.ties import NO_TIES, Ties, binds_together, trace
from placement_sched.model import Resource, Rule
from placement_sched.support.specs import match_spec, operator_of

# The keys of a rule's plain terms, and their values.
_Terms = tuple[tuple[str, ...], tuple[str, ...]]


def fits(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(match_spec(labels.get(key), spec) for key, spec in wanted.items())


def _plain_terms(rule: Rule) -> _Terms:
    keys = tuple(sorted(key for key, spec in rule.match.items() if operator_of(spec) is None))
    return keys, tuple(rule.match[key] for key in keys)


class RuleIndex:
    """A rule costs in proportion to its members, and a resource to its rules."""

    def __init__(self, resources: Mapping[str, Resource]) -> None:
        self.rules: dict[str, Rule] = {}
        # How many enabled rules there are of each kind.
        self.kinds = Counter[str]()
        # These two hold enabled rules only. Members are an ordered set.
        self.members: dict[str, dict[str, None]] = {}
        self.of: dict[str, tuple[Rule, ...]] = {}
        self._resources = resources
        self._matching: dict[tuple[str, ...], dict[tuple[str | None, ...], tuple[Rule, ...]]] = {}
        # key -> value -> ids, for the label keys that rules have asked about.
        self._labelled: dict[str, dict[str, dict[str, None]]] = {}
        self._ties: dict[str, Ties] = {}

    def copy(self, resources: Mapping[str, Resource]) -> "RuleIndex":
        other = RuleIndex(resources)
        other.rules, other.of, other.kinds = self.rules.copy(), self.of.copy(), self.kinds.copy()
        other.members = {name: ids.copy() for name, ids in self.members.items()}
        other._matching = {keys: rules.copy() for keys, rules in self._matching.items()}
        other._ties = self._ties.copy()
        return other

    def put_rule(self, name: str, rule: Rule | None) -> Rule | None:
        old = self.rules.pop(name, None)
        if old is not None and old.enabled:
            for member in list(self.members[name]):
                self._leave(member, old)
            del self.members[name]
            self.kinds -= Counter([old.kind])
            if old.match:
                keys, values = _plain_terms(old)
                if rest := tuple(r for r in self._matching[keys].pop(values) if r is not old):
                    self._matching[keys][values] = rest
                elif not self._matching[keys]:
                    del self._matching[keys]
        if rule is not None:
            self.rules[name] = rule
        if rule is not None and rule.enabled:
            self.kinds[rule.kind] += 1
            self.members[name] = {}
            if rule.match:
                keys, values = _plain_terms(rule)
                alike = self._matching.setdefault(keys, {})
                alike[values] = (*alike.get(values, ()), rule)
            for member in rule.resources or self._matched_by(rule):
                self._join(member, rule)
        return old

    def relabel(self, resource_id: str, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        """Follow a resource's labels as it appears, changes or goes."""
        for key in old.keys() & self._labelled.keys():
            holders = self._labelled[key][old[key]]
            del holders[resource_id]
            if not holders:
                del self._labelled[key][old[key]]
        for key in new.keys() & self._labelled.keys():
            self._labelled[key].setdefault(new[key], {})[resource_id] = None
        for rule in self._rules_matching(old):
            self._leave(resource_id, rule)
        for rule in self._rules_matching(new):
            self._join(resource_id, rule)

    def ties(self, resource_id: str) -> Ties:
        """The ties of a resource as it is recorded, or of an id that rules merely name."""
        ties = self._ties.get(resource_id)
        if ties is None:
            if resource_id not in self.of:
                return NO_TIES
            ties = trace(resource_id, self.of.__getitem__, self.members)
            self._ties.update(dict.fromkeys(ties.group, ties))
        return ties

    def ties_for(self, resource: Resource) -> Ties:
        """The ties that a resource would have with the labels it is given."""
        recorded = self._resources.get(resource.id)
        if not self._matching or resource.labels == (recorded.labels if recorded else {}):
            return self.ties(resource.id)
        named = [rule for rule in self.of.get(resource.id, ()) if not rule.match]
        own = named + self._rules_matching(resource.labels)
        if not own:
            return NO_TIES
        ties = trace(resource.id, lambda m: own if m == resource.id else self.of[m], self.members)
        ties.check()
        return ties

    def is_grouped(self, resource_id: str) -> bool:
        return any(map(binds_together, self.of.get(resource_id, ())))

    def check(self, ids: Iterable[str]) -> None:
        """Raise `RuleConflict` if the group of any of these is split by a strict rule."""
        for ties in dict.fromkeys(self.ties(each) for each in ids if self.is_grouped(each)):
            ties.check()

    def check_newcomer(self, resource_id: str) -> None:
        """As `check` for one new or relabelled resource, without walking a group needlessly."""
        strict = [rule for rule in self.of.get(resource_id, ()) if rule.strict]
        if len(strict) > 1:  # one rule alone neither joins two groups nor splits one
            self.check([resource_id])

    def _rules_matching(self, labels: Mapping[str, str]) -> list[Rule]:
        return [
            rule
            for keys, alike in (self._matching.items() if labels else ())
            for rule in alike.get(tuple(map(labels.get, keys)), ())
            if fits(labels, rule.match)
        ]

    def _matched_by(self, rule: Rule) -> list[str]:
        holders = [self._holders(k).get(v, {}) for k, v in zip(*_plain_terms(rule), strict=True)]
        found = [min(holders, key=len)] if holders else self._holders(min(rule.match)).values()
        return [m for ids in found for m in ids if fits(self._resources[m].labels, rule.match)]

    def _holders(self, key: str) -> dict[str, dict[str, None]]:
        if key not in self._labelled:
            holders: dict[str, dict[str, None]] = {}
            for resource in self._resources.values():
                if key in resource.labels:
                    holders.setdefault(resource.labels[key], {})[resource.id] = None
            self._labelled[key] = holders
        return self._labelled[key]

    def _join(self, member: str, rule: Rule) -> None:
        members = self.members[rule.name]
        self._forget(member)
        if members and binds_together(rule):
            self._forget(next(iter(members)))
        members[member] = None
        self.of[member] = (*self.of.get(member, ()), rule)

    def _leave(self, member: str, rule: Rule) -> None:
        self._forget(member)
        del self.members[rule.name][member]
        if rest := tuple(other for other in self.of.pop(member) if other is not rule):
            self.of[member] = rest

    def _forget(self, member: str) -> None:
        for other in self._ties.get(member, NO_TIES).group:
            del self._ties[other]
