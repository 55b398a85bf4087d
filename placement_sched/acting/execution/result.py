"""What came of applying a plan."""

from dataclasses import dataclass, field
from typing import Any

from placement_sched.model.value import Result
from placement_sched.planning.plan import Move


@dataclass(frozen=True, slots=True)
class MoveOutcome:
    """What came of one move.

    `status` is `moved`, `ready` (in a dry run), `skipped` (done before), `blocked`, `failed`,
    `unknown` (both ends stay charged), `moving` or `pending` (not begun). `error` is what was
    raised, such as `TargetRefused`.
    """

    move: Move
    status: str = "pending"
    detail: str = ""
    seconds: float = 0.0
    error: BaseException | None = field(default=None, repr=False, compare=False)
    # The resource's id with its name, for messages.
    _caption: str = field(default="", repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON's own types."""
        own = {"status": self.status, "detail": self.detail, "seconds": round(self.seconds, 3)}
        return self.move.to_dict() | own

    def __str__(self) -> str:
        move, detail = self.move, self.detail and f": {self.detail}"
        who = self._caption or move.resource
        return f"{who} from {move.source} to {move.target}: {self.status}{detail}"


@dataclass(frozen=True, slots=True)
class ApplyResult(Result):
    """What came of a whole plan.

    `status` is `complete`, `partial` (all moves made, yet `stranded` has resources),
    `blocked`, `failed` or `interrupted`. `reason` says why it is not complete.
    """

    status: str
    moves: tuple[MoveOutcome, ...]
    stranded: tuple[str, ...] = ()
    reason: str = ""
    dry_run: bool = False
