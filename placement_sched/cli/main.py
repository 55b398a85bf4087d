"""Parse the command line, run one command, and turn errors into exit codes."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from placement_sched.cli import terminal
from placement_sched.cli.common import BAD_INPUT, FAILED, NO, emit_json
from placement_sched.exceptions import InvalidInput, NoValidHost, PlacementError, Refused
from placement_sched.support.wording import printable, redacted

# Modules of this package, each with a `register(commands)`.
COMMANDS = (
    "show",
    "check",
    "place",
    "move",
    "plans",
    "apply",
    "report",
    "convert",
    "plugins",
    "volume",
    "lease",
)
INTERRUPTED = 130


class _CommandParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        safe = printable(" ".join(map(redacted, message.split(" "))))
        self.exit(BAD_INPUT, f"{self.prog}: error: {safe} (see '{self.prog} --help')\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"{parser.prog} {version('placement-sched')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _CommandParser(
        prog="placement-sched",
        description="Decide where resources run, and say why.",
        epilog="Exit codes: 0 yes; 1 no, with reasons; 2 bad input; 3 a service or plugin failed. "
        "Only place, volume place, lease, convert and apply --execute write to a store.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in COMMANDS:
        importlib.import_module(f"placement_sched.cli.{name}").register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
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
    from placement_sched.conf import load_config

    try:
        args.conf = load_config(args.config_file)
        if args.config_file:
            from placement_sched.scheduling.configured_chain import build_chain

            # A mistake in the file is reported even by a command that would not trip over it.
            build_chain(args.conf, None, None, None)
        with terminal.logs_and_progress(args.conf, debug=args.debug):
            try:
                code: int = args.run(args)
            except Refused as refusal:
                _say_no(args, refusal)
                return NO
            return code
    except PlacementError as error:
        if args.debug:
            terminal.show_traceback(error)
        terminal.complain(f"error: {error}")
        return BAD_INPUT if isinstance(error, InvalidInput) else FAILED


def _say_no(args: argparse.Namespace, refusal: Refused) -> None:
    """A refusal is an answer, so it goes where answers go."""
    if args.format == "table":
        terminal.say(*str(refusal).split("\n"))
    elif isinstance(refusal, NoValidHost):
        emit_json({"error": str(refusal), "explanation": refusal.explanation.to_dict()})
    else:
        emit_json({"error": str(refusal)})
