"""`show`: use per host."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from placement_sched.cli import terminal
from placement_sched.cli.common import YES, add_command, emit_json, open_manager
from placement_sched.support.units import format_amount, in_order
from placement_sched.support.wording import counted

if TYPE_CHECKING:
    from placement_sched.cli.common import Commands
    from placement_sched.cluster.host_table import HostView


def register(commands: Commands) -> None:
    parser = add_command(commands, "show", "show each host's use against its limits", run)
    parser.add_argument("--resources", action="store_true", help="list the resources too")


def run(args: argparse.Namespace) -> int:
    from placement_sched.framework.session import session_of
    from placement_sched.framework.table import grid_of

    with open_manager(args) as manager:
        state = session_of(manager).state
        hosts = list(state.hosts.views(grid_of(state.hosts).by_name().tolist()))
        resources = list(state.resources.values())
    if args.format == "json":
        extra = {"resources": [r.to_dict() for r in resources]} if args.resources else {}
        emit_json({"hosts": [_as_data(host) for host in hosts], **extra})
        return YES
    classes = in_order(state.ledger.classes)
    header = ["HOST", "STATE", "RESOURCES"]
    header += [title for cls in classes for title in (cls.upper(), "USED/LIMIT")]
    terminal.table(header, (_as_row(host, classes) for host in hosts), right=["RESOURCES"])
    if args.resources:
        terminal.say("")
        terminal.table(
            ["RESOURCE", "NAME", "HOST", "STATE", *(cls.upper() for cls in classes)],
            (
                [
                    r.id,
                    r.labels.get("name", "-"),
                    f"{r.host} -> {r.target}" if r.target else r.host or "-",
                    r.state,
                    *(format_amount(c, r.demand[c]) if c in r.demand else "-" for c in classes),
                ]
                for r in resources
            ),
        )
    stopped = sum(resource.state == "stopped" for resource in resources)
    guests = counted(len(resources), "resource") + (f" ({stopped:,} stopped)" if stopped else "")
    rules = counted(len(state.index.rules), "rule")
    terminal.say("", f"{counted(len(hosts), 'host')}, {guests}, {rules}")
    return YES


def _as_data(host: HostView) -> dict[str, Any]:
    return {
        "name": host.name,
        "state": host.state,
        "resources": len(host.resources),
        "capacity": host.capacity,
        "limit": host.limit,
        "used": host.used,
        "usage": host.usage,
    }


def _as_row(host: HostView, classes: list[str]) -> list[object]:
    row: list[object] = [host.name, host.state, len(host.resources)]
    used, limit = host.used, host.limit
    for cls in classes:
        figures = f"{format_amount(cls, used[cls], 1)} / {format_amount(cls, limit[cls], 1)}"
        row.append(terminal.bar(used[cls] / limit[cls] if limit[cls] else None))
        row.append(figures if used[cls] or limit[cls] else "")
    return row
