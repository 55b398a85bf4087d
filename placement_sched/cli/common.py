"""What every command shares: flags, exit codes, and the way to the cluster."""

from __future__ import annotations

import argparse
import contextlib
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from placement_sched.exceptions import InvalidInput, RuleConflict
from placement_sched.support.wording import quoted, redacted

if TYPE_CHECKING:
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.model import Cluster

    Commands = argparse._SubParsersAction[Any]

YES, NO, BAD_INPUT, FAILED = range(4)


def add_command(
    commands: Commands,
    name: str,
    summary: str,
    run: Callable[[argparse.Namespace], int],
    *,
    cluster: bool = True,
    what_if: bool = True,
) -> argparse.ArgumentParser:
    """Add a command with the common flags. `run` finds the loaded options in `args.conf`.

    A command that acts on the real cluster passes `what_if=False`.
    """
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=_sentence(summary), allow_abbrev=False
    )
    parser.set_defaults(run=run)
    if cluster:
        parser.add_argument(
            "cluster",
            metavar="CLUSTER",
            help="a cluster document, a saved 'pvesh get /cluster/resources' answer, "
            "a folder of Proxmox files, or a URL",
        )
    common = parser.add_argument_group("common options")
    common.add_argument("--config-file", metavar="FILE", help="an ini file")
    common.add_argument("--format", type=str.lower, choices=("table", "json"), default="table")
    common.add_argument("--debug", action="store_true", help="log more, and show tracebacks")
    return parser


def add_actions(commands: Commands, name: str, summary: str, epilog: str) -> Commands:
    """Add a command that only holds others, such as `lease`."""
    parser: argparse.ArgumentParser = commands.add_parser(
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


def add_exclude(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--exclude", "HOST", "a host not to choose")


def excluded(args: argparse.Namespace, manager: HostManager) -> list[str]:
    """The hosts of `--exclude`. A typo there must not quietly exclude nothing."""
    return [manager.host(name).name for name in args.exclude]


def captioner(manager: HostManager) -> Callable[[str], str]:
    """Return a function from a resource's id to what tables show, such as `vm:100 (db1)`."""
    from placement_sched.framework.session import session_of
    from placement_sched.model.naming import captions

    return captions(session_of(manager).state.resources)


def resource_id(manager: HostManager, given: str) -> str:
    """Return the id of the resource that an argument gives by id, guest number or name."""
    from placement_sched.framework.session import session_of
    from placement_sched.model.naming import id_for

    session = session_of(manager)
    return session.read(lambda: id_for(session.state.resources, given))


def pairs(flag: str, given: list[str]) -> dict[str, str]:
    """The values of a repeatable `KEY=VALUE` flag."""
    result: dict[str, str] = {}
    for item in given:
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise InvalidInput(f"{flag}: expected KEY=VALUE, got {quoted(item)}")
        if key in result:
            raise InvalidInput(f"{flag}: {quoted(key)} is given twice")
        result[key] = value
    return result


def save(args: argparse.Namespace, manager: HostManager) -> None:
    """Write the manager's cluster to `--save`, if that was given."""
    if args.save:
        save_as(args, manager.snapshot(), args.save)


def save_as(args: argparse.Namespace, cluster: Cluster, destination: str) -> None:
    """Write a cluster that came from `args.cluster`."""
    from placement_sched.sources.routing import save_cluster

    save_cluster(cluster, destination, args.conf)


@contextlib.contextmanager
def open_manager(args: argparse.Namespace, *, writes: bool = False) -> Iterator[HostManager]:
    """A manager for `args.cluster`. Its changes reach a store only if the command `writes`."""
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.framework.session import session_of
    from placement_sched.sources.routing import is_store, load_cluster
    from placement_sched.support.textfile import check_writable

    if writes and is_store(args.cluster):
        # Once the store has changed, it is too late to find that the copy cannot be saved.
        if copy := getattr(args, "save", None):
            check_writable(copy)
        with HostManager.open(args.cluster, args.conf) as manager:
            if not session_of(manager).found:
                load_cluster(args.cluster, args.conf)  # says that there is no store here
            yield manager
        return
    cluster = load_cluster(args.cluster, args.conf)
    try:
        manager = HostManager(cluster, args.conf)
    except RuleConflict as error:
        raise InvalidInput(f"{redacted(args.cluster)}: {error}") from None
    yield manager


def emit_json(data: object) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))
