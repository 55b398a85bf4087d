"""What every command shares: flags, exit codes, and the way to the cluster."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from placement_sched.cli import terminal
from placement_sched.exceptions import InvalidInput, RuleConflict
from placement_sched.support.wording import listed, quoted, redacted

if TYPE_CHECKING:
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.cluster.site_overlay import SiteOverlay
    from placement_sched.model import Cluster

YES, NO, BAD_INPUT, FAILED = range(4)
COMMON_GROUPS = _WHAT_IF, _OPTIONS = "what if", "common options"
# What a command does. It returns the exit code.
Run = Callable[[argparse.Namespace], int]


class Commands(Protocol):
    """What `add_subparsers` returns."""

    def add_parser(self, name: str, **options: Any) -> argparse.ArgumentParser: ...


def add_command(
    commands: Commands,
    name: str,
    summary: str,
    run: Run,
    *,
    cluster: bool = True,
    what_if: bool = True,
) -> argparse.ArgumentParser:
    """Add a command with the common flags. `run` finds the loaded options in `args.conf`.

    A command that acts on the real cluster passes `what_if=False`.
    """
    parser = commands.add_parser(
        name, help=summary, description=_sentence(summary), allow_abbrev=False
    )
    parser.set_defaults(run=run, is_brief=what_if, command=parser.prog.partition(" ")[2])
    if cluster:
        parser.add_argument(
            "cluster",
            metavar="CLUSTER",
            help="a cluster document, a file or folder saved from a platform, or a URL",
        )
    if cluster and what_if:
        group = parser.add_argument_group(_WHAT_IF)
        text = "answer as if there were this host too: one like HOST, or cpu=64,memory=512G"
        add_list(group, "--add-host", "HOST|SIZE", f"{text}; add ,count=N for several")
        add_list(group, "--without", "HOST", "answer as if this host were drained and gone")
    common = parser.add_argument_group(_OPTIONS)
    if cluster:
        common.add_argument(
            "--site",
            metavar="FILE",
            action=_Once,
            help="a site file: racks, reserves and rules that CLUSTER does not have",
        )
    for flag, metavar, kind, text in (
        ("--config-file", "FILE", str, "an ini file; of several, the last wins"),
        ("--config-dir", "DIR", _folder, "a folder whose *.conf files are read in order of name"),
    ):
        common.add_argument(
            flag, metavar=metavar, dest="config_paths", action="append", type=kind, help=text
        )
    common.add_argument("--format", type=str.lower, choices=("table", "json"), default="table")
    common.add_argument("--debug", action="store_true", help="log more, and show tracebacks")
    parser.set_defaults(config_paths=[], site=None, add_host=[], without=[])
    # For these, see `read_cluster` and `open_manager`.
    parser.set_defaults(reader=None, record=None, reading=None, supposing=None, shortfall=None)
    return parser


class _Once(argparse.Action):
    """Stores a value, and refuses a second one that would silently take its place."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: Any, value: Any, flag: str | None = None
    ) -> None:
        if getattr(args, self.dest) is not None:
            parser.error(f"{flag} can be given only once")
        setattr(args, self.dest, value)


def _folder(path: str) -> str:
    if not os.path.isdir(path):
        raise argparse.ArgumentTypeError(f"{path} is not a folder")
    return path


def add_actions(commands: Commands, name: str, summary: str, epilog: str) -> Commands:
    """Add a command that only holds others, such as `lease`."""
    parser = commands.add_parser(
        name, help=summary, description=_sentence(summary), epilog=epilog, allow_abbrev=False
    )
    return parser.add_subparsers(metavar="ACTION", required=True)


def _sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."


def add_list(parser: argparse._ActionsContainer, flag: str, metavar: str, text: str) -> None:
    """Add a flag that may be repeated."""
    parser.add_argument(flag, metavar=metavar, action="append", default=[], help=text)


def add_save(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--save", metavar="FILE", help="write the cluster, with this change, as a cluster document"
    )


