"""Let a later run know of a command that has outlived the process which started it."""

import contextlib
import getpass
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from placement_sched.exceptions import ServiceError
from placement_sched.support.file_lock import FileLock

# The lock is the input of a shell that does nothing but wait. The command itself could not be
# trusted with it: ssh closes what it inherits, and a daemon that it starts would hold on for ever.
# The shell never reads the command's words, adds nothing to its stderr, and outlasts a SIGTERM.
_WAIT = '(exec "$@" 2>&3 3>&-) </dev/null; code=$?; umask 077; echo $code >"$0"; exit $code'
_SCRIPT = f"trap : TERM; exec 3>&2 2>/dev/null; {_WAIT}"


class Keeper:
    """Holds the lock file `path` for as long as a command lives.

    If it `remembers`, the command's exit code stays in a file beside that, until `forget`.
    """

    def __init__(self, path: Path, *, remembers: bool = False) -> None:
        self._lock = FileLock(path)
        self._outcome = Path(f"{path}.exit") if remembers else None

    @classmethod
    def for_command(cls, arguments: Sequence[str]) -> Self:
        """Return the keeper of exactly this command, for this user."""
        user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
        name = hashlib.sha256(repr((user, *arguments)).encode()).hexdigest()[:16]
        return cls(Path(tempfile.gettempdir(), f"placement-sched-{name}.command"))

    def is_free(self, patience: float = 0) -> bool:
        """Return whether no command of an earlier run is alive, or it ends within so long."""
        try:
            return self._acquire(patience)
        finally:
            self._lock.release()

    def _acquire(self, patience: float) -> bool:
        try:
            return self._lock.acquire(patience)
        except OSError as error:
            raise ServiceError(f"{self._lock.path}: cannot lock: {error.strerror}") from None

    def ending(self) -> tuple[int | None, float]:
        """Return the last command's exit code, and its time in seconds since 1970; or None, 0."""
        with contextlib.suppress(OSError, ValueError):
            if self._outcome is not None:
                return int(self._outcome.read_bytes()), self._outcome.stat().st_mtime
        return None, 0

    def forget(self) -> None:
        if self._outcome is not None:
            self._outcome.unlink(missing_ok=True)

    @contextlib.contextmanager
    def keeping(self, arguments: list[str]) -> Iterator[tuple[list[str], int]]:
        """Yield what to start in place of a command, and the input to give it."""
        if not self._acquire(0):
            raise ServiceError("the same command is still running, for another process")
        try:
            self.forget()
            if self._lock.descriptor is None:  # Windows
                yield arguments, subprocess.DEVNULL
            else:
                outcome = str(self._outcome or os.devnull)
                yield ["/bin/sh", "-c", _SCRIPT, outcome, *arguments], self._lock.descriptor
        except KeyboardInterrupt:
            self._lock.leave()  # the command lives on
            raise
        finally:
            self._lock.release()
