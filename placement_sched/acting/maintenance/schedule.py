"""Work out, on copies of the cluster, which hosts can be down together and at what cost."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from placement_sched.acting.controller.proposals import carry_out, hold_still
from placement_sched.acting.execution import bookkeeping
from placement_sched.acting.maintenance.result import HostBatch
from placement_sched.acting.reconcile import doubts_about
from placement_sched.cluster import transitions
from placement_sched.cluster.state import ClusterState
from placement_sched.conf import option
from placement_sched.model.naming import caption
from placement_sched.planning import Move, Plan, evacuate, resilience
from placement_sched.planning import opts as planning_opts
from placement_sched.planning.problem.advice import failure_of
from placement_sched.planning.problem.quorum import quorum_after
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support import progress
from placement_sched.support.wording import counted, listed


def hazards(state: ClusterState, hosts: Collection[str]) -> Iterator[str]:
    """Say why these hosts must not go down now, whatever is on them."""
    yield from doubts_about(state)
    yield from (gap.text for gap in state.gaps("room", hosts))
    for name in hosts:
        if (host := state.host(name)).state not in ("online", "maintenance"):
            yield f"{name} is {host.state}"
    # A host that does not answer cannot be counted on to vote.
    silent = [name for name in state.ledger.accounts if state.host(name).state == "unknown"]
    if not (quorum := quorum_after(state, [*hosts, *silent])).holds:
        yield quorum.why


@dataclass(frozen=True)
class DrainPlanner:
    """Plans the emptying of hosts.

    `closes` is whether the cluster's own manager is told of the maintenance. If not, it goes on
    treating the hosts as online, and may refuse moves that it would otherwise make.
    """

    closes: bool
    restarts: bool
    stop_stranded: bool
    # While a batch is down, the rest must survive the loss of this many hosts, or values of `by`.
    survive: int
    by: str | None

    def batch(
        self,
        scheduler: Scheduler,
        hosts: Sequence[str],
        to_close: Collection[str],
        stopped: Collection[str] = (),
    ) -> HostBatch:
        """Plan for these hosts. `stopped` are the resources that were stopped in order to stay."""
        copy = scheduler.fork()
        state = copy.manager.session.state
        if reasons := list(hazards(state, hosts)):
            return HostBatch(tuple(hosts), status="blocked", reason="; ".join(reasons))
        states = ("online", "maintenance") if self.closes else ("maintenance", "online")
        bookkeeping.switch(state, to_close, *states)
        hold_still(copy, stopped, "it is stopped for the maintenance")
        plan = evacuate(copy, hosts, restarts=self.restarts)
        running = {key for key, each in state.resources.items() if each.state != "stopped"}
        stranded = [each for each in plan.stranded if each.resource in running]
        status, reason = "ready", ""
        if stranded and not self.stop_stranded:
            names = listed((caption(state.resources[each.resource]) for each in stranded), 4)
            first = f"{stranded[0].resource}: " * (len(stranded) > 1)
            status, reason = "blocked", f"{names} cannot leave: {first}{stranded[0].reason}"
        staying = tuple(each.resource for each in stranded)
        if status == "ready" and self.survive:
            plan, reason = self._surviving(copy, hosts, plan)
            status = "blocked" if reason else status
        restarted = (
            m.resource for m in plan.moves if m.mode != "migrate" and m.resource in running
        )
        return HostBatch(
            tuple(hosts), plan.moves, tuple(dict.fromkeys(restarted)), staying, status, reason
        )

    def _surviving(self, copy: Scheduler, hosts: Sequence[str], plan: Plan) -> tuple[Plan, str]:
        """Return a plan after which the rest survive a further loss; or this one, and why none."""
        state = copy.manager.session.state
        for each in plan.stranded:  # they are stopped, and go down with their host
            state.put("resource", each.resource, None)
        safer = evacuate(copy, hosts, restarts=self.restarts, survive=self.survive, by=self.by)
        complete = safer.status == "complete"
        carry_out(state, (safer if complete else plan).moves)
        for name in hosts:  # while they reboot they do not vote either
            state.put("host", name, state.host(name).replaced(state="offline"))
        verdict = resilience(copy, self.survive, self.by)
        if verdict.status == "safe":
            return safer if complete else plan, ""
        loss = counted(self.survive, f"more {self.by or 'host'}")
        doubt = "would" if verdict.failures else "may"
        return plan, f"the rest {doubt} not survive the loss of {loss}: {failure_of(verdict)}"

    def schedule(self, scheduler: Scheduler, hosts: Sequence[str], most: int) -> list[HostBatch]:
        """Put the hosts, in order, into batches of up to `most`. Sharing one adds no downtime."""
        state = scheduler.manager.session.state

        def plan(names: Sequence[str]) -> HostBatch:
            online = [name for name in names if state.host(name).state == "online"]
            return self.batch(scheduler, names, online)

        batches: list[HostBatch] = []
        for done, name in enumerate(hosts):
            progress.report("Planning the maintenance", done, len(hosts))
            alone = plan([name])
            last = batches[-1] if batches else None
            if last and len(last.hosts) < most and last.status == alone.status == "ready":
                joint = plan([*last.hosts, name])
                if joint.status == "ready" and _downtime(joint) <= _downtime(last) | _downtime(
                    alone
                ):
                    batches[-1] = joint
                    continue
            batches.append(alone)
        progress.report("", 1, 1)
        return batches


def _downtime(batch: HostBatch) -> set[tuple[str, bool]]:
    return {(key, key in batch.stopped) for key in (*batch.restarted, *batch.stopped)}


def way_back(scheduler: Scheduler, wishes: Iterable[tuple[str, str]]) -> Plan:
    """Return a plan with those of the (resource, host) wishes that the filters allow now."""
    copy = scheduler.fork()
    state, conf = copy.manager.session.state, scheduler.manager.conf
    limits = [
        option(conf, f"max_{way}_per_host", planning_opts.GROUP) or len(state.resources)
        for way in ("outgoing", "incoming")
    ]
    wanted = [
        Move(key, each.host, host, 1, transitions.effective_mode(state, each), "returns")
        for key, host in wishes
        if (each := state.resources.get(key)) and each.host and each.host != host
    ]
    moves: list[Move] = []
    wave: list[Move] = []

    def join_wave(convoy: list[Move]) -> bool:
        leaving = sum(move.source == convoy[0].source for move in wave)
        arriving = sum(move.target == convoy[0].target for move in wave)
        if leaving >= limits[0] or arriving >= limits[1]:
            return False
        try:
            state.all_or_nothing(bookkeeping.book, copy.selector, state, convoy, ())
        except bookkeeping.Stale:
            return False
        wave.extend(convoy)
        return True

    def end_wave() -> None:
        number = moves[-1].wave + 1 if moves else 1
        moves.extend(move.replaced(wave=number) for move in wave)
        carry_out(state, wave)
        wave.clear()

    # A convoy that cannot go is left out, so that it does not hold up the others.
    for convoy in bookkeeping.convoys_of(state, wanted):
        if not join_wave(convoy) and wave:
            end_wave()
            join_wave(convoy)
    end_wave()
    return Plan("complete", moves)