def add_hint(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--hint", "KEY=VALUE", "a hint for plugins")


def add_exclude(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--exclude", "HOST", "a host not to choose")


def excluded(args: argparse.Namespace, manager: HostManager) -> list[str]:
    """Return the hosts of `--exclude`, and refuse one that is unknown."""
    return [manager.host(name).name for name in args.exclude]


def captioner(manager: HostManager) -> Callable[[str], str]:
    """Return a function from a resource's id to what tables show, such as `vm:100 (db1)`."""
    from placement_sched.model.naming import captions

    return captions(manager.session.state.resources)


def resource_id(manager: HostManager, given: str) -> str:
    """Return the id of the resource that an argument gives by id, guest number or name."""
    from placement_sched.model.naming import id_for

    session = manager.session
    return session.read(lambda: id_for(session.state.resources, given))


def pairs(flag: str, given: list[str]) -> dict[str, str]:
    """Return the values of a repeatable `KEY=VALUE` flag, which errors name if it is given."""
    result: dict[str, str] = {}
    place = f"{flag}: " if flag else ""
    for item in given:
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise InvalidInput(f"{place}expected KEY=VALUE, got {quoted(item)}")
        if key in result:
            raise InvalidInput(f"{place}{quoted(key)} is given twice")
        result[key] = value
    return result


def pairs_and_list(text: str, key: str, bare: str = "") -> tuple[dict[str, str], list[str]]:
    """Split `a=1,b=2` into its pairs, and the values of the one `key` that may be repeated.

    A part without `=` is the value of the key `bare`, if there is one.
    """
    parts = [re.sub(r"\s*=\s*", "=", part.strip(), count=1) for part in text.split(",")]
    parts = [f"{bare}={part}" if bare and "=" not in part else part for part in parts if part]
    repeated = [part.partition("=")[2] for part in parts if part.startswith(f"{key}=")]
    return pairs("", [part for part in parts if not part.startswith(f"{key}=")]), repeated


def save(args: argparse.Namespace, manager: HostManager) -> None:
    """Write the manager's cluster to `--save`, if that was given."""
    if args.save:
        save_as(args, manager.snapshot(), args.save)


def save_as(args: argparse.Namespace, cluster: Cluster, destination: str) -> None:
    """Write a cluster that came from `args.cluster`.

    The site file's facts go into a copy, but never back into the source itself.
    """
    from placement_sched.drivers.routing import save_cluster

    if args.record is not None:
        cluster = args.record.without_claims(cluster)
    reading: _Reading | None = args.reading
    if reading and reading.overlay and same_place(args.cluster, destination):
        cluster = reading.overlay.lifted_cluster(cluster, reading.source)
    save_cluster(cluster, destination, args.conf, replace=getattr(args, "replace", False))


def same_place(one: str, other: str) -> bool:
    """Return whether two paths or URLs lead to the same thing."""
    return one == other or os.path.realpath(one) == os.path.realpath(other)


class _Reading(NamedTuple):
    """What the source itself held, and the site file that was laid over it."""

    source: Cluster
    overlay: SiteOverlay | None


def read_cluster(args: argparse.Namespace) -> Cluster:
    """Read `args.cluster`, with the site file and the what-if flags applied.

    `args.reader` is the URL's driver, if the command has built it already.
    If `--without` leaves something with nowhere to go, `args.shortfall` says so.
    """
    from placement_sched.cluster.site_overlay import overlay_of
    from placement_sched.drivers.routing import read_source

    overlay = overlay_of(args.conf)
    cluster = read_source(args.cluster, args.conf, args.reader)
    args.reading = _Reading(cluster, overlay)
    if overlay:
        cluster = overlay.over_cluster(cluster)
    if not (args.add_host or args.without):
        return cluster
    from placement_sched.cli import what_if

    real, told = len(cluster.hosts), []
    cluster = what_if.with_hosts(cluster, args.add_host)
    if added := [host.name for host in cluster.hosts[real:]]:
        told.append(f"with {listed(added, 4)}")
    if args.without:
        cluster, line, args.shortfall = what_if.without_hosts(cluster, args.without, args.conf)
        told.append(line)
    args.supposing = f"this is the cluster as it would be {', and '.join(told)}"
    terminal.complain(f"what if: {args.supposing}")
    return cluster


@contextlib.contextmanager
def open_manager(
    args: argparse.Namespace,
    *,
    writes: bool = False,
    clock: Callable[[], datetime] | None = None,
    claims: bool = True,
) -> Iterator[HostManager]:
    """Yield a manager for `args.cluster`. Changes reach a store only if the command `writes`.

    With `claims`, it has the service's claims, and the hosts that a maintenance has closed.
    """
    from placement_sched.acting.record import SharedRecord
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.drivers.routing import is_store, read_source

    if writes and is_store(args.cluster):
        if args.add_host or args.without:
            raise InvalidInput(
                "--add-host and --without only suppose, and this would write to a store; "
                "use --dry-run, or a copy made with 'convert'"
            )
        with HostManager.open(args.cluster, args.conf, clock=clock) as manager:
            if not manager.session.found:
                read_source(args.cluster, args.conf)  # says that there is no store here
            yield manager
        return
    try:
        manager = HostManager(read_cluster(args), args.conf, clock=clock)
    except RuleConflict as error:
        raise InvalidInput(f"{redacted(args.cluster)}: {error}; 'check' says more") from None
    if claims:
        with SharedRecord(manager, args.cluster, args.reader) as args.record:
            args.record.take()
    yield manager


def emit_json(data: object) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))
