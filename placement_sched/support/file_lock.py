"""The one way to lock a file. A lock ends with its last process, however that ends."""

import contextlib
import os
import sys

from placement_sched.support.polling import polling


class FileLock:
    """A `flock` on whichever file is at a path. Windows has none, so there it is always free.

    A `lock_file` is made for the purpose, and exists only while it is held or after a crash.
    Any other file is locked as it is, and raises `FileNotFoundError` if it is missing.
    """

    def __init__(self, path: str | os.PathLike[str], *, lock_file: bool = True) -> None:
        self.path, self._is_lock_file = path, lock_file
        # A child process that inherits this holds the lock too.
        self.descriptor: int | None = None

    def acquire(self, patience: float = 0) -> bool:
        """Take the lock within so many seconds, or check that it is ours. Return whether it is."""
        return any(self._try() for _ in polling(patience, slowest=0.2))

    def _try(self) -> bool:
        if sys.platform == "win32":
            return True
        import fcntl

        try:
            # Its last holder, or whatever cleans the folder, may remove or replace the file.
            while not self._is_current():
                self.leave()
                self.descriptor = self._open()
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.leave()
            if isinstance(error, BlockingIOError):
                return False
            raise
        return True

    def _open(self) -> int:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            # In /tmp, Linux refuses O_CREAT on a file that another user has made.
            return os.open(self.path, flags)
        except FileNotFoundError:
            if not self._is_lock_file:
                raise
        return os.open(self.path, flags | os.O_CREAT, 0o644)

    def _is_current(self) -> bool:
        """Whether the file that we have open is still the one at the path."""
        with contextlib.suppress(FileNotFoundError):
            held = self.descriptor
            return held is not None and os.path.samestat(os.fstat(held), os.stat(self.path))
        return False

    def release(self) -> None:
        if self._is_lock_file and self._is_current():
            with contextlib.suppress(OSError):  # another user's; it does no harm where it is
                os.unlink(self.path)
        self.leave()

    def leave(self) -> None:
        """Let go, and leave the lock to any child process that has inherited it."""
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)
