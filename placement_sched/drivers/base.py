"""What a driver may do."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.drivers.opts import APPLY
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.formats.data_file import DataFile
from placement_sched.framework.plugin import Plugin
from placement_sched.model import Cluster, Resource
from placement_sched.scheduling.scheduler import Scheduler


class MoveFailed(ServiceError):
    """The move is over, and the resource is still on its source."""


class TargetRefused(MoveFailed):
    """The platform will not have the resource on this target. Another one may do."""


class MoveTimeout(ServiceError, TimeoutError):
    """The resource has not been seen to arrive, and may yet. Both ends stay charged."""


class BaseDriver(Plugin):
    """The door to a real cluster. `observe` alone makes a source, and with `move` it can act.

    Every method is optional, and one that is set to None on an instance counts as left out.
    A driver whose entry point is named like a URL's scheme serves that URL.
    `self.move_timeout` is the configured number of seconds to wait for an arrival.
    """

    opts: ClassVar[Sequence[cfg.Opt]] = ()
    opt_group: ClassVar[str | cfg.OptGroup] = APPLY

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        self.move_timeout: float = options.option(self.conf, "move_timeout", APPLY)

    def use_cluster(self, source: str) -> None:
        """Learn the path or URL that the cluster was read from, before any other call.

        Raise `InvalidInput` if the driver cannot work with it.
        """

    def disconnect(self) -> None:
        """Let go of connections. `load_cluster` calls it once it has read the cluster."""

    def identity(self) -> str | None:
        """Return the cluster's own name, which is the same through any of its addresses.

        Locks, journals and claims go by it. With None they go by the path or URL.
        """
        return None

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        """Return once the resource is on `target`. `mode` is `migrate`, `relocate` or `recover`.

        If the outcome is not known, raise `MoveTimeout` or any other `TimeoutError`. Every other
        error, best `MoveFailed`, says that the resource is still on `source`.

        `resource.target_assignment` names the providers that it is to use on `target`.

        Calls come from several threads at once. After a crash the same call comes again: if the
        resource has arrived, return; if it is on its way, wait for it.
        """
        raise NotImplementedError

    def check_move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        """Raise `InvalidInput` for a move that `move` is sure to refuse, without asking anyone.

        It is called for each move before the first one begins, also in a dry run.
        """

    def observe(self) -> Cluster | None:
        """Return the cluster as it is now, or None if the driver cannot tell.

        It is called before each wave and each queued move, and in each round of a controller,
        also while moves are under way. A resource that is on its way should have its `target`.
        One that is held only for a while, as by a backup, should have a `lock`: its move then
        waits. A move's own lock is `migrate`. What cannot be seen goes in the cluster's `gaps`.
        """
        return None

    def gaps(self) -> list[str]:
        """Return what the latest `observe` could not see, as sentences.

        Each counts as a `Gap` about every host. A narrower one belongs in the cluster's `gaps`.
        """
        return []

    def locate(self, resource: Resource) -> str | None:
        """Return the host that one resource is on now, or None if the driver cannot tell.

        It is asked about each of a wave's resources, if `observe` gives None.
        """
        return None

    def flavor(self, name: str) -> Resource:
        """Return an unplaced resource of one of the platform's named sizes, with all it asks."""
        raise InvalidInput(f"{type(self).__name__} has no flavors")

    def stop(self, resource: Resource) -> None:
        """Shut a resource down, and return once it is stopped. It may be stopped already."""
        raise InvalidInput(f"{type(self).__name__} cannot stop resources")

    def start(self, resource: Resource) -> None:
        """Start a resource on its host, and return once it runs. It may be running already."""
        raise InvalidInput(f"{type(self).__name__} cannot start resources")

    def close_host(self, name: str) -> None:
        """Put a host into the platform's maintenance mode. It may be there already."""

    def reopen_host(self, name: str) -> None:
        """Undo `close_host`. The host may be open already."""

    def host_answers(self, name: str) -> bool:
        """Return whether a host that is listed as up takes requests yet, as after a reboot."""
        return True

    def obstacles_to_downtime(self, names: Sequence[str]) -> list[str]:
        """Return why these hosts must not go down together now, such as storage that recovers."""
        return []

    def drain_failures(self, name: str) -> list[str]:
        """Return why the platform's own manager keeps failing to empty a closed host."""
        return []

    @classmethod
    def read_saved(cls, saved: Path | DataFile, conf: cfg.ConfigOpts) -> Cluster | None:
        """Read a folder or a parsed file that was saved from this platform; None if it is not."""
        return None

    @classmethod
    def closing_advice(cls, names: Sequence[str]) -> list[str]:
        """Return how an operator keeps the platform from filling these drained hosts again."""
        return []

    @classmethod
    def cautions(cls, scheduler: Scheduler, resource: Resource, target: str) -> list[str]:
        """Return what a person should know, on this platform, of a placement or move."""
        return []

    def create(self, resource: Resource, host: str) -> str | None:
        """Create a member of a scaling group, and return its address if it has one."""
        raise InvalidInput(f"{type(self).__name__} cannot create resources")

    def delete(self, resource: Resource) -> None:
        """Delete a member of a scaling group. One that is gone already is no error."""
        raise InvalidInput(f"{type(self).__name__} cannot delete resources")
