"""Proxmox's background tasks."""

import re
from dataclasses import dataclass

from placement_sched.model import fields
from placement_sched.proxmox.api import Api
from placement_sched.proxmox.inventory import Guest

_MIGRATIONS = ("qmigrate", "vzmigrate")
_DESTINATION = re.compile(r"starting migration of \w+ \d+ to node '([^']+)'")
_LOG_LINES = 500


@dataclass(frozen=True)
class Task:
    api: Api
    node: str
    upid: str

    def outcome(self) -> str | None:
        """None while it runs; then `OK`, or its error."""
        with self.api.parsing(*self._path, "status"):
            status = fields.mapping(self.api.get(*self._path, "status"))
        if status.get("status") != "stopped":
            return None
        outcome = str(status.get("exitstatus") or "an unknown error").strip()
        return "OK" if outcome.startswith("WARNINGS") else outcome

    def log(self) -> list[str]:
        """The first lines of its log."""
        with self.api.parsing(*self._path, "log"):
            rows = fields.each(fields.mapping, self.api.get(*self._path, "log", limit=_LOG_LINES))
        return [str(row.get("t", "")) for row in rows]

    def destination(self) -> str | None:
        """Where a migration is going. Only its log says."""
        return next((found[1] for found in map(_DESTINATION.search, self.log()) if found), None)

    @property
    def _path(self) -> tuple[str, ...]:
        return "nodes", self.node, "tasks", self.upid


def running_migration(api: Api, guest: Guest) -> Task | None:
    """The task that is moving the guest off its node now."""
    path = ("nodes", guest.node, "tasks")
    with api.parsing(*path):
        rows = fields.each(fields.mapping, api.get(*path, source="active", vmid=guest.vmid) or ())
    running = (row for row in rows if row.get("type") in _MIGRATIONS and not row.get("endtime"))
    return next((Task(api, guest.node, str(row.get("upid"))) for row in running), None)
