"""The flags of the `lease` commands, and what they stand for."""

from __future__ import annotations

import argparse
import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from placement_sched.cli.common import add_list, pairs
from placement_sched.exceptions import InvalidInput
from placement_sched.support.wording import listed, quoted

if TYPE_CHECKING:
    from placement_sched.model.lease import Lease, Reservation

_UNITS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_SPAN_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) *([wdhms]) *", re.ASCII)
_LONGEST = timedelta(days=100 * 366)
_COMPARISON = re.compile(r"\$?([^<>=!]+?) *(==|!=|<=|>=|=|<|>) *([^<>=! ].*)")
_AFFINITY = {"true": True, "false": False, "none": None}


def add_dates(parser: argparse.ArgumentParser, *, creating: bool) -> None:
    dates = parser.add_argument_group("dates")
    dates.add_argument("--start", metavar="TIME", help="default: now" if creating else None)
    ends = dates.add_mutually_exclusive_group(required=creating)
    ends.add_argument("--end", metavar="TIME")
    ends.add_argument("--duration", metavar="SPAN", help="the end, counted from the start")
    if not creating:
        ends.add_argument("--extend", metavar="SPAN", help="the end, counted from the present one")
    dates.add_argument("--before-end", metavar="TIME", help="when the before_end event fires")
    # Blazar's client has these names for the same things.
    for flag in ("--start", "--end", "--before-end"):
        group = ends if flag == "--end" else dates
        key = flag[2:].replace("-", "_")
        group.add_argument(f"{flag}-date", dest=key, metavar="TIME", help=f"the same as {flag}")
    if not creating:
        ends.add_argument(
            "--prolong-for", dest="extend", metavar="SPAN", help="the same as --extend"
        )


def add_request(parser: argparse.ArgumentParser, *, several: bool) -> None:
    group = parser.add_argument_group("what to reserve")
    group.add_argument("--min", "--hosts", metavar="N", help="whole hosts: the fewest")
    group.add_argument("--max", metavar="N", help="whole hosts: the most")
    group.add_argument("--amount", "--slots", metavar="N", help="instance slots: how many")
    group.add_argument("--cpu", metavar="CORES", help="in each slot")
    group.add_argument("--memory", metavar="SIZE", help="in each slot")
    group.add_argument("--disk", metavar="SIZE", help="in each slot")
    add_list(group, "--demand", "CLASS=N", "any other class")
    group.add_argument(
        "--affinity",
        type=str.lower,
        choices=_AFFINITY,
        help="slots on one host (true), on distinct hosts (false) or anywhere (none)",
    )
    group.add_argument(
        "--properties",
        metavar="EXPR",
        action="append",
        help="a test that hosts must meet: 'gpus>=2', or an expression in JSON; may be repeated",
    )
    if several:
        text = (
            'a further reservation, such as \'{"type": "hosts", "min": 2}\' or, as for Blazar, '
            "resource_type=physical:host,min=1,max=2; may be repeated"
        )
        add_list(group, "--reservation", "JSON", text)
        add_list(group, "--physical-reservation", "PAIRS", "as for Blazar: min=1,max=2")


def present(given: str | None) -> datetime:
    from placement_sched.reservations.terms import time_of

    now = datetime.now(UTC).replace(microsecond=0)
    return now if given is None else time_of("--now", given, now)


def span(flag: str, given: str) -> timedelta:
    """Parse a length of time such as `90m`, `12h` or `1d6h`."""
    text = given[:100].strip().lower()
    if not text or _SPAN_PART.sub("", text):
        raise InvalidInput(f"{flag}: expected a span such as 90m, 12h or 1d6h, got {quoted(given)}")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _SPAN_PART.findall(text))
    if not 0 < seconds <= _LONGEST.total_seconds():
        raise InvalidInput(f"{flag}: must be above zero, and at most 100 years")
    return timedelta(seconds=seconds)


def gives_end(args: argparse.Namespace) -> bool:
    return any(getattr(args, flag, None) is not None for flag in ("end", "duration", "extend"))


