"""Keep a command or a program from overwriting a file that someone else has changed.

A lock makes our own commands take turns. Editors take no lock, so the content is compared too.
"""

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterator

from placement_sched.exceptions import InvalidInput
from placement_sched.support.file_lock import FileLock

# Seconds to wait for another command to finish with a file.
PATIENCE = 10.0


class FileGuard:
    """Remembers each file as this process last read or wrote it. Paths are real paths."""

    def __init__(self, remedy: str = "run the command again") -> None:
        self._remedy = remedy
        # Files that are to be replaced by something else, each with the flag that names it.
        self.outputs: dict[str, str] = {}
        # While a file is being replaced, both its old and its new content are our own.
        self._digests: dict[str, set[bytes]] = {}
        # The lock is on the file itself, so that no lock file is left behind.
        self._held: dict[str, FileLock] = {}
        self._one_writer = threading.Lock()

    def note_read(self, path: str, data: bytes | bytearray) -> None:
        if path in self.outputs:
            raise InvalidInput(
                f"{self.outputs[path]} would overwrite {path}, which the command reads; "
                "name another file"
            )
        self._remember(path, data)

    def knows(self, path: str) -> bool:
        return path in self._digests

    def forget(self, path: str) -> None:
        self._digests.pop(path, None)

    def _remember(self, path: str, data: bytes | bytearray) -> None:
        self._digests[path] = {hashlib.sha256(data).digest()}

    @contextlib.contextmanager
    def holding(self, path: str) -> Iterator[None]:
        """Keep other commands from writing the file meanwhile. Calls may nest."""
        if path in self._held:
            yield
            return
        self._held[path] = _locked(path)
        try:
            yield
        finally:
            self._held.pop(path).release()

    def replace(self, path: str, new: str, data: bytes) -> None:
        """Rename the file `new`, which holds `data`, to `path`, unless that has changed."""
        with self._one_writer, self.holding(path):
            if path in self._digests and os.path.exists(path):
                with open(path, "rb") as file:
                    if hashlib.file_digest(file, "sha256").digest() not in self._digests[path]:
                        raise InvalidInput(
                            f"{path}: it has changed since it was read, so it was not "
                            f"overwritten; {self._remedy}"
                        )
                # Ctrl-C may come just after the renaming, and the command then saves once more.
                self._digests[path].add(hashlib.sha256(data).digest())
            # The hold passes to the file that gets the name.
            old = self._held[path]
            try:
                self._held[path] = _locked(new)
                os.replace(new, path)
            finally:
                if self._held[path] is not old:
                    old.release()
            self._remember(path, data)


def _locked(path: str) -> FileLock:
    """Return the lock on the file with this name, held if there can be one."""
    lock = FileLock(path, lock_file=False)
    # A file system without locks still gets the comparison.
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and not lock.acquire(PATIENCE):
            raise InvalidInput(
                f"{path}: another command is changing it; run this again when that has ended"
            )
    return lock
