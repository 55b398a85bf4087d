"""What is particular to MariaDB and MySQL, alone or as a Galera cluster.

Galera shares no lock between its nodes. It checks each commit against the others instead, and of
two that wrote the same row, one fails. Every write adds the log's next row, so writes stay serial.
"""

import configparser
import contextlib
import hashlib
import math
import os
import secrets
import ssl
from typing import Any

import pymysql  # type: ignore[import-untyped]
import sqlalchemy as sa
from pymysql.constants import ER  # type: ignore[import-untyped]

from placement_sched.exceptions import InvalidInput, PlacementError, ServiceError
from placement_sched.stores.settings import Settings
from placement_sched.stores.sql import schema, statements
from placement_sched.stores.sql.server import Server, parse_url
from placement_sched.support.wording import listed

_URL_FORM = "mysql+pymysql://USER:PASSWORD@HOST:PORT/DATABASE"
_FILES = ("read_default_file", "ssl_ca", "ssl_cert", "ssl_key")
_OPTIONS = ("charset", "read_default_group", "ssl_check_hostname", "unix_socket", *_FILES)

# The first schema, as `migrations/v1_records_and_log.py` describes it. A key may have 3,072 bytes.
_TABLES = {
    "placement_sched_records": """
        kind VARCHAR(64) NOT NULL, name VARCHAR(700) NOT NULL, data LONGTEXT,
        revision BIGINT NOT NULL, added BIGINT NOT NULL, ordinal INTEGER NOT NULL,
        PRIMARY KEY (name, kind), INDEX placement_sched_changes (revision)""",
    "placement_sched_log": "revision BIGINT PRIMARY KEY, token TEXT NOT NULL",
    "alembic_version": "version_num VARCHAR(32) PRIMARY KEY",
    # A writer locks the row `write`. On Galera, the row `acting` is the acting lock.
    "placement_sched_locks": "name VARCHAR(16) PRIMARY KEY, holder CHAR(32), expires DATETIME(6)",
}
_TAKE_TURN = "SELECT 1 FROM placement_sched_locks WHERE name = 'write' FOR UPDATE"
_RENEW = """
UPDATE placement_sched_locks
SET holder = :holder, expires = UTC_TIMESTAMP(6) + INTERVAL :seconds SECOND
WHERE name = 'acting'
  AND (holder = :holder OR (NOT :held AND (holder IS NULL OR expires < UTC_TIMESTAMP(6))))
"""


