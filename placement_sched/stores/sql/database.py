"""One connection, the turn to write, and the driver's errors as ours."""

import abc
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import sqlalchemy as sa

from placement_sched.exceptions import PlacementError, StoreConflict
from placement_sched.framework.store import TryAgain
from placement_sched.stores.settings import Settings
from placement_sched.stores.sql import statements

T = TypeVar("T")
Parameters = Mapping[str, Any]


class Database(abc.ABC):
    """Connects when needed. Outside a turn, each statement is a transaction of its own.

    SQLAlchemy makes the connection and compiles each statement, once. The driver's own cursor
    then runs it, since SQLAlchemy's bookkeeping would cost more than the statement.
    """

    # Selects the names of the tables that are there, ours or not.
    TABLES: ClassVar[str]
    # Tables that are made outside any transaction, and so may be there before the store is.
    OWN_TABLES: ClassVar[frozenset[str]] = frozenset()
    APPEND: ClassVar[str] = statements.APPEND
    PUT: ClassVar[str] = statements.PUT
    # Waits for the turn and writes one record, if the database can do that in one statement.
    WRITE_ONE: ClassVar[str | None] = None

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
        self._cursor: Any = None
        self._compiled: dict[str, str] = {}
        self.in_turn = False
        # Whether hanging up would let go of the acting lock.
        self.holds_lock = False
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

    def _is_passing(self, error: Any) -> bool:
        """Whether the server gave up the transaction, for a cause that another try may not meet."""
        return False

    def exists(self) -> bool:
        return True

    def use(self, work: Callable[[sa.Connection], T]) -> T:
        """Call `work` with the connection. `TryAgain` means that its transaction is lost."""
        dialect = self._engine.dialect
        with self._in_use:
            try:
                if self._connection is None:
                    self._connection = self._engine.connect()
                    self._cursor = self._connection.connection.cursor()
                return work(self._connection)
            except sa.exc.DBAPIError as error:
                cause, lost = error.orig or error, error.connection_invalidated
            except dialect.loaded_dbapi.Error as error:
                driver = self._connection.connection.dbapi_connection if self._connection else None
                cause, lost = error, dialect.is_disconnect(error, driver, None)
            except BaseException:
                self.disconnect()  # an interrupt may have come in the middle of anything
                raise
            if not lost and not self._is_passing(cause):
                raise self._failure(cause)
            self.disconnect()
            raise TryAgain("the connection was lost: " * lost + self._cause(cause))

    def rows(self, sql: str, parameters: Parameters | None = None) -> Sequence[Any]:
        return self.use(lambda _: list(self._execute(sql, parameters).fetchall()))

    def change(self, sql: str, parameters: Parameters | list[Any] | None = None) -> int:
        """Run a statement, or one for each item of a list, and count the rows it changed."""
        return self.use(lambda _: int(self._execute(sql, parameters).rowcount))

    def _execute(self, sql: str, parameters: Parameters | list[Any] | None) -> Any:
        if sql not in self._compiled:
            self._compiled[sql] = str(sa.text(sql).compile(self._engine))
        if isinstance(parameters, list):
            self._cursor.executemany(self._compiled[sql], parameters)
        else:
            self._cursor.execute(self._compiled[sql], parameters or ())
        return self._cursor

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """A transaction that keeps other writers out, and is rolled back unless committed."""
        if self.in_turn:
            yield
            return
        with self._in_use:
            try:
                self._begin()
                self.in_turn = True
                yield
            except BaseException:
                if not self.in_turn:
                    self.disconnect()  # the transaction may have begun, though the turn has not
                raise
            finally:
                self._roll_back()

    def commit(self) -> None:
        """End the turn. Here alone, `TryAgain` leaves open whether anything was written."""
        self.change("COMMIT")
        self.in_turn = False

    def _roll_back(self) -> None:
        if self.in_turn:
            try:
                self.change("ROLLBACK")
            except (PlacementError, TryAgain):
                self.disconnect()  # which rolls back too
            self.in_turn = False

    def _no_turn(self) -> StoreConflict:
        return StoreConflict(
            f"{self.name}: another process kept it locked for {self.settings.timeout:g} s"
        )

    def disconnect(self) -> None:
        connection, self._connection, self._cursor = self._connection, None, None
        self.in_turn = False
        if connection is not None:
            connection.invalidate()  # closes it without a last word, which might get no answer
            connection.close()

    def before_fork(self) -> None:
        if self._in_use.acquire(blocking=False):
            if not (self.in_turn or self.holds_lock):
                self.disconnect()
            self._in_use.release()

    def in_child(self) -> None:
        """Forget, without closing it, a connection that one of the parent's threads was using."""
        _inherited.append((self._connection, self._cursor))
        self._connection, self.in_turn, self.holds_lock = None, False, False


# A child must not inherit a connection. It would share a server's socket with its parent, and
# SQLite would count on file locks that only the parent holds, even for new connections.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_inherited: list[object] = []


def _before_fork() -> None:
    for database in list(_databases):
        database.before_fork()


def _in_child() -> None:
    for database in _databases:
        database.in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
