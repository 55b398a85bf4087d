"""`failover`: what happens if these hosts die."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from placement_sched.cli import common, plans, terminal
from placement_sched.support.shares import percent
from placement_sched.support.wording import counted, listed

if TYPE_CHECKING:
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.model import Resource
    from placement_sched.planning import Failover


def register(commands: common.Commands) -> None:
    summary = "show where everything would restart if these hosts died"
    parser = common.add_command(commands, "failover", summary, run)
    parser.add_argument("hosts", metavar="HOST", nargs="+", help="a host that is lost")
    plans.add_time_limit(parser, 10)


def run(args: argparse.Namespace) -> int:
    from placement_sched.planning import failover

    with plans.planning(args) as scheduler:
        result = failover(scheduler, args.hosts, args.time_limit)
    if args.format == "json":
        common.emit_json(result.to_dict())
    else:
        _show(result, scheduler.manager)
    return common.YES if result.status == "safe" else common.NO


def _show(result: Failover, manager: HostManager) -> None:
    named = common.captioner(manager)
    terminal.say(f"If {listed(result.lost)} died, by {result.manager or 'our recovery plan'}:", "")
    if keys := list(dict.fromkeys((*result.placements, *result.reasons, *result.manual))):
        rows = (
            (named(key), result.placements.get(key, "-"), _fate(result, manager.resource(key)))
            for key in keys
        )
        terminal.table(("RESOURCE", "NEW HOST", "OUTCOME"), rows)
        terminal.say("")
    if result.after:
        _show_hosts(result)
    restarted = result.placements.keys() - {*result.reasons, *result.manual}
    counts = [f"{counted(len(restarted), 'resource')} would move"]
    if result.status == "unknown" and not restarted:
        counts = ["what would move cannot be told"]
    counts += [f"{len(result.stranded):,} stranded"] * bool(result.stranded)
    counts += [f"{len(result.manual):,} to start by hand"] * bool(result.manual)
    counts += [f"{len(result.homeless):,} of them with nowhere to go"] * bool(result.homeless)
    counts += [f"{listed(result.overloaded)} overloaded"] * bool(result.overloaded)
    terminal.say(*terminal.notes(result.notes), f"{result.status}: {', '.join(counts)}")
    if result.status == "unsafe":
        if not any(why in result.reason for why in result.reasons.values()):
            terminal.say(result.reason)
        terminal.say_next("'resilience' tries every loss, and says what would mend them")


def _fate(result: Failover, resource: Resource) -> str:
    if (key := resource.id) in result.reasons:
        return f"stays down: {result.reasons[key]}"
    if resource.state == "stopped":
        return "stays stopped"
    if key in result.manual:
        return "down until it is started by hand"
    return "on an overloaded host" if result.placements[key] in result.overloaded else "recovered"


def _show_hosts(result: Failover) -> None:
    # Other classes are shown where the failover needs them. `show` says how full the disks are.
    shares = ((host, *each) for host, own in result.after.items() for each in own.items())
    classes = sorted(
        {
            cls
            for host, cls, share in shares
            if cls in ("cpu", "memory") or share != result.before[host].get(cls)
        }
    )

    def change(host: str, cls: str) -> str:
        before, after = result.before[host].get(cls), result.after[host].get(cls)
        if before is None or after is None:
            return "-"
        return terminal.bar(after) + f" (was {percent(before)})" * (after != before)

    rows = ((host, *(change(host, cls) for cls in classes)) for host in result.after)
    terminal.table(("HOST", *(cls.upper() for cls in classes)), rows)
    terminal.say("")
