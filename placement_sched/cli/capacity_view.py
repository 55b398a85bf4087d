"""Headroom and packings, for people."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING

from placement_sched.cli import terminal
from placement_sched.support.wording import counted, listed

if TYPE_CHECKING:
    from placement_sched.model import Resource
    from placement_sched.planning import Headroom, Packing, Plan
    from placement_sched.planning.planners.headroom import Purchase

_MOST_HOSTS = 32


def _condition(args: argparse.Namespace) -> str:
    if not args.survive:
        return "with no room kept for a failure"
    noun = f"{args.by} value" if args.by else "host"
    loss = f"one {noun}" if args.survive == 1 else counted(args.survive, noun)
    return f"while the cluster survives the loss of any {loss}"


def _limit(answer: Headroom) -> str:
    words = {"survive": "the room kept for a loss", "gaps": "what the source does not show"}
    return words.get(answer.limited_by, answer.limited_by)


def _say_next(args: argparse.Namespace, answer: Headroom) -> None:
    if answer.limited_by == "gaps":
        terminal.say_next("let the source show what the notes name, and count again")
    elif answer.limited_by == "survive":
        terminal.say_next("'resilience' says what is at risk; --survive 0 counts all free room")
    else:
        spare = "; --survive 0 also counts the room kept for a failure" * bool(args.survive)
        terminal.say_next(f"--want N --host-size HOST says how many hosts to buy{spare}")


def show_headroom(args: argparse.Namespace, size: Resource, answer: Headroom) -> None:
    from placement_sched.planning.planners.headroom import size_in_words

    if answer.hosts:
        rows = [(name, f"{count:,}") for name, count in answer.hosts.items()]
        terminal.table(("HOST", "MORE"), rows[:_MOST_HOSTS], right=["MORE"])
        if rest := rows[_MOST_HOSTS:]:
            terminal.say(f"and {counted(len(rest), 'more host')}; --format json lists all")
        terminal.say("")
    bound = ""
    if answer.at_most is not None and answer.at_most > answer.count:
        bound = f" (at most {answer.at_most:,})"
    terminal.say(
        *terminal.notes(answer.notes),
        f"room for {answer.count:,} more{bound} of {size_in_words(size)}, {_condition(args)}; "
        f"limited by {_limit(answer)}",
    )
    if not answer.count and args.want is None:
        _say_next(args, answer)


def show_parts(label: str, parts: Mapping[str, Headroom]) -> None:
    rows = ((value, f"{part.count:,}", _limit(part)) for value, part in parts.items())
    terminal.table((label.upper(), "MORE", "LIMITED BY"), rows, right=["MORE"])
    terminal.say(
        f"Each row counts resources that must stay in that {label}, also after a loss.", ""
    )


def show_headroom_table(args: argparse.Namespace, rows: list[tuple[Resource, Headroom]]) -> None:
    from placement_sched.planning.planners.headroom import size_in_words

    lines = []
    for size, answer in rows:
        at_most = "-" if answer.at_most is None else f"{answer.at_most:,}"
        lines.append((size_in_words(size), f"{answer.count:,}", at_most, _limit(answer)))
    terminal.table(("SIZE", "MORE", "AT MOST", "LIMITED BY"), lines, right=["MORE", "AT MOST"])
    common = [note for note in rows[0][1].notes if all(note in a.notes for _, a in rows)]
    notes = common + [
        f"{size_in_words(size)}: {note}"
        for size, answer in rows
        for note in answer.notes
        if note not in common
    ]
    terminal.say("", *terminal.notes(notes))
    terminal.say(f"Each row counts one size alone, {_condition(args)}.")
    if not any(answer.count for _, answer in rows):
        _say_next(args, rows[0][1])


def show_purchase(
    args: argparse.Namespace, now: Headroom, purchase: Purchase | None, most: int
) -> None:
    """Say whether `--want` is met, and with `--host-size`, how many hosts would meet it."""
    wanted = f"{args.want:,} more"
    if now.count >= args.want:
        terminal.say(f"The {wanted} that you want fit, with no new host.")
        return
    if purchase is None:
        terminal.say(f"That is {args.want - now.count:,} short of the {wanted} that you want.")
        terminal.say_next("--host-size HOST, or cpu=64,memory=512G, says how many hosts to buy")
        return
    then = purchase.then
    if purchase.hosts_to_buy is not None:
        hosts = f"{counted(purchase.hosts_to_buy, 'host')} like {args.host_size}"
        shares = [f"{n:,} for {args.by} {value}" for value, n in purchase.hosts_by_domain.items()]
        unsure = "; time ran out, so fewer may do" * then.cut_short
        terminal.say(
            f"For {wanted}, buy {hosts}{f': {listed(shares, 40)}' * bool(shares)}{unsure}."
        )
    elif then.cut_short:
        terminal.say(f"Time ran out before enough hosts for {wanted} were found.")
        terminal.say_next("give it longer with --time-limit")
    else:
        terminal.say(
            *terminal.notes(then.notes),
            f"No number of hosts like {args.host_size}, up to {most:,}, makes room for {wanted}: "
            f"{then.count:,} would fit, limited by {_limit(then)}.",
        )
        terminal.say_next("try another --host-size")


def show_no_room(plan: Plan) -> None:
    """Say why `make-room` has no plan."""
    terminal.say(*(f"{each.resource}: {each.reason}" for each in plan.stranded))
    terminal.say(*terminal.notes(plan.notes))
    verdict = "no moves can make room" if plan.status == "impossible" else "no way was found"
    terminal.say(f"{plan.status}: {verdict}")
    if plan.status == "unknown":
        terminal.say_next("let the source show what the notes name, and plan again")
    else:
        terminal.say_next("ask for less, or try --add-host")


def show_packing(packing: Packing, batch: Mapping[str, Resource]) -> None:
    from placement_sched.model.naming import caption

    if packing.placements:
        by_host = sorted(packing.placements.items(), key=lambda item: item[1])
        terminal.table(("RESOURCE", "HOST"), ((caption(batch[key]), host) for key, host in by_host))
        terminal.say("")
    if packing.unplaced:
        by_reason: dict[str, list[str]] = {}
        for key in packing.unplaced:
            by_reason.setdefault(packing.reasons[key], []).append(caption(batch[key]))
        rows = ((listed(names, 3), reason) for reason, names in by_reason.items())
        terminal.table(("UNPLACED", "REASON"), rows)
        terminal.say("")
    hosts = len(set(packing.placements.values()))
    bound = "the fewest possible"
    if packing.at_least < hosts:
        bound = f"and no fewer than {packing.at_least:,} could take them"
    terminal.say(
        *terminal.notes(packing.notes),
        f"{len(packing.placements):,} of {counted(len(batch), 'resource')} fit"
        + f" on {counted(hosts, 'host')}, {bound}" * bool(hosts),
    )
    if packing.unplaced:
        terminal.say_next("try --add-host, or 'make-room' for one that is left")
