"""Go through the possible losses of a cluster, and decide for each whether it is survived."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from placement_sched.cluster.ha_manager import Choices
from placement_sched.planning.failures import Cause, Failure
from placement_sched.planning.problem.loss import failure_domains, fullness
from placement_sched.planning.search.absorption import always_absorbs
from placement_sched.planning.search.loss_trial import Effort, Hosts, LossTrial, Outcome
from placement_sched.support.wording import listed

# Past this many, more failures tell nothing new and only fill memory.
MAX_FAILURES = 10_000
# The solver is asked to shorten the list of stranded resources for so many failures.
_POLISHED_FAILURES = 20
# An HA manager is asked about so many losses at a time.
_BATCH = 64


class LossCheck:
    """Of `total` losses, `decided` have an answer after `run`, and `failures` are fatal."""

    def __init__(self, trial: LossTrial, lose: int, by: str | None) -> None:
        self.trial, self.layout, self.deadline = trial, trial.layout, trial.deadline
        self._names = trial.layout.names_of
        self.domains = failure_domains(trial.layout, by, idle_too=trial.votes.matter)
        self.lose = min(lose, len(self.domains))
        self.total, self.decided = math.comb(len(self.domains), self.lose), 0
        self.failures: list[Failure] = []
        self.doubtful: list[tuple[str, ...]] = []
        self.notes: list[str] = []
        self._losses_by_cause = Counter[str]()
        self._victims: defaultdict[str, set[str]] = defaultdict(set)
        self._is_absorbed = False
        self._most_failures = MAX_FAILURES

    def run(
        self,
        *,
        solver: bool = True,
        first_only: bool = False,
        suspect: Iterable[str] = (),
        skip: Collection[tuple[str, ...]] = (),
    ) -> None:
        """Decide the losses: first that of the `suspect` hosts, and then the fullest."""
        if self.deadline.is_up():
            return
        self._most_failures, votes = 1 if first_only else MAX_FAILURES, self.trial.votes
        by_votes = sorted(self.domains, key=lambda hosts: -votes.of(self._names(hosts)))
        worst = self._names(itertools.chain(*by_votes[: self.lose]))
        keeps_quorum = votes.after(worst).holds
        self._is_absorbed = always_absorbs(self.layout, self.domains, self.lose, self.deadline)
        if self._is_absorbed and keeps_quorum and not self.trial.blind:
            self.decided = self.total
            return
        waiting = self._losses(suspect if keeps_quorum else worst)
        hard = self._pass(self._unless(waiting, skip), Effort(polish=solver))
        # The solver gets a little time for each hard loss before it gets all for one.
        for patient in (False, True) if solver else ():
            hard = self._pass(hard, Effort(exact=True, patient=patient))
        self._note(self.trial.missing_extra)
        for lost in hard[:5]:
            names = listed(self._names(lost))
            self._note(f"no packing was found for the loss of {names}, nor a proof against one")

    def causes(self) -> tuple[Cause, ...]:
        """The commonest first."""
        ranked = sorted(self._losses_by_cause.items(), key=lambda item: (-item[1], item[0]))
        return tuple(Cause(kind, n, tuple(sorted(self._victims[kind]))) for kind, n in ranked)

    def _losses(self, first: Iterable[str]) -> Iterator[Hosts]:
        suspects, weight = set(first), fullness(self.layout)

        def urgency(hosts: list[int]) -> tuple[bool, float]:
            return suspects.isdisjoint(self._names(hosts)), -weight[hosts].sum()

        for loss in itertools.combinations(sorted(self.domains, key=urgency), self.lose):
            yield tuple(sorted(itertools.chain(*loss)))

    def _unless(
        self, losses: Iterable[Hosts], skip: Collection[tuple[str, ...]]
    ) -> Iterator[Hosts]:
        for lost in losses:
            if skip and self._names(lost) in skip:
                self.decided += 1
            else:
                yield lost

    def _foreseen(self, losses: Iterable[Hosts]) -> Iterator[tuple[Hosts, Sequence[Choices]]]:
        waiting = iter(losses)
        while batch := list(itertools.islice(waiting, _BATCH)):
            yield from zip(batch, self.trial.foresee(batch), strict=True)

    def _pass(self, losses: Iterable[Hosts], effort: Effort) -> list[Hosts]:
        """Try each loss. Returns those left undecided, or nothing if the check has to stop."""
        hard = []
        for lost, foreseen in self._foreseen(losses):
            self.deadline.share_done = self.decided / self.total
            if len(self.failures) == self._most_failures:
                if self._most_failures == MAX_FAILURES:
                    self._note(f"the search stopped after {MAX_FAILURES:,} failures")
                return []
            if self.deadline.is_up():
                return []
            if self._is_absorbed and len(self.doubtful) == MAX_FAILURES:
                return []  # the verdict stands, and more doubts tell nothing new
            if not len(self.failures) < _POLISHED_FAILURES < self._most_failures:
                effort = effort._replace(polish=False)
            outcome = self.trial.outcome(lost, foreseen, effort, fits=self._is_absorbed)
            if outcome.is_open:
                hard.append(lost)
            elif outcome.doubts:
                self._doubt(lost, outcome.doubts)
            else:
                self.decided += 1
                if outcome.reason:
                    self._fail(lost, outcome)
        return hard

    def _doubt(self, lost: Hosts, doubts: Iterable[str]) -> None:
        if len(self.doubtful) < MAX_FAILURES:
            self.doubtful.append(self._names(lost))
        for doubt in doubts:
            # A doubt that goes on with an example is told for one loss only.
            gist = doubt.partition("; under ")[0]
            if not any(note.startswith(gist) for note in self.notes):
                example = f" if {listed(self._names(lost))} is lost" * (gist != doubt)
                self._note(doubt + example)

    def _fail(self, lost: Hosts, outcome: Outcome) -> None:
        full, limit = self._names(outcome.overloaded), np.maximum(self.layout.limit, 1)
        excess = sum((over / limit[:, host]).sum() for host, over in outcome.overloaded.items())
        stranded = tuple(sorted(outcome.stranded))
        self.failures.append(
            Failure(self._names(lost), stranded, outcome.reason, full, float(excess))
        )
        squeezed = (key for key, host in outcome.placements.items() if host in full)
        kinds = dict.fromkeys(squeezed, "overload") | outcome.stranded
        self._losses_by_cause.update(
            [outcome.halted_by] if outcome.halted_by else set(kinds.values())
        )
        for key, kind in kinds.items():
            self._victims[kind].add(key)

    def _note(self, note: str | None) -> None:
        if note and note not in self.notes:
            self.notes.append(note)
