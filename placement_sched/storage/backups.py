"""Backup services: their reports, and which of them may serve a volume."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from placement_sched.model import fields
from placement_sched.storage.exceptions import NoBackupHost
from placement_sched.storage.records import Backup
from placement_sched.storage.state import StorageState
from placement_sched.support.wording import counted, listed


def read_backup(report: Mapping[str, Any]) -> Backup:
    """Read a backup service's report. The caller sets its time."""

    def name(key: str) -> str | None:
        return fields.argument(key, fields.name, report[key]) if report.get(key) else None

    working = fields.argument("backend_state", fields.boolean, report.get("backend_state", True))
    return Backup(0.0, working, name("availability_zone"), name("driver_name"))


def machines_of(state: StorageState, backend: str) -> set[str]:
    """Return the machines that a backend's services run on, such as `h1` for `h1@lvm`."""
    return {service.partition("@")[0] for service in state.members[backend]}


def candidates(
    state: StorageState,
    zone: str | None,
    driver: str | None,
    machines: Collection[str] | None,
    heard_since: float,
) -> list[str]:
    """Return the services that may take the backup, or raise with what ruled each out."""

    def objection(name: str, service: Backup) -> str | None:
        if machines is not None and name not in machines:
            return f"not on {listed(sorted(machines))} (backup_use_same_host)"
        if zone is not None and service.zone != zone:
            return f"not in zone {zone}"
        if driver is not None and service.driver != driver:
            return f"without the driver {driver}"
        if not service.working:
            return "not working"
        return "silent for too long" if service.at < heard_since else None

    if not state.backups:
        raise NoBackupHost("no backup host: no backup service has reported")
    objections = {name: objection(name, service) for name, service in state.backups.items()}
    if able := sorted(name for name, why in objections.items() if why is None):
        return able
    causes = ", ".join(f"{count} {why}" for why, count in Counter(objections.values()).items())
    raise NoBackupHost(f"no backup host: of {counted(len(objections), 'service')}, {causes}")
