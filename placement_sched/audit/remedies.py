"""What to do about each kind of finding."""

from collections.abc import Iterable

from placement_sched.audit.findings import Finding

_REPAIR = "run 'repair' to plan the moves that put this right"
_EDIT = "change or disable a rule that cannot hold"
_REMEDIES = {"violation": _REPAIR, "overload": _REPAIR, "conflict": _EDIT, "never-holds": _EDIT}


def remedies_for(findings: Iterable[Finding]) -> str:
    """Each distinct remedy once. One that another begins with is left out."""
    texts = dict.fromkeys(map(remedy_for, findings))
    return "; ".join(a for a in texts if not any(b != a and b.startswith(a) for b in texts))


def remedy_for(finding: Finding) -> str:
    if finding.kind == "gap":
        return "let the source show what is missing, then check again"
    if finding.kind == "failover":
        return "give the HA manager the rules that the findings name"
    if finding.kind == "no-effect":
        return "take the rule's filter out of disabled_filters, or disable the rule"
    if finding.kind == "violation" and not finding.rules:
        return f"{_REPAIR} (a host whose state is unknown must first come back, or be fenced)"
    return _REMEDIES.get(finding.kind, "put that right in the cluster itself, since no plan can")
