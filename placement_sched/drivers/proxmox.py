"""Move Proxmox guests, and wait until they are there."""

import contextlib
import logging
import threading
import time

from oslo_config import cfg

from placement_sched.conf import option
from placement_sched.drivers.base import BaseDriver, MoveFailed, MoveTimeout
from placement_sched.exceptions import InvalidInput
from placement_sched.model import Cluster, Resource, fields
from placement_sched.proxmox.access import is_api_url
from placement_sched.proxmox.api import WITHHELD, Api, ApiError
from placement_sched.proxmox.inventory import Guest
from placement_sched.proxmox.live import LiveReader
from placement_sched.proxmox.notes import Notes
from placement_sched.proxmox.opts import GROUP, OPTS
from placement_sched.proxmox.tasks import Task, running_migration
from placement_sched.proxmox.watch import Sight, Watch

LOG = logging.getLogger(__name__)

# With any other status, or none, the request may have reached the node all the same.
_REFUSALS = (400, 401, 403, 404, 500, 501, 595)
# The HA manager takes up a request within a round or two of ten seconds, or has dropped it.
_SECONDS_TO_BEGIN = 120.0


class ProxmoxDriver(BaseDriver):
    """Migrates VMs live and restarts containers, through HA where it manages them."""

    opts = OPTS
    opt_group = GROUP

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        self._url: str | None = option(self.conf, "url", GROUP)
        self._notes = Notes()
        self._lock = threading.Lock()
        self._link: tuple[Api, LiveReader, Watch] | None = None

    def use_cluster(self, source: str) -> None:
        if is_api_url(source):
            # Whoever read the cluster from there has had the reader's warnings.
            self._url, self._link, self._notes = source, None, Notes(logging.DEBUG)
        self._require_url()

    def observe(self) -> Cluster:
        return self._connect()[1].read()

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        api, _, watch = self._connect()
        _Move(api, watch, resource.id, source, target).run(mode, self.move_timeout)

    def _require_url(self) -> str:
        if not self._url:
            raise InvalidInput(
                "the proxmox driver needs the API: give the cluster as proxmox://HOST, "
                f"or set url in [{GROUP}]"
            )
        return self._url

    def _connect(self) -> tuple[Api, LiveReader, Watch]:
        with self._lock:
            if self._link is None:
                api = Api(self._require_url(), self.conf)
                self._link = api, LiveReader(api, self._notes), Watch(api)
            return self._link


