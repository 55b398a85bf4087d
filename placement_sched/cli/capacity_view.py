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

_MOST_HOSTS = 32


def _promise(args: argparse.Namespace) -> str:
    if not args.survive:
        return "with no room kept for a failure"
    noun = f"{args.by} value" if args.by else "host"
    loss = f"one {noun}" if args.survive == 1 else counted(args.survive, noun)
    return f"while the cluster survives the loss of any {loss}"


def _limit(answer: Headroom) -> str:
    return "the room kept for a loss" if answer.limited_by == "survive" else answer.limited_by


def _say_next(args: argparse.Namespace, answer: Headroom) -> None:
    if answer.limited_by == "survive":
        terminal.say("Next: 'resilience' says what is at risk; --survive 0 counts all free room.")
    else:
        spare = "; --survive 0 also counts the room kept for a failure" * bool(args.survive)
        terminal.say(f"Next: --want N --host-size HOST says how many hosts to buy{spare}.")


def show_headroom(args: argparse.Namespace, size: Resource, answer: Headroom) -> None:
    from placement_sched.planning.planners.headroom import size_in_words

    if answer.hosts:
        rows = [(name, f"{count:,}") for name, count in answer.hosts.items()]
        terminal.table(("HOST", "MORE"), rows[:_MOST_HOSTS], right=["MORE"])
        if len(rows) > _MOST_HOSTS:
            terminal.say(
                f"and {counted(len(rows) - _MOST_HOSTS, 'more host')}; --format json lists all"
            )
        terminal.say("")
    bound = ""
    if answer.at_most is not None and answer.at_most > answer.count:
        bound = f" (at most {answer.at_most:,})"
    terminal.say(
        *(f"note: {note}" for note in answer.notes),
        f"room for {answer.count:,} more{bound} of {size_in_words(size)}, {_promise(args)}; "
        f"limited by {_limit(answer)}",
    )
    if not answer.count and args.want is None:
        _say_next(args, answer)


def show_headroom_table(args: argparse.Namespace, rows: list[tuple[Resource, Headroom]]) -> None:
    from placement_sched.planning.planners.headroom import size_in_words

    lines = (
        (
            size_in_words(size),
            f"{a.count:,}",
            "-" if a.at_most is None else f"{a.at_most:,}",
            _limit(a),
        )
        for size, a in rows
    )
    terminal.table(("SIZE", "MORE", "AT MOST", "LIMITED BY"), lines, right=["MORE", "AT MOST"])
    common = [note for note in rows[0][1].notes if all(note in a.notes for _, a in rows)]
    notes = common + [
        f"{size_in_words(size)}: {note}"
        for size, answer in rows
        for note in answer.notes
        if note not in common
    ]
    terminal.say("", *(f"note: {note}" for note in notes))
    terminal.say(f"Each row counts one size alone, {_promise(args)}.")
    if not any(answer.count for _, answer in rows):
        _say_next(args, rows[0][1])


def show_purchase(
    args: argparse.Namespace, now: Headroom, to_buy: int | None, then: Headroom | None, most: int
) -> None:
    """Say whether `--want` is met, and with `--host-size`, how many hosts would meet it."""
    wanted = f"{args.want:,} more"
    if now.count >= args.want:
        terminal.say(f"The {wanted} that you want fit, with no new host.")
    elif then is None:
        terminal.say(f"That is {args.want - now.count:,} short of the {wanted} that you want.")
        terminal.say("Next: --host-size HOST, or cpu=64,memory=512G, says how many hosts to buy.")
    elif to_buy is not None:
        unsure = "; time ran out, so fewer may do" * then.cut_short
        terminal.say(f"For {wanted}, buy {counted(to_buy, 'host')} like {args.host_size}{unsure}.")
    elif then.cut_short:
        terminal.say(f"Time ran out before enough hosts for {wanted} were found.")
        terminal.say("Next: give it longer with --time-limit.")
    else:
        terminal.say(
            *(f"note: {note}" for note in then.notes),
            f"No number of hosts like {args.host_size}, up to {most:,}, makes room for {wanted}: "
            f"{then.count:,} would fit, limited by {_limit(then)}.",
            "Next: try another --host-size.",
        )


def show_no_room(plan: Plan) -> None:
    """Say why `make-room` has no plan."""
    terminal.say(*(f"{each.resource}: {each.reason}" for each in plan.stranded))
    terminal.say(*(f"note: {note}" for note in plan.notes))
    verdict = "no moves can make room" if plan.status == "impossible" else "no way was found"
    terminal.say(f"{plan.status}: {verdict}", "Next: ask for less, or try --add-host.")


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
        *(f"note: {note}" for note in packing.notes),
        f"{len(packing.placements):,} of {counted(len(batch), 'resource')} fit"
        + f" on {counted(hosts, 'host')}, {bound}" * bool(hosts),
    )
    if packing.unplaced:
        terminal.say("Next: try --add-host, or 'make-room' for one that is left.")
