"""How a maintenance looks at the cluster, waits for it, and moves things in it."""

import time
from collections.abc import Callable, Collection, Iterable

from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.execution import bookkeeping
from placement_sched.acting.execution.apply import Execution
from placement_sched.acting.lookout import Lookout
from placement_sched.acting.maintenance.journal import Journal
from placement_sched.acting.maintenance.result import Halt
from placement_sched.cluster import transitions
from placement_sched.conf import option
from placement_sched.drivers.opts import APPLY
from placement_sched.exceptions import ServiceError
from placement_sched.model import Resource
from placement_sched.model.naming import caption
from placement_sched.planning import Move, MoveOutcome, Plan
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.errors import error_text
from placement_sched.support.polling import polling
from placement_sched.support.wording import listed

# The longest pause between two looks, in seconds.
_POLL = 5.0
# How often a step is planned again because the cluster changed under its plan.
_REPLANS = 5


class ClusterAccess:
    """Keeps the manager, and the journal's record of places, in step with the driver."""

    def __init__(
        self,
        scheduler: Scheduler,
        lookout: Lookout,
        journal: Journal,
        tell: Callable[[str], object],
        checkpoint: Callable[[], object],
        objection: Callable[[], str | None],
    ) -> None:
        self.scheduler, self.lookout, self.journal, self.tell = scheduler, lookout, journal, tell
        self.driver = lookout.driver
        self.session, self.conf = scheduler.manager.session, scheduler.manager.conf
        self.state = self.session.state
        self._checkpoint, self._objection = checkpoint, objection
        # The hosts that are to stay in maintenance, whatever the source says of them.
        self.closed: list[str] = []

    @property
    def _seen(self) -> dict[str, Resource] | None:
        return self.lookout.seen

    @property
    def observes(self) -> bool:
        return self._seen is not None

    def look(self) -> None:
        if reason := self._objection():
            raise Halt(reason)
        self.lookout.look([*self.journal.homes, *self.journal.places])
        self.session.write(bookkeeping.switch, self.state, self.closed, "online", "maintenance")

    def host_state(self, name: str) -> str:
        """Return a host's state as its source gives it."""
        if self.observes:
            return self.lookout.host_states.get(name, "unknown")
        return self.scheduler.manager.host(name).state

    def residents(self, hosts: Iterable[str]) -> list[Resource]:
        """Return what is on these hosts, or on its way to them."""
        accounts = self.state.ledger.accounts
        return self.session.read(lambda: [r for h in hosts for r in accounts[h].residents.values()])

    def recorded(self, key: str) -> Resource | None:
        """Return a resource, unless it has been deleted."""
        if self._seen is not None and key not in self._seen:
            return None
        return self.session.read(lambda: self.state.resources.get(key))

    def lock_on(self, resource: Resource) -> str:
        return f"locked ({resource.lock})" if resource.lock and self.observes else ""

    def save(self) -> None:
        """Write the journal, and whatever else the caller keeps."""
        for key in {move.resource for wave in self.journal.route for move in wave}:
            if resource := self.recorded(key):
                self.journal.places[key] = list(filter(None, (resource.host, resource.target)))
        self.journal.write()
        self._checkpoint()

    def wait(self, seconds: float, obstacle: Callable[[], str | None]) -> None:
        """Look until `obstacle` names none. The source may be away meanwhile, as in a reboot."""
        why, told = None, False
        for _ in polling(seconds, slowest=_POLL):
            try:
                self.look()
                why = obstacle()
            except ServiceError as error:
                why = error_text(error)
            if not why:
                return
            if not told:
                self.tell(f"waiting: {why}")
                told = True
        raise Halt(f"{why}, after {seconds:g} s of waiting")

    def let_manager_act(self, hosts: Collection[str]) -> None:
        """Wait while the cluster's own manager moves what it manages off hosts in maintenance."""
        settle, changed_at = option(self.conf, "settle_time", CONTROL), time.monotonic()
        before: object = None

        def obstacle() -> str | None:
            nonlocal before, changed_at
            left = [r for r in self.residents(hosts) if r.ha and r.state != "stopped"]
            # A recorded target outlasts a move that failed, so only the source's word counts.
            moving = [r.id for r in left if self._is_seen_moving(r.id)]
            now = ([self.host_state(host) for host in hosts], [r.id for r in left])
            if moving or now != before:
                before, changed_at = now, time.monotonic()
            done = not left and set(now[0]) == {"maintenance"}
            if done or (not moving and time.monotonic() - changed_at >= settle):
                return None
            return f"the cluster's own manager is still emptying {listed(hosts)}"

        if self.observes:
            self.wait(settle + option(self.conf, "move_timeout", APPLY), obstacle)

    def _is_seen_moving(self, key: str) -> bool:
        return bool(self._seen and key in self._seen and self._seen[key].target)

    def settle(self) -> None:
        """See to the end of every move that concerns the batch, whoever began it."""

        def under_way() -> list[Resource]:
            known = filter(None, map(self.recorded, self.journal.homes))
            found = {r.id: r for r in (*self.residents(self.journal.batch), *known)}
            return [resource for resource in found.values() if resource.target]

        def obstacle() -> str | None:
            moving = [caption(r) for r in under_way() if self._is_seen_moving(r.id)]
            return f"{listed(moving)} is still moving" if moving else None

        self.wait(option(self.conf, "move_timeout", APPLY), obstacle)
        moves = [
            Move(r.id, r.host or "", r.target or "", 1, transitions.effective_mode(self.state, r))
            for r in under_way()
        ]
        if self.observes:
            self.session.write(bookkeeping.release, self.state, moves)
        elif moves and (trouble := self._run(Plan("complete", moves))):
            raise Halt(trouble[0])

    def carry_out(self, planner: Callable[[], Plan]) -> None:
        """Plan and move. Plan again if someone else changes the cluster meanwhile."""
        for _ in range(_REPLANS):
            self.settle()
            if not (plan := planner()).moves or not (trouble := self._run(plan)):
                return
            reason, outcomes = trouble
            self.look()
            if not outcomes or not all(map(self._was_overtaken, outcomes)):
                break
            self.tell(f"planning again, since {reason}")
        raise Halt(reason)

    def _run(self, plan: Plan) -> tuple[str, list[MoveOutcome]] | None:
        """Return nothing if all went well; else why not, and the moves that went wrong."""
        result = Execution(
            plan,
            self.scheduler,
            self.driver,
            on_move=lambda outcome: self.tell(str(outcome)),
            checkpoint=self.save,
            objection=self._objection,
            lookout=self.lookout,
        ).run()
        if result.status == "complete":
            return None
        return result.reason, [outcome for outcome in result.moves if outcome.detail]

    def _was_overtaken(self, outcome: MoveOutcome) -> bool:
        """Whether a move went wrong only because its plan was out of date."""
        move, seen = outcome.move, (self._seen or {}).get(outcome.move.resource)
        if outcome.status == "blocked":
            return not (seen and seen.lock)
        return seen is not None and (
            seen.host not in (move.source, move.target) or seen.target not in (None, move.target)
        )
