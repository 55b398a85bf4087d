"""`migrate` and `relocate`: the move check."""

from __future__ import annotations

import argparse
import functools
from typing import TYPE_CHECKING

from placement_sched.cli import terminal
from placement_sched.cli.common import (
    NO,
    YES,
    add_command,
    add_exclude,
    add_list,
    add_save,
    emit_json,
    excluded,
    open_manager,
    pairs,
    save,
)
from placement_sched.exceptions import MoveBlocked, NoValidHost

if TYPE_CHECKING:
    from placement_sched.cli.common import Commands
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.scheduling.move_checks import MoveCheck

_BLOCKING = "blocking-resources"


def register(commands: Commands) -> None:
    for mode, how in (("migrate", "a live move"), ("relocate", "a move with a restart")):
        summary = f"check {how}: what moves along, and what blocks it"
        parser = add_command(commands, mode, summary, functools.partial(run, mode))
        parser.add_argument("id", metavar="ID", help="the resource")
        parser.add_argument("host", metavar="HOST", nargs="?", help="default: the best other host")
        add_list(parser, "--hint", "KEY=VALUE", "a hint for plugins")
        add_exclude(parser)
        add_save(parser)


def run(mode: str, args: argparse.Namespace) -> int:
    from placement_sched.scheduling.scheduler import Scheduler

    hints = pairs("--hint", args.hint)
    with open_manager(args) as manager:
        scheduler, resource_id = Scheduler(manager), _resolve(manager, args.id)
        checks = scheduler.motion_info(resource_id, mode=mode, hints=hints) if not args.host else {}
        if args.host:
            checks[args.host] = scheduler.check_move(resource_id, args.host, mode=mode, hints=hints)
        try:
            # This manager is a copy: the move is made only so that --save can show its end.
            moved = scheduler.move(
                resource_id, args.host, mode=mode, exclude=excluded(args, manager), hints=hints
            )
        except MoveBlocked as blocked:
            _print_check(args, manager, blocked.check)
            return NO
        except NoValidHost as refusal:
            if args.format == "table":
                raise
            reasons = [f"{v.host}: {why}" for v in refusal.explanation.hosts for why in v.reasons]
            blockers = [b for check in checks.values() for b in check.to_dict()[_BLOCKING]]
            answer: dict[str, object] = {
                "sid": resource_id,
                "requested-node": None,
                "comigrated-resources": [],
            }
            emit_json(answer | {_BLOCKING: blockers, "allowed": False, "reasons": reasons})
            return NO
        sources = {each: manager.resource(each).host for each in (resource_id, *moved.comigrated)}
        for each in sources:
            manager.finish_move(each)
        save(args, manager)
        _print_check(args, manager, checks[moved.host], sources)
    return YES


def _resolve(manager: HostManager, given: str) -> str:
    """Proxmox's own commands take a bare guest number."""
    from placement_sched.framework.session import session_of

    known = session_of(manager).state.resources
    twins = [f"{kind}:{given}" for kind in ("vm", "ct") if f"{kind}:{given}" in known]
    return twins[0] if len(twins) == 1 and given not in known else given


def _print_check(
    args: argparse.Namespace,
    manager: HostManager,
    check: MoveCheck,
    sources: dict[str, str | None] | None = None,
) -> None:
    if args.format == "json":
        emit_json(check.to_dict() | {"mode": check.mode, "restarts": list(check.restarts)})
        return
    verb = "can" if check.allowed else "cannot"
    terminal.say(f"{check.resource} {verb} {check.mode} to {check.host}.")
    terminal.say(*(f"  - {reason}" for reason in check.reasons), "")
    restarts = set(check.restarts)
    rows = []
    for each in (check.resource, *check.comigrated):
        resource = manager.resource(each)
        how = (
            "stopped" if resource.state == "stopped" else "restart" if each in restarts else "live"
        )
        role = "requested" if each == check.resource else "moves along"
        rows.append([each, role, (sources or {}).get(each, resource.host), check.host, how])
    for blocker in check.blocking:
        partner = manager.resource(blocker.resource)
        rows.append(
            [partner.id, f"blocks ({blocker.rule})", partner.host, partner.target or "", ""]
        )
    terminal.table(["RESOURCE", "ROLE", "ON", "TO", "HOW"], rows)
