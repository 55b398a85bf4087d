"""The schedule of a rolling maintenance, and what came of it."""

from dataclasses import dataclass

from placement_sched.model.value import Result
from placement_sched.planning.plan import Move


@dataclass(frozen=True, slots=True)
class HostBatch(Result):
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


@dataclass(frozen=True, slots=True)
class MaintenanceResult(Result):
    """The schedule of a maintenance, and how far it came.

    `status` is `complete`, `partial`, `blocked` (nothing was begun), `failed` or `interrupted`.
    `partial` means that every host is done, but that the resources in `away` could not go home.
    """

    status: str
    reason: str
    batches: tuple[HostBatch, ...]
    away: tuple[str, ...] = ()
    dry_run: bool = False


class Halt(Exception):
    """The maintenance cannot go on. The message says why."""
