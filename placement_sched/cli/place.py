"""`place` and `explain`."""

from __future__ import annotations

import argparse
import itertools
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from placement_sched.cli import common, resource_flags, terminal
from placement_sched.cli.plan_view import becoming_fatal
from placement_sched.cli.plans import add_survive_flags
from placement_sched.cli.refusals import print_refusal, remedy
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.support.shares import share_of
from placement_sched.support.units import in_order

if TYPE_CHECKING:
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.framework.explanation import Explanation
    from placement_sched.model import Resource
    from placement_sched.planning.planners.place_surviving import Placed
    from placement_sched.scheduling.decisions import Decision
    from placement_sched.scheduling.scheduler import Scheduler

MAX_COUNT = 1_000_000
# Resources are made this many at a time, so that a refusal costs only what came before it.
_BATCH = 4096
_CHECK_SECONDS = 10


def register(commands: common.Commands) -> None:
    summary = "choose hosts for new resources, all or none"
    place = common.add_command(commands, "place", summary, run_place)
    place.epilog = "This writes to a store. A file changes only with --save."
    _add_request(place)
    place.add_argument("--id", help="a new or waiting resource; with --count, ID-1, ID-2...")
    place.add_argument("--dry-run", action="store_true", help="do not write to a store")
    add_survive_flags(place)
    common.add_save(place)
    summary = "say why each host wins or loses a resource"
    explain = common.add_command(commands, "explain", summary, run_explain)
    explain.add_argument(
        "id", metavar="ID", nargs="?", help="a resource in the cluster; else describe a new one"
    )
    explain.add_argument(
        "--prefer",
        type=str.lower,
        choices=("best", "stay"),
        default="best",
        help="with stay, its own host wins if it passes",
    )
    _add_request(explain)
    explain.set_defaults(survive=0, by=None)


def _add_request(parser: argparse.ArgumentParser) -> None:
    resource_flags.add_resource_flags(parser)
    parser.add_argument("--count", metavar="N", default="1", help="how many of them")
    parser.add_argument(
        "--preempt",
        action="store_true",
        help="if no host has room, take resources of lower priority off one, and name them",
    )
    common.add_hint(parser)
    common.add_exclude(parser)


def _count(args: argparse.Namespace) -> int:
    from placement_sched.model import fields

    return fields.argument("--count", fields.integer(1, MAX_COUNT), args.count)


def _asked(args: argparse.Namespace, manager: HostManager) -> dict[str, Any]:
    hints = common.pairs("--hint", args.hint)
    return {"exclude": common.excluded(args, manager), "hints": hints, "preempt": args.preempt}


def _new_resources(args: argparse.Namespace, manager: HostManager) -> Iterator[Resource]:
    """Yield the resources that the flags describe, each made only when it is asked for."""
    from placement_sched.cluster.site_overlay import overlay_of
    from placement_sched.drivers.routing import is_store
    from placement_sched.model import Resource

    count, described = _count(args), resource_flags.described(args)
    state = manager.session.state
    known, overlay = state.resources.get(args.id), overlay_of(args.conf)
    if known and known.host is None:
        if described or count > 1:
            raise InvalidInput(f"resource {known.id!r} is described in the cluster: give only --id")
        yield known
        return
    if args.id is not None:
        ids = iter([args.id]) if count == 1 else (f"{args.id}-{n}" for n in itertools.count(1))
    elif is_store(args.cluster):
        # Another process may be choosing the next number, and Placement takes only UUIDs.
        ids = (str(uuid.uuid4()) for _ in range(count))
    else:
        taken = state.resources.keys() | state.index.of.keys()
        ids = (name for n in itertools.count(1) if (name := f"new-{n}") not in taken)
    for name in itertools.islice(ids, count):
        if count > 1 and name in state.resources:
            raise InvalidInput(f"resource {name!r} already exists; choose another --id")
        resource = Resource(name, **described)
        yield overlay.over(resource) if overlay else resource


class _Placing:
    """Places resources, all or none, and remembers how far it got."""

    def __init__(self, args: argparse.Namespace, scheduler: Scheduler) -> None:
        self._args, self._scheduler = args, scheduler
        self.resources: list[Resource] = []
        self.placed: list[Placed] = []

    def run(self, resources: Callable[[], Iterator[Resource]]) -> None:
        from placement_sched.planning.planners.place_surviving import place_all_surviving

        args, ask = self._args, _asked(self._args, self._scheduler.manager)

        def work() -> None:
            # A store may run this again.
            waiting, self.resources, self.placed = resources(), [], []
            while batch := list(itertools.islice(waiting, _BATCH)):
                self.resources += batch
                self.placed += place_all_surviving(
                    self._scheduler, batch, args.survive, args.by, time_limit=_CHECK_SECONDS, **ask
                )

        self._scheduler.manager.session.write(work)

    def fitting(self, refusal: NoValidHost) -> int:
        """Return how many had found a host before the refusal."""
        return [each.id for each in self.resources].index(refusal.explanation.resource)


