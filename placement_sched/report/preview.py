"""A plan, with the hosts before and after it, and the cluster that it would leave."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from placement_sched.acting.execution.apply import apply
from placement_sched.acting.execution.result import ApplyResult
from placement_sched.cluster import transitions
from placement_sched.cluster.state import ClusterState
from placement_sched.planning.plan import Plan
from placement_sched.report.hosts import Meter, classes_of, meters, natural, view_of
from placement_sched.report.survey import Survey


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
    # None if the plan changes nothing, or cannot be carried out.
    after: Survey | None

    @property
    def is_stale(self) -> bool:
        status = self.rehearsal.status
        return status != "complete" and (status != "partial" or not self.plan.stranded)

    @property
    def notes(self) -> list[str]:
        """The plan's notes, without those on losses that the page shows anyway."""
        shown = {each.lost for each in self.after.losses.result.failures} if self.after else ()
        said = {f"warning: {each}" for each in self.plan.becomes_fatal if each.lost in shown}
        return [note for note in self.plan.notes if note not in said]

    @cached_property
    def sizes(self) -> Mapping[int, int]:
        """By wave, its number of moves."""
        return Counter(move.wave for move in self.plan.moves)


def preview(plan: Plan, survey: Survey) -> Preview:
    fork, rehearsal = survey.scheduler.fork(), apply(plan, survey.scheduler, None, dry_run=True)
    after = fork.manager.session.state
    for move in (move for wave in plan.waves for move in wave):
        if (resource := after.resources.get(move.resource)) and move.target in after.hosts:
            there = transitions.arrive(after, resource, move.target, assignment=move.assignment)
            after.put("resource", resource.id, there)
    changes, outcome = _changes(plan, survey.state, after), None
    does_something = plan.moves or (plan.emptied and not plan.stranded)
    if does_something and rehearsal.status in ("complete", "partial"):
        for name in plan.emptied:
            if after.host(name).state == "online":
                fork.manager.set_host_state(name, "maintenance")
        outcome = Survey(fork, survey.lose, survey.by, survey.time_limit)
    return Preview(plan, rehearsal, changes, outcome)


def _changes(plan: Plan, before: ClusterState, after: ClusterState) -> list[HostChange]:
    classes = [c for c in classes_of(before) if (before.hosts.used(c) != after.hosts.used(c)).any()]
    touched = {name for move in plan.moves for name in (move.source, move.target)}
    changes, states = [], (before, after)
    for name in sorted(touched & before.ledger.accounts.keys(), key=natural):
        old, new = (each.ledger.accounts[name].residents.keys() for each in states)
        pairs = zip(*(meters(view_of(each, name), classes) for each in states), strict=True)
        flows = {"leave": len(old - new), "arrive": len(new - old)}
        traffic = ", ".join(f"{n:,} {verb}{'s' * (n == 1)}" for verb, n in flows.items() if n)
        changes.append(HostChange(name, traffic or "ends as it is", list(pairs)))
    return sorted(changes, key=lambda change: change.name not in plan.emptied)


def manner(state: ClusterState, resource_id: str, mode: str) -> str:
    """Return how a resource would move now: `live`, `restart`, `recover` or `stopped`."""
    if resource := state.resources.get(resource_id):
        if resource.state == "stopped":
            return "stopped"
        if mode != "recover":
            mode = transitions.effective_mode(state, resource, mode)
    return {"migrate": "live", "relocate": "restart"}.get(mode, mode)
