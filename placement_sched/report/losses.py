"""Which losses the cluster survives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from placement_sched.cluster.state import ClusterState
from placement_sched.planning import Resilience, resilience
from placement_sched.report.hosts import natural
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import listed


@dataclass(frozen=True)
class Losses:
    result: Resilience
    # Such as `any one host` or `any 2 racks`.
    subject: str
    # What is lost in each of the result's failures.
    failed: Sequence[str]
    # The losses that did not fail: their number, their names if each is of one thing, and
    # whether they are all proved harmless.
    others: int
    names: Sequence[str]
    proved: bool


def losses(
    scheduler: Scheduler, state: ClusterState, lose: int, by: str | None, time_limit: float
) -> Losses:
    result = resilience(scheduler, lose, by, time_limit)

    def domains(hosts: Iterable[str]) -> list[str]:
        if by is None:
            return sorted(hosts, key=natural)
        values = {state.host(name).labels.get(by, "(none)") for name in hosts}
        return [f"{by}={value}" for value in sorted(values, key=natural)]

    failed = [listed(domains(failure.lost)) for failure in result.failures]
    others, names = result.losses - len(failed), []
    if lose == 1:
        at_stake = (
            name
            for name, account in state.ledger.accounts.items()
            if account.host.state == "online"
            or (account.host.state == "maintenance" and account.residents)
        )
        names = sorted(set(domains(at_stake)) - set(failed), key=natural)
    proved = result.decided == result.losses
    subject = f"any one {by or 'host'}" if lose == 1 else f"any {lose} {by or 'host'}s"
    return Losses(result, subject, failed, others, names if len(names) == others else [], proved)
