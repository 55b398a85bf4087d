"""Move, stop and start one server, and follow Nova until that is over. Nothing is ever forced."""

import contextlib
import logging
import time

from placement_sched.drivers.base import MoveFailed, MoveTimeout, TargetRefused
from placement_sched.exceptions import ServiceError
from placement_sched.model import Resource
from placement_sched.platforms.openstack.api import Json, Nova
from placement_sched.platforms.openstack.reading import ENDED, HOST, STATE, TASK, is_moving
from placement_sched.platforms.openstack.scheduler_lag import seconds_to_wait
from placement_sched.stores.placement.client import Client
from placement_sched.stores.placement.login import NoAnswer
from placement_sched.support.polling import polling

LOG = logging.getLogger(__name__)

# A server is at rest a little before Nova has closed the records of its move.
_SECONDS_TO_TIDY = 30.0
_KEEPS_STATE = 94  # the last microversion in which a recovered server is started again
_ACTIONS = ("live-migration", "migrate", "evacuate")


class Move:
    """Nova answers 202 to a move that it will refuse, so only the server and the record count."""

    def __init__(
        self, nova: Nova, placement: Client, resource: Resource, source: str, target: str
    ) -> None:
        self._nova, self._placement = nova, placement
        self._resource, self._id, self._source, self._target = resource, resource.id, source, target

    def run(self, mode: str, timeout: float, pause: float, sync_interval: float) -> None:
        self._deadline, self._pause = time.monotonic() + timeout, pause
        server = self._settled()  # an earlier run may have asked already
        if server[HOST] == self._source:
            try:
                self._wait(seconds_to_wait(self._nova, server, self._target, sync_interval))
                before = self._nova.last_migration(self._id)
            except ServiceError as error:
                raise self._failed(error) from None
            lost = self._request(server, mode)
            server = self._settled()
            if server[HOST] == self._source:
                raise self._why_it_stayed(server, before, lost)
        elif server[HOST] != self._target:
            raise MoveFailed(f"{self._id} is on {server[HOST]}, which the plan did not expect")
        self._tidied(None)
        if server[HOST] != self._target or server[STATE] == "error":
            raise MoveTimeout(f"{self._id} is on {server[HOST]}, in the state {server[STATE]}")

    def _wait(self, seconds: float) -> None:
        if seconds > 0:
            LOG.warning(
                "%s waits %.0f s, until Nova's scheduler knows that one of its group has left %s",
                *(self._id, seconds, self._target),
            )
            time.sleep(seconds)
            self._deadline += seconds

    def _request(self, server: Json, mode: str) -> NoAnswer | None:
        """Ask for the move. Return the error if the answer was lost."""
        body: Json = {"migrate": {"host": self._target}}
        version = None
        if server[TASK]:
            raise self._failed(f"Nova is busy with it: {server[TASK]}")
        if mode == "recover":
            if self._resource.local_data is not False:
                raise self._failed("a recovery would give it a fresh disk")
            body = {"evacuate": {"host": self._target}}
            version = min(self._nova.version, _KEEPS_STATE)
        elif server[STATE] != "stopped" and mode == "migrate":
            body = {"os-migrateLive": {"host": self._target, "block_migration": "auto"}}
        try:
            reply = self._nova.send(
                "POST", "servers", self._id, "action", body=body, version=version
            )
        except NoAnswer as error:
            return error
        except ServiceError as error:
            raise self._failed(error) from None
        if reply.status >= 400:
            kind = TargetRefused if self._target in reply.detail else MoveFailed
            raise self._failed(reply.detail or f"Nova answered {reply.status}", kind)
        return None

    def _settled(self) -> Json:
        """Return the server once no move is under way. While the API is away the move goes on."""
        news = "Nova has not been reached"
        for _ in polling(self._deadline - time.monotonic(), slowest=self._pause):
            try:
                if (server := self._nova.server(self._id)) is None:
                    raise MoveFailed(f"Nova no longer has {self._id}")
                if STATE not in server:
                    raise NoAnswer("its cell does not answer")
                if not is_moving(server):
                    return server
                news = f"Nova's task is {server[TASK]}"
                if server[STATE] == "resized" and not server[TASK]:
                    news = self._confirm()
            except NoAnswer as error:
                news = str(error)
            except MoveFailed:
                raise
            except ServiceError as error:
                raise MoveTimeout(f"cannot tell where {self._id} is: {error}") from None
        raise MoveTimeout(f"{self._id} has not arrived on {self._target}, and still may: {news}")

    def _confirm(self) -> str:
        """Confirm this very move, and never a resize or another move. Say how things stand."""
        record = self._nova.last_migration(self._id) or {}
        route = tuple(map(record.get, ("migration_type", "source_compute", "dest_compute")))
        if route != ("migration", self._source, self._target):
            raise MoveFailed(f"{self._id} waits for someone to confirm a resize or another move")
        if record["status"] == "finished":
            reply = self._nova.send(
                "POST", "servers", self._id, "action", body={"confirmResize": None}
            )
            if reply.status >= 400:
                return f"it could not be confirmed: {reply.detail}"
        return "it is being confirmed"

    def _tidied(self, before: Json | None) -> Json | None:
        """Return the move's record, once it is closed and Placement has let go of the other end."""
        record = None
        for _ in polling(_SECONDS_TO_TIDY, slowest=self._pause):
            with contextlib.suppress(ServiceError):
                record = self._nova.last_migration(self._id)
                if record is None or (before and record["uuid"] == before["uuid"]):
                    return None
                held = self._placement.get(f"/allocations/{record['uuid']}") or {}
                if record["status"] in ENDED and not held.get("allocations"):
                    break
        return record

    def _why_it_stayed(self, server: Json, before: Json | None, lost: NoAnswer | None) -> Exception:
        record = self._tidied(before)
        if record is None and lost:
            return MoveTimeout(f"{self._id} may yet move, as Nova's answer was lost: {lost}")
        cause = self._cause() or f"its migration ended as {(record or {}).get('status', 'unknown')}"
        if server[STATE] == "error":
            return self._failed(f"it is now in ERROR: {cause}")
        # The record gets its destination only when the scheduler and that host have agreed.
        if record is None or not record["dest_compute"]:
            return self._failed(f"Nova refused {self._target}: {cause}", TargetRefused)
        return self._failed(f"Nova rolled the move back: {cause}")

    def _cause(self) -> str | None:
        """The error in the server's action log, where Nova writes it last of all."""
        path = ("servers", self._id, "os-instance-actions")
        for _ in polling(_SECONDS_TO_TIDY, slowest=self._pause):
            with contextlib.suppress(ServiceError):
                actions = self._nova.page("instanceActions", *path, limit=5)[0]
                ours = next((each for each in actions if each["action"] in _ACTIONS), None)
                found = ours and self._nova.get(*path, ours["request_id"])
                events = found["instanceAction"].get("events", ()) if found else ()
                if details := [event["details"] for event in events if event.get("details")]:
                    return " ".join(details[-1].split())
                if any(not event["finish_time"] for event in events):
                    continue
            break
        return None

    def _failed(self, cause: object, kind: type[MoveFailed] = MoveFailed) -> MoveFailed:
        return kind(f"{self._id} is still on {self._source}: {cause}")


def set_power(nova: Nova, uuid: str, *, on: bool, timeout: float, pause: float) -> None:
    verb, wanted = ("start", "active") if on else ("stop", "stopped")
    asked = False
    for _ in polling(timeout, slowest=pause):
        with contextlib.suppress(NoAnswer):
            if (server := nova.server(uuid)) is None:
                raise ServiceError(f"cannot {verb} {uuid}: Nova no longer has it")
            if server.get(TASK) or STATE not in server:
                continue
            if server[STATE] == wanted:
                return
            if asked:
                raise ServiceError(f"{uuid} did not {verb}: its state is {server[STATE]}")
            reply = nova.send("POST", "servers", uuid, "action", body={f"os-{verb}": None})
            if reply.status >= 400:
                raise ServiceError(f"cannot {verb} {uuid}: {reply.detail}")
            asked = True
    raise ServiceError(f"{uuid} did not {verb} within {timeout:g} s, and still may")
