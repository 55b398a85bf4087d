"""Follow Proxmox's background tasks, and find in their logs why they failed."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from placement_sched.model import fields
from placement_sched.platforms.proxmox.api import Api, ApiError
from placement_sched.platforms.proxmox.inventory import Guest
from placement_sched.platforms.proxmox.values import rows

_MIGRATIONS = ("qmigrate", "vzmigrate")
_DESTINATION = re.compile(r"starting migration of \w+ \d+ to node '([^']+)'")
# A migration logs about a line a second, and the cause of a failure comes last.
_WHOLE_LOG = 100_000
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ")
_ERROR = re.compile(r"(TASK )?ERROR: ")
_COMPLAINT = re.compile(r"can't|cannot|unable|fail|error|warn|^- ", re.IGNORECASE)
_ROUTINE = re.compile(
    r"transferred|conntrack|^(start|found|use |set |migration (active|downtime|cache)|Requesting|#)"
)
_MOST_LINES = 8


@dataclass(frozen=True)
class Task:
    api: Api
    node: str
    upid: str

    def outcome(self) -> str | None:
        """Return None while it runs; then `OK`, or why it failed."""
        status = self.api.read(fields.mapping, *self._path, "status")
        if status.get("status") != "stopped":
            return None
        outcome = str(status.get("exitstatus") or "an unknown error").strip()
        if outcome == "OK" or outcome.startswith("WARNINGS"):
            return "OK"
        # The outcome is often just "migration aborted".
        with contextlib.suppress(ApiError):
            outcome = _cause(self._log(_WHOLE_LOG)) or outcome
        return f"{outcome} (task {self.upid})"

    def destination(self) -> str | None:
        """Return the node that a migration is going to, which only its log names."""
        return next((found[1] for found in map(_DESTINATION.search, self._log(500)) if found), None)

    def _log(self, lines: int) -> list[str]:
        log = self.api.read(rows, *self._path, "log", limit=lines)
        return [_TIMESTAMP.sub("", str(row.get("t", ""))).strip() for row in log]

    @property
    def _path(self) -> tuple[str, ...]:
        return "nodes", self.node, "tasks", self.upid


def _cause(log: Sequence[str]) -> str:
    """The first error, which often only says "check log", and the lines before it that explain."""
    end = next((number for number, line in enumerate(log) if _ERROR.match(line)), None)
    if end is None:
        return ""
    told = [
        line
        for number, line in enumerate(log[:end])
        if line and (_COMPLAINT.search(line) or number >= end - 3) and not _ROUTINE.search(line)
    ]
    return "; ".join(line[:300] for line in [*told[-_MOST_LINES:], _ERROR.sub("", log[end], 1)])


def running_migration(api: Api, guest: Guest) -> Task | None:
    """Return the task that is moving the guest off its node now."""
    running = (row for row in _migrations(api, guest, "active") if not row.get("endtime"))
    return next((Task(api, guest.node, str(row.get("upid"))) for row in running), None)


def last_migration_failure(api: Api, guest: Guest) -> str | None:
    """Return why the latest migration off the guest's node failed, if it did and can be seen."""
    with contextlib.suppress(ApiError):
        for row in _migrations(api, guest, "all")[:1]:
            outcome = Task(api, guest.node, str(row.get("upid"))).outcome()
            return None if outcome == "OK" else outcome
    return None


class FailureWatch:
    """Notices that HA keeps failing to move guests off one node. It would retry for ever."""

    def __init__(self) -> None:
        # By guest, the tasks that had ended at the first look. Their cause may be mended by now.
        self._before: dict[str, set[str]] = {}

    def look(self, api: Api, guest: Guest) -> str | None:
        """Return why the guest's last two migrations failed, if they did."""
        with contextlib.suppress(ApiError):
            ended = [
                str(row.get("upid")) for row in _migrations(api, guest, "all") if row.get("endtime")
            ]
            before = self._before.setdefault(guest.id, set(ended))
            new = [upid for upid in ended if upid not in before]
            outcomes = [Task(api, guest.node, upid).outcome() for upid in new[:2]]
            if len(outcomes) == 2 and "OK" not in outcomes:
                return f"HA has failed {len(new)} times to move {guest.id}: {outcomes[0]}"
        return None


def _migrations(api: Api, guest: Guest, source: str) -> list[Mapping[str, Any]]:
    tasks = api.read(rows, "nodes", guest.node, "tasks", source=source, vmid=guest.vmid)
    return [row for row in tasks if row.get("type") in _MIGRATIONS]