class Mysql(Server):
    """A database of a server, reached through PyMySQL whatever driver the URL names."""

    TABLES = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
    OWN_TABLES = frozenset(_TABLES)
    APPEND = statements.APPEND_ROW.replace("INSERT", "INSERT IGNORE")
    # Each assignment sees those before it, so `data` comes last.
    PUT = """
    INSERT INTO placement_sched_records (kind, name, data, revision, added, ordinal)
    VALUES (:kind, :name, :data, :revision, :revision, :ordinal)
    ON DUPLICATE KEY UPDATE
      added = IF(data IS NULL, VALUES(added), added),
      ordinal = IF(data IS NULL, VALUES(ordinal), ordinal),
      revision = VALUES(revision),
      data = VALUES(data)
    """

    def __init__(self, url: str, settings: Settings) -> None:
        parsed = parse_url(url, _URL_FORM)
        if not parsed.database:
            raise InvalidInput(f"expected a URL of the form {_URL_FORM}")
        place = (parsed.host, parsed.port, parsed.database)
        name = str(sa.URL.create("mysql", parsed.username, None, *place))
        super().__init__(name, "mysql+pymysql", settings, paramstyle="pyformat")
        self._secrets = (parsed.password,) if parsed.password else ()
        # The server counts in whole seconds.
        self._seconds = math.ceil(settings.timeout)
        self._arguments = self._arguments_of(parsed)
        self._is_mariadb = self._is_galera = False
        # The server has one set of named locks for all its databases, with short names.
        digest = hashlib.sha256(parsed.database.encode()).hexdigest()
        self._lock = {"name": f"placement_sched:{digest[:40]}", "holder": secrets.token_hex(16)}

    def _arguments_of(self, url: sa.URL) -> dict[str, Any]:
        options = url.query
        if any(key not in _OPTIONS or not isinstance(options[key], str) for key in options):
            raise InvalidInput(f"{self.name}: the URL may have, once each, {listed(_OPTIONS, 9)}")
        if not str(options.get("charset", "utf8")).startswith("utf8"):
            raise InvalidInput(f"{self.name}: the charset must be utf8mb4")
        files = {key: os.path.expanduser(str(options[key])) for key in options.keys() & _FILES}
        for key, path in files.items():
            if not (os.path.isfile(path) and os.access(path, os.R_OK)):
                raise InvalidInput(f"{self.name}: {key}: cannot read {path}")
        try:
            given = self._engine.dialect.create_connect_args(url.update_query_dict(files))[1]
        except ValueError:
            raise InvalidInput(f"{self.name}: ssl_check_hostname must be true or false") from None
        # The client waits longer than the server does for a lock, so that we hear about that first.
        waits = dict.fromkeys(("read_timeout", "write_timeout"), self._seconds + 1)
        return {
            **given,
            **waits,
            "connect_timeout": self._seconds,
            "password": (url.password or "").encode(),  # as text, PyMySQL would send Latin-1
            "charset": "utf8mb4",
            "autocommit": True,
            "program_name": "placement-sched",
        }

    def _connect_once(self) -> Any:
        try:
            connection = pymysql.connect(**self._arguments)
        except configparser.Error:  # its message would quote the file
            raise InvalidInput(f"{self.name}: read_default_file is not an option file") from None
        except ssl.SSLError as error:
            raise InvalidInput(f"{self.name}: cannot load its ssl files: {error}") from None
        with contextlib.ExitStack() as on_failure, connection.cursor() as cursor:
            on_failure.callback(lambda: connection.open and connection.close())
            self._set_up(cursor)
            on_failure.pop_all()
        return connection

    def _set_up(self, cursor: Any) -> None:
        # Before 1.2, PyMySQL goes on in the clear if the server offers no TLS.
        cursor.execute("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        if self._arguments.get("ssl") and not cursor.fetchone()[1]:
            raise ServiceError(f"{self.name}: cannot connect: the server offers no TLS")
        cursor.execute("SHOW GLOBAL VARIABLES WHERE variable_name IN ('version', 'wsrep_on')")
        found = dict(cursor.fetchall())
        self._is_mariadb = "mariadb" in found["version"].lower()
        self._is_galera = found.get("wsrep_on") == "ON"
        # A process that freezes or vanishes during its turn loses it. MySQL can only hang up on
        # every idle connection.
        idle = "idle_transaction_timeout" if self._is_mariadb else "wait_timeout"
        cursor.execute(
            "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', completion_type = 0,"
            f" innodb_lock_wait_timeout = {self._seconds}, lock_wait_timeout = {self._seconds},"
            f" {idle} = {self._seconds}" + (", wsrep_sync_wait = 7" if self._is_galera else "")
            # A node first applies what the others have committed, so that it reads the newest.
        )
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def _begin(self) -> None:
        self.change("BEGIN")
        with contextlib.suppress(_NoTable):
            if self.rows(_TAKE_TURN):
                return
        self._make_tables()
        self.change("BEGIN")
        self.rows(_TAKE_TURN)

    def _make_tables(self) -> None:
        """Each CREATE commits. So they come before the turn, and any process may finish them."""
        self.change("ROLLBACK")
        schema.revision_of(self)  # refuses another program's database
        # Names differ by case and by trailing spaces too.
        collation = "utf8mb4_nopad_bin" if self._is_mariadb else "utf8mb4_0900_bin"
        for table, columns in _TABLES.items():
            self.change(
                f"CREATE TABLE IF NOT EXISTS {table} ({columns}) ENGINE = InnoDB"
                f" ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE {collation}"
            )
        self.change("INSERT IGNORE INTO placement_sched_locks (name) VALUES ('acting'), ('write')")

    def try_acting_lock(self, held: bool) -> bool:
        self.use(lambda _: None)  # connects, and so learns what the server is
        if not self._is_galera:
            mine = "IS_USED_LOCK(:name) = CONNECTION_ID()" if held else "GET_LOCK(:name, 0)"
            return bool(self.rows(f"SELECT {mine}", self._lock)[0][0])
        if not held and self.OWN_TABLES - {name for (name,) in self.rows(self.TABLES)}:
            self._make_tables()
        return bool(self.change(_RENEW, {**self._lock, "held": held, "seconds": self._seconds}))

    def free_acting_lock(self) -> None:
        lease = "UPDATE placement_sched_locks SET holder = NULL WHERE holder = :holder"
        self.change(lease if self._is_galera else "DO RELEASE_LOCK(:name)", self._lock)

    def _is_passing(self, error: Any) -> bool:
        """Galera's words for a commit that lost, and for a node that is out of its cluster."""
        return bool(error.args) and error.args[0] in (ER.LOCK_DEADLOCK, ER.UNKNOWN_COM_ERROR)

    def _cause(self, error: BaseException) -> str:
        return super()._cause(Exception(error.args[-1] if error.args else error))

    def _failure(self, error: Any) -> PlacementError:
        code = error.args[0] if error.args else None
        if code == ER.LOCK_WAIT_TIMEOUT:
            return self._no_turn()
        kind = _NoTable if code == ER.NO_SUCH_TABLE else ServiceError
        return kind(f"{self.name}: {self._cause(error)}")


class _NoTable(ServiceError):
    pass
