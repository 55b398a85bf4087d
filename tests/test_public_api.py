"""Pin what is public. To record additions, run `python -m tests.test_public_api`."""

import argparse
import dataclasses
import importlib
import inspect
import re
from importlib.metadata import distribution
from pathlib import Path

from placement_sched.cli.main import build_parser
from placement_sched.conf import list_opts

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    f"placement_sched{name}"
    for name in (
        "",
        ".audit",
        ".conf",
        ".control",
        ".drivers",
        ".exceptions",
        ".filters",
        ".groups",
        ".groups.balancer",
        ".groups.schema",
        ".planning",
        ".proxmox",
        ".report",
        ".reservations",
        ".storage",
        ".storage.filters",
        ".storage.weighers",
        ".stores",
        ".testing",
        ".weighers",
    )
]


def signature(function):
    """Without annotations, which no caller depends on."""
    found = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in found.parameters.values()
        if not parameter.name.startswith("_")
    ]
    bare = found.replace(parameters=parameters, return_annotation=found.empty)
    return re.sub(r" at 0x\w+", "", str(bare))


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("placement_sched")


def describe(title, thing):
    if not inspect.isclass(thing):
        yield f"{title}{signature(thing) if callable(thing) else ''}"
        return
    if issubclass(thing, Exception):
        yield f"{title}: {', '.join(base.__name__ for base in thing.__bases__)}"
    else:
        yield title
    members = (
        {f.name: None for f in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else {}
    )
    for owner in filter(is_ours, reversed(thing.__mro__)):
        members |= dict.fromkeys(vars(owner).get("__annotations__", ())) | vars(owner)
    for name in sorted(members):
        member = getattr(thing, name, None)
        if not name.startswith("_") or (name == "__init__" and thing.__name__ not in RESULTS):
            yield f"{title}.{name}{signature(member) if inspect.isroutine(member) else ''}"


# The library makes these, so their constructors are not part of the promise.
RESULTS = {
    *("ActionFailed", "ActionResult", "ApplyResult", "Binding", "Event", "Failure", "Finding"),
    *("HostTable", "HostView", "LeaseChange", "MoveBlocked", "MoveCheck", "MoveOutcome"),
    *("NoBackendReported", "NoValidHost", "NotEnoughHosts", "PoolTable", "PoolView", "Request"),
    *("Resilience", "VolumeRequest"),
    *(
        "Candidate",
        "Cause",
        "Constraints",
        "ControlAction",
        "Explanation",
        "Headroom",
        "HostBatch",
        "Packing",
    ),
    *("MaintenanceResult", "ProviderTable", "ProviderView", "Round", "Ties", "Verdict"),
}


def flags(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from flags(command)
        elif action.dest != "help":
            choices = f" {'|'.join(action.choices)}" if action.choices else ""
            name = " ".join(action.option_strings) or f"{action.metavar}{action.nargs or ''}"
            yield f"flag {parser.prog} {name}{choices}"


def surface():
    seen = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            title, thing = f"{module.__name__}.{name}", getattr(module, name)
            if (first := seen.setdefault(id(thing), title)) == title:
                yield from describe(title, thing)
            else:
                yield f"{title} = {first}"
    for section, opts in list_opts():
        yield from (f"option [{section}] {opt.dest} = {opt.default!r}" for opt in opts)
    package = distribution("placement-sched")
    yield from sorted(f"entry point {point.group} {point.name}" for point in package.entry_points)
    yield from sorted(f"extra {extra}" for extra in package.metadata.get_all("Provides-Extra"))
    yield from flags(build_parser())


def test_the_public_surface_is_as_pinned():
    pinned, now = set(PINNED.read_text().splitlines()), set(surface())
    assert not pinned - now, "these have changed or gone"
    assert not now - pinned, "these are new, and public for good once they are released"


def test_every_public_name_option_and_flag_is_documented():
    pages = [page for page in (PINNED.parents[1] / "docs").rglob("*.md") if page.name != "api.md"]
    manual = "".join(page.read_text("utf-8") for page in pages)
    words = set(re.findall(r"--[\w-]+|\w+", manual))
    names = [name for module in MODULES for name in importlib.import_module(module).__all__]
    names += [opt.dest for _, opts in list_opts() for opt in opts]
    names += re.findall(r"--[\w-]+", " ".join(flags(build_parser())))
    assert sorted(set(names) - words) == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
