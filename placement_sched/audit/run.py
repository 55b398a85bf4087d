"""Run every check."""

from oslo_config import cfg

from placement_sched.audit import present, rules
from placement_sched.audit.findings import Finding
from placement_sched.cluster.host_manager import HostManager, build_state
from placement_sched.conf import prepared
from placement_sched.model import Cluster


def audit(subject: Cluster | HostManager, conf: cfg.ConfigOpts | None = None) -> list[Finding]:
    """Every finding, errors first. A `Cluster` may hold conflicts that no manager would take."""
    if isinstance(subject, HostManager):
        state = subject.session.fork()
    else:
        state = build_state(subject, prepared(conf))
    findings = [*rules.findings(state), *present.findings(state)]
    return sorted(findings, key=lambda finding: finding.severity != "error")
