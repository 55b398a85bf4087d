"""The steps of one batch, out of service and back. Each may be repeated after a crash."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.execution import bookkeeping
from placement_sched.acting.maintenance.cluster_access import ClusterAccess
from placement_sched.acting.maintenance.hooks import Hook
from placement_sched.acting.maintenance.result import Halt, HostBatch
from placement_sched.acting.maintenance.schedule import DrainPlanner, hazards, way_back
from placement_sched.acting.reconcile import NO_QUORUM, has_quorum
from placement_sched.conf import option
from placement_sched.drivers.opts import APPLY
from placement_sched.model import Resource
from placement_sched.model.naming import caption
from placement_sched.planning import Plan
from placement_sched.support.errors import error_text
from placement_sched.support.wording import listed


@dataclass(frozen=True)
class Hooks:
    run: Hook | None
    health: Hook | None
    close: Hook | None
    reopen: Hook | None


class BatchSteps:
    """Takes one batch through. What it does to the cluster it first writes into the journal."""

    def __init__(
        self, cluster: ClusterAccess, planner: DrainPlanner, hooks: Hooks, batch: HostBatch
    ) -> None:
        self._cluster, self._planner, self._hooks, self._batch = cluster, planner, hooks, batch
        self._journal, self._tell, self._hosts = cluster.journal, cluster.tell, list(batch.hosts)
        self._health_timeout: float = option(cluster.conf, "health_timeout", CONTROL)

    def run(self, *, abort: bool) -> None:
        """With `abort`, run no more commands, and only put back what the batch has changed."""
        cluster, journal = self._cluster, self._journal
        if not journal.batch:
            self._begin()
        cluster.closed = self._hosts
        if not abort and set(journal.ran) != set(self._hosts):
            # After a crash, a command may have taken its host down without our knowing.
            cluster.wait(self._health_timeout, self._down)
            self._close()
            self._drain()
            self._run_commands()
        cluster.wait(self._health_timeout, self._down if abort else self._unhealthy)
        self._reopen()
        self._start_stopped()
        journal.end_batch(self._bring_home())

    def _begin(self) -> None:
        cluster, journal = self._cluster, self._journal
        cluster.wait(option(cluster.conf, "settle_time", CONTROL), self._hazard)
        manager = cluster.scheduler.manager
        journal.batch = self._hosts
        journal.was_closed = [h for h in self._hosts if manager.host(h).state == "maintenance"]
        residents = cluster.residents(self._hosts)
        journal.homes = {r.id: r.host for r in residents if r.host and not r.target}
        cluster.save()

    @property
    def _ours_to_close(self) -> list[str]:
        """A host that was found in maintenance is left so."""
        return [host for host in self._hosts if host not in self._journal.was_closed]

    def _hazard(self) -> str | None:
        cluster = self._cluster
        found = cluster.session.read(lambda: list(hazards(cluster.state, self._hosts)))
        return "; ".join(found) or None

    def _down(self) -> str | None:
        cluster = self._cluster
        for host in self._hosts:
            if (state := cluster.host_state(host)) not in ("online", "maintenance"):
                return f"{host} is not back: its state is {state}"
        if not cluster.session.read(has_quorum, cluster.state):
            return NO_QUORUM
        return None

    def _unhealthy(self) -> str | None:
        if (down := self._down()) or self._hooks.health is None:
            return down
        try:
            for host in self._hosts:
                self._hooks.health(host)
        except Halt as halt:
            return str(halt)
        return None

    def _close(self) -> None:
        cluster, hosts = self._cluster, self._ours_to_close
        self._tell(f"{listed(self._hosts)}: closing")
        cluster.save()
        if self._hooks.close is None or not hosts:
            return
        # Once told, the cluster's own manager would try again and again to move these.
        foreseen = filter(None, map(cluster.recorded, self._batch.stopped))
        self._stop(resource for resource in foreseen if resource.ha)
        for host in hosts:
            self._hooks.close(host)
        cluster.let_manager_act(hosts)

    def _drain(self) -> None:
        cluster, journal = self._cluster, self._journal

        def plan() -> Plan:
            now = self._planner.batch(
                cluster.scheduler, self._hosts, self._ours_to_close, journal.stopped
            )
            if now.status == "blocked":
                raise Halt(now.reason)
            self._check_foreseen(now.stopped)
            waves = Plan("complete", now.moves).waves
            journal.route += map(list, waves)
            journal.homes = {m.resource: m.source for w in waves[::-1] for m in w} | journal.homes
            cluster.save()
            return Plan("complete", now.moves)

        self._tell(f"{listed(self._hosts)}: draining")
        cluster.carry_out(plan)
        cluster.wait(option(cluster.conf, "move_timeout", APPLY), self._locks)
        # Something may have been started or placed there meanwhile.
        if any(resource.id not in self._batch.stopped for resource in self._running()):
            cluster.carry_out(plan)
        self._check_foreseen(resource.id for resource in self._running())
        self._stop(self._running())

    def _check_foreseen(self, stranded: Iterable[str]) -> None:
        if unforeseen := sorted(set(stranded) - set(self._batch.stopped)):
            raise Halt(f"{listed(unforeseen)} cannot leave, which the schedule did not foresee")

    def _running(self) -> list[Resource]:
        return [r for r in self._cluster.residents(self._hosts) if r.state != "stopped" or r.target]

    def _locks(self) -> str | None:
        """A backup of a stopped resource needs its host too."""
        for resource in self._cluster.residents(self._hosts):
            if lock := self._cluster.lock_on(resource):
                return f"{caption(resource)} is {lock}"
        return None

    def _stop(self, resources: Iterable[Resource]) -> None:
        cluster = self._cluster
        for resource in [resource for resource in resources if resource.state != "stopped"]:
            cluster.wait(option(cluster.conf, "move_timeout", APPLY), partial(self._lock, resource))
            self._journal.stopped = list(dict.fromkeys([*self._journal.stopped, resource.id]))
            cluster.save()
            self._switch(resource, "stop", "stopped")

    def _lock(self, resource: Resource) -> str | None:
        return (lock := self._cluster.lock_on(resource)) and f"{caption(resource)} is {lock}"

    def _switch(self, resource: Resource, verb: str, state: str) -> None:
        """Have the driver stop or start a resource, and record that."""
        cluster = self._cluster
        try:
            getattr(cluster.driver, verb)(resource)
        except Exception as error:
            raise Halt(f"{caption(resource)} did not {verb}: {error_text(error)}") from error
        cluster.scheduler.manager.update_resource(resource.id, state=state)
        cluster.save()
        self._tell(f"{caption(resource)}: {state}")

    def _run_commands(self) -> None:
        cluster, journal, writing = self._cluster, self._journal, threading.Lock()

        def not_ready() -> str | None:
            if running := self._running():
                return f"{listed(map(caption, running))} still runs on {listed(self._hosts)}"
            return self._hazard() or self._locks()

        def run(hook: Callable[[str], None], host: str) -> None:
            hook(host)
            with writing:
                journal.ran.append(host)
                journal.write()

        # The last look: a source may lag behind a shutdown, and another host may have died.
        cluster.wait(option(cluster.conf, "settle_time", CONTROL), not_ready)
        hosts = [host for host in self._hosts if host not in journal.ran]
        self._tell(f"{listed(hosts)}: running the command")
        assert self._hooks.run is not None
        # Leaving the block waits for every command, also after a failure or Ctrl-C.
        with ThreadPoolExecutor(len(hosts), "maintain") as pool:
            for future in [pool.submit(run, self._hooks.run, host) for host in hosts]:
                future.result()

    def _reopen(self) -> None:
        cluster, hosts = self._cluster, self._ours_to_close
        self._tell(f"{listed(self._hosts)}: reopening")
        if self._hooks.reopen is not None:
            for host in hosts:
                self._hooks.reopen(host)

        def still_closed() -> str | None:
            closed = [host for host in hosts if cluster.host_state(host) != "online"]
            return f"the cluster does not show {listed(closed)} as online" if closed else None

        if cluster.observes:
            cluster.wait(self._health_timeout, still_closed)
        cluster.closed = []
        cluster.session.write(bookkeeping.switch, cluster.state, hosts, "maintenance", "online")
        cluster.save()

    def _start_stopped(self) -> None:
        for resource in filter(None, map(self._cluster.recorded, self._journal.stopped)):
            self._switch(resource, "start", "running")

    def _bring_home(self) -> list[str]:
        """Return the resources that could not go home."""
        cluster, journal = self._cluster, self._journal

        def hosts_of(ids: Iterable[str]) -> dict[str, str | None]:
            return {r.id: r.host for r in filter(None, map(cluster.recorded, ids))}

        def undo_last_wave() -> Plan:
            now = hosts_of(move.resource for move in journal.route[-1])
            made = (m for m in journal.route[-1] if now.get(m.resource) == m.target)
            return way_back(cluster.scheduler, ((m.resource, m.source) for m in made))

        def away() -> dict[str, str]:
            now = hosts_of(journal.homes)
            return {key: home for key, home in journal.homes.items() if now.get(key, home) != home}

        self._tell(f"{listed(self._hosts)}: bringing resources home")
        while journal.route:
            cluster.carry_out(undo_last_wave)
            journal.route.pop()
            cluster.save()
        # These were moved by the cluster's own manager, or found their way back closed.
        cluster.carry_out(lambda: way_back(cluster.scheduler, away().items()))
        cluster.save()
        return [key for key, home in away().items() if home not in journal.was_closed]
