"""Run every check."""

from oslo_config import cfg

from placement_sched.audit import ha, present, rules
from placement_sched.audit.findings import Finding
from placement_sched.cluster.host_manager import HostManager, build_state
from placement_sched.conf import prepared
from placement_sched.model import Cluster
from placement_sched.scheduling.configured_chain import build_chain
from placement_sched.scheduling.scheduler import Scheduler


def audit(
    subject: Cluster | HostManager | Scheduler, conf: cfg.ConfigOpts | None = None
) -> list[Finding]:
    """Every finding, errors first. A `Cluster` may hold conflicts that no manager would take.

    A scheduler's own filters are asked what is wrong; otherwise the configured ones are.
    """
    if isinstance(subject, Scheduler):
        state, chain = subject.manager.session.fork(), subject.selector.chain
    elif isinstance(subject, HostManager):
        state, chain = subject.session.fork(), build_chain(subject.conf, None, (), None)
    else:
        conf = prepared(conf)
        state, chain = build_state(subject, conf), build_chain(conf, None, (), None)
    findings = [*rules.findings(state, chain.filters), *present.findings(state, chain.filters)]
    findings += ha.findings(state)
    return sorted(findings, key=lambda finding: finding.severity != "error")
