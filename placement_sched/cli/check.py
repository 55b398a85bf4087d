"""`check`: rule conflicts and violations."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from placement_sched.cli import terminal
from placement_sched.cli.common import NO, YES, add_command, emit_json, read_cluster
from placement_sched.cli.refusals import say_next
from placement_sched.support.wording import counted

if TYPE_CHECKING:
    from placement_sched.cli.common import Commands


def register(commands: Commands) -> None:
    summary = "find broken, conflicting and idle rules, and overloaded hosts"
    add_command(commands, "check", summary, run)


def run(args: argparse.Namespace) -> int:
    from placement_sched.audit import audit
    from placement_sched.audit.remedies import remedy_for

    findings = audit(read_cluster(args), args.conf)
    errors = sum(finding.severity == "error" for finding in findings)
    if args.format == "json":
        emit_json({"ok": not errors, "findings": [finding.to_dict() for finding in findings]})
    elif findings:
        terminal.table(
            ["SEVERITY", "KIND", "FINDING"], ([f.severity, f.kind, f.message] for f in findings)
        )
        terminal.say(
            "", f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}"
        )
        if errors:
            remedies = (remedy_for(f) for f in findings if f.severity == "error")
            say_next("; ".join(dict.fromkeys(remedies)))
    else:
        terminal.say("Every rule holds, and no host is overloaded.")
    return NO if errors else YES
