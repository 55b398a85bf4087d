"""The commands or functions that a maintenance calls for each host."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from oslo_config import cfg

from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.lock import digest
from placement_sched.acting.maintenance.result import Halt
from placement_sched.conf import option
from placement_sched.drivers import calls
from placement_sched.drivers.command_line import CommandLine
from placement_sched.drivers.keeper import Keeper
from placement_sched.exceptions import InvalidInput
from placement_sched.support.callbacks import finished
from placement_sched.support.errors import error_text
from placement_sched.support.wording import quoted

# A command line with `{host}`, or a function of the host's name.
HookLike = str | Callable[[str], object]

_SHELL_WORDS = frozenset({"&&", "||", ";", "|", "&", ">", ">>", "<"})


class Hook:
    """It fails by exiting with anything but 0, or by raising or returning a failure."""

    def __init__(self, name: str, given: HookLike, hosts: Iterable[str], timeout: float) -> None:
        self._name, self._timeout = name, timeout
        self._given: CommandLine | Callable[[str], object]
        if callable(given):
            self._given = given
            return
        try:
            if not isinstance(given, str) or not given.strip():
                raise InvalidInput(f"expected a command, got {quoted(given)}")
            command = CommandLine(f"the {name} command", given, ["host"])
            # Passed on as a plain argument, this would drop the rest of a health check in silence.
            for word in _SHELL_WORDS.intersection(command.words):
                raise InvalidInput(
                    f"no shell reads the command, so {word} does nothing; "
                    "quote the part that is for a shell, after sh -c or ssh HOST"
                )
        except InvalidInput as error:
            raise InvalidInput(f"{name}: {error}") from None
        for host in hosts:  # a name that cannot be passed on safely shows before anything moves
            command.arguments(host=host)
        self._given = command

    def __call__(self, host: str, keeper: Keeper | None = None) -> None:
        """A command runs under the `keeper`, since it may outlive this process."""
        try:
            if isinstance(self._given, CommandLine):
                self._given.run(self._timeout, keeper, host=host)
                return
            answer = finished(self._given(host), self._name)
        except Exception as error:
            raise Halt(f"{host}: {error_text(error)}") from error
        # An exit code or a finished process must not pass for success.
        if answer is not None and answer is not True:
            hint = "" if answer is False else "; only None and True mean success"
            raise Halt(f"{host}: {self._name} returned {quoted(answer)}{hint}")


class Hooks:
    """The four hooks. The driver closes and reopens hosts, unless others are given for that."""

    def __init__(
        self,
        given: Mapping[str, HookLike | None],
        driver: object,
        hosts: Iterable[str],
        conf: cfg.ConfigOpts,
    ) -> None:
        if (given["close"] is None) != (given["reopen"] is None):
            raise InvalidInput("close and reopen go together: give both, or neither")
        self.driver_closes = given["close"] is None and calls.implements(driver, "close_host")

        def hook(name: str, timeout: str = "run_timeout") -> Hook | None:
            found = given[name]
            if self.driver_closes and name in ("close", "reopen"):
                found = partial(_by_driver, driver, f"{name}_host")
            return (
                None if found is None else Hook(name, found, hosts, option(conf, timeout, CONTROL))
            )

        self.run, self.health = hook("run"), hook("health", "health_timeout")
        self.close, self.reopen = hook("close"), hook("reopen")
        # What the names of the keepers' files begin with; None if there is no place for them.
        self.stem: Path | None = None

    def keeper(self, host: str, *, remembers: bool = True) -> Keeper | None:
        """Return the keeper of a host's commands. Only that of `run` remembers the outcome."""
        if self.stem is None:
            return None
        return Keeper(Path(f"{self.stem}.{digest(host)}"), remembers=remembers)


def _by_driver(driver: object, method: str, host: str) -> None:
    calls.call(driver, method, host)
