"""Rules in words, each with its verdict."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from placement_sched.audit import Finding
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Rule
from placement_sched.model.naming import captions
from placement_sched.report.hosts import natural
from placement_sched.support.wording import listed

_ORDER = ("broken", "not met", "in doubt", "holds", "disabled")


@dataclass(frozen=True)
class RuleRow:
    rule: Rule
    verdict: str
    wish: str
    members: str


def rule_rows(state: ClusterState, findings: Iterable[Finding]) -> list[RuleRow]:
    """Return a row for each rule, the worst first."""
    about = defaultdict(list)
    for finding in findings:
        for name in finding.rules:
            about[name].append(finding)
    rows = []
    for name, rule in state.index.rules.items():
        ids = state.index.members.get(name, rule.resources)
        members = listed(map(captions(state.resources), ids), 4)
        if rule.match:
            labels = ", ".join(f"{key}={value}" for key, value in rule.match.items())
            members = f"{labels}: {members}" if members else labels
        wish = f"{'Keep' if rule.strict else 'Prefer'} {rule.in_words()}"
        rows.append(RuleRow(rule, _verdict(rule, about[name]), wish, members))
    return sorted(rows, key=lambda row: (_ORDER.index(row.verdict), natural(row.rule.name)))


def _verdict(rule: Rule, findings: list[Finding]) -> str:
    if not rule.enabled:
        return "disabled"
    if any(finding.severity == "error" for finding in findings):
        return "broken"
    if any(finding.kind == "violation" for finding in findings):
        return "not met"
    return "in doubt" if findings else "holds"
