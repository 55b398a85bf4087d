"""How a maintenance looks at the cluster, waits for it, and moves things in it."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence

from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.execution import bookkeeping
from placement_sched.acting.execution.apply import Execution
from placement_sched.acting.execution.wave import OPEN_ENDED
from placement_sched.acting.lookout import Lookout
from placement_sched.acting.maintenance.drain import DrainPlanner, residents
from placement_sched.acting.maintenance.journal import Journal
from placement_sched.acting.maintenance.result import Halt
from placement_sched.acting.reconcile import LONGEST_LAG, is_lagging
from placement_sched.cluster import transitions
from placement_sched.conf import option
from placement_sched.drivers import TargetRefused, calls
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
        planner: DrainPlanner,
        journal: Journal,
        tell: Callable[[str], object],
        checkpoint: Callable[[], object],
        objection: Callable[[], str | None],
    ) -> None:
        self.scheduler, self.lookout, self.planner = scheduler, lookout, planner
        self.driver, self.journal, self.tell = lookout.driver, journal, tell
        self.session, conf = scheduler.manager.session, scheduler.manager.conf
        self.state = self.session.state
        self.move_timeout: float = option(conf, "move_timeout", APPLY)
        self.settle_time: float = option(conf, "settle_time", CONTROL)
        self.health_timeout: float = option(conf, "health_timeout", CONTROL)
        self._checkpoint, self._objection = checkpoint, objection
        # The hosts that are to stay in maintenance, whatever the source says of them.
        self.closed: list[str] = []
        # By id, the host and target of the moves that an earlier run left open.
        self._inherited = {key: way for key, way in journal.places.items() if len(way) == 2}

    @property
    def observes(self) -> bool:
        return self.lookout.seen is not None

    def look(self) -> None:
        if reason := self._objection():
            raise Halt(reason)
        self.lookout.look([*self.journal.homes, *self.journal.places])
        self.session.write(bookkeeping.switch, self.state, self.closed, "online", "maintenance")

    def first_look(self) -> None:
        """Look, and take from the journal what the source does not show of an earlier run."""
        self.look()
        is_blind = not self.observes and self.session.store is None
        self.session.write(self._restore, self.journal.places if is_blind else self._inherited)
        if is_blind:
            self.look()

    def _restore(self, places: dict[str, list[str]]) -> None:
        state = self.state
        for key, (host, *target) in places.items():
            resource = state.resources.get(key)
            if resource is None or not all(name in state.hosts for name in (host, *target)):
                continue
            if self.observes and (resource.host != host or resource.target):
                continue
            resource = transitions.abort(resource)
            if resource.host != host:
                resource = transitions.arrive(state, resource, host)
            state.put("resource", key, resource)
            if target:
                moving = transitions.begin(state, resource, target[0], planned=True)
                state.put("resource", key, moving)

    def host_state(self, name: str) -> str:
        """Return a host's state as its source gives it."""
        if self.observes:
            return self.lookout.host_states.get(name, "unknown")
        return self.scheduler.manager.host(name).state

    def residents(self, hosts: Iterable[str]) -> list[Resource]:
        """Return what is on these hosts, or on its way to them."""
        return self.session.read(residents, self.state, hosts)

    def recorded(self, ids: Iterable[str]) -> list[Resource]:
        """Return those of these resources that still exist."""
        keys = list(ids)
        return self.session.read(lambda: list(filter(None, map(self.state.resources.get, keys))))

    def save(self) -> None:
        """Write the journal, and whatever else the caller keeps."""
        journal = self.journal
        routed = (move.resource for wave in journal.route for move in wave)
        for resource in self.recorded({*routed, *journal.homes}):
            journal.places[resource.id] = list(filter(None, (resource.host, resource.target)))
        journal.write()
        self._checkpoint()

    def wait(self, seconds: float, obstacle: Callable[[], str | None]) -> None:
        if why := self.outwait(seconds, obstacle):
            raise Halt(f"{why}, after {seconds:g} s of waiting")

    def outwait(self, seconds: float, obstacle: Callable[[], str | None]) -> str | None:
        """Look until `obstacle` names none, and return the one that is left after so long.

        The source may be away meanwhile, as in a reboot.
        """
        why, told = None, False
        for _ in polling(seconds, slowest=_POLL):
            try:
                self.look()
                why = obstacle()
            except ServiceError as error:
                why = error_text(error)
            if not why:
                return None
            if not told:
                self.tell(f"waiting: {why}")
                told = True
        return why

    def let_manager_act(self, hosts: Collection[str]) -> None:
        """Wait while the cluster's own manager moves what it manages off hosts in maintenance."""
        changed_at, before = time.monotonic(), object()

        def managed() -> list[Resource]:
            return [r for r in self.residents(hosts) if r.ha and r.state != "stopped"]

        def obstacle() -> str | None:
            nonlocal before, changed_at
            for host in hosts:
                if failures := calls.ask(self.driver, "drain_failures", host):
                    raise Halt(f"the cluster's own manager cannot empty {host}: {failures[0]}")
            # A recorded target outlasts a move that failed, so only the source's word counts.
            left = [resource.id for resource in managed()]
            moving = any(map(self._is_seen_moving, left))
            now = ([self.host_state(host) for host in hosts], left)
            if moving or now != before:
                before, changed_at = now, time.monotonic()
            done = not left and set(now[0]) == {"maintenance"}
            if done or (not moving and time.monotonic() - changed_at >= self.settle_time):
                return None
            return f"the cluster's own manager is still emptying {listed(hosts)}"

        def until_an_arrival() -> str | None:
            return None if len(managed()) < count else obstacle()

        # It moves a few at a time, so each arrival earns it more time.
        count, seconds = len(managed()) + 1, self.settle_time + self.move_timeout
        while self.observes and len(managed()) < count:
            count = len(managed())
            if why := self.outwait(seconds, until_an_arrival):
                raise Halt(f"{why}, and nothing has arrived for {seconds:g} s")

    def _is_seen_moving(self, key: str) -> bool:
        seen = self.lookout.seen
        return bool(seen and key in seen and seen[key].target)

    def _is_arriving(self, key: str) -> bool:
        """Whether the cluster's manager shows it on its new host, but has not done with it."""
        seen = (self.lookout.seen or {}).get(key)
        return bool(seen and seen.ha and (seen.lock == "migrate" or seen.state == "starting"))

    def settle(self) -> None:
        """See to the end of every move that concerns the batch, whoever began it."""

        def under_way() -> list[Resource]:
            found = (*self.residents(self.journal.batch), *self.recorded(self.journal.homes))
            return list({each.id: each for each in found if each.target}.values())

        def moving() -> str | None:
            names = [caption(r) for r in under_way() if self._is_seen_moving(r.id)]
            names += [
                caption(r) for r in self.recorded(self.journal.homes) if self._is_arriving(r.id)
            ]
            return f"{listed(dict.fromkeys(names))} is still moving" if names else None

        def lagging() -> str | None:
            names = [caption(r) for r in under_way() if is_lagging(r)]
            return (
                f"the cluster does not show yet that {listed(names)} has moved" if names else None
            )

        # A platform may be waiting for a word from whoever began a move.
        inherited, self._inherited = self._inherited, {}
        self._finish([r for r in under_way() if inherited.get(r.id) == [r.host, r.target]])
        self.wait(self.move_timeout, moving)
        if lagging():
            self.wait(min(self.move_timeout, LONGEST_LAG + 2 * _POLL), lagging)
        self._finish([r for r in under_way() if not self._is_seen_moving(r.id)])

    def _finish(self, movers: Sequence[Resource]) -> None:
        """Ask for open moves again, since the first request may yet be carried out."""
        moves = [
            Move(r.id, r.host or "", r.target or "", 1, transitions.effective_mode(self.state, r))
            for r in movers
        ]
        if not moves or not (trouble := self._run(Plan("complete", moves))):
            return
        reason, outcomes = trouble
        if not self.observes or any(isinstance(each.error, OPEN_ENDED) for each in outcomes):
            raise Halt(reason)
        self.look()
        for move in moves:
            if not self._is_seen_moving(move.resource):
                self.lookout.give_up(move)

    def carry_out(self, planner: Callable[[], Plan]) -> None:
        """Plan and move. Plan again if the cluster changes meanwhile, or refuses a target."""
        replans = 0
        while True:
            self.settle()
            if not (plan := planner()).moves or not (trouble := self._run(plan)):
                return
            reason, outcomes = trouble
            self.look()
            refused = [each.move for each in outcomes if isinstance(each.error, TargetRefused)]
            is_news = any(m.target not in self.planner.refused[m.resource] for m in refused)
            for move in refused:
                self.planner.refused[move.resource].add(move.target)
            replans += not is_news
            others = (each for each in outcomes if each.move not in refused)
            if replans == _REPLANS or not outcomes or not all(map(self._was_overtaken, others)):
                raise Halt(reason)
            self.tell(f"planning again, since {reason}")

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
        move, seen = outcome.move, (self.lookout.seen or {}).get(outcome.move.resource)
        if outcome.status == "blocked":
            return not (seen and seen.lock)
        return seen is not None and (
            seen.host not in (move.source, move.target) or seen.target not in (None, move.target)
        )
