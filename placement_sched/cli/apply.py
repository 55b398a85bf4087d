"""`apply`: rehearse a plan, or carry it out."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from placement_sched.cli import acting, common, terminal

if TYPE_CHECKING:
    from placement_sched.planning import ApplyResult


def register(commands: common.Commands) -> None:
    summary = "carry out a plan; a dry run unless --execute is given"
    parser = common.add_command(commands, "apply", summary, run, what_if=False)
    parser.add_argument("plan", metavar="PLAN", help="a plan, as '--format json' prints it")
    parser.add_argument("--execute", action="store_true", help="really make the moves")
    parser.add_argument(
        "--reverse", action="store_true", help="reopen the emptied hosts and move everything back"
    )
    parser.add_argument(
        "--release",
        action="store_true",
        help="first free the targets of moves with an unknown outcome, which you know to be over",
    )
    acting.add_driver(parser)
    parser.add_argument(
        "--max-parallel", metavar="N", type=int, help="the most moves under way at once"
    )
    common.add_save(parser)


def run(args: argparse.Namespace) -> int:
    from placement_sched.acting.execution.apply import Execution
    from placement_sched.acting.lock import objection_of
    from placement_sched.cli import cautions
    from placement_sched.planning.plan import load_plan
    from placement_sched.scheduling.scheduler import Scheduler

    acting.check_save(args)
    plan, driver = load_plan(args.plan), acting.driver_for(args)
    with acting.open_to_act(args, driver) as (manager, lock):

        def save() -> None:
            if args.save:
                common.save_as(args, execution.snapshot(), args.save)

        execution = Execution(
            plan,
            Scheduler(manager),
            driver,
            dry_run=not args.execute,
            reverse=args.reverse,
            max_parallel=args.max_parallel,
            on_move=(lambda outcome: terminal.complain(str(outcome))) if args.execute else None,
            checkpoint=save,
            objection=objection_of(lock),
            source=args.cluster,
        )
        if args.release:
            execution.release_open_moves()
        if args.execute:
            save()  # a path that cannot be written shows before any move
        try:
            execution.run()
        finally:
            try:
                save()
            finally:
                _show(args, execution.result(), common.captioner(manager))
        status = execution.result().status
        for name in execution.withheld:
            terminal.complain(
                f"the service leaves {name} empty until --reverse, or until it has seen that host "
                "go down or be filled again"
            )
        if args.execute and not args.reverse and status in ("complete", "partial"):
            terminal.warn(*cautions.on_open_hosts(manager, execution.left_open()))
    return acting.exit_code(status)


def _show(args: argparse.Namespace, result: ApplyResult, caption: Callable[[str], str]) -> None:
    from placement_sched.drivers.routing import scheme_of

    if args.format == "json":
        common.emit_json(result.to_dict())
        return
    if result.moves:
        rows = (
            (move.wave, caption(move.resource), move.source, move.target, move.mode, each.status)
            for each in result.moves
            for move in [each.move]
        )
        terminal.table(
            ("WAVE", "RESOURCE", "SOURCE", "TARGET", "MODE", "STATUS"), rows, right=["WAVE"]
        )
        terminal.say("")
    counts = Counter(outcome.status for outcome in result.moves)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "no moves"
    lines = [f"{'Dry run' if result.dry_run else 'Run'} {result.status}: {tally}."]
    lines += [str(outcome) for outcome in result.moves if outcome.detail] or [result.reason]
    if result.status == "blocked":
        lines.append("Next: if the cluster has changed since the plan was made, plan again.")
    elif counts["unknown"] or counts["moving"]:
        lines.append(
            "What may still arrive is charged at both ends. Run this again to settle it, "
            "with --release if you know that it stayed where it was."
        )
    elif counts["ready"]:
        lines.append("Nothing was moved. Next: add --execute to carry it out.")
    if counts["moved"] and not args.save and not scheme_of(args.cluster):
        lines.append(f"{args.cluster} does not show these moves, because --save was not given.")
    terminal.say(*filter(None, lines))
