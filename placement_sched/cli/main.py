"""Parse the command line, run one command, and turn errors into exit codes."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

from placement_sched.cli import terminal
from placement_sched.cli.common import BAD_INPUT, COMMON_GROUPS, FAILED, NO
from placement_sched.cli.refusals import print_refusal
from placement_sched.exceptions import InvalidInput, PlacementError, Refused
from placement_sched.support.wording import printable, redacted

if TYPE_CHECKING:
    from oslo_config import cfg

# Modules of this package, each with a `register(commands)`.
COMMANDS = (
    "show",
    "check",
    "place",
    "move",
    "plans",
    "resilience",
    "failover",
    "capacity",
    "replay",
    "apply",
    "maintain",
    "serve",
    "report",
    "convert",
    "plugins",
    "volume",
    "lease",
)
INTERRUPTED = 130

_TASKS = {
    "Look at a cluster": ("show", "check", "report"),
    "Place and move": ("place", "explain", "migrate", "relocate", "make-room", "pack"),
    "Plan for failure and growth": ("resilience", "failover", "headroom", "consolidate"),
    "Plan moves, and carry them out": ("evacuate", "repair", "rebalance", "apply"),
    "Leave it running": ("maintain", "serve"),
    "Storage and reservations": ("volume", "lease"),
    "Set up": ("convert", "plugins", "replay"),
}
_EPILOG = """\
Start with 'placement-sched show CLUSTER'. Each command has its own --help.
Nothing real is moved without --execute, and no CLUSTER file changes without
--save. place, volume place, lease, convert and serve write to a store.
Exit codes: 0 yes; 1 no, with reasons; 2 bad input; 3 a service or plugin failed."""


class _CommandParser(argparse.ArgumentParser):
    def format_help(self) -> str:
        # A command's own flags come before those that every command has.
        self._action_groups.sort(key=lambda group: group.title in COMMON_GROUPS)
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        safe = printable(" ".join(map(redacted, message.split(" "))))
        self.exit(BAD_INPUT, f"{self.prog}: error: {safe} (see '{self.prog} --help')\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"{parser.prog} {version('placement-sched')}")
        parser.exit()


def build_parser(wanted: str | None = None) -> argparse.ArgumentParser:
    """Return the parser of every command, or to save time, of those up to `wanted`."""
    parser = _CommandParser(
        prog="placement-sched",
        usage="%(prog)s COMMAND CLUSTER [options]",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(
        prog=parser.prog, metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    for name in COMMANDS:
        importlib.import_module(f"placement_sched.cli.{name}").register(commands)
        if wanted in commands.choices:
            break
    parser.description = _by_task({name: p.description for name, p in commands.choices.items()})
    return parser


def _by_task(summaries: Mapping[str, str | None]) -> str:
    """Return the list of commands for `--help`, under the tasks that they serve."""
    others = summaries.keys() - {name for names in _TASKS.values() for name in names}
    lines = ["Decide where resources run, and say why."]
    for task, names in {**_TASKS, "Other": sorted(others)}.items():
        rows = [
            textwrap.fill(
                f"  {name:<13}{summaries[name]}".removesuffix("."), 79, subsequent_indent=" " * 15
            )
            for name in names
            if name in summaries
        ]
        lines += ["", f"{task}:", *rows] if rows else []
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = build_parser(next(iter(argv), None))
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(parser)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    args = parser.parse_args(argv)
    try:
        code = _run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Keep Python from complaining at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        terminal.complain("interrupted")
        return INTERRUPTED
    except Exception as error:
        # Python's own exit code for a crash is 1, which a script would read as "no".
        if args.debug:
            terminal.show_traceback(error)
        terminal.complain(f"error: {type(error).__name__}: {redacted(str(error))} (see --debug)")
        return FAILED
    return code


def _run(args: argparse.Namespace) -> int:
    from placement_sched.cli.outputs import protected
    from placement_sched.conf import warn_of_other_sections

    try:
        with terminal.logs_on_stderr(debug=args.debug):
            args.conf = _configuration(args)
        with (
            terminal.logs_and_progress(args.conf, debug=args.debug, once=args.is_brief),
            protected(args),
        ):
            try:
                code: int = args.run(args)
            except Refused as refusal:
                print_refusal(args, refusal)
                code = NO
            warn_of_other_sections(args.conf)
        if args.shortfall:
            terminal.complain(f"what if: {args.shortfall}; try --add-host too")
            return max(code, NO)
        return code
    except PlacementError as error:
        if args.debug:
            terminal.show_traceback(error)
        terminal.complain(f"error: {error}")
        return BAD_INPUT if isinstance(error, InvalidInput) else FAILED


def _configuration(args: argparse.Namespace) -> cfg.ConfigOpts:
    from placement_sched.conf import GROUP, load_config

    conf = load_config(*args.config_paths)
    if args.site is not None:
        if not args.site:
            raise InvalidInput("--site needs a file")
        conf.set_override("site_file", args.site.replace("$", "$$"), GROUP)
    if args.config_paths:
        from placement_sched.scheduling.configured_chain import build_chain
        from placement_sched.scheduling.idle_settings import warn_of_idle_settings

        # A mistake in the file is reported even by a command that would not trip over it.
        warn_of_idle_settings(conf, build_chain(conf, None, None, None), None)
    return conf
