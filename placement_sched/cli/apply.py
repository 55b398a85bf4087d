"""`apply`: rehearse a plan, or carry it out."""

from __future__ import annotations

import argparse
import os
from collections import Counter
from operator import itemgetter
from typing import TYPE_CHECKING

from placement_sched.cli import common, terminal
from placement_sched.exceptions import InvalidInput

if TYPE_CHECKING:
    from placement_sched.drivers import BaseDriver
    from placement_sched.planning.execution.result import ApplyResult

_EXIT_CODES = {"complete": common.YES, "failed": common.FAILED}


def register(commands: common.Commands) -> None:
    parser = common.add_command(
        commands, "apply", "carry out a plan; a dry run unless --execute is given", run
    )
    parser.add_argument("plan", metavar="PLAN", help="a plan, as '--format json' prints it")
    parser.add_argument("--execute", action="store_true", help="really make the moves")
    parser.add_argument(
        "--reverse", action="store_true", help="reopen the emptied hosts and move everything back"
    )
    parser.add_argument("--driver", metavar="NAME", help="instead of the configured driver")
    parser.add_argument(
        "--max-parallel", metavar="N", type=int, help="the most moves under way at once"
    )
    common.add_save(parser)


def run(args: argparse.Namespace) -> int:
    from placement_sched.cluster.state import cluster_of
    from placement_sched.planning.execution.apply import Execution
    from placement_sched.planning.plan import load_plan
    from placement_sched.scheduling.scheduler import Scheduler
    from placement_sched.sources.routing import save_cluster

    _check_save(args)
    plan, driver = load_plan(args.plan), _driver(args)
    with common.open_manager(args, writes=args.execute) as manager:
        execution = Execution(
            plan,
            Scheduler(manager),
            driver,
            dry_run=not args.execute,
            reverse=args.reverse,
            max_parallel=args.max_parallel,
            on_move=(lambda outcome: terminal.complain(str(outcome))) if args.execute else None,
            checkpoint=lambda: common.save(args, manager),
        )
        if args.execute:
            common.save(args, manager)  # a path that cannot be written shows before any move
        try:
            execution.run()
        finally:
            try:
                if args.execute:
                    common.save(args, manager)
                elif args.save:
                    save_cluster(cluster_of(execution.state.items()), args.save, args.conf)
            finally:
                _show(args, execution.result())
    return _EXIT_CODES.get(execution.result().status, common.NO)


def _check_save(args: argparse.Namespace) -> None:
    from placement_sched.sources.routing import scheme_of

    def overwrites(path: str) -> bool:
        return os.path.realpath(path) == os.path.realpath(str(args.save))

    if not args.save:
        return
    if scheme_of(args.save):
        raise InvalidInput("--save takes a file; to record moves in a store, give it as CLUSTER")
    if overwrites(args.plan):
        raise InvalidInput(f"--save would overwrite the plan, {args.plan}")
    if overwrites(args.cluster) and not args.execute:
        # The real run would then find every move made, and make none.
        raise InvalidInput(
            f"a dry run cannot --save over {args.cluster}; add --execute, or name another file"
        )


def _driver(args: argparse.Namespace) -> BaseDriver | None:
    from placement_sched.conf import option
    from placement_sched.drivers import load_driver
    from placement_sched.drivers.opts import GROUP, OPTS
    from placement_sched.sources.routing import is_store, scheme_of

    args.conf.register_opts(OPTS, group=GROUP)
    name = args.driver or option(args.conf, "driver", GROUP)
    has_command = option(args.conf, "move_command", GROUP)
    if not name and scheme_of(args.cluster) and not is_store(args.cluster):
        name = "proxmox"
    if has_command or (name and name != "command"):
        return load_driver(name or "command", args.conf, cluster=args.cluster)
    if args.execute:
        raise InvalidInput(
            f"--execute needs a driver: set move_command or driver under [{GROUP}] "
            "in the --config-file, or give a Proxmox URL as CLUSTER"
        )
    return None


def _show(args: argparse.Namespace, result: ApplyResult) -> None:
    from placement_sched.sources.routing import scheme_of

    if args.format == "json":
        common.emit_json(result.to_dict())
        return
    if result.moves:
        keys = ("wave", "resource", "source", "target", "mode", "status")
        rows = map(itemgetter(*keys), (outcome.to_dict() for outcome in result.moves))
        terminal.table([key.upper() for key in keys], rows)
        terminal.say("")
    counts = Counter(outcome.status for outcome in result.moves)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "no moves"
    lines = [f"{'Dry run' if result.dry_run else 'Run'} {result.status}: {tally}."]
    lines += [str(outcome) for outcome in result.moves if outcome.detail] or [result.reason]
    if result.status == "blocked":
        lines.append("If the cluster has changed since the plan was made, plan again.")
    elif counts["unknown"] or counts["moving"]:
        lines.append("What may still arrive is charged at both ends. Run this again to settle it.")
    elif counts["ready"]:
        lines.append("Nothing was moved. Add --execute to carry it out.")
    if counts["moved"] and not args.save and not scheme_of(args.cluster):
        lines.append(f"{args.cluster} does not show these moves, because --save was not given.")
    terminal.say(*filter(None, lines))
