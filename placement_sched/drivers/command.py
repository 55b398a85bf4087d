"""A driver that runs configured programs."""

import contextlib
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Collection, Mapping
from typing import IO

from oslo_config import cfg

from placement_sched.conf import bad_option, option
from placement_sched.drivers.base import BaseDriver, MoveFailed, MoveTimeout
from placement_sched.drivers.opts import GROUP
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.model import Resource
from placement_sched.support.wording import quoted, redacted, suggestion

LOG = logging.getLogger(__name__)

_SIZES = ("cpu", "memory", "disk")
_PLACEHOLDERS = {
    "move_command": ("resource", "source", "target", "mode", "state"),
    "locate_command": ("resource", "host"),
    "create_command": ("resource", "host", *_SIZES),
    "delete_command": ("resource", "host"),
}
_PLACEHOLDER = re.compile(r"\{(\w+)(:any)?\}")
# We use no shell, but ssh and `sh -c` hand their arguments to one.
_INERT = re.compile(r"(?!.*\.\.)[\w@+:,./-]*")
# What timeout(1) and ssh exit with when they lose sight of the work.
_LOST_SIGHT = (124, 255)
_TAIL_BYTES = 4096


class _Unfinished(ServiceError):
    """The program was cut short, so its work may or may not happen."""


class _Command:
    """One option's words. They are split before any name goes in, so a name adds no argument."""

    def __init__(self, conf: cfg.ConfigOpts, name: str, placeholders: Collection[str]) -> None:
        self._name = name
        try:
            self.words = shlex.split(option(conf, name, GROUP) or "")
        except InvalidInput:
            raise
        except ValueError as error:
            raise bad_option(conf, name, str(error).lower(), GROUP) from None
        for key, _ in _PLACEHOLDER.findall(" ".join(self.words)):
            if key not in placeholders:
                valid = f"(valid: {', '.join(placeholders)}){suggestion(key, placeholders)}"
                raise bad_option(conf, name, f"unknown placeholder {{{key}}} {valid}", GROUP)
        if self.words and (_PLACEHOLDER.search(self.words[0]) or not shutil.which(self.words[0])):
            cause = f"{quoted(self.words[0].partition('=')[0])} is not a program that can be run"
            raise bad_option(conf, name, cause, GROUP)

    def run(self, timeout: float, **values: str) -> str:
        """The last line that the program printed."""
        if not self.words:
            raise InvalidInput(f"[{GROUP}] {self._name} is not set")
        arguments = [self._filled(word, values) for word in self.words]
        # Files, not pipes: nothing blocks on a child that outlives the program, or on us.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            code = self._wait(arguments, out, err, timeout)
            if code == 0:
                return _last_line(out)
            said = redacted(_last_line(err) or _last_line(out))[:300]
        how = f"exited with {code}" if code > 0 else f"was ended by signal {-code}"
        kind = _Unfinished if code < 0 or code in _LOST_SIGHT else ServiceError
        raise kind(f"{self._name} {how}{said and f': {said}'}")

    def _wait(self, arguments: list[str], out: IO[bytes], err: IO[bytes], timeout: float) -> int:
        try:
            # In a session of its own, so that Ctrl-C does not break off a migration.
            process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise ServiceError(f"{self._name} could not be started: {error}") from None
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            _end(process)
            raise _Unfinished(f"{self._name} timed out after {timeout:g} s") from None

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


class CommandDriver(BaseDriver):
    """Runs the `*_command` options of `[placement_sched_apply]`, without a shell."""

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        self._move, self._locate, self._create, self._delete = (
            _Command(self.conf, name, keys) for name, keys in _PLACEHOLDERS.items()
        )
        self._timeout: float = option(self.conf, "command_timeout", GROUP)

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        deadline = time.monotonic() + self.move_timeout
        try:
            self._move.run(
                self.move_timeout,
                resource=resource.id,
                source=source,
                target=target,
                mode=mode,
                state=resource.state,
            )
        except ServiceError as error:
            where = self._whereabouts(resource)
            if where == target:
                LOG.warning("%s has arrived on %s, although %s", resource.id, target, error)
                return
            unsure = isinstance(error, _Unfinished) or (self._locate.words and where != source)
            raise (MoveTimeout if unsure else MoveFailed)(str(error)) from None
        # The program may only have asked for the move.
        pause = 0.1
        while self._locate.words and self._whereabouts(resource) != target:
            if (left := deadline - time.monotonic()) <= 0:
                raise MoveTimeout(f"it has not arrived after {self.move_timeout:g} s")
            time.sleep(min(pause := min(pause * 2, 5), left))

    def _whereabouts(self, resource: Resource) -> str | None:
        try:
            return self.locate(resource)
        except ServiceError as error:
            LOG.warning("%s: %s", resource.id, error)
            return None

    def locate(self, resource: Resource) -> str | None:
        if not self._locate.words:
            return None
        host = resource.host or ""
        return self._locate.run(self._timeout, resource=resource.id, host=host) or None

    def create(self, resource: Resource, host: str) -> str | None:
        sizes = {cls: str(resource.demand.get(cls, 0)) for cls in _SIZES}
        return self._create.run(self._timeout, resource=resource.id, host=host, **sizes) or None

    def delete(self, resource: Resource) -> None:
        self._delete.run(self._timeout, resource=resource.id, host=resource.host or "")