def run_place(args: argparse.Namespace) -> int:
    from placement_sched.cli import cautions
    from placement_sched.scheduling.scheduler import Scheduler

    count = _count(args)
    resource_flags.described(args)  # a bad flag should not wait for a large cluster to load
    with common.open_manager(args, writes=not args.dry_run) as manager:
        scheduler = Scheduler(manager)
        placing = _Placing(args, scheduler)
        try:
            placing.run(lambda: _new_resources(args, manager))
        except NoValidHost as refusal:
            print_refusal(args, refusal, placing.fitting(refusal), count)
            return common.NO
        common.save(args, manager)
        resources, decisions = placing.resources, [each.decision for each in placing.placed]
        fatal = [loss for each in placing.placed for loss in each.becomes_fatal]
        notes = list(dict.fromkeys(note for each in placing.placed for note in each.notes))
        arrivals = [(r, decision.host) for r, decision in zip(resources, decisions, strict=True)]
        terminal.warn(*cautions.on_platform(scheduler, *arrivals[0]))
        terminal.warn(*cautions.on_memory(scheduler, arrivals))
        if args.format == "json":
            placements = [decision.to_dict() for decision in decisions]
            for placement in placements:
                del placement["comigrated"]
            losses = [loss.to_dict() for loss in fatal]
            common.emit_json({"placements": placements, "becomes_fatal": losses, "notes": notes})
        else:
            _print_placements(manager, decisions, resources[0])
            if notes:
                terminal.say("", *terminal.notes(notes))
            if fatal:
                terminal.say(f"placed {len(decisions):,}{becoming_fatal(fatal)}")
    return common.YES


def _print_placements(manager: HostManager, decisions: list[Decision], sample: Resource) -> None:
    from placement_sched.model.naming import assigned

    state, caption = manager.session.state, common.captioner(manager)
    terminal.table(
        ["RESOURCE", "HOST", "PROVIDERS"],
        (
            [caption(d.resource), d.host, assigned(state.resources[d.resource].assignment)]
            for d in decisions
        ),
        optional=["PROVIDERS"],
    )
    gained, rows = Counter(decision.host for decision in decisions), []
    views = list(state.hosts.views(map(state.hosts.row, sorted(gained))))
    # What only a shared provider gives is no part of a host's use.
    classes = [
        cls
        for cls in in_order(sample.demand)
        if sample.demand[cls] and any(host.used[cls] and host.limit[cls] for host in views)
    ]
    for host in views:
        bars = (terminal.bar(share_of(host.used[cls], host.limit[cls])) for cls in classes)
        rows.append([host.name, f"+{gained[host.name]}", *bars])
    terminal.say("")
    terminal.table(["HOST", "NEW", *(f"{c.upper()} AFTER" for c in classes)], rows, right=["NEW"])
    victims = [
        (
            caption(key),
            state.resources[key].priority,
            d.host,
            _why_evicted(state.resources[d.resource]),
        )
        for d in decisions
        for key in d.evicted
    ]
    if victims:
        terminal.say("")
        terminal.table(["EVICTED", "PRIORITY", "FROM", "WHY"], victims, right=["PRIORITY"])
        terminal.say_next("stop what is evicted before you start what is placed")


def _why_evicted(newcomer: Resource) -> str:
    return f"it is in the way of {newcomer.id}, of priority {newcomer.priority}"


def run_explain(args: argparse.Namespace) -> int:
    from placement_sched.cli import cautions
    from placement_sched.model.naming import assigned
    from placement_sched.scheduling.scheduler import Scheduler

    count = _count(args)
    if (resource_flags.described(args) or count > 1) and args.id is not None:
        raise InvalidInput(resource_flags.ID_OR_FLAGS)
    with common.open_manager(args) as manager:
        scheduler, ask = Scheduler(manager), _asked(args, manager)
        try:
            if args.id is None:
                new = _new_resources(args, manager)
                _Placing(args, scheduler).run(lambda: itertools.islice(new, count - 1))
                resource = next(new)
            else:
                resource = manager.resource(common.resource_id(manager, args.id))
            explanation = scheduler.explain(resource, prefer=args.prefer, **ask)
        except NoValidHost as refusal:
            explanation = refusal.explanation
        assignment: Mapping[str, Sequence[str]] = {}
        if explanation.host is not None:
            terminal.warn(*cautions.on_platform(scheduler, resource, explanation.host))
            among = [explanation.host]
            assignment = scheduler.select(
                resource, prefer=args.prefer, among=among, **ask
            ).assignment
    if args.format == "json":
        common.emit_json(explanation.to_dict() | ({"assignment": assignment} if assignment else {}))
    else:
        print_explanation(explanation)
        if assignment:
            terminal.say("", f"Providers on {explanation.host}: {assigned(assignment)}")
        if explanation.host is None:
            terminal.say_next(remedy(explanation))
    return common.NO if explanation.host is None else common.YES


def print_explanation(explanation: Explanation, noun: str = "host") -> None:
    weighers = list(dict.fromkeys(name for v in explanation.hosts for name in v.scores))
    rows = []
    for verdict in explanation.hosts:
        if verdict.total is None:
            outcome = f"refused by {', '.join(verdict.filters)}" if verdict.filters else "set aside"
            figures = ["-"] * (len(weighers) + 1)
        else:
            outcome = "chosen" if verdict.host == explanation.host else "passed"
            figures = [f"{verdict.total:.3f}", *(f"{verdict.scores[w]:.3f}" for w in weighers)]
        rows.append([verdict.host, outcome, *figures, "; ".join(verdict.reasons)])
    scores = ["TOTAL", *(name.upper() for name in weighers)]
    terminal.say(explanation.summary.partition("\n")[0], "")
    terminal.table([noun.upper(), "OUTCOME", *scores, "WHY"], rows, right=scores)
