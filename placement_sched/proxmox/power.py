"""Shut a guest down or start it, and wait until that has happened."""

import math

from placement_sched.exceptions import ServiceError
from placement_sched.proxmox.api import Api, ApiError
from placement_sched.proxmox.tasks import Task
from placement_sched.proxmox.watch import GuestStatus, GuestWatcher
from placement_sched.support.polling import polling

# The HA states in which a guest stays running, or stays stopped. None is a guest outside HA.
_AT_REST = {True: (None, "started"), False: (None, "stopped", "disabled")}


def set_running(api: Api, watcher: GuestWatcher, guest_id: str, on: bool, timeout: float) -> None:
    """Under HA the task only files a request, so it is the guest that is watched."""
    verb = "start" if on else "shut down"

    def look() -> tuple[GuestStatus, bool]:
        if (status := watcher.look(guest_id)) is None:
            raise ServiceError(f"Proxmox lists no {guest_id}: it is gone, or VM.Audit is missing")
        if status.ha_state == "error":
            raise ServiceError(f"{guest_id} did not {verb}: HA has it in the error state")
        return status, status.ha_state in _AT_REST[on] and watcher.is_running(status.guest) == on

    status, done = look()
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
