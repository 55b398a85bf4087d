"""Run every check."""

from oslo_config import cfg

from placement_sched.audit import ha, present, rules
from placement_sched.audit.findings import Finding
from placement_sched.cluster.host_manager import HostManager, build_state
from placement_sched.conf import prepared
from placement_sched.model import Cluster
from placement_sched.scheduling.configured_chain import build_chain, with_rule_filters
from placement_sched.scheduling.scheduler import Scheduler


def audit(
    subject: Cluster | HostManager | Scheduler, conf: cfg.ConfigOpts | None = None
) -> list[Finding]:
    """Every finding, errors first. A `Cluster` may hold conflicts that no manager would take.

    A scheduler's own filters are asked what is wrong; otherwise the configured ones are.
    """
    if isinstance(subject, Scheduler):
        state, chain = subject.manager.session.fork(), subject.selector.chain
    else:
        if isinstance(subject, HostManager):
            state, conf = subject.session.fork(), subject.conf
        else:
            conf = prepared(conf)
            state = build_state(subject, conf)
        chain = with_rule_filters(build_chain(conf, None, (), None), conf, state.index.kinds)
    findings = [*rules.findings(state, chain.filters), *present.findings(state, chain.filters)]
    findings += ha.findings(state)
    return sorted(findings, key=lambda finding: finding.severity != "error")
