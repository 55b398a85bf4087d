"""What to do next, the most urgent first."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from placement_sched.audit import Finding
from placement_sched.audit.remedies import remedy_for
from placement_sched.model.naming import captions
from placement_sched.report.activity import Activity
from placement_sched.report.hosts import HostRow
from placement_sched.report.preview import Preview
from placement_sched.report.survey import Survey
from placement_sched.report.verdict import Trust
from placement_sched.support.wording import counted

# A nearly full host is worth relieving if another is filled no further than this.
_ROOMY = 0.6
_HARMS = {
    "quorum": "end the quorum",
    "storage": "stop the shared storage",
    "overload": "overload a host with {}",
}
_HINDRANCES = {"waiting": "the controller is holding back", "failed": "the last round failed"}


class NextStep(NamedTuple):
    """A problem, what mends it, and the section of the page that says more."""

    problem: str
    remedy: str
    section: str


def next_steps(
    survey: Survey,
    trust: Trust,
    hosts: Sequence[HostRow],
    plan: Preview | None,
    activity: Activity | None,
) -> Iterator[NextStep]:
    if trust.is_stale:
        remedy = "read the cluster again before you rely on this page"
        yield NextStep(f"the data is {trust.age_in_words} old", remedy, "overview")
    if activity:
        yield from _for_controller(activity)
    if plan:
        yield from _for_plan(plan, survey)
    if not hosts:
        yield NextStep("the cluster has no hosts", "check that this is the right source", "hosts")
    errors: dict[str, list[Finding]] = {}
    for finding in survey.findings:
        if finding.severity == "error":
            errors.setdefault(remedy_for(finding), []).append(finding)
    for remedy, found in errors.items():
        more = f" (and {counted(len(found) - 1, 'more error')})" if len(found) > 1 else ""
        yield NextStep(f"{found[0].message}{more}", remedy, "rules")
    yield from _for_losses(survey, is_served=activity is not None)
    if survey.room.is_full:
        remedy = "add hosts: 'headroom --want N' says how many"
        yield NextStep("none of the usual sizes fits any more", remedy, "hosts")
    if not errors:
        yield from _relief(hosts)
    if trust.caveats:
        problem = f"the data has {counted(len(trust.caveats), 'caveat')}"
        yield NextStep(problem, "the verdict does not cover what is left out", "rules")


def _for_controller(activity: Activity) -> Iterator[NextStep]:
    if count := activity.awaiting:
        problem = f"{counted(count, 'move')} {'awaits' if count == 1 else 'await'} approval"
        yield NextStep(problem, "answer under Controller", "activity")
    elif activity.suggestions:
        problem = f"the controller advises {counted(len(activity.suggestions), 'move')}"
        yield NextStep(problem, "it makes none without --approve or --execute", "activity")
    elif activity.paused:
        yield NextStep("the controller is paused", "it repairs nothing until resumed", "activity")
    elif activity.last_round and (problem := _HINDRANCES.get(activity.status, "")):
        yield NextStep(problem, activity.last_round.reason, "activity")


def _for_plan(plan: Preview, survey: Survey) -> Iterator[NextStep]:
    if plan.is_stale and plan.plan.status == "complete":
        yield NextStep("the plan no longer fits", "make a new one", "plan")
    elif plan.after:
        known = {failure.lost for failure in survey.losses.result.failures}
        if new := sum(each.lost not in known for each in plan.after.losses.result.failures):
            problem = f"the plan makes {new:,} {'loss' if new == 1 else 'losses'} fatal"
            yield NextStep(problem, "make room first, or accept that risk", "plan")


def _for_losses(survey: Survey, *, is_served: bool) -> Iterator[NextStep]:
    result = survey.losses.result
    for cause in result.causes:
        share = f"{cause.losses:,} of {result.losses:,} possible losses"
        names = ", ".join(map(captions(survey.state.resources), cause.resources))
        names = names if len(cause.resources) <= 3 else counted(len(cause.resources), "resource")
        what = _HARMS.get(cause.kind, "strand {}").format(names)
        yield NextStep(f"{share} would {what}", cause.remedy, "losses")
    if result.status == "unknown":
        remedy = next(iter(result.notes), "see Resilience for what is missing")
        if result.cut_short:
            more = "run 'resilience', which" if is_served else "a higher --time-limit"
            remedy = f"the time ran out: {more} gives the check longer"
        yield NextStep("it is not proved that the cluster survives a loss", remedy, "losses")
    if result.manual:
        yield NextStep(
            f"nothing restarts {counted(len(result.manual), 'resource')}",
            "put them under HA, or mark those that need not come back as expendable",
            "losses",
        )


def _relief(hosts: Sequence[HostRow]) -> Iterator[NextStep]:
    online = {row.view.name: row.fullest for row in hosts if row.view.state == "online"}
    full = [name for name, meter in online.items() if meter and meter.level]
    if full and any(meter and meter.share <= _ROOMY for meter in online.values()):
        names = ", ".join(full) if len(full) <= 3 else counted(len(full), "host")
        problem = f"{names} {'is' if len(full) == 1 else 'are'} nearly full"
        yield NextStep(problem, "run 'rebalance' to plan moves that even out the load", "hosts")
