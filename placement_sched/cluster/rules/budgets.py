"""Whether resources may be unavailable now. Whatever restarts, stops or evicts them asks here."""

from collections.abc import Iterable, Iterator

from placement_sched.cluster.rules.totals import Member, RuleTotals
from placement_sched.cluster.state import ClusterState
from placement_sched.model import DisruptionBudget, Host, Resource
from placement_sched.model.resource import CLAIM_LABEL
from placement_sched.support.wording import listed

_UP = ("online", "maintenance")


def over_budget(state: ClusterState, ids: Iterable[str]) -> str | None:
    """Why these resources may not all be unavailable now, or None if they may.

    One that is unavailable already costs nothing more. Call it inside a read or a write.
    """
    going: dict[DisruptionBudget, list[str]] = {}
    for key in dict.fromkeys(ids):
        for rule in state.index.of.get(key, ()) if key in state.resources else ():
            is_budget = isinstance(rule, DisruptionBudget) and rule.strict
            if is_budget and not is_unavailable(Member(state, state.resources[key])):
                going.setdefault(rule, []).append(key)  # type: ignore[arg-type]
    faults = []
    for rule, keys in going.items():
        down = state.watcher(RuleTotals).without(rule, unavailable)
        faults.append(objection(rule, keys, sorted(map(str, down))))
    return " and ".join(filter(None, faults)) or None


def objection(rule: DisruptionBudget, going: list[str], down: list[str]) -> str | None:
    """Why a budget does not let these members go down beside those that are, if it does not."""
    if not going or len(going) + len(down) <= rule.max_unavailable:
        return None
    already = f", and {listed(down)} {'is' if len(down) == 1 else 'are'} down already" * bool(down)
    return (
        f"{listed(going)} would be down, but rule {rule.name!r} allows "
        f"{rule.max_unavailable} unavailable{already}"
    )


def is_unavailable(member: Member) -> bool:
    """Whether it has no host, is not running, has an error, or is being restarted by a move."""
    resource, host = member.resource, member.leaving or member.host
    if host is None or host.state not in _UP or resource.state != "running" or resource.error:
        return True
    if CLAIM_LABEL in resource.labels:
        return True
    restarts = not resource.live_migration or "_relocating" in vars(resource)
    return resource.target is not None and restarts


def unavailable(rule: DisruptionBudget, member: Member) -> Iterator[tuple[str, int]]:
    """The measure whose keys are the ids of the members that are down."""
    if is_unavailable(member):
        yield member.resource.id, 1


def interrupts(resource: Resource, source: Host, target: Host) -> bool:
    """Whether a planned move takes down a resource that is up."""
    return not resource.live_migration and resource.state != "stopped" and source.state != "offline"
