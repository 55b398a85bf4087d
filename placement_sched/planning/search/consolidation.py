"""Choose the most hosts that can be emptied together, and the steps that empty them."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from placement_sched.model.naming import caption
from placement_sched.planning.problem import reasons
from placement_sched.planning.problem.advice import failure_of
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import displaced_room
from placement_sched.planning.problem.quorum import Votes
from placement_sched.planning.problem.unit import Step
from placement_sched.planning.search import greedy, preferences
from placement_sched.planning.search.ordering import in_order, shortened
from placement_sched.planning.search.safe_ending import SafeEnding, judge_for
from placement_sched.planning.search.strategy import Strategy

# The search ends after this many single hosts in a row could not be emptied.
_PATIENCE = 6
# Up to so many units, an attempt may use the exact methods; up to so many, it may start afresh.
_SMALL, _MEDIUM = 60, 8_000
# Every set of hosts of one size is considered if there are no more than this, and so many tried.
_FEW_SETS, _SETS_TRIED = 1_000, 20
# What it takes to find a move, check it and put it in a wave. Only the finding can be cut short.
_SECONDS_PER_MOVE = 0.0007
# In a large cluster, a move takes as long as laying out so many units, and the rest of finishing
# the plan takes this share of the time that laying out all did.
_UNITS_PER_MOVE, _SETUPS_TO_FINISH = 28, 0.3
# Wording a refusal asks every filter about every host, so only this many hosts get their own.
_MOST_WORDED = 20


class Consolidation:
    """`steps` empty the hosts in `emptied`: the best so far."""

    def __init__(self, layout: Layout, deadline: Deadline) -> None:
        self.layout, self._deadline = layout, deadline
        self.emptied: list[int] = []
        self.steps: list[Step] = []
        # By host, why it stays on whatever the others do; and why the last try at one failed.
        self.held: dict[int, str] = {}
        self.failed: dict[int, str] = {}
        self._votes, self._judge = Votes(layout.state), judge_for(layout, deadline)
        # By the id of a mask of suitable hosts, two of those that are open.
        self._first_targets: dict[int, set[int]] = {}
        running = np.flatnonzero(layout.in_state("online", "maintenance")).tolist()
        for host in running:
            if why := self._why_held(host):
                self.held[host] = why
        self._candidates = [host for host in running if host not in self.held]

        self._loads = loads = np.zeros_like(layout.free)
        self._moves = np.zeros(len(layout.names))
        for unit in layout.units:
            for host, load in zip(unit.starts, unit.loads, strict=True):
                loads[:, host] += load
                self._moves[host] += 1
        returning = displaced_room(layout) if layout.restrictions.survive else loads
        self._returning = returning.sum(axis=1)
        self._spare = np.clip(layout.free, 0, loads.sum(axis=1, keepdims=True)) * layout.open
        self._most_moves = self._moves_in_time()

    def _moves_in_time(self) -> float:
        """How many moves can be found, checked and written out in the time that is left."""
        deadline, units = self._deadline, len(self.layout.units)
        if units <= _MEDIUM or math.isinf(deadline.limit):
            return deadline.limit / _SECONDS_PER_MOVE
        # Laying the cluster out has shown how fast this machine is just now.
        setup = deadline.limit - deadline.seconds_left
        left = deadline.seconds_left - setup * (_SETUPS_TO_FINISH + bool(self._judge))
        return max(left, 0) / (setup / units * _UNITS_PER_MOVE)

    def _why_held(self, host: int) -> str | None:
        layout, value = self.layout, self.layout.hosts[host]
        state = layout.state
        if layout.unsized[host]:
            return "it has no figures"
        for gap in state.gaps("room", [value.name]):
            return gap.text
        if any(value.untracked.values()):
            return "something runs there that is not tracked"
        for lease in state.holds.leases_on(value.name, state.clock.now()):
            return f"lease {lease.name!r} needs it"
        for resource in state.ledger.accounts[value.name].residents.values():
            if resource.target is not None:
                return f"{caption(resource)} is moving to {resource.target}"
            if resource.lock:
                return f"{caption(resource)} is locked for now ({resource.lock})"
        for unit in map(layout.units.__getitem__, sorted(layout.residents[host])):
            if id(suitable := layout.suitable(unit)) not in self._first_targets:
                self._first_targets[id(suitable)] = set(
                    np.flatnonzero(suitable & layout.open)[:2].tolist()
                )
            if self._first_targets[id(suitable)] <= {host}:
                if len(self.held) >= _MOST_WORDED:
                    return "a resource must stay"
                return reasons.named_obstacle(self.goal([host]), unit)
            if unit.mobility == "evacuate-only" and value.state == "online":
                member = next(m for m in unit.members if m.mobility == "evacuate-only")
                return f"{caption(member)} is evacuate-only, and moves only when it must"
        return None

    def goal(self, hosts: Sequence[int]) -> Goal:
        """The goal of emptying these hosts. Make it while the layout is at its start."""
        return Goal(self.layout, self.layout.names_of(hosts))

    @property
    def most(self) -> int:
        """No plan empties more hosts: what they hold would not fit in the room of the rest."""
        spare = self._spare.sum(axis=1, keepdims=True) * (1 + 1e-12)
        costs = np.sort((self._loads + self._spare)[:, self._candidates], axis=1)
        return int((np.cumsum(costs, axis=1) <= spare).all(axis=0).sum())

    def _lack(self, hosts: list[int]) -> str | None:
        """Why these hosts cannot all be switched off, if sums or votes show it."""
        layout = self.layout
        lose, domains = layout.restrictions.survive, layout.domains(layout.restrictions.by)
        off = np.zeros(len(layout.names), np.bool_)
        off[hosts] = True
        for dim, kind in enumerate(layout.dimensions):
            short = self._loads[dim, off].sum() - self._spare[dim, ~off].sum() * (1 + 1e-12)
            if short > 0:
                return f"the other hosts would be {kind.describe(short)} short"
            if lose:
                holds = np.bincount(domains, (self._loads[dim] + self._spare[dim]) * ~off)
                holds += np.bincount(domains, layout.free[dim].clip(0) * layout.excluded * ~off)
                short = self._returning[dim] - np.sort(holds)[:-lose].sum() * (1 + 1e-12)
                if short > 0:
                    return f"after a loss, the other hosts would be {kind.describe(short)} short"
        if self._votes.matter:
            votes = np.array([self._votes.of([name]) for name in layout.names]) * ~off
            worst = np.argsort(-np.bincount(domains, votes), kind="stable")[:lose]
            down = itertools.compress(layout.names, off | np.isin(domains, worst))
            if not (quorum := self._votes.after(down)).holds:
                return f"after a loss, {quorum.why}" if lose else quorum.why
        return None

    def run(self) -> None:
        """Add hosts in large batches while that works, and in smaller ones when it does not."""
        queue, is_large = self._order(), len(self.layout.units) > _MEDIUM
        batch_size, step_back, failures = len(queue), 1, 0
        while queue and failures < _PATIENCE and not self._deadline.is_up():
            size = self._longest_batch(queue[:batch_size])
            if is_large and not self.emptied and batch_size == len(queue):
                # A first try that fails, or that is a close call, would cost most of the time.
                size -= size // (40 if self.layout.restrictions.survive else 50)
            if (affordable := self._affordable(queue[:size])) < size:
                self._deadline.cut_short = True
                if not (size := affordable):
                    return
            if size and self._attempt(self.emptied + queue[:size]):
                queue, step_back, failures = queue[size:], 1, 0
                # There is seldom time for more than one further check of a large cluster.
                is_slow = is_large and self.layout.restrictions.survive
                batch_size = max(self._longest_batch(queue) // 2, 1) if is_slow else len(queue)
            elif size > 1:
                batch_size, step_back = max(size - step_back, size // 2), 3 * step_back
            else:
                if size:
                    failures += 1
                else:
                    self.failed[queue[0]] = self._lack([*self.emptied, queue[0]]) or ""
                queue, batch_size, step_back = queue[1:], max(batch_size, 2), 1
        self._try_other_sets()

    def trim(self, most_steps: int) -> bool:
        """Keep only the emptied hosts that so many steps empty. True if any were dropped."""
        if len(self.steps) <= most_steps:
            return False
        layout, self._deadline.cut_short = self.layout, True
        count = np.count_nonzero(np.cumsum(self._moves[self.emptied]) <= most_steps)
        hosts, ends = set(self.emptied[:count]), dict(self.steps)
        layout.replay(())
        wanted = (
            Step(i, ends[i]) for host in sorted(hosts) for i in sorted(layout.residents[host])
        )
        self.steps, stuck = in_order(self.goal(sorted(hosts)), dict.fromkeys(wanted))
        self.emptied, self.steps = ([], []) if stuck else (sorted(hosts), self.steps)
        return True

    def _affordable(self, hosts: list[int]) -> int:
        """How many of the first of these hosts the time limit leaves moves for."""
        moves = self._moves[self.emptied].sum() + np.cumsum(self._moves[hosts])
        return int(np.count_nonzero(moves <= self._most_moves))

    def _order(self) -> list[int]:
        """The candidates, first those whose going costs the least of what is scarce."""
        costs = (self._loads + self._spare) / np.maximum(self._spare.sum(axis=1, keepdims=True), 1)
        hosts = np.array(self._candidates, np.intp)
        orders: list[list[int]] = [
            hosts[np.lexsort((self._moves[hosts], cost[hosts].round(12)))].tolist()
            for cost in (*costs, costs.sum(axis=0))
        ]

        def merit(order: list[int]) -> tuple[int, float]:
            size = self._longest_batch(order)
            return size, -self._moves[order[:size]].sum()

        return max(orders, key=merit)

    def _longest_batch(self, queue: list[int]) -> int:
        """How many of the first of these hosts may join the emptied ones, going by sums."""
        sizes = range(1, len(queue) + 1)
        return bisect.bisect_left(
            sizes, True, key=lambda size: self._lack(self.emptied + queue[:size]) is not None
        )

    def _try_other_sets(self) -> None:
        """In a small cluster, try other hosts: one more of them, or as many with fewer moves."""
        while len(self.emptied) < self.most and self._try_sets(len(self.emptied) + 1):
            pass
        if self.steps:
            self._try_sets(len(self.emptied))

    def _try_sets(self, size: int) -> bool:
        if math.comb(len(self._candidates), size) > _FEW_SETS:
            return False
        sets = sorted(
            map(list, itertools.combinations(self._candidates, size)),
            key=lambda hosts: self._moves[hosts].sum(),
        )
        found = False
        for hosts in itertools.islice((s for s in sets if not self._lack(s)), _SETS_TRIED):
            if not self._is_better(hosts, self._moves[hosts].sum()) or self._deadline.is_up():
                break
            found |= self._attempt(hosts)
        return found

    def _is_better(self, hosts: list[int], moves: float) -> bool:
        """Whether that empties more hosts than the best so far, or as many with fewer moves."""
        return (len(hosts), -moves) > (len(self.emptied), -self.layout.cost(self.steps))

    def _attempt(self, hosts: list[int]) -> bool:
        """Try to empty just these hosts, and keep the result if it is the best so far."""
        layout, deadline = self.layout, self._deadline
        layout.replay(())
        goal, why = self.goal(hosts), "no way was found to empty it"
        off, is_small = layout.names_of(hosts), len(layout.units) <= _SMALL
        ending = SafeEnding(goal, deadline, self._judge, off) if self._judge else None
        for steps in self._ways(goal, hosts):
            layout.replay(steps)
            if left := [min(layout.residents[host]) for host in hosts if layout.residents[host]]:
                why = reasons.named_obstacle(goal, layout.units[left[-1]])
                continue
            steps = preferences.with_better_targets(goal, steps, deadline)
            if not self._is_better(hosts, layout.cost(steps)):
                return False
            if ending is not None:
                result = ending.check(steps, quick=not is_small)
                if result.status != "safe":
                    why = f"without it, {failure_of(result)}"
                    if not is_small or (mended := ending.improved(steps, math.inf)) is None:
                        continue
                    steps = mended
            if not self._is_better(hosts, layout.cost(steps)):
                return False
            self.emptied, self.steps = hosts, steps
            if ending is not None:  # a further check must not eat into the time to finish
                deadline.moves_to_finish = len(steps) // 2
            return True
        if hosts[:-1] == self.emptied:
            self.failed[hosts[-1]] = why
        return False

    def _ways(self, goal: Goal, hosts: list[int]) -> Iterator[list[Step]]:
        """Plans for the goal, the cheapest to find first. Each may leave something behind."""
        layout, deadline = self.layout, self._deadline
        if len(layout.units) <= _SMALL:
            strategy = Strategy(goal, deadline)
            strategy.try_quickly((greedy.by_weighers, greedy.tightest))
            strategy.try_exactly(patient=False)
            yield strategy.steps
            return

        def is_done() -> bool:
            return not any(layout.residents[host] for host in hosts)

        starts: list[list[Step]] = [[]]
        if self.steps and set(hosts).issuperset(self.emptied):
            starts = [self.steps, []] if len(layout.units) <= _MEDIUM else [self.steps]
        for start, pick in itertools.product(starts, (greedy.tightest, greedy.roomiest)):
            if deadline.is_up():
                return
            layout.replay(start)
            mover = greedy.Greedy(goal, deadline, pick)
            mover.mend()
            if not is_done() and pick is greedy.tightest:
                mover.make_room()
            steps = start + mover.steps
            yield shortened(goal, steps) if is_done() else steps
