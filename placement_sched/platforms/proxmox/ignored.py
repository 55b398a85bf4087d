"""Find the rules that Proxmox's HA manager would discard, defects of its checks included."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from placement_sched.cluster.rules.index import RuleIndex
from placement_sched.model import Affinity, AntiAffinity, Cluster, HostAffinity, Rule, fields

CAUSES = {
    "too-few-resources": "it has fewer than two members",
    "more-resources-than-hosts": "it keeps more resources apart than there are nodes",
    "resource-in-two-host-rules": "a resource is in two node rules",
    "together-and-apart": "the same resources must be both together and apart",
    "mixed-priorities": "a resource rule meets a node rule with unequal priorities",
    "group-in-two-host-rules": "resources that stay together are in several node rules",
    "too-few-allowed-hosts": "node rules leave too few nodes to keep resources apart",
}

# A cause, and the names of the rules that it takes down.
_Faults = Iterator[tuple[str, Iterable[str]]]


def ignored_rules(cluster: Cluster) -> dict[str, list[str]]:
    """Return, by rule name, the causes for which Proxmox would not apply the rule.

    All checks see all enabled rules, so an invalid rule can take valid ones along. Rules that
    Proxmox cannot express (soft, `across`, `max_per_domain`) are left out of the checks.
    """
    fields.expect(cluster, Cluster)
    rules = _CheckedRules(cluster)
    found: dict[str, set[str]] = {}
    for check in (_sizes, _shared_members, _groups, _priorities, _room_apart):
        for cause, names in check(rules):
            for name in names:
                found.setdefault(name, set()).add(cause)
    return {name: sorted(causes) for name, causes in sorted(found.items())}


class _CheckedRules:
    """The rules that Proxmox can express, by kind."""

    def __init__(self, cluster: Cluster) -> None:
        index = RuleIndex({resource.id: resource for resource in cluster.resources})
        for rule in filter(_expressible, cluster.rules):
            index.put_rule(rule.name, rule)
        self.hosts = [host.name for host in cluster.hosts]
        self.members, self._of = index.members, index.of
        self.together = [r for r in index.rules.values() if isinstance(r, Affinity)]
        self.apart = [r for r in index.rules.values() if isinstance(r, AntiAffinity)]
        self.nodes = {
            r.name: self._listed(r) for r in index.rules.values() if isinstance(r, HostAffinity)
        }

    def _listed(self, rule: HostAffinity) -> Mapping[str, int]:
        if rule.avoid:
            return {name: 0 for name in self.hosts if name not in rule.hosts}
        return rule.hosts

    def touching(self, ids: Iterable[str], kind: type[Rule]) -> Counter[str]:
        """The rules of a kind that hold any of `ids`, and how many of them each holds."""
        return Counter(r.name for each in ids for r in self._of[each] if isinstance(r, kind))


def _expressible(rule: Rule) -> bool:
    if rule.kind not in ("affinity", "anti_affinity", "host_affinity"):
        return False
    if isinstance(rule, AntiAffinity) and (rule.across or rule.max_per_domain > 1):
        return False
    return rule.enabled and (rule.strict or isinstance(rule, HostAffinity))


def _sizes(rules: _CheckedRules) -> _Faults:
    for rule in (*rules.together, *rules.apart):
        size = len(rules.members[rule.name])
        if size < 2:
            yield "too-few-resources", [rule.name]
        elif size > len(rules.hosts) and isinstance(rule, AntiAffinity):
            yield "more-resources-than-hosts", [rule.name]


def _shared_members(rules: _CheckedRules) -> _Faults:
    for member in {member for name in rules.nodes for member in rules.members[name]}:
        if len(names := rules.touching([member], HostAffinity)) > 1:
            yield "resource-in-two-host-rules", names


@dataclass
class _AffinityGroup:
    rules: list[str]
    members: set[str]


def _grouped(rules: _CheckedRules) -> Sequence[_AffinityGroup]:
    """Group the affinity rules as Proxmox does: one that overlaps two groups joins the first."""
    groups: list[_AffinityGroup] = []
    first: dict[str, int] = {}
    order = sorted((min(rules.members[r.name], default=""), r.name) for r in rules.together)
    for _, name in order:
        members = rules.members[name]
        at = min((first[member] for member in members if member in first), default=len(groups))
        if at == len(groups):
            groups.append(_AffinityGroup([], set()))
        groups[at].rules.append(name)
        groups[at].members.update(members)
        first.update(dict.fromkeys(members, at))
    return groups


def together_groups(rules: Iterable[Rule]) -> list[set[str]]:
    """Return the sets of guests that Proxmox keeps together. Two of them may overlap."""
    return [group.members for group in _grouped(_CheckedRules(Cluster((), (), rules)))]


def _groups(rules: _CheckedRules) -> _Faults:
    for group in _grouped(rules):
        apart = rules.touching(group.members, AntiAffinity)
        if split := [name for name, shared in apart.items() if shared > 1]:
            yield "together-and-apart", [*group.rules, *split]
        if len(homes := rules.touching(group.members, HostAffinity)) > 1:
            yield "group-in-two-host-rules", [*group.rules, *homes]


def _priorities(rules: _CheckedRules) -> _Faults:
    mixed = {name for name, nodes in rules.nodes.items() if len(set(nodes.values())) > 1}
    for rule in (*rules.together, *rules.apart):
        homes = rules.touching(rules.members[rule.name], HostAffinity)
        if not mixed.isdisjoint(homes):
            yield "mixed-priorities", [rule.name, *homes]


def _room_apart(rules: _CheckedRules) -> _Faults:
    for rule in rules.apart:
        members = rules.members[rule.name]
        homes = rules.touching(members, HostAffinity)
        covered = sum(bool(rules.touching([member], HostAffinity)) for member in members)
        if len({node for name in homes for node in rules.nodes[name]}) < covered:
            yield "too-few-allowed-hosts", [rule.name, *homes]
