"""Which losses the cluster survives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from placement_sched.cluster.state import ClusterState
from placement_sched.planning import Resilience, resilience
from placement_sched.report.hosts import natural
from placement_sched.scheduling.scheduler import Scheduler


class Some(NamedTuple):
    """A number of losses, with their names if each is of one thing."""

    number: int
    names: Sequence[str] = ()


@dataclass(frozen=True)
class Losses:
    result: Resilience
    # Such as `any one host` or `any 2 racks`.
    subject: str
    # What is lost in each of the result's failures.
    failed: Sequence[str]
    # The losses that are proved harmless, and those that have no answer.
    harmless: Some
    undecided: Some


def losses(
    scheduler: Scheduler, state: ClusterState, lose: int, by: str | None, time_limit: float
) -> Losses:
    result = resilience(scheduler, lose, by, time_limit)

    def domains(hosts: Iterable[str]) -> list[str]:
        if by is None:
            return sorted(hosts, key=natural)
        values = {state.host(name).labels.get(by, "(none)") for name in hosts}
        return [f"{by}={value}" for value in sorted(values, key=natural)]

    failed = [", ".join(domains(failure.lost)) for failure in result.failures]
    harmless, undecided = Some(result.decided - len(failed)), Some(result.losses - result.decided)
    if not state.ledger.accounts:
        harmless = undecided = Some(0)
    elif lose == 1:
        at_stake = (
            name
            for name, account in state.ledger.accounts.items()
            if account.host.state == "online"
            or (account.host.state == "maintenance" and account.residents)
        )
        others = set(domains(at_stake)) - set(failed)
        doubted = set(domains(name for lost in result.doubtful for name in lost))
        doubted = doubted if harmless.number else others
        harmless, undecided = _named(harmless, others - doubted), _named(undecided, doubted)
    subject = f"any one {by or 'host'}" if lose == 1 else f"any {lose} {by or 'host'}s"
    return Losses(result, subject, failed, harmless, undecided)


def _named(some: Some, names: set[str]) -> Some:
    """Where the time ran out, it is not known which of them had their turn."""
    return Some(some.number, sorted(names, key=natural)) if len(names) == some.number else some
