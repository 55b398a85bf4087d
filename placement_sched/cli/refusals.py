"""Print a refusal, and end it with what to do next."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from placement_sched.cli import terminal
from placement_sched.cli.common import emit_json
from placement_sched.exceptions import NoValidHost, Refused

if TYPE_CHECKING:
    from placement_sched.framework.explanation import Explanation

# By the filter that refuses the host that came nearest.
_REMEDIES = {
    "request": "lift the exclusion or pin named above, or wait for the move or lock to end",
    "gaps": "let the source show what is named above, and ask again",
    "online": "bring a host back online, or try one more with --add-host",
    "capacity": "ask for less, free a host with 'make-room', or try one more with --add-host",
    "traits": "drop the requirement, or give a host that trait in a site file (--site)",
    "labels": "drop the requirement, or give a host that label in a site file (--site)",
    "host_affinity": "add a host to the rule named above, or make that rule not strict",
    "anti_affinity": "try one more host with --add-host, or make the rule named above not strict",
    "affinity": "move the whole group with 'migrate', or make the rule named above not strict",
    "taints": "give the resource that taint with --tolerate, or take it off a host",
    "gang": "make room beside the gang with 'make-room', or make its rule not strict",
    "partition": "add a host in another domain, or make the rule named above not strict",
    "spread": "make room in the emptiest domain with 'make-room', or raise the rule's max_skew",
    "quota": "ask for less, release some of the quota's members, or raise its limit",
    "providers": "see what each provider has free with 'show --providers', or ask for less",
    "survive": "see what fits safely with 'headroom', or try one more host with --add-host",
    "reservation": "see what the leases hold with 'lease list --by-host'",
    "max_resources": "raise max_resources_per_host, or try one more host with --add-host",
}


def remedy(explanation: Explanation) -> str:
    """Return the step that is most likely to turn this refusal into a placement."""
    if not explanation.hosts:
        return "list some hosts in the cluster, or try one with --add-host"
    if explanation.evicted:
        return "evict what is named above with --preempt, or free a host with 'make-room'"
    # A host that is only excluded or is the source says less than one that was really tried.
    tried = [v for v in explanation.hosts if v.filters and "request" not in v.filters]
    name = next(iter((tried or explanation.hosts)[0].filters), "")
    return _REMEDIES.get(name, f"see what the filter {name!r} asks for, with 'plugins'")


def print_refusal(
    args: argparse.Namespace, refusal: Refused, fitting: int = 0, count: int | None = None
) -> None:
    """Print a refusal to stdout, since it is an answer and not an error.

    A command that places `count` things, all or none, says how many were `fitting`.
    """
    explanation = refusal.explanation if isinstance(refusal, NoValidHost) else None
    if args.format == "json":
        placements: dict[str, object] = {} if count is None else {"placements": []}
        details = {"explanation": explanation.to_dict()} if explanation else {}
        emit_json(placements | {"error": str(refusal)} | details)
        return
    terminal.say(*str(refusal).split("\n"))
    if count is not None and count > 1:
        terminal.say(f"Nothing was placed: {fitting:,} of {count:,} would fit.")
    if fitting:
        terminal.say_next(f"place those with --count {fitting}, or add room for the rest")
    elif args.command.startswith("volume"):
        terminal.say_next("see every pool's reasons with 'volume explain'")
    elif args.command.startswith("lease"):
        terminal.say_next("see what is held with 'lease list --by-host', or ask 'lease next-free'")
    else:
        terminal.say_next(
            remedy(explanation) if explanation else "see the cluster's state with 'check'"
        )
