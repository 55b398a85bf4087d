"""Nova's scheduler still counts a server on the host that it has left by a live migration.

It does so until that host next sends its list of servers. Meanwhile it refuses that host to the
other members of the server's anti-affinity group.
"""

from datetime import UTC, datetime, timedelta

from placement_sched.platforms.openstack.api import Json, Nova

_SLACK = 1.1  # Nova's periodic tasks run a little late


def seconds_to_wait(nova: Nova, server: Json, target: str, sync_interval: float) -> float:
    """How long it may be until the scheduler knows that this server's peers have left `target`."""
    found = (nova.get("os-server-groups", key) for key in server.get("server_groups") or ())
    groups = [each["server_group"] for each in found if each]
    members = {key for g in groups if g["policy"] == "anti-affinity" for key in g["members"]}
    if not members:
        return 0
    now, lag = datetime.now(UTC), timedelta(seconds=sync_interval * _SLACK)
    query = {"source_compute": target, "status": "completed", "changes-since": str(now - lag)}
    departures = [
        (datetime.fromisoformat(record["updated_at"]).replace(tzinfo=UTC), record["instance_uuid"])
        for record in nova.page("migrations", "os-migrations", **query)[0]
        if record["instance_uuid"] in members
    ]
    left_at, last = max(departures, default=(now, server["id"]))
    # A server that the scheduler still counts on a host is let in there, whoever else is.
    return 0 if last == server["id"] else (lag - max(now - left_at, timedelta())).total_seconds()
