"""The answers to what happens when hosts are lost, and whether a cluster survives that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from placement_sched.model.value import Result
from placement_sched.planning.plan import Move

# The kinds of cause on which no choice of host has any bearing. Each has a remedy of its own.
OBSTACLES = ("quorum", "data", "pinned", "unsuitable")


@dataclass(frozen=True)
class Failover(Result):
    """What would happen if the `lost` hosts died. `status` is `safe`, `unsafe` or `unknown`.

    `placements` are the choices of `manager`, the cluster's own, or of our recovery plan if that
    is None. It leaves the `stranded` down, or sends them where they cannot start, and puts the
    `overloaded` hosts past a limit. Nothing restarts the `manual` resources, and those that are
    also `homeless` would not fit anywhere afterwards. `reason` says why it is unsafe, and
    `reasons` explain all that cannot start. `before` and `after` are, by host and class,
    the shares of its limit in use.
    """

    status: str
    lost: tuple[str, ...]
    manager: str | None
    placements: Mapping[str, str]
    stranded: tuple[str, ...]
    overloaded: tuple[str, ...]
    manual: tuple[str, ...]
    homeless: tuple[str, ...]
    reason: str
    reasons: Mapping[str, str]
    before: Mapping[str, Mapping[str, float]]
    after: Mapping[str, Mapping[str, float]]
    cut_short: bool
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Failure(Result):
    """A loss that the cluster is proved not to survive.

    `excess` adds up how far the `overloaded` hosts end past their limits, as shares of those.
    """

    lost: tuple[str, ...]
    stranded: tuple[str, ...]
    reason: str
    overloaded: tuple[str, ...] = ()
    excess: float = 0.0


@dataclass(frozen=True)
class Remedy(Result):
    """One change that was tried on a fork, after those before it. It leaves `left` losses fatal.

    `kind` is `setting`, `rule`, `moves`, `hosts`, `expendable`, or that of the cause it removes.
    """

    kind: str
    text: str
    left: int
    commands: tuple[str, ...] = ()
    moves: tuple[Move, ...] = ()
    # The kinds of cause that remain.
    causes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cause(Result):
    """One thing that makes `losses` losses fatal, and the resources that suffer from it.

    `kind` is `quorum`, `storage`, `data`, `pinned`, `unsuitable`, `misdirected`, `rule`, `filter`,
    `overload` or `capacity`.
    """

    kind: str
    losses: int
    resources: tuple[str, ...]
    _remedies: Callable[[], tuple[Remedy, ...]] | None = field(
        default=None, repr=False, compare=False
    )

    @property
    def remedy(self) -> str:
        """What would mend it, in words. See `Resilience.remedies`."""
        if self._remedies is None:
            return "run 'resilience' to learn what would mend it"
        steps = self._remedies()
        if not steps or self.kind in steps[-1].causes:
            return "nothing that was tried mends it"
        own = [step for step in steps if step.kind == self.kind and self.kind in OBSTACLES]
        general = [step for step in steps if step.kind not in OBSTACLES]
        return "; then ".join(step.text for step in own or general or steps)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"remedy": self.remedy}


@dataclass(frozen=True)
class Resilience(Result):
    """`status` is `safe`, `unsafe` or `unknown`. Of all `losses`, `decided` have an answer.

    `manual` lists the resources that would fit elsewhere, but that nothing restarts. The
    `doubtful` losses depend on something that the source does not show.
    """

    status: str
    failures: tuple[Failure, ...]
    losses: int
    decided: int
    cut_short: bool
    notes: tuple[str, ...]
    causes: tuple[Cause, ...] = ()
    manual: tuple[str, ...] = ()
    doubtful: tuple[tuple[str, ...], ...] = ()
    _remedies: Callable[[], tuple[Remedy, ...]] = field(default=tuple, repr=False, compare=False)

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        """The cheapest changes that were found to mend the failures, to be made in this order.

        The search for them runs when they are first read, in a quarter of the time that was left.
        """
        return self._remedies()

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"remedies": [step.to_dict() for step in self.remedies]}
