"""What the rules say about one group of resources."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from placement_sched.exceptions import RuleConflict
from placement_sched.model import Affinity, AntiAffinity, HostAffinity, Rule
from placement_sched.model.fields import NOTHING, FrozenMap
from placement_sched.support.wording import listed


def binds_together(rule: Rule) -> bool:
    return rule.strict and isinstance(rule, Affinity) and rule.across is None


@dataclass(frozen=True, slots=True, eq=False)
class Ties:
    """Strict affinity fuses resources into a group, which has all of its members' rules."""

    # Sorted ids, with those that a rule names but that do not exist.
    group: tuple[str, ...]
    together: tuple[Rule, ...]
    apart: tuple[AntiAffinity, ...]
    host_rules: tuple[HostAffinity, ...]
    # Those that are not strict, but for host rules.
    soft: tuple[Rule, ...]
    # By rule name, the group's members that are in that rule.
    members: Mapping[str, tuple[str, ...]]
    # All strict rules, by `Rule.kind`.
    strict: Mapping[str, tuple[Rule, ...]]

    def check(self) -> None:
        """Raise `RuleConflict` if a strict rule would split the group."""
        for rule in self.apart:
            inside = self.members[rule.name]
            if len(inside) > rule.max_per_domain:
                joined = listed(repr(other.name) for other in self.together)
                raise RuleConflict(
                    f"rules conflict: {rule.name!r} keeps {listed(inside)} apart, "
                    f"but {joined} {'keep' if len(self.together) > 1 else 'keeps'} them together"
                )


NO_TIES = Ties((), (), (), (), (), NOTHING, NOTHING)


def trace(
    start: str,
    rules_of: Callable[[str], Iterable[Rule]],
    members_of: Mapping[str, Iterable[str]],
) -> Ties:
    """Walk the group that `start` is in, visiting each member and each rule once."""
    group, waiting = {start}, [start]
    rules: dict[str, Rule] = {}
    members: dict[str, list[str]] = {}
    for member in waiting:
        for rule in rules_of(member):
            members.setdefault(rule.name, []).append(member)
            if rule.name not in rules:
                rules[rule.name] = rule
                if binds_together(rule):
                    joining = [other for other in members_of[rule.name] if other not in group]
                    group.update(joining)
                    waiting += joining
    together, apart, host_rules, soft = [], [], [], []
    strict: dict[str, tuple[Rule, ...]] = {}
    for _, rule in sorted(rules.items()):
        if rule.strict:
            strict[rule.kind] = (*strict.get(rule.kind, ()), rule)
        if isinstance(rule, HostAffinity):
            host_rules.append(rule)
        elif not rule.strict:
            soft.append(rule)
        elif isinstance(rule, AntiAffinity) and rule.between is None:
            apart.append(rule)
        elif binds_together(rule):
            together.append(rule)
    inside = FrozenMap({name: tuple(sorted(ids)) for name, ids in members.items()})
    return Ties(
        tuple(sorted(group)),
        tuple(together),
        tuple(apart),
        tuple(host_rules),
        tuple(soft),
        inside,
        strict,
    )
