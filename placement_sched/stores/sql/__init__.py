"""A store in SQLite or PostgreSQL."""

from placement_sched.stores.sql.store import SqlStore

__all__ = ["SqlStore"]
