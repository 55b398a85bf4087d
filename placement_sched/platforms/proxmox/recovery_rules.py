"""Node rules that give HA a node for a guest, and keep it off those where it cannot start."""

import itertools
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from placement_sched.cluster.ha_manager import Adjustment
from placement_sched.model import Cluster, Host, HostAffinity, Platform, Rule
from placement_sched.platforms.proxmox.ignored import ignored_rules
from placement_sched.platforms.proxmox.recovery import HaRules, node_table
from placement_sched.support.wording import listed

# The reader names the rule of a group as version 9 does.
_GROUP = "ha-group-"
# The name of a guest's present rule, the nodes and priorities that it needs, and if strictly.
_Wish = tuple[str | None, tuple[tuple[str, int], ...], bool]


def rerouted(
    platform: Platform, nodes: Sequence[str], homes: Mapping[str, Sequence[str]], *, as_groups: bool
) -> Adjustment | None:
    """See `HaManager.reroute`. Proxmox VE 8 has groups in the place of rules."""
    present, wishes = HaRules(platform.rules, nodes), dict[_Wish, set[str]]()
    for guest in sorted(homes):
        group = {guest, *present.together.get(guest, ())}
        shared = [n for n in homes[guest] if all(n in homes.get(mate, nodes) for mate in group)]
        if wish := _wish(present, guest, shared, nodes):
            wishes.setdefault(wish, set()).update(group)
    before = {rule.name: rule for rule in platform.rules}
    rules, texts, commands = before.copy(), list[str](), list[str]()
    for (name, table, strict), guests in wishes.items():
        old = cast(HostAffinity, rules[name]) if name else None
        others = [key for key in old.resources if key not in guests] if old else []
        if old and not others:
            rule = HostAffinity(old.name, old.resources, dict(table), strict=strict)
        else:
            rule = HostAffinity(
                _unused(rules, as_groups), sorted(guests), dict(table), strict=strict
            )
        changed = [old.replaced(resources=tuple(others)), rule] if old and others else [rule]
        after = rules | {each.name: each for each in changed}
        if ignored_rules(Cluster(map(Host, nodes), (), after.values())):
            continue  # Proxmox would drop it, and perhaps others along with it
        if as_groups:
            commands += _group_commands(rule, is_new=rule.name not in rules)
        else:
            commands += _rule_commands(changed, rules)
        rules, where = after, listed(rule.hosts)
        if old and not others:
            verb = "widen" if len(table) > len(node_table(old, nodes)) else "confine"
            texts.append(f"{verb} HA's rule {old.name!r} to {where}")
        else:
            verb = "keep" if strict else "prefer"
            texts.append(f"have HA {verb} {listed(sorted(guests), 3)} on {where}")
    if not texts:
        return None
    text = "; ".join(texts[:3]) + f"; and {len(texts) - 3} more" * (len(texts) > 3)
    return Adjustment(text, tuple(commands), platform.replaced(rules=tuple(rules.values())))


def _wish(rules: HaRules, guest: str, homes: Sequence[str], nodes: Sequence[str]) -> _Wish | None:
    """The least change to a guest's node rule, or None if none would help."""
    rule = rules.node_rules.get(guest)
    asked = dict(node_table(rule, nodes)) if rule else dict.fromkeys(nodes, 0)
    table = {name: priority for name, priority in asked.items() if name in homes}
    if table == asked or len(table) < 2:
        # Nothing to take away, so it lacks a node: one for itself, each partner and a loss.
        partners = {min({key, *rules.together.get(key, ())}) for key in rules.apart.get(guest, ())}
        spare = [name for name in homes if name not in table]
        confines = table == asked and len(homes) < len(nodes) and not (rule and rule.strict)
        lacking = max(len(partners) + 2 - len(table), int(not confines))
        table |= dict.fromkeys(spare[:lacking], min(asked.values(), default=0))
    strict = len(homes) < len(nodes) or bool(rule and rule.strict)
    if len(table) < 2 or (table == asked and (not rule or strict == rule.strict)):
        return None
    return rule.name if rule else None, tuple(sorted(table.items())), strict


def _unused(rules: Mapping[str, Rule], as_group: bool) -> str:
    names = (f"{_GROUP * as_group}failover-{n}" for n in itertools.count(1))
    return next(name for name in names if name not in rules)


def _nodes(rule: HostAffinity) -> str:
    return ",".join(f"{name}:{rank}" if rank else name for name, rank in rule.hosts.items())


def _rule_commands(changed: Sequence[Rule], known: Mapping[str, Rule]) -> Iterator[str]:
    """The last of the changed rules is the one that was wished for; another only loses members."""
    for rule in changed:
        old = known.get(rule.name)
        words = ["ha-manager", "rules", "set" if old else "add", "node-affinity", rule.name]
        if not old or rule is not changed[-1]:
            words += ["--resources", ",".join(rule.resources)]
        if rule is changed[-1] and isinstance(rule, HostAffinity):
            words += ["--nodes", _nodes(rule), "--strict", str(int(rule.strict))]
            if isinstance(old, HostAffinity) and old.avoid:
                words += ["--affinity", "positive"]
        yield shlex.join(words)


def _group_commands(rule: HostAffinity, *, is_new: bool) -> Iterator[str]:
    name, verb = rule.name.removeprefix(_GROUP), "groupadd" if is_new else "groupset"
    options = ["--nodes", _nodes(rule), "--restricted", str(int(rule.strict))]
    yield shlex.join(["ha-manager", verb, name, *options])
    for guest in rule.resources if is_new else ():
        yield shlex.join(["ha-manager", "set", guest, "--group", name])
