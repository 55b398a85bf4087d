"""A plan in the making: its steps and their reasons, and how they become a `Plan`."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Sequence

from placement_sched.cluster.state import ClusterState
from placement_sched.conf import option
from placement_sched.model import fields
from placement_sched.planning import opts
from placement_sched.planning.failures import Resilience
from placement_sched.planning.plan import HostUse, Plan, Stranded
from placement_sched.planning.planners.move_list import MoveList
from placement_sched.planning.problem import advice, reasons
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.imbalance import ImbalanceMeter
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.restrictions import Restrictions
from placement_sched.planning.problem.unit import NOWHERE, Step
from placement_sched.planning.search import greedy, preferences
from placement_sched.planning.search.ordering import shortened
from placement_sched.planning.search.safe_ending import SafeEnding
from placement_sched.planning.search.strategy import Strategy
from placement_sched.planning.search.survival import Survival
from placement_sched.planning.search.waves import Limits, in_waves
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import counted, listed

LOG = logging.getLogger(__name__)

CLASSES = ("cpu", "memory")
# With `survive`, a search leaves the rest of its time for checking its end state.
_SEARCH_SHARE = 0.6


def fork(scheduler: Scheduler) -> ClusterState:
    """A copy of the manager's state, to plan on."""
    fields.expect(scheduler, Scheduler)
    return scheduler.manager.session.fork()


def warn_of(notes: Iterable[str]) -> None:
    """Log those of the notes that say that the cluster was not read whole."""
    for note in notes:
        if note.endswith(reasons.CHECK_PERMISSIONS):
            LOG.warning("%s", note)


