"""Tell our databases from others, and bring ours up to date."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from placement_sched.exceptions import InvalidInput
from placement_sched.support import extras
from placement_sched.support.wording import listed, quoted

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from placement_sched.stores.sql.database import Database

# Oldest first. Listed here so that opening a current database need not import Alembic.
REVISIONS = ("1",)
MIGRATIONS = Path(__file__).with_name("migrations")

# Alembic's `op` is one object for the whole process.
_migrating = threading.Lock()


def revision_of(database: "Database") -> str | None:
    """The schema's revision, or None if the database is empty. It writes nothing."""
    tables = sorted(name for (name,) in database.rows(database.TABLES))
    unfinished = set(tables) < database.OWN_TABLES and "placement_sched_records" in tables
    if not tables or (unfinished and "alembic_version" not in tables):
        return None
    if not {"placement_sched_records", "alembic_version"} <= set(tables):
        raise InvalidInput(
            f"{database.name}: is not a placement-sched store: it has other tables "
            f"({listed(tables, 3)})"
        )
    found = ", ".join(str(number) for (number,) in database.rows("SELECT * FROM alembic_version"))
    if not found and set(tables) <= database.OWN_TABLES:
        return None
    if found not in REVISIONS:
        raise InvalidInput(
            f"{database.name}: was written by a newer placement-sched: its schema is "
            f"{quoted(found)}, and this release knows up to {REVISIONS[-1]!r}"
        )
    return found


def upgrade(database: "Database") -> None:
    """Create the tables or migrate them, within the caller's turn."""
    current = revision_of(database)
    if current == REVISIONS[-1]:
        return
    extras.require("alembic", "sql", "creating or upgrading a store")
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory(MIGRATIONS, version_locations=[MIGRATIONS])

    def migrate(connection: "Connection") -> None:
        # Without a schema, Alembic would take another program's table from the search path.
        here = connection.dialect.default_schema_name
        context = MigrationContext.configure(connection, opts={"version_table_schema": here})
        with _migrating, Operations.context(context):
            for script in reversed(list(scripts.iterate_revisions(REVISIONS[-1], current))):
                script.module.upgrade()
        context.stamp(scripts, REVISIONS[-1])

    database.use(migrate)