def window(
    args: argparse.Namespace, start: datetime, end: datetime | None = None
) -> tuple[datetime, datetime]:
    """Return the start and end that the flags give, or else the ones passed in."""
    from placement_sched.reservations.terms import time_of

    if args.start is not None:
        start = time_of("--start", args.start, args.now)
    if args.duration is not None:
        return start, start + span("--duration", args.duration)
    if end is None or args.end is not None:
        return start, time_of("--end", args.end, args.now)
    return start, end if args.extend is None else end + span("--extend", args.extend)


def _fields(args: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of a reservation that the flags give."""
    given = {key: getattr(args, key) for key in ("min", "max", "amount")}
    sizes = {cls: getattr(args, cls) for cls in ("cpu", "memory", "disk")}
    demand = {cls: n for cls, n in sizes.items() if n is not None} | pairs("--demand", args.demand)
    result = {key: value for key, value in given.items() if value is not None}
    if demand:
        result["demand"] = demand
    if args.affinity is not None:
        result["affinity"] = _AFFINITY[args.affinity]
    if args.properties is not None:
        terms = [term for term in map(_term, args.properties) if term]
        result["properties"] = ["and", *terms] if len(terms) > 1 else terms[0] if terms else None
    return result


def _term(given: str) -> Any:
    from placement_sched.model.fields import argument
    from placement_sched.model.lease_fields import expression

    text = given.strip()
    found = None if text.startswith("[") else _COMPARISON.fullmatch(text[:1000])
    return argument(
        "--properties", expression, [found[2], f"${found[1]}", found[3]] if found else text
    )


def reservations(args: argparse.Namespace) -> list[Reservation]:
    """Return the reservation that the flags describe, if any, and those of `--reservation`."""
    from placement_sched.model.fields import argument
    from placement_sched.model.lease import HostReservation, InstanceReservation

    given, result = _fields(args), []
    whole, slots = given.keys() & {"min", "max"}, given.keys() & {"amount", "demand", "affinity"}
    if whole and slots:
        raise InvalidInput("give the flags of whole hosts or of slots; for both, use --reservation")
    if slots and "demand" not in given:
        raise InvalidInput("slots need a size: give --cpu, --memory, --disk or --demand")
    if not whole and not slots and (given or not (args.reservation or args.physical_reservation)):
        raise InvalidInput("say what to reserve: --hosts N, or --slots N with a size")
    if given:
        kind: type[Reservation] = HostReservation if whole else InstanceReservation
        result.append(kind.from_dict(given if whole else {"amount": 1} | given))
    result += (argument("--reservation", _reservation, text) for text in args.reservation)
    for text in args.physical_reservation:
        pairs_text = f"resource_type=physical:host,{text}"
        result.append(argument("--physical-reservation", _reservation, pairs_text))
    return result


def _reservation(text: str) -> Reservation:
    from placement_sched.cli import blazar_spelling
    from placement_sched.formats import json_text
    from placement_sched.model.lease import Reservation

    if not blazar_spelling.is_pairs(text):
        return Reservation.from_dict(json_text.parse(text))
    data = blazar_spelling.reservation_fields(text)
    if "type" not in data:
        raise InvalidInput("give resource_type=physical:host or resource_type=virtual:instance")
    return Reservation.from_dict(data)


def changes(args: argparse.Namespace, lease: Lease) -> dict[str, dict[str, Any]] | None:
    """Return what `update` is to change. A slot keeps the classes that no flag names."""
    from placement_sched.cli import blazar_spelling
    from placement_sched.model.fields import amounts, argument
    from placement_sched.model.lease import InstanceReservation, bounds_of

    given, key = _fields(args), args.reservation
    own = {reservation.id: reservation for reservation in lease.reservations}
    if key is not None and key not in own and blazar_spelling.is_pairs(key):
        given = argument("--reservation", blazar_spelling.reservation_fields, key) | given
        key = given.pop("id", None)
    if not given:
        return None
    if key is None and len(own) > 1:
        raise InvalidInput(f"say which reservation to change, with --reservation: {listed(own)}")
    key = next(iter(own)) if key is None else key
    old = own.get(key)
    if "demand" in given and isinstance(old, InstanceReservation):
        given["demand"] = old.demand.merged(argument("demand", amounts, given["demand"]))
    if "min" in given and "max" not in given and old and len(set(bounds_of(old))) == 1:
        given["max"] = given["min"]  # it asked for an exact number, and still does
    return {key: given}
