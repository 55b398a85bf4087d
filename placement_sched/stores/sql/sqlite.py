"""What is particular to SQLite."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from placement_sched.exceptions import (
    InvalidInput,
    OutcomeUnknown,
    PlacementError,
    ServiceError,
    StoreConflict,
)
from placement_sched.stores.settings import Settings
from placement_sched.stores.sql.database import Database, Parameters
from placement_sched.stores.sql.schema import revision_of
from placement_sched.support.wording import redacted

T = TypeVar("T")

# SQLite's own wait polls ever more rarely, so those who have waited longest starve. Short waits,
# begun again and again, give everyone the same chance.
_SHORT_WAIT = 0.02
_SMALLEST = 512  # bytes: one page of the least size


class Sqlite(Database):
    """A file in WAL mode, synced at each commit. Only a write creates it."""

    TABLES = "SELECT name FROM sqlite_master WHERE type != 'index' AND name NOT GLOB 'sqlite_*'"

    def __init__(self, url: str, settings: Settings) -> None:
        super().__init__(redacted(url), "sqlite", settings, paramstyle="named")
        self._path = path_of(url)
        self._identity: tuple[int, int] | None = None
        self._mode, self._in_wal_mode = "rw", False
        if not os.path.isdir(self._path.parent):
            raise InvalidInput(f"{self.name}: there is no folder {self._path.parent}")
        if self.exists():
            self._inspect()

    def _inspect(self) -> None:
        """Refuse the files that merely opening them would put at risk."""
        if not self._path.is_file():
            raise InvalidInput(f"{self.name}: is not a file")
        if 0 < self._path.stat().st_size < _SMALLEST:  # SQLite may take it for an empty one
            raise InvalidInput(f"{self.name}: is not a placement-sched store: it is no database")
        if os.path.exists(f"{self._path.resolve()}-wal"):
            # Closing a connection that may write would move this log into the file.
            self._mode = "ro"
            try:
                revision_of(self)
            finally:
                self.disconnect()
                self._mode = "rw"

    def exists(self) -> bool:
        return self._identify() is not None

    def _identify(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InvalidInput(f"{self.name}: {error.strerror}") from None
        return status.st_dev, status.st_ino

    def _connect(self) -> sqlite3.Connection:
        if self._identity and not self.exists():
            raise ServiceError(f"{self.name}: the file has been removed")
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode={self._mode}",
            uri=True,
            timeout=_SHORT_WAIT,
            isolation_level=None,
            check_same_thread=False,
        )
        self._identity, self._in_wal_mode = self._identify(), False
        return connection

    def rows(self, sql: str, parameters: Parameters | None = None) -> Sequence[Any]:
        self._notice_new_file()
        return self._patiently(super().rows, sql, parameters)

    def _begin(self) -> None:
        self._mode = "rwc"
        self._notice_new_file()
        if self._connection is None or not self._in_wal_mode:
            self.rows("PRAGMA journal_mode = WAL")
            self._patiently(self.change, "PRAGMA synchronous = FULL")
            self.change("PRAGMA fullfsync = ON")  # without it, macOS does not flush the drive
            self._in_wal_mode = True
        self._patiently(self.change, "BEGIN IMMEDIATE")

    def _notice_new_file(self) -> None:
        """SQLite would go on with a file that was deleted or replaced, and lose every write."""
        if not self.in_turn and self._identify() != self._identity:
            self.disconnect()

    def _patiently(self, call: Callable[..., T], *args: Any) -> T:
        deadline = time.monotonic() + self.settings.timeout
        while True:
            try:
                return call(*args)
            except StoreConflict:
                if time.monotonic() > deadline:
                    raise

    def _cause(self, error: BaseException) -> str:
        return str(error)

    def _failure(self, error: Any) -> PlacementError:
        code = getattr(error, "sqlite_errorcode", 0)
        match code & 0xFF:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_PROTOCOL:
                return self._no_turn()
            case sqlite3.SQLITE_NOTADB:
                return InvalidInput(f"{self.name}: is not a placement-sched store: {error}")
            case sqlite3.SQLITE_CORRUPT:
                return InvalidInput(f"{self.name}: is damaged: {error}")
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY:
                return ServiceError(
                    f"{self.name}: {error} (SQLite needs to write to the file and its folder)"
                )
            case sqlite3.SQLITE_IOERR if code == sqlite3.SQLITE_IOERR_FSYNC:
                return OutcomeUnknown(f"{self.name}: the disk did not confirm a write: {error}")
            case sqlite3.SQLITE_IOERR:
                return ServiceError(f"{self.name}: {error} (is the disk full?)")
        return ServiceError(f"{self.name}: {error}")


def path_of(url: str) -> Path:
    place = url.partition("://")[2]
    path = unquote(place[1:])
    if not place.startswith("/") or path in ("", ":memory:") or "\0" in path:
        problem = "name a file, as in sqlite:///state.db or sqlite:////var/lib/state.db"
    elif "?" in place:
        problem = "a SQLite URL takes no options (write a ? in the file's name as %3F)"
    else:
        return Path(os.path.expanduser(path)).absolute()
    raise InvalidInput(f"{redacted(url)}: {problem}")
