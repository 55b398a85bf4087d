"""`replay`: run a workload under several configurations, to choose between them."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

from placement_sched.cli import common, terminal
from placement_sched.exceptions import InvalidInput

if TYPE_CHECKING:
    from placement_sched.replay import Replay
    from placement_sched.scheduling.scheduler import Scheduler

_MOST_SIZES = 3


def register(commands: common.Commands) -> None:
    summary = "run a workload under each configuration, and compare"
    parser = common.add_command(commands, "replay", summary, run)
    parser.add_argument(
        "workload",
        metavar="WORKLOAD",
        help="a CSV or JSON Lines file with id, start, end, a column for each class, and label.KEY",
    )
    parser.add_argument(
        "--try",
        metavar="FILE",
        dest="trials",
        action="append",
        default=[],
        help="an ini file to try, on top of any --config-file; may be repeated",
    )
    parser.add_argument("--output", metavar="FILE", help="draw the runs on one HTML page")


def run(args: argparse.Namespace) -> int:
    from placement_sched.replay import load_workload, replay
    from placement_sched.report.replay import render_replays
    from placement_sched.support.textfile import write_text

    for path in (args.workload, *args.trials):
        if args.output and common.same_place(path, args.output):
            raise InvalidInput(f"--output would overwrite {path}; name another file")
    # All are built first, so that a mistake in the last file does not wait for the first run.
    schedulers, workload = _schedulers(args), load_workload(args.workload)
    runs = [replay(scheduler, workload, name=name) for name, scheduler in schedulers.items()]
    if args.output:
        write_text(args.output, render_replays(runs, workload, os.path.basename(args.workload)))
    if args.format == "json":
        common.emit_json({"runs": [each.to_dict() for each in runs]})
    else:
        _show(runs)
        if args.output:
            terminal.say(f"Wrote {args.output}")
    return common.YES


def _schedulers(args: argparse.Namespace) -> dict[str, Scheduler]:
    """Return a scheduler for each `--try`, by its file's name, or by its path if names clash."""
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.cluster.site_overlay import site_path, with_site
    from placement_sched.conf import load_config
    from placement_sched.scheduling.scheduler import Scheduler

    cluster = common.read_cluster(args)
    if not args.trials:
        return {"default": Scheduler(HostManager(cluster, args.conf))}
    names, schedulers = [os.path.basename(path) for path in args.trials], {}
    for name, path in zip(names, args.trials, strict=True):
        conf = load_config(*args.config_paths, path)
        has_own_site = args.site is None and site_path(conf) != site_path(args.conf)
        manager = HostManager(with_site(cluster, conf) if has_own_site else cluster, conf)
        schedulers[name if names.count(name) == 1 else path] = Scheduler(manager)
    return schedulers


def _show(runs: list[Replay]) -> None:
    from placement_sched.support.units import describe_all

    terminal.table(
        ("CONFIGURATION", "PLACED", "REFUSED", "PEAK HOSTS", "MEAN HOSTS", "EVENNESS"),
        [
            (
                r.name,
                f"{r.placed:,}",
                f"{r.refused:,}",
                f"{r.peak_hosts:,}",
                f"{r.mean_hosts:,.1f}",
                f"{r.evenness:.2f}",
            )
            for r in runs
        ],
    )
    for each in runs:
        if each.refused:
            terminal.say("", f"{each.name} refused:")
        for cause, count in each.refused_by_cause.items():
            terminal.say(f"  {count:,} by {cause}")
        for size in each.refused_by_size[:_MOST_SIZES]:
            terminal.say(f"  {size.refused:,} of the {size.asked:,} of {describe_all(size.demand)}")
        if rest := each.refused_by_size[_MOST_SIZES:]:
            terminal.say(f"  {sum(size.refused for size in rest):,} of other sizes")
