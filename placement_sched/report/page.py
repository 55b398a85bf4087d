"""Gather the facts and fill in the templates."""

import base64
import functools
import hashlib
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from importlib import resources
from typing import Any, ClassVar
from urllib.parse import quote

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup

from placement_sched.acting.claims import is_claim
from placement_sched.cluster.state import ClusterState
from placement_sched.model import fields
from placement_sched.model.lease_fields import instant
from placement_sched.model.naming import assigned, captions
from placement_sched.planning import Failover
from placement_sched.planning.plan import Plan, as_plan
from placement_sched.report import hosts, resource_rows
from placement_sched.report.activity import Activity
from placement_sched.report.next_steps import next_steps
from placement_sched.report.preview import Preview, manner, preview
from placement_sched.report.rules import rule_rows, rules_by_member
from placement_sched.report.source import last_report
from placement_sched.report.survey import Survey
from placement_sched.report.timeline import timeline
from placement_sched.report.verdict import STALE_AFTER, Trust, verdict
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.shares import percent
from placement_sched.support.units import format_amount
from placement_sched.support.wording import counted, printable

# Failed losses and leases stop here. Every other list is whole, though its end may be folded.
MOST_ROWS = 1000


def render_report(
    scheduler: Scheduler,
    *,
    plan: Plan | Mapping[str, Any] | None = None,
    title: str = "Cluster",
    notes: Iterable[str] = (),
    lose: int = 1,
    by: str | None = None,
    time_limit: float = 20,
    now: datetime | None = None,
    data_time: datetime | None = None,
) -> str:
    """Return the page as text. `notes` are caveats on the data, which is from `data_time`.

    `lose`, `by` and `time_limit` are those of `planning.resilience`.
    """
    plan = None if plan is None else as_plan(plan)
    survey = Survey(fields.expect(scheduler, Scheduler).fork(), lose, by, time_limit)
    return render_page(
        survey,
        title,
        notes=[notes] if isinstance(notes, str) else notes,
        now=None if now is None else fields.argument("now", instant, now),
        data_time=None if data_time is None else fields.argument("data_time", instant, data_time),
        plan=None if plan is None else preview(plan, survey),
    )


def render_page(
    survey: Survey,
    title: str,
    *,
    notes: Iterable[str] = (),
    now: datetime | None = None,
    data_time: datetime | None = None,
    stale_after: timedelta = STALE_AFTER,
    plan: Preview | None = None,
    loss: Failover | None = None,
    problem: str = "",
    activity: Activity | None = None,
    banners: Sequence[str] = (),
) -> str:
    """Do as `render_report` does, with what only our own command and service have to add.

    `banners` stand above everything else, such as that the cluster is only a supposed one.
    With `activity` it is the service's page, which has buttons and keeps itself fresh.
    There, `problem` says why a question has neither a `plan` nor a `loss` as its answer.
    """
    state = survey.state
    now = now or state.clock.now()
    data_time = data_time or last_report(state) or now
    trust = Trust(now - data_time, stale_after, _caveats(survey, notes))
    classes, rules = hosts.classes_of(state), rule_rows(state, survey.findings)
    rows = hosts.host_rows(state, classes)
    script = _read("page.js") + (_read("live.js") if activity else "")
    return (
        _environment(state)
        .get_template("page.html")
        .render(
            title=title,
            data_time=data_time,
            now=now,
            trust=trust,
            verdict=functools.partial(verdict, trust=trust),
            survey=survey,
            findings=survey.findings,
            losses=survey.losses,
            room=survey.room,
            steps=list(next_steps(survey, trust, rows, plan, activity)),
            activity=activity,
            banners=banners,
            totals=hosts.totals(state, classes),
            hosts=rows,
            shared=hosts.shared_rows(rows),
            resources=state.resources,
            rules=rules,
            rules_of=rules_by_member(rules),
            preview=plan,
            loss=loss,
            problem=problem,
            leases=len(state.holds.leases),
            timeline=timeline(state.holds.leases.values(), now, MOST_ROWS),
            style=Markup(_read("page.css")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _caveats(survey: Survey, notes: Iterable[str]) -> list[str]:
    """Return the notes and the source's own remarks, each once, and unless it is a finding."""
    own = survey.state.settings.get("caveats")
    every = (*notes, *(own.value if own else ()), *(g.text for g in survey.state.gaps("data")))
    found = {finding.message for finding in survey.findings}
    return [text for text in dict.fromkeys(every) if text not in found]


def _read(name: str) -> str:
    """Return one of our files without its indentation, which every row would repeat."""
    text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    return re.sub(r"^ +", "", text, flags=re.MULTILINE)


def _shown(value: object) -> object:
    """Spell out control characters, which could reorder or hide the text around a name."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _sentence(text: str, names: Container[str]) -> str:
    """Add a capital and a full stop. A name at the start keeps its spelling."""
    is_name = text.partition(" ")[0].rstrip(",:") in names
    return f"{text if is_name else text[:1].upper() + text[1:]}".removesuffix(".") + "."


class _Compiled(jinja2.BytecodeCache):
    """Keeps the templates' code, since compiling takes far longer than a small cluster's page."""

    _code: ClassVar[dict[str, bytes]] = {}

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.bytecode_from_string(self._code.get(bucket.key, b""))

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._code[bucket.key] = bucket.bytecode_to_string()


def _environment(state: ClusterState) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        bytecode_cache=_Compiled(),
    )
    known = state.ledger.accounts.keys()
    environment.globals.update(
        MOST_ROWS=MOST_ROWS,
        host_names=known,
        amount=functools.lru_cache(format_amount),
        columns=resource_rows.columns,
        remarks=resource_rows.remarks,
        ha_state=resource_rows.ha_state,
        manner=functools.partial(manner, state),
    )
    environment.filters.update(
        # An id for an element, which stays the same from one page to the next.
        anchor=lambda name: quote(name, safe="", errors="backslashreplace"),
        caption=captions(state.resources),
        sentence=functools.partial(_sentence, names=state.resources.keys() | known),
        assigned=assigned,
        counted=counted,
        natural=functools.partial(sorted, key=hosts.natural),
        number="{:,}".format,
        percent=percent,
        # For CSS, where 0 to 1 is the length of a bar.
        part=lambda share: f"{min(max(share, 0), 1):.3f}".rstrip("0").rstrip("."),
        moment=resource_rows.moment,
    )
    environment.tests["claim"] = is_claim
    return environment
