"""A plan in the making: its steps and their reasons, and how they become a `Plan`."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from placement_sched.cluster.state import ClusterState
from placement_sched.conf import option
from placement_sched.model import Gap, Host, fields
from placement_sched.planning import opts
from placement_sched.planning.failures import Resilience
from placement_sched.planning.plan import FatalLoss, HostUse, Plan, Stranded
from placement_sched.planning.planners.move_list import MoveList
from placement_sched.planning.problem import advice, blind_spots, reasons
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.imbalance import BY_DEMAND, ImbalanceMeter, Measure
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import must_return
from placement_sched.planning.problem.restrictions import Restrictions, hold_still
from placement_sched.planning.problem.unit import NOWHERE, Step
from placement_sched.planning.search import greedy, preferences
from placement_sched.planning.search.no_worse import NoWorse
from placement_sched.planning.search.ordering import shortened
from placement_sched.planning.search.safe_ending import SafeEnding, judge_for
from placement_sched.planning.search.strategy import Strategy
from placement_sched.planning.search.survival import Survival
from placement_sched.planning.search.waves import Limits, in_waves
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import counted, listed

LOG = logging.getLogger(__name__)

# With `survive`, a search leaves the rest of its time for checking its end state.
_SEARCH_SHARE = 0.6
# "No worse than now" is only a default, so its checks get less of the time, and a fixed effort.
_SEARCH_SHARE_IF_NOT_HARD, _EFFORT_IF_NOT_HARD = 0.8, 12_000
# A cancelled planner has the time to check and write out this many steps.
STEPS_IF_CANCELLED = 150


def fork(scheduler: Scheduler, hold: Mapping[str, str] | None = None) -> ClusterState:
    """A copy of the manager's state to plan on, in which the resources of `hold` stay put."""
    state = fields.expect(scheduler, Scheduler).manager.session.fork()
    hold_still(state, hold)
    return state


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
        self._closed: list[Host] = []
        self._strategy = Strategy(goal, deadline)
        deadline.note_setup()
        judge = judge_for(self.layout, deadline)
        self._ending = SafeEnding(goal, deadline, judge) if judge else None
        self._is_hard = isinstance(judge, Survival)
        self._share = _SEARCH_SHARE if self._is_hard else _SEARCH_SHARE_IF_NOT_HARD if judge else 1
        # Under "no worse than now": the steps that were last judged, if they make anything worse.
        self._harm: tuple[list[Step], Resilience] | None = None

    def close_emptied(self) -> None:
        """Show opaque filters the emptied hosts in maintenance, which is how `apply` has them.

        An even spread, for one, lets nobody out of a zone that it still counts.
        """
        layout = self.layout
        if not layout.opaque:
            return
        for unit in layout.units:  # these answers are kept, and the platform still sees them online
            layout.suitable(unit)
        self._closed = list(itertools.compress(layout.hosts, self.goal.emptied & layout.online))
        self._show_closed_as("maintenance")

    def _show_closed_as(self, state: str) -> None:
        for host in self._closed:
            self.layout.state.put("host", host.name, host.replaced(state=state))

    def mend(self) -> None:
        """Begin with the best way to end the goal's faults."""
        strategy = self._strategy
        # Each faulty resource ends up as a move or, more cheaply, as a stranded one.
        self.deadline.moves_to_finish = strategy.stranded // 2
        with self.deadline.share(self._share):
            strategy.try_quickly((greedy.by_weighers, greedy.tightest))
            strategy.try_exactly()
            self.steps = preferences.with_better_targets(self.goal, strategy.steps, self.deadline)
        self._cut_if_cancelled()
        self.reasons = reasons.for_steps(self.goal, self.steps)
        if self._ending and not self._is_hard and self.steps and not self.deadline.is_cancelled:
            self._do_least_harm(self._ending)

    def _do_least_harm(self, ending: SafeEnding) -> None:
        """Look for another way to the goal, if this one makes a loss fatal. Else accept that."""
        planned, layout = self.steps, self.layout
        with self.deadline.grace():
            result = ending.check(planned, whole=True)
        if result.status == "safe":
            return
        ending.effort, uprooted = _EFFORT_IF_NOT_HARD, self.goal.uprooted()
        with self.deadline.share(0.5):
            steps = planned if self.deadline.is_up() else ending.retargeted(planned)
            if not (self._strategy.stranded or ending.survives(steps, quick=True)):
                ending.effort = _EFFORT_IF_NOT_HARD
                found = ending.by_trying_all(layout.cost(planned))
                if found and ending.survives(found.steps) and not self.goal.faults():
                    steps = found.steps if self.goal.uprooted() <= uprooted else steps
        if steps != planned:
            self.steps, result = steps, ending.check(steps, whole=True)
            self.reasons = reasons.for_steps(self.goal, steps, f"keeps room for {ending.survival}")
        if result.status != "safe":
            self._harm = steps.copy(), result
            ending.accept(result.failures)
        layout.replay(steps)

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
        # Nobody should wait for a backup to end for the sake of such a move.
        locked = {u.index for u in self.layout.units for member in u.members if member.lock}
        locked -= self.goal.frozen
        self.goal.frozen |= locked
        self._add_while_safe(work)
        self.goal.frozen -= locked
        self.steps = shortened(self.goal, self.steps)

    def _add_while_safe(self, work: Callable[[], object]) -> None:
        ending, notes, quick = self._ending, self.notes.copy(), not self._is_hard
        if ending is None or (self._is_hard and not ending.survives(self.steps)):
            self.layout.replay(self.steps)
            with self.deadline.share(self._share):
                work()
            return
        while True:
            safe, self.notes = self.steps.copy(), notes.copy()
            self.layout.replay(safe)
            with self.deadline.share(self._share):
                work()
            self._cut_if_cancelled()
            with self.deadline.grace():
                if len(self.steps) <= len(safe) or ending.survives(self.steps, quick=quick):
                    break
                kept = ending.last_safe(self.steps, len(safe), quick=quick)
            self.goal.ban(self.steps[kept])
            self._keep_first(kept)
        if self.goal.bans:
            self.notes.append(f"some moves are left out, to survive {ending.survival}")
        self.goal.bans.clear()

    def _cut_if_cancelled(self) -> None:
        if self.deadline.is_cancelled and len(self.steps) > STEPS_IF_CANCELLED:
            self._keep_first(STEPS_IF_CANCELLED)
            self.layout.replay(self.steps)
            self.gave_up = self.deadline.cut_short = True

    def _keep_first(self, count: int) -> None:
        """Keep so many steps, or fewer where that would leave a gang half moved."""
        self.steps = list(itertools.chain(*self.layout.runs(self.steps[:count])))

    @property
    def moves_left(self) -> float:
        return self.budget - self.layout.cost(self.steps)

    def cut_to_budget(self) -> bool:
        """Keep only the first steps, as many as the budget pays for. True if any were dropped."""
        count = len(self.steps)
        spent = itertools.accumulate(self.layout.costs(self.steps))
        self._keep_first(sum(total <= self.budget for total in spent))
        self.layout.replay(self.steps)
        return len(self.steps) < count

    def finish(
        self,
        *,
        emptied: Sequence[str] = (),
        known_to_survive: bool = False,
        measure: Measure = BY_DEMAND,
    ) -> Plan:
        """Check the steps with the real chain, put them into waves, and write out the plan."""
        layout, goal = self.layout, self.goal
        self._cut_if_cancelled()
        with self.deadline.grace():
            refusal = self._ensure_survival() if self._is_hard and not known_to_survive else None
        waves = in_waves(layout, self.steps, self._limits)
        if sum(map(len, waves)) < len(self.steps):
            self.gave_up = True
            self.notes.append("a filter refused a move that it had allowed, so the plan ends there")
            waves = [] if self._ending else waves  # only the whole plan is known to survive
            self.steps = list(itertools.chain(*waves))
            layout.replay(self.steps)
        fatal, warnings = ([], []) if known_to_survive else self._worsened()
        obstacle = "no plan was found that survives" if refusal else ""
        stranded = list(reasons.stranded(goal, self.deadline, obstacle))
        self._show_closed_as("online")
        status, notes = refusal or self._verdict(stranded)
        if hidden := blind_spots.behind_plan(goal) or (refusal and _hiding_survival(layout)):
            status, notes = "unknown", [gap.text for gap in hidden]
        notes += [*self.notes, *warnings, *advice.on_end_state(goal, waves, emptied, stranded)]
        if stranded and not refusal and not self.deadline.is_cancelled:
            notes += advice.on_eviction(goal)
        if under_way := sum(len(unit.trail) for unit in layout.units):
            notes.append(f"{counted(under_way, 'move')} under way held both ends throughout")
        warn_of(gaps := reasons.gaps_in(layout))

        layout.replay(())
        meter = ImbalanceMeter(layout, measure, goal.open)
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
            becomes_fatal=fatal,
        )

    def _worsened(self) -> tuple[list[FatalLoss], list[str]]:
        """Under "no worse than now", the losses that the steps make fatal, and warnings of them."""
        ending = self._ending
        if ending is None or not isinstance(judge := ending.judge, NoWorse) or not self.steps:
            return [], []
        doubts = list(map(blind_spots.unforeseen, blind_spots.hiding_failovers(self.layout)))
        if self._harm is not None and self._harm[0] == self.steps:
            result = self._harm[1]
        else:
            if self._harm is not None:
                ending.accept(())
            with self.deadline.grace():
                result = ending.check(self.steps, whole=True)
        return judge.fatal_losses(result), [*judge.warnings(result), *doubts]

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
        self._show_closed_as("online")
        now = ending.survival.check(self.layout.forked.state, quick=True)
        self._show_closed_as("maintenance")
        if steps is None and not proof:
            steps = ending.mended(planned, self.budget)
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
    if not (survival.lose and restrictions.hard) or (now := survival.check(state)).status == "safe":
        return None
    builder = PlanBuilder(scheduler, Goal(Layout(scheduler.selector, state)), deadline)
    if hidden := _hiding_survival(builder.layout):
        builder.notes += [gap.text for gap in hidden]
        return builder.finish().replaced(status="unknown")
    builder.notes.append(survival.why_not_now(now))
    if proof := survival.why_never(builder.goal):
        builder.notes.append(f"no arrangement does: {proof}")
    builder.notes += _remedy(now)
    return builder.finish().replaced(status="impossible" if proof else "gave-up")


def _hiding_survival(layout: Layout) -> list[Gap]:
    """The gaps that keep a cluster from being known to survive."""
    running = (m.id for unit in layout.units for m in unit.members if must_return(layout, m))
    ids, state = list(running), layout.state
    return blind_spots.hiding_failovers(layout) + state.gaps("rules", ids) + state.gaps("data", ids)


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
