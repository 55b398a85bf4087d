"""The flags that describe a new resource."""

from __future__ import annotations

import argparse
import re
from typing import Any

from placement_sched.cli.common import add_list, pairs, pairs_and_list
from placement_sched.exceptions import InvalidInput
from placement_sched.support.wording import quoted

ID_OR_FLAGS = "give the ID of a known resource, or flags that describe a new one"
_SIZES = ("cpu", "memory", "disk")
_NAMED = re.compile(r"(?:([^=,:]+):)?(.*)", re.DOTALL)


def add_resource_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the resource")
    group.add_argument("--cpu", metavar="CORES")
    group.add_argument("--memory", metavar="SIZE", help="with a unit, such as 4G")
    group.add_argument("--disk", metavar="SIZE")
    for flag, metavar, text in (
        ("--demand", "CLASS=N", "any other class, such as gpu=1"),
        (
            "--need",
            "[NAME:]CLASS=N",
            "what one provider must give whole, such as card:gpu=0.5; "
            "add ,count=N ,requires=TRAIT or ,within=NAME",
        ),
        ("--require", "TRAIT", "a trait that the host must have, or with ! must not"),
        ("--tolerate", "TAINT", "a taint that does not keep it off a host"),
        ("--host-label", "KEY=SPEC", "a label that the host must have"),
        ("--label", "KEY=VALUE", "a label of the resource, which rules can match"),
    ):
        add_list(group, flag, metavar, text)
    group.add_argument("--priority", metavar="N", help="it may evict only lower ones (default: 0)")
    group.add_argument("--reservation", metavar="ID", help="run inside this reservation")


def described(args: argparse.Namespace) -> dict[str, Any]:
    """Return the fields that the flags give, for `Resource(id, **fields)`; empty if none do."""
    from placement_sched.model import Resource, fields

    demand = fields.argument("--demand", fields.amounts, pairs("--demand", args.demand))
    for cls in _SIZES:
        if (given := getattr(args, cls)) is not None:
            try:
                demand = demand.merged(fields.amounts({cls: given}))
            except InvalidInput as error:
                raise InvalidInput(f"--{error}") from None
    found = {
        "demand": demand,
        "needs": fields.argument("--need", _needs, args.need),
        "requires": list(dict.fromkeys(args.require)),
        "tolerates": list(dict.fromkeys(args.tolerate)),
        "host_labels": pairs("--host-label", args.host_label),
        "labels": pairs("--label", args.label),
        "reservation": args.reservation,
    }
    if args.priority is not None:
        parse = Resource.schema.parsers["priority"]
        found["priority"] = fields.argument("--priority", parse, args.priority)
    return {key: value for key, value in found.items() if value}


def _needs(specs: list[str]) -> Any:
    """Parse each `NAME:CLASS=N,...`. Without a name, a need is called after its first class."""
    from placement_sched.model import provider

    needs: dict[str, dict[str, Any]] = {}
    for spec in specs:
        name, rest = _NAMED.findall(spec)[0]
        given, traits = pairs_and_list(rest, "requires")
        need: dict[str, Any] = {key: given.pop(key) for key in ("count", "within") if key in given}
        name = name.strip() or next(iter(given), spec)
        if name in needs:
            raise InvalidInput(f"{quoted(name)} is given twice; name each, as in a:{rest}")
        needs[name] = {"demand": given, "requires": traits, **need}
    return provider.needs(needs)
