"""A plan, and the hosts before and after it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from placement_sched.acting.execution.apply import apply
from placement_sched.acting.execution.result import ApplyResult
from placement_sched.cluster import transitions
from placement_sched.cluster.state import ClusterState
from placement_sched.planning.plan import Plan
from placement_sched.report.hosts import Meter, meters, natural, view_of
from placement_sched.scheduling.scheduler import Scheduler


@dataclass(frozen=True)
class HostChange:
    name: str
    traffic: str
    # Before and after, for each class that changes on some host.
    meters: Sequence[tuple[Meter | None, Meter | None]]


@dataclass(frozen=True)
class Preview:
    plan: Plan
    # A dry run, which tells whether the plan still fits.
    rehearsal: ApplyResult
    hosts: Sequence[HostChange]
    # By id, the `name` label of a resource that moves.
    names: Mapping[str, str | None]

    @cached_property
    def sizes(self) -> Mapping[int, int]:
        """By wave, its number of moves."""
        return Counter(move.wave for move in self.plan.moves)


def preview(plan: Plan, scheduler: Scheduler, state: ClusterState, classes: list[str]) -> Preview:
    after, names = state.copy(), {}
    for move in (move for wave in plan.waves for move in wave):
        if (resource := after.resources.get(move.resource)) and move.target in after.hosts:
            there = transitions.arrive(after, resource, move.target, assignment=move.assignment)
            after.put("resource", resource.id, there)
            names[resource.id] = resource.labels.get("name")
    classes = [c for c in classes if (state.hosts.used(c) != after.hosts.used(c)).any()]
    touched = {name for move in plan.moves for name in (move.source, move.target)}
    changes = []
    for name in sorted(touched & state.ledger.accounts.keys(), key=natural):
        old, new = (each.ledger.accounts[name].residents.keys() for each in (state, after))
        pairs = zip(*(meters(view_of(each, name), classes) for each in (state, after)), strict=True)
        flows = {"leave": len(old - new), "arrive": len(new - old)}
        traffic = ", ".join(f"{n:,} {verb}{'s' * (n == 1)}" for verb, n in flows.items() if n)
        changes.append(HostChange(name, traffic or "ends as it is", list(pairs)))
    changes.sort(key=lambda change: change.name not in plan.emptied)
    return Preview(plan, apply(plan, scheduler, None, dry_run=True), changes, names)
