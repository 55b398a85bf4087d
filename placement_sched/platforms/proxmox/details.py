"""Ask the live API about each guest's configuration, and remember the answers between reads."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from placement_sched.model import fields
from placement_sched.platforms.proxmox.api import (
    FORBIDDEN,
    NO_SUCH_PATH,
    NODE_UNREACHABLE,
    Api,
    ApiError,
)
from placement_sched.platforms.proxmox.inventory import Guest, Inventory
from placement_sched.platforms.proxmox.node_reader import REFRESH_READS, THREADS
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.platforms.proxmox.pins import (
    GuestAnswers,
    GuestDetail,
    PinContext,
    guest_detail,
    is_of_use,
)
from placement_sched.platforms.proxmox.values import rows
from placement_sched.support import progress
from placement_sched.support.wording import listed

_NODE_IS_SILENT = "their node does not answer"


@dataclass
class _Remembered:
    # The guest as it was listed when it was asked about.
    guest: Guest
    answers: GuestAnswers
    detail: GuestDetail


class DetailCache:
    """Asks about a guest when it is new, when its row changes, and now and then besides."""

    def __init__(self, api: Api, notes: Notes) -> None:
        self._api, self._notes = api, notes
        self._known: dict[str, _Remembered] = {}
        self._context: PinContext | None = None
        self._reads = 0
        self._may_check = True

    def read(
        self, inventory: Inventory, up: set[str], context: PinContext, movers: Collection[str]
    ) -> dict[str, GuestDetail]:
        """Return by id the details of the guests that could be read.

        A node that proves silent is taken out of `up`. `movers` are asked about in any case,
        and an `ApiError` is raised if that fails for now.
        """
        guests = inventory.guests
        self._known = {key: known for key, known in self._known.items() if key in guests}
        if context != self._context:
            self._context = context
            for known in self._known.values():
                known.detail = guest_detail(known.guest, known.answers, context)
        self._reads += not movers
        self._may_check = True  # VM.Migrate may have been granted since, or only for some guests
        due = [
            guest
            for guest in guests.values()
            if guest.id in movers
            or self._has_changed(guest)
            or (not movers and (guest.vmid + self._reads) % REFRESH_READS == 0)
        ]
        self._ask_all(due, inventory.reachable(), up, context, movers)
        return {key: known.detail for key, known in self._known.items()}

    def _has_changed(self, guest: Guest) -> bool:
        def marks(of: Guest) -> tuple[object, ...]:
            return of.node, of.status, of.lock, of.template, of.figures.cpu, of.figures.memory

        return guest.id not in self._known or marks(guest) != marks(self._known[guest.id].guest)

    def _ask_all(
        self,
        guests: list[Guest],
        online: set[str],
        up: set[str],
        context: PinContext,
        movers: Collection[str],
    ) -> None:
        unread: dict[tuple[str, bool], list[str]] = {}

        def ask(guest: Guest) -> _Remembered | str:
            if guest.node not in (online if guest.id in movers else up):
                return _NODE_IS_SILENT
            try:
                return self._ask(guest, context)
            except ApiError as error:
                if error.status in NO_SUCH_PATH:
                    return "the API does not serve their configuration"
                if error.status in (None, 401) or guest.id in movers:
                    raise
                if error.status in NODE_UNREACHABLE:
                    up.discard(guest.node)
                    return _NODE_IS_SILENT
                if error.status == FORBIDDEN:
                    return "check the permissions (VM.Audit)"
                return f"Proxmox answered {error.status}; perhaps they have just moved"

        pool = ThreadPoolExecutor(THREADS, "proxmox")
        try:
            for done, (guest, found) in enumerate(zip(guests, pool.map(ask, guests), strict=True)):
                progress.report("Reading guests", done + 1, len(guests))
                if not isinstance(found, str):
                    self._known[guest.id] = found
                elif guest.id not in self._known:  # else the last answers are the best there are
                    unread.setdefault((found, guest.node not in online), []).append(guest.id)
        finally:
            pool.shutdown(cancel_futures=True)
        for (cause, is_down), ids in unread.items():
            message = f"the disks and devices of {listed(sorted(ids))} are unknown: {cause}"
            self._notes.warn(message)
            # A node that is down has been lost already, and nothing can be migrated off it.
            if not is_down:
                self._notes.gap(message, "rules", ids)
                self._notes.gap(message, "data", ids)

    def _ask(self, guest: Guest, context: PinContext) -> _Remembered:
        def remembered(answers: GuestAnswers) -> _Remembered:
            return _Remembered(guest, answers, guest_detail(guest, answers, context))

        def with_config(answer: Any) -> _Remembered:
            config = {k: v for k, v in fields.mapping(answer).items() if is_of_use(k)}
            return remembered(GuestAnswers(config, {}))

        def with_check(answer: Any) -> _Remembered:
            return remembered(replace(known.answers, check=fields.mapping(answer)))

        def with_snapshots(answer: Any) -> _Remembered:
            taken = any(row.get("name") != "current" for row in rows(answer))
            return remembered(replace(known.answers, has_snapshots=taken))

        withheld = None
        try:
            known = self._api.read(with_config, *guest.path, "config", current=1)
        except ApiError as error:
            if error.status not in NO_SUCH_PATH:
                raise
            # A gateway may withhold configurations, which hold secrets. The check will do.
            known, withheld = remembered(GuestAnswers({}, {})), error
        # For a container the check knows only HA rules, and for a locked VM it fails.
        if self._may_check and not guest.is_container and not guest.lock:
            try:
                known, withheld = self._api.read(with_check, *guest.path, "migrate"), None
            except ApiError as error:
                if error.status == FORBIDDEN:  # it needs VM.Migrate, which an auditor lacks
                    self._may_check = False
        if withheld:
            raise withheld
        if context.copy_local_disks and known.detail.local_disks:
            return self._api.read_if_served(with_snapshots, *guest.path, "snapshot") or known
        return known
