"""Run a command that a user configured, with names filled in and without a shell."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Collection, Mapping
from typing import IO

from placement_sched.drivers.keeper import Keeper
from placement_sched.drivers.opts import APPLY
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.support.wording import quoted, redacted, suggestion

_PLACEHOLDER = re.compile(r"\{(\w+)(:any)?\}")
# We use no shell, but ssh and `sh -c` hand their arguments to one.
_INERT = re.compile(r"(?!.*\.\.)[\w@+:,./-]*")
# What timeout(1) and ssh exit with when they lose sight of the work.
_LOST_SIGHT = (124, 255)
_TAIL_BYTES = 4096


class Unfinished(ServiceError):
    """The program was cut short, so its work may or may not happen."""


class CommandLine:
    """A command with placeholders, such as `ssh {host} reboot`. `name` is for messages.

    It is split into words before any value goes in, so a value never adds an argument.
    """

    def __init__(self, name: str, text: str, placeholders: Collection[str]) -> None:
        self._name = name
        try:
            self.words = shlex.split(text)
        except ValueError as error:
            raise InvalidInput(str(error).lower()) from None
        for key, _ in _PLACEHOLDER.findall(" ".join(self.words)):
            if key not in placeholders:
                valid = f"(valid: {', '.join(placeholders)}){suggestion(key, placeholders)}"
                raise InvalidInput(f"unknown placeholder {{{key}}} {valid}")
        if self.words and (_PLACEHOLDER.search(self.words[0]) or not shutil.which(self.words[0])):
            program = quoted(self.words[0].partition("=")[0])
            raise InvalidInput(f"{program} is not a program that can be run")

    def arguments(self, **values: str) -> list[str]:
        """Return the words with these values filled in. Raise for a value that is not safe."""
        return [self._filled(word, values) for word in self.words]

    def run(self, timeout: float, keeper: Keeper | None = None, /, **values: str) -> str:
        """Run the command, and return the last line that it printed."""
        if not self.words:
            raise InvalidInput(f"[{APPLY}] {self._name} is not set")
        arguments = self.arguments(**values)
        # Files, not pipes: nothing blocks on a child that outlives the program, or on us.
        with contextlib.ExitStack() as stack:
            out, err = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            stdin = subprocess.DEVNULL
            if keeper is not None:
                arguments, stdin = stack.enter_context(keeper.keeping(arguments))
            code = self._wait(arguments, stdin, out, err, timeout)
            if keeper is not None and 128 < code < 128 + signal.NSIG:
                code = 128 - code  # how the keeper's shell reports a signal
            if code == 0:
                return _last_line(out)
            said = redacted(_last_line(err) or _last_line(out))[:300]
        how = f"exited with {code}" if code > 0 else f"was ended by signal {-code}"
        kind = Unfinished if code < 0 or code in _LOST_SIGHT else ServiceError
        raise kind(f"{self._name} {how}{said and f': {said}'}")

    def _wait(
        self, arguments: list[str], stdin: int, out: IO[bytes], err: IO[bytes], timeout: float
    ) -> int:
        try:
            # In a session of its own, so that Ctrl-C does not break off a migration.
            process = subprocess.Popen(
                arguments, stdin=stdin, stdout=out, stderr=err, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise ServiceError(f"{self._name} could not be started: {error}") from None
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            _end(process)
            raise Unfinished(f"{self._name} timed out after {timeout:g} s") from None

    def _filled(self, word: str, values: Mapping[str, str]) -> str:
        def value(found: re.Match[str]) -> str:
            key, text = found[1], values[found[1]]
            if text.startswith("-"):
                raise InvalidInput(f"{self._name}: {quoted(text)} would pass for an option")
            if not found[2] and not _INERT.fullmatch(text):
                raise InvalidInput(
                    f"{self._name}: {quoted(text)} is not a plain name; "
                    f"if no shell will read it, write {{{key}:any}}"
                )
            return text

        return _PLACEHOLDER.sub(value, word)


def _end(process: subprocess.Popen[bytes]) -> None:
    """End the program and its children, giving it a moment to clean up."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(OSError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)


def _last_line(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    return file.read().decode(errors="replace").strip().rpartition("\n")[2].strip()
