"""What to do next, the most urgent first."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from placement_sched.audit import Finding
from placement_sched.audit.remedies import remedy_for
from placement_sched.report.hosts import HostRow
from placement_sched.report.losses import Losses
from placement_sched.report.room import RoomLeft
from placement_sched.support.wording import counted, listed

# A nearly full host is worth relieving if another is filled no further than this.
_ROOMY = 0.6
_HARMS = {
    "quorum": "end the quorum",
    "storage": "stop the shared storage",
    "overload": "overload a host with {}",
}


class NextStep(NamedTuple):
    """A problem, what mends it, and the section of the page that says more."""

    problem: str
    remedy: str
    section: str


def next_steps(
    findings: Sequence[Finding],
    losses: Losses,
    room: RoomLeft,
    hosts: Sequence[HostRow],
    caption: Callable[[str], str],
) -> Iterator[NextStep]:
    errors: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.severity == "error":
            errors.setdefault(remedy_for(finding), []).append(finding)
    for remedy, found in errors.items():
        more = f" (and {counted(len(found) - 1, 'more error')})" if len(found) > 1 else ""
        yield NextStep(f"{found[0].message}{more}", remedy, "rules")
    result = losses.result
    for cause in result.causes:
        share = f"{cause.losses:,} of {result.losses:,} possible losses"
        names = listed(map(caption, cause.resources), 3)
        what = _HARMS.get(cause.kind, "strand {}").format(names)
        yield NextStep(f"{share} would {what}", cause.remedy, "losses")
    if result.status == "unknown":
        remedy = next(iter(result.notes), "see Resilience for what is missing").rstrip(".")
        if result.cut_short:
            remedy = "give the check more time, with --time-limit"
        yield NextStep("it is not proved that the cluster survives a loss", remedy, "losses")
    if result.manual:
        yield NextStep(
            f"nothing restarts {counted(len(result.manual), 'resource')}",
            "put them under HA, or mark those that need not come back as expendable",
            "losses",
        )
    if room.is_full:
        remedy = "add hosts: 'headroom --want N' says how many"
        yield NextStep("none of the usual sizes fits any more", remedy, "hosts")
    if not errors:
        yield from _relief(hosts)


def _relief(hosts: Sequence[HostRow]) -> Iterator[NextStep]:
    online = {row.view.name: row.fullest for row in hosts if row.view.state == "online"}
    full = [name for name, meter in online.items() if meter and meter.level]
    if full and any(meter and meter.share <= _ROOMY for meter in online.values()):
        problem = f"{listed(full, 3)} {'is' if len(full) == 1 else 'are'} nearly full"
        yield NextStep(problem, "run 'rebalance' to plan moves that even out the load", "hosts")
