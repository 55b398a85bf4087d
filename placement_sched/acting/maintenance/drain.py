"""Work out, on copies of the cluster, how hosts are emptied and filled again, and at what cost."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from placement_sched.acting.claims import is_claim
from placement_sched.acting.execution import bookkeeping
from placement_sched.acting.execution.apply import refusal_of
from placement_sched.acting.maintenance.result import HostBatch
from placement_sched.acting.reconcile import doubts_about
from placement_sched.cluster import transitions
from placement_sched.cluster.ha_manager import manager_class
from placement_sched.cluster.rules.budgets import over_budget
from placement_sched.cluster.state import ClusterState
from placement_sched.drivers import calls
from placement_sched.model import HostAffinity, Resource
from placement_sched.model.naming import caption
from placement_sched.planning import Move, Plan, evacuate, resilience
from placement_sched.planning.plan import carry_out
from placement_sched.planning.planners.failover import foresee_maintenance
from placement_sched.planning.planners.plan_builder import PlanBuilder
from placement_sched.planning.problem.advice import failure_of
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.quorum import quorum_after
from placement_sched.planning.problem.restrictions import hold_still
from placement_sched.planning.problem.unit import Step
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import counted, listed

_BY_MANAGER = "the cluster's own manager moves it"


def hazards(state: ClusterState, hosts: Collection[str]) -> Iterator[str]:
    """Say why these hosts must not go down now, even if all that we see can leave them."""
    for name in hosts:
        if (host := state.host(name)).state not in ("online", "maintenance"):
            yield f"{name} is {host.state}"
    ids = [resource.id for resource in residents(state, hosts)]
    yield from (gap.text for gap in (*state.gaps("room", hosts), *state.gaps("rules", ids)))
    # A host that does not answer cannot be counted on to vote.
    silent = [name for name, each in state.ledger.accounts.items() if each.host.state == "unknown"]
    if not (quorum := quorum_after(state, [*hosts, *silent])).holds:
        yield quorum.why


def residents(state: ClusterState, hosts: Iterable[str]) -> list[Resource]:
    """Return what is on these hosts, or on its way to them."""
    accounts = state.ledger.accounts
    return list({k: r for name in hosts for k, r in accounts[name].residents.items()}.values())


def lack_of_room(scheduler: Scheduler, resource: Resource) -> str | None:
    """Say why a stopped resource does not fit on its own host, if it does not."""
    if resource.state != "stopped" or resource.host is None:
        return None
    request = scheduler.selector.request(scheduler.manager.session.state, resource, "start")
    reasons = dict(scheduler.selector.reasons(request, resource.host))
    why = reasons.get("capacity") or reasons.get("providers")
    return why and f"{resource.host}: {why}"


def restart_obstacle(copy: Scheduler, ids: Iterable[str]) -> str | None:
    """Say why these resources, once stopped, could not all start again on their hosts."""
    state = copy.manager.session.state

    def attempt() -> str | None:
        stayers = list(filter(None, map(state.resources.get, dict.fromkeys(ids))))
        for each in stayers:
            state.put("resource", each.id, each.replaced(state="stopped"))
        for each in stayers:
            if why := lack_of_room(copy, state.resources[each.id]):
                return f"{caption(each)} could not start again: {why}"
            state.put("resource", each.id, each.replaced(state=None))
        return None

    return state.trial(attempt)


class Drain(NamedTuple):
    """A batch, and those of its moves that are ours to make."""

    batch: HostBatch
    own_moves: Sequence[Move] = ()


@dataclasses.dataclass(frozen=True)
class DrainPlanner:
    """Plans the emptying of hosts, and the way back.

    `closes` is whether the platform is told of the maintenance. Until then it treats the hosts as
    online, and may refuse moves that it would otherwise make.
    """

    driver: object
    closes: bool
    restarts: bool
    stop_stranded: bool
    # While a batch is down, the rest must survive the loss of this many hosts, or values of `by`.
    # None asks for no worse than now, where that can be had.
    survive: int | None
    by: str | None
    # By resource, the hosts on which the platform would not have it.
    refused: dict[str, set[str]] = dataclasses.field(default_factory=lambda: defaultdict(set))

    def obstacles(self, hosts: Sequence[str]) -> str:
        """Return why the platform does not want these hosts to go down now, if it does not."""
        return "; ".join(calls.ask(self.driver, "obstacles_to_downtime", list(hosts)))

    def moves_first(self, state: ClusterState) -> bool:
        """Whether to move what we can before closing, since an HA manager would move it blindly."""
        return self.closes and manager_class(state) is not None

    def drain(
        self,
        scheduler: Scheduler,
        hosts: Sequence[str],
        still_open: Collection[str],
        stopped: Collection[str] = (),
    ) -> Drain:
        """Plan for these hosts. The platform has not been told to close those `still_open`.

        `stopped` are the resources that were stopped in order to stay.
        """
        copy = self._view(scheduler, hosts)
        state = copy.manager.session.state
        if reasons := dict.fromkeys([*doubts_about(state), *hazards(state, hosts)]):
            return Drain(HostBatch(tuple(hosts), status="blocked", reason="; ".join(reasons)))
        first = bool(still_open) and self.moves_first(state)
        states = (
            ("online", "maintenance") if self.closes and not first else ("maintenance", "online")
        )
        bookkeeping.switch(state, still_open, *states)
        known = filter(state.resources.__contains__, stopped)
        hold_still(state, dict.fromkeys(known, "it is stopped for the maintenance"))

        # Room is kept for what only the manager can move. Our moves may then change its choices.
        managed = self._left_to_manager(copy, hosts) if first else []
        plan = self._evacuation(copy, hosts, managed)
        stranded = {each.resource: each.reason for each in plan.stranded}
        carry_out(state, plan.moves)
        if managed:
            managed = self._foreseen(copy, hosts, stranded, len(plan.waves) + 1)
            carry_out(state, managed)
        batch = self._batch(copy, hosts, [*plan.moves, *managed], stranded)
        if batch.status == "ready" and plan.status == "unknown":
            batch = _blocked(batch, "; ".join(plan.notes))
        if batch.status == "ready" and self.survive:
            batch = _blocked(batch, self._why_unsafe(copy, hosts))
        return Drain(dataclasses.replace(batch, becomes_fatal=plan.becomes_fatal), plan.moves)

    def _view(self, scheduler: Scheduler, hosts: Collection[str]) -> Scheduler:
        """Return a copy in which claims stay put, and nothing goes where it was refused."""
        copy = scheduler.fork()
        state = copy.manager.session.state
        for claim in list(filter(is_claim, state.resources.values())):
            if claim.host in hosts:  # it is waited for, and may turn into a guest that needs room
                state.put("resource", claim.id, claim.replaced(mobility=None, pin_reason=None))
            else:
                hold_still(state, {claim.id: "it is a claim"})
        for key, refusers in self.refused.items():
            others = [name for name in state.ledger.accounts if name not in refusers]
            rule = HostAffinity(f"refused by the platform: {key}"[:200], [key], hosts=others)
            state.put("rule", rule.name, rule)
        return copy

    def _evacuation(self, copy: Scheduler, hosts: Sequence[str], managed: Sequence[Move]) -> Plan:
        copy = copy.fork()
        state = copy.manager.session.state
        carry_out(state, managed)
        hold_still(state, {move.resource: _BY_MANAGER for move in managed})
        soft, by = (0, None) if self.survive else (self.survive, self.by)
        plan = evacuate(copy, hosts, restarts=self.restarts, survive=soft, by=by)
        if not self.survive:
            return plan
        for each in plan.stranded:  # they are stopped, and go down with their host
            state.put("resource", each.resource, None)
        safer = evacuate(copy, hosts, restarts=self.restarts, survive=self.survive, by=self.by)
        return safer.replaced(stranded=plan.stranded) if safer.status == "complete" else plan

    def _left_to_manager(self, copy: Scheduler, hosts: Sequence[str]) -> list[Move]:
        """Return the manager's moves of what it does not let us move off a host that is online."""
        if not any(each.strict_failback for each in residents(copy.manager.session.state, hosts)):
            return []
        copy = copy.fork()
        state = copy.manager.session.state
        carry_out(state, evacuate(copy, hosts, restarts=self.restarts, survive=0).moves)
        foreseen = foresee_maintenance(copy, hosts)
        return [
            _move(state, resource, host, 1, _BY_MANAGER)
            for key, host in (foreseen.placements.items() if foreseen else ())
            if (resource := state.resources[key]).strict_failback
            and self._may_leave(state, resource)
        ]

    def _foreseen(
        self, copy: Scheduler, hosts: Sequence[str], stranded: dict[str, str], wave: int
    ) -> list[Move]:
        """Return the manager's moves. Add to `stranded` what it would send to the wrong place."""
        copy = copy.fork()
        state = copy.manager.session.state
        while True:
            # These are stopped before the host is closed, so the manager leaves them alone.
            for resource in map(state.resource, stranded):
                state.put("resource", resource.id, resource.replaced(state="stopped"))
            placements, misplaced = foresee_maintenance(copy, hosts) or ({}, {})
            restarting = [k for k in placements if transitions.restarts(state, state.resources[k])]
            # It moves several at once, and knows of no budget.
            if not misplaced and (why := over_budget(state, restarting)):
                misplaced = {restarting[-1]: f"HA would restart it, and {why}"}
            if not misplaced:
                return [
                    _move(state, state.resources[key], host, wave, _BY_MANAGER)
                    for key, host in placements.items()
                ]
            stranded |= misplaced

    def _may_leave(self, state: ClusterState, resource: Resource) -> bool:
        restarts = transitions.restarts(state, resource)
        return resource.mobility != "pinned" and (self.restarts or not restarts)

    def _batch(
        self,
        copy: Scheduler,
        hosts: Sequence[str],
        moves: Sequence[Move],
        stranded: Mapping[str, str],
    ) -> HostBatch:
        """Sum up a drain, given a copy of the cluster at its end."""
        end = copy.manager.session.state
        running = {key for key in stranded if end.resources[key].state != "stopped"}
        staying = tuple(filter(running.__contains__, stranded))
        restarted = (
            move.resource
            for move in moves
            if move.mode != "migrate" and end.resources[move.resource].state != "stopped"
        )
        batch = HostBatch(tuple(hosts), tuple(moves), tuple(dict.fromkeys(restarted)), staying)
        if staying and not self.stop_stranded:
            names = listed((caption(end.resources[key]) for key in staying), 4)
            first = f"{staying[0]}: " * (len(staying) > 1)
            return _blocked(batch, f"{names} cannot leave: {first}{stranded[staying[0]]}")
        asked = moves if calls.implements(self.driver, "check_move") else ()
        refusals = (refusal_of(self.driver, end.resources[m.resource], m) for m in asked)
        why = over_budget(end, staying) or restart_obstacle(copy, staying)
        return _blocked(batch, why or next(filter(None, refusals), ""))

    def _why_unsafe(self, end: Scheduler, hosts: Sequence[str]) -> str:
        """Say why the rest would not survive a further loss while these hosts are down."""
        state = end.manager.session.state
        for resource in residents(state, hosts):
            state.put("resource", resource.id, None)
        for name in hosts:  # while they reboot they do not vote either
            state.put("host", name, state.host(name).replaced(state="offline"))
        verdict = resilience(end, self.survive or 0, self.by)
        if verdict.status == "safe":
            return ""
        loss = counted(self.survive or 0, f"more {self.by or 'host'}")
        doubt = "would" if verdict.failures else "may"
        return f"the rest {doubt} not survive the loss of {loss}: {failure_of(verdict)}"

    def sketch(self, copy: Scheduler, hosts: Sequence[str]) -> HostBatch | None:
        """Show that a drain is possible by placing one resource after another, if that works.

        Its cost follows the hosts' own resources, where that of a plan follows the whole cluster.
        """
        state, selector = copy.manager.session.state, copy.selector

        def attempt() -> HostBatch | None:
            moves, stranded = list[Move](), dict[str, str]()
            for each in sorted(residents(state, hosts), key=lambda r: -r.demand["memory"]):
                if (resource := state.resources[each.id]).host not in hosts and not resource.target:
                    continue  # it went with its group
                if resource.strict_failback or resource.target or is_claim(resource):
                    return None
                if not self._may_leave(state, resource):
                    stranded[resource.id] = resource.pin_reason or "it is pinned, or would restart"
                    continue
                request = selector.request(state, resource, "plan", exclude=tuple(hosts))
                target, group = selector.choose(request), (resource, *request.companions)
                if target is None or not all(self._may_leave(state, mate) for mate in group):
                    return None
                wave = moves[-1].wave + 1 if moves else 1
                step = [_move(state, r, target, wave, "leaves") for r in group if r.host != target]
                carry_out(state, step)
                moves += step
            return self._batch(copy, hosts, moves, stranded)

        return None if self.survive or any(hazards(state, hosts)) else state.trial(attempt)

    def way_back(self, scheduler: Scheduler, wishes: Mapping[str, str]) -> Plan:
        """Return a plan that sends resources to these hosts, as far as the filters allow it now."""
        if not wishes:
            return Plan("complete")
        copy = self._view(scheduler, ())
        layout = Layout(copy.selector, copy.manager.session.state)
        builder = PlanBuilder(copy, Goal(layout), Deadline("Planning the way back", 60))
        wanted = {
            unit.index: layout.numbers[home]
            for unit in layout.units
            for member in unit.members
            if (home := wishes.get(member.id)) in layout.numbers and home
        }
        done = -1
        while done < len(builder.steps):  # one's leaving may let another come home
            done = len(builder.steps)
            for index, host in wanted.items():
                unit = layout.units[index]
                if layout.fits(unit)[host] and layout.is_unopposed(unit, host):
                    layout.move(index, host)
                    builder.steps.append(Step(index, host))
        builder.reasons = dict.fromkeys(wanted, "returns")
        return Plan("complete", builder.finish().moves)


def _move(state: ClusterState, resource: Resource, target: str, wave: int, reason: str) -> Move:
    mode = transitions.effective_mode(state, resource)
    return Move(resource.id, resource.host or "", target, wave, mode, reason)


def _blocked(batch: HostBatch, reason: str) -> HostBatch:
    """Return the batch as blocked, if there is a reason."""
    return dataclasses.replace(batch, status="blocked", reason=reason) if reason else batch
