"""Keep a command from overwriting a file that someone else has changed.

A lock makes our own commands take turns. Editors take no lock, so the content is compared too.
"""

import contextlib
import hashlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from placement_sched.exceptions import InvalidInput

# Seconds to wait for another command to finish with a file.
PATIENCE = 10.0


class FileGuard:
    """Remembers each file as this process last read or wrote it. Paths are real paths."""

    def __init__(self) -> None:
        # Files that are to be replaced by something else, each with the flag that names it.
        self.outputs: dict[str, str] = {}
        # While a file is being replaced, both its old and its new content are our own.
        self._digests: dict[str, set[bytes]] = {}
        # The lock is on the file itself, so that no lock file is left behind.
        self._held: dict[str, int | None] = {}
        self._one_writer = threading.Lock()

    def note_read(self, path: str, data: bytes | bytearray) -> None:
        if path in self.outputs:
            raise InvalidInput(
                f"{self.outputs[path]} would overwrite {path}, which the command reads; "
                "name another file"
            )
        self._remember(path, data)

    def _remember(self, path: str, data: bytes | bytearray) -> None:
        self._digests[path] = {hashlib.sha256(data).digest()}

    @contextlib.contextmanager
    def holding(self, path: str) -> Iterator[None]:
        """Keep other commands from writing the file meanwhile. Calls may nest."""
        if path in self._held:
            yield
            return
        self._held[path] = _lock_when_free(path)
        try:
            yield
        finally:
            _unlock(self._held.pop(path))

    def replace(self, path: str, new: str, data: bytes) -> None:
        """Rename the file `new`, which holds `data`, to `path`, unless that has changed."""
        with self._one_writer, self.holding(path):
            if path in self._digests and os.path.exists(path):
                with open(path, "rb") as file:
                    if hashlib.file_digest(file, "sha256").digest() not in self._digests[path]:
                        raise InvalidInput(
                            f"{path}: it has changed since it was read, so it was not "
                            "overwritten; run the command again"
                        )
                # Ctrl-C may come just after the renaming, and the command then saves once more.
                self._digests[path].add(hashlib.sha256(data).digest())
            # The hold passes to the file that gets the name.
            old = self._held[path]
            try:
                self._held[path] = _lock_when_free(new)
                os.replace(new, path)
            finally:
                if self._held[path] != old:
                    _unlock(old)
            self._remember(path, data)


def _lock_when_free(path: str) -> int | None:
    """Return a locked descriptor of the file with this name, or None if there can be none."""
    if sys.platform == "win32":
        return None
    import fcntl

    give_up = time.monotonic() + PATIENCE
    while os.path.isfile(path):
        try:
            with open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have put another file under the name.
                if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                    return os.dup(file.fileno())
        except BlockingIOError:
            if time.monotonic() > give_up:
                raise InvalidInput(
                    f"{path}: another command is changing it; run this again when that has ended"
                ) from None
            time.sleep(0.02)
        except OSError:
            break  # a file system without locks still gets the comparison
    return None


def _unlock(descriptor: int | None) -> None:
    if descriptor is not None:
        os.close(descriptor)
