"""Records in one table, and a log with a row for each write.

A write appends the row after the one that its author last saw. Only one writer can, so writes are
serial, whatever they touch. Each record carries the number of the write that last changed it, and
a reader catches up by asking for the higher ones.
"""

import contextlib
import logging
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from oslo_config import cfg

from placement_sched.exceptions import InvalidInput, OutcomeUnknown, PlacementError
from placement_sched.framework.journal import Change
from placement_sched.framework.session import ATTEMPTS
from placement_sched.framework.store import News, TryAgain
from placement_sched.stores.settings import Settings
from placement_sched.stores.sql import schema, statements
from placement_sched.stores.sql.records import change_of, row_of
from placement_sched.support import extras, progress
from placement_sched.support.wording import quoted

if TYPE_CHECKING:
    from placement_sched.stores.sql.database import Database
    from placement_sched.stores.sql.server import Server

LOG = logging.getLogger(__name__)

SERVER_SCHEMES = ("mariadb", "mysql", "postgres", "postgresql")

_BATCH = 5000
_PRUNE_EVERY = 256


class Write(NamedTuple):
    """A row of the log, and so a cursor."""

    revision: int
    token: str

    def successor(self) -> "Write":
        return Write(self.revision + 1, secrets.token_hex(8))

    def link(self, successor: "Write") -> dict[str, Any]:
        return {"since": self.revision, "seen": self.token, "token": successor.token}


class _Overtaken(TryAgain):
    def __str__(self) -> str:
        return "another process wrote first"


_EMPTY = Write(0, "")


class SqlStore:
    """The store behind `sqlite://`, `postgresql://` and `mysql://`."""

    serial = True

    def __init__(self, url: str, conf: cfg.ConfigOpts, kinds: Collection[str]) -> None:
        settings = Settings.of(conf)
        self._database = _database(url, settings)
        self.name = self._database.name
        self._log_length = settings.log_length
        self._kinds = {f"kind{number}": kind for number, kind in enumerate(kinds)}
        self._pull = statements.PULL.format(kinds=", ".join(f":{key}" for key in self._kinds))

    def pull(self, cursor: Write | None) -> News:
        if cursor is not None:
            rows = self._rows_since(cursor.revision)
            if rows[0][2] == cursor.token:
                return self._news(rows)
            LOG.info("%s: the log no longer has our place in it; reading everything", self.name)
        revision = schema.revision_of(self._database) if self._database.exists() else None
        if revision is None:
            return News(None, whole=True)
        if revision != schema.REVISIONS[-1]:
            with self.turn():
                schema.upgrade(self._database)
                self._database.commit()
            raise TryAgain("the schema was upgraded")
        return self._news(self._rows_since(0))._replace(whole=True)

    def _rows_since(self, revision: int) -> Sequence[Any]:
        rows = self._database.rows(self._pull, {"since": revision, **self._kinds})
        if not rows:
            raise InvalidInput(f"{self.name}: is damaged: its log is empty")
        return rows

    def _news(self, rows: Sequence[Any]) -> News:
        newest = Write(*rows[0][:2])
        if rows[0][3] is None:
            return News(newest)
        changes: list[Change] = []
        for _, _, kind, key, data in sorted(row[3:] for row in rows):
            try:
                changes.append(change_of(kind, key, data))
            except ValueError as error:
                raise InvalidInput(
                    f"{self.name}: cannot read {kind} {quoted(key)}: {error}"
                ) from None
        return News(newest, changes)

    def turn(self) -> AbstractContextManager[object]:
        return self._database.turn()

    def push(self, changes: Sequence[Change], cursor: Write | None) -> Write:
        database, last = self._database, cursor or _EMPTY
        ours = last.successor()
        link = last.link(ours)
        prunes = ours.revision % min(self._log_length, _PRUNE_EVERY) == 0
        one = database.WRITE_ONE if len(changes) == 1 else None
        if one and cursor and not prunes and not database.in_turn:
            with self._settled(last, ours):
                self._append(one, link | row_of(changes[0]))
            return ours
        with database.turn():
            if cursor is None:
                schema.upgrade(database)
            if one:
                self._append(one, link | row_of(changes[0]))
            else:
                self._append(database.APPEND, link)
                self._put(changes, ours.revision)
            for statement in statements.PRUNE if prunes else ():
                database.change(statement, {"oldest": ours.revision - self._log_length})
            with self._settled(last, ours):
                database.commit()
        return ours

    def _append(self, statement: str, parameters: dict[str, Any]) -> None:
        if not self._database.change(statement, parameters):
            raise _Overtaken

    def _put(self, changes: Sequence[Change], revision: int) -> None:
        for start in range(0, len(changes), _BATCH):
            rows = [
                row_of(change) | {"revision": revision, "ordinal": ordinal}
                for ordinal, change in enumerate(changes[start : start + _BATCH], start)
            ]
            self._database.change(self._database.PUT, rows)
            if len(changes) > _BATCH:
                progress.report("Writing to the store", start + len(rows), len(changes))

    @contextlib.contextmanager
    def _settled(self, last: Write, ours: Write) -> Iterator[None]:
        """If the reply to this commit is lost, find out what became of it."""
        try:
            yield
        except _Overtaken:
            raise
        except TryAgain as lost:
            committed, cause = None, str(lost)
            for _ in range(ATTEMPTS):
                try:
                    committed = self._was_committed(last, ours)
                except TryAgain:
                    continue
                except PlacementError as error:
                    cause = str(error).removeprefix(f"{self.name}: ")
                break
            if committed is None:
                raise OutcomeUnknown(
                    f"{self.name}: the reply to a commit was lost, "
                    f"so the write may have happened: {cause}"
                ) from None
            if not committed:
                raise

    def _was_committed(self, last: Write, ours: Write) -> bool | None:
        """Whether our write is in the log; None if the log has been pruned past it."""
        database = self._database
        # A transaction holds the turn until it ends, so this waits for the lost one.
        with database.turn():
            if schema.revision_of(database) is None:
                return False
            # It may not even have arrived yet. An empty write takes its place in the log for good.
            if database.change(database.APPEND, last.link(last.successor())):
                database.commit()
                return False
            rows = database.rows(statements.TOKEN, {"revision": ours.revision})
        return bool(rows[0][0] == ours.token) if rows else None

    def close(self) -> None:
        self._database.disconnect()


def _database(url: str, settings: Settings) -> "Database":
    if url.lower().startswith("sqlite"):
        extras.require("sqlalchemy", "sql", "a SQLite store")
        from placement_sched.stores.sql.sqlite import Sqlite

        return Sqlite(url, settings)
    return server_at(url, settings)


def server_at(url: str, settings: Settings) -> "Server":
    """The database at a URL whose scheme is one of `SERVER_SCHEMES`."""
    if not url.lower().startswith("postgres"):
        for module in ("sqlalchemy", "pymysql"):
            extras.require(module, "mysql", "a MariaDB or MySQL store")
        from placement_sched.stores.sql.mysql import Mysql

        return Mysql(url, settings)
    for module in ("sqlalchemy", "psycopg"):
        extras.require(module, "postgresql", "a PostgreSQL store")
    from placement_sched.stores.sql.postgresql import Postgresql

    return Postgresql(url, settings)
