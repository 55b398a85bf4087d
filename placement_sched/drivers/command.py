"""A driver that runs configured programs."""

import logging
import time
from collections.abc import Mapping, Sequence

from oslo_config import cfg

from placement_sched.conf import option
from placement_sched.drivers.base import BaseDriver, MoveFailed, MoveTimeout
from placement_sched.drivers.command_line import CommandLine, Unfinished
from placement_sched.drivers.keeper import Keeper
from placement_sched.drivers.opts import APPLY
from placement_sched.exceptions import ServiceError
from placement_sched.model import Resource
from placement_sched.support.polling import polling

LOG = logging.getLogger(__name__)

_SIZES = ("cpu", "memory", "disk")


class CommandDriver(BaseDriver):
    """Runs the `*_command` options of `[placement_sched_apply]`, without a shell."""

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        self._move = self._command("move", "source", "target", "mode", "state", "assignment")
        self._locate = self._command("locate", "host")
        self._create = self._command("create", "host", *_SIZES)
        self._delete = self._command("delete", "host")
        self._stop = self._command("stop", "host")
        self._start = self._command("start", "host")
        self._timeout: float = option(self.conf, "command_timeout", APPLY)
        for verb in ("locate", "stop", "start"):
            if not getattr(self, f"_{verb}").words:
                setattr(self, verb, None)

    def _command(self, verb: str, *placeholders: str) -> CommandLine:
        name, keys = f"{verb}_command", ("resource", *placeholders)
        return option(
            self.conf, name, APPLY, parse=lambda text: CommandLine(name, text or "", keys)
        )

    def check_move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        self._move.arguments(**_move_values(resource, source, target, mode))
        self._locate.arguments(resource=resource.id, host=source)

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        deadline = time.monotonic() + self.move_timeout
        values = _move_values(resource, source, target, mode)
        keeper = Keeper.for_command([resource.id, *self._move.arguments(**values)])
        if not keeper.is_free():
            LOG.warning("%s: the move_command of an earlier run is still running", resource.id)
            if not keeper.is_free(self.move_timeout):
                raise MoveTimeout("the move_command of an earlier run is still running")
            if self._whereabouts(resource) == target:
                return
        try:
            self._move.run(self.move_timeout, keeper, **values)
        except ServiceError as error:
            where = self._whereabouts(resource)
            if where == target:
                LOG.warning("%s has arrived on %s, although %s", resource.id, target, error)
                return
            unsure = isinstance(error, Unfinished) or (self._locate.words and where != source)
            raise (MoveTimeout if unsure else MoveFailed)(str(error)) from None
        # The program may only have asked for the move.
        for _ in polling(deadline - time.monotonic(), slowest=5):
            if not self._locate.words or self._whereabouts(resource) == target:
                return
        raise MoveTimeout(f"it has not arrived after {self.move_timeout:g} s")

    def _whereabouts(self, resource: Resource) -> str | None:
        try:
            return self.locate(resource) if self._locate.words else None
        except ServiceError as error:
            LOG.warning("%s: %s", resource.id, error)
            return None

    def locate(self, resource: Resource) -> str | None:
        host = resource.host or ""
        return self._locate.run(self._timeout, resource=resource.id, host=host) or None

    def create(self, resource: Resource, host: str) -> str | None:
        sizes = {cls: str(resource.demand.get(cls, 0)) for cls in _SIZES}
        return self._create.run(self._timeout, resource=resource.id, host=host, **sizes) or None

    def delete(self, resource: Resource) -> None:
        self._delete.run(self._timeout, resource=resource.id, host=resource.host or "")

    def stop(self, resource: Resource) -> None:
        self._stop.run(self._timeout, resource=resource.id, host=resource.host or "")

    def start(self, resource: Resource) -> None:
        self._start.run(self._timeout, resource=resource.id, host=resource.host or "")


def _move_values(resource: Resource, source: str, target: str, mode: str) -> dict[str, str]:
    return {
        "resource": resource.id,
        "source": source,
        "target": target,
        "mode": mode,
        "state": resource.state,
        "assignment": _spelled(resource.target_assignment),
    }


def _spelled(assignment: Mapping[str, Sequence[str]]) -> str:
    """Return `card:gpu0+gpu1,cell:numa0`, or `none`: ssh would drop an empty argument."""
    return ",".join(f"{need}:{'+'.join(names)}" for need, names in assignment.items()) or "none"
