"""HAProxy's runtime API: one command a connection, answered in plain text."""

import contextlib
import csv
import re
import socket
import time

from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.groups.balancer import split_port
from placement_sched.support.polling import polling
from placement_sched.support.wording import printable, quoted

# No space, semicolon, backslash or line break: a word cannot become two, or a second command.
_WORD = re.compile(r"[A-Za-z0-9_.:/\[\]-]+")
_MAX_REPLY = 256 << 20
_LONGEST_REPLY_WAIT = 10.0
# The socket is away for a moment during a reload.
_LONGEST_ABSENCE = 2.0


class RuntimeSocket:
    """HAProxy's runtime API, at the path of a Unix socket or at `host:port`."""

    def __init__(self, address: str, timeout: float) -> None:
        self._address, self._timeout = address, min(timeout, _LONGEST_REPLY_WAIT)

    def __str__(self) -> str:
        return f"HAProxy at {printable(self._address)}"

    def ask(self, *words: object) -> str:
        for word in map(str, words):
            if not _WORD.fullmatch(word):
                raise InvalidInput(f"{quoted(word)} cannot be part of an HAProxy command")
        command = " ".join(map(str, words))
        try:
            with self._connect() as connection:
                connection.sendall(f"{command}\n".encode())
                return self._read(connection).decode(errors="replace").strip()
        except TimeoutError:
            raise ServiceError(f"{self} timed out after {self._timeout:g} s: {command}") from None
        except OSError as error:
            raise ServiceError(f"{self} failed: {error.strerror or error}: {command}") from None

    def order(self, *words: object) -> None:
        """Run a command that says nothing when it works."""
        if reply := self.ask(*words):
            raise self.refusal(" ".join(map(str, words)), reply)

    def table(self, *words: object) -> list[dict[str, str]]:
        """Run a command that answers in CSV."""
        reply = self.ask(*words)
        if not reply.startswith("# "):
            raise self.refusal(" ".join(map(str, words)), reply)
        return list(csv.DictReader(reply[2:].splitlines(), restval=""))

    def refusal(self, what: str, reply: str) -> ServiceError:
        said = printable(reply.partition("\n")[0][:200]) or "no reply"
        return ServiceError(f"{self} refused to {what}: {said}")

    def _connect(self) -> socket.socket:
        patience = min(self._timeout, _LONGEST_ABSENCE)
        for _ in polling(patience, slowest=0.2):
            try:
                return self._open()
            except (FileNotFoundError, ConnectionRefusedError, BlockingIOError) as error:
                cause = error.strerror
        raise ServiceError(f"cannot reach {self}: timed out after {patience:g} s: {cause}")

    def _open(self) -> socket.socket:
        host, port = split_port(self._address)
        if port and "/" not in host:
            return socket.create_connection((host, port), self._timeout)
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(self._timeout)
            connection.connect(self._address)
            on_failure.pop_all()
        return connection

    def _read(self, connection: socket.socket) -> bytearray:
        reply, deadline = bytearray(), time.monotonic() + self._timeout
        while chunk := connection.recv(1 << 16):
            reply += chunk
            if time.monotonic() > deadline:
                raise TimeoutError
            if len(reply) > _MAX_REPLY:
                raise ServiceError(f"{self} sent more than {_MAX_REPLY >> 20} MiB")
        # Even silence is an empty line. Nothing at all means the command may not have run.
        if not reply:
            raise ConnectionError("the connection closed without a reply")
        return reply
