"""Look up where guests are right now, for the threads that wait for them."""

import threading
import time
from dataclasses import dataclass

from placement_sched.model import fields
from placement_sched.platforms.proxmox import ha
from placement_sched.platforms.proxmox.api import Api
from placement_sched.platforms.proxmox.inventory import RESOURCES, Guest, parse_rows


@dataclass(frozen=True)
class GuestStatus:
    """One guest, as the cluster and its HA manager see it."""

    guest: Guest
    service: ha.HaService

    @property
    def ha_state(self) -> str | None:
        """Its state in HA, or None if HA does not manage it now."""
        return self.service.state

    @property
    def moved_by_ha(self) -> bool:
        """Whether HA is moving it. Its file moves before the manager notices, so both count."""
        return self.ha_state is not None and (
            self.service.target is not None
            or self.service.node not in (None, self.guest.node)
            or self.ha_state in ha.MOVING
            or self.guest.ha_state in ha.MOVING
        )


class GuestWatcher:
    """Threads that ask at the same time share one look at the cluster."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._taken = float("-inf")
        self._guests: dict[str, Guest] = {}
        self._status = ha.HaStatus()

    def look(self, guest_id: str) -> GuestStatus | None:
        """Return a view that is no older than this call; None if there is no such guest."""
        asked = time.monotonic()
        with self._lock:
            if self._taken <= asked:
                started = time.monotonic()
                self._refresh()
                self._taken = started
            guest = self._guests.get(guest_id)
            return guest and GuestStatus(guest, self._status.service(guest))

    def is_running(self, guest: Guest) -> bool:
        """Ask the guest's own node, since the cluster's list lags by up to ten seconds."""
        current = self._api.read_if_served(fields.mapping, *guest.path, "status", "current")
        return (guest.status if current is None else current.get("status")) != "stopped"

    def _refresh(self) -> None:
        guests = self._api.read(parse_rows, *RESOURCES, type="vm").guests
        status = None  # if it is withheld, the guests' own `hastate` will do
        if any(guest.ha_state for guest in guests.values()):
            status = self._api.read_if_served(ha.parse_status, *ha.STATUS)
        self._guests, self._status = guests, status or ha.HaStatus()
