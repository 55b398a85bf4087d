"""The SQL that all databases understand, but for MySQL's own `APPEND` and `PUT`."""

# One statement, so one snapshot: the newest write, the token of the reader's, and what changed.
PULL = """
SELECT newest.revision, newest.token,
       (SELECT token FROM placement_sched_log WHERE revision = :since),
       r.added, r.ordinal, r.kind, r.name, r.data
FROM (SELECT revision, token FROM placement_sched_log ORDER BY revision DESC LIMIT 1) AS newest
LEFT JOIN placement_sched_records AS r
  ON r.revision > :since AND r.revision <= newest.revision AND r.kind IN ({kinds})
"""
# The compare-and-swap: it adds no row unless the one that the writer saw is still the newest.
APPEND_ROW = """
INSERT INTO placement_sched_log (revision, token)
SELECT revision + 1, :token FROM placement_sched_log WHERE revision = :since AND token = :seen
"""
APPEND = f"{APPEND_ROW} ON CONFLICT DO NOTHING"
PRUNE = (
    """
    DELETE FROM placement_sched_records WHERE data IS NULL
      AND revision > (SELECT min(revision) FROM placement_sched_log) AND revision <= :oldest
    """,
    "DELETE FROM placement_sched_log WHERE revision < :oldest",
)
TOKEN = "SELECT token FROM placement_sched_log WHERE revision = :revision"


def put(row: str) -> str:
    """A record keeps its place in the order, unless it had been removed."""
    return f"""
    INSERT INTO placement_sched_records AS r (kind, name, data, revision, added, ordinal) {row}
    ON CONFLICT (name, kind) DO UPDATE SET
      data = excluded.data,
      revision = excluded.revision,
      added = CASE WHEN r.data IS NULL THEN excluded.added ELSE r.added END,
      ordinal = CASE WHEN r.data IS NULL THEN excluded.ordinal ELSE r.ordinal END
    """


PUT = put("VALUES (:kind, :name, :data, :revision, :revision, :ordinal)")
