"""The commands or functions that a maintenance calls for each host."""

from collections.abc import Callable, Iterable

from placement_sched.acting.maintenance.result import Halt
from placement_sched.drivers.command_line import CommandLine
from placement_sched.exceptions import InvalidInput
from placement_sched.support.errors import error_text
from placement_sched.support.wording import quoted

# A command line with `{host}`, or a function of the host's name.
HookLike = str | Callable[[str], object]

_SHELL_WORDS = frozenset({"&&", "||", ";", "|", "&", ">", ">>", "<"})


class Hook:
    """It fails by exiting with anything but 0, or by raising or returning a failure."""

    def __init__(self, name: str, given: HookLike, hosts: Iterable[str], timeout: float) -> None:
        self._name = name
        if callable(given):
            self._call = given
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
        self._call = lambda host: command.run(timeout, host=host) is not None

    def __call__(self, host: str) -> None:
        try:
            answer = self._call(host)
        except Exception as error:
            raise Halt(f"{host}: {error_text(error)}") from error
        # An exit code, a finished process or a coroutine must not pass for success.
        if answer is not None and answer is not True:
            hint = "" if answer is False else "; only None and True mean success"
            raise Halt(f"{host}: {self._name} returned {quoted(answer)}{hint}")
