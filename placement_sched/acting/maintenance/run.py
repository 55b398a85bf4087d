"""A whole maintenance: its schedule, then each batch in turn."""

import dataclasses
import logging
from collections.abc import Callable, Iterable

from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.execution.apply import check_driver
from placement_sched.acting.execution.wave import Mover
from placement_sched.acting.lock import ActingLock, CallLock, objection_of
from placement_sched.acting.lookout import Lookout
from placement_sched.acting.maintenance.cluster_access import ClusterAccess
from placement_sched.acting.maintenance.hooks import Hook, HookLike
from placement_sched.acting.maintenance.journal import Journal
from placement_sched.acting.maintenance.result import Halt, HostBatch, MaintenanceResult
from placement_sched.acting.maintenance.schedule import DrainPlanner
from placement_sched.acting.maintenance.steps import BatchSteps, Hooks
from placement_sched.acting.record import SharedRecord
from placement_sched.cluster import transitions
from placement_sched.conf import option
from placement_sched.drivers import BaseDriver
from placement_sched.drivers.command import CommandDriver
from placement_sched.drivers.opts import APPLY
from placement_sched.exceptions import InvalidInput, PlacementError
from placement_sched.model import fields
from placement_sched.model.value import plain
from placement_sched.planning.problem.restrictions import Restrictions
from placement_sched.scheduling.scheduler import Scheduler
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
    survive: int = 0,
    by: str | None = None,
    journal: StrPath | None = None,
    abort: bool = False,
    on_step: Callable[[str], object] | None = None,
) -> MaintenanceResult:
    """Close each host, drain it, call `run`, wait for `health`, reopen it and refill it.

    Without `execute` it only returns the schedule. It halts at the first failure, and the result
    says so. With a `journal` file, the same call then goes on from there, also after a crash.
    With `survive`, the other hosts must survive that further loss while each batch is down.
    It raises `Refused` if another process holds the acting lock of the manager's store.
    """
    maintenance = MaintenanceRun(
        scheduler,
        driver,
        hosts,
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
    """One run. `checkpoint` is called whenever the state has changed."""

    def __init__(
        self,
        scheduler: Scheduler,
        driver: object,
        hosts: Iterable[str],
        hooks: dict[str, HookLike | None],
        *,
        execute: bool,
        batch: int,
        restarts: bool,
        stop_stranded: bool,
        survive: int,
        by: str | None,
        journal: StrPath | None,
        abort: bool,
        on_step: Callable[[str], object] | None,
        checkpoint: Callable[[], object] = lambda: None,
    ) -> None:
        manager = fields.expect(scheduler, Scheduler).manager
        check_driver(driver, needed=execute)
        given = [hosts] if isinstance(hosts, str) else hosts
        names = fields.argument("hosts", lambda each: fields.each(fields.name, each), given)
        self._hosts = list(dict.fromkeys(manager.host(name).name for name in names))
        if not self._hosts:
            raise InvalidInput("hosts: name at least one")
        if (hooks["close"] is None) != (hooks["reopen"] is None):
            raise InvalidInput("close and reopen go together: give both, or neither")
        if execute and not abort and hooks["run"] is None:
            raise InvalidInput("run: name the command to run on each host")
        timeouts = {name: option(manager.conf, "run_timeout", CONTROL) for name in hooks}
        timeouts["health"] = option(manager.conf, "health_timeout", CONTROL)
        self._hooks = Hooks(
            **{
                name: None if hook is None else Hook(name, hook, self._hosts, timeouts[name])
                for name, hook in hooks.items()
            }
        )
        self._most: int = fields.argument("batch", fields.integer(1), batch)
        asked = Restrictions.parse(scheduler.manager.session.state, (), restarts, survive, by)
        closes = hooks["close"] is not None
        self._planner = DrainPlanner(closes, asked.restarts, stop_stranded, asked.survive, asked.by)
        # A dry run looks at the cluster too, and must not record even that.
        self._scheduler = scheduler if execute else scheduler.fork()
        self._driver, self._execute, self._abort, self._path = driver, execute, abort, journal
        self._on_step, self._checkpoint = on_step, checkpoint
        self._batches: list[HostBatch] = []
        self._away: list[str] = []
        self._status, self._reason = "interrupted", "interrupted"

    def result(self) -> MaintenanceResult:
        """Return how things stand, also after Ctrl-C."""
        batches, away = tuple(self._batches), tuple(self._away)
        return MaintenanceResult(self._status, self._reason, batches, away, not self._execute)

    def run(self, lock: ActingLock | None = None) -> MaintenanceResult:
        journal = self._open_journal()
        manager = self._scheduler.manager
        lookout = Lookout(manager, self._driver, SharedRecord(manager, None, self._driver))
        cluster = ClusterAccess(
            self._scheduler, lookout, journal, self._tell, self._checkpoint, objection_of(lock)
        )
        try:
            self._run(cluster, journal)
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
            self._on_step(line)

    def _open_journal(self) -> Journal:
        journal = Journal.read(self._path)
        if journal is None:
            if self._abort:
                raise InvalidInput("abort: there is no journal of an unfinished maintenance")
            if self._execute and self._path is not None:
                check_writable(self._path)
            return Journal(
                self._path,
                plain(self._scheduler.manager.session.state.clock.now().replace(microsecond=0)),
                self._hosts,
            )
        if set(journal.hosts) != set(self._hosts):
            raise InvalidInput(
                f"{self._path}: a maintenance of {listed(journal.hosts)}, begun at "
                f"{journal.began}, is unfinished; name the same hosts to go on, or to abort it"
            )
        self._tell(f"going on with the maintenance begun at {journal.began}")
        return journal

    def _run(self, cluster: ClusterAccess, journal: Journal) -> None:
        cluster.look()
        if not cluster.observes and cluster.session.store is None:
            cluster.session.write(self._restore_places, journal)
            cluster.look()
        self._batches = self._schedule(journal)
        self._away = journal.away
        # A batch under way is finished first, whatever stands in the way of later ones.
        if not journal.batch and (obstacle := self._obstacle()):
            self._status, self._reason = "blocked", obstacle
            return
        if not self._execute:
            obstacle = self._obstacle()
            self._status, self._reason = ("blocked", obstacle) if obstacle else ("complete", "")
            return
        if journal.stopped or any(
            batch.stopped for batch in self._batches if batch.status == "ready"
        ):
            self._check_can_stop()
        for number, batch in enumerate(self._batches):
            if batch.status == "done":
                continue
            if not journal.batch and journal.done:
                batch = self._reconsidered(batch)
            self._batches[number] = dataclasses.replace(batch, status="halted")
            BatchSteps(cluster, self._planner, self._hooks, batch).run(abort=self._abort)
            self._batches[number] = dataclasses.replace(batch, status="done", reason="")
            self._tell(f"{listed(batch.hosts)}: {'put back' if self._abort else 'done'}")
        journal.remove()
        self._status, self._reason = "complete", ""
        if journal.away:
            self._status, self._reason = "partial", f"{listed(journal.away)} could not go home"

    def _obstacle(self) -> str:
        blocked = (f"{listed(b.hosts)}: {b.reason}" for b in self._batches if b.status == "blocked")
        return next(blocked, "")

    def _reconsidered(self, batch: HostBatch) -> HostBatch:
        """Halt before a host is closed if it cannot be drained any more."""
        [now, *split] = self._planner.schedule(self._scheduler, batch.hosts, len(batch.hosts))
        if now.status == "blocked" or split or not set(now.stopped) <= set(batch.stopped):
            cause = now.reason or "the cluster has changed, and the schedule no longer holds"
            raise Halt(f"{listed(batch.hosts)}: {cause}")
        return now

    def _restore_places(self, journal: Journal) -> None:
        """A cluster file does not show what an earlier run moved or stopped."""
        state = self._scheduler.manager.session.state
        for key, (host, *target) in journal.places.items():
            if (resource := state.resources.get(key)) and {host, *target} <= set(
                state.ledger.accounts
            ):
                resource = transitions.abort(resource)
                if resource.host != host:
                    resource = transitions.arrive(state, resource, host)
                state.put("resource", key, resource)
                if target:
                    moving = transitions.begin(state, resource, target[0], planned=True)
                    state.put("resource", key, moving)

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
            current = self._planner.batch(restored, journal.batch, ours)
            stopped = dict.fromkeys(
                [*journal.stopped, *current.stopped * (current.status == "ready")]
            )
            batches.append(
                dataclasses.replace(current, stopped=tuple(stopped), status="halted", reason="")
            )
        rest = [host for host in self._hosts if host not in (*journal.done, *journal.batch)]
        return batches + self._planner.schedule(restored, rest, self._most)

    def _check_can_stop(self) -> None:
        driver, conf = self._driver, self._scheduler.manager.conf
        for verb in ("stop", "start"):
            if getattr(type(driver), verb, None) in (None, getattr(BaseDriver, verb)):
                raise InvalidInput(f"{type(driver).__name__} cannot {verb} resources")
            if isinstance(driver, CommandDriver) and not option(conf, f"{verb}_command", APPLY):
                raise InvalidInput(
                    f"to {verb} resources, set {verb}_command in [placement_sched_apply]"
                )
