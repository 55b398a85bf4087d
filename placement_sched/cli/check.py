"""`check`: rule conflicts and violations."""

import argparse

from placement_sched.cli import common, terminal
from placement_sched.support.wording import counted


def register(commands: common.Commands) -> None:
    summary = "find broken, conflicting and idle rules, and overloaded hosts"
    common.add_command(commands, "check", summary, run)


def run(args: argparse.Namespace) -> int:
    from placement_sched.audit import audit
    from placement_sched.audit.remedies import remedies_for

    findings = audit(common.read_cluster(args), args.conf)
    errors = sum(finding.severity == "error" for finding in findings)
    if args.format == "json":
        common.emit_json(
            {"ok": not errors, "findings": [finding.to_dict() for finding in findings]}
        )
    elif findings:
        terminal.table(
            ["SEVERITY", "KIND", "FINDING"], ([f.severity, f.kind, f.message] for f in findings)
        )
        terminal.say(
            "", f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}"
        )
        if errors:
            terminal.say_next(remedies_for(f for f in findings if f.severity == "error"))
    else:
        terminal.say("Every rule holds, and no host is overloaded.")
    return common.NO if errors else common.YES
