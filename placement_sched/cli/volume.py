"""`volume place`, `volume pools` and `volume explain`."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from placement_sched.cli import common, terminal
from placement_sched.cli.place import print_explanation
from placement_sched.cli.refusals import print_refusal
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.support.wording import counted, quoted, redacted, suggestion

if TYPE_CHECKING:
    from placement_sched.storage import PoolDecision, StorageScheduler
    from placement_sched.storage.table import PoolView

MAX_COUNT = 100_000
_SOURCE = "a file of reports, a list of pools saved from Cinder, or a store's URL"


def register(commands: common.Commands) -> None:
    epilog = "Only place writes to a store. A file is never changed."
    actions = common.add_actions(commands, "volume", "place volumes on storage pools", epilog)

    def action(name: str, text: str, run: common.Run) -> argparse.ArgumentParser:
        parser = common.add_command(actions, name, text, run, cluster=False)
        parser.add_argument("source", metavar="REPORTS", help=_SOURCE)
        common.add_list(parser, "--spec", "KEY=SPEC", "an extra spec of the volume type")
        common.add_list(parser, "--qos", "KEY=VALUE", "a QoS spec, for driver functions")
        return parser

    place = action("place", "choose pools for volumes, all or none (writes to a store)", run_place)
    _add_request(place)
    place.add_argument("--count", metavar="N", default="1", help="how many volumes")
    pools = action("pools", "list pools, by name, capability or volume type", run_pools)
    pools.add_argument("--name", metavar="BACKEND#POOL")
    common.add_list(pools, "--capability", "KEY=VALUE", "a capability that the pool must report")
    _add_request(action("explain", "say why each pool wins or loses a volume", run_explain))


def _add_request(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--size", required=True, help="GiB, or with a unit such as 2T")
    common.add_list(parser, "--zone", "ZONE", "an availability zone that will do")
    common.add_list(parser, "--exclude", "NAME", "a pool or backend not to choose")
    common.add_list(parser, "--among", "NAME", "a pool or backend to choose from; by default, all")
    common.add_hint(parser)
    common.add_list(parser, "--filter", "NAME", "a filter to run, in place of the configured ones")
    common.add_list(
        parser, "--weigher", "NAME", "a weigher to use, in place of the configured ones"
    )


@contextlib.contextmanager
def _opened(args: argparse.Namespace) -> Iterator[StorageScheduler]:
    from placement_sched.drivers.routing import scheme_of
    from placement_sched.storage import StorageScheduler, load_reports

    if scheme_of(args.source):
        with StorageScheduler.open(args.source, args.conf) as scheduler:
            if not scheduler.session.found:
                raise InvalidInput(f"{redacted(args.source)}: there is no such store")
            yield scheduler
        return
    scheduler = StorageScheduler(args.conf)
    for report in load_reports(args.source):
        scheduler.report(**report)
    yield scheduler


def _size(text: str) -> float:
    from placement_sched.model.fields import argument
    from placement_sched.storage.request import size_of
    from placement_sched.support import units
    from placement_sched.support.specs import as_number

    def parse(given: str) -> float:
        has_unit = as_number(given) is None
        size = units.to_exact("disk", given) / 2**30 if has_unit else size_of(given)
        return int(size) if size.is_integer() else size

    return argument("--size", parse, text)


def _volume_type(args: argparse.Namespace) -> dict[str, Any]:
    extra, qos = common.pairs("--spec", args.spec), common.pairs("--qos", args.qos)
    return {"extra_specs": extra, "qos_specs": qos}


def _ask(args: argparse.Namespace, scheduler: StorageScheduler) -> dict[str, Any]:

    known = [*scheduler.session.state.pools, *scheduler.session.state.members]
    # A typo must not quietly exclude nothing.
    for flag, names in (("--exclude", args.exclude), ("--among", args.among)):
        if unknown := set(names).difference(known):
            name = min(unknown)
            raise InvalidInput(
                f"{flag}: unknown pool or backend {quoted(name)}{suggestion(name, known)}"
            )
    return {
        "zone": args.zone,
        **_volume_type(args),
        "hints": common.pairs("--hint", args.hint),
        "exclude": args.exclude,
        "among": args.among or None,
        "filters": args.filter or None,
        "weighers": args.weigher or None,
    }


def run_place(args: argparse.Namespace) -> int:
    from placement_sched.model import fields

    size = _size(args.size)
    count = fields.argument("--count", fields.integer(1, MAX_COUNT), args.count)
    placed: list[PoolDecision] = []
    with _opened(args) as scheduler:
        ask = _ask(args, scheduler)

        def place_all() -> None:
            placed.clear()  # a store may run this again
            for _ in range(count):
                placed.append(scheduler.place(size, **ask))

        try:
            scheduler.session.write(place_all)
        except NoValidHost as refusal:
            print_refusal(args, refusal, len(placed), count)
            return common.NO
    if args.format == "json":
        common.emit_json({"placements": [decision.to_dict() for decision in placed]})
    else:
        rows = ([n, _gib(d.size), d.pool] for n, d in enumerate(placed, 1))
        terminal.table(["VOLUME", "GIB", "POOL"], rows, right=["VOLUME", "GIB"])
    return common.YES


def run_explain(args: argparse.Namespace) -> int:
    size = _size(args.size)
    with _opened(args) as scheduler:
        explanation = scheduler.explain(size, **_ask(args, scheduler))
    if args.format == "json":
        common.emit_json(explanation.to_dict())
    elif explanation.hosts:
        print_explanation(explanation, "pool")
    else:
        terminal.say(*explanation.summary.split("\n"))
    return common.NO if explanation.host is None else common.YES


def run_pools(args: argparse.Namespace) -> int:

    query: dict[str, Any] = common.pairs("--capability", args.capability)
    if args.name:
        query["name"] = args.name
    if args.spec or args.qos:
        query["volume_type"] = _volume_type(args)
    with _opened(args) as scheduler:
        pools = scheduler.get_pools(query)
        table = scheduler.session.state.table
    if args.format == "json":
        common.emit_json({"pools": pools})
        return common.YES
    figures = ["TOTAL GIB", "FREE", "PROVISIONED", "ROOM"]
    rows = map(_row, table.views(table.row(pool["name"]) for pool in pools))
    terminal.table(["POOL", "ZONE", "PROTOCOL", "TYPE", *figures, "USED"], rows, right=figures)
    if len(pools) < len(table):
        terminal.say("", f"{len(pools):,} of {counted(len(table), 'pool')} shown")
    return common.YES


def _row(pool: PoolView) -> list[object]:
    figures, protocol = pool.figures, pool.capabilities.get("storage_protocol")
    total, free = figures.total, figures.free
    used = None
    if isinstance(total, float) and isinstance(free, float) and total > 0:
        used = max(1 - free / total, 0)
    return [
        pool.name,
        pool.zone or "-",
        protocol[0] if protocol and isinstance(protocol, tuple) else protocol or "-",
        f"thin x{figures.ratio:.3g}" if figures.thin else "thick",
        *map(_gib, (total, free, figures.provisioned, figures.room())),
        terminal.bar(used),
    ]


def _gib(amount: float | str | None) -> str:
    if isinstance(amount, str):
        return amount
    if amount is None or math.isnan(amount):
        return "-"
    return f"{amount:,.2f}".rstrip("0").rstrip(".")
