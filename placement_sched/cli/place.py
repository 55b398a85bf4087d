"""`place` and `explain`."""

from __future__ import annotations

import argparse
import itertools
import uuid
from collections import Counter
from typing import TYPE_CHECKING, Any

from placement_sched.cli import resource_flags, terminal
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
from placement_sched.exceptions import InvalidInput, NoValidHost

if TYPE_CHECKING:
    from placement_sched.cli.common import Commands
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.framework.explanation import Explanation
    from placement_sched.model import Resource
    from placement_sched.scheduling.scheduler import Decision

MAX_COUNT = 1_000_000


def register(commands: Commands) -> None:
    summary = "choose hosts for new resources, all or none (writes to a store)"
    place = add_command(commands, "place", summary, run_place)
    _add_request(place)
    place.add_argument("--id", help="a new or waiting resource; with --count, ID-1, ID-2...")
    place.add_argument("--dry-run", action="store_true", help="do not write to a store")
    add_save(place)
    summary = "say why each host wins or loses, for a known resource or a new one"
    explain = add_command(commands, "explain", summary, run_explain)
    explain.add_argument("id", metavar="ID", nargs="?", help="a resource in the cluster")
    explain.add_argument("--prefer", type=str.lower, choices=("best", "stay"), default="best")
    _add_request(explain)


def _add_request(parser: argparse.ArgumentParser) -> None:
    resource_flags.add_resource_flags(parser)
    parser.add_argument("--count", metavar="N", default="1", help="how many of them")
    add_list(parser, "--hint", "KEY=VALUE", "a hint for plugins")
    add_exclude(parser)


def _new_resources(args: argparse.Namespace, manager: HostManager) -> list[Resource]:
    from placement_sched.framework.session import session_of
    from placement_sched.model import Resource, fields
    from placement_sched.sources.routing import is_store

    count = fields.argument("--count", fields.integer(1, MAX_COUNT), args.count)
    described = resource_flags.described(args)
    if known := session_of(manager).state.resources.get(args.id):
        if known.host is None and (described or count > 1):
            raise InvalidInput(f"resource {known.id!r} is described in the cluster: give only --id")
        if known.host is None:
            return [known]
    if args.id is not None:
        ids = [args.id] if count == 1 else [f"{args.id}-{n + 1}" for n in range(count)]
    elif is_store(args.cluster):
        # Another process may be choosing the next number, and Placement takes only UUIDs.
        ids = [str(uuid.uuid4()) for _ in range(count)]
    else:
        taken = (
            session_of(manager).state.resources.keys() | session_of(manager).state.index.of.keys()
        )
        free = (name for n in itertools.count(1) if (name := f"new-{n}") not in taken)
        ids = list(itertools.islice(free, count))
    if count > 1 and (taken_id := next(filter(session_of(manager).state.resources.get, ids), None)):
        raise InvalidInput(f"resource {taken_id!r} already exists")
    return [Resource(name, **described) for name in ids]


def run_place(args: argparse.Namespace) -> int:
    from placement_sched.scheduling.scheduler import Scheduler

    resource_flags.described(args)  # a bad flag should not wait for a large cluster to load
    with open_manager(args, writes=not args.dry_run) as manager:
        resources = _new_resources(args, manager)
        exclude, hints = excluded(args, manager), pairs("--hint", args.hint)
        try:
            decisions = Scheduler(manager).place_all(resources, exclude=exclude, hints=hints)
        except NoValidHost as refusal:
            ids = [resource.id for resource in resources]
            fitting = ids.index(refusal.explanation.resource) if len(ids) > 1 else 0
            print_refusal(args, refusal, fitting, len(ids))
            return NO
        save(args, manager)
        if args.format == "json":
            emit_json({"placements": [{"resource": d.resource, "host": d.host} for d in decisions]})
        else:
            _print_placements(manager, decisions, resources[0])
    return YES


def print_refusal(args: argparse.Namespace, refusal: NoValidHost, fitting: int, count: int) -> None:
    """Say why none of `count` was placed, though the first `fitting` had room."""
    if args.format == "json":
        explanation = refusal.explanation.to_dict()
        emit_json({"placements": [], "error": str(refusal), "explanation": explanation})
        return
    terminal.say(*str(refusal).split("\n"))
    if count > 1:
        terminal.say(f"Nothing was placed: {fitting:,} of {count:,} would fit.")


def _print_placements(manager: HostManager, decisions: list[Decision], sample: Resource) -> None:
    from placement_sched.framework.session import session_of

    hosts, classes = session_of(manager).state.hosts, [cls for cls, n in sample.demand.items() if n]
    terminal.table(["RESOURCE", "HOST"], ([d.resource, d.host] for d in decisions))
    gained = Counter(decision.host for decision in decisions)
    rows = []
    for host in hosts.views(map(hosts.row, sorted(gained))):
        shares = (host.used[c] / host.limit[c] if host.limit[c] else None for c in classes)
        rows.append([host.name, f"+{gained[host.name]}", *map(terminal.bar, shares)])
    terminal.say("")
    terminal.table(["HOST", "NEW", *(f"{c.upper()} AFTER" for c in classes)], rows, right=["NEW"])


def run_explain(args: argparse.Namespace) -> int:
    from placement_sched.scheduling.scheduler import Scheduler

    described = resource_flags.described(args)
    if args.id is not None and (described or args.count != "1"):
        raise InvalidInput("give the ID of a known resource, or flags that describe a new one")
    with open_manager(args) as manager:
        scheduler = Scheduler(manager)
        ask: dict[str, Any] = {
            "exclude": excluded(args, manager),
            "hints": pairs("--hint", args.hint),
        }
        *earlier, last = [args.id] if args.id is not None else _new_resources(args, manager)
        try:
            scheduler.place_all(earlier, **ask)
            explanation = scheduler.explain(last, prefer=args.prefer, **ask)
        except NoValidHost as refusal:
            explanation = refusal.explanation
    if args.format == "json":
        emit_json(explanation.to_dict())
    else:
        print_explanation(explanation)
    return NO if explanation.host is None else YES


def print_explanation(explanation: Explanation, noun: str = "host") -> None:
    weighers = list(dict.fromkeys(name for v in explanation.hosts for name in v.scores))
    rows = []
    for verdict in explanation.hosts:
        if verdict.total is None:
            outcome = f"refused by {', '.join(verdict.filters)}" if verdict.filters else "set aside"
            figures = ["-"] * (len(weighers) + 1)
        else:
            outcome = "chosen" if verdict.host == explanation.host else "passed"
            figures = [
                f"{n:.3f}" for n in (verdict.total, *map(verdict.scores.__getitem__, weighers))
            ]
        rows.append([verdict.host, outcome, *figures, "; ".join(verdict.reasons)])
    scores = ["TOTAL", *(name.upper() for name in weighers)]
    terminal.say(explanation.summary.partition("\n")[0], "")
    terminal.table([noun.upper(), "OUTCOME", *scores, "WHY"], rows, right=scores)
