"""Whether the cluster survives the loss of any few hosts, or racks."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator

from placement_sched.audit.ha import exposures
from placement_sched.cluster.ha_manager import HaManager, manager_of
from placement_sched.cluster.state import ClusterState
from placement_sched.model import HostAffinity, Resource, fields
from placement_sched.model.naming import captions
from placement_sched.planning.failures import Remedy, Resilience
from placement_sched.planning.planners.plan_builder import warn_of
from placement_sched.planning.planners.remedies import RemedySearch
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.restrictions import host_label
from placement_sched.planning.search.survival import Survival
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import listed

_SHARE_FOR_REMEDIES = 0.25


def resilience(
    scheduler: Scheduler,
    lose: int = 1,
    by: str | None = None,
    time_limit: float = 60,
    *,
    cancel: threading.Event | None = None,
) -> Resilience:
    """Try the failover after every loss of `lose` hosts, or of `lose` values of the label `by`."""
    fields.expect(scheduler, Scheduler)
    deadline, copy = Deadline("Checking losses", time_limit, cancel), scheduler.fork()
    state = copy.manager.session.state
    lose, by = fields.argument("lose", fields.integer(1), lose), host_label(state, by)
    result = Survival(scheduler.selector, deadline, lose, by).check(state, first_only=False)
    warn_of(result.notes)
    notes, manager = [*result.notes, *deadline.finish()], manager_of(state)
    if manual := _manual(state, manager, result):
        names = listed(map(captions(state.resources), manual))
        notes.append(f"nothing restarts {names} after a loss: turn on ha, or start them by hand")
    hosts = (account.host for account in state.ledger.accounts.values())
    if silent := listed(sorted(host.name for host in hosts if host.state == "unknown")):
        notes.append(f"the state of {silent} is unknown, so nothing is counted on there")
    if manager and (unknown := listed(map(repr, _unknown_to(manager, state)))):
        notes.append(f"HA does not know rule {unknown}, and may break it: 'failover' shows where")
    if manager and not result.failures and (lucky := exposures(state, manager)):
        names = listed(map(captions(state.resources), lucky))
        notes.append(
            f"as loads change, HA may choose a host where {names} cannot start: "
            "'check' prints the rule that prevents it"
        )
    result = dataclasses.replace(result, notes=tuple(notes), manual=manual)
    if not result.failures:
        return result
    seconds = deadline.seconds_left * _SHARE_FOR_REMEDIES
    remedies = _WhenRead(lambda: RemedySearch(lose, by, seconds, cancel).find(copy))
    causes = tuple(dataclasses.replace(each, _remedies=remedies) for each in result.causes)
    return dataclasses.replace(result, causes=causes, _remedies=remedies)


class _WhenRead:
    """Searches for the remedies once, and only for a caller who reads or pickles them."""

    def __init__(self, search: Callable[[], tuple[Remedy, ...]]) -> None:
        self._search = functools.cache(search)

    def __call__(self) -> tuple[Remedy, ...]:
        return self._search()

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial, (tuple, self())


def _manual(state: ClusterState, manager: HaManager | None, result: Resilience) -> tuple[str, ...]:
    """The running resources that no loss strands, but that the cluster would not restart."""
    causes = (cause for cause in result.causes if cause.kind not in ("quorum", "storage"))
    stranded = {key for cause in causes for key in cause.resources}

    def restarts(resource: Resource) -> bool:
        return manager.manages(resource) if manager else resource.ha and not resource.error

    return tuple(
        sorted(
            resource.id
            for resource in state.resources.values()
            if not restarts(resource)
            if resource.host and resource.state != "stopped" and not resource.expendable
            if resource.id not in stranded
            if state.host(resource.host).state in ("online", "maintenance")
        )
    )


def _unknown_to(manager: HaManager, state: ClusterState) -> Iterator[str]:
    """The strict rules that bind what the manager restarts, but are not its own."""
    own = {rule.name: rule for rule in state.settings["platform"].value.rules}
    for name, members in sorted(state.index.members.items()):
        rule = state.index.rules[name]
        if rule.strict and own.get(name) != rule:
            bound = [r for r in map(state.resources.get, members) if r and manager.manages(r)]
            # A host rule that only says where the data is adds nothing: that has been checked.
            if any(not (isinstance(rule, HostAffinity) and each.local_data) for each in bound):
                yield name
