"""The steps of one batch, out of service and back. Each may be repeated after a crash."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from placement_sched.acting.claims import is_claim
from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.execution import bookkeeping
from placement_sched.acting.maintenance.cluster_access import ClusterAccess
from placement_sched.acting.maintenance.drain import hazards, lack_of_room, restart_obstacle
from placement_sched.acting.maintenance.hooks import Hooks
from placement_sched.acting.maintenance.result import Halt, HostBatch
from placement_sched.acting.reconcile import NO_QUORUM, doubts_about, has_quorum
from placement_sched.cluster.rules.budgets import over_budget
from placement_sched.conf import option
from placement_sched.drivers import calls
from placement_sched.model import Resource
from placement_sched.model.naming import caption
from placement_sched.planning import Plan
from placement_sched.support.errors import error_text
from placement_sched.support.wording import listed


class BatchSteps:
    """Takes one batch through. What it does to the cluster it first writes into the journal."""

    def __init__(self, cluster: ClusterAccess, hooks: Hooks, batch: HostBatch) -> None:
        self._cluster, self._planner, self._hooks = cluster, cluster.planner, hooks
        self._journal, self._tell, self._hosts = cluster.journal, cluster.tell, list(batch.hosts)
        self._keepers = {host: keeper for host in batch.hosts if (keeper := hooks.keeper(host))}
        # As it was foreseen last. Only its `stopped` resources may be stopped.
        self.batch = batch

    def run(self, *, abort: bool) -> None:
        """With `abort`, run no more commands, and only put back what the batch has changed."""
        cluster, journal = self._cluster, self._journal
        self._await_earlier_commands()
        if not journal.batch:
            self._begin()
        cluster.closed = self._hosts
        cluster.lookout.record.close_hosts(self._hosts)
        if not abort and set(journal.ran) != set(self._hosts):
            # After a crash, a command may have taken its host down without our knowing.
            cluster.wait(cluster.health_timeout, self._down)
            self._empty()
            self._run_commands()
        if abort:
            self._await_late_reboot()
        cluster.wait(cluster.health_timeout, self._down if abort else self._unhealthy)
        self._reopen()
        if self._hidden():
            cluster.wait(cluster.settle_time, self._hidden)
        self._start_stopped(abort=abort)
        away = self._bring_home()
        # Only now, or new claims could take the room of those who return.
        cluster.lookout.record.reopen_hosts(self._hosts)
        journal.end_batch(away)
        for keeper in self._keepers.values():
            keeper.forget()

    def _await_earlier_commands(self) -> None:
        """A command outlives a run that was killed, and may yet reboot its host."""
        journal = self._journal
        seconds = option(self._cluster.scheduler.manager.conf, "run_timeout", CONTROL)
        # Without a journal, any host may be the one that such a run was working on.
        for host in self._hosts if journal.batch or journal.done else journal.hosts:
            if (keeper := self._hooks.keeper(host)) and not keeper.is_free():
                why = f"a command of an earlier run is still running for {host}"
                self._tell(f"waiting: {why}")
                if not keeper.is_free(seconds):
                    raise Halt(f"{why}, after {seconds:g} s of waiting")
        for host, keeper in self._keepers.items():
            if not journal.batch:
                keeper.forget()
            elif keeper.ending()[0] == 0 and host not in journal.ran:
                journal.ran.append(host)

    def _await_late_reboot(self) -> None:
        """An abort does not insist on health, but a command may have left a reboot pending."""
        cluster = self._cluster
        endings = (keeper.ending() for keeper in self._keepers.values())
        # From 124 on, a code says that the command was cut off, and not that it gave up.
        ended = max((at for code, at in endings if not code or code >= 124), default=0)
        if self._hooks.health:
            cluster.outwait(cluster.settle_time, self._unhealthy)
        elif (left := ended + cluster.settle_time - time.time()) > 0:
            pending = f"{listed(self._hosts)} may be about to reboot"
            cluster.outwait(min(left, cluster.settle_time), lambda: pending)

    def _begin(self) -> None:
        cluster, journal, manager = self._cluster, self._journal, self._cluster.scheduler.manager
        self._await_clearance(self._hazard)
        online = [host for host in self._hosts if manager.host(host).state == "online"]
        now = self._planner.drain(cluster.scheduler, self._hosts, online).batch
        if now.status == "blocked" or not set(now.stopped) <= set(self.batch.stopped):
            cause = now.reason or "the cluster has changed, and the schedule no longer holds"
            raise Halt(f"{listed(self._hosts)}: {cause}")
        self.batch, journal.batch = now, self._hosts
        journal.was_closed = [host for host in self._hosts if host not in online]
        journal.homes = {
            r.id: r.host
            for r in cluster.residents(self._hosts)
            if r.host and not r.target and not is_claim(r)
        }
        cluster.save()
        for loss in now.becomes_fatal[:1]:
            self._tell(f"while {listed(self._hosts)} is down, {loss}")

    def _await_clearance(self, obstacle: Callable[[], str | None]) -> None:
        """Wait for the platform, as for storage to recover; and briefly for anything else."""
        cluster, platform = self._cluster, partial(self._planner.obstacles, self._hosts)
        if calls.implements(cluster.driver, "obstacles_to_downtime"):
            cluster.wait(cluster.health_timeout, platform)
        cluster.wait(cluster.settle_time, lambda: obstacle() or platform())

    @property
    def _ours_to_close(self) -> list[str]:
        """A host that was found in maintenance is left so."""
        return [host for host in self._hosts if host not in self._journal.was_closed]

    def _hazard(self) -> str | None:
        state = self._cluster.state
        found = self._cluster.session.read(
            lambda: [*doubts_about(state), *hazards(state, self._hosts)]
        )
        return "; ".join(dict.fromkeys(found)) or None

    def _down(self) -> str | None:
        cluster = self._cluster
        for host in self._hosts:
            if (state := cluster.host_state(host)) not in ("online", "maintenance"):
                return f"{host} is not back: its state is {state}"
            if not calls.ask(cluster.driver, "host_answers", host):
                return f"{host} is not back: it does not answer yet"
        return None if cluster.session.read(has_quorum, cluster.state) else NO_QUORUM

    def _unhealthy(self) -> str | None:
        if (down := self._down()) or self._hooks.health is None:
            return down
        try:
            for host in self._hosts:
                self._hooks.health(host)
        except Halt as halt:
            return str(halt)
        return None

    def _empty(self) -> None:
        cluster, close = self._cluster, self._hooks.close
        still_open = self._ours_to_close
        self._tell(f"{listed(self._hosts)}: closing")
        cluster.save()
        cluster.wait(cluster.move_timeout, self._claims)
        if close is not None and still_open:
            has_manager = cluster.session.read(self._planner.moves_first, cluster.state)
            untold = [host for host in still_open if cluster.host_state(host) == "online"]
            stranded = self._drain(untold) if has_manager and untold else self.batch.stopped
            # A command may set off a manager that we know nothing of.
            if is_managed := has_manager or not self._hooks.driver_closes:
                # Once told, it would try again and again to move these.
                self._stop(resource for resource in cluster.recorded(stranded) if resource.ha)
            for host in still_open:
                close(host, self._hooks.keeper(host, remembers=False))
            if is_managed:
                cluster.let_manager_act(still_open)
            still_open = []
        self._drain(still_open)
        cluster.wait(cluster.move_timeout, lambda: self._lock(cluster.residents(self._hosts)))
        # Something may have been started or placed there meanwhile.
        if any(resource.id not in self.batch.stopped for resource in self._running()):
            self._drain(still_open)
            cluster.settle()
        self._check_foreseen(resource.id for resource in self._running())
        self._stop(self._running(), is_drained=True)

    def _drain(self, still_open: Collection[str]) -> Sequence[str]:
        """Make the moves that are ours to make, and return the resources that cannot leave."""
        cluster, journal = self._cluster, self._journal
        stranded: Sequence[str] = ()

        def plan() -> Plan:
            nonlocal stranded
            now, moves = self._planner.drain(
                cluster.scheduler, self._hosts, still_open, journal.stopped
            )
            if now.status == "blocked":
                raise Halt(now.reason)
            self._check_foreseen(stranded := now.stopped)
            waves = Plan("complete", moves).waves
            journal.route += map(list, waves)
            journal.homes = {m.resource: m.source for w in waves[::-1] for m in w} | journal.homes
            cluster.save()
            return Plan("complete", moves)

        self._tell(f"{listed(self._hosts)}: draining")
        cluster.carry_out(plan)
        return stranded

    def _check_foreseen(self, stranded: Iterable[str]) -> None:
        if unforeseen := sorted(set(stranded) - set(self.batch.stopped)):
            raise Halt(f"{listed(unforeseen)} cannot leave, which the schedule did not foresee")

    def _running(self) -> list[Resource]:
        return [r for r in self._cluster.residents(self._hosts) if r.state != "stopped" or r.target]

    def _claims(self) -> str | None:
        """A claim may turn into a guest at any moment."""
        claims = [r.id for r in self._cluster.residents(self._hosts) if is_claim(r)]
        return f"room on {listed(self._hosts)} is claimed for {listed(claims)}" if claims else None

    def _lock(self, resources: Iterable[Resource]) -> str | None:
        """A backup of a stopped resource needs its host too. A lock in a file cannot pass."""
        locked = (each for each in resources if each.lock and self._cluster.observes)
        return next((f"{caption(each)} is locked ({each.lock})" for each in locked), None)

    def _stop(self, resources: Iterable[Resource], *, is_drained: bool = False) -> None:
        cluster, running = self._cluster, [each for each in resources if each.state != "stopped"]
        all_stopped = [*self._journal.stopped, *(each.id for each in running)]

        def delay(key: str) -> str | None:
            if is_drained and (why := restart_obstacle(cluster.scheduler.fork(), all_stopped)):
                raise Halt(why)
            lock = self._lock(cluster.recorded([key]))
            return lock or cluster.session.read(over_budget, cluster.state, [key])

        for resource in running:
            cluster.wait(cluster.move_timeout, partial(delay, resource.id))
            self._journal.stopped = list(dict.fromkeys([*self._journal.stopped, resource.id]))
            cluster.save()
            self._switch(resource, "stop", "stopped")

    def _switch(self, resource: Resource, verb: str, state: str) -> None:
        """Have the driver stop or start a resource, and record that."""
        cluster = self._cluster
        try:
            calls.call(cluster.driver, verb, resource)
        except Exception as error:
            raise Halt(f"{caption(resource)} did not {verb}: {error_text(error)}") from error
        cluster.scheduler.manager.update_resource(resource.id, state=state)
        cluster.save()
        self._tell(f"{caption(resource)}: {state}")

    def _run_commands(self) -> None:
        journal, writing, errors = self._journal, threading.Lock(), list[BaseException]()

        def not_ready() -> str | None:
            if running := self._running():
                return f"{listed(map(caption, running))} still runs on {listed(self._hosts)}"
            return self._hazard() or self._lock(self._cluster.residents(self._hosts))

        def run(host: str, ended: threading.Event) -> None:
            try:
                assert self._hooks.run is not None
                self._hooks.run(host, self._keepers.get(host))
                with writing:
                    journal.ran.append(host)
                    journal.write()
            except BaseException as error:
                errors.append(error)
            finally:
                ended.set()

        # The last look: a source may lag behind a shutdown, and another host may have died.
        self._await_clearance(not_ready)
        hosts = [host for host in self._hosts if host not in journal.ran]
        self._tell(f"{listed(hosts)}: running the command")
        endings = []
        try:
            for host in hosts:
                threading.Thread(target=run, args=(host, end := threading.Event())).start()
                endings.append(end)
            for end in endings:
                end.wait()
        finally:
            for end in endings:  # also after Ctrl-C
                end.wait()
        if errors:
            raise errors[0]

    def _reopen(self) -> None:
        cluster, hosts = self._cluster, self._ours_to_close
        self._tell(f"{listed(self._hosts)}: reopening")
        if self._hooks.reopen is not None:
            for host in hosts:
                self._hooks.reopen(host, self._hooks.keeper(host, remembers=False))

        def still_closed() -> str | None:
            closed = [host for host in hosts if cluster.host_state(host) != "online"]
            return f"the cluster does not show {listed(closed)} as online" if closed else None

        if cluster.observes:
            cluster.wait(cluster.health_timeout, still_closed)
        cluster.closed = []
        cluster.session.write(bookkeeping.switch, cluster.state, hosts, "maintenance", "online")
        cluster.save()

    def _hidden(self) -> str | None:
        """A rerun must not take what it stopped or moved, and cannot see now, for deleted."""
        journal, state = self._journal, self._cluster.state

        def why() -> str | None:
            for key in dict.fromkeys([*journal.stopped, *journal.homes]):
                hosts = [*self._hosts, *journal.places.get(key, ())]
                if key not in state.resources and (gaps := state.gaps("room", hosts)):
                    return f"{key} is to be put back, and may be hidden: {gaps[0].text}"
            return None

        return self._cluster.session.read(why)

    def _start_stopped(self, *, abort: bool) -> None:
        cluster, stuck = self._cluster, []
        for resource in cluster.recorded(self._journal.stopped):
            # A host may come back with less than it had.
            if not (why := cluster.session.read(lack_of_room, cluster.scheduler, resource)):
                self._switch(resource, "start", "running")
            elif abort:
                self._tell(f"{caption(resource)} stays stopped: {why}")
                self._journal.away.append(resource.id)
            else:
                stuck.append(f"{caption(resource)} cannot start again: {why}")
        if stuck:
            raise Halt("; ".join(stuck))

    def _bring_home(self) -> list[str]:
        """Return the resources that could not go home."""
        cluster, journal = self._cluster, self._journal

        def undo_last_wave() -> Plan:
            wave = journal.route[-1]
            now = {r.id: r.host for r in cluster.recorded(move.resource for move in wave)}
            made = {m.resource: m.source for m in wave if now.get(m.resource) == m.target}
            return self._planner.way_back(cluster.scheduler, made)

        def away() -> dict[str, str]:
            homes = journal.homes
            return {r.id: homes[r.id] for r in cluster.recorded(homes) if r.host != homes[r.id]}

        self._tell(f"{listed(self._hosts)}: bringing resources home")
        while journal.route:
            cluster.carry_out(undo_last_wave)
            journal.route.pop()
            cluster.save()
        # These were moved by the cluster's own manager, or found their way back closed.
        cluster.carry_out(lambda: self._planner.way_back(cluster.scheduler, away()))
        cluster.save()
        return [key for key, home in away().items() if home not in journal.was_closed]
