"""Plans, for people."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from placement_sched.cli import terminal
from placement_sched.cli.common import captioner
from placement_sched.support.shares import share_of
from placement_sched.support.units import format_amount
from placement_sched.support.wording import counted, listed

if TYPE_CHECKING:
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.cluster.host_table import HostView
    from placement_sched.planning import Plan
    from placement_sched.planning.plan import FatalLoss

# In a larger cluster, hosts that a plan leaves alone are left out.
_ALL_HOSTS = 32
_MAX_FAILURES = 50


def show_plan(plan: Plan, manager: HostManager, *, measured: bool = False) -> None:
    """Print a plan that was made for this manager; `measured` if it balanced measured use."""
    named = captioner(manager)
    if plan.moves:
        _show_moves(plan, named)
        terminal.say("")
        _show_use(plan, manager, measured=measured)
        terminal.say("")
    if plan.stranded:
        terminal.table(
            ("STRANDED", "REASON"), ((named(s.resource), s.reason) for s in plan.stranded)
        )
        terminal.say("")
    terminal.say(*terminal.notes(plan.notes), _summary(plan))
    if plan.status == "unknown":
        terminal.say_next("let the source show what the notes name, and plan again")
    elif plan.status == "gave-up" and plan.cut_short:
        terminal.say_next("plan again with a longer --time-limit")
    elif any("raise overcommit" in note for note in plan.notes) and plan.status != "complete":
        terminal.say_next("raise overcommit, add a host, or stop some resources, and plan again")
    elif plan.stranded:
        terminal.say_next("remove what the table names, or stop what is stranded, and plan again")
    elif plan.status != "complete":
        terminal.say_next("see to what the notes name, and plan again")
    elif plan.becomes_fatal:
        terminal.say_next("--survive 1 looks for a plan with more moves that survives every loss")


def _show_moves(plan: Plan, named: Callable[[str], str]) -> None:
    from placement_sched.model.naming import assigned

    blank = "-" if any(move.assignment for move in plan.moves) else ""
    rows = []
    for m in plan.moves:
        providers = assigned(m.assignment) or blank
        rows.append((m.wave, named(m.resource), m.source, m.target, providers, m.mode, m.reason))
    header = ("WAVE", "RESOURCE", "FROM", "TO", "PROVIDERS", "MODE", "REASON")
    terminal.table(header, rows, right=["WAVE"], optional=["PROVIDERS"])


def _show_use(plan: Plan, manager: HostManager, *, measured: bool) -> None:

    table = manager.session.state.hosts
    touched = {name for move in plan.moves for name in (move.source, move.target)}
    uses = [use for use in plan.hosts if use.name in touched or len(plan.hosts) <= _ALL_HOSTS]
    classes = list(dict.fromkeys(cls for use in uses for cls in use.before))

    def cell(host: HostView, cls: str, share: float | None) -> str:
        if share is None:
            return "-"
        amount = share * host.capacity[cls]  # the plan gives shares of capacity, to six digits
        if measured:
            return format_amount(cls, round(amount, 1), 1)
        full = share_of(amount, host.limit[cls])
        return terminal.bar(full and round(full, 5))

    rows = []
    for use, host in zip(uses, table.views(table.row(use.name) for use in uses), strict=True):
        row = [use.name]
        for cls in classes:
            row += [cell(host, cls, use.before.get(cls)), cell(host, cls, use.after.get(cls))]
        rows.append(row)
    header = [f"{cls.upper()} {when}" for cls in classes for when in ("BEFORE", "AFTER")]
    terminal.table(["HOST", *header], rows)
    if measured:
        terminal.say("These are the measured amounts of each host's resources.")


def _summary(plan: Plan) -> str:
    facts = ["no moves"]
    if plan.moves:
        copied = format_amount("memory", plan.memory_to_copy)
        if plan.disk_to_copy:
            copied += f" of memory and {format_amount('disk', plan.disk_to_copy)} of disk"
        facts = [
            f"{counted(len(plan.moves), 'move')} in {counted(len(plan.waves), 'wave')}",
            f"{copied} to copy",
            counted(plan.restarts, "restart"),
        ]
    text = ", ".join(facts)
    if plan.stranded:
        verb = "cannot be moved" if plan.status == "impossible" else "found no place"
        rest = f"; the rest can, with {text}" if plan.status == "impossible" else f"; {text}"
        text = f"{counted(len(plan.stranded), 'resource')} {verb}{rest * bool(plan.moves)}"
    before, after = plan.imbalance["before"], plan.imbalance["after"]
    change = f"{before:.3f} to {after:.3f}" if plan.moves else f"{before:.3f}"
    return f"{plan.status}: {text}; imbalance {change}{becoming_fatal(plan.becomes_fatal)}"


def becoming_fatal(losses: Sequence[FatalLoss]) -> str:
    """The end of a summary that names these losses, if there are any."""
    names = listed(("+".join(loss.lost) for loss in losses), _MAX_FAILURES)
    return f"; no longer survives the loss of {names}" * bool(losses)
