"""`resilience`: whether the cluster survives any loss, and what would mend it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from placement_sched.cli import common, plans, terminal
from placement_sched.support.wording import counted, listed

if TYPE_CHECKING:
    from placement_sched.planning import Resilience

_MOST_FAILURES = 50


def register(commands: common.Commands) -> None:
    summary = "check that the cluster survives any loss of hosts"
    parser = common.add_command(commands, "resilience", summary, run)
    for flag, text in (
        ("--lose", "how many fail at once (default: 1)"),
        ("--survive", "the same as --lose"),
    ):
        parser.add_argument(flag, dest="lose", type=int, default=1, metavar="N", help=text)
    parser.add_argument(
        "--by", metavar="LABEL", help="lose all hosts that share this label's value, such as rack"
    )
    plans.add_time_limit(parser, 60)


def run(args: argparse.Namespace) -> int:
    from placement_sched.planning import resilience

    # Remedies are searched for as they are shown, and Ctrl-C must be able to end that too.
    with plans.planning(args) as scheduler:
        result = resilience(scheduler, args.lose, args.by, args.time_limit)
        if args.format == "json":
            common.emit_json(result.to_dict())
        else:
            _show(result, common.captioner(scheduler.manager))
            if result.failures:
                sys.stdout.flush()
                _show_remedies(result, has_gaps=bool(scheduler.manager.snapshot().gaps))
    return common.YES if result.status == "safe" else common.NO


def _show(result: Resilience, named: Callable[[str], str]) -> None:
    if result.failures:
        _show_failures(result, named)
    absorbed = result.decided - len(result.failures)
    summary = f"{result.status}: {absorbed:,} of {result.losses:,} possible losses can be absorbed"
    if result.status == "unknown" and result.losses and not result.decided:
        summary = f"unknown: none of {result.losses:,} possible losses could be decided"
    elif result.decided < result.losses:
        summary += f", {result.losses - result.decided:,} not decided"
    if result.manual:
        summary += f", but {counted(len(result.manual), 'resource')} must be started by hand"
    terminal.say(*terminal.notes(result.notes), summary)
    if result.status == "unknown":
        longer = "check again with a longer --time-limit"
        terminal.say_next(
            longer if result.cut_short else "see to what the notes name, and check again"
        )


def _show_failures(result: Resilience, named: Callable[[str], str]) -> None:
    shown = result.failures[:_MOST_FAILURES]
    rows = ((listed(f.lost), listed(map(named, f.stranded), 4) or "-", f.reason) for f in shown)
    terminal.table(("LOST", "STRANDED", "REASON"), rows)
    if more := len(result.failures) - len(shown):
        terminal.say(f"and {more:,} more; --format json lists all")
    terminal.say("")
    causes = ((c.kind, f"{c.losses:,}", listed(map(named, c.resources), 4)) for c in result.causes)
    terminal.table(("CAUSE", "LOSSES", "RESOURCES"), causes, right=["LOSSES"])
    terminal.say("")


def _show_remedies(result: Resilience, *, has_gaps: bool) -> None:
    if not (steps := result.remedies):
        advice = "nothing that was tried mends a loss; try a longer --time-limit, or --add-host"
        if all(cause.kind == "storage" for cause in result.causes):
            advice = "no move or rule mends that: the storage itself needs more copies or monitors"
        terminal.say_next(advice)
        return
    left = steps[-1].left
    outcome = f"only {left:,} would still be fatal" if left else "no loss is fatal"
    outcome += ", as far as the source shows" * has_gaps
    terminal.say(f"Next: do this. It was tried on a copy of the cluster, and then {outcome}.")
    for number, step in enumerate(steps, 1):
        terminal.say(f"  {number}. {step.text}", *(f"       {line}" for line in step.commands))
