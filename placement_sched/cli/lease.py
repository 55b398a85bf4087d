"""`lease create|update|delete|list|next-free|tick|swap`."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from placement_sched.cli import common, terminal
from placement_sched.cli import lease_flags as flags
from placement_sched.exceptions import InvalidInput
from placement_sched.support.wording import listed

if TYPE_CHECKING:
    from placement_sched.reservations import Calendar, Lease, LeaseChange

_DATES = (
    "A TIME is ISO 8601, 'YYYY-MM-DD HH:MM' or 'now', in UTC unless it has an offset. "
    "A SPAN is such as 90m, 12h or 1d6h."
)
_WRITES = "This writes to a store. A file changes only with --save."


def register(commands: common.Commands) -> None:
    actions = common.add_actions(
        commands,
        "lease",
        "reserve hosts and instance slots for a window of time",
        "All but list and next-free write to a store. A file changes only with --save.",
    )

    def action(
        name: str, text: str, run: common.Run, *, writes: bool = True
    ) -> argparse.ArgumentParser:
        parser = common.add_command(actions, name, text, _answering(run), what_if=not writes)
        parser.epilog = f"{_DATES} {_WRITES}" if writes else _DATES
        parser.add_argument("--now", metavar="TIME", help="take this as the present")
        parser.set_defaults(writes=writes)
        if writes:
            common.add_save(parser)
        return parser

    create = action("create", "book a lease, whole or not at all", _create)
    create.add_argument("name", metavar="NAME")
    flags.add_dates(create, creating=True)
    flags.add_request(create, several=True)

    update = action("update", "change a lease's name, dates or reservations", _update)
    _add_lease(update)
    update.add_argument("--name", help="a new name")
    flags.add_dates(update, creating=False)
    update.add_argument(
        "--make-room", action="store_true", help="move pending leases out of the way of new dates"
    )
    update.add_argument("--reservation", metavar="ID", help="which to change, if it has several")
    flags.add_request(update, several=False)

    _add_lease(action("delete", "forget a lease, and name the resources left in it", _delete))

    swap = action("swap", "replace one host of a lease", _swap)
    _add_lease(swap)
    swap.add_argument("host", metavar="HOST")
    swap.add_argument("--to", metavar="HOST", help="the host to take instead")

    action("tick", "heal leases, and start and end those that are due", _tick)

    listing = action("list", "show the leases on a timeline", _list, writes=False)
    listing.add_argument("--all", action="store_true", help="include those that have ended")
    listing.add_argument("--by-host", action="store_true", help="draw one line for each host")

    free = action("next-free", "find the earliest window that fits", _next_free, writes=False)
    free.add_argument("--duration", metavar="SPAN", required=True)
    free.add_argument("--after", metavar="TIME", help="the earliest start (default: now)")
    flags.add_request(free, several=True)


def _add_lease(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lease", metavar="LEASE", help="its id or name")


def _answering(run: common.Run) -> common.Run:
    """Wrap a command so that a refusal in JSON carries its offer as data."""

    def answer(args: argparse.Namespace) -> int:
        from placement_sched.reservations import NotEnoughHosts

        try:
            return run(args)
        except NotEnoughHosts as refusal:
            if args.format != "json":
                raise
            common.emit_json(refusal.to_dict())
            return common.NO

    return answer


@contextlib.contextmanager
def _calendar(args: argparse.Namespace) -> Iterator[Calendar]:
    """Yield a calendar, and save it if all goes well. `args.now` becomes a datetime."""
    from placement_sched.drivers.routing import is_store
    from placement_sched.reservations import Calendar

    args.now = flags.present(args.now)
    with common.open_manager(args, writes=args.writes, clock=lambda: args.now) as manager:
        yield Calendar(manager, clock=lambda: args.now)
        if args.writes:
            common.save(args, manager)
            if not args.save and not is_store(args.cluster):
                terminal.complain("nothing was saved; add --save FILE to keep this")


def _create(args: argparse.Namespace) -> int:
    reservations = flags.reservations(args)
    with _calendar(args) as calendar:
        start, end = flags.window(args, args.now)
        lease = calendar.create_lease(
            args.name, start, end, reservations, before_end=args.before_end
        )
    if args.format == "json":
        common.emit_json({"lease": _as_json(lease)})
    else:
        from placement_sched.cli.lease_view import describe

        terminal.say(*describe(lease))
    return common.YES


def _update(args: argparse.Namespace) -> int:
    with _calendar(args) as calendar:
        lease = calendar.lease(args.lease)
        start, end = flags.window(args, lease.start, lease.end)
        changes = flags.changes(args, lease)
        if not (changes or args.name or args.start or args.before_end or flags.gives_end(args)):
            raise InvalidInput("nothing to change; see 'placement-sched lease update --help'")
        change = calendar.update_lease(
            lease.id,
            name=args.name,
            start=start,
            end=end,
            before_end=args.before_end,
            reservations=changes,
            make_room=args.make_room,
        )
    return _show_change(args, change)


def _swap(args: argparse.Namespace) -> int:
    with _calendar(args) as calendar:
        change = calendar.swap_host(args.lease, args.host, to=args.to)
    return _show_change(args, change)


def _show_change(args: argparse.Namespace, change: LeaseChange) -> int:
    from placement_sched.cli.lease_view import describe, differences

    if args.format == "json":
        common.emit_json(change.to_dict() | {"lease": _as_json(change.lease)})
        return common.YES
    terminal.say(*describe(change.lease), *differences(change))
    for other in change.reseated:
        terminal.say(f"lease {other.lease.name!r} made room: {'; '.join(differences(other))}")
    return common.YES


def _delete(args: argparse.Namespace) -> int:
    with _calendar(args) as calendar:
        lease = calendar.lease(args.lease)
        left = calendar.delete_lease(lease.id)
    if args.format == "json":
        common.emit_json({"deleted": lease.id, "resources": list(left)})
    else:
        still = f"; still there: {listed(left)}" if left else ""
        terminal.say(f"deleted lease {lease.name!r}{still}")
    return common.YES


def _tick(args: argparse.Namespace) -> int:
    from placement_sched.cli.lease_view import show_events

    with _calendar(args) as calendar:
        events = calendar.tick()
    if args.format == "json":
        common.emit_json({"events": [e.to_dict() | {"lease": _as_json(e.lease)} for e in events]})
    else:
        show_events(events)
    return common.YES


def _list(args: argparse.Namespace) -> int:
    from placement_sched.cli.lease_view import show_hosts, show_leases

    with _calendar(args) as calendar:
        leases = [lease for lease in calendar.leases() if args.all or lease.status != "terminated"]
    if args.format == "json":
        common.emit_json({"leases": list(map(_as_json, leases))})
    elif not leases:
        terminal.say("no leases")
    else:
        (show_hosts if args.by_host else show_leases)(leases, args.now)
    return common.YES


def _next_free(args: argparse.Namespace) -> int:
    duration, reservations = flags.span("--duration", args.duration), flags.reservations(args)
    with _calendar(args) as calendar:
        window = calendar.next_free(duration, reservations, after=args.after)
    if args.format == "json":
        common.emit_json({"earliest": window and window.to_dict()})
    else:
        terminal.say(f"{window} UTC" if window else "it would not fit even with no other lease")
        if not window:
            terminal.say_next("ask for less, or try more hosts with --add-host")
    return common.YES if window else common.NO


def _as_json(lease: Lease) -> dict[str, Any]:
    """Return the lease as in a document, but always with `status` and `degraded`."""
    return lease.to_dict() | {"status": lease.status, "degraded": lease.degraded}
