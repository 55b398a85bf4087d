"""What the rules that go by a host label have in common."""

from collections.abc import Iterable, Iterator

from placement_sched.filters import ClusterView, HostView, Member, Violation
from placement_sched.model import Rule
from placement_sched.model.naming import caption
from placement_sched.support.wording import listed, suggestion


def domain_name(host: HostView, across: str | None) -> str:
    """`rack a`, or the host's name."""
    return host.name if across is None else f"{across} {host.labels.get(across, '(none)')}"


def whereabouts(members: Iterable[Member]) -> str:
    return listed(f"{caption(m.resource)} on {m.host.name}" for m in members if m.host)


def cheapest_first(members: Iterable[Member]) -> list[Member]:
    """Those that move live before those that restart, and then those with less to copy."""
    return sorted(
        members, key=lambda m: (not m.resource.live_migration, m.resource.demand["memory"])
    )


def lacks_label(rule: Rule, across: str | None) -> str:
    return f"has no label {across!r}, which rule {rule.name!r} goes by"


def on_bare_hosts(rule: Rule, across: str | None, members: list[Member]) -> Iterator[Violation]:
    """The members whose hosts lack the label, and so cannot be shown to be in any domain."""
    if astray := [m for m in members if m.host and m.domain(across) is None]:
        message = f"rule {rule.name!r} needs hosts with the label {across!r}: {whereabouts(astray)}"
        yield Violation(message, [member.resource.id for member in astray], len(astray))


def label_flaws(
    rule: Rule, across: str | None, cluster: ClusterView, *, consequence: str, needed: bool
) -> Iterator[tuple[str, str]]:
    """Say so if hosts lack the label. If it is `needed` and none has it, the rule cannot hold."""
    hosts = cluster.hosts
    if across is None or not (bare := hosts.names[hosts.domains(across) == 0].tolist()):
        return
    title = f"rule {rule.name!r} goes by the label {across!r}"
    if len(bare) < len(hosts):
        yield "missing-data", f"{title}, which these hosts lack, so {consequence}: {listed(bare)}"
        return
    known = sorted({key for host in hosts.views(range(len(hosts))) for key in host.labels})
    kind = "never-holds" if needed else "missing-data"
    yield kind, f"{title}, which no host has{suggestion(across, known)}"
