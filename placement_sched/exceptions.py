"""Every error that the library raises. A call that raises has changed nothing."""

from typing import Any

__all__ = [
    "InvalidInput",
    "MissingExtra",
    "MoveBlocked",
    "NoValidHost",
    "OutcomeUnknown",
    "PlacementError",
    "PluginError",
    "Refused",
    "RuleConflict",
    "ServiceError",
    "StoreConflict",
]


class PlacementError(Exception):
    """The base of all our errors."""


class InvalidInput(PlacementError, ValueError):
    """A document, option or argument is wrong. The message names the place and the cause."""


class RuleConflict(InvalidInput):
    """Strict rules keep the same resources both together and apart."""


class MissingExtra(InvalidInput):
    """The call needs an optional dependency. The message names the extra to install."""


class Refused(PlacementError):
    """The question was valid, and the answer is no."""


class NoValidHost(Refused):
    """No host may take the resource. The reasons are worked out when first read."""

    def __init__(self, refusal: Any) -> None:
        super().__init__()
        self._refusal = refusal

    @property
    def explanation(self) -> Any:
        """An `Explanation`: every host's verdict, as things stood when the call was refused."""
        return self._refusal.explanation()

    def __str__(self) -> str:
        return str(self._refusal.summary())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._refusal,)


class MoveBlocked(Refused):
    """A requested move is not allowed. `check`, a `MoveCheck`, lists every obstacle."""

    def __init__(self, check: Any) -> None:
        super().__init__(check)
        self.check = check

    def __str__(self) -> str:
        check = self.check
        return f"{check.resource} cannot move to {check.host}: {'; '.join(check.reasons)}"


class PluginError(PlacementError):
    """A plugin failed to load, raised, or gave an answer that makes no sense."""


class ServiceError(PlacementError):
    """An outside service (an API, a database, a balancer, a command) failed or timed out."""


class StoreConflict(ServiceError):
    """Other writers kept winning, and the retries ran out. Nothing was written."""


class OutcomeUnknown(ServiceError):
    """A reply was lost, so the write may have happened. `Scheduler.place` is safe to repeat."""
