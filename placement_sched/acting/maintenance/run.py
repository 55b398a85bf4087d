"""A whole maintenance: its schedule, then each batch in turn."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from placement_sched.acting.alerts import HALTED, Alerts, halted
from placement_sched.acting.execution.wave import Mover
from placement_sched.acting.lock import ActingLock, CallLock, objection_of
from placement_sched.acting.lookout import Lookout
from placement_sched.acting.maintenance.cluster_access import ClusterAccess
from placement_sched.acting.maintenance.drain import DrainPlanner
from placement_sched.acting.maintenance.hooks import HookLike, Hooks
from placement_sched.acting.maintenance.journal import Journal, default_path, enter_as_only_journal
from placement_sched.acting.maintenance.result import Halt, HostBatch, MaintenanceResult
from placement_sched.acting.maintenance.schedule import schedule
from placement_sched.acting.maintenance.steps import BatchSteps
from placement_sched.acting.record import SharedRecord
from placement_sched.cluster import transitions
from placement_sched.drivers import calls
from placement_sched.exceptions import InvalidInput, PlacementError
from placement_sched.model import Cluster, fields
from placement_sched.model.value import plain
from placement_sched.planning.problem.restrictions import Restrictions, names
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.callbacks import finished
from placement_sched.support.errors import error_text
from placement_sched.support.textfile import StrPath, check_writable
from placement_sched.support.wording import listed

LOG = logging.getLogger(__name__)


def maintain(
    scheduler: Scheduler,
    driver: Mover | None,
    hosts: Iterable[str],
    run: HookLike | None = None,
    *,
    execute: bool = False,
    health: HookLike | None = None,
    close: HookLike | None = None,
    reopen: HookLike | None = None,
    batch: int = 1,
    restarts: bool = True,
    stop_stranded: bool = False,
    survive: int | None = None,
    by: str | None = None,
    journal: StrPath | None = None,
    abort: bool = False,
    on_step: Callable[[str], object] | None = None,
) -> MaintenanceResult:
    """Close each host, drain it, call `run`, wait for `health`, reopen it and refill it.

    Without `execute` it only returns the schedule. It halts at the first failure, and the result
    says so. With a `journal` file, the same call then goes on from there, also after a crash.
    With `survive`, the other hosts must survive that further loss while each batch is down.
    A `run` that is a command needs `health`; a function may instead do its own waiting.
    It raises `Refused` if someone else holds the acting lock of the store or the cluster.
    """
    maintenance = MaintenanceRun(
        scheduler,
        driver,
        fields.argument("hosts", names, hosts),
        {"run": run, "health": health, "close": close, "reopen": reopen},
        execute=execute,
        batch=batch,
        restarts=restarts,
        stop_stranded=stop_stranded,
        survive=survive,
        by=by,
        journal=journal,
        abort=abort,
        on_step=on_step,
    )
    if not execute:
        return maintenance.run()
    with CallLock(scheduler.manager, driver) as lock:
        return maintenance.run(lock)


class MaintenanceRun:
    """One run, of these `hosts`; with None, of all that are up.

    `checkpoint` is called whenever the state has changed. `source` is the cluster's path or URL.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        driver: object,
        hosts: Iterable[str] | None,
        hooks: dict[str, HookLike | None],
        *,
        execute: bool,
        batch: int,
        restarts: bool,
        stop_stranded: bool,
        survive: int | None,
        by: str | None,
        journal: StrPath | None,
        abort: bool,
        on_step: Callable[[str], object] | None,
        checkpoint: Callable[[], object] = lambda: None,
        source: str | None = None,
    ) -> None:
        manager = fields.expect(scheduler, Scheduler).manager
        calls.expect_driver(driver, to_move=execute)
        self._takes_all = hosts is None
        given = sorted(host.name for host in manager.hosts()) if hosts is None else hosts
        self._hosts = list(dict.fromkeys(manager.host(name).name for name in given))
        if not self._hosts:
            raise InvalidInput("hosts: name at least one")
        self._hooks = Hooks(hooks, driver, self._hosts, manager.conf)
        if execute and not abort and hooks["run"] is None:
            raise InvalidInput("run: name the command to run on each host")
        if execute and not abort and isinstance(hooks["run"], str) and hooks["health"] is None:
            raise InvalidInput(
                "health: name a command that fails until the host is ready again, or a host that "
                "is about to reboot would be refilled; if there is nothing to wait for, give "
                "--health true"
            )
        self._most: int = fields.argument("batch", fields.integer(1), batch)
        asked = Restrictions.parse(manager.session.state, (), restarts, survive, by)
        closes, survive = self._hooks.close is not None, asked.survive if asked.hard else None
        self._planner = DrainPlanner(
            driver, closes, asked.restarts, stop_stranded, survive, asked.by
        )
        self._source = source or manager.session.url
        # A dry run looks at the cluster too, and must not record even that.
        self._scheduler = scheduler if execute else scheduler.fork()
        self._driver, self._execute, self._abort, self._path = driver, execute, abort, journal
        self._on_step, self._checkpoint = on_step, checkpoint
        self._record = SharedRecord(self._scheduler.manager, self._source, driver)
        self._batches: list[HostBatch] = []
        self._left_out: list[str] = []
        self._away: list[str] = []
        self._status, self._reason = "interrupted", "interrupted"

    def result(self) -> MaintenanceResult:
        """Return how things stand, also after Ctrl-C."""
        lists = tuple(self._batches), tuple(self._away)
        dry_run, left_out = not self._execute, tuple(self._left_out)
        return MaintenanceResult(self._status, self._reason, *lists, dry_run, left_out)

    def snapshot(self) -> Cluster:
        """Return the cluster without other actors' claims."""
        return self._record.without_claims(self._scheduler.manager.snapshot())

    def run(self, lock: ActingLock | None = None) -> MaintenanceResult:
        if not self._execute:
            return self._attempt(lock)
        conf = self._scheduler.manager.conf
        with contextlib.closing(Alerts(conf, self._source or "", self._record)) as alerts:
            try:
                return self._attempt(lock)
            finally:
                if stuck := [h for b in self._batches if b.status == "halted" for h in b.hosts]:
                    alerts.report(HALTED, halted(stuck, self._reason))
                elif self._status in ("complete", "partial"):
                    alerts.report(HALTED, {})
                elif self._batches:
                    alerts.report(HALTED, halted((), self._reason))

    def _attempt(self, lock: ActingLock | None) -> MaintenanceResult:
        try:
            with self._record:
                journal = self._open_journal()
                lookout = Lookout(self._scheduler.manager, self._driver, self._record)
                # A closure that an abandoned run has left in the record is ours to take over.
                lookout.own_hosts, lookout.maintains = self._hosts, True
                callbacks = self._tell, self._checkpoint, objection_of(lock)
                self._run(
                    ClusterAccess(self._scheduler, lookout, self._planner, journal, *callbacks)
                )
        except InvalidInput as error:
            self._status, self._reason = "failed", str(error)
            raise
        except (Halt, PlacementError) as error:
            self._status = "failed"
            self._reason = str(error) if isinstance(error, Halt) else error_text(error)
        return self.result()

    def _tell(self, line: str) -> None:
        LOG.info("%s", line)
        if self._on_step is not None:
            finished(self._on_step(line), "on_step")

    def _open_journal(self) -> Journal:
        if self._execute:
            self._hooks.stem = self._keepers_stem()
        if (journal := Journal.read(self._path)) is None:
            if self._execute and self._path is not None:
                check_writable(self._path)
                if self._hooks.stem is not None:
                    enter_as_only_journal(Path(self._path), self._hooks.stem)
            now = self._scheduler.manager.session.state.clock.now()
            journal = Journal(self._path, plain(now.replace(microsecond=0)), self._hosts)
            if self._abort:
                journal.batch = [name for name in self._record.closed() if name in self._hosts]
                if not journal.batch:
                    raise InvalidInput("abort: there is no journal of an unfinished maintenance")
            return journal
        if self._takes_all and {*journal.hosts, *journal.left_out} == set(self._hosts):
            self._hosts, self._left_out = journal.hosts, journal.left_out
        if set(journal.hosts) != set(self._hosts):
            raise InvalidInput(
                f"{self._path}: a maintenance of {listed(journal.hosts)}, begun at "
                f"{journal.began}, is unfinished; name the same hosts to go on, or to abort it"
            )
        self._tell(f"going on with the maintenance begun at {journal.began}")
        return journal

    def _is_up(self, name: str) -> bool:
        return self._scheduler.manager.host(name).state in ("online", "maintenance")

    def _keepers_stem(self) -> Path | None:
        """Return a place that a later run finds, whichever journal it is given."""
        if self._source is not None:
            with contextlib.suppress(InvalidInput):
                return default_path(self._source, self._driver, create=True)
        return None if self._path is None else Path(self._path)

    def _run(self, cluster: ClusterAccess) -> None:
        journal = cluster.journal
        cluster.first_look()
        is_new = not journal.batch and not journal.done
        if is_new and self._takes_all and any(map(self._is_up, self._hosts)):
            self._left_out = journal.left_out = [h for h in self._hosts if not self._is_up(h)]
            self._hosts = journal.hosts = list(filter(self._is_up, self._hosts))
        self._batches, self._away = self._schedule(journal), journal.away
        # Later on, such an obstacle is the passing effect of the last batch, and is waited for.
        for number, batch in enumerate(self._batches if is_new else ()):
            if batch.status == "ready" and (why := self._planner.obstacles(batch.hosts)):
                self._batches[number] = dataclasses.replace(batch, status="blocked", reason=why)
        blocked = (f"{listed(b.hosts)}: {b.reason}" for b in self._batches if b.status == "blocked")
        # A batch under way is finished first, whatever stands in the way of later ones.
        if (obstacle := next(blocked, "")) and not (journal.batch and self._execute):
            self._status, self._reason = "blocked", obstacle
            return
        if self._execute:
            self._take_batches(cluster)
        self._status, self._reason = "complete", ""
        if self._execute and journal.away:
            self._status, self._reason = "partial", f"{listed(journal.away)} could not go home"
            if any(each.state == "stopped" for each in cluster.recorded(journal.away)):
                self._reason += ", or start again there"

    def _take_batches(self, cluster: ClusterAccess) -> None:
        journal = cluster.journal
        if journal.stopped or any(b.stopped for b in self._batches if b.status == "ready"):
            self._check_can_stop()
        for number, batch in enumerate(self._batches):
            if batch.status == "done":
                continue
            steps = BatchSteps(cluster, self._hooks, batch)
            try:
                steps.run(abort=self._abort)
            finally:
                if journal.batch:
                    self._batches[number] = dataclasses.replace(steps.batch, status="halted")
            self._batches[number] = dataclasses.replace(steps.batch, status="done", reason="")
            self._tell(f"{listed(batch.hosts)}: {'put back' if self._abort else 'done'}")
        journal.remove()

    def _schedule(self, journal: Journal) -> list[HostBatch]:
        """Return what is done, what is under way, and the rest as it will be after that."""
        batches = [HostBatch((host,), status="done") for host in journal.done]
        if self._abort:
            return [*batches, HostBatch(tuple(journal.batch))] if journal.batch else batches
        restored = self._scheduler.fork()
        state = restored.manager.session.state
        for name in journal.batch:
            was = "maintenance" if name in journal.was_closed else "online"
            state.put("host", name, state.host(name).replaced(state=was))
        for key, home in journal.homes.items():
            if resource := state.resources.get(key):
                state.put(
                    "resource", key, transitions.arrive(state, transitions.abort(resource), home)
                )
        for resource in filter(None, map(state.resources.get, journal.stopped)):
            state.put("resource", resource.id, resource.replaced(state=None))
        if journal.batch:
            ours = set(journal.batch) - set(journal.was_closed)
            current = self._planner.drain(restored, journal.batch, ours).batch
            stopped = dict.fromkeys(
                [*journal.stopped, *current.stopped * (current.status == "ready")]
            )
            batches.append(
                dataclasses.replace(current, stopped=tuple(stopped), status="halted", reason="")
            )
        rest = [host for host in self._hosts if host not in (*journal.done, *journal.batch)]
        return batches + schedule(self._planner, restored, rest, self._most)

    def _check_can_stop(self) -> None:
        for verb in ("stop", "start"):
            if not calls.implements(self._driver, verb):
                raise InvalidInput(
                    f"{type(self._driver).__name__} cannot {verb} resources; the command driver "
                    f"needs {verb}_command in [placement_sched_apply] for that"
                )
