"""One connection, the turn to write, and the driver's errors as ours."""

import abc
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import sqlalchemy as sa

from placement_sched.exceptions import PlacementError, StoreConflict
from placement_sched.session import TryAgain
from placement_sched.stores.settings import Settings

Parameters = Mapping[str, Any]

_statement = functools.lru_cache(maxsize=64)(sa.text)


class Database(abc.ABC):
    """Connects when needed. Outside a turn, each statement is a transaction of its own."""

    # Selects the names of the tables that are there, ours or not.
    TABLES: ClassVar[str]

    def __init__(self, name: str, dialect: str, settings: Settings, **options: Any) -> None:
        self.name, self.settings = name, settings
        self._engine = sa.create_engine(
            f"{dialect}://",
            creator=self._connect,
            poolclass=sa.NullPool,
            isolation_level="AUTOCOMMIT",
            **options,
        )
        self._connection: sa.Connection | None = None
        self._in_turn = False
        self._in_use = threading.RLock()
        _databases.add(self)

    @abc.abstractmethod
    def _connect(self) -> Any:
        """A new connection of the driver's."""

    @abc.abstractmethod
    def _begin(self) -> None:
        """Begin a transaction, and wait until it is the only one that may write."""

    @abc.abstractmethod
    def _failure(self, error: Any) -> PlacementError:
        """What an error of the driver's means to our caller."""

    @abc.abstractmethod
    def _cause(self, error: BaseException) -> str:
        """The driver's message, fit to show."""

    def exists(self) -> bool:
        return True

    @contextlib.contextmanager
    def connected(self) -> Iterator[sa.Connection]:
        with self._in_use:
            try:
                if self._connection is None or self._connection.invalidated:
                    self.disconnect()
                    self._connection = self._engine.connect()
                yield self._connection
            except sa.exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise self._failure(error.orig) from None
                self.disconnect()
                cause = self._cause(error.orig or error)
                raise TryAgain(f"the connection was lost: {cause}") from None

    def rows(self, sql: str, parameters: Parameters | None = None) -> Sequence[Any]:
        with self.connected() as connection:
            return connection.execute(_statement(sql), parameters).all()

    def change(self, sql: str, parameters: Parameters | list[Any] | None = None) -> int:
        """Run a statement, or one for each item of a list, and count the rows it changed."""
        with self.connected() as connection:
            return connection.execute(_statement(sql), parameters).rowcount

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """A transaction that keeps other writers out, and is rolled back unless committed."""
        if self._in_turn:
            yield
            return
        with self._in_use:
            try:
                self._begin()
                self._in_turn = True
                yield
            except (PlacementError, TryAgain):
                self._roll_back()
                raise
            except BaseException:
                # An interrupt may have come in the middle of anything.
                self.disconnect()
                raise
            self._roll_back()

    def commit(self) -> None:
        """End the turn. Here alone, `TryAgain` leaves open whether anything was written."""
        self.change("COMMIT")
        self._in_turn = False

    def _roll_back(self) -> None:
        if self._in_turn:
            try:
                self.change("ROLLBACK")
            except (PlacementError, TryAgain):
                self.disconnect()  # which rolls back too
            self._in_turn = False

    def _no_turn(self) -> StoreConflict:
        return StoreConflict(
            f"{self.name}: another process kept it locked for {self.settings.timeout:g} s"
        )

    def disconnect(self) -> None:
        connection, self._connection, self._in_turn = self._connection, None, False
        if connection is not None:
            with contextlib.suppress(sa.exc.DBAPIError):
                connection.close()


# A child must not inherit a connection. It would share PostgreSQL's socket with its parent, and
# SQLite would count on file locks that only the parent holds, even for new connections.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_inherited: list[sa.Connection | None] = []


def _before_fork() -> None:
    for database in list(_databases):
        if database._in_use.acquire(blocking=False):
            if not database._in_turn:
                database.disconnect()
            database._in_use.release()


def _in_child() -> None:
    """Leave alone, unclosed, what another thread of the parent was using."""
    for database in _databases:
        _inherited.append(database._connection)
        database._connection, database._in_turn = None, False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
