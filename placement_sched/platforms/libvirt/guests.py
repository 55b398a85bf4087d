"""One guest, as one host has it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, fromstring

import libvirt

from placement_sched import Resource
from placement_sched.platforms.libvirt import autostart
from placement_sched.platforms.libvirt.definition import Needs, demand_of, needs_of
from placement_sched.platforms.libvirt.storage import Storage

Phase = Literal["stopped", "running", "leaving", "arriving"]

_JOBS = {
    libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT: "migrate",
    libvirt.VIR_DOMAIN_JOB_OPERATION_SAVE: "save",
    libvirt.VIR_DOMAIN_JOB_OPERATION_SNAPSHOT: "snapshot",
    libvirt.VIR_DOMAIN_JOB_OPERATION_DUMP: "dump",
    libvirt.VIR_DOMAIN_JOB_OPERATION_BACKUP: "backup",
}
_HALF_MIGRATED = [libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_MIGRATION]


@dataclass
class Guest:
    """`resource` has the label `uuid`. `cpu_seconds` is all that the guest has used so far."""

    resource: Resource
    phase: Phase
    needs: Needs
    cpu_seconds: float | None = None


def find(connection: libvirt.virConnect, name: str, uuid: str | None) -> libvirt.virDomain | None:
    try:
        return connection.lookupByUUIDString(uuid) if uuid else connection.lookupByName(name)
    except libvirt.libvirtError as error:
        if is_gone(error):
            return None
        raise


def is_gone(error: libvirt.libvirtError) -> bool:
    return bool(error.get_error_code() == libvirt.VIR_ERR_NO_DOMAIN)


def phase_of(domain: libvirt.virDomain) -> tuple[Phase, str | None]:
    """How far it is in a migration, and the job that holds it, if any."""
    state, reason = domain.state()
    if state == libvirt.VIR_DOMAIN_SHUTOFF:
        return "stopped", None
    paused = reason if state == libvirt.VIR_DOMAIN_PAUSED else None
    if paused == libvirt.VIR_DOMAIN_PAUSED_STARTING_UP:
        return "arriving", "start"  # as the target's copy does, before any data comes
    try:
        job = domain.jobStats()
    except libvirt.libvirtError as error:
        # Only a migration's source has figures. Its target says so with this error.
        if error.get_error_code() == libvirt.VIR_ERR_OPERATION_UNSUPPORTED:
            return "arriving", "migrate"
        if is_gone(error):
            raise
        return ("running", "job") if domain.isActive() else ("stopped", None)
    if job["type"] == libvirt.VIR_DOMAIN_JOB_NONE:
        return "running", None
    if job.get("operation") == libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_IN:
        return "arriving", "migrate"
    name = _JOBS.get(job.get("operation"), "job")
    return "leaving" if name == "migrate" else "running", name


def read_guest(
    domain: libvirt.virDomain, host: str, storage: Storage, host_cpu: str, default_page: int
) -> Guest:
    phase, lock = phase_of(domain)
    runs, persistent = phase != "stopped", domain.isPersistent()
    forms = [fromstring(domain.XMLDesc())]
    if runs and persistent:
        forms.append(fromstring(domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)))
    if persistent and phase in ("running", "stopped"):
        autostart.restore(domain, forms[-1], host)
    needs = needs_of(forms, storage, host_cpu if runs else None)
    if forms[0].find("devices/disk/mirror") is not None:
        lock = lock or "block job"
    error = None
    if not lock and domain.state() == _HALF_MIGRATED and not phase_of(domain)[1]:
        error = "a migration broke off and left it paused: if it runs nowhere else, resume it"
    ties = [*needs.ties, *(() if runs else needs.ties_at_rest), *_ties(domain)]
    ties += [error] if error else []
    resource = Resource(
        domain.name(),
        demand_of(forms[0], default_page),
        host=host,
        state="running" if runs else "stopped",
        ha=False,
        mobility="pinned" if ties else "free",
        pin_reason="; ".join(ties)[:1000] or None,
        lock=lock,
        requires=sorted(needs.traits),
        labels={"name": domain.name(), "uuid": domain.UUIDString(), **_title(forms[0])},
        local_data=needs.local_data,
        error=error,
    )
    return Guest(resource, phase, needs)


def _title(domain: Element) -> dict[str, str]:
    return {"title": title[:200]} if (title := domain.findtext("title")) else {}


def _ties(domain: libvirt.virDomain) -> Iterator[str]:
    """What libvirt keeps beside the definition, and would not take along."""
    if domain.snapshotNum():
        yield "it has snapshots, which libvirt does not migrate"
    if domain.listAllCheckpoints():
        yield "it has backup checkpoints, which libvirt does not migrate"
    if domain.hasManagedSaveImage():
        yield "its memory is saved on the host"
    if domain.state()[0] in (libvirt.VIR_DOMAIN_PMSUSPENDED, libvirt.VIR_DOMAIN_CRASHED):
        yield "it is asleep, or has crashed"
