"""Records, and the log of writes."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    # MySQL commits at each CREATE, so there the tables are made before the transaction begins.
    if op.get_context().dialect.name != "mysql":
        _create_tables()
    op.execute("INSERT INTO placement_sched_log VALUES (0, '')")


def _create_tables() -> None:
    op.create_table(
        "placement_sched_records",
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        # JSON, or NULL from the record's removal until the log forgets that write.
        sa.Column("data", sa.Text),
        # The write that last changed it.
        sa.Column("revision", sa.BigInteger, nullable=False),
        # The write that added it, and its place in that write: the order of records.
        sa.Column("added", sa.BigInteger, nullable=False),
        sa.Column("ordinal", sa.Integer, nullable=False),
        # Name first, so that no query planner takes this index to find changes of one kind.
        sa.PrimaryKeyConstraint("name", "kind"),
        sqlite_with_rowid=False,
    )
    op.create_index("placement_sched_changes", "placement_sched_records", ["revision"])
    op.create_table(
        "placement_sched_log",
        sa.Column("revision", sa.BigInteger, primary_key=True, autoincrement=False),
        # Random, so that a writer knows its own write, and a reader a restored backup.
        sa.Column("token", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
