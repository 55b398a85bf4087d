"""A plan in the making: the steps so far, their reasons, and how they become a `Plan`."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence

from placement_sched.cluster.state import ClusterState
from placement_sched.conf import option
from placement_sched.framework.session import session_of
from placement_sched.model import fields
from placement_sched.planning import opts
from placement_sched.planning.plan import HostUse, Move, Plan
from placement_sched.planning.problem import preferences, reasons
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.forked_chain import mode_of
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.imbalance import ImbalanceMeter
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import Step
from placement_sched.planning.search import greedy
from placement_sched.planning.search.ordering import shortened
from placement_sched.planning.search.strategy import Strategy
from placement_sched.planning.search.waves import Limits, in_waves
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import counted, listed

LOG = logging.getLogger(__name__)

CLASSES = ("cpu", "memory")


def fork(scheduler: Scheduler) -> ClusterState:
    fields.expect(scheduler, Scheduler)
    return session_of(scheduler.manager).fork()


def gaps_in(layout: Layout) -> list[str]:
    """What is not known about the cluster. Each is logged as a warning too."""
    unread = layout.in_state("unknown") | (layout.in_state("online") & layout.unsized)
    hosts = list(itertools.compress(layout.names, unread))
    resources = [m.id for unit in layout.units for m in unit.members if m.demand_unknown]
    gaps = [
        f"{what} {listed(names)}; check the permissions of whatever read the cluster"
        for what, names in (("no state or figures for", hosts), ("no size for", resources))
        if names
    ]
    for gap in gaps:
        LOG.warning("%s", gap)
    return gaps


class PlanBuilder:
    def __init__(self, scheduler: Scheduler, goal: Goal, deadline: Deadline) -> None:
        self.goal, self.layout, self.deadline = goal, goal.layout, deadline
        conf = scheduler.manager.conf
        conf.register_opts(opts.OPTS, group=opts.GROUP)
        self._limits = Limits(*(option(conf, opt.dest, opts.GROUP) or 0 for opt in opts.OPTS))
        self.steps: list[Step] = []
        # By unit. One that has none moves for balance.
        self.reasons: dict[int, str] = {}
        self.notes: list[str] = []
        # Whether something is left undone that no stranded resource shows.
        self.gave_up = False
        self._strategy = Strategy(goal, deadline)

    def mend(self) -> None:
        """Begin with the best way to end the goal's faults."""
        strategy = self._strategy
        strategy.try_quickly((greedy.by_weighers, greedy.tightest))
        strategy.try_exactly()
        self.steps = preferences.with_better_targets(self.goal, strategy.steps, self.deadline)
        self.reasons = reasons.for_steps(self.goal, self.steps)

    def settle(self) -> bool:
        """Add what failback would do, and mend what that lets be mended. True if anything moved."""
        count, done = len(self.steps), -1
        while done < len(self.steps):  # one unit's leaving may let another come home
            done = len(self.steps)
            self.steps += preferences.bring_home(self.goal, self.deadline, self.reasons)
            if not self._strategy.strands_fewest and not self._strategy.is_decided:
                more = greedy.Greedy(self.goal, self.deadline, greedy.by_weighers).mend()
                self.reasons = reasons.for_steps(self.goal, more) | self.reasons
                self.steps += more
        self.gave_up |= self.deadline.cut_short and any(preferences.wishes(self.goal))
        added, self.steps = len(self.steps) > count, shortened(self.goal, self.steps)
        return added

    def cut_to(self, budget: float) -> bool:
        """Keep only the first steps, for this many resources. True if any were dropped."""
        count = len(self.steps)
        spent = itertools.accumulate(self.layout.costs(self.steps))
        self.steps = [
            step for step, total in zip(self.steps, spent, strict=True) if total <= budget
        ]
        self.layout.replay(self.steps)
        return len(self.steps) < count

    def finish(
        self,
        *,
        emptied: Sequence[str] = (),
        classes: Sequence[str] = CLASSES,
        basis: str = "demand",
    ) -> Plan:
        layout, goal = self.layout, self.goal
        waves = in_waves(layout, self.steps, self._limits)
        stranded = sorted(reasons.stranded(goal), key=lambda entry: entry.resource)
        if sum(map(len, waves)) < len(self.steps):
            self.gave_up = True
            self.notes.append("a filter refused a move that it had allowed, so the plan ends there")
        status, notes = self._verdict(complete=not stranded)
        layout.replay(())
        meter = ImbalanceMeter(layout, classes, basis, goal.open)
        before, shares = meter.imbalance_over(layout.in_state("online")), meter.shares()
        moves = list(self._moves(waves, meter))
        members = {m.id: m for wave in waves for i, _ in wave for m in layout.units[i].members}
        running = [
            (m, members[m.resource]) for m in moves if members[m.resource].state != "stopped"
        ]
        if under_way := sum(len(unit.trail) for unit in layout.units):
            notes.append(f"{counted(under_way, 'move')} under way held both ends throughout")
        return Plan(
            status,
            moves,
            stranded,
            imbalance={"before": before, "after": meter.imbalance},
            emptied=emptied,
            hosts=map(HostUse, layout.names, shares, meter.shares()),
            memory_to_copy=sum(int(r.demand["memory"]) for m, r in running if m.mode == "migrate"),
            restarts=sum(move.mode != "migrate" for move, _ in running),
            cut_short=self.deadline.cut_short,
            notes=map(
                reasons.clipped, [*notes, *self.notes, *self.deadline.finish(), *gaps_in(layout)]
            ),
        )

    def _verdict(self, *, complete: bool) -> tuple[str, list[str]]:
        strategy = self._strategy
        notes = [strategy.missing_extra] if strategy.missing_extra and not strategy.is_best else []
        if complete:
            if not strategy.is_best:
                notes.append("a plan with fewer moves may exist")
            return "gave-up" if self.gave_up else "complete", notes
        if strategy.proof is None and not self.goal.hopeless():
            if self.layout.opaque and strategy.stranded:
                names = listed(self.layout.opaque)
                notes.append(f"in all but small cases, no proof can rest on filter {names}")
            return "gave-up", notes
        if not strategy.strands_fewest:
            notes.append("a plan that strands fewer may exist")
        return "impossible", [*filter(None, [strategy.proof]), *notes]

    def _moves(self, waves: list[list[Step]], meter: ImbalanceMeter) -> Iterator[Move]:
        layout = self.layout
        remaining = Counter(index for wave in waves for index, _ in wave)
        for number, wave in enumerate(waves, 1):
            for index, host in wave:
                unit, place, score = layout.units[index], layout.places[index], meter.score
                layout.move(index, host)
                meter.move(index, place, host)
                remaining[index] -= 1
                reason = self.reasons.get(index) or _balancing(score, meter.score)
                if remaining[index]:
                    reason += f"; waits on {layout.names[host]} for a later move"
                for n in unit.movers(place, host):
                    member, source = unit.members[n], layout.hosts[unit.spots(place)[n]]
                    mates = listed(mate.id for mate in unit.members[:10] if mate is not member)
                    mode = "recover" if source.state == "offline" else mode_of(member)
                    text = f"{reason} (with {mates})" if mates else reason
                    yield Move(
                        member.id,
                        source.name,
                        layout.names[host],
                        number,
                        mode,
                        reasons.clipped(text),
                    )


def _balancing(before: float, after: float) -> str:
    return f"evens out load: imbalance {before**0.5:.4f} to {after**0.5:.4f}"
