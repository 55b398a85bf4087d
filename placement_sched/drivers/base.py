"""What a driver must do, and how one is found."""

from collections.abc import Sequence
from typing import ClassVar

from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.drivers.opts import GROUP, OPTS
from placement_sched.exceptions import InvalidInput, PluginError, ServiceError
from placement_sched.framework.plugin import Plugin, register_opts
from placement_sched.model import Cluster, Resource
from placement_sched.support import loader

NAMESPACE = "placement_sched.drivers"


class MoveFailed(ServiceError):
    """The move is over, and the resource is still on its source."""


class MoveTimeout(ServiceError, TimeoutError):
    """The resource has not been seen to arrive, and may yet. Both ends stay charged."""


class BaseDriver(Plugin):
    """Moves real resources. Only `move` is required, and any object that has it will do.

    `self.move_timeout` is the configured number of seconds to wait for an arrival.
    """

    opts: ClassVar[Sequence[cfg.Opt]] = ()
    opt_group: ClassVar[str | cfg.OptGroup] = GROUP

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        self.conf.register_opts(OPTS, group=GROUP)
        self.move_timeout: float = options.option(self.conf, "move_timeout", GROUP)

    def use_cluster(self, source: str) -> None:
        """Learn the path or URL that the cluster was read from, before any other call.

        Raise `InvalidInput` if the driver cannot work with it.
        """

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        """Return once the resource is on `target`. `mode` is `migrate`, `relocate` or `recover`.

        If the outcome is not known, raise `MoveTimeout` or any other `TimeoutError`. Every other
        error, best `MoveFailed`, says that the resource is still on `source`.

        `resource.target_assignment` names the providers that it is to use on `target`.

        Calls come from several threads at once. After a crash the same call comes again: if the
        resource has arrived, return; if it is on its way, wait for it.
        """
        raise NotImplementedError

    def observe(self) -> Cluster | None:
        """Return the cluster as it is now, or None if the driver cannot tell.

        It is called before each wave, and in each round of a controller. A resource that is on
        its way should have its `target`. One that is held only for a while, as by a backup,
        should be pinned with a `pin_reason` that starts with `locked for` or `locked by`: its
        move then waits. The service may call this while a move is under way.
        """
        return None

    def gaps(self) -> list[str]:
        """Return what the latest `observe` could not see, as sentences.

        While there is any, neither a controller nor `maintain` acts.
        """
        return []

    def locate(self, resource: Resource) -> str | None:
        """Return the host that one resource is on now, or None if the driver cannot tell.

        It is asked about each of a wave's resources, if `observe` gives None.
        """
        return None

    def stop(self, resource: Resource) -> None:
        """Shut a resource down, and return once it is stopped. It may be stopped already."""
        raise InvalidInput(f"{type(self).__name__} cannot stop resources")

    def start(self, resource: Resource) -> None:
        """Start a resource on its host, and return once it runs. It may be running already."""
        raise InvalidInput(f"{type(self).__name__} cannot start resources")

    def create(self, resource: Resource, host: str) -> str | None:
        """Create a member of a scaling group, and return its address if it has one."""
        raise InvalidInput(f"{type(self).__name__} cannot create resources")

    def delete(self, resource: Resource) -> None:
        """Delete a member of a scaling group. One that is gone already is no error."""
        raise InvalidInput(f"{type(self).__name__} cannot delete resources")


def load_driver(
    name: str, conf: cfg.ConfigOpts | None = None, *, cluster: str | None = None
) -> BaseDriver:
    """Build the installed driver `name`, for the cluster at the path or URL `cluster`."""
    conf, title = options.prepared(conf), f"driver {name!r}"
    kind = loader.load_class(NAMESPACE, name, "driver")
    if not callable(getattr(kind, "move", None)) or kind.move is BaseDriver.move:
        raise PluginError(f"{title} has no move method")
    with loader.blamed(title):
        if hasattr(kind, "opt_group"):
            register_opts(kind, conf)
        driver: BaseDriver = kind(conf)
    if cluster is not None and hasattr(driver, "use_cluster"):
        driver.use_cluster(cluster)
    return driver
