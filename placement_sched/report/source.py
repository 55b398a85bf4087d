"""What a page says of where its data is from: a name, and a time."""

import os
from datetime import UTC, datetime
from pathlib import Path

from placement_sched.cluster.facts import reported_at
from placement_sched.cluster.state import ClusterState
from placement_sched.drivers.routing import scheme_of
from placement_sched.support.wording import redacted


def name_of(source: str) -> str:
    """Return the source's name without user, query or folder, since pages get passed around."""
    if not scheme_of(source):
        return os.path.basename(os.path.abspath(source))
    place = redacted(source).partition("://")[2].rpartition("@")[2].partition("?")[0]
    return os.path.basename(place) if place.startswith("/") else place.rstrip("/")


def written_at(source: str) -> datetime | None:
    """Return when a file or a folder was saved. None for a URL or a pipe."""
    if scheme_of(source):
        return None
    path = Path(source)
    if path.is_dir():
        # The JSON files are the cluster's answers. Newer settings do not make those any fresher.
        answers = [file.stat().st_mtime for file in path.glob("*.json") if file.is_file()]
        seconds = min(answers, default=path.stat().st_mtime)
    elif path.is_file():
        seconds = path.stat().st_mtime
    else:
        return None
    return datetime.fromtimestamp(seconds, UTC)


def last_report(state: ClusterState) -> datetime | None:
    """Return when a host last reported, if hosts do."""
    reports = (reported_at(account.host) for account in state.ledger.accounts.values())
    seconds = max(filter(None, reports), default=0)
    # A host's timestamps need only rise, so they may be no dates at all.
    return datetime.fromtimestamp(seconds, UTC) if 1e9 < seconds < 1e10 else None
