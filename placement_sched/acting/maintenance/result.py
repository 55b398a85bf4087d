"""The schedule of a rolling maintenance, and what came of it."""

from dataclasses import dataclass

from placement_sched.model.value import Result
from placement_sched.planning.plan import FatalLoss, Move


@dataclass(frozen=True, slots=True)
class HostBatch(Result):
    """Hosts that are down together, with the moves that are foreseen to empty them.

    `restarted` resources restart on the way out and again on the way home. `stopped` ones are
    down for as long as their host. `status` is `ready`, `blocked`, `done` or `halted`.
    `becomes_fatal` are the further losses that the cluster survives now, but not meanwhile.
    """

    hosts: tuple[str, ...]
    moves: tuple[Move, ...] = ()
    restarted: tuple[str, ...] = ()
    stopped: tuple[str, ...] = ()
    status: str = "ready"
    reason: str = ""
    becomes_fatal: tuple[FatalLoss, ...] = ()


@dataclass(frozen=True, slots=True)
class MaintenanceResult(Result):
    """The schedule of a maintenance, and how far it came.

    `status` is `complete`, `partial`, `blocked` (nothing was begun), `failed` or `interrupted`.
    `partial` means that every host is done, but that the resources in `away` could not go home.
    `left_out` are the hosts that `--all` skipped because they are down.
    """

    status: str
    reason: str
    batches: tuple[HostBatch, ...]
    away: tuple[str, ...] = ()
    dry_run: bool = False
    left_out: tuple[str, ...] = ()


class Halt(Exception):
    """The maintenance cannot go on. The message says why."""
