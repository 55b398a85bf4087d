"""Pin what is promised, which is what the manual shows.

To record a change, run `python -m tests.test_public_api`.
"""

import argparse
import functools
import importlib
import inspect
import re
from importlib.metadata import distribution
from pathlib import Path

from placement_sched.cli.main import build_parser
from placement_sched.conf import list_opts
from placement_sched.model.value import Value

PINNED = Path(__file__).with_name("public_api.txt")
DOCS = PINNED.parents[1] / "docs"
# The page that is made from this list, and those for maintainers, promise nothing.
NOT_THE_MANUAL = ("api.md", "architecture.md", "planners.md", "benchmarks.md")
# Every value has these for the package's own use. The manual has the same words for other things.
PLUMBING = {"dump", "key", "load"}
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
        ".model",
        ".model.fields",
        ".planning",
        ".proxmox",
        ".replay",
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

# Named in Nova's and Cinder's own settings. They import those packages, whose tests load them.
CLASS_PATHS = (
    "placement_sched.openstack.cinder.Scheduler",
    "placement_sched.openstack.nova.SchedulerManager",
)


@functools.cache
def pages():
    """For each page of the manual, the words in its code spans and code blocks."""
    paths = sorted(path for path in DOCS.rglob("*.md") if path.name not in NOT_THE_MANUAL)
    return {path: code_words(path) for path in (*paths, DOCS.with_name("README.md"))}


def code_words(path):
    code = " ".join(re.findall(r"```(?s:.*?)```|`[^`]+`", path.read_text("utf-8")))
    return {*re.findall(r"--[\w-]+", code), *re.findall(r"\w+", code)}


def shown_members(kind):
    """A class's members that some page shows together with that class, or with a base of it."""
    owners = [owner for owner in reversed(kind.__mro__) if is_ours(owner)]
    titles = {owner.__name__ for owner in owners}
    shown = set().union(*(words for words in pages().values() if words & titles))
    names = [name for owner in owners for name in (*inspect.get_annotations(owner), *vars(owner))]
    shown -= PLUMBING if issubclass(kind, Value) else set()
    return [name for name in dict.fromkeys(names) if name in shown and not name.startswith("_")]


def has_public_constructor(kind):
    return kind.__name__ not in RESULTS and is_ours(kind.__init__)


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
    if has_public_constructor(thing):
        yield f"{title}.__init__{signature(thing.__init__)}"
    for name in sorted(shown_members(thing)):
        member = getattr(thing, name, None)
        yield f"{title}.{name}{signature(member) if is_method(member) else ''}"


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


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
    *(
        "Replay",
        "Workload",
        "MaintenanceResult",
        "ProviderTable",
        "ProviderView",
        "Round",
        "Ties",
        "Verdict",
    ),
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
    yield from CLASS_PATHS
    for section, opts in list_opts():
        yield from (f"option [{section}] {opt.dest} = {opt.default!r}" for opt in opts)
    package = distribution("placement-sched")
    yield from sorted(f"entry point {point.group} {point.name}" for point in package.entry_points)
    yield from sorted(f"extra {extra}" for extra in package.metadata.get_all("Provides-Extra"))
    yield from flags(build_parser())


def test_the_public_surface_is_as_pinned():
    pinned, now = set(PINNED.read_text().splitlines()), set(surface())
    assert not pinned - now, "these have changed or gone"
    assert not now - pinned, "these are new, and promised once they are released"


def test_every_public_name_option_and_flag_is_documented():
    words = set().union(*pages().values())
    names = [name for module in MODULES for name in importlib.import_module(module).__all__]
    names += [opt.dest for _, opts in list_opts() for opt in opts]
    names += re.findall(r"--[\w-]+", " ".join(flags(build_parser())))
    assert sorted(set(names) - words) == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
