"""Alembic revisions of the schema. Add a new one to `schema.REVISIONS`; never edit an old one.

Processes of the older release may be running. They look at the schema again only when their
place in the log is gone, so a later revision must leave the log with one new, higher row.
"""