class PlanBuilder:
    """A planner calls `mend`, or sets `steps` and `reasons` itself, and then calls `finish`."""

    def __init__(self, scheduler: Scheduler, goal: Goal, deadline: Deadline) -> None:
        self.goal, self.layout, self.deadline = goal, goal.layout, deadline
        conf = scheduler.manager.conf
        self._limits = Limits(*(option(conf, opt.dest, opts.GROUP) or 0 for opt in opts.OPTS))
        self.steps: list[Step] = []
        # By unit, why it moves. One that has no reason moves for balance.
        self.reasons: dict[int, str] = {}
        self.notes: list[str] = []
        # The most resources that the plan may move.
        self.budget = math.inf
        # Whether something is left undone that no stranded resource shows.
        self.gave_up = False
        self._strategy = Strategy(goal, deadline)
        self._ending = SafeEnding(goal, deadline) if self.layout.restrictions.survive else None

    def mend(self) -> None:
        """Begin with the best way to end the goal's faults."""
        strategy = self._strategy
        # Each faulty resource ends up as a move or, more cheaply, as a stranded one.
        self.deadline.moves_to_finish = strategy.stranded // 2
        with self.deadline.share(_SEARCH_SHARE if self._ending else 1):
            strategy.try_quickly((greedy.by_weighers, greedy.tightest))
            strategy.try_exactly()
            self.steps = preferences.with_better_targets(self.goal, strategy.steps, self.deadline)
        self.reasons = reasons.for_steps(self.goal, self.steps)

    def fail_back(self) -> bool:
        """Add what failback would do, and mend what that lets be mended. True if anything moved."""
        count, done = len(self.steps), -1
        while done < len(self.steps):  # one unit's leaving may let another come home
            done = len(self.steps)
            self.steps += preferences.bring_home(self.goal, self.deadline, self.reasons)
            if not self._strategy.is_decided:
                more = greedy.Greedy(self.goal, self.deadline, greedy.by_weighers).mend()
                self.reasons = reasons.for_steps(self.goal, more) | self.reasons
                self.steps += more
        self.gave_up |= self.deadline.cut_short and preferences.has_wishes(self.goal)
        added = len(self.steps) > count
        if not self._ending:  # `add_optional` needs the earlier steps to stay as they are
            self.steps = shortened(self.goal, self.steps)
        return added

    def add_optional(self, work: Callable[[], object]) -> None:
        """Let `work` add steps that the goal does not need, as far as `survive` allows them.

        A step that ends survival is banned, and the work is taken up again from just before it.
        """
        ending, notes = self._ending, self.notes.copy()
        if ending is None or not ending.survives(self.steps):
            self.layout.replay(self.steps)
            with self.deadline.share(_SEARCH_SHARE if ending else 1):
                work()
            return
        while True:
            known, self.notes = len(self.steps), notes.copy()
            self.layout.replay(self.steps)
            with self.deadline.share(_SEARCH_SHARE):
                work()
            if len(self.steps) <= known or ending.survives(self.steps):
                break
            safe = ending.last_safe(self.steps, known)
            self.goal.ban(self.steps[safe])
            del self.steps[safe:]
        if self.goal.bans:
            self.notes.append(f"some moves are left out, to survive {ending.survival}")
        self.goal.bans.clear()
        self.steps = shortened(self.goal, self.steps)

    @property
    def moves_left(self) -> float:
        return self.budget - self.layout.cost(self.steps)

    def cut_to_budget(self) -> bool:
        """Keep only the first steps, as many as the budget pays for. True if any were dropped."""
        count = len(self.steps)
        spent = itertools.accumulate(self.layout.costs(self.steps))
        self.steps = self.steps[: sum(total <= self.budget for total in spent)]
        self.layout.replay(self.steps)
        return len(self.steps) < count

    def finish(
        self,
        *,
        emptied: Sequence[str] = (),
        known_to_survive: bool = False,
        classes: Sequence[str] = CLASSES,
        basis: str = "demand",
    ) -> Plan:
        """Check the steps with the real chain, put them into waves, and write out the plan."""
        layout, goal = self.layout, self.goal
        refusal = None if known_to_survive else self._ensure_survival()
        waves = in_waves(layout, self.steps, self._limits)
        if sum(map(len, waves)) < len(self.steps):
            self.gave_up = True
            self.notes.append("a filter refused a move that it had allowed, so the plan ends there")
            waves = [] if self._ending else waves  # only the whole plan is known to survive
            layout.replay(itertools.chain(*waves))
        obstacle = "no plan was found that survives" if refusal else ""
        stranded = list(reasons.stranded(goal, self.deadline, obstacle))
        status, notes = refusal or self._verdict(stranded)
        notes += [*self.notes, *advice.on_end_state(goal, waves, emptied, stranded)]
        if under_way := sum(len(unit.trail) for unit in layout.units):
            notes.append(f"{counted(under_way, 'move')} under way held both ends throughout")
        warn_of(gaps := reasons.gaps_in(layout))

        layout.replay(())
        meter = ImbalanceMeter(layout, classes, basis, goal.open)
        before = meter.imbalance_over(layout.online & ~layout.excluded)
        shares = meter.shares()
        real = ([s for s in wave if layout.units[s.unit].origin != NOWHERE] for wave in waves)
        listing = MoveList(layout, meter, self.reasons, list(filter(None, real)))
        return Plan(
            status,
            listing.moves,
            sorted(stranded, key=lambda entry: entry.resource),
            imbalance={"before": before, "after": meter.imbalance},
            emptied=emptied,
            hosts=map(HostUse, layout.names, shares, meter.shares()),
            memory_to_copy=listing.memory_to_copy,
            disk_to_copy=listing.disk_to_copy,
            restarts=listing.restarts,
            cut_short=self.deadline.cut_short,
            notes=map(reasons.clipped, [*notes, *self.deadline.finish(), *gaps]),
        )

    def _ensure_survival(self) -> tuple[str, list[str]] | None:
        """Make the steps survive. If that fails, drop them all, and give the status and why."""
        if (ending := self._ending) is None:
            return None
        planned = self.steps
        if (result := ending.check(planned)).status == "safe":
            return None
        proof, steps = ending.why_never(), None
        if not proof and (found := ending.by_trying_all(self.budget)):
            if ending.survives(found.steps) and not self.goal.faults():
                steps = found.steps
            elif found.proved:
                within = "" if self.budget == math.inf else " within max_moves"
                proof = f"every arrangement that safe moves can reach{within} was tried"
        self.layout.replay(())
        now = ending.survival.check(self.layout.forked.state, quick=True)
        if steps is None and not proof and not (now.failures and not self._strategy.steps):
            steps = ending.improved(planned, self.budget)
        if steps is None:
            self.steps, self.notes = [], []
            notes = _why_unsafe(ending.survival, now, result, proof)
            return "impossible" if proof else "gave-up", notes
        self.steps, self.notes = steps, []
        needed = reasons.for_steps(self.goal, steps, f"keeps room for {ending.survival}")
        added = dict(steps).keys() - dict(planned).keys()
        self.reasons = {index: needed[index] for index in added} | self.reasons
        return None

    def _verdict(self, stranded: list[Stranded]) -> tuple[str, list[str]]:
        strategy = self._strategy
        notes = [strategy.missing_extra] if strategy.missing_extra and not strategy.is_best else []
        if not stranded:
            if strategy.steps and not strategy.is_best:
                notes.append("a plan with fewer moves may exist")
            return "gave-up" if self.gave_up else "complete", notes
        proofs = list(filter(None, [reasons.why_hopeless(self.goal), strategy.proof]))
        if not proofs:
            if self.layout.opaque and strategy.stranded:
                names = listed(self.layout.opaque)
                notes.append(f"in all but small cases, no proof can rest on filter {names}")
            return "gave-up", notes
        if not strategy.strands_fewest:
            notes.append("a plan that strands fewer may exist")
        return "impossible", proofs + notes


def refusal_if_unsafe(
    scheduler: Scheduler, state: ClusterState, restrictions: Restrictions, deadline: Deadline
) -> Plan | None:
    """If the cluster fails `survive` as it is, a plan without moves that says why."""
    survival = Survival(scheduler.selector, deadline, restrictions.survive, restrictions.by)
    if not survival.lose or (now := survival.check(state)).status == "safe":
        return None
    builder = PlanBuilder(scheduler, Goal(Layout(scheduler.selector, state)), deadline)
    builder.notes.append(survival.why_not_now(now))
    if proof := survival.why_never(builder.goal):
        builder.notes.append(f"no arrangement does: {proof}")
    builder.notes += _remedy(now)
    return builder.finish().replaced(status="impossible" if proof else "gave-up")


def _why_unsafe(
    survival: Survival, now: Resilience, planned: Resilience, proof: str | None
) -> list[str]:
    """Why a plan with `survive` has no moves, given how the cluster fares now and as planned."""
    if now.failures:
        notes = [survival.why_not_now(now)]
    else:
        verb = "would" if planned.failures else "might"
        notes = [f"the plan {verb} not survive {survival}: {advice.failure_of(planned)}"]
    if proof:
        notes.append(f"no plan can survive that: {proof}")
    return notes + (_remedy(now) or _remedy(planned))


def _remedy(result: Resilience) -> list[str]:
    return [f"{cause.remedy}; or plan with a lower survive" for cause in result.causes[:1]]
