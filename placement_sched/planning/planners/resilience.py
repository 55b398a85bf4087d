"""Whether the cluster survives the loss of any few hosts, or racks."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from placement_sched.cluster.host_manager import arrived
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Mask
from placement_sched.model import fields
from placement_sched.model.value import replaced
from placement_sched.planning.planners.plan_builder import fork, gaps_in
from placement_sched.planning.problem import reasons
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import SPLIT, Unit
from placement_sched.planning.search import greedy
from placement_sched.planning.search.absorption import always_absorbs
from placement_sched.planning.search.strategy import Strategy
from placement_sched.scheduling.scheduler import Scheduler, selector_of
from placement_sched.support.wording import counted, listed, suggestion

# Past this many, more failures tell nothing new and only fill memory.
MAX_FAILURES = 10_000


@dataclass(frozen=True)
class Failure:
    """A loss that the surviving hosts are proved unable to absorb."""

    lost: tuple[str, ...]
    stranded: tuple[str, ...]
    reason: str

    def to_dict(self) -> dict[str, Any]:
        return {"lost": list(self.lost), "stranded": list(self.stranded), "reason": self.reason}


@dataclass(frozen=True)
class Resilience:
    """`status` is `safe`, `unsafe` or `unknown`. Of all `losses`, `decided` have an answer."""

    status: str
    failures: tuple[Failure, ...]
    losses: int
    decided: int
    cut_short: bool
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        failures = [failure.to_dict() for failure in self.failures]
        return vars(self) | {"failures": failures, "notes": list(self.notes)}


class Loss(Goal):
    """Restart what ran on the lost hosts, and move nothing else."""

    moves_bystanders = False

    def misplaced(self, unit: Unit) -> list[int]:
        lost = super().misplaced(unit)
        return [n for n in lost if self.layout.count_stopped or unit.members[n].state != "stopped"]

    def open_to(self, unit: Unit) -> Mask:
        mask = self.open
        for host in unit.starts if unit.origin == SPLIT else ():
            if not self.emptied[host]:  # a surviving member stays, so the rest must join it
                mask = mask & self.layout.only(host)
        return mask


def resilience(
    scheduler: Scheduler, lose: int = 1, by: str | None = None, time_limit: float = 60
) -> Resilience:
    """Pack the survivors of every loss of `lose` hosts, or of `lose` values of the label `by`."""
    deadline, state = Deadline("Checking losses", time_limit), fork(scheduler)
    lose = fields.argument("lose", fields.integer(1), lose)
    moving = [resource for resource in state.resources.values() if resource.target is not None]
    for resource in moving:
        state.put("resource", resource.id, arrived(resource, resource.target or ""))
    layout = Layout(selector_of(scheduler), state)
    domains = _domains(layout, None if by is None else fields.argument("by", fields.name, by))
    down = _awaiting_recovery(layout)
    check = _LossCheck(layout, deadline, domains, min(lose, len(domains)))
    check.run()

    gaps = gaps_in(layout)
    notes = [*check.notes, *deadline.finish(), *gaps]
    if moving:
        notes.append(f"{counted(len(moving), 'move')} under way counted as finished")
    if down:
        notes.append(f"what is still on {listed(down)} needs room too: repair first")
    complete = check.decided == check.total and not (gaps or down or deadline.cut_short)
    return Resilience(
        "unsafe" if check.failures else "safe" if complete else "unknown",
        tuple(sorted(check.failures, key=lambda failure: failure.lost)),
        check.total,
        check.decided,
        deadline.cut_short,
        tuple(notes),
    )


def _awaiting_recovery(layout: Layout) -> list[str]:
    """The offline hosts whose resources have yet to take their room on the others."""
    goal = Loss(layout, layout.in_state("offline"))
    units = [layout.units[fault.suspects[0]] for fault in goal.faults()]
    return sorted({layout.names[unit.starts[n]] for unit in units for n in goal.misplaced(unit)})


def _domains(layout: Layout, label: str | None) -> list[list[int]]:
    """The hosts that fail together. One in maintenance counts for as long as it holds anything."""
    labels = {key for host in layout.hosts for key in host.labels}
    if label is not None and label not in labels:
        raise InvalidInput(
            f"by: no host has the label {label!r}{suggestion(label, sorted(labels))}"
        )
    found: dict[int, list[int]] = {}
    for number, (host, domain) in enumerate(zip(layout.hosts, layout.domains(label), strict=True)):
        if host.state == "online" or (host.state == "maintenance" and layout.residents[number]):
            found.setdefault(domain, []).append(number)
    return list(found.values())


class _LossCheck:
    def __init__(
        self, layout: Layout, deadline: Deadline, domains: list[list[int]], lose: int
    ) -> None:
        self.layout, self.deadline, self.lose = layout, deadline, lose
        # The fullest first: if time runs out, the likeliest failures have been seen.
        used = layout.limit - layout.free
        weight = (used / np.maximum(used.sum(axis=1, keepdims=True), 1)).sum(axis=0)
        self.domains = sorted(domains, key=lambda hosts: -weight[hosts].sum())
        self.total, self.decided = math.comb(len(domains), lose), 0
        self.failures: list[Failure] = []
        self.notes: list[str] = []

    def run(self) -> None:
        if self.deadline.is_up():
            return
        if always_absorbs(self.layout, self.domains, self.lose, self.deadline):
            self.decided = self.total
            return
        losses = itertools.combinations(self.domains, self.lose)
        waiting: Iterator[list[int]] = (sorted(itertools.chain(*loss)) for loss in losses)
        # The solver gets a little time for each hard loss before it gets all for one.
        for exact, patient in ((False, False), (True, False), (True, True)):
            hard = []
            for lost in waiting:
                self.deadline.share_done = self.decided / self.total
                if self.deadline.is_up():
                    return
                if len(self.failures) == MAX_FAILURES:
                    self.notes.append(f"the search stopped after {MAX_FAILURES:,} failures")
                    return
                if self._decide(lost, exact=exact, patient=patient):
                    self.decided += 1
                else:
                    hard.append(lost)
            waiting = iter(hard)
        for lost in itertools.islice(waiting, 5):
            names = listed(self.layout.names[host] for host in lost)
            self.notes.append(
                f"no packing was found for the loss of {names}, nor a proof against one"
            )

    def _decide(self, lost: list[int], *, exact: bool, patient: bool) -> bool:
        layout = self.layout
        layout.replay(())
        emptied = np.zeros(len(layout.names), np.bool_)
        emptied[lost] = True
        with self._offline(lost):
            goal = Loss(layout, emptied)
            strategy = Strategy(goal, self.deadline)
            strategy.try_quickly((greedy.roomiest, greedy.tightest))
            failed = strategy.proof is not None or bool(goal.hopeless())
            # With a failure proved, the solver could only shorten its list, so it gets a small say.
            if exact or (failed and len(self.failures) < 20 and len(strategy.reach) <= 40):
                strategy.try_exactly(patient=patient)
            if strategy.missing_extra and strategy.missing_extra not in self.notes:
                self.notes.append(strategy.missing_extra)
            layout.replay(strategy.steps)
            if strategy.proof is None and not goal.hopeless():
                return not strategy.stranded
            faults = (*goal.hopeless(), *goal.faults())
            stranded = sorted(u.members[n].id for f in faults for u, n in goal.stranded(f))
            unit = layout.units[faults[0].blamed[0]]
            # A proof seldom says what to change; what keeps one resource out does.
            example = f"{unit.members[0].id}: {reasons.obstacle(goal, unit)}"
            reason = f"{strategy.proof}; {example}" if strategy.proof else example
        self.failures.append(Failure(tuple(layout.names[n] for n in lost), tuple(stranded), reason))
        return True

    @contextlib.contextmanager
    def _offline(self, lost: list[int]) -> Iterator[None]:
        """Opaque filters must see the loss too."""
        hosts = [self.layout.hosts[number] for number in lost] if self.layout.opaque else []
        for host in hosts:
            self.layout.forked.state.put("host", host.name, replaced(host, state="offline"))
        yield
        for host in hosts:
            self.layout.forked.state.put("host", host.name, host)
