"""Move, stop and start Proxmox guests, and wait until that is done."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from placement_sched.drivers.base import MoveFailed, MoveTimeout
from placement_sched.exceptions import ServiceError
from placement_sched.model import Resource, fields
from placement_sched.platforms.proxmox.api import NODE_UNREACHABLE, WITHHELD, Api, ApiError
from placement_sched.platforms.proxmox.ha import IN_ERROR
from placement_sched.platforms.proxmox.inventory import Guest
from placement_sched.platforms.proxmox.live import LiveReader
from placement_sched.platforms.proxmox.preflight import objections, storage_changes, taken_along
from placement_sched.platforms.proxmox.tasks import Task, last_migration_failure, running_migration
from placement_sched.platforms.proxmox.values import flag, optional, rows
from placement_sched.platforms.proxmox.watch import GuestStatus, GuestWatcher
from placement_sched.support.polling import polling

LOG = logging.getLogger(__name__)
T = TypeVar("T")

# With any other status, or none, the request may have reached the node all the same.
_REFUSALS = (400, 401, 403, 404, 500, 501, 595)
# The HA manager takes up a request within a round or two of ten seconds, or has dropped it.
_SECONDS_TO_BEGIN = 120.0
# The HA states in which a guest stays running, or stays stopped. None is a guest outside HA.
_AT_REST = {True: (None, "started"), False: (None, "stopped", "disabled")}
_UNLISTED = "Proxmox lists no {}: it is gone, or VM.Audit is missing"


class Link(NamedTuple):
    """One connection to a cluster, with what has been learnt over it."""

    api: Api
    reader: LiveReader
    watcher: GuestWatcher


def set_running(link: Link, guest_id: str, on: bool, timeout: float) -> None:
    """Start or shut down a guest, and watch it: under HA the task only files a request."""
    api, _, watcher = link
    verb = "start" if on else "shut down"

    def look() -> tuple[GuestStatus, bool]:
        if (status := watcher.look(guest_id)) is None:
            raise ServiceError(_UNLISTED.format(guest_id))
        if status.ha_state == "error":
            raise ServiceError(f"{guest_id} did not {verb}: {IN_ERROR}")
        return status, status.ha_state in _AT_REST[on] and watcher.is_running(status.guest) == on

    status, done = _once_the_node_answers(api, look, timeout)
    task, news = None, "Proxmox has not done it"
    if not done:
        action, data = ("start", {}) if on else ("shutdown", {"timeout": math.ceil(timeout)})
        upid = api.post(*status.guest.path, "status", action, data=data)
        task = Task(api, status.guest.node, str(upid))
    for _ in polling(timeout, slowest=api.option("poll_interval")):
        try:
            outcome = task and task.outcome()
            status, done = look()
        except ApiError as error:  # the task goes on while the API is away
            news = str(error)
            continue
        # The cluster's list has to agree too, since the next plan is made from it.
        if done and (status.guest.status == "stopped") != on:
            return
        if not done and outcome not in (None, "OK"):
            raise ServiceError(f"{guest_id} did not {verb}: {outcome}")
    raise ServiceError(f"{guest_id} did not {verb} within {timeout:g} s, and still may: {news}")


def _once_the_node_answers(api: Api, ask: Callable[[], T], timeout: float) -> T:
    """After a reboot a node is listed as online before its API is up."""
    for _ in polling(timeout, slowest=api.option("poll_interval")):
        try:
            return ask()
        except ApiError as error:
            if error.status not in NODE_UNREACHABLE:
                raise
    return ask()


class Migration:
    """One move. It watches the guest and not only the task, which under HA just files a request."""

    def __init__(self, link: Link, resource: Resource, source: str, target: str) -> None:
        self._api, self._reader, self._watcher = link
        self._id, self._source, self._target = resource.id, source, target
        self._storage_changes = storage_changes(resource)
        self._planned_as_stopped = resource.state == "stopped"
        self._task: Task | None = None
        self._task_runs = False
        self._fault: str | None = None
        self._seen_moving = False
        self._was_running = False
        self._has_local_disks = False
        self._news = "Proxmox has not begun the move"

    def run(self, mode: str, timeout: float) -> None:
        self._begin(mode)
        asked = time.monotonic()
        for _ in polling(timeout, slowest=self._api.option("poll_interval")):
            if self._poll():
                return
            begun = self._seen_moving or self._task_runs
            if not begun and time.monotonic() - asked > _SECONDS_TO_BEGIN:
                timeout = _SECONDS_TO_BEGIN
                break
        raise MoveTimeout(
            f"{self._id} has not arrived on {self._target} after {timeout:g} s, "
            f"and still may: {self._news}"
        )

    def _begin(self, mode: str) -> None:
        """Ask for the move, unless an earlier run or a partner's move has done so."""
        try:
            status = self._watcher.look(self._id)
            under_way = status is not None and self._is_moving(status)
        except ApiError as error:
            raise MoveTimeout(f"cannot tell where {self._id} is: {error}") from None
        if status is None:
            raise MoveFailed(_UNLISTED.format(self._id))
        guest, heading = status.guest, status.service.target
        if guest.node not in (self._source, self._target) or heading not in (None, self._target):
            where = f"on its way to {heading}" if heading else f"on {guest.node}"
            raise MoveFailed(f"{self._id} is {where}, which the plan did not expect")
        if guest.node == self._target:
            return
        if mode == "recover":
            raise MoveFailed(
                f"{self._id} is on {self._source}, which is down: "
                "only Proxmox's HA manager can fence a node and recover its guests"
            )
        if under_way:
            self._seen_moving = True
            return
        try:
            self._was_running = self._watcher.is_running(guest)
            self._fault = "; ".join(self._objections(mode)) or None
        except ApiError as error:
            self._fault = str(error)
        if self._fault:
            return  # a partner may just have taken it along; the next look tells
        try:
            self._request(status, mode)
        except ApiError as error:
            self._news = str(error)
            if error.status in _REFUSALS:
                self._fault = str(error)

    def _objections(self, mode: str) -> Iterator[str]:
        if self._planned_as_stopped and self._was_running:
            yield "it has been started, and the move was checked for a stopped guest"
        cluster = self._reader.read([self._id], self._target)
        self._has_local_disks = any(r.local_data for r in cluster.resources if r.id == self._id)
        if partners := taken_along(cluster, self._id, self._target):
            cluster = self._reader.read([partner.id for partner in partners])
        yield from objections(cluster, self._id, self._target, mode, self._storage_changes)

    def _request(self, status: GuestStatus, mode: str) -> None:
        guest = status.guest
        if mode == "relocate" and self._was_running and not guest.is_container:
            if status.ha_state is None:
                raise MoveFailed(
                    f"Proxmox relocates a running VM only under HA: stop {self._id}, or migrate it"
                )
            path = ("cluster", "ha", "resources", self._id, "relocate")
            answer = self._api.post(*path, data={"node": self._target})
            # Version 9 reports success even when it will not act.
            if isinstance(answer, dict) and (blockers := answer.get("blocking-resources")):
                causes = (f"{row.get('cause')} of {row.get('sid')}" for row in rows(blockers))
                self._fault = f"an HA rule blocks it ({', '.join(causes)})"
            return
        data: dict[str, str | int] = {"target": self._target}
        if self._was_running:
            data["restart" if guest.is_container else "online"] = 1
        if self._was_running and not guest.is_container:
            # Proxmox asks for this even where the target has a replica of each disk.
            if self._has_local_disks or self._api.option("copy_local_disks"):
                data["with-local-disks"] = 1
            if self._can_keep_connections(guest):
                data["with-conntrack-state"] = 1
        if changes := ",".join(map(":".join, self._storage_changes.items())):
            data["target-storage" if guest.is_container else "targetstorage"] = changes
        upid = self._api.post(*guest.path, "migrate", data=data)
        self._task, self._task_runs = Task(self._api, guest.node, str(upid)), True

    def _can_keep_connections(self, guest: Guest) -> bool:
        """Whether both nodes can hand the firewall's connections over. Older ones refuse to."""
        target = ("nodes", self._target, "capabilities", "qemu", "migration")
        with contextlib.suppress(ApiError):
            return all(self._api.read(_has_vmstate, *p) for p in (target, (*guest.path, "migrate")))
        return False

    def _poll(self) -> bool:
        """Return True on arrival. While the API is away the move goes on, so we keep asking."""
        try:
            # The task first, so that the status is never older than its outcome.
            self._follow_task()
            status = self._watcher.look(self._id)
            if status is None:
                raise MoveTimeout(f"Proxmox no longer lists {self._id}")
            if self._is_moving(status):
                self._seen_moving, self._news = True, "the move is still under way"
            elif status.guest.node == self._target:
                return not self._task_runs and self._has_settled(status)
            elif not self._task_runs:
                self._check_still_coming(status)
        except ApiError as error:
            self._news = str(error)
        return False

    def _follow_task(self) -> None:
        if self._task is None or not self._task_runs:
            return
        outcome = self._task.outcome()
        if outcome is None:
            self._news = f"task {self._task.upid} is still running"
            return
        self._task_runs, self._news = False, "its task has ended, but the guest has not left"
        if outcome != "OK":
            self._fault = outcome

    def _is_moving(self, status: GuestStatus) -> bool:
        guest = status.guest
        if status.moved_by_ha or guest.lock != "migrate":
            return status.moved_by_ha
        if self._task_runs or (guest.node == self._target and not self._fault):
            return True
        try:
            # A migration that died leaves its lock behind.
            return running_migration(self._api, guest) is not None
        except ApiError as error:
            if error.status not in WITHHELD:
                raise
            return not self._fault

    def _has_settled(self, status: GuestStatus) -> bool:
        expected = status.ha_state == "started" if status.ha_state else self._was_running
        stopped = expected and not self._watcher.is_running(status.guest)
        if status.ha_state == "error" or (stopped and self._fault and not status.ha_state):
            # Not MoveFailed, which would say that it is still on its source.
            cause = self._fault or IN_ERROR
            raise MoveTimeout(f"{self._id} is on {self._target} but does not run: {cause}")
        if stopped:
            self._news = "it is there, but has not started"
        elif self._fault and self._task and not status.ha_state:
            LOG.warning("%s is on %s, in spite of: %r", self._id, self._target, self._fault)
        return not stopped

    def _check_still_coming(self, status: GuestStatus) -> None:
        """Raise if the guest, at rest on another node than the target, is to stay there."""
        node = status.guest.node
        if node != self._source:
            raise MoveTimeout(f"{self._id} went to {node} instead of {self._target}")
        if self._fault:
            raise MoveFailed(f"{self._id} is still on {node}: {self._fault}")
        if status.ha_state == "error":
            raise MoveFailed(f"{self._id} is still on {node}: {IN_ERROR}")
        if self._seen_moving and (status.ha_state or self._task is None):
            undone = ", or HA moved it back" if status.ha_state else ""
            cause = last_migration_failure(self._api, status.guest)
            raise MoveFailed(
                f"{self._id} has settled on {node} again: its migration failed"
                + (f": {cause}" if cause else undone)
            )


def _has_vmstate(answer: object) -> bool:
    return bool(optional(fields.mapping(answer), "has-dbus-vmstate", flag))
