"""`maintain`: take hosts through maintenance in turn."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from placement_sched.cli import acting, common, plans, terminal
from placement_sched.exceptions import InvalidInput
from placement_sched.support.wording import counted, listed

if TYPE_CHECKING:
    from placement_sched.control import MaintenanceResult

_HOOKS = {
    "run": "what to run for each host once it is empty; {host} stands for its name",
    "health": "repeated after that until it exits with 0; 'true' if there is nothing to wait for",
    "close": "puts {host} into the cluster's own maintenance mode, in place of the driver",
    "reopen": "takes it out of that mode again",
}


def register(commands: common.Commands) -> None:
    summary = "take hosts through maintenance in turn"
    parser = common.add_command(commands, "maintain", summary, run, what_if=False)
    parser.add_argument("hosts", metavar="HOST", nargs="*", help="in the order to take them in")
    parser.add_argument(
        "--all", action="store_true", help="every host that is up, in order of name"
    )
    for name, text in _HOOKS.items():
        # `args.run` is the function that runs the command.
        parser.add_argument(f"--{name}", metavar="COMMAND", dest=f"{name}_hook", help=text)
    parser.add_argument(
        "--execute", action="store_true", help="really do it; without this, only show the schedule"
    )
    parser.add_argument(
        "--batch", metavar="N", type=int, default=1, help="the most hosts that are down together"
    )
    parser.add_argument(
        "--no-restarts", action="store_true", help="what cannot move live counts as stranded"
    )
    parser.add_argument(
        "--stop-stranded",
        action="store_true",
        help="stop what cannot leave a host, and start it again afterwards",
    )
    plans.add_survive_flags(parser, None, "while a batch is down, the other hosts must survive")
    parser.add_argument(
        "--journal", metavar="FILE", help="where progress is kept, instead of ~/.local/state"
    )
    parser.add_argument(
        "--abort",
        action="store_true",
        help="give up an unfinished run, and put back what it changed",
    )
    acting.add_driver(parser)
    common.add_save(parser)


def run(args: argparse.Namespace) -> int:
    from placement_sched.acting.maintenance.journal import Journal
    from placement_sched.acting.maintenance.run import MaintenanceRun
    from placement_sched.scheduling.scheduler import Scheduler

    if args.hosts and args.all:
        raise InvalidInput("name the hosts, or give --all, but not both")
    if not (args.hosts or args.all or args.abort):
        raise InvalidInput("name the hosts, or give --all")
    if args.save and not args.execute:
        raise InvalidInput("--save needs --execute: a schedule changes nothing")
    acting.check_save(args)
    driver = acting.driver_for(args)
    journal, hosts = _journal(args, driver), args.hosts
    if not (hosts or args.all) and (unfinished := Journal.read(journal)):
        hosts = unfinished.hosts
    with acting.open_to_act(args, driver) as (manager, lock):

        def save() -> None:
            if args.save:
                common.save_as(args, maintenance.snapshot(), args.save)

        maintenance = MaintenanceRun(
            Scheduler(manager),
            driver,
            hosts or None,
            {name: getattr(args, f"{name}_hook") for name in _HOOKS},
            execute=args.execute,
            batch=args.batch,
            restarts=not args.no_restarts,
            stop_stranded=args.stop_stranded,
            survive=args.survive,
            by=args.by,
            journal=journal,
            abort=args.abort,
            on_step=terminal.complain,
            checkpoint=save,
            source=args.cluster,
        )
        has_ended = False
        try:
            maintenance.run(lock)
            has_ended = True
        finally:
            result = maintenance.result()
            # An error before the schedule was made speaks for itself.
            if result.batches or has_ended:
                _show(args, result, common.captioner(manager), journal)
    return acting.exit_code(result.status)


def _journal(args: argparse.Namespace, driver: object) -> Path:
    """Return the journal's path. Each cluster has one, so a repeated command goes on from it."""
    from placement_sched.acting.maintenance.journal import default_path

    if args.journal:
        if any(
            path and common.same_place(path, args.journal) for path in (args.cluster, args.save)
        ):
            raise InvalidInput(f"--journal needs a file of its own, not {args.journal}")
        return Path(args.journal)
    return default_path(args.cluster, driver, create=args.execute)


def _show(
    args: argparse.Namespace,
    result: MaintenanceResult,
    caption: Callable[[str], str],
    journal: Path,
) -> None:
    if args.format == "json":
        common.emit_json(result.to_dict())
        return
    rows = (
        (n, listed(b.hosts), len(b.moves), len(b.restarted), len(b.stopped), b.status)
        for n, b in enumerate(result.batches, 1)
    )
    numbers = ("BATCH", "MOVES", "RESTARTS", "STOPS")
    terminal.table(("BATCH", "HOSTS", *numbers[1:], "STATUS"), rows, right=numbers)
    lines = [""]
    for batch in result.batches:
        hosts = listed(batch.hosts)
        if batch.status == "blocked":
            lines.append(f"{hosts}: {batch.reason}")
            continue
        for ids, what in (
            (batch.restarted, "restarted on the way out and on the way home"),
            (batch.stopped, "stopped until it is back"),
        ):
            if ids:
                lines.append(f"Downtime with {hosts}, {what}: {', '.join(map(caption, ids))}")
        if fatal := batch.becomes_fatal:
            more = f", and {len(fatal) - 1} more" * (len(fatal) > 1)
            lines.append(f"While {hosts} is down, {fatal[0]}{more}")
    if result.left_out:
        lines.append(f"Left out, as the cluster does not show it up: {listed(result.left_out)}")
    hosts_done = sum(len(batch.hosts) for batch in result.batches if batch.status == "done")
    total = counted(sum(len(batch.hosts) for batch in result.batches), "host")
    if result.dry_run or result.status == "blocked":
        lines.append(f"Schedule {result.status}: {total}. Nothing was changed.")
    elif args.abort:
        lines.append(f"Abort {result.status}.")
    else:
        lines.append(f"Maintenance {result.status}: {hosts_done:,} of {total} done.")
    if result.reason and result.reason not in lines:
        lines.append(result.reason)
    terminal.say(*lines)
    _advise(args, result, journal)


def _advise(args: argparse.Namespace, result: MaintenanceResult, journal: Path) -> None:
    would_stop = any(batch.stopped for batch in result.batches)
    if result.status == "blocked" and would_stop and not args.stop_stranded:
        terminal.say_next(
            "make room or lift the pin, or add --stop-stranded to accept the downtime"
        )
    elif result.status == "partial":
        terminal.say_next("'check' says what is in their way, and 'repair' plans their return")
    elif result.dry_run and result.status == "complete":
        terminal.say_next("add --execute to carry it out")
    elif result.status in ("failed", "interrupted") and journal.exists():
        step = "run this again to go on, or with --abort to give up"
        terminal.say(f"Next: {step}. The journal is {journal}")  # no full stop after a path
