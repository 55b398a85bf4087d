"""What came of a group's action, member by member."""

from dataclasses import dataclass
from typing import Any

from placement_sched.model.value import Result
from placement_sched.support.wording import counted, listed

FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Outcome(Result):
    """What became of one member: created, deleted, added, removed, restored or failed."""

    member: str
    status: str
    host: str | None = None
    address: str | None = None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class ActionResult:
    """The outcomes of an action. `errors` are failures that belong to no single member."""

    group: str
    action: str
    outcomes: tuple[Outcome, ...] = ()
    errors: tuple[str, ...] = ()

    @property
    def succeeded(self) -> list[str]:
        """Return the ids of the members for which the action worked."""
        return [outcome.member for outcome in self.outcomes if outcome.status != FAILED]

    @property
    def failed(self) -> dict[str, str]:
        """Return the reason for each member that failed, by id."""
        return {o.member: o.reason or "" for o in self.outcomes if o.status == FAILED}

    @property
    def ok(self) -> bool:
        """Whether nothing at all failed."""
        return not self.errors and not self.failed

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        return {
            "group": self.group,
            "action": self.action,
            "ok": self.ok,
            "outcomes": [outcome.to_dict() for outcome in self.outcomes],
            "errors": list(self.errors),
        }

    def __str__(self) -> str:
        title = f"{self.action} of group {self.group!r}"
        if self.ok:
            return f"{title} changed {counted(len(self.outcomes), 'member')}"
        reasons = [*self.errors, *(f"{member}: {why}" for member, why in self.failed.items())]
        return f"{title} {'partly ' if self.succeeded else ''}failed: {listed(reasons, 3)}"
