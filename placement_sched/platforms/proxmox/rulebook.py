"""Join HA's rules with those of tags and replication, and disable what cannot apply."""

from collections.abc import Iterable, Iterator, Sequence

from placement_sched.cluster.rules.index import RuleIndex
from placement_sched.model import Affinity, Cluster, Host, Rule
from placement_sched.platforms.proxmox.ha import HaSetup
from placement_sched.platforms.proxmox.ignored import CAUSES, ignored_rules
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.platforms.proxmox.tags import matching
from placement_sched.support.wording import listed


def usable_rules(
    setup: HaSetup, implied: Sequence[Rule], hosts: Iterable[Host], notes: Notes
) -> list[Rule]:
    """Return rules that are free of conflicts. `implied` are those of tags and replication."""
    rules = {rule.name: rule for rule in setup.rules}

    def disable(name: str, why: str) -> None:
        if rules[name].enabled:
            rules[name] = rules[name].replaced(enabled=False)
            notes.warn(f"rule {name!r} is disabled: {why}")

    for name, causes in ignored_rules(Cluster(hosts, (), setup.rules)).items():
        why = " and ".join(f"{CAUSES[cause]} ({cause})" for cause in causes)
        disable(name, f"Proxmox ignores it, because {why}")
    for name, error in setup.rule_errors.items():
        disable(name, f"Proxmox ignores it: {error}")

    # In a conflict a tag gives way to an HA rule, and otherwise "together" gives way to "apart".
    for apart, together in _conflicts(list(rules.values())):
        for name in together:
            disable(name, f"it joins resources that {apart!r} keeps apart")
    for joining in (False, True):
        added = [rule for rule in implied if isinstance(rule, Affinity) == joining]
        for rule in added:
            if rules.setdefault(rule.name, rule) is not rule:
                notes.warn(f"skipping the rule {rule.name}: an HA rule has the same name")
        names = {rule.name for rule in added if rules[rule.name] is rule}
        for apart, together in _conflicts(list(rules.values())) if names else ():
            if apart in names:
                disable(apart, f"it splits resources that stay together under {listed(together)}")
            for name in filter(names.__contains__, together):
                disable(name, f"it joins resources that {apart!r} keeps apart")
    from_ha = {rule.name for rule in setup.rules}
    return [rule if name in from_ha else matching(rule) for name, rule in rules.items()]


def kept_by_ha(setup: HaSetup, hosts: Iterable[Host]) -> list[Rule]:
    """Return the rules that the HA manager applies, even where we find them in conflict."""
    dropped = ignored_rules(Cluster(hosts, (), setup.rules)).keys() | setup.rule_errors
    return [rule for rule in setup.rules if rule.enabled and rule.name not in dropped]


def _conflicts(rules: Sequence[Rule]) -> Iterator[tuple[str, list[str]]]:
    """Each anti-affinity rule that splits a group, with the rules that make the group."""
    index = RuleIndex({})
    for rule in rules:
        index.put_rule(rule.name, rule)
    joined = (rule.resources[0] for rule in rules if rule.enabled and isinstance(rule, Affinity))
    for ties in dict.fromkeys(map(index.ties, joined)):
        for apart in ties.apart:
            if len(ties.members[apart.name]) > 1:
                yield apart.name, [rule.name for rule in ties.together]
