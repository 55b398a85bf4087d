"""Gather the facts and fill in the templates."""

import base64
import functools
import hashlib
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from placement_sched.audit import audit
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource, fields
from placement_sched.model.lease_fields import instant
from placement_sched.model.naming import assigned, captions
from placement_sched.planning.plan import Plan, as_plan
from placement_sched.report import hosts
from placement_sched.report.activity import Activity
from placement_sched.report.losses import losses
from placement_sched.report.next_steps import next_steps
from placement_sched.report.preview import preview
from placement_sched.report.room import room_left
from placement_sched.report.rules import rule_rows
from placement_sched.report.timeline import timeline
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.units import format_amount
from placement_sched.support.wording import counted, listed, printable

# Every host and resource is on the page. Any other list stops at one of these, and says so.
MOST_ROWS, MOST_LONG_ROWS, MOST_ACTIONS = 1000, 250, 20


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
) -> str:
    """Return the page as text, with `notes` among its findings.

    `lose`, `by` and `time_limit` are those of `planning.resilience`.
    """
    return render_page(
        scheduler,
        plan=plan,
        title=title,
        notes=notes,
        lose=lose,
        by=by,
        time_limit=time_limit,
        now=now,
    )


def render_page(
    scheduler: Scheduler,
    *,
    plan: Plan | Mapping[str, Any] | None = None,
    title: str = "Cluster",
    notes: Iterable[str] = (),
    lose: int = 1,
    by: str | None = None,
    time_limit: float = 20,
    now: datetime | None = None,
    activity: Activity | None = None,
    banners: Sequence[str] = (),
) -> str:
    """Do as `render_report` does, with what only our own command and service have to add.

    `banners` stand above everything else, such as that the cluster is only a supposed one.
    """
    fields.expect(scheduler, Scheduler)
    plan = None if plan is None else as_plan(plan)
    scheduler = scheduler.fork()  # every section is about the same moment
    state = scheduler.manager.session.state
    now = state.clock.now() if now is None else fields.argument("now", instant, now)
    classes, findings = hosts.classes_of(state), audit(scheduler.manager)
    rows, script = hosts.host_rows(state, classes), _read("page.js")
    checked = losses(scheduler, state, lose, by, time_limit)
    # Room can be kept only for a loss that the cluster survives now.
    survive = lose if checked.result.status == "safe" else 0
    room = room_left(scheduler, survive, by, time_limit / 4)
    return (
        _environment(state.resources, {row.view.name: row.anchor for row in rows})
        .get_template("page.html")
        .render(
            title=title,
            now=now,
            activity=activity,
            banners=banners,
            classes=classes,
            totals=hosts.totals(state, classes),
            hosts=rows,
            shared=hosts.shared_rows(rows),
            resources=list(state.resources.values()),
            findings=findings,
            notes=_notes(state, [notes] if isinstance(notes, str) else notes),
            rules=rule_rows(state, findings),
            losses=checked,
            room=room,
            steps=list(next_steps(findings, checked, room, rows, captions(state.resources))),
            preview=None if plan is None else preview(plan, scheduler, state, classes),
            leases=len(state.holds.leases),
            timeline=timeline(state.holds.leases.values(), now, MOST_ROWS),
            style=Markup(_read("page.css")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _notes(state: ClusterState, given: Iterable[str]) -> list[str]:
    """Return the notes and what the source says that it cannot see, each once."""
    caveats = state.settings.get("caveats")
    return list(dict.fromkeys((*given, *(caveats.value if caveats else ()))))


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
    return f"{text if is_name else text[:1].upper() + text[1:]}."


def _environment(known: Mapping[str, Resource], anchors: Mapping[str, str]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals.update(
        MOST_ROWS=MOST_ROWS,
        MOST_LONG_ROWS=MOST_LONG_ROWS,
        MOST_ACTIONS=MOST_ACTIONS,
        anchors=anchors,
        columns=hosts.columns,
        amount=functools.lru_cache(format_amount),
        remarks=hosts.remarks,
    )
    environment.filters.update(
        caption=captions(known),
        sentence=functools.partial(_sentence, names=known.keys() | anchors.keys()),
        assigned=assigned,
        counted=counted,
        listed=listed,
        number="{:,}".format,
        # For CSS, where 0 to 1 is the length of a bar.
        part=lambda share: f"{min(max(share, 0), 1):.3f}".rstrip("0").rstrip("."),
        moment=lambda time: f"{time.astimezone(UTC):%d %b %Y, %H:%M}".lstrip("0"),
    )
    return environment
