"""The answer to whether a cluster survives the loss of hosts."""

from dataclasses import dataclass

from placement_sched.model.value import Result


@dataclass(frozen=True)
class Failure(Result):
    """A loss that the cluster is proved not to survive."""

    lost: tuple[str, ...]
    stranded: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Cause(Result):
    """One thing that makes `losses` losses fatal, the resources it strands, and what would mend it.

    `kind` is `quorum`, `data`, `pinned`, `unsuitable`, `rule`, `filter` or `capacity`.
    """

    kind: str
    losses: int
    resources: tuple[str, ...]
    remedy: str


@dataclass(frozen=True)
class Resilience(Result):
    """`status` is `safe`, `unsafe` or `unknown`. Of all `losses`, `decided` have an answer.

    `manual` lists the resources that would fit elsewhere, but that nothing restarts.
    """

    status: str
    failures: tuple[Failure, ...]
    losses: int
    decided: int
    cut_short: bool
    notes: tuple[str, ...]
    causes: tuple[Cause, ...] = ()
    manual: tuple[str, ...] = ()
