"""What would happen if some hosts died, or entered maintenance mode. Nothing is changed."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from placement_sched.audit import present
from placement_sched.cluster import transitions
from placement_sched.cluster.ha_manager import HaManager, manager_of
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Floats
from placement_sched.model import Resource
from placement_sched.planning.failures import Failover
from placement_sched.planning.planners.plan_builder import fork
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.forked_chain import ForkedChain
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import displaced
from placement_sched.planning.problem.restrictions import host_names
from placement_sched.planning.search import greedy
from placement_sched.planning.search.loss_trial import Effort, Outcome, refusal
from placement_sched.planning.search.survival import Survival, with_moves_finished
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import counted

_EFFORT = Effort(
    exact=True,
    patient=True,
    explain=True,
    pickers=(greedy.by_weighers, greedy.roomiest, greedy.tightest),
)


def failover(
    scheduler: Scheduler,
    hosts: Iterable[str],
    time_limit: float = 10,
    *,
    cancel: threading.Event | None = None,
) -> Failover:
    """Foresee the loss of these hosts: where the cluster's own HA manager would send what they
    hold, or if it has none, where our recovery plan would.
    """
    deadline, state = Deadline("Trying the failover", time_limit, cancel), fork(scheduler)
    if not (names := host_names(state, "hosts", hosts)):
        raise InvalidInput("hosts: name at least one")
    for host in map(state.host, names):
        if host.state == "unknown":  # the question supposes that it is dead
            state.put("host", host.name, host.replaced(state="maintenance"))
    trial = Survival(scheduler.selector, deadline, len(names)).trial_of(state)
    layout, manager = trial.layout, trial.manager
    lost = tuple(layout.numbers[name] for name in names)
    down = {member.id: member for host in lost for member, _ in displaced(layout, host)}
    (foreseen,) = trial.foresee([lost])
    shown = outcome = trial.outcome(lost, foreseen, _EFFORT)
    if manager and not (outcome.halted_by or outcome.is_foreseen):
        can_tell = foreseen and not manager.unforeseeable()
        shown = trial.follow(lost, foreseen[0], _EFFORT) if can_tell else Outcome()
    layout.replay(())

    if manager:
        manual = down.keys() - trial.managed
    else:
        manual = {key for key, each in down.items() if not each.ha or each.error}
    homeless = manual & shown.stranded.keys() if manager else set()
    free = layout.free.copy()
    for key, name in shown.placements.items():
        if key not in shown.reasons:
            free[:, layout.numbers[name]] -= layout.load_of(layout.state.resources[key])
    notes = list(dict.fromkeys(outcome.doubts))
    if outcome.is_open:
        notes.append("no places were found for all of them, nor a proof that there are none")
    if moving := sum(1 for resource in state.resources.values() if resource.target):
        notes.append(f"{counted(moving, 'move')} under way counted as finished")
    if manager:
        notes += _broken_rules(scheduler, state, names, shown)
    return Failover(
        "unsafe" if outcome.reason else "unknown" if outcome.doubts or outcome.is_open else "safe",
        names,
        str(manager) if manager else None,
        shown.placements,
        tuple(sorted(shown.stranded.keys() - homeless)),
        layout.names_of(shown.overloaded),
        tuple(sorted(manual)),
        tuple(sorted(homeless)),
        outcome.reason,
        shown.reasons,
        _shares(layout, layout.free, names),
        _shares(layout, free, names),
        deadline.cut_short,
        (*notes, *filter(None, [trial.missing_extra]), *deadline.finish()),
    )


def _shares(layout: Layout, free: Floats, lost: Iterable[str]) -> dict[str, dict[str, float]]:
    """For each online host that is left, the share in use of its limit for each class."""
    classes = [
        (dim, kind.name) for dim, kind in enumerate(layout.dimensions) if kind.name == kind.cls
    ]
    return {
        layout.names[host]: {
            cls: (limit - free.item(dim, host)) / limit
            for dim, cls in classes
            if (limit := layout.limit.item(dim, host))
        }
        for host in np.flatnonzero(layout.online & ~layout.among(lost)).tolist()
    }


def _broken_rules(
    scheduler: Scheduler, state: ClusterState, lost: Iterable[str], outcome: Outcome
) -> Iterator[str]:
    """The strict rules that the manager would break, since they are not its own."""
    state, filters = with_moves_finished(state), scheduler.selector.chain.filters
    before = {each.rules for each in present.findings(state, filters) if each.severity == "error"}
    for name in lost:
        for each in list(state.ledger.accounts[name].residents.values()):
            host = None if each.id in outcome.reasons else outcome.placements.get(each.id)
            moved = transitions.arrive(state, each, host) if host else transitions.nowhere(each)
            state.put("resource", each.id, moved)
    for finding in present.findings(state, filters):
        if finding.rules and finding.severity == "error" and finding.rules not in before:
            yield f"HA does not keep every rule, so afterwards {finding.message}"


class Drain(NamedTuple):
    """Where maintenance mode would send each resource; and by id, why that would go wrong."""

    placements: Mapping[str, str]
    misplaced: Mapping[str, str]


def foresee_maintenance(scheduler: Scheduler, hosts: Iterable[str]) -> Drain | None:
    """Foresee how the cluster's own HA manager would empty these hosts. None if it has none.

    Moving one resource changes the manager's choices for others, so ask again afterwards.
    """
    state = with_moves_finished(fork(scheduler))
    names = host_names(state, "hosts", hosts)
    for host in map(state.host, names):
        if host.state == "online":
            state.put("host", host.name, host.replaced(state="maintenance"))
    if (manager := manager_of(state)) is None:
        return None
    held = (each for name in names for each in state.ledger.accounts[name].residents.values())
    own = sorted(each.id for each in held if manager.manages(each) and each.state != "stopped")
    online = [name for name, each in state.ledger.accounts.items() if each.host.state == "online"]
    gaps = [gap.text for gap in (*state.gaps("room", online), *state.gaps("rules", own))]
    every = [manager, *(each.manager for each in manager.alternatives())]
    if why := next(filter(None, [*(each.unforeseeable() for each in every), *gaps]), None):
        return Drain({}, dict.fromkeys(own, f"HA's choice cannot be foreseen: {why}"))
    misplaced: dict[str, str] = {}
    for each in reversed(every):
        misplaced |= _misplaced(
            ForkedChain(scheduler.selector, state.copy(), recovering=False), each, names
        )
    for key in misplaced:
        if state.resources[key].strict_failback:
            misplaced[key] += "; with failback off, it might be moved beforehand"
    return Drain({key: host for key, host in manager.drain(names).items() if host}, misplaced)


def _misplaced(forked: ForkedChain, manager: HaManager, hosts: tuple[str, ...]) -> dict[str, str]:
    state, found = forked.state, dict[str, str]()
    for key, host in manager.drain(hosts).items():
        resource = state.resources[key]
        if why := manager.fails_to_drain(resource) or (not host and "HA would find it no host"):
            found[key] = why
        elif host and (why := _objection(forked, resource, host, hosts)):
            found[key] = f"HA would send it to {host}: {why}"
        elif host:
            state.put("resource", key, transitions.arrive(state, resource, host))
    return found


def _objection(forked: ForkedChain, resource: Resource, host: str, closed: tuple[str, ...]) -> str:
    state = forked.state
    if resource.local_data and host not in resource.replicas:
        return "it has no copy of its data there"
    # The filters take it that a group follows, but the manager moves one resource at a time.
    for mate in map(state.resources.get, state.index.ties(resource.id).group):
        if mate and mate.host not in (None, host, *closed):
            return f"it stays together with {mate.id}, which is on {mate.host}"
    return refusal(forked, resource.id, forked.names.index(host))
