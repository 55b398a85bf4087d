"""Plans and resilience checks, for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from placement_sched.cli import terminal
from placement_sched.support.wording import counted, listed

if TYPE_CHECKING:
    from placement_sched.planning import HostUse, Plan, Resilience

# In a larger cluster, hosts that a plan leaves alone are left out.
_ALL_HOSTS = 32
_MAX_FAILURES = 50


def show_plan(plan: Plan) -> None:
    if plan.moves:
        rows = ((m.wave, m.resource, m.source, m.target, m.mode, m.reason) for m in plan.moves)
        terminal.table(("WAVE", "RESOURCE", "FROM", "TO", "MODE", "REASON"), rows, right=["WAVE"])
        terminal.say("")
        touched = {name for move in plan.moves for name in (move.source, move.target)}
        _show_use([h for h in plan.hosts if h.name in touched or len(plan.hosts) <= _ALL_HOSTS])
        terminal.say("")
    if plan.stranded:
        terminal.table(("STRANDED", "REASON"), ((s.resource, s.reason) for s in plan.stranded))
        terminal.say("")
    terminal.say(*(f"note: {note}" for note in plan.notes), _summary(plan))


def _show_use(hosts: list[HostUse]) -> None:
    classes = list(dict.fromkeys(cls for host in hosts for cls in host.before))
    header = [f"{cls.upper()} {when}" for cls in classes for when in ("BEFORE", "AFTER")]
    rows = (
        [
            host.name,
            *(
                terminal.bar(use.get(cls), of_limit=False)
                for cls in classes
                for use in (host.before, host.after)
            ),
        ]
        for host in hosts
    )
    terminal.table(["HOST", *header], rows)
    terminal.say("Shares are of physical capacity, so overcommit can take them past 100%.")


def _summary(plan: Plan) -> str:
    from placement_sched.support.units import format_amount

    before, after = plan.imbalance["before"], plan.imbalance["after"]
    facts = ["no moves"]
    if plan.moves:
        facts = [
            f"{counted(len(plan.moves), 'move')} in {counted(len(plan.waves), 'wave')}",
            f"{format_amount('memory', plan.memory_to_copy)} to copy",
            counted(plan.restarts, "restart"),
        ]
    if plan.stranded:
        facts.append(f"{len(plan.stranded):,} stranded")
    change = f"{before:.3f} to {after:.3f}" if plan.moves else f"{before:.3f}"
    return f"{plan.status}: {', '.join(facts)}; imbalance {change}"


def show_resilience(result: Resilience) -> None:
    if shown := result.failures[:_MAX_FAILURES]:
        rows = ((listed(f.lost), listed(f.stranded, 4), f.reason) for f in shown)
        terminal.table(("LOST", "STRANDED", "REASON"), rows)
        if more := len(result.failures) - len(shown):
            terminal.say(f"and {more:,} more; --format json lists all")
        terminal.say("")
    absorbed = result.decided - len(result.failures)
    summary = f"{result.status}: {absorbed:,} of {result.losses:,} possible losses can be absorbed"
    if result.decided < result.losses:
        summary += f", {result.losses - result.decided:,} not decided"
    terminal.say(*(f"note: {note}" for note in result.notes), summary)
