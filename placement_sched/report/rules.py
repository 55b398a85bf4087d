"""Rules in words, each with its verdict."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from placement_sched.audit import Finding
from placement_sched.cluster.rules.budgets import is_unavailable
from placement_sched.cluster.rules.totals import Member
from placement_sched.cluster.state import ClusterState
from placement_sched.model import DisruptionBudget, HostAffinity, Quota, Rule
from placement_sched.report.hosts import natural
from placement_sched.support.units import describe_all

_ORDER = ("broken", "over quota", "not met", "in doubt", "used up", "holds", "disabled")


@dataclass(frozen=True)
class RuleRow:
    rule: Rule
    verdict: str
    members: Sequence[str]
    # How much of a quota or a budget is taken.
    use: str

    @property
    def wish(self) -> str:
        return f"{'Keep' if self.rule.strict else 'Prefer'} {self.rule.in_words()}"

    @property
    def hosts(self) -> Sequence[str]:
        return list(self.rule.hosts) if isinstance(self.rule, HostAffinity) else ()


def rule_rows(state: ClusterState, findings: Iterable[Finding]) -> list[RuleRow]:
    """Return a row for each rule, the worst first."""
    about = defaultdict(list)
    for finding in findings:
        for name in finding.rules:
            about[name].append(finding)
    rows = []
    for name, rule in state.index.rules.items():
        members = sorted(state.index.members.get(name, rule.resources), key=natural)
        verdict = _verdict(state, rule, members, about[name])
        rows.append(RuleRow(rule, verdict, members, _use(state, rule, members)))
    return sorted(rows, key=lambda row: (_ORDER.index(row.verdict), natural(row.rule.name)))


def rules_by_member(rows: Iterable[RuleRow]) -> dict[str, list[str]]:
    """Return, by id, the names of the enabled rules that a resource is under."""
    found: dict[str, list[str]] = {}
    for row in rows:
        for member in row.members if row.rule.enabled else ():
            found.setdefault(member, []).append(row.rule.name)
    return found


def _verdict(
    state: ClusterState, rule: Rule, members: Sequence[str], findings: list[Finding]
) -> str:
    kinds = {finding.kind for finding in findings}
    # What a gap hides may be a member too.
    may_have_more = rule.match or any(key not in state.resources for key in members)
    cases = (
        (not rule.enabled, "disabled"),
        ("over-quota" in kinds, "over quota"),
        (any(finding.severity == "error" for finding in findings), "broken"),
        ("violation" in kinds, "not met"),
        (findings or (may_have_more and state.gaps("room")), "in doubt"),
        (
            isinstance(rule, DisruptionBudget)
            and _down(state, members) >= rule.max_unavailable > 0,
            "used up",
        ),
    )
    return next((word for applies, word in cases if applies), "holds")


def _down(state: ClusterState, members: Iterable[str]) -> int:
    known = filter(None, map(state.resources.get, members))
    return sum(is_unavailable(Member(state, each)) for each in known)


def _use(state: ClusterState, rule: Rule, members: Sequence[str]) -> str:
    if isinstance(rule, DisruptionBudget):
        return f"{_down(state, members):,} unavailable now"
    if isinstance(rule, Quota):
        placed = [each for each in map(state.resources.get, members) if each and each.host]
        used = {cls: sum(each.demand[cls] for each in placed) for cls in rule.limit}
        return f"{describe_all(used) or 'nothing'} in use"
    return ""
