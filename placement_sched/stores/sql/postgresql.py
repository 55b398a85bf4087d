"""What is particular to PostgreSQL."""

import contextlib
import math
import re
import time
from collections.abc import Generator
from typing import Any
from urllib.parse import unquote

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from placement_sched.exceptions import InvalidInput, PlacementError, ServiceError
from placement_sched.stores.settings import Settings
from placement_sched.stores.sql import statements
from placement_sched.stores.sql.database import Parameters
from placement_sched.stores.sql.server import Server, parse_url

# Waiters for an advisory lock are served in order. One lock for each schema, so for each store.
_LOCK = "pg_advisory_xact_lock(1886151011, hashtext(coalesce(current_schema(), '')))"
# A process that freezes or vanishes during its turn loses it, and a commit waits for the disk.
_SET_UP = """
SELECT set_config('lock_timeout', %(wait)s, false),
       set_config('idle_in_transaction_session_timeout', %(wait)s, false),
       set_config('tcp_keepalives_idle', %(wait)s || 'ms', false),
       set_config('tcp_keepalives_interval', '1', false),
       set_config('default_transaction_isolation', 'read committed', false),
       set_config('synchronous_commit',
                  replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""
# One lock for each schema too, on the next number.
_ACTING = "1886151012, hashtext(coalesce(current_schema(), ''))"
_HOLDS = "SELECT count(*) FROM pg_locks WHERE classid = 1886151012 AND pid = pg_backend_pid()"
# Several hosts, each with or without a port. SQLAlchemy does not know this form of libpq's.
_SERVER = r"(?:[\w.%-]+|\[[\w:.%]+\])(?::\d+)?"
_SERVERS = re.compile(rf"{_SERVER}(?:,{_SERVER})+(?=[/?]|$)", re.ASCII)
_URL_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"


class _Connection(psycopg.Connection[Any]):
    """Gives up on a silent server. libpq alone would wait for ever."""

    patience = math.inf

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._watched(gen), *args, **kwargs)

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        heard = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.patience:
                    self.pgconn.finish()
                    raise psycopg.OperationalError("the server stopped answering")
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


class Postgresql(Server):
    """A schema of a database, reached through psycopg whatever driver the URL names."""

    TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    # It sees the log as it was before the wait, except that FOR KEY SHARE skips a pruned row.
    WRITE_ONE = f"""
    WITH appended AS (
        {statements.APPEND_ROW} AND (SELECT {_LOCK}) IS NOT NULL FOR KEY SHARE
        ON CONFLICT DO NOTHING RETURNING revision
    )
    {statements.put("SELECT :kind, :name, :data, revision, revision, 0 FROM appended")}
    """

    def __init__(self, url: str, settings: Settings) -> None:
        parsed, servers = _parse(url)
        shown = sa.URL.create(
            "postgresql", parsed.username, None, parsed.host, parsed.port, parsed.database
        )
        name = str(shown.set(host="SERVERS")).replace("SERVERS", servers) if servers else str(shown)
        super().__init__(name, "postgresql+psycopg", settings, use_native_hstore=False)
        try:
            given = self._engine.dialect.create_connect_args(parsed)[1]
            given.pop("context", None)
            defaults: dict[str, Any] = {
                "application_name": "placement-sched",
                "connect_timeout": math.ceil(settings.timeout),
            }
            if servers:
                given.update(conninfo_to_dict(f"postgresql://{servers}"))
                defaults["target_session_attrs"] = "read-write"  # a standby may lag behind
            self._conninfo = make_conninfo(**{**defaults, **given, "client_encoding": "utf8"})
        except (psycopg.Error, sa.exc.ArgumentError, TypeError, ValueError):
            raise InvalidInput(f"{self.name}: the URL has an option that libpq lacks") from None
        self._secrets = tuple(str(given[key]) for key in given if "password" in key and given[key])

    def _connect_once(self) -> psycopg.Connection[Any]:
        with contextlib.ExitStack() as on_failure:
            connection = _Connection.connect(self._conninfo, autocommit=True)
            on_failure.callback(connection.close)
            # Longer than the server waits for a lock, so that we hear about that first.
            connection.patience = self.settings.timeout + 1
            connection.execute(_SET_UP, {"wait": str(round(self.settings.timeout * 1000))})
            on_failure.pop_all()
        return connection

    def _begin(self) -> None:
        self.change(f"BEGIN; SELECT {_LOCK}")

    def _execute(self, sql: str, parameters: Parameters | list[Any] | None) -> Any:
        cursor = super()._execute(sql, parameters)
        if isinstance(parameters, list):
            # A pipeline's last message stops the server's idle timer; a statement restarts it.
            cursor.connection.execute("SELECT 1")
        return cursor

    def try_acting_lock(self, held: bool) -> bool:
        return bool(self.rows(_HOLDS if held else f"SELECT pg_try_advisory_lock({_ACTING})")[0][0])

    def free_acting_lock(self) -> None:
        self.rows("SELECT pg_advisory_unlock_all()")

    def _failure(self, error: Any) -> PlacementError:
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return self._no_turn()
        return ServiceError(f"{self.name}: {self._cause(error)}")


def _parse(url: str) -> tuple[sa.URL, str]:
    """The URL, and its list of servers if it has several."""
    found = _SERVERS.match(url, url.rfind("@") + 1 or url.find("://") + 3)
    parsed = parse_url(url[: found.start()] + url[found.end() :] if found else url, _URL_FORM)
    # libpq takes a socket's folder as the host, with each / as %2F.
    parsed = parsed.set(host=unquote(parsed.host)) if parsed.host else parsed
    return parsed, found[0] if found else ""
