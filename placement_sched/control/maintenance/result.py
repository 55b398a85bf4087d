"""The schedule of a rolling maintenance, and what came of it."""

from dataclasses import dataclass
from typing import Any

from placement_sched.planning.plan import Move


@dataclass(frozen=True, slots=True)
class HostBatch:
    """Hosts that are down together, with the moves that are foreseen to empty them.

    `restarted` resources restart on the way out and again on the way home. `stopped` ones are
    down for as long as their host. `status` is `ready`, `blocked`, `done` or `halted`.
    """

    hosts: tuple[str, ...]
    moves: tuple[Move, ...] = ()
    restarted: tuple[str, ...] = ()
    stopped: tuple[str, ...] = ()
    status: str = "ready"
    reason: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON's own types."""
        return {
            "hosts": list(self.hosts),
            "moves": [move.to_dict() for move in self.moves],
            "restarted": list(self.restarted),
            "stopped": list(self.stopped),
            "status": self.status,
            "reason": self.reason,
        }


@dataclass(frozen=True, slots=True)
class MaintenanceResult:
    """The schedule of a maintenance, and how far it came.

    `status` is `complete`, `partial`, `blocked` (nothing was begun), `failed` or `interrupted`.
    `partial` means that every host is done, but that the resources in `away` could not go home.
    """

    status: str
    reason: str
    batches: tuple[HostBatch, ...]
    away: tuple[str, ...] = ()
    dry_run: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON's own types."""
        return {
            "status": self.status,
            "dry_run": self.dry_run,
            "reason": self.reason,
            "batches": [batch.to_dict() for batch in self.batches],
            "away": list(self.away),
        }


class Halt(Exception):
    """The maintenance cannot go on. The message says why."""
