"""Stop and start a guest. Nothing here ever pulls its plug."""

import time
from collections.abc import Callable
from typing import TypeVar
from xml.etree.ElementTree import fromstring

import libvirt

from placement_sched import Resource
from placement_sched.exceptions import ServiceError
from placement_sched.platforms.libvirt.definition import hears_shutdown
from placement_sched.platforms.libvirt.guests import find
from placement_sched.platforms.libvirt.link import Link

T = TypeVar("T")

POLL = 0.2  # seconds


class Switch:
    """One guest on one host. `timeout` is for the calls that read or write its whole memory."""

    def __init__(self, link: Link, guest: Resource, host: str, timeout: float) -> None:
        self._link, self._guest, self._host, self._timeout = link, guest, host, timeout

    def start(self) -> None:
        self._do("start", lambda domain: domain.isActive() or domain.create(), self._timeout)

    def stop(self, patience: float) -> None:
        """Shut it down. If it will not, save its memory to disk, for `start` to go on from."""
        if not self.shut_down(patience):
            self._do("stop", lambda d: d.isActive() and d.managedSave(), self._timeout)

    def shut_down(self, patience: float) -> bool:
        """Ask it to shut down, and return whether it has."""
        deadline = time.monotonic() + (patience if self._do("stop", self._request) else 0)
        while self._do("stop", lambda domain: domain.isActive()):
            if time.monotonic() > deadline:
                return False
            time.sleep(POLL)
        return True

    def _request(self, domain: libvirt.virDomain) -> bool:
        if not domain.isPersistent():
            raise ServiceError(f"{self._guest.id} has no definition, so a stop would be its end")
        runs = domain.state()[0] == libvirt.VIR_DOMAIN_RUNNING
        if hears := runs and hears_shutdown(fromstring(domain.XMLDesc())):
            domain.shutdown()
        return hears

    def _do(
        self, verb: str, action: Callable[[libvirt.virDomain], T], timeout: float | None = None
    ) -> T:
        def act(connection: libvirt.virConnect) -> T:
            if domain := find(connection, self._guest.id, self._guest.labels.get("uuid")):
                return action(domain)
            raise ServiceError(f"cannot {verb} {self._guest.id}: it is not on {self._host}")

        try:
            return self._link.ask(act, timeout)
        except libvirt.libvirtError as error:
            raise ServiceError(f"cannot {verb} {self._guest.id} on {self._host}: {error}") from None
