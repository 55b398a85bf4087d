"""Records in one table, and a log with a row for each write.

A write appends the row after the one that its author last saw. Only one writer can, so writes are
serial, whatever they touch. Each record carries the number of the write that last changed it, and
a reader catches up by asking for the higher ones.
"""

import json
import logging
import secrets
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from oslo_config import cfg

from placement_sched import extras, progress
from placement_sched.exceptions import InvalidInput, OutcomeUnknown, PlacementError
from placement_sched.journal import Change
from placement_sched.session import ATTEMPTS, News, TryAgain
from placement_sched.stores.settings import Settings
from placement_sched.stores.sql import schema
from placement_sched.wording import quoted

if TYPE_CHECKING:
    from placement_sched.stores.sql.database import Database

LOG = logging.getLogger(__name__)

_BATCH = 5000
_PRUNE_EVERY = 256

# One statement, so one snapshot: the newest write, the token of the reader's, and what changed.
_PULL = """
SELECT newest.revision, newest.token,
       (SELECT token FROM placement_sched_log WHERE revision = :since),
       r.added, r.ordinal, r.kind, r.name, r.data
FROM (SELECT revision, token FROM placement_sched_log ORDER BY revision DESC LIMIT 1) AS newest
LEFT JOIN placement_sched_records AS r
  ON r.revision > :since AND r.revision <= newest.revision AND r.kind IN ({kinds})
"""
_APPEND = """
INSERT INTO placement_sched_log (revision, token)
SELECT revision + 1, :token FROM placement_sched_log WHERE revision = :since AND token = :seen
ON CONFLICT DO NOTHING
"""
_PUT = """
INSERT INTO placement_sched_records AS r (kind, name, data, revision, added, ordinal)
VALUES (:kind, :name, :data, :revision, :revision, :ordinal)
ON CONFLICT (name, kind) DO UPDATE SET
  data = excluded.data,
  revision = excluded.revision,
  added = CASE WHEN r.data IS NULL THEN excluded.added ELSE r.added END,
  ordinal = CASE WHEN r.data IS NULL THEN excluded.ordinal ELSE r.ordinal END
"""
_PRUNE = (
    """
    DELETE FROM placement_sched_records WHERE data IS NULL
      AND revision > (SELECT min(revision) FROM placement_sched_log) AND revision <= :oldest
    """,
    "DELETE FROM placement_sched_log WHERE revision < :oldest",
)
_TOKENS = "SELECT revision, token FROM placement_sched_log WHERE revision IN (:since, :revision)"

_encode = json.JSONEncoder(separators=(",", ":")).encode


class Write(NamedTuple):
    """A row of the log, and so a cursor."""

    revision: int
    token: str


_EMPTY = Write(0, "")


class SqlStore:
    """The store behind `sqlite://` and `postgresql://`."""

    def __init__(self, url: str, conf: cfg.ConfigOpts, kinds: Collection[str]) -> None:
        settings = Settings.of(conf)
        self._database = _database(url, settings)
        self.name = self._database.name
        self._log_length = settings.log_length
        self._kinds = {f"kind{number}": kind for number, kind in enumerate(kinds)}
        self._pull = _PULL.format(kinds=", ".join(f":{key}" for key in self._kinds))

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
                changes.append((kind, key, None if data is None else json.loads(data)))
            except ValueError as error:
                raise InvalidInput(
                    f"{self.name}: cannot read {kind} {quoted(key)}: {error}"
                ) from None
        return News(newest, changes)

    def turn(self) -> AbstractContextManager[object]:
        return self._database.turn()

    def push(self, changes: Sequence[Change], cursor: Write | None) -> Write:
        database, last = self._database, cursor or _EMPTY
        ours = Write(last.revision + 1, secrets.token_hex(8))
        with database.turn():
            if cursor is None:
                schema.upgrade(database)
            link = {"since": last.revision, "seen": last.token, "token": ours.token}
            if not database.change(_APPEND, link):
                raise TryAgain("another process wrote first")
            self._put(changes, ours.revision)
            if ours.revision % min(self._log_length, _PRUNE_EVERY) == 0:
                for statement in _PRUNE:
                    database.change(statement, {"oldest": ours.revision - self._log_length})
            try:
                database.commit()
            except TryAgain as lost:
                if not self._was_committed(last, ours, lost):
                    raise
        return ours

    def _put(self, changes: Sequence[Change], revision: int) -> None:
        for start in range(0, len(changes), _BATCH):
            rows = [
                {
                    "kind": kind,
                    "name": key,
                    "data": None if data is None else _encode(data),
                    "revision": revision,
                    "ordinal": ordinal,
                }
                for ordinal, (kind, key, data) in enumerate(changes[start : start + _BATCH], start)
            ]
            self._database.change(_PUT, rows)
            if len(changes) > _BATCH:
                progress.report("Writing to the store", start + len(rows), len(changes))

    def _was_committed(self, last: Write, ours: Write, lost: TryAgain) -> bool:
        """The reply to a commit was lost. Ask the log what became of it."""
        database, cause = self._database, str(lost)
        around = {"since": last.revision, "revision": ours.revision}
        for _ in range(ATTEMPTS):
            try:
                # The lost transaction holds the turn until it ends, so this waits for that.
                with database.turn():
                    if schema.revision_of(database) is None:
                        return False
                    tokens = {row[0]: row[1] for row in database.rows(_TOKENS, around)}
            except TryAgain:
                continue
            except PlacementError as error:
                cause = str(error).removeprefix(f"{self.name}: ")
            else:
                if tokens:
                    return tokens.get(ours.revision) == ours.token
            break
        raise OutcomeUnknown(
            f"{self.name}: the reply to a commit was lost, so the write may have happened: {cause}"
        ) from None

    def close(self) -> None:
        self._database.disconnect()


def _database(url: str, settings: Settings) -> "Database":
    if url.lower().startswith("sqlite"):
        extras.require("sqlalchemy", "sql", "a SQLite store")
        from placement_sched.stores.sql.sqlite import Sqlite

        return Sqlite(url, settings)
    for module in ("sqlalchemy", "psycopg"):
        extras.require(module, "postgresql", "a PostgreSQL store")
    from placement_sched.stores.sql.postgresql import Postgresql

    return Postgresql(url, settings)
