"""`migrate` and `relocate`: the move check."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from placement_sched.cli import common, terminal
from placement_sched.exceptions import MoveBlocked, NoValidHost
from placement_sched.support.wording import listed

if TYPE_CHECKING:
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.model import Resource
    from placement_sched.scheduling.move_checks import MoveCheck


def register(commands: common.Commands) -> None:
    for mode, how in (("migrate", "a live move"), ("relocate", "a restart elsewhere")):
        summary = f"check {how}: what follows, what blocks it"
        parser = common.add_command(commands, mode, summary, functools.partial(run, mode))
        parser.add_argument("id", metavar="ID", help="the resource, by its id or name")
        parser.add_argument("host", metavar="HOST", nargs="?", help="default: the best other host")
        common.add_hint(parser)
        common.add_exclude(parser)
        common.add_save(parser)


def run(mode: str, args: argparse.Namespace) -> int:
    from placement_sched.cli import cautions
    from placement_sched.scheduling.scheduler import Scheduler

    hints = common.pairs("--hint", args.hint)
    with common.open_manager(args) as manager:
        scheduler, resource_id = Scheduler(manager), common.resource_id(manager, args.id)
        checks = scheduler.motion_info(resource_id, mode=mode, hints=hints) if not args.host else {}
        if args.host:
            checks[args.host] = scheduler.check_move(resource_id, args.host, mode=mode, hints=hints)
        exclude = common.excluded(args, manager)
        try:
            # This manager is a copy: the move is made only so that --save can show its end.
            moved = scheduler.move(resource_id, args.host, mode=mode, exclude=exclude, hints=hints)
        except MoveBlocked as blocked:
            _print_check(args, manager, blocked.check)
            if args.format == "table":
                others = scheduler.motion_info(resource_id, mode=mode, hints=hints).values()
                open_to = sorted(check.host for check in others if check.allowed)
                terminal.say_next(
                    f"it can go to {listed(open_to, 4)}; leave out HOST to get the best"
                    if open_to
                    else f"no other host takes it either; 'explain {resource_id}' gives each reason"
                )
            return common.NO
        except NoValidHost as refusal:
            if args.format == "table":
                raise
            reasons = [f"{v.host}: {why}" for v in refusal.explanation.hosts for why in v.reasons]
            blockers = [b for check in checks.values() for b in check.to_dict()["blocking"]]
            answer: dict[str, object] = {"resource": resource_id, "host": None, "comigrated": []}
            common.emit_json(answer | {"blocking": blockers, "allowed": False, "reasons": reasons})
            return common.NO
        movers = [manager.resource(each) for each in (resource_id, *moved.comigrated)]
        warnings = [
            *cautions.on_failback(scheduler, movers[0], moved.host),
            *cautions.on_platform(scheduler, movers[0], moved.host),
        ]
        for mover in movers:
            manager.finish_move(mover.id)
        common.save(args, manager)
        _print_check(args, manager, checks[moved.host], movers, warnings)
    return common.YES


def _print_check(
    args: argparse.Namespace,
    manager: HostManager,
    check: MoveCheck,
    movers: Sequence[Resource] = (),
    warnings: Sequence[str] = (),
) -> None:
    """Print a check. `movers` are the resources as they were on their way, if they have moved."""
    from placement_sched.model.naming import assigned, caption

    if args.format == "json":
        extra = {"mode": check.mode, "restarts": list(check.restarts), "warnings": list(warnings)}
        common.emit_json(check.to_dict() | extra)
        return
    movers = movers or [manager.resource(each) for each in (check.resource, *check.comigrated)]
    verb = "can" if check.allowed else "cannot"
    terminal.say(f"{caption(movers[0])} {verb} {check.mode} to {check.host}.")
    terminal.say(*(f"  - {line}" for line in (*check.reasons, *warnings)), "")
    restarts, rows = set(check.restarts), []
    for each in movers:
        how = "stopped" if each.state == "stopped" else "restart" if each.id in restarts else "live"
        role = "requested" if each.id == check.resource else "moves along"
        providers = assigned(each.target_assignment) if check.allowed else ""
        rows.append([caption(each), role, each.host, check.host, how, providers])
    for blocker in check.blocking:
        other = manager.resource(blocker.resource)
        role = f"blocks ({blocker.rule})"
        rows.append([caption(other), role, other.host, other.target or "", "", ""])
    header = ["RESOURCE", "ROLE", "ON", "TO", "HOW", "PROVIDERS"]
    terminal.table(header, rows, optional=["PROVIDERS"])