class _Move:
    """A task's end proves nothing: for an HA guest it only queues a request."""

    def __init__(self, api: Api, watch: Watch, guest_id: str, source: str, target: str) -> None:
        self._api, self._watch = api, watch
        self._id, self._source, self._target = guest_id, source, target
        self._task: Task | None = None
        self._task_runs = False
        self._fault: str | None = None
        self._seen_moving = False
        self._was_running = False
        self._news = "Proxmox has not begun the move"

    def run(self, mode: str, timeout: float) -> None:
        started = time.monotonic()
        self._begin(mode)
        while not self._poll():
            begun = self._seen_moving or self._task_runs
            patience = timeout if begun else min(timeout, _SECONDS_TO_BEGIN)
            left = started + patience - time.monotonic()
            if left <= 0:
                raise MoveTimeout(
                    f"{self._id} has not arrived on {self._target} after {patience:g} s, "
                    f"and still may: {self._news}"
                )
            time.sleep(min(self._api.option("poll_interval"), left))

    def _begin(self, mode: str) -> None:
        """Ask for the move, unless an earlier run or a partner's move has done so."""
        try:
            sight = self._watch.look(self._id)
            under_way = sight is not None and self._is_moving(sight)
        except ApiError as error:
            raise MoveTimeout(f"cannot tell where {self._id} is: {error}") from None
        if sight is None:
            raise MoveFailed(f"Proxmox lists no {self._id}: it is gone, or VM.Audit is missing")
        guest, heading = sight.guest, sight.service.target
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
            self._was_running = self._is_running(guest)
        except ApiError as error:
            self._fault = str(error)  # or a partner has just taken it along; the next look tells
            return
        try:
            self._request(sight, mode)
        except ApiError as error:
            self._news = str(error)
            if error.status in _REFUSALS:
                self._fault = str(error)

    def _request(self, sight: Sight, mode: str) -> None:
        guest = sight.guest
        if mode == "relocate" and self._was_running and not guest.is_container:
            if sight.ha_state is None:
                raise MoveFailed(
                    f"Proxmox relocates a running VM only under HA: stop {self._id}, or migrate it"
                )
            path = ("cluster", "ha", "resources", self._id, "relocate")
            answer = self._api.post(*path, data={"node": self._target})
            # Version 9 reports success even when it will not act.
            if isinstance(answer, dict) and answer.get("blocking-resources"):
                self._fault = "an HA rule blocks it"
            return
        # Only what versions 8 and 9 both take, since an unknown parameter is an error.
        data: dict[str, str | int] = {"target": self._target}
        if self._was_running:
            data["restart" if guest.is_container else "online"] = 1
            if self._api.option("copy_local_disks") and not guest.is_container:
                data["with-local-disks"] = 1
        upid = self._api.post(*guest.path, "migrate", data=data)
        self._task, self._task_runs = Task(self._api, guest.node, str(upid)), True

    def _poll(self) -> bool:
        """True on arrival. While the API is away the move goes on, so we keep asking."""
        try:
            # The task first, so that the sight is never older than its outcome.
            self._follow_task()
            sight = self._watch.look(self._id)
            if sight is None:
                raise MoveTimeout(f"Proxmox no longer lists {self._id}")
            if self._is_moving(sight):
                self._seen_moving, self._news = True, "the move is still under way"
            elif sight.guest.node == self._target:
                return not self._task_runs and self._has_settled(sight)
            elif not self._task_runs:
                self._check_still_coming(sight)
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
            # The outcome is often just "migration aborted"; the log has the cause.
            with contextlib.suppress(ApiError):
                errors = (line.partition("ERROR: ")[2] for line in self._task.log())
                outcome = next(filter(None, errors), outcome)
            self._fault = f"{outcome} (task {self._task.upid})"

    def _is_moving(self, sight: Sight) -> bool:
        guest = sight.guest
        if sight.moved_by_ha or guest.lock != "migrate":
            return sight.moved_by_ha
        if self._task_runs or (guest.node == self._target and not self._fault):
            return True
        try:
            # A migration that died leaves its lock behind.
            return running_migration(self._api, guest) is not None
        except ApiError as error:
            if error.status not in WITHHELD:
                raise
            return not self._fault

    def _is_running(self, guest: Guest) -> bool:
        """The node's own word: the cluster's list lags by up to ten seconds."""
        path = (*guest.path, "status", "current")
        try:
            with self._api.parsing(*path):
                return fields.mapping(self._api.get(*path)).get("status") != "stopped"
        except ApiError as error:
            if error.status not in WITHHELD:
                raise
            return guest.status != "stopped"

    def _has_settled(self, sight: Sight) -> bool:
        expected = sight.ha_state == "started" if sight.ha_state else self._was_running
        stopped = expected and not self._is_running(sight.guest)
        if sight.ha_state == "error" or (stopped and self._fault and not sight.ha_state):
            # Not MoveFailed, which would say that it is still on its source.
            cause = self._fault or "HA has it in the error state"
            raise MoveTimeout(f"{self._id} is on {self._target} but does not run: {cause}")
        if stopped:
            self._news = "it is there, but has not started"
        elif self._fault and self._task and not sight.ha_state:
            LOG.warning("%s is on %s, in spite of: %r", self._id, self._target, self._fault)
        return not stopped

    def _check_still_coming(self, sight: Sight) -> None:
        """Raise if the guest, at rest on another node than the target, is to stay there."""
        node = sight.guest.node
        if node != self._source:
            raise MoveTimeout(f"{self._id} went to {node} instead of {self._target}")
        if self._fault:
            raise MoveFailed(f"{self._id} is still on {node}: {self._fault}")
        if sight.ha_state == "error":
            raise MoveFailed(f"{self._id} is still on {node}: HA has it in the error state")
        if self._seen_moving and (sight.ha_state or self._task is None):
            undone = ", or HA moved it back" if sight.ha_state else ""
            raise MoveFailed(
                f"{self._id} has settled on {node} again: its migration failed{undone}"
            )
