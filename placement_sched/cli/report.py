"""`report`: the cluster as one HTML page."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
from collections.abc import Iterator

from placement_sched.cli import common, terminal


def register(commands: common.Commands) -> None:
    parser = common.add_command(commands, "report", "write a self-contained HTML report", run)
    parser.add_argument("--output", metavar="FILE", required=True, help="the page to write")
    parser.add_argument("--plan", metavar="PLAN", help="show this plan, with before and after")
    parser.add_argument("--title", help="the page's heading (default: the name of CLUSTER)")
    losses = parser.add_argument_group("resilience")
    losses.add_argument(
        "--lose", metavar="N", type=int, default=1, help="how many are lost at once"
    )
    losses.add_argument("--by", metavar="LABEL", help="lose hosts by this label, such as rack")
    losses.add_argument(
        "--time-limit",
        metavar="SECONDS",
        type=float,
        default=20,
        help="for the search (default: 20)",
    )


def run(args: argparse.Namespace) -> int:
    from placement_sched.planning import load_plan
    from placement_sched.report.page import render_page
    from placement_sched.report.preview import preview
    from placement_sched.report.source import name_of, written_at
    from placement_sched.report.survey import Survey
    from placement_sched.scheduling.scheduler import Scheduler
    from placement_sched.support.textfile import write_text

    plan = load_plan(args.plan) if args.plan else None
    written = written_at(args.cluster)
    with _warnings() as heard, common.open_manager(args) as manager:
        notes = list(heard)  # those of the reader, not of the planners
        survey = Survey(Scheduler(manager).fork(), args.lose, args.by, args.time_limit)
        page = render_page(
            survey,
            args.title or name_of(args.cluster),
            notes=notes,
            data_time=written,
            plan=None if plan is None else preview(plan, survey),
            banners=[f"What if: {line}." for line in (args.supposing, args.shortfall) if line],
        )
    write_text(args.output, page)
    if os.path.isfile(args.output) and not args.output.startswith("/dev/"):
        if args.format == "json":
            common.emit_json({"output": args.output, "bytes": len(page.encode())})
        else:
            terminal.say(f"Wrote {args.output}")
    return common.YES


@contextlib.contextmanager
def _warnings() -> Iterator[list[str]]:
    """Collect the warnings given meanwhile, for those who will see only the page."""
    heard: list[str] = []

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            heard.append(record.getMessage())

    logger, listener = logging.getLogger("placement_sched"), Listener(logging.WARNING)
    logger.addHandler(listener)
    try:
        yield heard
    finally:
        logger.removeHandler(listener)
