"""Ask the live API about each guest, several at a time."""

import contextlib
import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from placement_sched.model import fields
from placement_sched.proxmox.api import FORBIDDEN, NO_SUCH_PATH, NODE_UNREACHABLE, Api, ApiError
from placement_sched.proxmox.build import Detail, trait
from placement_sched.proxmox.inventory import Guest, Inventory
from placement_sched.proxmox.notes import Notes
from placement_sched.proxmox.pins import PinFacts, Pins
from placement_sched.proxmox.tasks import running_migration
from placement_sched.proxmox.values import optional, properties
from placement_sched.support import progress
from placement_sched.support.wording import listed

# pveproxy has three workers, so more would only queue there.
_THREADS = 6


class Details:
    """Disks and devices seldom change, so a guest is asked about once in each state."""

    def __init__(self, api: Api, notes: Notes) -> None:
        self._api, self._notes = api, notes
        self._known: dict[tuple[object, ...], Detail] = {}
        self._may_check = True
        self._lock = threading.Lock()
        self._mapping_kinds: set[str] = set()
        self._live_mappings: set[str] = set()
        # By node, the traits of its mappings, and of its storages that are not listed.
        self.traits: dict[str, set[str]] = {}

    def read(self, inventory: Inventory) -> dict[str, Detail]:
        guests = inventory.guests.values()
        if self._api.option("read_pins"):
            self._ask_all([g for g in guests if _key(g) not in self._known], inventory)
        elif guests:
            self._notes.warn("read_pins is off, so local disks and passthrough are unknown")
        details = {guest.id: self._known.get(_key(guest)) or Detail() for guest in guests}
        for guest in guests:
            if guest.lock == "migrate" and guest.node in _up(inventory):
                details[guest.id] = dataclasses.replace(
                    details[guest.id], target=self._destination(guest)
                )
        return details

    def _destination(self, guest: Guest) -> str | None:
        with contextlib.suppress(ApiError):  # then it counts where it is, and is pinned
            if task := running_migration(self._api, guest):
                return task.destination()
        return None

    def _ask_all(self, guests: list[Guest], inventory: Inventory) -> None:
        site = PinFacts(inventory.shared, self._api.option("copy_local_disks"), self._moves_live)
        up = _up(inventory)
        unread: dict[str, list[str]] = {}
        hidden: set[str] = set()

        def ask(guest: Guest) -> Pins | str:
            if guest.node not in up:
                return "their node does not answer"
            try:
                return self._ask(guest, site)
            except ApiError as error:
                if error.status in (None, 401):
                    raise
                if error.status in NODE_UNREACHABLE:
                    up.discard(guest.node)
                    return "their node does not answer"
                if error.status == FORBIDDEN:
                    return "check the permissions (VM.Audit)"
                if error.status in NO_SUCH_PATH:
                    return "the API does not serve their configuration"
                return f"Proxmox answered {error.status}; perhaps they have just moved"

        pool = ThreadPoolExecutor(_THREADS, "proxmox")
        try:
            for done, (guest, found) in enumerate(zip(guests, pool.map(ask, guests), strict=True)):
                progress.report("Reading guests", done + 1, len(guests))
                if isinstance(found, str):
                    unread.setdefault(found, []).append(guest.id)
                else:
                    self._known[_key(guest)] = found.detail()
                    hidden.update(found.unlisted.values())
                    with self._lock:
                        for node, traits in found.traits.items():
                            self.traits.setdefault(node, set()).update(traits)
        finally:
            pool.shutdown(cancel_futures=True)
        for cause, ids in unread.items():
            self._notes.warn(f"the disks and devices of {listed(sorted(ids))} are unknown: {cause}")
        if hidden:
            self._notes.warn(
                f"guests on the storage {listed(sorted(hidden))} count as pinned, since it is not "
                "listed; check the permissions (Datastore.Audit)"
            )

    def _ask(self, guest: Guest, site: PinFacts) -> Pins:
        pins = Pins(guest, site)
        try:
            with self._api.parsing(*guest.path, "config"):
                pins.read_config(fields.mapping(self._api.get(*guest.path, "config", current=1)))
        except ApiError as error:
            # A gateway may withhold configurations, which hold secrets. Either source will do.
            if error.status not in NO_SUCH_PATH or not self._check(guest, pins):
                raise
        else:
            self._check(guest, pins)
        for needed in pins.detail().requires:
            self._load_mappings(needed)
        return pins

    def _check(self, guest: Guest, pins: Pins) -> bool:
        """Add Proxmox's own check, if it can be had."""
        # For a container it knows only HA rules, and for a locked VM it fails.
        if not self._may_check or guest.is_container or guest.lock:
            return False
        try:
            with self._api.parsing(*guest.path, "migrate"):
                pins.read_preconditions(fields.mapping(self._api.get(*guest.path, "migrate")))
        except ApiError as error:
            if error.status == FORBIDDEN:  # it needs VM.Migrate, which a read-only token lacks
                self._may_check = False
            return False
        return True

    def _moves_live(self, needed: str) -> bool:
        self._load_mappings(needed)
        return needed in self._live_mappings

    def _load_mappings(self, needed: str) -> None:
        kind = needed.partition(":")[0]
        if kind == "storage":
            return
        with self._lock:
            if kind not in self._mapping_kinds:
                self._mapping_kinds.add(kind)
                with contextlib.suppress(ApiError), self._api.parsing("cluster", "mapping", kind):
                    for row in self._api.get("cluster", "mapping", kind) or ():
                        self._add_mapping(kind, row)
            if not any(needed in traits for traits in self.traits.values()):
                self._notes.warn(
                    f"no node is known to have the mapping {needed}; "
                    "check the permissions (Mapping.Audit)"
                )

    def _add_mapping(self, kind: str, given: Any) -> None:
        row = fields.mapping(given)
        name = trait(kind, fields.name(row.get("id")))
        if optional(row, "live-migration-capable", fields.boolean):
            self._live_mappings.add(name)
        for entry in fields.each(fields.text, row.get("map") or ()):
            self.traits.setdefault(properties(entry, "path").get("node", ""), set()).add(name)


def _up(inventory: Inventory) -> set[str]:
    """A request about any other node would only wait for its time-out."""
    return {name for name, node in inventory.nodes.items() if node.status == "online"}


def _key(guest: Guest) -> tuple[object, ...]:
    return guest.id, guest.status, guest.figures.cpu
