"""Give resources their assignments, whether or not a filter was asked first."""

from collections.abc import Iterable, Sequence

from placement_sched.cluster.providers.fit import ProviderFit
from placement_sched.cluster.providers.host_fit import Applicant, HostFit, Scores
from placement_sched.cluster.providers.search import MAX_WORK, GaveUp
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource
from placement_sched.model.assignment import check_assignment, ends, within_reach
from placement_sched.model.fields import NOTHING, FrozenMap
from placement_sched.model.provider import Assignment


def fitting(
    providers: ProviderFit, host: str, scores: Scores | None = None
) -> dict[str, Assignment] | None:
    """By id, assignments that fit on a host; or None if the search finds none."""
    try:
        return providers.assign(host, scores)
    except GaveUp:
        return None


def best_effort(providers: ProviderFit, host: str, scores: Scores | None) -> dict[str, Assignment]:
    """Assignments that fit, or else ones that overbook the host's providers.

    A need that none of them could ever meet is left out.
    """
    found = fitting(providers, host, scores)
    return _regardless(providers.on(host), keep=False) if found is None else found


def _regardless(fit: HostFit, *, keep: bool) -> dict[str, Assignment]:
    """Assign each need by itself, where there is room if there is any."""
    found: dict[str, dict[str, tuple[str, ...]]] = {}
    for family in fit.families():
        for overbook in (False, True):
            try:
                solved = fit.solve(only=family, keep=keep, overbook=overbook, limit=MAX_WORK // 20)
            except GaveUp:
                continue
            if solved is not None:
                fit.take(family, solved)
                for key, assignment in solved.items():
                    found.setdefault(key, {}).update(assignment)
                break
    return {key: FrozenMap(assignment) for key, assignment in found.items()}


def complete(state: ClusterState, hosts: Iterable[str], only: str | None = None) -> None:
    """Assign what is still unassigned on these hosts: of all their resources, or `only` of one."""
    ledger, names = state.ledger, list(hosts)
    # Sources first, so that a move keeps the shared providers that it has there.
    for end, key in (("host", "assignment"), ("target", "target_assignment")):
        for name in names:
            residents = ledger.accounts[name].residents
            movers = [
                Applicant(resource, not ledger.occupies(resource, name))
                for resource in (residents.values() if only is None else [residents[only]])
                if getattr(resource, end) == name and ledger.providers.concerns(resource)
            ]
            if movers and ledger.providers.of(name):
                _complete(state, name, key, movers)


def _complete(state: ClusterState, host: str, key: str, movers: Sequence[Applicant]) -> None:
    lacking = {
        entry.resource.id
        for entry in HostFit(state, host, movers).entries
        if entry.want.name not in getattr(entry.resource, key)
    }
    if not lacking:
        return
    fit = HostFit(state, host, (mover for mover in movers if mover.resource.id in lacking))
    try:
        found = fit.solve(keep=True, limit=MAX_WORK // 20)
    except GaveUp:
        found = None
    for name, assignment in (_regardless(fit, keep=True) if found is None else found).items():
        resource = state.resources[name]
        whole = FrozenMap({**assignment, **getattr(resource, key, NOTHING)})
        if whole != getattr(resource, key):
            state.put("resource", name, resource.replaced(**{key: whole}))


def asks_the_same(old: Resource, new: Resource) -> bool:
    """Whether two values of one resource ask the same of the same hosts' providers."""
    keys = ("host", "target", "needs", "demand", "state")
    return all(getattr(old, key) == getattr(new, key) for key in keys)


def carried_over(old: Resource | None, new: Resource) -> Resource:
    """`new`, with the providers that it leaves open as `old` has them, if it asks the same."""
    if old is None or not (old.assignment or old.target_assignment) or not asks_the_same(old, new):
        return new
    merged = {key: {**getattr(old, key), **given} for _, key, given in ends(new)}
    return new.replaced(**{key: FrozenMap(each) or None for key, each in merged.items()})


def check_assignments(state: ClusterState, resources: Iterable[Resource]) -> None:
    """Raise if one of these resources has an assignment that its providers do not make good."""
    for resource in resources:
        for host, key, assignment in ends(resource):
            if assignment:
                suppliers = state.ledger.providers.of(host)
                check_assignment(resource, key, {n: s.provider for n, s in suppliers.items()})


def settle_host(state: ClusterState, name: str) -> None:
    """After a change to a host's providers: check what is on it, and assign what now has to be."""
    shared = [s.provider for s in state.ledger.providers.of(name).values() if s.shared]
    within_reach(state.host(name), shared)
    check_assignments(state, state.ledger.accounts[name].residents.values())
    complete(state, [name])
