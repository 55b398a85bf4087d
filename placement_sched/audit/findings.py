"""One thing that an audit found."""

from dataclasses import dataclass

from placement_sched.model.value import Result


@dataclass(frozen=True)
class Finding(Result):
    """One thing that an audit found. `severity` is `error` or `warning`.

    `kind` is `conflict`, `never-holds`, `no-effect`, `unknown-name`, `violation`, `overload`,
    `over-quota`, `full`, `stale-replica`, `missing-data`, `gap`, `failover` or `outage`.
    """

    severity: str
    kind: str
    message: str
    rules: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
