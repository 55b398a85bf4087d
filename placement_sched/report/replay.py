"""Replays of one workload, side by side on one HTML page."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from placement_sched.replay import Replay, Workload
from placement_sched.support.units import describe_all
from placement_sched.support.wording import printable

MOST_SIZES = 30
_CHARTS = {"refused": "Requests refused so far", "hosts": "Hosts in use", "evenness": "Evenness"}


def render_replays(runs: Sequence[Replay], workload: Workload, title: str) -> str:
    """Return the page as text. It has no script, and fetches nothing."""
    files = resources.files(__package__)
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    asked = {size.demand: size.asked for run in runs for size in run.refused_by_size}
    by_size = [{size.demand: size.refused for size in run.refused_by_size} for run in runs]
    sizes = sorted(asked, key=lambda size: -max(counts.get(size, 0) for counts in by_size))
    first, last = runs[0].timeline[0].time, runs[0].timeline[-1].time
    return environment.from_string(files.joinpath("replay.html").read_text("utf-8")).render(
        title=title,
        style=Markup(files.joinpath("page.css").read_text("utf-8")),
        runs=runs,
        requests=len(workload),
        span=[_moment(time, workload.has_dates) for time in (first, last)],
        charts=[_chart(runs, key, heading) for key, heading in _CHARTS.items()],
        causes=list(dict.fromkeys(cause for run in runs for cause in run.refused_by_cause)),
        sizes=[
            (describe_all(size), asked[size], [counts.get(size, 0) for counts in by_size])
            for size in sizes[:MOST_SIZES]
        ],
        more_sizes=len(sizes[MOST_SIZES:]),
    )


def _moment(time: float, is_date: bool) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC" if is_date else f"{time:,g} s"


def _chart(runs: Sequence[Replay], key: str, heading: str) -> dict[str, Any]:
    """Each run's line, in a square of 100 by 100."""
    series = [[getattr(sample, key) for sample in run.timeline] for run in runs]
    top = 1 if key == "evenness" else max(1, *map(max, series))
    lines = []
    for values in series:
        values = values * 2 if len(values) == 1 else values
        step = 100 / (len(values) - 1)
        lines.append(
            " ".join(f"{n * step:.1f},{100 - 100 * v / top:.1f}" for n, v in enumerate(values))
        )
    return {"heading": heading, "top": top, "lines": lines}
