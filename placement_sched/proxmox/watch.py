"""Where guests are right now, for those who wait for them."""

import threading
import time
from dataclasses import dataclass

from placement_sched.proxmox import ha
from placement_sched.proxmox.api import WITHHELD, Api, ApiError
from placement_sched.proxmox.inventory import Guest, parse_rows
from placement_sched.proxmox.live import RESOURCES, STATUS


@dataclass(frozen=True)
class Sight:
    """One guest, as the cluster and its HA manager see it."""

    guest: Guest
    service: ha.HaService

    @property
    def ha_state(self) -> str | None:
        state = self.service.state or self.guest.ha_state
        return None if state == "ignored" else state

    @property
    def moved_by_ha(self) -> bool:
        """The guest's file moves before the manager takes note, so the two may disagree."""
        return (
            self.service.target is not None
            or self.service.node not in (None, self.guest.node)
            or self.service.state in ha.MOVING
            or self.guest.ha_state in ha.MOVING
        )


class Watch:
    """Threads that ask at the same time share one look at the cluster."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._taken = float("-inf")
        self._guests: dict[str, Guest] = {}
        self._status = ha.Status()

    def look(self, guest_id: str) -> Sight | None:
        """A view that is no older than this call; None if there is no such guest."""
        asked = time.monotonic()
        with self._lock:
            if self._taken <= asked:
                started = time.monotonic()
                self._refresh()
                self._taken = started
            if guest_id not in self._guests:
                return None
            return Sight(
                self._guests[guest_id], self._status.services.get(guest_id, ha.HaService())
            )

    def _refresh(self) -> None:
        with self._api.parsing(*RESOURCES):
            guests = parse_rows(self._api.get(*RESOURCES, type="vm")).guests
        status = ha.Status()
        if any(guest.ha_state for guest in guests.values()):
            try:
                with self._api.parsing(*STATUS):
                    status = ha.parse_status(self._api.get(*STATUS))
            except ApiError as error:
                if error.status not in WITHHELD:  # the guests' own `hastate` will do
                    raise
        self._guests, self._status = guests, status
