"""`report`: the cluster as one HTML page."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
from collections.abc import Iterator

from placement_sched.cli import common, terminal
from placement_sched.support.wording import redacted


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
    from placement_sched.scheduling.scheduler import Scheduler
    from placement_sched.support.textfile import write_text

    plan = load_plan(args.plan) if args.plan else None
    with _warnings() as notes, common.open_manager(args) as manager:
        supposed = [args.supposing, args.shortfall]
        page = render_page(
            Scheduler(manager),
            plan=plan,
            title=args.title or _title(args.cluster),
            notes=notes,
            lose=args.lose,
            by=args.by,
            time_limit=args.time_limit,
            banners=[f"What if: {line}." for line in supposed if line],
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


def _title(source: str) -> str:
    """Return the source's name without user, query or folder, since pages get passed around."""
    from placement_sched.drivers.routing import scheme_of

    if not scheme_of(source):
        return os.path.basename(os.path.abspath(source))
    place = redacted(source).partition("://")[2].rpartition("@")[2].partition("?")[0]
    return os.path.basename(place) if place.startswith("/") else place.rstrip("/")
