"""The answer to whether a cluster survives the loss of hosts."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Failure:
    """A loss that the cluster is proved not to survive."""

    lost: tuple[str, ...]
    stranded: tuple[str, ...]
    reason: str

    def to_dict(self) -> dict[str, Any]:
        """The same in JSON's own types."""
        return {"lost": list(self.lost), "stranded": list(self.stranded), "reason": self.reason}


@dataclass(frozen=True)
class Cause:
    """One thing that makes `losses` losses fatal, the resources it strands, and what would mend it.

    `kind` is `quorum`, `data`, `pinned`, `unsuitable`, `rule`, `filter` or `capacity`.
    """

    kind: str
    losses: int
    resources: tuple[str, ...]
    remedy: str

    def to_dict(self) -> dict[str, Any]:
        """The same in JSON's own types."""
        return vars(self) | {"resources": list(self.resources)}


@dataclass(frozen=True)
class Resilience:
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

    def to_dict(self) -> dict[str, Any]:
        """The same in JSON's own types."""
        return vars(self) | {
            "failures": [failure.to_dict() for failure in self.failures],
            "notes": list(self.notes),
            "causes": [cause.to_dict() for cause in self.causes],
            "manual": list(self.manual),
        }
