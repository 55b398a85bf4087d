"""Go through the possible losses of a cluster, and decide for each whether it is survived."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator

from placement_sched.planning.failures import Failure
from placement_sched.planning.problem import reasons
from placement_sched.planning.problem.causes import CauseTally
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import Loss, displaced, failure_domains, fullness
from placement_sched.planning.problem.quorum import Votes
from placement_sched.planning.search import greedy
from placement_sched.planning.search.absorption import always_absorbs
from placement_sched.planning.search.strategy import NO_ORDER, Strategy
from placement_sched.support.wording import listed

# Past this many, more failures tell nothing new and only fill memory.
MAX_FAILURES = 10_000
# The solver is asked to shorten the list of stranded resources for so many failures, of this size.
_POLISHED_FAILURES, _POLISHED_UNITS = 20, 40

# The numbers of the hosts that are lost together.
Hosts = tuple[int, ...]


class LossCheck:
    """Of `total` losses, `decided` have an answer after `run`, and `failures` are fatal."""

    def __init__(self, layout: Layout, deadline: Deadline, lose: int, by: str | None) -> None:
        self.layout, self.deadline, self._names = layout, deadline, layout.names_of
        self._votes = Votes(layout.state)
        self.domains = failure_domains(layout, by, idle_too=self._votes.matter)
        self.lose = min(lose, len(self.domains))
        self.total, self.decided = math.comb(len(self.domains), self.lose), 0
        self.failures: list[Failure] = []
        self.causes = CauseTally(layout)
        self.notes: list[str] = []
        self._is_absorbed = False
        self._most_failures = MAX_FAILURES

    def run(
        self,
        *,
        solver: bool = True,
        first_only: bool = False,
        suspect: Iterable[str] = (),
        most_losses: int | None = None,
    ) -> None:
        """Decide the losses: first that of the `suspect` hosts, and then the fullest."""
        if self.deadline.is_up():
            return
        self._most_failures = 1 if first_only else MAX_FAILURES
        by_votes = sorted(self.domains, key=lambda hosts: -self._votes.of(self._names(hosts)))
        worst = self._names(itertools.chain(*by_votes[: self.lose]))
        keeps_quorum = self._votes.after(worst).holds
        self._is_absorbed = always_absorbs(self.layout, self.domains, self.lose, self.deadline)
        if self._is_absorbed and keeps_quorum:
            self.decided = self.total
            return
        waiting = itertools.islice(self._losses(suspect if keeps_quorum else worst), most_losses)
        hard = self._pass(waiting, exact=False, patient=False)
        # The solver gets a little time for each hard loss before it gets all for one.
        for patient in (False, True) if solver else ():
            hard = self._pass(hard, exact=True, patient=patient)
        for lost in hard[:5]:
            names = listed(self._names(lost))
            self._note(f"no packing was found for the loss of {names}, nor a proof against one")

    def _losses(self, first: Iterable[str]) -> Iterator[Hosts]:
        suspects, weight = set(first), fullness(self.layout)

        def urgency(hosts: list[int]) -> tuple[bool, float]:
            return suspects.isdisjoint(self._names(hosts)), -weight[hosts].sum()

        for loss in itertools.combinations(sorted(self.domains, key=urgency), self.lose):
            yield tuple(sorted(itertools.chain(*loss)))

    def _pass(self, losses: Iterable[Hosts], *, exact: bool, patient: bool) -> list[Hosts]:
        """Try each loss. Returns those left undecided, or nothing if the check has to stop."""
        hard = []
        for lost in losses:
            self.deadline.share_done = self.decided / self.total
            if len(self.failures) == self._most_failures:
                if self._most_failures == MAX_FAILURES:
                    self._note(f"the search stopped after {MAX_FAILURES:,} failures")
                return []
            if self.deadline.is_up():
                return []
            quorum, failures = self._votes.after(self._names(lost)), len(self.failures)
            if quorum.holds is False:
                self._lose_quorum(lost, quorum.why)
            elif not self._is_absorbed and not self._pack(lost, exact=exact, patient=patient):
                hard.append(lost)
                continue
            if quorum.holds is None and len(self.failures) == failures:
                self._note(quorum.why)
            else:
                self.decided += 1
        return hard

    def _lose_quorum(self, lost: Hosts, why: str) -> None:
        self.layout.replay(())
        stranded = sorted(member.id for host in lost for member, _ in displaced(self.layout, host))
        self.causes.add_quorum(stranded)
        reason = f"{why}; without a quorum nothing is restarted"
        self.failures.append(Failure(self._names(lost), tuple(stranded), reason))

    def _pack(self, lost: Hosts, *, exact: bool, patient: bool) -> bool:
        """Look for places for what the lost hosts held. True if that is decided either way."""
        layout = self.layout
        layout.replay(())
        goal = Loss(layout, self._names(lost))
        with self._offline(lost):
            strategy = Strategy(goal, self.deadline)
            strategy.try_quickly((greedy.roomiest, greedy.tightest))
            failed = strategy.proof is not None or bool(goal.hopeless())
            polish = len(self.failures) < _POLISHED_FAILURES < self._most_failures
            if exact or (failed and polish and len(strategy.reach) <= _POLISHED_UNITS):
                strategy.try_exactly(patient=patient)
            self._note(strategy.missing_extra)
            layout.replay(strategy.steps)
            if strategy.proof is None and not goal.hopeless():
                return not strategy.stranded
            stranded = [each for fault in goal.remaining() for each in goal.stranded(fault)]
            self.causes.add(goal, stranded)
            # A proof seldom says what to change; what keeps one resource out does.
            example = reasons.named_obstacle(goal, stranded[0][0])
        if (proof := strategy.proof) == NO_ORDER:
            proof = "every way to place them was tried"
        reason = f"{proof}; {example}" if proof else example
        ids = sorted(unit.members[n].id for unit, n in stranded)
        self.failures.append(Failure(self._names(lost), tuple(ids), reason))
        return True

    @contextlib.contextmanager
    def _offline(self, lost: Hosts) -> Iterator[None]:
        """Show the loss to opaque filters."""
        layout = self.layout
        hosts = [layout.hosts[number] for number in lost] if layout.opaque else []
        for index in {i for number in lost if hosts for i in layout.residents[number]}:
            # These answers are kept for other losses, so they must not see this one.
            layout.suitable(layout.units[index])
        for host in hosts:
            layout.state.put("host", host.name, host.replaced(state="offline"))
        yield
        for host in hosts:
            layout.state.put("host", host.name, host)

    def _note(self, note: str | None) -> None:
        if note and note not in self.notes:
            self.notes.append(note)
